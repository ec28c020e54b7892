"""The commands as the manual gives them, with real camera processes."""

import io
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from tests.acquisition.capture import labs
from tests.manual import DOCS, blocks, commands
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.rig import Checks, RigConfig, SensorConfig, TableConfig, load_rig
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.lab import SimulatedLab
from viewsphere.drivers.mock.mishaps import Mishap


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "lab"


@pytest.mark.slow
def test_a_capture_that_is_killed_four_times_gives_a_whole_dataset(lab, cli):
    cli("init", "lab", "--rig", "simulated", "--scale", 0.35)
    line = "capture lab/rig.yaml --scene 1 -o rec --elevations 65,35 --azimuth-step 15"
    command, out, finished = [sys.executable, "-m", "viewsphere.cli", *line.split()], lab.parent / "rec", {}
    kills = [(3, signal.SIGKILL), (24, signal.SIGKILL), (30, signal.SIGTERM), (40, signal.SIGKILL)]
    for views, number in [*kills, (99, None)]:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            while process.poll() is None and len(labs.journal(out, "view")) < views:
                time.sleep(0.03)
            if number:
                process.send_signal(number)
            said = process.stderr.read()  # ends when the cameras' processes have gone too
        assert process.returncode == {signal.SIGKILL: -9, signal.SIGTERM: 130, None: 0}[number], said
        assert "Traceback" not in said
        before, finished = finished, labs.finished_files(out)
        assert before.items() < finished.items()
    labs.assert_whole_and_true(load_rig(lab), Plan.for_scene(1, [65, 35], 15), out)
    cli("build", "rec", "-o", "dataset")
    cli("check", "dataset")
    for sensor in labs.DRIVERS:
        assert len(list(Path(f"dataset/test_{sensor}/01/rgb").iterdir())) == 48


def test_the_commands_of_the_capture_page(lab, cli):
    labs.tiny_rig(lab, lab={"scenes": {1: [2], 2: [3]}})
    Path("my-plan.yaml").write_text(blocks("capture-files.md", "yaml")[1])
    for command in commands("capture.md"):
        if command[0] != "init":
            rings = not {"doctor", "--snapshots", "--dry-run"} & set(command)
            said = cli(*command, *["--azimuth-step", 120] * rings)
            assert command[0] == "doctor" or " views for 1 sensor: about " in said.err
    exec(blocks("capture.md", "python")[0].replace("step=15", "step=120"), {})
    assert len(labs.journal(Path("rec-python"), "view")) == 6


@pytest.mark.slow
def test_the_commands_of_the_lab_guide(lab, cli):
    """On one simulated sensor in place of the RealSense, and with fewer views."""
    for command in commands("lab-guide.md"):
        if command[0] == "init":
            cli(*command)
            rig = yaml.safe_load((lab / "rig.yaml").read_text())
            rig["sensors"]["realsense"] |= {"driver": "mock-structured-light", "camera": "realsense.yaml"}
            rig["table"] = {"driver": "mock"}
            settings = {"field": "field.cfg", "scale": 0.5, "distance": 620, "scenes": {1: [1, 2, 2]}}
            rig |= {"processes": False, "simulation": {"driver": "mock", "settings": settings}}
            (lab / "rig.yaml").write_text(yaml.safe_dump(rig))
            continue
        fewer = {"capture": ["--elevations", "60,35", "--azimuth-step", 90], "intrinsics": ["--views", 8]}
        cli(*command, *fewer.get(command[0], fewer.get(command[1], [])))
    assert len(open_dataset("dataset").sequences) == 2
    assert len(yaml.safe_load(Path("dataset/test_realsense/01/gt.yml").read_text())[7]) == 3


def test_every_key_of_the_files_is_documented_and_the_examples_load(lab):
    pages = {"capture-files.md": (RigConfig, SensorConfig, TableConfig, Checks, Plan)}
    pages["simulator.md"] = (SimulatedLab.Settings, Mishap)
    for page, schemas in pages.items():
        text = (DOCS / page).read_text(encoding="utf-8")
        assert [key for schema in schemas for key in schema.model_fields if f"`{key}`" not in text] == []
    exec(blocks("simulator.md", "python")[0], {})
    for text in (blocks("capture-files.md", "yaml")[0], blocks("simulator.md", "yaml")[0]):
        Path("rig.yaml").write_text(text)
        assert load_rig("rig.yaml").config.table


def test_a_dry_run_states_the_cost_and_a_capture_keeps_to_it(lab, cli):
    rig = labs.tiny_rig(lab, ["primesense", "canon"])
    line = [
        "capture",
        rig.path,
        "--scene",
        1,
        "-o",
        "rec",
        "--elevations",
        45,
        "--azimuth-step",
        30,
        "--json",
    ]
    stated = cli(*line, "--dry-run").json["estimate"]
    assert stated["views"] == 12 and not Path("rec").exists()
    assert cli(*line).json["views"] == 12
    times = [view["frames"]["canon"]["time"] for view in labs.journal(Path("rec"), "view")]
    assert (times[-1] - times[0]) * 12 / 11 == pytest.approx(stated["seconds"], rel=0.05)
    assert 0.9 < sum(file.stat().st_size for file in Path("rec/frames").rglob("*.*")) / stated["size"] < 1.1


def test_without_a_terminal_a_step_ends_the_run_and_a_script_may_confirm_it(lab, cli, monkeypatch):
    rig = labs.tiny_rig(lab, lab={"asks": True})
    line = ["capture", rig.path, "--scene", 1, "-o", "rec", "--elevations", "45,70", "--azimuth-step", 180]
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    assert re.search("error: Tilt the jig to 70°.* The same command then resumes", cli(*line, status=1).err)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    assert cli(*line).out == "rec: 4 views from primesense.\n"


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 2, "Give one of"),
        ("--scene 1 --object 1", 2, "Give one of"),
        ("--scene 1 --elevations 75;45", 2, "not a list of numbers"),
        ("--scene 1 --elevations 45,-45", 1, "cannot be turned over"),
        ("--scene 1 --retake 504", 1, "only 0 to 503"),
        ("--snapshots 3 --spin", 2, "takes no plan"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(lab, cli, options, status, cause):
    assert cause in cli("capture", labs.tiny_rig(lab).path, "-o", "rec", *options.split(), status=status).err
    assert not Path("rec").exists()
