"""The Carmine driver on OpenNI2: a plug-in device of our own, and playback."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.drivers.camera_contract import FAR_MM, PATIENCE, CameraContract, assert_shows_the_scene, wait_until
from tests.drivers.sdks.recordings import DATA
from viewsphere.drivers.cameras.carmine import CarmineCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context

SYSTEM = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """A copy of OpenNI2 whose only drivers are ours and the player, so that no real device is touched."""
    folder = tmp_path_factory.mktemp("openni")
    drivers = folder / "OpenNI2/Drivers"
    drivers.mkdir(parents=True)
    shutil.copy(SYSTEM / "libOpenNI2.so", folder)
    shutil.copy(SYSTEM / "OpenNI2/Drivers/libOniFile.so.0", drivers)
    source = Path(__file__).with_name("openni_device.cpp")
    flags = ["-shared", "-fPIC", "-O1", "-I/usr/include/openni2"]
    subprocess.run(["g++", *flags, source, "-o", drivers / "libSim.so.0"], check=True)
    return folder


@pytest.fixture
def build(library):
    cameras = []

    def build(**settings):
        settings = {"serial": 1302, "size": (160, 120), "warm_up_frames": 2, "library": library} | settings
        cameras.append(CarmineCamera(CarmineCamera.Settings(**settings), Context(folder=DATA)))
        return cameras[-1]

    yield build
    for camera in cameras:
        camera.close()


class TestPlugIn(CameraContract):
    @pytest.fixture
    def camera(self, build):
        return build()


class TestPlayback(CameraContract):
    @pytest.fixture
    def camera(self, build):
        return build(replay="synthetic-160x120.oni")

    def check_picture(self, frame):
        assert (frame.depth == 700 + int(frame.rgb[0, 0, 0])).all()


def test_playback_gives_every_frame_once_and_then_says_so(build):
    camera = build(replay="synthetic-160x120.oni")
    camera.open()
    assert [camera.grab(PATIENCE).depth[0, 0] for _ in range(14)] == list(range(701, 715))
    with pytest.raises(DeviceError, match="no more frames"):
        camera.grab(PATIENCE)


def test_registration_is_asked_for_once_the_streams_exist(build):
    camera = build()
    camera.open()
    assert camera.grab(PATIENCE).depth.max() == pytest.approx(FAR_MM)
    from openni import openni2

    with openni2.Device(b"sim:1301") as device, pytest.raises(openni2.OpenNIError):
        device.set_image_registration_mode(openni2.IMAGE_REGISTRATION_DEPTH_TO_COLOR)


def test_exposure_is_locked_and_the_emitter_switches(build):
    camera = build()
    info = camera.open()
    assert (info.serial, info.exposure_locked, info.emitter_switch) == ("1302", True, True)
    assert camera.grab(PATIENCE).rgb[0, 0, 1] == 0
    camera.set_emitter(False)
    wait_until(lambda: not camera.grab(PATIENCE).depth.any())


def test_the_colour_lens_is_not_taken_for_the_depth_lens(build):
    info = build(size=(1280, 1024)).open()
    assert info.lens_is_guess and info.factory["colour"]["fx"] == pytest.approx(1075.6, rel=0.01)  # T-LESS's


def test_depth_covers_the_upper_rows_of_the_large_picture(build):
    camera = build(size=(1280, 1024))
    camera.open()
    frame = camera.grab(PATIENCE)
    assert_shows_the_scene(frame)
    assert frame.depth[240:960].all() and not frame.depth[960:].any() and not frame.depth[:240].any()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"serial": None}, "More than one.*130[12], 130[12]"),
        ({"serial": "7"}, "No Carmine has the serial 7"),
        ({"fps": 60}, "160×120 at 30"),
        ({"replay": "pyk4a-LICENSE"}, "LICENSE is a whole recording"),
    ],
)
def test_what_cannot_be_opened_is_explained(build, settings, cause):
    with pytest.raises(DeviceError, match=cause):
        build(**settings).open()
