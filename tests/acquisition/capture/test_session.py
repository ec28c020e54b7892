"""Starting, steering, stopping and resuming."""

import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import CaptureStoppedError, Session, capture
from viewsphere.acquisition.capture.board_views import take_board_views
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import load_rig
from viewsphere.drivers.mock.table import MockTable
from viewsphere.errors import InputError

PLAN = Plan.for_scene(1, [60], 90)
SAMPLE = Path(__file__).parents[2] / "samples" / "capture"


@pytest.fixture(scope="module")
def half_done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    labs.capture_until(1, labs.tiny_rig(folder / "lab"), PLAN, folder / "rec")
    return folder


@pytest.fixture
def begun(half_done, tmp_path):
    shutil.copytree(half_done, tmp_path, dirs_exist_ok=True)
    return load_rig(tmp_path / "lab"), tmp_path / "rec"


def test_a_resume_finds_a_table_that_was_turned_in_between(begun):
    rig, out = begun
    before = labs.finished_files(out)
    rig.context().simulation.update(slip=137.0)
    capture(rig, PLAN, out)
    labs.assert_whole_and_true(rig, PLAN, out)
    assert 0 < len(before) < 8 and before.items() < labs.finished_files(out).items()
    assert labs.faults(out) == []
    done = (out / "journal.jsonl").read_bytes()
    capture(rig, PLAN, out)
    assert (out / "journal.jsonl").read_bytes() == done


def test_a_recording_holds_none_of_the_simulators_truth(begun):
    _, out = begun
    assert sorted(path.name for path in out.iterdir() if path.name[0] != ".") == [
        *("field.cfg", "frames", "journal.jsonl", "plan.yaml", "recording.json", "rig.yaml")
    ]
    assert "simulation" not in (out / "rig.yaml").read_text()


def test_a_view_whose_file_was_lost_is_taken_again(begun):
    rig, out = begun
    (out / "frames/primesense/depth/0001.png").unlink()
    recording = capture(rig, PLAN, out)
    assert LoadedFrame(recording, "primesense", recording.views()[1].frames["primesense"]).depth().any()


@pytest.mark.parametrize(
    ("file", "old", "new", "difference"),
    [
        (
            "rig.yaml",
            "driver: mock\n",
            "driver: mock\n  settle: 1\n",
            "rig.table.settle was 0.3 and is now 1",
        ),
        (
            "rig.yaml",
            "  primesense:",
            "  top:",
            "rig.sensors.primesense was removed; rig.sensors.top was added",
        ),
        ("camera.yaml", "fx: 310", "fx: 311", "intrinsics.fx was 310 and is now 311"),
        ("field.cfg", "\n56", "\n55", "the marker field differs"),
    ],
)
def test_a_changed_rig_is_refused_with_the_difference(begun, file, old, new, difference):
    rig, out = begun
    journal = (out / "journal.jsonl").read_bytes()
    rig.file(file).write_text(rig.file(file).read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=difference):
        capture(rig.path, PLAN, out)
    assert (out / "journal.jsonl").read_bytes() == journal


def test_a_changed_plan_is_refused_with_the_difference(begun):
    rig, out = begun
    with pytest.raises(
        InputError, match=r"plan\.number was 1 and is now 2; plan\.elevations was 60 and is now 50,40"
    ):
        capture(rig, Plan.for_scene(2, [50, 40], 90), out)


def test_two_captures_share_neither_a_recording_nor_a_rig(begun, tmp_path):
    rig, out = begun

    def intrude(event):
        if event.kind == "estimate":
            with pytest.raises(InputError, match="being written by another"):
                capture(labs.tiny_rig(tmp_path / "other"), PLAN, out)
            with pytest.raises(InputError, match="in use by another"):
                capture(rig, PLAN, tmp_path / "second")
            with pytest.raises(InputError, match="in use by another"):
                take_board_views(rig, None, None, tmp_path / "board")
            raise CaptureStoppedError("tried")

    with pytest.raises(CaptureStoppedError, match="tried"):
        capture(rig, PLAN, out, listener=intrude)
    assert not (tmp_path / "second").exists()


def test_a_folder_of_other_things_is_left_alone(begun):
    rig, _ = begun
    with pytest.raises(InputError, match="something other than a capture"):
        capture(rig, PLAN, rig.folder)
    assert rig.path.exists()


def test_the_sample_of_the_first_format_resumes(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    plan, rig = Plan.load(tmp_path / "rec/plan.yaml"), load_rig(tmp_path / "lab")
    assert list(Recording.open(tmp_path / "rec").views()) == [0, 1]
    assert list(capture(rig, plan, tmp_path / "rec").views()) == [0, 1, 2, 3]
    assert len(labs.journal(tmp_path / "rec", "view")) == 4


@pytest.mark.parametrize("ending", [KeyboardInterrupt, RuntimeError])
def test_any_exit_stops_a_spinning_table(tmp_path, ending):
    rig = labs.tiny_rig(tmp_path / "lab")
    lab, travel = rig.context().simulation, []

    def fail(event):
        if event.view == 1:
            travel.append(lab.state().motions[-1][0].length)
            raise ending

    with pytest.raises(ending):
        capture(rig, Plan(**PLAN.model_dump() | {"mode": "spinning"}), tmp_path / "rec", listener=fail)
    assert travel[0] > 360 and lab.state().motions[-1][0].length < 5


def test_another_thread_pauses_answers_and_asks_for_a_retake(tmp_path):
    rig, plan = labs.tiny_rig(tmp_path / "lab", lab={"asks": True}), Plan.for_scene(1, [60], 120)
    asked = threading.Event()
    session = Session(rig, plan, tmp_path / "rec", listener=lambda e: e.kind == "request" and asked.set())
    thread = threading.Thread(target=session.run, daemon=True)
    thread.start()
    assert asked.wait(300)
    assert session.paused and session.request.message.startswith("Tilt the jig to 60°") and not session.stored
    assert session.estimate.views == 3 and session.latest["primesense"].quality["elevation"] < 46
    session.resume()
    thread.join(300)
    again = Session(rig, plan, tmp_path / "rec")
    again.retake(1)
    names = [view.frames["primesense"].rgb for view in again.run().views().values()]
    assert [Path(name).name for name in names] == ["0000.png", "0001-2.png", "0002.png"]


def test_an_object_is_flipped_and_a_forgotten_flip_is_asked_for_again(tmp_path, monkeypatch):
    rig, plan = labs.tiny_rig(tmp_path / "lab", lab={"asks": True}), Plan.for_object(1, [45, -45], 180)
    requests, lab = [], type(rig.context().simulation)
    monkeypatch.setattr(lab, "flip", lambda *_: monkeypatch.undo())
    capture(rig, plan, tmp_path / "rec", operator=lambda request: requests.append(request.message))
    assert [request[:25] for request in requests] == [
        "Turn the object over, unl",
        "The object looks as it di",
    ]
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec")
    session = Session(rig, plan, tmp_path / "rec")
    session.retake(0)
    with pytest.raises(InputError, match="has been turned over"):
        session.run()


def test_a_second_axis_tilts_the_jig_without_an_operator(tmp_path):
    table = {"settings": {"tilt": {"reference": 80}}}
    rig, plan = (
        labs.tiny_rig(tmp_path / "lab", table=table, lab={"asks": True}),
        Plan.for_scene(1, [65, 35], 120),
    )
    labs.capture_until(3, rig, plan, tmp_path / "rec")
    capture(rig, plan, tmp_path / "rec")
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec")


def test_a_hands_errors_do_not_add_up(tmp_path):
    table = {"driver": "manual", "direction": "clockwise"}
    rig, plan = (
        labs.tiny_rig(tmp_path / "lab", table=table, checks={"angle_tolerance": 4}),
        Plan.for_scene(1, [45], 45),
    )
    lab, turns = rig.context().simulation, []

    def overshoot(request):
        turns.append(
            float(re.fullmatch(r"Turn the table clockwise by (.*)°, and let go.", request.message)[1])
        )
        lab.update(slip=lab.state().slip + turns[-1] + 1.5)

    capture(rig, plan, tmp_path / "rec", operator=overshoot)
    labs.assert_whole_and_true(rig, plan, tmp_path / "rec", degrees=2)
    assert turns == pytest.approx([45] + [43.5] * 7, abs=0.15)


def test_snapshots_need_no_table_and_can_be_extended(tmp_path, monkeypatch):
    monkeypatch.delattr(MockTable, "open")
    rig, out, requests = labs.tiny_rig(tmp_path / "lab", lab={"asks": True}), tmp_path / "rec", []
    for count in (2, 3):
        recording = capture(rig, Plan.for_snapshots(count), out, operator=requests.append)
    assert [request.message[19:25] for request in requests] == ["1 of 2", "2 of 2", "3 of 3"]
    views = list(recording.views().values())
    assert [(view.number, view.azimuth) for view in views] == [(0, None), (1, None), (2, None)]
    depths = [LoadedFrame(recording, "primesense", view.frames["primesense"]).depth() for view in views]
    assert (np.abs(np.diff(depths, axis=0)) > 10).mean((1, 2)).min() > 0.005
    assert Plan.load(out / "plan.yaml").snapshots == 3
