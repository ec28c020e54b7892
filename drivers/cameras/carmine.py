"""PrimeSense Carmine and Asus Xtion, through OpenNI2."""

import ctypes
import importlib
import math
import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from viewsphere.drivers.cameras.framesets import Frameset, Pairing
from viewsphere.drivers.cameras.sdk import Size, lens_fields
from viewsphere.drivers.cameras.streaming import POLL_SECONDS, Depths, ReplaySettings, StreamingCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo

_SERIAL_NUMBER, _EMITTER_STATE = 3, 0x1080E007
"""OpenNI's ids of two properties of the device."""
_DEPTH_SIZE = (640, 480)
_COLOUR_FOCAL_SHARE = 0.943
"""The colour lens's focal length over the depth lens's, as T-LESS calibrated it. Units differ by 1% or so."""


class CarmineSettings(ReplaySettings):
    size: Size = (640, 480)
    fps: int = Field(30, gt=0, le=60)
    library: Path | None = None
    """The folder of libOpenNI2, if it is not in a usual place."""


class CarmineCamera(StreamingCamera):
    """The device registers depth itself, so there is no native depth."""

    Settings = CarmineSettings
    _settings: CarmineSettings
    name = "Carmine"
    sdk_module = "openni.openni2"
    install_step = "Run `pip install openni` and `sudo apt install libopenni2-0 libopenni2-dev`."

    def _import_sdk(self) -> Any:
        if sys.version_info >= (3, 13) and self.sdk_module not in sys.modules:
            _repair_enumerations(importlib.import_module("openni.utils"))
        openni = super()._import_sdk()
        # The binding's own list lacks Debian's folder, and holds the working directory.
        folders = [folder for folder in openni._default_dll_directories if folder != "."]
        folders.append(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}")
        library = self._settings.library
        openni.initialize(str(self._context.folder / library.expanduser()) if library else folders)
        return openni

    def _connect(self) -> CameraInfo:
        serial, self._device = self._open_recording() if self._replay else self._open_device()
        # The streams must exist before the device agrees to register them.
        self._streams = [self._device.create_color_stream(), self._device.create_depth_stream()]
        for stream in filter(None, self._streams):
            self._cleanup.callback(stream.close)
        if not all(self._streams):
            raise DeviceError(f"{self._replay or self.name} lacks colour or depth. Both are needed.")
        colour, depth = self._streams
        if not self._replay:
            self._configure(colour, depth)
        self._mirrored = [stream.get_mirroring_enabled() for stream in self._streams]
        self._times = [-math.inf, -math.inf]
        self._frames_left = [
            stream.get_number_of_frames() if self._replay else math.inf for stream in self._streams
        ]
        for stream in self._streams:
            stream.start()
        self._modes = [stream.get_video_mode() for stream in self._streams]
        self._pairing = Pairing(1 / max(mode.fps for mode in self._modes))
        if self._modes[0].pixelFormat != self._sdk.PIXEL_FORMAT_RGB888:
            raise DeviceError(f"{self._replay} does not hold colour as RGB. Record it as RGB888.")
        return CameraInfo(
            model=self._device.device_info.name.decode(errors="replace"),
            size=self._settings.size,
            has_depth=True,
            streams=True,
            serial=serial,
            emitter_switch=not self._replay and self._has_emitter_switch(),
            frame_period=1 / self._modes[0].fps,
            factory=self._factory(colour),
            lens_is_guess=True,
        )

    def _open_recording(self) -> tuple[None, Any]:
        device = self._cleanup.enter_context(self._sdk.Device.open_file(os.fsencode(str(self._replay))))
        device.playback.set_speed(-1.0)  # a frame for each read
        device.playback.set_repeat_enabled(False)
        return None, device

    def _open_device(self) -> tuple[str, Any]:
        connected = []
        for uri in self._sdk.Device.enumerate_uris():
            # One that another process holds cannot be ours.
            with suppress(self._sdk.OpenNIError), self._sdk.Device(uri) as device:
                serial = device.get_property(_SERIAL_NUMBER, ctypes.c_char * 64).value
                connected.append((serial.decode(errors="replace"), uri))
        serial, uri = self._choose(connected)
        return serial, self._cleanup.enter_context(self._sdk.Device(uri))

    def _configure(self, colour: Any, depth: Any) -> None:
        openni, size, fps = self._sdk, self._settings.size, self._settings.fps
        depth_size = min(size, _DEPTH_SIZE)
        self._set_mode(colour, size, fps, [openni.PIXEL_FORMAT_RGB888])
        self._set_mode(
            depth, depth_size, fps, [openni.PIXEL_FORMAT_DEPTH_100_UM, openni.PIXEL_FORMAT_DEPTH_1_MM]
        )
        for stream in (colour, depth):
            stream.set_mirroring_enabled(False)
        self._device.set_image_registration_mode(openni.IMAGE_REGISTRATION_DEPTH_TO_COLOR)
        self._device.set_depth_color_sync_enabled(size == depth_size)
        self._set_automatic(True)

    def _set_mode(self, stream: Any, size: tuple[int, int], fps: int, formats: list[Any]) -> None:
        modes = [mode for mode in stream.get_sensor_info().videoModes if mode.pixelFormat in formats]
        fitting = [mode for mode in modes if (mode.resolutionX, mode.resolutionY, mode.fps) == (*size, fps)]
        if not fitting:
            offered = ", ".join(sorted({f"{m.resolutionX}×{m.resolutionY} at {m.fps}" for m in modes}))
            raise DeviceError(f"The Carmine has no such mode. Set `size` and `fps` to one of: {offered}.")
        stream.set_video_mode(min(fitting, key=lambda mode: formats.index(mode.pixelFormat)))

    def _factory(self, colour: Any) -> dict[str, Any]:
        """A rough pinhole: the device reports only a field of view, which is the depth lens's."""
        width, height = self._modes[0].resolutionX, self._modes[0].resolutionY
        with suppress(self._sdk.OpenNIError, ZeroDivisionError):
            focal = _COLOUR_FOCAL_SHARE * width / 2 / math.tan(colour.get_horizontal_fov() / 2)
            centre = (width - 1) / 2, (min(height, width * 3 / 4) - 1) / 2
            return {"colour": lens_fields((width, height), (focal, focal), centre)}
        return {}

    def _has_emitter_switch(self) -> bool:
        with suppress(self._sdk.OpenNIError):
            self._switch_emitter(True)
            return True
        return False

    def _switch_emitter(self, on: bool) -> None:
        self._device.set_property(_EMITTER_STATE, ctypes.c_uint64(on))

    def _set_automatic(self, on: bool) -> bool:
        if controls := self._streams[0].camera:
            with suppress(self._sdk.OpenNIError):  # older firmware
                controls.auto_exposure = controls.auto_white_balance = on
                return True
        return False

    def _lock(self, images: Any) -> bool:
        return self._set_automatic(False)

    def _read(self) -> Frameset | None:
        streams = self._streams
        if self._replay:
            # The player gives a frame of whichever stream is read, so the one that lags is.
            index = self._times.index(min(self._times))
            if self._frames_left[index] == 0:
                raise EOFError
            streams = [streams[index]]
        # `read_frame` alone would wait for ever.
        ready = self._sdk.wait_for_any_stream(streams, POLL_SECONDS)
        if ready is None:
            return None
        index = self._streams.index(ready)
        with ready.read_frame() as frame:
            rows = np.array(frame.get_buffer_as_uint8()).reshape(frame.height, -1)
            self._times[index] = frame.timestamp / 1e6
        self._frames_left[index] -= 1
        return self._pairing.add(index, self._times[index], rows)

    def _colour(self, images: Any) -> NDArray[Any]:
        rgb = images[0].reshape(len(images[0]), -1, 3)
        return cv2.flip(rgb, 1) if self._mirrored[0] else rgb

    def _depths(self, images: Any) -> Depths:
        unit = 0.1 if self._modes[1].pixelFormat == self._sdk.PIXEL_FORMAT_DEPTH_100_UM else 1
        depth = images[1].view(np.uint16)[:, :: -1 if self._mirrored[1] else 1] * np.float32(unit)
        # At 1280×1024 it is laid on the upper 960 rows. The check of depth finds if it lies elsewhere.
        height, width = len(images[0]), images[0].shape[1] // 3
        scale = width / depth.shape[1]
        depth = cv2.resize(depth, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)[:height]
        return np.pad(depth, ((0, height - len(depth)), (0, 0))), None


def _repair_enumerations(utils: Any) -> None:
    """The binding makes its members in `__new__`, before ctypes of Python 3.13 has set the class up."""
    simple_type: Any = type(ctypes.c_int)

    def add_members(cls: Any, name: str, bases: Any, namespace: dict[str, Any]) -> None:
        simple_type.__init__(cls, name, bases, namespace)
        for member in namespace.get("_names_", ()):
            setattr(cls, member, cls(namespace[member]))

    utils.CEnumMeta.__new__ = staticmethod(lambda *arguments: simple_type.__new__(*arguments))
    utils.CEnumMeta.__init__ = add_members
