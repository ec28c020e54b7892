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
        if min(raw.shape) < 2:
            return depth
        _gather(raw, self._map, left, top, self._parallax / mm_per_unit, self._middle / mm_per_unit, depth)
        _correct(
            depth, mm_per_unit, self._numbers, self._tilt @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        )
        return depth


@kernel
def _gather(
    raw: Array, source: Array, left: int, top: int, parallax: Array, middle: float, depth: Array
) -> None:
    """Fills `depth` with raw values. A row's scattered reads come first, so that the rest is vectorised."""
    (height, width), count = raw.shape, depth.shape[1]
    flat, near = raw.ravel(), np.empty((4, count), raw.dtype)
    places, index = np.empty((2, count), np.float32), np.empty(count, np.uint32)
    for row in range(len(depth)):
        given = source[top + row, left:]
        for i in range(count):
            places[0, i], places[1, i] = given[i, 0], given[i, 1]
        for i in range(count if parallax.any() else 0):
            u, v = places[0, i], places[1, i]
            if 0 <= u < width - 1 and 0 <= v < height - 1:
                measured = raw[np.uint32(v + 0.5), np.uint32(u + 0.5)]
                nearness = 1 / measured - 1 / middle if measured else 0.0
                places[0, i], places[1, i] = u + parallax[0] * nearness, v + parallax[1] * nearness
        _split(places[0], places[1], width, height, index)
        for i in range(count):
            upper, lower = index[i], index[i] + np.uint32(width)
            near[0, i], near[1, i] = flat[upper], flat[upper + np.uint32(1)]
            near[2, i], near[3, i] = flat[lower], flat[lower + np.uint32(1)]
        _blend(near[0], near[1], near[2], near[3], places[0], places[1], depth[row])


@kernel
def _split(us: Array, vs: Array, width: int, height: int, index: Array) -> None:
    """Each place becomes the index of the top left of four pixels, and what is left over."""
    last_u, last_v, zero = np.float32(width - 2), np.float32(height - 2), np.float32(0)
    for i in range(len(us)):
        u, v = us[i], vs[i]
        x = np.int32((u if u < last_u else last_u) if u > zero else zero)
        y = np.int32((v if v < last_v else last_v) if v > zero else zero)
        index[i], us[i], vs[i] = y * np.int32(width) + x, u - np.float32(x), v - np.float32(y)


@kernel
def _blend(aa: Array, bb: Array, cc: Array, dd: Array, across: Array, down: Array, out: Array) -> None:
    """Interpolates within a surface, and takes the nearest pixel at an edge."""
    half, zero = np.float32(0.5), np.float32(0)
    for i in range(len(out)):
        a, b, c, d = np.float32(aa[i]), np.float32(bb[i]), np.float32(cc[i]), np.float32(dd[i])
        s, t = across[i], down[i]
        upper, lower = a + s * (b - a), c + s * (d - c)
        value = upper + t * (lower - upper)
        if aa.itemsize == 2:  # steps finer than half the sensor's would hold only noise, and double the file
            value = np.floor(value + value + half) * half
        lowest, highest = min(min(aa[i], bb[i]), min(cc[i], dd[i])), max(max(aa[i], bb[i]), max(cc[i], dd[i]))
        nearest = (a if s < half else b) if t < half else (c if s < half else d)
        value = value if np.float32(highest) < np.float32(_SAME_SURFACE) * np.float32(lowest) else nearest
        out[i] = value if (abs(s - half) <= 1) & (abs(t - half) <= 1) else zero


@kernel
def _correct(depth: Array, unit: float, numbers: Array, tilt: Array) -> None:
    slope, offset, square, cube, middle, per_half_span = numbers
    for row in range(depth.shape[0]):
        values, start, step = depth[row], tilt[1] * row + tilt[2], tilt[0]
        for column in range(len(values)):
            z = _corrected(values[column] * unit, slope, offset, square, cube, middle, per_half_span)
            values[column] = z / (start + step * column) if values[column] > 0 else 0.0
