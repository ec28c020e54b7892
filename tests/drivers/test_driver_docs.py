import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.drivers.camera_contract import CameraContract, scene_colour
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.registry import driver_class
from viewsphere.io.images import write_image

ROOT = Path(__file__).resolve().parents[2]


class TestTheExampleDriver(CameraContract):
    @pytest.fixture
    def camera(self, tmp_path, monkeypatch):
        blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/adding-a-driver.md").read_text(), re.S))
        (tmp_path / "command_camera.py").write_text(blocks["python"])
        [(group, points)] = tomllib.loads(blocks["toml"])["project"]["entry-points"].items()
        installed = tmp_path / "command_camera-1.0.dist-info"
        installed.mkdir()
        (installed / "METADATA").write_text("Name: command-camera\nVersion: 1.0\n")
        (installed / "entry_points.txt").write_text(f"[{group}]\ncommand = {points['command']}\n")
        monkeypatch.syspath_prepend(tmp_path)
        sensor = yaml.safe_load(blocks["yaml"])["sensors"]["pi"]
        driver = driver_class("cameras", sensor["driver"])
        write_image(tmp_path / "scene.png", scene_colour(64, 48))
        settings = driver.Settings(**sensor["settings"]).model_copy(update={"command": ["cat", "scene.png"]})
        yield driver(settings, Context(folder=tmp_path))
        del sys.modules["command_camera"]


def test_every_known_fault_names_a_test_that_exists():
    page = (ROOT / "docs/drivers.md").read_text().split("## Known faults")[1]
    cited = re.findall(r"\[(test_\w+)\]\(\.\./(tests/\S+\.py)\)", page)
    assert len(cited) == page.count("\n|") - 2 >= 15
    for name, file in cited:
        assert name in {
            getattr(node, "name", None) for node in ast.walk(ast.parse((ROOT / file).read_text()))
        }


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("cameras", ["realsense", "carmine", "azure-kinect", "kinect2", "gphoto2", "uvc"]),
        ("turntables", ["grbl", "marlin", "horus", "comxim"]),
    ],
)
def test_every_setting_is_documented(kind, names):
    page = (ROOT / "docs/drivers.md").read_text()
    settings = {setting for name in names for setting in driver_class(kind, name).Settings.model_fields}
    assert not {setting for setting in settings if f"`{setting}`" not in page}
