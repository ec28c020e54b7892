import importlib
import re
import shutil
import subprocess
import sys

import pytest
import typer

from tests.acquisition.capture import labs
from tests.manual import DOCS, blocks, commands
from tools import api_reference
from viewsphere import open_dataset
from viewsphere.acquisition import Plan
from viewsphere.acquisition.capture import capture
from viewsphere.cli.app import app

PAGES = [*DOCS.glob("*.md"), DOCS.parent / "README.md", DOCS.parent / "CHANGELOG.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_every_page_and_every_command_is_listed():
    readme, listed = (DOCS.parent / "README.md").read_text("utf-8"), (DOCS / "commands.md").read_text("utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []
    assert [name for name in typer.main.get_command(app).commands if f"`{name}" not in listed] == []


@pytest.mark.parametrize(
    "name", ["viewsphere", "viewsphere.calibration", "viewsphere.drivers", "viewsphere.acquisition"]
)
def test_every_exported_name_loads(name):
    package = importlib.import_module(name)
    assert [getattr(package, export).__name__ for export in package.__all__] == package.__all__


def test_help_imports_no_numeric_library():
    line = [sys.executable, "-X", "importtime", "-m", "viewsphere.cli", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "cv2", "numba", "matplotlib", "PIL"}


def test_calibration_page(cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rig = labs.small_rig(tmp_path / "lab")
    shutil.copy("lab/camera.yaml", "lab/primesense.yaml")
    capture(rig, Plan.for_scene(1, [65, 35], 90), "rec"), capture(rig, Plan.for_scene(2, [50], 120), "rec2")
    for arguments in commands("calibration.md"):
        cli(*arguments)
    assert (tmp_path / "found/0000-markers.png").exists()
    assert (tmp_path / "rec2/prior-calibration.json").read_text() == (
        tmp_path / "lab/calibration.json"
    ).read_text()
    names = {}
    exec(*blocks("calibration.md", "python"), names)
    assert names["pose"].T_camera_world[2, 3] == pytest.approx(560, abs=1)


@pytest.mark.slow
def test_quick_start(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands("quick-start.md")[1:]:
        if arguments[0] == "import":
            shutil.copytree("rec/frames/primesense", "pictures")
        cli(*arguments)
    exec(*blocks("quick-start.md", "python"), {})
    assert sorted(len(sequence.numbers) for sequence in open_dataset("dataset").sequences) == [12] * 4
    assert {len(view.instances) for view in open_dataset("bop").views()} == {3}


@pytest.mark.slow
def test_demo(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*commands("quick-start.md")[0], "--scale", 0.5)
    assert "Check passed" in outcome.out
    assert "in doubt" not in outcome.err
    assert "simulated" in (tmp_path / "demo/report.html").read_text()
    assert len(open_dataset("demo/dataset").sequences) == 6
    assert "already exists" in cli("demo", "demo/lab", status=1).err


def test_the_api_reference_is_current_and_every_export_has_a_docstring():
    exports = [thing for things in api_reference.exports().values() for thing in things]
    assert len(exports) > 60 and [thing.path for thing in exports if not thing.docstring] == []
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "run `make api`"
