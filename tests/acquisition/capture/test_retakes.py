"""A view counts only once the parts are seen unmoved, and no retake or stop spoils a recording."""

import shutil

import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import CaptureStoppedError, Session, capture, progress_of
from viewsphere.acquisition.capture.bearing import AzimuthTracker
from viewsphere.acquisition.capture.controls import nobody
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import load_rig
from viewsphere.errors import InputError

RING = Plan.for_scene(1, [60], 120)
FLIPPED = Plan.for_object(1, [45, -45], 180)


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    folder = tmp_path_factory.mktemp("complete")
    capture(labs.tiny_rig(folder / "lab"), RING, folder / "rec")
    return folder


@pytest.fixture
def done(complete, tmp_path):
    shutil.copytree(complete, tmp_path, dirs_exist_ok=True)
    rig = load_rig(tmp_path / "lab")
    return rig, rig.context().simulation, tmp_path / "rec"


def retaking(rig, out, *views, plan=RING, **options):
    session = Session(rig, plan, out, operator=nobody, **options)
    for view in views:
        session.retake(view)
    return session


@pytest.mark.parametrize("another_scene", [False, True])
def test_the_first_view_is_not_retaken_of_other_parts(done, another_scene):
    rig, lab, out = done
    before = Recording.open(out).views()
    if another_scene:
        rig = labs.tiny_rig(rig.folder, lab={"scenes": {1: [3]}})
    else:
        lab.nudge(6, 0)
    with pytest.raises(CaptureStoppedError, match=r"moved since view 0.*--keep 0"):
        retaking(rig, out, 0).run()
    assert Recording.open(out).views() == before and not progress_of(out).finished
    session = retaking(rig, out)
    session.keep(0)
    assert session.run().views() == before and progress_of(out).finished


def test_a_retake_that_fails_its_check_leaves_the_original_and_stays_queued(done):
    rig, lab, out = done
    before = Recording.open(out).views()
    with pytest.raises(CaptureStoppedError, match="parts have moved"):
        retaking(rig, out, 0, 2, listener=lambda event: event.view == 0 and lab.nudge(6, 0)).run()
    assert Recording.open(out).views() == before and progress_of(out).to_retake == {0, 2}
    lab.nudge(-6, 0)
    names = [view.frames["primesense"].rgb[22:] for view in capture(rig, RING, out).views().values()]
    assert names == ["0000-3.png", "0001.png", "0002-3.png"] and progress_of(out).finished


def test_a_dry_run_queues_nothing(done):
    rig, _, out = done
    session = retaking(rig, out, 1)
    session.run(dry=True)
    assert session.estimate.views == 1 and progress_of(out).finished


def test_a_missing_picture_is_a_missing_view(done):
    _, _, out = done
    (out / "frames/primesense/rgb/0001.png").unlink()
    progress = progress_of(out)
    assert (progress.plan, progress.counted, progress.finished) == (RING, {0, 2}, False)


def test_views_that_no_check_has_followed_do_not_count(tmp_path):
    rig, out = (
        labs.tiny_rig(tmp_path / "lab", lab={"mishaps": [{"kind": "nudge", "at": 1, "amount": 6}]}),
        tmp_path / "rec",
    )
    labs.capture_until(2, rig, RING, out)
    progress = progress_of(out)
    assert (progress.counted, progress.waiting, progress.finished) == ({0}, {1, 2}, False)
    assert list(Recording.open(out).views()) == [0]
    assert [(gap.number, "Resume" in gap.cause) for gap in Recording.open(out).skipped()] == [
        (1, True),
        (2, True),
    ]
    rig.context().simulation.nudge(-6, 0)  # put back before the capture has noticed
    assert capture(rig, RING, out).views()[2].frames["primesense"].rgb.endswith("0002-2.png")


def test_an_upright_view_is_retaken_before_the_flip_or_not_at_all(tmp_path):
    rig, out = labs.tiny_rig(tmp_path / "lab", lab={"asks": True}), tmp_path / "rec"

    def mark_and_stop(request):
        with pytest.raises(InputError, match="being turned over"):
            first.retake(1)
        raise CaptureStoppedError(request.message)

    first = Session(rig, FLIPPED, out, operator=mark_and_stop)
    with pytest.raises(CaptureStoppedError, match="Turn the object"):
        first.run()
    assert progress_of(out).retakeable == {0, 1}
    second = Session(rig, FLIPPED, out, operator=lambda _: None)
    second.retake(1)
    assert second.run().views()[1].frames["primesense"].rgb.endswith("0001-2.png")
    labs.assert_whole_and_true(rig, FLIPPED, out, once=False)
    for number in (0, 3):
        (out / f"frames/primesense/rgb/000{number}.png").unlink()
    capture(rig, FLIPPED, out)
    progress = progress_of(out)
    assert (progress.retakeable, progress.lost, progress.finished) == ({2, 3}, {0}, False)


@pytest.mark.parametrize(
    ("sensor", "tilt", "views"),
    [("primesense", None, 3), ("canon", {"reference": 80}, 3), ("canon", None, 6)],
)
def test_parts_that_move_between_distant_rings_are_noticed(tmp_path, sensor, tilt, views):
    """By depth, by tilting back, and by footprints, which take more views."""
    rig, out = labs.tiny_rig(tmp_path / "lab", [sensor], table={"settings": {"tilt": tilt}}), tmp_path / "rec"
    lab, plan = rig.context().simulation, Plan.for_scene(1, [65, 35], 360 / views)
    with pytest.raises(CaptureStoppedError, match="parts have moved"):
        capture(rig, plan, out, listener=lambda event: event.kind == "ring" and lab.nudge(0, 15))
    assert list(Recording.open(out).views()) == list(range(views)) and not progress_of(out).finished


def test_the_first_view_is_taken_again_if_the_parts_have_only_just_moved(tmp_path, monkeypatch):
    rig, propose = labs.tiny_rig(tmp_path / "lab"), AzimuthTracker.propose

    def knock(*arguments):
        monkeypatch.undo()
        propose(*arguments)
        rig.context().simulation.nudge(8, 0)

    monkeypatch.setattr(AzimuthTracker, "propose", knock)
    capture(rig, RING, tmp_path / "rec")
    assert [fault[:23] for fault in labs.faults(tmp_path / "rec")] == ["The parts are not still"]


def test_stop_ends_a_slow_spin_at_once(tmp_path, monkeypatch):
    rig, plan = (
        labs.tiny_rig(tmp_path / "lab"),
        Plan(**RING.model_dump() | {"mode": "spinning", "spin_speed": 2}),
    )
    session = Session(rig, plan, tmp_path / "rec")
    clock, sleep = session._station.clock, session._station.clock.sleep
    monkeypatch.setattr(clock, "sleep", lambda seconds: (clock.now() > 10 and session.stop(), sleep(seconds)))
    with pytest.raises(CaptureStoppedError):
        session.run()
    assert clock.now() < 13 and session.stored == {0}
