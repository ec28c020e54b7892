"""Simulated cameras. Each sees the lab as it was when the exposure began."""

import math
import os
import threading
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from filelock import FileLock, Timeout
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.mock.lab import LabState, lab_of
from viewsphere.drivers.mock.sensors import PRESETS, SensorModel, observe_depth, observe_rgb
from viewsphere.drivers.protocols import CameraInfo, Context, Frame
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import turn
from viewsphere.io.documents import Schema, validate
from viewsphere.io.files import write_file
from viewsphere.io.images import encode_image

_FRAME_PERIOD = 1 / 30
_JITTER = 0.004
"""Seconds by which a frame may arrive sooner than its latency says."""
_CLOCK_RATE = 1 - 3.9e-4
"""The device's seconds per second of the host, so that a capture has a drift to fit."""
_LAG_SECONDS = 0.8
_LOST_TO_FOREIGN_LIGHT = 0.3
"""The share of depth that another emitter of the same kind spoils."""
_Pixels = tuple[Array, Callable[[], Array | None], bytes | None]
"""Colour, what renders the depth, and a still camera's file."""


class _LazyFrame(Frame):
    """Rendered when first looked at: most frames of a stream are wanted only for their time."""

    def __init__(self, render: Callable[[], _Pixels], timestamp: float, received: float) -> None:
        # Python 3.11's cached_property would let only one camera at a time render.
        vars(self).update(_pixels=cache(render), timestamp=timestamp, received=received)

    rgb = property(lambda self: self._pixels()[0])  # type: ignore[assignment]
    depth = property(lambda self: self._pixels()[1]())  # type: ignore[assignment]
    jpeg = property(lambda self: self._pixels()[2])  # type: ignore[assignment]


class MockCameraSettings(Schema):
    serial: str | None = Field(default=None, pattern=r"^[A-Za-z0-9]{1,40}$")
    """Names it to the simulated lab; by default primesense, kinect or canon."""


class _MockCamera:
    preset: str
    latency: float
    toe_in: float
    """Degrees by which it stands to the side of the jig's middle, and looks back at the table."""
    emitter_switch = False

    Settings = MockCameraSettings

    def __init__(self, settings: MockCameraSettings, context: Context) -> None:
        self._context, self._clock = context, context.clock
        self._serial = settings.serial or self.preset
        self._identity = zlib.crc32(self._serial.encode())
        self._opened_at: float | None = None
        self._emitter: Any = None
        self._index = -1
        self._shown: list[Callable[[], _Pixels]] = []
        self._lagging_until = -math.inf

    @cached_property
    def _model(self) -> SensorModel:
        settings = lab_of(self._context).settings
        stated = dict(PRESETS[self.preset]) | settings.sensors.get(self._serial, {})
        return validate(SensorModel, stated, f"the simulated sensor {self._serial}").scaled(settings.scale)

    def write_camera_file(self, path: Path) -> None:
        write_file(path, yaml.safe_dump(self._model.camera.model_dump(mode="json"), sort_keys=False))

    def open(self) -> CameraInfo:
        self.close()
        self._check_cable()
        model, camera = self._model, self._model.camera
        self._opened_at = self._clock.now()
        self._switch_emitter(model.has_depth)
        focal, (width, height) = round(camera.fx, -1), camera.size
        nominal = CameraModel(width=width, height=height, fx=focal, fy=focal, cx=width / 2, cy=height / 2)
        return CameraInfo(
            model=f"simulated {model.kind} camera",
            size=camera.size,
            has_depth=model.has_depth,
            streams=model.has_depth,
            serial=self._serial,
            device_clock=model.has_depth,
            exposure_locked=True,
            emitter_switch=self.emitter_switch,
            frame_period=_FRAME_PERIOD,
            latency=self.latency,
            warm_up=4 * model.warm_up_seconds if model.drift_mm else 0,
            factory={"colour": nominal.model_dump(mode="json")} if model.has_depth else {},
        )

    def grab(self, timeout: float) -> Frame:
        if self._opened_at is None:
            raise DeviceError(f"The simulated camera {self._serial} is not open.")
        lab = lab_of(self._context)
        self._check_cable()
        if lab.strikes("hang", self._serial):
            threading.Event().wait()
        if lab.strikes("crash", self._serial):
            os._exit(139)
        exposed, received = self._next_times()
        if received > self._clock.now() + timeout:
            self._clock.sleep(timeout)
            raise DeviceTimeoutError(f"The simulated camera {self._serial} gave no frame in {timeout:g} s.")
        self._clock.sleep(received - self._clock.now())
        if lab.strikes("lag", self._serial):
            self._lagging_until = received + _LAG_SECONDS
        if received < self._lagging_until:
            exposed -= _LAG_SECONDS
        stamp = self._identity % 1000 + exposed * _CLOCK_RATE if self._model.has_depth else exposed
        return _LazyFrame(partial(self._spoiled, lab.state(), exposed, self._disturbed()), stamp, received)

    def set_emitter(self, on: bool) -> None:
        if self.emitter_switch:
            self._switch_emitter(on)

    def close(self) -> None:
        self._switch_emitter(False)
        self._opened_at = None

    def _check_cable(self) -> None:
        if lab_of(self._context).strikes("unplug", self._serial):
            raise DeviceError(f"The simulated camera {self._serial} is unplugged. Plug it in.")

    def _next_times(self) -> tuple[float, float]:
        """When the next frame's exposure begins, and when it arrives."""
        now = self._clock.now()
        if not self._model.has_depth:
            return now, now + self.latency
        phase = self._identity % 100 / 100
        self._index = max(self._index + 1, math.floor((now - self.latency) / _FRAME_PERIOD - phase))
        exposed = (self._index + phase) * _FRAME_PERIOD
        return exposed, exposed + self.latency - _JITTER * (self._index * 0.618 % 1)

    def _emitter_file(self, serial: str) -> Path:
        return lab_of(self._context).scratch / f"emitter-{self.preset}" / serial

    def _switch_emitter(self, on: bool) -> None:
        """A lit emitter is a held lock, so it goes dark with its process."""
        if on and self._emitter is None:
            self._emitter = FileLock(self._emitter_file(self._serial), thread_local=False)
            with suppress(Timeout):
                self._emitter.acquire(timeout=1)
        elif not on and self._emitter is not None:
            self._emitter.release()
            self._emitter = None

    def _disturbed(self) -> float:
        """The share of depth that is lost: all without its own light, some to another of its kind."""
        if self._emitter is None:
            return 1.0
        for file in self._emitter_file(self._serial).parent.iterdir():
            try:
                if file.name != self._serial:
                    FileLock(file).acquire(blocking=False).lock.release()
            except Timeout:
                return _LOST_TO_FOREIGN_LIGHT
        return 0.0

    def _spoiled(self, state: LabState, exposed: float, lost: float) -> _Pixels:
        """The pixels of a frame, after any mishap that is due."""
        lab, model = lab_of(self._context), self._model
        earlier = self._shown
        if earlier and lab.strikes("repeat", self._serial, state):
            return earlier[0]()
        if earlier and lab.strikes("stale", self._serial, state):
            return earlier[1]()
        if lab.strikes("blur", self._serial, state):
            model = model.changed(blur_px=model.blur_px + model.camera.width / 400 + 1)
        if lab.strikes("dark", self._serial, state):
            model = model.changed(exposure=0.005)
        self._shown = [partial(self._render, model, state, exposed, lost, twin) for twin in (0, 1)]
        # In a fresh install, one camera compiles the kernels and the others then find them cached.
        with nullcontext() if earlier else FileLock(lab.scratch / "first-frame.lock"):
            return self._shown[0]()

    def _render(self, model: SensorModel, state: LabState, exposed: float, lost: float, twin: int) -> _Pixels:
        """A `twin` shows the same moment with other noise."""
        lab = lab_of(self._context)
        toe_in = self.toe_in + (self._serial != self.preset) * (self._identity % 17 - 8)
        T = lab.pose(state, exposed, turn((0, 0, 1), toe_in / 10) @ turn((0, 1, 0), toe_in), model)
        entropy = [lab.settings.seed, self._identity, state.session, round(abs(exposed) * 1e4), twin]
        random, world = np.random.default_rng(entropy), lab.world(state)
        seed, seconds_on = int(random.integers(1 << 62)), exposed - (self._opened_at or 0)
        rgb = observe_rgb(world, model, T, seed)
        if state.kind == "snapshots" and not state.board:
            lab.write_labels(state, self._serial, model.camera, T)
        if not model.has_depth:
            jpeg = encode_image(rgb, ".jpg")
            return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB), lambda: None, jpeg

        def measure_depth() -> Array:
            depth = observe_depth(world, model, T, seed, seconds_on)
            if lost:
                depth[random.random(depth.shape) < lost] = 0
            return depth

        return rgb, cache(measure_depth), None


class MockStructuredLight(_MockCamera):
    preset, latency, toe_in, emitter_switch = "primesense", 0.08, 0.0, True


class MockTimeOfFlight(_MockCamera):
    preset, latency, toe_in = "kinect", 0.1, 7.0


class MockStill(_MockCamera):
    preset, latency, toe_in = "canon", 0.6, -7.0
