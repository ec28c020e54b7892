"""Correcting raw depth, registering it to colour again and undistorting it, in one pass over a window."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.correction import DepthCorrection, corrected_depth
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.resampling import Window, is_inside, pixel_pairs, split_places
from viewsphere.jit import kernel

_SAME_SURFACE = 1.01
"""Neighbours whose depths differ by more than this factor lie on different surfaces."""
_NEAREST = 0.2
"""Depth nearer than this share of the middle of the working range gets the parallax of that distance."""
_SAMPLED_ROWS = 16
"""Every sixteenth row of a window is enough to notice a lens model that folds back."""


class DepthResampler:
    """Remaps one sensor's raw depth images, with bilinear interpolation that never crosses a depth edge."""

    def __init__(self, camera: CameraModel, correction: DepthCorrection, K: Array | None = None) -> None:
        """`K` is that of the undistorted image, by default the camera's own."""
        to_ray = np.linalg.inv(camera.K if K is None else K)
        back, t = np.linalg.inv(correction.to_colour[:3, :3]), np.array(correction.translation)
        near, far = correction.span
        # The map is exact at mid-range; the kernel adds the parallax of other depths.
        to_depth_ray = back @ (np.eye(3) - np.outer(t, [0, 0, 2 / (near + far)])) @ to_ray
        self._map = camera.undistortion_map(np.linalg.inv(to_depth_ray), camera.size)
        self._parallax, self._middle = -t[:2] * (camera.fx, camera.fy), (near + far) / 2
        self._numbers, self._tilt = correction.packed, (back @ to_ray)[2]

    def reads(self, window: Window) -> Window:
        """The part of a raw image that this window depends on."""
        left, top, width, height = window
        coordinates = self._map[:, top : top + height, left : left + width]
        # The outline bounds the rest, unless the lens's model folds back.
        some = np.hstack(
            [
                coordinates[:, ::_SAMPLED_ROWS].reshape(2, -1),
                coordinates[:, -1],
                coordinates[:, :, 0],
                coordinates[:, :, -1],
            ]
        )
        margin = np.abs(self._parallax) * (1 / _NEAREST - 1) / self._middle + 2
        size = np.array(self._map.shape[:0:-1])
        first = np.fmin(np.fmax(some.min(1) - margin, 0), size - 2).astype(int)
        beyond = np.fmax(np.fmin(some.max(1) + margin + 1, size), 2).astype(int)
        return (*first.tolist(), *(beyond - first).tolist())

    def __call__(self, raw: Array, mm_per_unit: float, window: Window) -> Array:
        """Returns this window of the undistorted image as float32 millimetres. `raw` is uint16 or float32."""
        left, top, width, height = window
        if min(raw.shape) < 2:
            return np.zeros((height, width), np.float32)
        raw, depth = np.ascontiguousarray(raw), np.empty((height, width), np.float32)
        parallax = (self._parallax / self._middle).astype(np.float32)
        _gather(raw, pixel_pairs(raw), self._map, left, top, parallax, self._middle / mm_per_unit, depth)
        _correct(
            depth, mm_per_unit, self._numbers, self._tilt @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        )
        return depth


@kernel
def _gather(
    raw: Array, pairs: Array, source: Array, left: int, top: int, parallax: Array, middle: float, depth: Array
) -> None:
    """Fills `depth` with raw values."""
    (height, width), count = raw.shape, depth.shape[1]
    flat, lower_pairs, half = raw.ravel(), pairs[width:], np.float32(0.5)
    above, below = np.empty(count, pairs.dtype), np.empty(count, pairs.dtype)
    index, measured = np.empty(count, np.uint32), np.empty(count, raw.dtype)
    s, t = np.empty(count, np.float32), np.empty(count, np.float32)
    moved_u, moved_v = np.empty(count, np.float32), np.empty(count, np.float32)
    for row in range(len(depth)):
        us, vs = source[0, top + row, left:], source[1, top + row, left:]
        split_places(us, vs, width, height, index, s, t)
        if parallax[0] != 0 or parallax[1] != 0:
            for i in range(count):
                index[i] += (1 if s[i] >= half else 0) + (width if t[i] >= half else 0)
            for i in range(count):
                measured[i] = flat[index[i]]
            _add_parallax(us, measured, parallax[0], middle, moved_u)
            _add_parallax(vs, measured, parallax[1], middle, moved_v)
            split_places(moved_u, moved_v, width, height, index, s, t)
        for i in range(count):
            above[i], below[i] = pairs[index[i]], lower_pairs[index[i]]
        _blend(above.view(raw.dtype), below.view(raw.dtype), s, t, depth[row])


@kernel
def _add_parallax(coordinates: Array, measured: Array, parallax: float, middle: float, out: Array) -> None:
    most, one = np.float32(1 / _NEAREST), np.float32(1)
    for i in range(len(out)):
        nearness = np.float32(middle) / np.float32(measured[i]) if measured[i] else one
        out[i] = coordinates[i] + parallax * ((nearness if nearness < most else most) - one)


@kernel
def _blend(above: Array, below: Array, across: Array, down: Array, out: Array) -> None:
    """Interpolates within a surface, and takes the nearest pixel at an edge."""
    half, zero = np.float32(0.5), np.float32(0)
    for i in range(len(out)):
        aa, bb, cc, dd = above[2 * i], above[2 * i + 1], below[2 * i], below[2 * i + 1]
        a, b, c, d = np.float32(aa), np.float32(bb), np.float32(cc), np.float32(dd)
        s, t = across[i], down[i]
        upper, lower = a + s * (b - a), c + s * (d - c)
        value = upper + t * (lower - upper)
        # Steps finer than half the sensor's would hold only noise, and double the file.
        if above.itemsize == 2:
            value = np.floor(value + value + half) * half
        lowest, highest = min(min(aa, bb), min(cc, dd)), max(max(aa, bb), max(cc, dd))
        nearest = (a if s < half else b) if t < half else (c if s < half else d)
        value = value if np.float32(highest) < np.float32(_SAME_SURFACE) * np.float32(lowest) else nearest
        out[i] = value if is_inside(s, t) else zero


@kernel
def _correct(depth: Array, unit: float, numbers: Array, tilt: Array) -> None:
    """Turns raw values into corrected millimetres, in place."""
    slope, offset, square, cube, middle, per_half_span, nearest = numbers
    for row in range(depth.shape[0]):
        values, start, step = depth[row], tilt[1] * row + tilt[2], tilt[0]
        for column in range(len(values)):
            measured = values[column] * unit
            z = corrected_depth(measured, slope, offset, square, cube, middle, per_half_span, nearest)
            values[column] = z / (start + step * column) if values[column] > 0 else 0.0
