"""The still-camera driver on libgphoto2's virtual Nikon, which takes 26 pictures in one process."""

import io
import itertools
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour
from viewsphere.drivers.cameras.still import StillCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context

CARD = tempfile.TemporaryDirectory()
PICTURE = Path(CARD.name, "scene.jpg")
os.environ["VCAMERADIR"] = CARD.name

import gphoto2 as gp  # noqa: E402  (it reads VCAMERADIR on import)

SHOTS = itertools.count()


def expose():
    """A new file of the same length, tagged as upright as a camera that looks down may do."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(scene_colour(64, 48)).save(file, "JPEG", exif=exif, comment=f"{next(SHOTS):08d}")
    PICTURE.write_bytes(file.getvalue())


class Exposing:
    """The SDK's camera, whose own class is read-only. Alone, the virtual one sends one file for ever."""

    sdk_class = gp.Camera
    autodetect = staticmethod(gp.Camera.autodetect)

    def __init__(self):
        self.real = self.sdk_class()

    def __getattr__(self, name):
        return getattr(self.real, name)

    def capture(self, kind):
        expose()
        self.latest = self.real.capture(kind)
        return self.latest


@pytest.fixture
def build(monkeypatch):
    cameras = []
    monkeypatch.setattr(gp, "Camera", Exposing)
    expose()

    def build(**settings):
        cameras.append(StillCamera(StillCamera.Settings(**settings), Context()))
        return cameras[-1]

    yield build
    for camera in cameras:
        camera.close()


class TestVirtualCamera(CameraContract):
    @pytest.fixture
    def camera(self, build):
        return build()


def test_the_cameras_own_file_is_kept_and_removed_from_the_camera(build):
    camera = build()
    camera.open()
    assert camera.grab(PATIENCE).jpeg == PICTURE.read_bytes()
    assert not camera._camera.folder_list_files(camera._camera.latest.folder).keys()


def test_events_are_drained_and_a_repeated_picture_is_refused(build, monkeypatch):
    camera = build()
    camera.open()
    first = camera.grab(PATIENCE)
    camera._camera.trigger_capture()
    time.sleep(0.5)  # until its events are due
    assert camera.grab(PATIENCE).jpeg != first.jpeg
    assert camera._camera.wait_for_event(1)[0] != gp.GP_EVENT_FILE_ADDED
    monkeypatch.delattr(Exposing, "capture")
    with pytest.raises(DeviceError, match="previous picture"):
        camera.grab(PATIENCE)


def test_with_raw_and_jpeg_the_announced_jpeg_is_taken(build, monkeypatch):
    camera = build()
    camera.open()
    capture, events = Exposing.capture, []

    def raw_first(*arguments):
        events.append((gp.GP_EVENT_FILE_ADDED, capture(*arguments)))
        return SimpleNamespace(folder="/", name="capt0001.NEF")

    monkeypatch.setattr(Exposing, "capture", raw_first)
    camera._camera.wait_for_event = lambda _: (events or [(gp.GP_EVENT_TIMEOUT, None)]).pop()
    assert camera.grab(PATIENCE).jpeg == PICTURE.read_bytes()
    monkeypatch.setattr(Exposing, "capture", lambda *_: SimpleNamespace(folder="/", name="capt0002.NEF"))
    with pytest.raises(DeviceError, match=r"capt0002\.NEF but no JPEG"):
        camera.grab(0.02)


def test_a_camera_claimed_by_the_desktop_names_gvfs(build, monkeypatch):
    def claimed(self):
        raise gp.GPhoto2Error(gp.GP_ERROR_IO_USB_CLAIM)

    monkeypatch.setattr(Exposing, "init", claimed, raising=False)
    with pytest.raises(DeviceError, match=r"gvfs.*gio mount"):
        build().open()


def test_serial_and_settings_are_applied_or_explained(build):
    camera = build()
    serial = camera.open().serial
    speed = list(camera._camera.get_single_config("shutterspeed").get_choices())[-1]
    camera.close()
    camera = build(serial=serial, config={"shutterspeed": speed})
    camera.open()
    assert camera._camera.get_single_config("shutterspeed").get_value() == speed
    camera.close()
    for settings, cause in [
        ({"serial": "9"}, "has the serial 9"),
        ({"config": {"shutterspeed": "soon"}}, "it offers"),
        ({"config": {"colour": "red"}}, "refuses colour=red"),
    ]:
        with pytest.raises(DeviceError, match=cause):
            build(**settings).open()
