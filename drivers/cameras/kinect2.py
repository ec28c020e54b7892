"""Kinect v2, through freenect2."""

import threading
from collections import deque
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from viewsphere.drivers.cameras.framesets import Frameset, Pairing
from viewsphere.drivers.cameras.sdk import lens_fields
from viewsphere.drivers.cameras.streaming import POLL_SECONDS, Depths, StreamingCamera, StreamSettings
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo

_COLOUR_SIZE, _DEPTH_SIZE = (1920, 1080), (512, 424)
_TICK = 0.125e-3
"""Seconds per count of the device's 32-bit clock."""
_CLOCK_WRAPS_AFTER = 2**32 * _TICK
_PERIOD = 1 / 30
_FRAMES_KEPT = 16


class _Inbox:
    """Takes frames from the SDK's threads, and drops the oldest when nobody reads.

    The binding's own queue raises when it is full, and the frame is then freed twice.
    """

    def __init__(self) -> None:
        self._frames: deque[tuple[Any, Any]] = deque(maxlen=_FRAMES_KEPT)
        self._arrival = threading.Condition()

    def __call__(self, kind: Any, frame: Any) -> None:
        with self._arrival:
            self._frames.append((kind, frame))
            self._arrival.notify()

    def take(self, timeout: float) -> tuple[Any, Any] | None:
        with self._arrival:
            return self._frames.popleft() if self._arrival.wait_for(lambda: self._frames, timeout) else None


class Kinect2Settings(StreamSettings):
    warm_up: float = Field(1200.0, ge=0, le=7200)
    """Seconds to stream before a capture. Its depth drifts by millimetres until it is warm."""


class Kinect2Camera(StreamingCamera):
    """Every image that it sends is mirrored, and its exposure cannot be locked through this binding.

    The SDK registers its depth, since the factory gives a polynomial for that, and no transform.
    """

    Settings = Kinect2Settings
    _settings: Kinect2Settings
    name = "Kinect v2"
    sdk_module = "freenect2"
    install_step = (
        "Build and install libfreenect2 (github.com/OpenKinect/libfreenect2), put its lib/pkgconfig on "
        "PKG_CONFIG_PATH and its lib on LD_LIBRARY_PATH, then run `pip install freenect2`."
    )
    remedy = "Check its power, give it a USB 3 controller of its own, and install libfreenect2's udev rules."
    frames_of_latency = 10
    """Without a GPU, libfreenect2 takes several frames to compute a depth image."""

    def _connect(self) -> CameraInfo:
        self._device = self._open_device()
        self._cleanup.callback(self._device.close)
        self._inbox = _Inbox()
        self._device.start(self._inbox)
        self._cleanup.callback(self._device.stop)
        self._pairing = Pairing(_PERIOD, _CLOCK_WRAPS_AFTER)
        colour, infrared = self._device.color_camera_params, self._device.ir_camera_params
        distortion = infrared.k1, infrared.k2, infrared.p1, -infrared.p2, infrared.k3
        return CameraInfo(
            model=self.name,
            size=_COLOUR_SIZE,
            has_depth=True,
            streams=True,
            serial=self._settings.serial,
            frame_period=_PERIOD,
            warm_up=self._settings.warm_up,
            factory={
                "colour": _unmirrored(colour, _COLOUR_SIZE),
                "depth": _unmirrored(infrared, _DEPTH_SIZE, distortion),
            },
        )

    def _open_device(self) -> Any:
        # The binding lists devices only once, and offers the choice by serial only in its C layer.
        sdk, serial = self._sdk, self._settings.serial
        library = sdk._get_freenect2()
        count = sdk.lib.freenect2_enumerate_devices(library)
        if count > 1 and serial is None:
            raise DeviceError(
                "More than one Kinect v2 is connected. Set `serial` to the number on its label."
            )
        try:
            if serial is None:
                return sdk.Device()
            return sdk.Device(sdk.lib.freenect2_open_device_by_serial(library, serial.zfill(12).encode()))
        except sdk.NoDeviceError as error:
            which = f" with the serial {serial}" if serial else ""
            raise DeviceError(f"No Kinect v2{which} was found. {self.remedy}") from error

    def _read(self) -> Frameset | None:
        kinds = self._sdk.FrameType
        if (arrived := self._inbox.take(POLL_SECONDS)) is None:
            return None
        kind, frame = arrived
        if kind == kinds.Ir or frame.status != 0:
            return None
        return self._pairing.add(int(kind == kinds.Depth), frame.timestamp * _TICK, frame)

    def _colour(self, images: Any) -> NDArray[Any]:
        conversion = (
            cv2.COLOR_BGRA2RGB if images[0].format == self._sdk.FrameFormat.BGRX else cv2.COLOR_RGBA2RGB
        )
        return cv2.flip(cv2.cvtColor(images[0].to_array(), conversion), 1)

    def _depths(self, images: Any) -> Depths:
        made = self._device.registration.apply(*images, with_big_depth=True)
        try:
            return _unmirrored_depth(made[2].to_array()[1:-1]), _unmirrored_depth(images[1].to_array())
        finally:
            # The binding never frees the frames that it makes: 10 MB for each view.
            for frame in made:
                self._sdk.lib.freenect2_frame_dispose(frame._c_object)


def _unmirrored(lens: Any, size: tuple[int, int], distortion: tuple[float, ...] = ()) -> dict[str, Any]:
    return lens_fields(size, (lens.fx, lens.fy), (size[0] - 1 - lens.cx, lens.cy), distortion)


def _unmirrored_depth(depth: NDArray[Any]) -> NDArray[Any]:
    return cv2.flip(np.where(np.isfinite(depth) & (depth > 0), depth, np.float32(0)), 1)
