"""Frames are fresh and timed rightly, whatever the devices' queues, clocks and emitters do."""

import numpy as np
import pytest

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import Station, capture
from viewsphere.acquisition.capture.frame_chooser import FrameChooser
from viewsphere.acquisition.capture.timing import ClockFit
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.drivers.clock import VirtualClock
from viewsphere.drivers.errors import DeviceTimeoutError
from viewsphere.drivers.protocols import CameraInfo, Frame
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import view_angles

PERIOD, LATENCY = 1 / 30, 0.09


class QueueingCamera:
    """Each picture is the true time of its exposure. `backlog` seconds of old frames come first."""

    def __init__(self, clock, rate=1.0):
        self.clock, self.rate, self.backlog, self.index = clock, rate, 0.0, 0

    def open(self):
        return CameraInfo("queue", (1, 1), False, True, device_clock=True, latency=LATENCY)

    def grab(self, timeout):
        self.index = max(self.index + 1, int((self.clock.now() - LATENCY - self.backlog) / PERIOD))
        exposed = self.index * PERIOD
        self.clock.sleep(max(exposed + LATENCY - self.clock.now(), 0.001))
        return Frame(np.array(exposed), None, 5000 + exposed * self.rate, self.clock.now())


def opened(rate=1.0):
    clock = VirtualClock()
    camera = QueueingCamera(clock, rate)
    source = FrameChooser(camera, clock, timeout=2)
    source.open()
    return clock, camera, source


@pytest.mark.parametrize("backlog", [0, 0.2, 3])
def test_a_frame_that_predates_the_request_is_never_kept(backlog):
    clock, camera, source = opened()
    for request, wait in enumerate(np.random.default_rng(0).uniform(0, 4, 30)):
        camera.backlog = backlog * (request % 2)
        clock.sleep(wait)
        settled = clock.now() + 0.3
        source.expose_after(settled)
        assert settled <= source.pixels().rgb + 1e-9 < settled + 2 * PERIOD


def test_a_stream_that_stays_behind_times_out():
    clock, camera, source = opened()
    stuck = camera.grab(1)
    camera.grab = lambda timeout: (clock.sleep(PERIOD), stuck)[1]
    with pytest.raises(DeviceTimeoutError, match="stale"):
        source.expose_after(clock.now())


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_clock_that_loses_373_ms_in_16_minutes_is_fitted(sign):
    fit, random = ClockFit(), np.random.default_rng(0)
    for true in np.arange(0, 960, 0.4):
        arrival = fit.arrival(77 + true * (1 + sign * 0.373 / 960), true + random.exponential(0.01))
        assert true < 30 or arrival == pytest.approx(true, abs=0.003)
    # Ten minutes' pause, and a frame that then waited half a second: an offset alone would be 233 ms off.
    assert fit.arrival(77 + 1560 * (1 + sign * 0.373 / 960), 1560.5) == pytest.approx(1560, abs=0.003)


def test_the_nearest_frame_is_within_half_a_period_on_a_drifting_clock():
    _, _, source = opened(rate=1 - 4e-4)
    for moment in np.arange(2, 400, 2.013):
        stated = source.expose_nearest(moment)
        exposed = source.pixels().rgb
        assert abs(exposed - moment) < PERIOD / 2 + 0.005
        assert stated == pytest.approx(exposed, abs=0.005)


def test_emitters_take_turns(tmp_path):
    rig = labs.tiny_rig(tmp_path, {"left": "mock-structured-light", "right": "mock-structured-light"})
    with Station(rig) as station:
        at_once = station.collect(station.expose(station.clock.now() + 1, nearest=True))
        in_turn = station.look()
    assert all(shot.quality["depth_share"] < 0.75 for shot in at_once.values())
    assert all(shot.quality["depth_share"] > 0.9 for shot in in_turn.values())
    assert in_turn["right"].time > in_turn["left"].time + PERIOD


@pytest.mark.parametrize(("warm_up", "drift"), [(None, 0), (0, 10)])
def test_a_cold_sensor_streams_until_its_depth_stops_drifting(tmp_path, warm_up, drift):
    lab = {"sensors": {"kinect": {"drift_mm": 10, "warm_up_seconds": 300, "depth_slope": 1}}}
    rig = labs.tiny_rig(tmp_path / "lab", ["kinect"], lab=lab, warm_up=warm_up)
    recording = capture(rig, Plan.for_scene(1, [60], 360), tmp_path / "rec")
    frame, camera = recording.views()[0].frames["kinect"], recording.manifest.sensors["kinect"].camera
    T = (
        PoseTracker(recording.field(), camera)
        .locate(LoadedFrame(recording, "kinect", frame).rgb())
        .T_camera_world
    )
    lab = rig.context().simulation
    error = LoadedFrame(recording, "kinect", frame).depth() - lab.world(lab.state()).depth(camera, T)
    assert np.median(error) - 26.88 == pytest.approx(drift, abs=0.5)


def test_each_exposure_starts_after_the_table_has_settled(tmp_path):
    rig = labs.tiny_rig(tmp_path / "lab", list(labs.DRIVERS), table={"settle": 2})
    lab, ends = rig.context().simulation, set()
    recording = capture(
        rig,
        Plan.for_scene(1, [60], 120),
        tmp_path / "rec",
        listener=lambda _: ends.update((m.start_time, m.end_time) for m, _ in lab.state().motions),
    )
    for frame in (frame for view in recording.views().values() for frame in view.frames.values()):
        still_for = frame.time - max(end for start, end in ends if start <= frame.time)
        assert 1.999 < still_for < 3


def test_spinning_records_the_skew_and_poses_each_frame_on_its_own(tmp_path):
    rig = labs.tiny_rig(tmp_path / "lab", ["primesense", "kinect"], lab={"wobble": 0})
    plan = Plan(kind="scene", elevations=[60], azimuth_step=60, mode="spinning", spin_speed=20)
    recording = capture(rig, plan, tmp_path / "rec")
    labs.assert_whole_and_true(rig, plan, recording.path, degrees=1)
    tracker = PoseTracker(recording.field(), recording.manifest.sensors["kinect"].camera)
    frames = [view.frames["kinect"] for view in recording.views().values()]
    skews = np.array([frame.skew for frame in frames])
    seen = [
        view_angles(tracker.locate(LoadedFrame(recording, "kinect", frame).rgb()).T_camera_world)[1]
        for frame in frames
    ]
    assert 0 < np.abs(skews).max() < PERIOD / 2 + 0.005
    assert np.diff(seen) % 360 == pytest.approx(60 + 20 * np.diff(skews), abs=0.1)


def test_a_table_that_cannot_spin_says_so(tmp_path):
    rig = labs.tiny_rig(tmp_path / "lab", table={"driver": "manual"})
    with pytest.raises(InputError, match="manual table cannot spin"):
        capture(rig, Plan(kind="scene", elevations=[60], mode="spinning"), tmp_path / "rec")
    assert not (tmp_path / "rec").exists()
