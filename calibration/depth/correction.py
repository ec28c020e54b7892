"""A sensor's depth correction, and undistorting depth with it."""

from dataclasses import replace
from typing import Literal

import numpy as np

from calibration.depth.samples import DepthSamples
from viewsphere.arrays import Array, kernel
from viewsphere.documents import Schema
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, from_vector

_EDGE_STEP = 0.01
"""Neighbours whose depths differ by more than this share lie on different surfaces."""


class DepthCorrection(Schema):
    """True depth is slope·d + offset + curve; the point is then moved by T_colour_depth."""

    model: Literal["none", "offset", "line", "cubic"] = "none"
    slope: float = 1.0
    offset: float = 0.0
    curve: tuple[float, float] = (0.0, 0.0)
    """Millimetres times s² and s³, where s runs from -1 to 1 over `span` and is held outside it."""
    span: tuple[float, float] = (500.0, 1000.0)
    """The measured depths that the fit covers."""
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """A rotation vector, in degrees."""
    translation: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @property
    def T_colour_depth(self) -> Array:
        return from_vector([*np.radians(self.rotation), *self.translation])

    @property
    def packed(self) -> Array:
        near, far = self.span
        return np.array([self.slope, self.offset, *self.curve, (near + far) / 2, 2 / max(far - near, 1)])

    def points(self, samples: DepthSamples) -> Array:
        """What was measured on the markers, corrected, in the colour camera's frame."""
        numbers = self.packed
        corrected = np.array([_corrected(d, *numbers) for d in samples.measured.tolist()])
        return apply(self.T_colour_depth, replace(samples, measured=corrected).points)

    def errors(self, samples: DepthSamples) -> Array:
        """Corrected less expected depth."""
        facing = (samples.normals * samples.centres).sum(1) / samples.centres[:, 2]
        return (samples.normals * (self.points(samples) - samples.centres)).sum(1) / facing


@kernel
def _corrected(
    d: float, slope: float, offset: float, square: float, cube: float, middle: float, per_half_span: float
) -> float:
    s = min(max((d - middle) * per_half_span, -1.0), 1.0)
    return max(slope * d + offset + s * s * (square + cube * s), 0.0)


class DepthResampler:
    """Corrects raw depth, registers it to colour again and undistorts it, in one pass over a window."""

    def __init__(self, camera: CameraModel, correction: DepthCorrection) -> None:
        R, t = correction.T_colour_depth[:3, :3], np.array(correction.translation)
        near, far = correction.span
        # The map is exact at mid-range; the kernel adds the parallax of other depths.
        to_depth_ray = R.T @ (np.eye(3) - np.outer(t, [0, 0, 2 / (near + far)])) @ np.linalg.inv(camera.K)
        self._map = camera.undistortion_map(np.linalg.inv(to_depth_ray), camera.size)
        tilt = (R.T @ np.linalg.inv(camera.K))[2]
        parallax = -t[0] * camera.fx, -t[1] * camera.fy
        self._numbers = np.array([*correction.packed, *tilt, *parallax])

    def __call__(self, raw: Array, mm_per_unit: float, window: tuple[int, int, int, int]) -> Array:
        """float32 millimetres in the (left, top, width, height) of the undistorted image."""
        return _resample(raw, mm_per_unit, self._map, self._numbers, *window)


@kernel
def _resample(
    raw: Array, unit: float, source: Array, numbers: Array, left: int, top: int, width: int, height: int
) -> Array:
    slope, offset, square, cube, middle, per_half_span, tilt_u, tilt_v, tilt_1, shift_u, shift_v = numbers
    last_row, last_column = raw.shape[0] - 1, raw.shape[1] - 1
    has_parallax = shift_u != 0 or shift_v != 0
    depth = np.zeros((height, width), np.float32)
    for row in range(height):
        places = source[top + row, left:]
        for column in range(width):
            u, v = float(places[column, 0]), float(places[column, 1])
            if not (-0.5 <= u < last_column + 0.5 and -0.5 <= v < last_row + 0.5):
                continue
            d = float(raw[np.uint32(v + 0.5), np.uint32(u + 0.5)])
            if has_parallax and d > 0:
                nearness = 1 / (d * unit) - 1 / middle
                u, v = u + shift_u * nearness, v + shift_v * nearness
                inside = -0.5 <= u < last_column + 0.5 and -0.5 <= v < last_row + 0.5
                d = float(raw[np.uint32(v + 0.5), np.uint32(u + 0.5)]) if inside else 0.0
            if d == 0:
                continue
            if 0 <= u < last_column and 0 <= v < last_row:
                x, y = np.uint32(u), np.uint32(v)
                x1, y1 = x + np.uint32(1), y + np.uint32(1)
                a, b, c, e = float(raw[y, x]), float(raw[y, x1]), float(raw[y1, x]), float(raw[y1, x1])
                if max(max(a, b), max(c, e)) - min(min(a, b), min(c, e)) < _EDGE_STEP * d:
                    upper, lower = a + (u - x) * (b - a), c + (u - x) * (e - c)
                    d = upper + (v - y) * (lower - upper)
            z = _corrected(d * unit, slope, offset, square, cube, middle, per_half_span)
            depth[row, column] = z / (tilt_u * (left + column) + tilt_v * (top + row) + tilt_1)
    return depth
