"""The Azure Kinect driver on libk4a: playback, and the live path on a stand-in for the device."""

import os
import subprocess
import sys
import time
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

RECORDING = DATA / "pyk4a-recording.mkv"
JPEG = cv2.imencode(".jpg", scene_colour(1280, 720)[..., ::-1])[1]
REGISTERED, NATIVE = (scene_depth(*size).astype(np.uint16) for size in ((1280, 720), (640, 576)))


def build(**settings):
    settings = {"resolution": "720p", "warm_up_frames": 2} | settings
    return AzureKinectCamera(AzureKinectCamera.Settings(**settings), Context())


class StandIn(pyk4a.PyK4A):
    """pyk4a's own class, with the calls to the device replaced."""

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
        self.controls[cmd.name] = value, mode

    def _get_color_control(self, cmd):
        return self.controls[cmd.name]

    def get_capture(self, timeout):
        assert timeout > 0 and not self.thread_safe
        time.sleep(0.003)
        self.taken += 1
        return SimpleNamespace(
            color=JPEG,
            depth=None if self.taken % 3 == 0 else NATIVE,
            transformed_depth=REGISTERED,
            color_timestamp_usec=self.taken * 66_667,
            depth_timestamp_usec=self.taken * 66_667 + 20,
            color_exposure_usec=8330,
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
        """The SDK's registration must agree with the factory calibration that the driver reports."""
        factory = self.replay._info.factory
        (K_depth, d_depth), (K_colour, d_colour) = (
            (np.array([[c["fx"], 0, c["cx"]], [0, c["fy"], c["cy"]], [0, 0, 1]]), np.array(c["distortion"]))
            for c in (factory["depth"], factory["colour"])
        )
        v, u = np.nonzero(frame.native_depth[200:400:5, 220:420:5])
        v, u = 200 + 5 * v, 220 + 5 * u
        rays = cv2.undistortPoints(np.column_stack([u, v]).astype(float)[:, None], K_depth, d_depth)[:, 0]
        points = np.column_stack([rays, np.ones(len(u))]) * frame.native_depth[v, u, None]
        T = np.array(factory["T_colour_depth"])
        points = points @ T[:3, :3].T + T[:3, 3]
        x, y = cv2.projectPoints(points, np.zeros(3), np.zeros(3), K_colour, d_colour)[0][:, 0].round().T
        assert len(u) > 500
        assert np.median(abs(frame.depth[y.astype(int), x.astype(int)] - points[:, 2])) < 2


class TestStandIn(CameraContract):
    @pytest.fixture
    def camera(self, live):
        return live


def test_the_driver_imports_no_numba_or_scipy():
    assert np.__version__.startswith("1.") and not {"numba", "scipy"} & sys.modules.keys()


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


def test_without_opengl_the_error_says_so(live, monkeypatch):
    program = (
        "from drivers.cameras.azure_kinect import AzureKinectCamera as C;"
        "from drivers.protocols import Context;"
        f"C(C.Settings(replay={str(RECORDING)!r}), Context()).open()"
    )
    headless = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    result = subprocess.run([sys.executable, "-c", program], env=headless, capture_output=True, timeout=120)
    assert b"cannot register its depth. Its depth engine needs OpenGL" in result.stderr
    monkeypatch.setattr(StandIn, "starts", False)
    with pytest.raises(DeviceError, match=r"did not start.*OpenGL"):
        live.open()


def test_a_file_that_is_no_recording_is_named():
    with pytest.raises(DeviceError, match="LICENSE is a whole recording"):
        build(replay=DATA / "pyk4a-LICENSE").open()
