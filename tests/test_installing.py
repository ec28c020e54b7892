"""The package as users install it: from a folder, from the source archive, and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("acquisition", "calibration", "configs", "drivers")
SCRIPT = """
import calibration, configs, drivers
import viewsphere
from viewsphere import acquisition, calibration as ours, drivers as devices
from viewsphere.acquisition import capture

assert (calibration.OWNER, configs.OWNER, drivers.OWNER) == ("me",) * 3
for package in (viewsphere, acquisition, capture, ours, devices):
    for name in package.__all__:
        getattr(package, name)
rig = acquisition.init_rig("lab", "simulated", scale=0.25)
print(viewsphere.__file__, len(rig.field()), *rig.config.sensors)
"""
pytestmark = pytest.mark.slow


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The site folder of each route."""
    scratch = tmp_path_factory.mktemp("installing")
    untracked = shutil.ignore_patterns(".*", "__pycache__", "out", "tests", "docs")
    checkout = shutil.copytree(ROOT, scratch / "checkout", symlinks=True, ignore=untracked)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for words in (("init", "-q"), ("add", "."), (*author, "commit", "-qm", "All")):
        run("git", *words, cwd=checkout)
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", scratch / "dist", cwd=checkout)
    routes = {"folder": checkout, "sdist": next(scratch.glob("dist/*")), "git": f"git+{checkout.as_uri()}"}
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--no-cache-dir")
    for route, source in routes.items():
        run(sys.executable, "-m", "pip", "install", *offline, "--target", scratch / route, source)
    return {route: scratch / route for route in routes}


def files_in(folder):
    return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts}


@pytest.mark.parametrize("route", ["folder", "sdist", "git"])
def test_there_is_one_top_level_name_and_it_holds_every_file(installed, route):
    site = installed[route]
    assert [p.name for p in site.iterdir() if p.name != "bin" and p.suffix != ".dist-info"] == ["viewsphere"]
    expected = files_in(ROOT / "viewsphere") | {
        name / file for name in FOLDERS for file in files_in(ROOT / name)
    }
    assert files_in(site / "viewsphere") == expected


def test_a_script_beside_its_own_modules_of_the_same_names_uses_the_whole_api(installed, tmp_path):
    (tmp_path / "configs").mkdir()
    for name in ("calibration.py", "drivers.py", "configs/__init__.py"):
        (tmp_path / name).write_text('OWNER = "me"')
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(installed["sdist"])}
    where, markers, *sensors = run(sys.executable, "script.py", cwd=tmp_path, env=environment).split()
    assert Path(where).is_relative_to(installed["sdist"])
    assert int(markers) > 20 and sensors == ["primesense", "kinect", "canon"]
