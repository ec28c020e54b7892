"""What all reports share: one HTML file, with its pictures inside and every name shown as text."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from viewsphere.arrays import Array
from viewsphere.io.images import encode_image
from viewsphere.io.outputs import HTML, Output

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("viewsphere.cli.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_COMMANDS = {
    "check.html": "check",
    "intrinsics.html": "calibrate intrinsics",
    "poses.html": "evaluate poses",
    "rig.html": "calibrate rig",
    "segmentation.html": "evaluate segmentation",
}


def image_url(rgb: Array) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(rgb, ".jpg", 85)).decode()


def report_output(path: Path, template: str) -> Output:
    """The file of a report, for its command to `check` before the work."""
    if template == "build.html":
        return Output(path, "build", HTML, _is_unsealed_build_report)
    return Output(path, _COMMANDS[template], HTML)


def _is_unsealed_build_report(page: bytes) -> bool:
    """The first release left such a page in every dataset, which must still be extended."""
    return (
        b"<title>Dataset report</title>\n<style>\n  body { font: 15px/1.5" in page
        and b"checksum" not in page[-80:]
    )


def write_page(path: Path, template: str, title: str, **values: Any) -> None:
    """`template` is a file in templates/ that extends base.html."""
    report_output(path, template).write(_TEMPLATES.get_template(template).render(title=title, **values))
