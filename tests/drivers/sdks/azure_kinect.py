"""The Azure Kinect driver on libk4a: playback, and the live path on a stand-in for the device."""

import json
import time
from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pyk4a
import pytest

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour, scene_depth, wait_until
from tests.drivers.sdks.recordings import DATA
from viewsphere.drivers.cameras.azure_kinect import AzureKinectCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.factory_calibration import azure_kinect_calibration

RECORDING = DATA / "pyk4a-recording.mkv"
NATIVE = scene_depth(640, 576).astype(np.uint16)
STEPS_60_HZ = (500, 1250, 2500, 8330, 16670, 33330, 41670, 50000, 66670, 83330, 100000, 116670, 133330)
STEPS_50_HZ = (500, 1250, 2500, 10000, 20000, 30000, 40000, 50000, 60000, 80000, 100000, 120000, 130000)
EXPOSURE = pyk4a.ColorControlCommand.EXPOSURE_TIME_ABSOLUTE


@cache
def jpeg(gain):
    return cv2.imencode(".jpg", (scene_colour(1280, 720)[..., ::-1] * 0.25 * gain).clip(0, 255).astype("u1"))[
        1
    ]


def build(**settings):
    settings = {"resolution": "720p", "warm_up_frames": 2} | settings
    return AzureKinectCamera(AzureKinectCamera.Settings(**settings), Context())


class StandIn(pyk4a.PyK4A):
    """pyk4a's own class, with the calls to the device replaced.

    As in libk4a, an exposure is rounded up to one of `steps`. Without them it is a Femto Bolt, which refuses
    long ones. The automatic mode adds gain, and looks as bright as the exposure `looks_like` would.
    """

    steps, automatic, looks_like = STEPS_60_HZ, 8330, 8330
    serials, started, starts = ("000111", "000222"), None, True
    serial = property(lambda self: self.serials[self._device_id])

    def _device_open(self):
        self._device_handle, self.controls, self.taken = object(), {}, 0
        self.calibration_raw = (DATA / "pyk4a-calibration.json").read_text()

    def _device_close(self):
        self._device_handle = None

    def _start_cameras(self):
        if not self.starts:
            raise pyk4a.K4AException
        StandIn.started = self

    _start_imu = _stop_imu = _stop_cameras = lambda self: None

    def _set_color_control(self, cmd, value, mode=pyk4a.ColorControlMode.MANUAL):
        if cmd == EXPOSURE and mode == pyk4a.ColorControlMode.MANUAL:
            if not self.steps and not 100 <= value <= 30_000:
                raise pyk4a.K4AException
            value = next((step for step in self.steps if step >= value), max(self.steps, default=value))
        self.controls[cmd.name] = value, mode

    def _get_color_control_capabilities(self, cmd):
        assert cmd == EXPOSURE
        return {"min_value": min(self.steps, default=100), "max_value": max(self.steps, default=30_000)}

    def _get_color_control(self, cmd):
        return self.controls[cmd.name]

    def get_capture(self, timeout):
        assert timeout > 0 and not self.thread_safe
        time.sleep(0.003)
        self.taken += 1
        exposure, mode = self.controls[EXPOSURE.name]
        return SimpleNamespace(
            color=jpeg(exposure / self.looks_like if mode == pyk4a.ColorControlMode.MANUAL else 1),
            depth=None if self.taken % 3 == 0 else NATIVE,
            color_timestamp_usec=self.taken * 66_667,
            depth_timestamp_usec=self.taken * 66_667 + 20,
            color_exposure_usec=self.automatic,
            color_white_balance=4423,
        )


@pytest.fixture
def live(monkeypatch):
    monkeypatch.setattr(pyk4a, "PyK4A", StandIn)
    monkeypatch.setattr(pyk4a, "connected_device_count", lambda: 2)
    camera = build(serial=222)
    yield camera
    camera.close()


class TestPlayback(CameraContract):
    frames = 1

    @pytest.fixture
    def camera(self):
        self.replay = build(replay=RECORDING)
        return self.replay

    def check_picture(self, frame):
        """Our registration must agree with the SDK's, and so must our reading of the calibration file."""
        with pyk4a.PyK4APlayback(RECORDING) as playback:
            theirs, document = (
                playback.get_next_capture().transformed_depth,
                json.loads(playback.calibration_raw),
            )
        both = (theirs > 0) & (frame.depth > 0)
        assert both.sum() > 0.97 * (theirs > 0).sum() > 100_000
        assert np.percentile(abs(frame.depth - theirs)[both], 90) < 2
        factory = self.replay._info.factory
        read = azure_kinect_calibration(document, frame.depth.shape[::-1], frame.native_depth.shape[::-1], "")
        for lens in ("colour", "depth"):
            np.testing.assert_allclose(
                getattr(read, lens).packed, CameraModel(**factory[lens]).packed, atol=1e-3
            )
        np.testing.assert_allclose(read.T_colour_depth, factory["T_colour_depth"], atol=1e-3)


class TestStandIn(CameraContract):
    @pytest.fixture
    def camera(self, live):
        return live


def test_captures_are_drained_while_nobody_asks(live):
    live.open()
    first = StandIn.started.taken
    wait_until(lambda: StandIn.started.taken > first + 20)
    assert live.grab(PATIENCE).timestamp > (first + 15) * 0.066_667


def test_the_lock_keeps_the_automatic_values(live):
    info = live.open()
    assert (info.serial, info.exposure_locked) == ("000222", True)
    manual = pyk4a.ColorControlMode.MANUAL
    assert StandIn.started.controls == {
        "EXPOSURE_TIME_ABSOLUTE": (8330, manual),
        "WHITEBALANCE": (4420, manual),
    }


@pytest.mark.parametrize(
    ("steps", "automatic", "looks_like", "fps", "locked"),
    [
        (STEPS_60_HZ, 2500, 3000, 15, 2500),  # the next step is 2.8 times too bright
        (STEPS_60_HZ, 8330, 3000, 15, 2500),
        (STEPS_50_HZ, 2500, 8500, 15, 10000),
        (STEPS_50_HZ, 30000, 90000, 30, 30000),  # the next step is longer than a frame
        ((), 33330, 66000, 15, 30000),
    ],
)
def test_the_lock_takes_the_best_exposure_that_the_device_has(
    live, monkeypatch, steps, automatic, looks_like, fps, locked
):
    for name, value in (("steps", steps), ("automatic", automatic), ("looks_like", looks_like)):
        monkeypatch.setattr(StandIn, name, value)
    camera = build(serial=222, fps=fps)
    camera.open()
    camera.close()
    assert StandIn.started.controls[EXPOSURE.name][0] == locked


def test_without_opengl_the_error_says_so(live, monkeypatch):
    monkeypatch.setattr(StandIn, "starts", False)
    with pytest.raises(DeviceError, match=r"did not start.*OpenGL"):
        live.open()


def test_a_file_that_is_no_recording_is_named():
    with pytest.raises(DeviceError, match="LICENSE is a whole recording"):
        build(replay=DATA / "pyk4a-LICENSE").open()
