"""The mock cameras under the contract, and what all real cameras share."""

import itertools
import sys
import time

import pytest

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour, wait_until
from viewsphere.drivers.cameras.framesets import Frameset, Pairing
from viewsphere.drivers.cameras.streaming import StreamingCamera, StreamSettings
from viewsphere.drivers.errors import DeviceError, MissingSdkError
from viewsphere.drivers.protocols import CameraInfo, Context
from viewsphere.drivers.registry import driver_class, driver_names

MOCKS = ["mock-structured-light", "mock-time-of-flight", "mock-still"]
PACKAGES = {
    "realsense": "pyrealsense2",
    "carmine": "openni",
    "azure-kinect": "pyk4a",
    "kinect2": "freenect2",
    "gphoto2": "gphoto2",
    "uvc": "opencv-contrib-python-headless",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    simulator = driver_class("simulators", "mock")
    return simulator(simulator.Settings(scale=0.1), Context(folder=tmp_path_factory.mktemp("lab")))


class TestMocks(CameraContract):
    @pytest.fixture(params=MOCKS)
    def camera(self, request, lab):
        driver = driver_class("cameras", request.param)
        return driver(driver.Settings(), Context(lab.clock, lab.folder, simulation=lab))

    def check_picture(self, frame):
        """The table's centre is 750 mm away."""
        assert frame.rgb.std() > 10
        if frame.depth is not None:
            height, width = frame.depth.shape
            assert 600 < frame.depth[height // 2, width // 2] < 800


def test_every_camera_is_under_the_contract():
    assert set(driver_names("cameras")) == {*MOCKS, *PACKAGES}


@pytest.mark.parametrize("name", PACKAGES)
def test_a_missing_sdk_gives_the_install_step(name, monkeypatch):
    driver = driver_class("cameras", name)
    monkeypatch.setitem(sys.modules, driver.sdk_module, None)
    camera = driver(driver.Settings(), Context())
    with pytest.raises(MissingSdkError, match=f"`pip install {PACKAGES[name]}`"):
        camera.open()
    camera.close()


class Scripted(StreamingCamera):
    name, sdk_module = "scripted camera", "time"

    def __init__(self, times):
        super().__init__(StreamSettings(warm_up_frames=1), Context())
        self.times = itertools.chain(range(6), times)

    def _connect(self):
        return CameraInfo("scripted", (8, 8), has_depth=False, streams=True)

    def _read(self):
        timestamp = next(self.times, None)
        time.sleep(0.001)
        return None if timestamp is None else Frameset(None, timestamp)

    def _colour(self, images):
        return scene_colour(8, 8)


@pytest.mark.parametrize(("slow", "lag", "every"), [(0, 0, 1), (0, 3, 3), (1, 6, 6), (1, 2, 1)])
def test_streams_are_paired_although_one_arrives_late_and_skips_frames(slow, lag, every):
    pairing, shots = Pairing(1 / 30, wraps_after=1.0), []
    for number in range(60):
        shots.append(pairing.add(1 - slow, number / 30 % 1, (1 - slow, number)))
        if number >= lag and (number - lag) % every == 0:
            shots.append(pairing.add(slow, ((number - lag) / 30 + 0.004) % 1, (slow, number - lag)))
    assert [shot.images for shot in shots if shot] == [((0, n), (1, n)) for n in range(0, 60 - lag, every)]


def test_a_frame_whose_time_goes_back_is_dropped():
    camera = Scripted([9, 9, 7, 8])
    camera.open()
    assert camera.grab(PATIENCE).timestamp == 9
    with pytest.raises(DeviceError, match="no picture"):
        camera.grab(0.1)
    camera.close()


def test_a_clock_that_starts_again_is_a_fault():
    camera = Scripted([100, *range(20)])
    camera.open()
    with pytest.raises(DeviceError, match="clock went back"):
        wait_until(lambda: not camera.grab(PATIENCE))
    camera.close()
