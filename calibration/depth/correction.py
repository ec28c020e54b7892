"""A sensor's depth correction, and undistorting depth with it."""

from dataclasses import replace
from typing import Literal

import numpy as np

from calibration.depth.samples import DepthSamples
from viewsphere.arrays import Array, kernel
from viewsphere.documents import Schema
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, from_vector

_SAME_SURFACE = 1.01
"""Neighbours whose depths differ by more than this factor lie on different surfaces."""


class DepthCorrection(Schema):
    """True depth is slope·d + offset + curve; the point is then moved by `to_colour`."""

    model: Literal["none", "offset", "line", "cubic"] = "none"
    slope: float = 1.0
    offset: float = 0.0
    curve: tuple[float, float] = (0.0, 0.0)
    """Millimetres times s² and s³, where s runs from -1 to 1 over `span` and is held outside it."""
    span: tuple[float, float] = (500.0, 1000.0)
    """The measured depths that the fit covers."""
    shift: tuple[float, float] = (0.0, 0.0)
    """Of the depth image's principal point, in focal lengths."""
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """A rotation vector, in degrees."""
    translation: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @property
    def to_colour(self) -> Array:
        """4×4: the shift, then the rigid motion."""
        shifted = np.eye(4)
        shifted[:2, 2] = self.shift
        return from_vector([*np.radians(self.rotation), *self.translation]) @ shifted

    @property
    def packed(self) -> Array:
        near, far = self.span
        return np.array([self.slope, self.offset, *self.curve, (near + far) / 2, 2 / max(far - near, 1)])

    def points(self, samples: DepthSamples) -> Array:
        """What was measured on the markers, corrected, in the colour camera's frame."""
        numbers = self.packed
        corrected = np.array([_corrected(d, *numbers) for d in samples.measured.tolist()])
        return apply(self.to_colour, replace(samples, measured=corrected).points)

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
        back, t = np.linalg.inv(correction.to_colour[:3, :3]), np.array(correction.translation)
        near, far = correction.span
        # The map is exact at mid-range; the kernel adds the parallax of other depths.
        to_depth_ray = back @ (np.eye(3) - np.outer(t, [0, 0, 2 / (near + far)])) @ np.linalg.inv(camera.K)
        self._map = camera.undistortion_map(np.linalg.inv(to_depth_ray), camera.size)
        self._parallax, self._middle = -t[:2] * (camera.fx, camera.fy), (near + far) / 2
        self._numbers, self._tilt = correction.packed, (back @ np.linalg.inv(camera.K))[2]

    def __call__(self, raw: Array, mm_per_unit: float, window: tuple[int, int, int, int]) -> Array:
        """float32 millimetres in the (left, top, width, height) of the undistorted image."""
        left, top, width, height = window
        depth = np.zeros((height, width), np.float32)
        _gather(raw, self._map, left, top, self._parallax / mm_per_unit, self._middle / mm_per_unit, depth)
        _correct(
            depth, mm_per_unit, self._numbers, self._tilt @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        )
        return depth


@kernel
def _gather(
    raw: Array, source: Array, left: int, top: int, parallax: Array, middle: float, depth: Array
) -> None:
    """Fills `depth` with raw values: interpolated within a surface, and the nearest at an edge."""
    last_row, last_column = raw.shape[0] - 1, raw.shape[1] - 1
    has_parallax, half = parallax.any(), np.float32(0.5)
    for row in range(depth.shape[0]):
        places = source[top + row, left:]
        for column in range(depth.shape[1]):
            u, v = places[column, 0], places[column, 1]
            if has_parallax and 0 <= u < last_column and 0 <= v < last_row:
                first = raw[np.uint32(v + half), np.uint32(u + half)]
                nearness = 1 / first - 1 / middle if first else 0.0
                u, v = np.float32(u + parallax[0] * nearness), np.float32(v + parallax[1] * nearness)
            if 0 <= u < last_column and 0 <= v < last_row:
                x, y = np.uint32(u), np.uint32(v)
                x1, y1 = x + np.uint32(1), y + np.uint32(1)
                a, b, c, d = raw[y, x], raw[y, x1], raw[y1, x], raw[y1, x1]
                nearest = min(min(a, b), min(c, d))
                if max(max(a, b), max(c, d)) < _SAME_SURFACE * nearest:
                    across, down = u - np.float32(x), v - np.float32(y)
                    upper = np.float32(a) + across * (np.float32(b) - np.float32(a))
                    lower = np.float32(c) + across * (np.float32(d) - np.float32(c))
                    value = upper + down * (lower - upper)
                    # Steps finer than half the sensor's own would hold only noise, and double the file.
                    depth[row, column] = (
                        np.float32(np.uint32(value + value + half)) * half if raw.itemsize == 2 else value
                    )
                    continue
            if -half <= u < last_column + half and -half <= v < last_row + half:
                depth[row, column] = raw[np.uint32(v + half), np.uint32(u + half)]


@kernel
def _correct(depth: Array, unit: float, numbers: Array, tilt: Array) -> None:
    slope, offset, square, cube, middle, per_half_span = numbers
    for row in range(depth.shape[0]):
        values, start, step = depth[row], tilt[1] * row + tilt[2], tilt[0]
        for column in range(len(values)):
            z = _corrected(values[column] * unit, slope, offset, square, cube, middle, per_half_span)
            values[column] = z / (start + step * column) if values[column] > 0 else 0.0
