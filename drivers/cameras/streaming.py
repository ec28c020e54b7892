"""Cameras whose frames flow by themselves, and replay of their recordings."""

import math
import threading
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pydantic import Field

from viewsphere.drivers.cameras.framesets import Frameset, unwrapped
from viewsphere.drivers.cameras.sdk import CameraSettings, SdkCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo, Frame
from viewsphere.geometry.factory_calibration import FactoryCalibration
from viewsphere.io.documents import validate

Depths = tuple[NDArray[Any] | None, NDArray[Any] | None]
"""The depth registered to colour and the native depth, in float32 millimetres, or None for either.

Native depth alone is registered by the factory calibration, which must then be whole.
"""

POLL_SECONDS = 0.1
_START_SECONDS = 15.0
_SECONDS_TO_STOP = 2.0
_REVERSALS_OF_A_RESTART = 10
_FRAMES_TO_TAKE_EFFECT = 5
"""Frames that may still be on their way when a setting is changed."""
_BRIGHTNESS_ROUNDS, _BRIGHTNESS_TOLERANCE = 6, 0.08
_ASSUMED_GAMMA = 1.4
"""It lies between a linear sensor's 1 and sRGB's 2.2, so that restoring the brightness converges for both."""
_WIDEST_STEP, _STEP_OF_SEARCH = 4.0, 1.15
"""The widest ratio of neighbouring exposures in a camera that has only a few, and under the narrowest."""
_GLARE_WEIGHT = 2.0
"""Too bright a picture counts as so much worse than one too dark by the same factor, as whites clip."""
_TRANSFER_SECONDS = 0.05
"""What the default latency allows beyond `frames_of_latency`."""


class StreamSettings(CameraSettings):
    warm_up_frames: int = Field(30, ge=1, le=10_000)
    """Frames in which the automatic exposure settles."""
    latency: float | None = Field(None, ge=0, le=10)


class ReplaySettings(StreamSettings):
    replay: Path | None = None


class ExposureSettings(ReplaySettings):
    """Exposure and white balance in the SDK's units. What is not given stays as the camera set it."""

    exposure: float | None = Field(None, gt=0)
    white_balance: int | None = Field(None, gt=0)


class _UnregisteredFrame(Frame):
    """Registers its depth when that is first read: most frames of a stream are wanted only for their time."""

    @classmethod
    def of(cls, frame: Frame, calibration: FactoryCalibration) -> Frame:
        made = object.__new__(cls)
        vars(made).update({name: value for name, value in vars(frame).items() if name != "depth"})
        vars(made)["_calibration"] = calibration
        return made

    @cached_property
    def depth(self) -> NDArray[Any]:  # type: ignore[override]
        return vars(self)["_calibration"].register(self.native_depth, 1.0)


class StreamingCamera(SdkCamera):
    """The base of a driver whose camera streams: implement `_connect`, `_read` and `_colour`.

    A thread drains the SDK's queue and keeps the newest frameset only: queues hold stale frames, and an SDK
    whose frames are retained runs out of them. A recording instead gives every frame in turn.
    """

    _settings: StreamSettings
    frames_of_latency = 3

    @abstractmethod
    def _connect(self) -> CameraInfo:
        """Starts the streams. The size, the latency and the exposure lock are filled in later."""

    @abstractmethod
    def _read(self) -> Frameset | None:
        """The next whole frameset, or None after about `POLL_SECONDS`. A recording ends with `EOFError`."""

    @abstractmethod
    def _colour(self, images: Any) -> NDArray[Any]:
        """A copy of the frameset's colour image, as RGB."""

    def _depths(self, images: Any) -> Depths:
        return None, None

    def _lock(self, images: Any) -> bool:
        """Turns automatic exposure and white balance off, if the device can."""
        return False

    def _exposure(self, value: float | None = None) -> float:
        """With `ExposureSettings`: sets the exposure as near to `value` as can be, and reads it back."""
        raise NotImplementedError

    @property
    def _replay(self) -> Path | None:
        if isinstance(self._settings, ReplaySettings) and self._settings.replay:
            return self._context.folder / self._settings.replay.expanduser()
        return None

    def _remedy_for(self, error: Exception) -> str:
        return f"Check that {self._replay} is a whole recording of its SDK." if self._replay else self.remedy

    def _open(self) -> CameraInfo:
        if self._replay and not self._replay.is_file():
            raise DeviceError(f"{self._replay}: no such recording. Correct `replay`.")
        self._last_timestamp: float | None = None
        self._reversals = 0
        info = self._connect()
        frameset = self._skip(1 if self._replay else self._settings.warm_up_frames)
        rgb = self._colour(frameset.images)
        depth, native_depth = self._depths(frameset.images)
        self._calibration = None
        if depth is None and native_depth is not None:
            self._calibration = validate(FactoryCalibration, info.factory, f"the {self.name}'s calibration")
            self._calibration.register(native_depth, 1.0)  # now, since the first time is slow
        info = replace(info, size=(rgb.shape[1], rgb.shape[0]), device_clock=frameset.timestamp is not None)
        if self._replay:
            self._newest: Frameset | None = frameset
            return replace(info, streams=False, exposure_locked=True, emitter_switch=False, warm_up=0.0)
        locked = self._lock(frameset.images)
        if locked and isinstance(self._settings, ExposureSettings):
            self._set_exposure(self._settings.exposure, float(rgb.mean()))
        self._skip(_FRAMES_TO_TAKE_EFFECT)
        self._start_reader()
        latency = self._settings.latency
        if latency is None:
            latency = _TRANSFER_SECONDS + self.frames_of_latency * info.frame_period
        return replace(info, exposure_locked=locked, latency=latency)

    def _set_exposure(self, wanted: float | None, brightness: float) -> None:
        """Sets the `wanted` exposure, or else the one that restores the picture's `brightness`.

        Many cameras jump to an old manual value when they are locked, and some have only a few exposures.
        """
        if wanted is not None:
            self._exposure(wanted)
            return
        errors: dict[float, float] = {}
        for _ in range(_BRIGHTNESS_ROUNDS):
            ratio = (brightness + 1) / (self._colour(self._skip(_FRAMES_TO_TAKE_EFFECT).images).mean() + 1)
            if abs(ratio - 1) < _BRIGHTNESS_TOLERANCE:
                return
            exposure = self._exposure()
            errors[exposure] = max(math.log(ratio), -_GLARE_WEIGHT * math.log(ratio))
            if self._change_exposure(exposure, ratio**_ASSUMED_GAMMA) in errors:
                break
        self._exposure(min(errors, key=lambda tried: errors[tried]))

    def _change_exposure(self, exposure: float, factor: float) -> float:
        """Multiplies the exposure, by more if the camera rounds that back, and returns the new one."""
        while (changed := self._exposure(exposure * factor)) == exposure:
            if not 1 / _WIDEST_STEP < factor < _WIDEST_STEP:
                break
            factor *= min(max(factor, 1 / _STEP_OF_SEARCH), _STEP_OF_SEARCH)
        return changed

    def _grab(self, timeout: float) -> Frame:
        if self._replay:
            frameset, self._newest = self._newest or self._skip(1), None
            frameset = replace(frameset, received=self._context.clock.now())
        else:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._failure, timeout)
                if self._failure:
                    raise self._failure
                if self._newest is None:
                    raise self._timed_out(timeout)
                frameset, self._newest = self._newest, None
        depth, native_depth = self._depths(frameset.images)
        timestamp = frameset.received if frameset.timestamp is None else frameset.timestamp
        frame = Frame(self._colour(frameset.images), depth, timestamp, frameset.received, native_depth)
        return _UnregisteredFrame.of(frame, self._calibration) if self._calibration else frame

    def _skip(self, count: int) -> Frameset:
        """The last of the next `count` framesets."""
        clock = self._context.clock
        deadline = clock.now() + _START_SECONDS
        while clock.now() < deadline:
            if frameset := self._next():
                count, deadline = count - 1, clock.now() + _START_SECONDS
                if count == 0:
                    return frameset
        raise self._timed_out(_START_SECONDS)

    def _next(self) -> Frameset | None:
        """The next frameset, unless its time stands still or goes back."""
        try:
            frameset = self._read()
        except EOFError:
            raise DeviceError(f"{self._replay} has no more frames. Replay a longer recording.") from None
        if frameset is None:
            return None
        timestamp, last = frameset.timestamp, self._last_timestamp
        if timestamp is not None and last is not None:
            timestamp = unwrapped(timestamp, last, frameset.wraps_after)
            if timestamp <= last:
                self._reversals += 1
                if self._reversals >= _REVERSALS_OF_A_RESTART:
                    raise DeviceError(f"The {self.name}'s clock went back, as after a restart. {self.remedy}")
                return None
        self._last_timestamp, self._reversals = timestamp, 0
        return replace(frameset, timestamp=timestamp, received=self._context.clock.now())

    def _start_reader(self) -> None:
        self._newest = None
        self._failure: Exception | None = None
        self._changed, stopping = threading.Condition(), threading.Event()
        reader = threading.Thread(target=self._keep_newest, args=(stopping,), daemon=True)
        reader.start()
        streams = self._cleanup.pop_all()

        def stop() -> None:
            stopping.set()
            reader.join(_SECONDS_TO_STOP)
            self._newest = None
            # Closing under a read that hangs could crash the process.
            if not reader.is_alive():
                streams.close()

        self._cleanup.callback(stop)

    def _keep_newest(self, stopping: threading.Event) -> None:
        while not self._failure:
            frameset, failure = None, None
            try:
                frameset = self._next()
            except Exception as error:
                failure = error
            if stopping.is_set():
                return
            with self._changed:
                self._newest, self._failure = frameset or self._newest, failure
                self._changed.notify_all()
