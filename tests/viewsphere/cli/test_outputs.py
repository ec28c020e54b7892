"""Every path that a command takes is an input, or an output that spares the user's files."""

import errno
import inspect
import shutil
from pathlib import Path

import pytest

from viewsphere.cli.app import app

SAMPLES = Path(__file__).parents[2] / "samples"
INPUTS = {
    *(
        "calibration",
        "camera",
        "dataset",
        "field",
        "images",
        "inputs",
        "labelled",
        "trajectory",
        "labels",
        "models",
        "path",
    ),
    *("poses", "recording", "recordings", "results", "rgb", "rig", "source", "sources", "truth", "use"),
    *("weights", "import folder", "doctor out"),
}
# A command line for each output, and the user's files that stand in its way, one at a time. Where the input
# is `absent`, a refusal that names the user's file shows that it came before any work.
OUTPUTS = {
    "annotate output": ("annotate bop/test_primesense/000001 --refine -o mine", "a.txt"),
    "build report": ("build rec -o new --report mine/a.html", "a.html"),
    "build out": ("build rec -o mine", "report.html"),
    "calibrate intrinsics output": ("calibrate intrinsics absent -o mine/a.yml", "a.yml a.html"),
    "calibrate rig out": ("calibrate rig absent -o mine/rig.yaml", "rig.yaml"),
    "calibrate rig report": ("calibrate rig absent --report mine/a.html", "a.html"),
    "capture out": ("capture lab/rig.yaml --scene 1 -o mine", "rig.yaml"),
    "check report": ("check absent --report mine/a.html", "a.html"),
    "convert out": ("convert bop -o mine --format tless", "a.txt"),
    "demo out": ("demo mine", "report.html a.txt"),
    "detect draw": ("detect absent.png --draw mine", "absent-markers.png"),
    "evaluate poses report": ("evaluate poses absent --report mine/a.csv b.csv", "a.csv"),
    "evaluate segmentation report": ("evaluate segmentation absent absent --report mine/a.html", "a.html"),
    "field output": ("field --force -o mine/a.cfg", "a.cfg a.pdf a-checkerboard.pdf a-charuco.pdf"),
    "import out": ("import rec/frames/camera --camera camera.yml --scene 1 -o mine", "field.cfg"),
    "init folder": ("init mine --rig webcam", "rig.yaml"),
    "localize out": ("localize absent -o mine/a.csv", "a.csv"),
    "reconstruct output": ("reconstruct absent -o mine/obj_01.ply", "obj_01.ply"),
    "segment out": ("segment set/cloud_raw -o mine", "0.png"),
    "study out": ("study set -o mine", "report.html"),
    "tabletop out": ("tabletop set -o mine", "camera.json"),
    "train out": ("train absent -o mine/a.npz", "a.npz"),
}
USERS = {".csv": "scene_id,im_id,obj_id,score,R,t,time\n1,0,1,0.9,1 0 0 0 1 0 0 0 1,0 0 700,-1\n"}


def path_parameters(group, prefix=""):
    for command in group.registered_commands:
        for name, parameter in inspect.signature(command.callback).parameters.items():
            if "Path" in str(parameter.annotation).partition("<typer")[0]:
                yield f"{prefix}{command.name or command.callback.__name__} {name}", name
    for inner in group.registered_groups:
        yield from path_parameters(inner.typer_instance, f"{prefix}{inner.name} ")


def test_every_path_in_the_command_tree_is_an_input_or_a_tested_output():
    assert {full for full, name in path_parameters(app) if not {full, name} & INPUTS} == set(OUTPUTS)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources = {
        "rec": "recording-1",
        "lab": "capture/lab",
        "bop": "datasets/bop-1",
        "set": "segmentation/set-1",
    }
    for name, sample in sources.items():
        shutil.copytree(SAMPLES / sample, name)
    Path("camera.yml").write_text("{width: 64, height: 48, fx: 60, fy: 60, cx: 32, cy: 24}")
    Path("mine").mkdir()


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_users_file_is_kept_and_named(cli, output):
    line, names = OUTPUTS[output]
    for name in names.split():
        (file := Path("mine", name)).write_text(content := USERS.get(file.suffix, "A year's work.\n"))
        assert "mine" in cli(*line.split(), status=1).err
        assert file.read_text() == content
        assert list(Path("mine").iterdir()) == [file]
        file.unlink()


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize(
    "line, written",
    [
        ("calibrate rig rec -o mine/a.json --report mine/a.html", "a.json a.html"),
        ("detect rec/frames/camera/rgb/0000.jpg --draw mine", "0000-markers.png"),
        ("field --diameter 200 --marker-size 30 --paper plotter -o mine/a.cfg", "a.cfg a.pdf"),
    ],
)
def test_a_command_replaces_its_own_file_until_it_is_edited(cli, line, written):
    cli(*line.split())
    cli(*line.split())
    for name in written.split():
        content = (file := Path("mine", name)).read_bytes()
        file.write_bytes(content + b"\n# mine")
        assert name in cli(*line.split(), status=1).err
        file.write_bytes(content)


@pytest.mark.usefixtures("lab")
def test_a_full_disk_is_reported_with_the_path(cli, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    message = cli("build", "rec", "-o", "mine/set", status=1).err.splitlines()[-1]
    assert "mine/set" in message and "No space left" in message and ".partial" not in message
