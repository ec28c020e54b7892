"""The Kinect v2 driver against a stand-in for freenect2, which users must compile themselves."""

import itertools
import queue
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour, scene_depth, wait_until
from viewsphere.drivers.cameras.kinect2 import Kinect2Camera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context
from viewsphere.geometry.camera import CameraModel

INFRARED = SimpleNamespace(fx=365, fy=366, cx=260, cy=205, k1=0.09, k2=-0.27, k3=0.1, p1=0.002, p2=0.004)


class Freenect2:
    """Mirrored BGRX and float depth with every kind of invalid value, on a clock about to wrap.

    As in the binding, frames come from a thread, by default into a queue of 16. A listener that raises, as
    that queue does when it is full, makes the SDK free a frame twice.
    """

    FrameType = SimpleNamespace(Color=1, Ir=2, Depth=4)
    FrameFormat = SimpleNamespace(BGRX=4, RGBX=5)
    NoDeviceError = type("NoDeviceError", (RuntimeError,), {})
    color_camera_params = SimpleNamespace(fx=1081, fy=1081, cx=950, cy=539.5)
    ir_camera_params = INFRARED

    def __init__(self):
        self.serials, self.unfreed, self.registration = [b"001234567890"], 0, self
        self.lib = SimpleNamespace(
            freenect2_enumerate_devices=lambda library: len(self.serials),
            freenect2_open_device_by_serial=lambda library, serial: serial in self.serials,
            freenect2_frame_dispose=lambda frame: setattr(self, "unfreed", self.unfreed - 1),
        )
        self.bgrx = np.pad(scene_colour(1920, 1080)[:, ::-1, ::-1], [(0, 0), (0, 0), (0, 1)])
        self.depth = scene_depth(512, 424)[:, ::-1].copy()
        self.depth[:20], self.depth[20:40] = np.nan, -1
        self.big_depth = np.pad(scene_depth(1920, 1080)[:, ::-1], [(1, 1), (0, 0)])
        self.big_depth[self.big_depth == 0] = np.inf

    def _get_freenect2(self):
        return None

    def Device(self, handle=None):
        if not self.serials or handle is False:
            raise self.NoDeviceError
        return self

    def start(self, frame_listener=None):
        waiting, self.running, self.freed_twice, self.sent = queue.Queue(16), True, False, 0
        listener = frame_listener or (lambda *frame: waiting.put_nowait(frame))
        self.thread = threading.Thread(target=self._stream, args=(listener,), daemon=True)
        self.thread.start()

    def _stream(self, listener):
        ticks = (tick % 2**32 for tick in itertools.count(2**32 - 8 * 267, 267))
        for kind, tick in itertools.takewhile(
            lambda _: self.running, ((k, t + k) for t in ticks for k in (2, 4, 1))
        ):
            time.sleep(0.001)
            self.sent += 1
            try:
                listener(kind, self._frame(self.bgrx if kind == 1 else self.depth, tick))
            except Exception:
                self.freed_twice = True

    def stop(self):
        self.running = False
        self.thread.join()

    def close(self):
        pass

    def apply(self, rgb, depth, with_big_depth):
        self.unfreed += 3
        return self._frame(None), self._frame(None), self._frame(self.big_depth)

    def _frame(self, pixels, tick=0):
        return SimpleNamespace(to_array=lambda: pixels, timestamp=tick, status=0, format=4, _c_object=None)


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.setitem(sys.modules, "freenect2", Freenect2())
    return sys.modules["freenect2"]


def build(**settings):
    return Kinect2Camera(Kinect2Camera.Settings(warm_up_frames=1, **settings), Context())


@pytest.fixture
def camera(sdk):
    camera = build()
    yield camera
    camera.close()


class TestStandIn(CameraContract):
    pass


def test_images_and_intrinsics_are_unmirrored_together(sdk, camera):
    info, frame = camera.open(), camera.grab(PATIENCE)
    assert np.array_equal(frame.rgb, scene_colour(1920, 1080))
    assert np.array_equal(frame.depth, scene_depth(1920, 1080))
    assert np.array_equal(frame.native_depth, scene_depth(512, 424))
    mirrored = CameraModel(
        width=512, height=424, fx=365, fy=366, cx=260, cy=205, distortion=(0.09, -0.27, 0.002, 0.004, 0.1)
    )
    u, v = mirrored.project([-300.0, 200, 700])
    assert CameraModel(**info.factory["depth"]).project([300.0, 200, 700]) == pytest.approx([511 - u, v])
    assert info.factory["colour"]["cx"] == 969


def test_it_asks_for_a_warm_up_and_frees_what_the_binding_leaks(sdk, camera):
    assert camera.open().warm_up == 1200
    while camera.grab(PATIENCE).timestamp < 2**32 * 0.125e-3:
        pass
    assert sdk.unfreed == 0


def test_frames_that_nobody_reads_for_a_while_are_dropped(sdk, camera, monkeypatch):
    def slow(*arguments, **options):
        until = sdk.sent + 40
        wait_until(lambda: sdk.sent > until)
        return Freenect2.apply(sdk, *arguments, **options)

    monkeypatch.setattr(sdk, "apply", slow)
    camera.open()
    assert camera.grab(PATIENCE).depth.any() and not sdk.freed_twice


def test_it_is_chosen_by_serial_and_never_guessed(sdk):
    sdk.serials.append(b"009999999999")
    for settings, cause in (({}, "More than one"), ({"serial": "5"}, "with the serial 5")):
        with pytest.raises(DeviceError, match=cause):
            build(**settings).open()
    camera = build(serial=1234567890)
    assert camera.open().serial == "1234567890"
    camera.close()
