"""Simulated sensors: what a structured-light, a time-of-flight and a still camera make of the world."""

import math
from functools import cache
from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.drivers.mock import depth_faults
from viewsphere.drivers.mock.ranging import structured_light, time_of_flight
from viewsphere.drivers.mock.world import World
from viewsphere.geometry.camera import CameraModel, windowed
from viewsphere.io.documents import Schema
from viewsphere.jit import kernel

_TONE_STEPS = 1 << 14
_NOISE_OFFSETS = 1 << 17
_RAGGED_LENGTH = 0.012
"""In focal lengths: how far along an outline its error stays alike. It is about one matching window."""
_IN_PIXELS = ("swelling_px", "ragged_px", "gap_px", "thin_px", "smoothing_px", "noise_length_px")
"""The sizes that follow from a matching window, and so scale with the image."""
_Tilt = Annotated[float, Field(ge=-10, le=10)]


class SensorModel(Schema):
    """A sensor's true properties. Depth is registered to colour, so both share `camera`."""

    kind: Literal["structured-light", "time-of-flight", "still"]
    camera: CameraModel
    blur_px: float = Field(default=0.7, ge=0, le=50)
    """Standard deviation of the lens's blur."""
    exposure: float = Field(default=1, ge=0)
    gamma: float = Field(default=2.2, gt=0)
    noise: float = Field(default=1.5, ge=0)
    """Standard deviation in grey levels."""
    depth_slope: float = Field(default=1, gt=0)
    depth_offset_mm: float = 0
    """True depth is `depth_slope` × measured depth + `depth_offset_mm`."""
    depth_noise_mm: float = Field(default=0, ge=0)
    """At one metre. It grows with the distance for time of flight, with its square for structured light."""
    depth_step_mm: float = Field(default=0, ge=0)
    """One step of structured light's disparity, at one metre."""
    baseline_mm: float = Field(default=0, ge=0)
    """From the camera to the projector on its right, which casts the shadows."""
    mixed_px: int = Field(default=0, ge=0)
    """How far from an edge time of flight mixes the near and the far side."""
    depth_range_mm: tuple[float, float] = (200, 4000)
    depth_shift_px: tuple[float, float] = (0, 0)
    """Misregistration: how far right and down the depth image lies from the colour image."""
    drift_mm: float = 0
    """What a cold sensor adds to depth. It fades with the time constant `warm_up_seconds`."""
    warm_up_seconds: float = Field(default=600, gt=0)
    swelling_px: float = Field(default=0, ge=-20, le=20)
    """How far an object's depth reaches past its outline. A negative value erodes it."""
    ragged_px: float = Field(default=0, ge=0, le=20)
    """Standard deviation of the swelling along an outline, drawn anew for each frame."""
    gap_px: float = Field(default=0, ge=0, le=60)
    """Gaps, holes and hollows up to this width are filled."""
    thin_px: float = Field(default=0, ge=0, le=60)
    """Parts up to this width show the depth of what lies behind them."""
    smoothing_px: float = Field(default=0, ge=0, le=50)
    """Standard deviation of the blur that rounds creases and corners in depth."""
    noise_length_px: float = Field(default=0, ge=0, le=200)
    """The distance at which the correlation of depth noise falls to 1/e. At 0, pixels are independent."""
    warp_mm: float = Field(default=0, ge=0, le=50)
    """Standard deviation, at one metre, of a smooth error of depth that is the same in every frame."""
    depth_tilt_degrees: tuple[_Tilt, _Tilt] = (0, 0)
    """How far a facing wall at one metre seems to recede towards the image's right, and its bottom."""
    depth_jitter_mm: float = Field(default=0, ge=0, le=50)
    """Standard deviation of an offset of depth that is drawn anew for each frame."""
    exposure_stops: float = Field(default=0, ge=0, le=4)
    """Standard deviation of the exposure from frame to frame, as an automatic exposure gives."""

    @property
    def has_depth(self) -> bool:
        return self.kind != "still"

    def changed(self, **changes: Any) -> Self:
        return self.model_validate({**dict(self), **changes})

    def scaled(self, factor: float) -> Self:
        """The same field of view with `factor` times the pixels across."""
        camera = self.camera
        size = round(camera.width * factor), round(camera.height * factor)
        return self.changed(
            camera=CameraModel.from_matrix(
                windowed(camera.K, 0, 0, factor), size, camera.distortion, camera.lens
            ),
            mixed_px=math.ceil(self.mixed_px * factor),
            depth_shift_px=tuple(shift * factor for shift in self.depth_shift_px),
            **{name: getattr(self, name) * factor for name in _IN_PIXELS},
        )

    def calibrated(self) -> Self:
        """As after a perfect calibration: no distortion, depth line, misregistration or drift.

        Noise and the faults at edges remain. So do warp and tilt, which a depth line cannot take out.
        """
        pinhole = CameraModel.from_matrix(self.camera.K, self.camera.size)
        return self.changed(
            camera=pinhole, depth_slope=1, depth_offset_mm=0, depth_shift_px=(0, 0), drift_mm=0
        )

    def noiseless(self) -> Self:
        """Without noise, depth steps, shadows, faults at edges, and changes from frame to frame."""
        sizes = dict.fromkeys((*_IN_PIXELS, "depth_jitter_mm", "exposure_stops"), 0)
        return self.changed(noise=0, depth_noise_mm=0, depth_step_mm=0, baseline_mm=0, mixed_px=0, **sizes)


def _camera(size: tuple[int, int], *pinhole: float, distortion: tuple[float, ...]) -> CameraModel:
    fx, fy, cx, cy = pinhole
    return CameraModel(width=size[0], height=size[1], fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion)


# Sizes, focal lengths and depth lines follow T-LESS (Hodaň et al., 2017). The rest is typical of each kind.
CARMINE = SensorModel(
    kind="structured-light",
    camera=_camera((1280, 1024), 1076, 1074, 641, 508, distortion=(0.04, -0.09, 4e-4, -6e-4, 0)),
    depth_slope=1.0247,
    depth_offset_mm=-5.19,
    depth_noise_mm=1.5,
    depth_step_mm=2.4,
    baseline_mm=75,
)
KINECT = SensorModel(
    kind="time-of-flight",
    camera=_camera((1920, 1080), 1077, 1075, 972, 542, distortion=(0.05, -0.06, -5e-4, 3e-4, 0)),
    depth_slope=1.0266,
    depth_offset_mm=-26.88,
    depth_noise_mm=1.5,
    mixed_px=2,
)
CANON = SensorModel(
    kind="still",
    camera=_camera((3264, 2448), 3630, 3628, 1663, 1187, distortion=(-0.08, 0.1, 2e-4, -3e-4, 0)),
    blur_px=1.1,
)
PRESETS = {"primesense": CARMINE, "kinect": KINECT, "canon": CANON}
"""The sensors of T-LESS, by the names that its folders give them."""
KINECT_V1 = SensorModel(
    kind="structured-light",
    camera=_camera((640, 480), 572, 574, 325, 242, distortion=(0, 0, 0, 0, 0)),
    depth_noise_mm=2.2,
    depth_step_mm=2.9,
    baseline_mm=25,
    swelling_px=1,
    ragged_px=1.8,
    gap_px=6,
    thin_px=6,
    smoothing_px=1.7,
    noise_length_px=5,
    warp_mm=2.5,
    depth_tilt_degrees=(-0.3, 1.5),
    depth_jitter_mm=0.5,
    exposure_stops=0.22,
)
"""A hand-held Kinect v1, with the faults measured in LINEMOD and T-LESS (see docs/simulator.md)."""


def observe(
    world: World, sensor: SensorModel, T_camera_world: Array, seed: int = 0, seconds_on: float = math.inf
) -> tuple[Array, Array | None]:
    """One frame: uint8 RGB, and float32 millimetres (None from a still camera)."""
    depth = observe_depth(world, sensor, T_camera_world, seed, seconds_on) if sensor.has_depth else None
    return observe_rgb(world, sensor, T_camera_world, seed), depth


def observe_rgb(world: World, sensor: SensorModel, T_camera_world: Array, seed: int = 0) -> Array:
    """One uint8 RGB picture of the world, with the sensor's blur, gamma and noise."""
    grey, window, added = world.light(sensor.camera, T_camera_world)
    if sensor.blur_px:
        taps = (2 * math.ceil(3.5 * sensor.blur_px) + 1,) * 2
        grey = cv2.GaussianBlur(grey, taps, sensor.blur_px)
        added = cv2.GaussianBlur(added, taps, sensor.blur_px) if added.size else added
    noise, starts = _row_noise(3 * sensor.camera.width, sensor.camera.height, [seed, 0])
    rgb = np.empty((*grey.shape, 3), np.uint8)
    exposure = sensor.exposure * 2 ** np.random.default_rng([seed, 2]).normal(0, sensor.exposure_stops)
    scaled_noise, gain = noise * np.float32(sensor.noise), float(exposure * _TONE_STEPS)
    top, left = window[0].start, window[1].start
    grey = np.ascontiguousarray(grey)
    _develop(grey, added, top, left, gain, _tones(sensor.gamma), scaled_noise, starts, rgb)
    return rgb


def observe_depth(
    world: World, sensor: SensorModel, T_camera_world: Array, seed: int = 0, seconds_on: float = math.inf
) -> Array:
    """One float32 depth image in millimetres, 0 for none, after `seconds_on` of warming up."""
    camera, (right, down) = sensor.camera, sensor.depth_shift_px
    shifted = camera.model_copy(update={"cx": camera.cx + right, "cy": camera.cy + down})
    random = np.random.default_rng([seed, 3])
    jitter = random.normal(0, sensor.depth_jitter_mm)
    depth = _misshapen(world.depth(shifted, T_camera_world), sensor, random)
    if sensor.noise_length_px:
        field = depth_faults.correlated_noise(
            (camera.height, camera.width + 1), sensor.noise_length_px, random
        )
        noise, starts = field.ravel(), np.arange(camera.height) * (camera.width + 1)
    else:
        noise, starts = _row_noise(camera.width + 1, camera.height, [seed, 1])
    if sensor.kind == "structured-light":
        spread, step = sensor.depth_noise_mm * 1e-6, sensor.depth_step_mm * 1e-6
        depth = structured_light(depth, camera.fx, float(sensor.baseline_mm), spread, step, noise, starts)
    else:
        depth = time_of_flight(depth, sensor.mixed_px, sensor.depth_noise_mm * 1e-3, noise, starts)
    drift = sensor.drift_mm * math.exp(-seconds_on / sensor.warm_up_seconds)
    seen = (depth >= sensor.depth_range_mm[0]) & (depth <= sensor.depth_range_mm[1])
    depth += (drift + jitter) * sensor.depth_slope - sensor.depth_offset_mm
    depth /= sensor.depth_slope
    depth *= seen
    return depth


def _misshapen(depth: Array, sensor: SensorModel, random: np.random.Generator) -> Array:
    """The surface that the sensor would report if it had no noise and no shadows."""
    swells, warps = sensor.swelling_px or sensor.ragged_px, sensor.warp_mm or any(sensor.depth_tilt_degrees)
    if not (swells or warps or sensor.gap_px or sensor.thin_px or sensor.smoothing_px):
        return depth
    inverse = depth_faults.without_narrow_places(_reciprocal(depth), sensor.gap_px, sensor.thin_px)
    if swells:
        ragged = depth_faults.correlated_noise(depth.shape, _RAGGED_LENGTH * sensor.camera.fx, random)
        inverse = depth_faults.swollen(inverse, sensor.swelling_px + sensor.ragged_px * ragged)
    if sensor.smoothing_px:
        inverse = depth_faults.edge_preserving_blur(inverse, sensor.smoothing_px)
    if warps:
        inverse += (inverse > 0) * depth_faults.fixed_pattern(
            sensor.camera, sensor.warp_mm, sensor.depth_tilt_degrees
        )
    return _reciprocal(inverse)


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


@cache
def _noise_table(length: int) -> Array:
    values = np.random.default_rng(0).standard_normal(length + _NOISE_OFFSETS, np.float32)
    return values - values.mean()


def _row_noise(length: int, rows: int, seed: list[int]) -> tuple[Array, Array]:
    """Fresh noise would cost more than the picture, so each row reads one table from a random place."""
    return _noise_table(length), np.random.default_rng(seed).integers(0, _NOISE_OFFSETS, rows)


@cache
def _tones(gamma: float) -> Array:
    """Grey levels, plus a half for rounding, by step of linear light."""
    return (255 * ((np.arange(_TONE_STEPS) + 0.5) / _TONE_STEPS) ** (1 / gamma) + 0.5).astype(np.float32)


@kernel
def _develop(
    grey: Array,
    added: Array,
    top: int,
    left: int,
    gain: float,
    tones: Array,
    noise: Array,
    starts: Array,
    rgb: Array,
) -> None:
    """Fills `rgb` from linear light, through the tone curve and with noise."""
    height, width = grey.shape
    levels, brightest = np.empty(3 * width, np.float32), len(tones) - 1
    for row in range(height):
        for column in range(width):
            level = tones[min(max(int(grey[row, column] * gain), 0), brightest)]
            levels[3 * column], levels[3 * column + 1], levels[3 * column + 2] = level, level, level
        if top <= row < top + added.shape[0]:
            for column in range(added.shape[1]):
                for channel in range(3):
                    light = grey[row, left + column] + added[row - top, column, channel]
                    levels[3 * (left + column) + channel] = tones[min(max(int(light * gain), 0), brightest)]
        out, grain = rgb[row].reshape(-1), noise[starts[row] :]
        for i in range(3 * width):
            out[i] = min(max(np.int32(levels[i] + grain[i]), 0), 255)
