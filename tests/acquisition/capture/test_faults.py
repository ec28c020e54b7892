"""Each fault is named, and ends in a retake or a pause, never in a wrong view."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import CaptureStoppedError, Session, capture
from viewsphere.acquisition.plan import Plan
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.mock.cameras import MockTimeOfFlight

RING = Plan.for_scene(1, [60], 90)


def captured(tmp_path, mishap, sensors=("primesense",), plan=RING, table=None, **options):
    rig = labs.tiny_rig(tmp_path / "lab", sensors, table=table, lab={"mishaps": [{"at": 2, **mishap}]})
    capture(rig, plan, tmp_path / "rec", **options)
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec")
    return " ".join(labs.faults(tmp_path / "rec"))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("unplug", "is unplugged"),
        ("repeat", "gave an earlier frame again"),
        ("blur", "blurred"),
        ("dark", "too dark"),
        ("stall", "stalled: it turned 0.0° when told 90.0°"),
        ("slip", "slipped: it turned 88.0° when told 90.0°"),
        ("freeze", "table on the simulated port"),
    ],
)
def test_a_fault_is_named_and_its_view_taken_again(tmp_path, kind, cause):
    assert cause in captured(tmp_path, {"kind": kind})


def test_the_angle_is_found_again_after_a_reset(tmp_path):
    assert "was reset" in captured(tmp_path, {"kind": "reset"})


def test_a_late_frame_is_told_from_a_fault_of_the_table(tmp_path):
    said = captured(tmp_path, {"kind": "stale", "sensor": "canon"}, ["primesense", "canon"])
    assert said.startswith("canon: The picture shows the table -90.0° from where the other sensors see it")


def test_a_late_frame_does_not_become_the_rings_origin(tmp_path):
    said = captured(tmp_path, {"kind": "lag", "at": 1}, ["canon"], table={"settle": 0.7})
    assert "canon: Two pictures of the standing table are 0." in said


@pytest.mark.parametrize("reset_at", [4, 5])
def test_a_late_frame_does_not_give_the_angle_after_a_reset(tmp_path, reset_at):
    mishaps = [{"kind": "reset", "at": reset_at}, {"kind": "lag", "at": reset_at + 2, "sensor": "canon"}]
    rig = labs.tiny_rig(tmp_path / "lab", ["canon"], lab={"mishaps": mishaps})
    capture(rig, plan := Plan.for_scene(1, [60, 40], 100), tmp_path / "rec")
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec", degrees=0.3)


def test_a_stale_frame_cannot_reverse_the_direction(tmp_path):
    """After a frame that missed a move of 120°, the next 120° look like 120° backwards."""
    assert captured(tmp_path, {"kind": "stale"}, ["canon"], Plan.for_scene(1, [60], 120))
    assert labs.journal(tmp_path / "rec", "direction")[0]["forwards"] == "clockwise"


@pytest.mark.parametrize("forwards", ["clockwise", "anticlockwise"])
def test_a_stall_on_the_way_back_cannot_reverse_the_direction(tmp_path, forwards):
    """The table has gone on to 240° when view 1 proves blurred. Stuck there, it seems to stand at -120°."""
    mishaps = [{"kind": "blur", "at": 2}, {"kind": "stall", "at": 3}]
    rig = labs.tiny_rig(tmp_path / "lab", lab={"mishaps": mishaps, "forwards": forwards})
    capture(rig, plan := Plan.for_scene(1, [60], 120), tmp_path / "rec")
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec")
    assert labs.journal(tmp_path / "rec", "direction")[0]["forwards"] == forwards


def test_a_wrong_elevation_is_noticed(tmp_path):
    said = captured(tmp_path, {"kind": "mistilt", "amount": 10}, plan=Plan.for_scene(1, [60, 35], 120))
    assert "45.0°, not 35°" in said


def test_a_table_that_turns_the_wrong_way_stops_the_capture(tmp_path):
    rig = labs.tiny_rig(tmp_path / "lab", table={"direction": "anticlockwise"})
    with pytest.raises(CaptureStoppedError, match="wrong direction"):
        capture(rig, Plan.for_scene(1, [60], 30), tmp_path / "rec")
    assert len(labs.journal(tmp_path / "rec", "view")) == 1


def test_a_lasting_fault_pauses_with_its_cause(tmp_path):
    requests = []
    captured(tmp_path, {"kind": "dark", "times": 5}, operator=requests.append)
    assert [(r.kind, "lens cap" in r.message) for r in requests] == [("problem", True)]


@pytest.mark.parametrize("plan", [RING, Plan.for_snapshots(1)])
def test_a_camera_that_fails_during_a_prompt_is_opened_again(tmp_path, monkeypatch, plan):
    rig = labs.tiny_rig(tmp_path / "lab", ["primesense", "kinect"], lab={"asks": True})

    def watch(request):
        if not labs.faults(tmp_path / "rec"):
            with monkeypatch.context() as patch, pytest.raises(DeviceError):
                patch.setattr(MockTimeOfFlight, "grab", lambda *_: 1 / 0)
                session.look()

    session = Session(rig, plan, tmp_path / "rec", operator=watch)
    assert {len(view.frames) for view in session.run().views().values()} == {2}
    assert labs.faults(tmp_path / "rec") == ["kinect: It has failed. Check its cable."]


def full(_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_disk_that_is_full_from_the_start_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CaptureStoppedError, match="rec is full"):
        capture(labs.tiny_rig(tmp_path / "lab"), RING, tmp_path / "rec")
    assert not (tmp_path / "rec").exists()


def test_a_full_disk_pauses_and_leaves_no_part_of_a_view(tmp_path, monkeypatch):
    def listen(event):
        if event.view == 1:
            monkeypatch.setattr(os, "fsync", full)

    def make_room(request):
        assert "is full" in request.message
        assert len(list((tmp_path / "rec/frames").rglob("*.png"))) == 4
        monkeypatch.undo()

    captured(tmp_path, {"kind": "garble"}, listener=listen, operator=make_room)
    assert os.fsync is not full


@pytest.mark.slow
def test_seeded_fault_runs_end_with_every_view_once_and_rightly_labelled():
    """The first runs of `fault_runs.py`, which between them begin with each fault of the host and cameras."""
    command = [sys.executable, "-m", "tests.acquisition.capture.fault_runs", "0", "10"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=True)
    runs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [run for run in runs if "failure" in run] == []
    struck = {fault for run in runs for fault in run["struck"]}
    assert {"kill", "hang", "unplug", "stale", "garble", "stall", "full disk"} <= struck
    assert {"retake", "late retake", "knock", "noticed", "pause", "stop at a prompt"} <= struck
