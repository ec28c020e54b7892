"""The webcam driver against a stand-in for a V4L2 device, and on a video file through OpenCV itself."""

import queue

import cv2
import numpy as np
import pytest

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour, wait_until
from viewsphere.drivers.cameras import uvc
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.protocols import Context


class Webcam:
    """Frames queue until they are read. The green channel tells which frame it is."""

    def __init__(self):
        self.values = {cv2.CAP_PROP_FPS: 30, cv2.CAP_PROP_EXPOSURE: 50, cv2.CAP_PROP_AUTOFOCUS: 1}
        self.limits = {cv2.CAP_PROP_FRAME_WIDTH: 64, cv2.CAP_PROP_FRAME_HEIGHT: 48}
        self.deaf_to, self.queue, self.flowing, self.plugged, self.waiting = (
            set(),
            queue.Queue(),
            True,
            True,
            False,
        )

    def __call__(self, source, backend):
        self.source = source
        return self

    def isOpened(self):
        return self.plugged

    def release(self):
        pass

    def set(self, name, value):
        if name not in self.deaf_to:
            self.values[name] = min(value, self.limits.get(name, value))
        return True

    def get(self, name):
        return self.values.get(name, -1)

    def read(self):
        number = 0
        while True:
            try:
                number = self.queue.get(timeout=0.002)
                self.waiting = False
                break
            except queue.Empty:
                self.waiting = not self.flowing
                if self.flowing:
                    break
        manual = self.get(cv2.CAP_PROP_AUTO_EXPOSURE) == 1
        gain = min((self.get(cv2.CAP_PROP_EXPOSURE) / 300) ** (1 / 2.2), 1.27) if manual else 1
        bgr = (scene_colour(64, 48)[..., ::-1] * gain).astype(np.uint8)
        bgr[..., 1] = number
        return (True, bgr) if self.plugged else (False, None)


@pytest.fixture
def webcam(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam())
    return cv2.VideoCapture


@pytest.fixture
def build(tmp_path):
    cameras = []

    def build(**settings):
        cameras.append(
            uvc.UvcCamera(uvc.UvcCamera.Settings(warm_up_frames=2, **settings), Context(folder=tmp_path))
        )
        return cameras[-1]

    yield build
    for camera in cameras:
        camera.close()


class TestStandIn(CameraContract):
    @pytest.fixture
    def camera(self, webcam, build):
        return build()


class TestVideoFile(CameraContract):
    @pytest.fixture
    def camera(self, tmp_path, build):
        video = cv2.VideoWriter(str(tmp_path / "vidéo 1.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48))
        for _ in range(4):
            video.write(scene_colour(64, 48)[..., ::-1].copy())
        video.release()
        return build(replay="vidéo 1.avi")


def test_only_the_newest_frame_is_given_and_only_once(webcam, build):
    camera = build()
    camera.open()
    webcam.flowing = False
    for number in range(1, 6):
        webcam.queue.put(number)
    wait_until(webcam.queue.empty)
    webcam.waiting = False
    wait_until(lambda: webcam.waiting)
    assert camera.grab(PATIENCE).rgb[0, 0, 1] == 5
    with pytest.raises(DeviceTimeoutError):
        camera.grab(0.05)
    webcam.flowing = True


def test_settings_are_read_back(webcam, build):
    camera = build()
    info = camera.open()
    assert (info.size, info.exposure_locked, webcam.get(cv2.CAP_PROP_AUTOFOCUS)) == ((64, 48), True, 0)
    assert int(camera.grab(PATIENCE).rgb.max()) == pytest.approx(200, rel=0.1)
    webcam.deaf_to.add(cv2.CAP_PROP_AUTO_EXPOSURE)
    webcam.values[cv2.CAP_PROP_AUTO_EXPOSURE] = 3
    assert not camera.open().exposure_locked
    with pytest.raises(DeviceError, match="64×48 instead of 1920×1080"):
        build(size=(1920, 1080)).open()


def test_it_is_found_by_serial_and_its_loss_is_named(webcam, build, tmp_path, monkeypatch):
    monkeypatch.setattr(uvc, "_BY_SERIAL", tmp_path)
    for name in ("A1B2-video-index0", "A1B2-video-index1", "C3D4-video-index0"):
        (tmp_path / f"usb-046d_HD_Pro_Webcam_C920_{name}").touch()
    camera = build(serial="A1B2")
    camera.open()
    assert webcam.source.endswith("A1B2-video-index0")
    webcam.plugged = False
    with pytest.raises(DeviceError, match="stopped sending"):
        wait_until(lambda: not camera.grab(PATIENCE))
    with pytest.raises(DeviceError, match="cannot be opened"):
        camera.open()
