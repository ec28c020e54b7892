"""What all reports share: one HTML file, with its pictures inside and every name shown as text."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from viewsphere.arrays import Array
from viewsphere.files import write_file
from viewsphere.images import encode_image

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("viewsphere_cli.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def new_figure(width: float = 5.2, height: float = 3.6) -> "Figure":
    from matplotlib.figure import Figure  # half a second, which a build's report does without

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def figure_url(figure: "Figure") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def image_url(rgb: Array) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(rgb, ".jpg", 85)).decode()


def write_page(path: Path, template: str, title: str, **values: Any) -> None:
    """`template` is a file in templates/ that extends base.html."""
    write_file(path, _TEMPLATES.get_template(template).render(title=title, **values))
