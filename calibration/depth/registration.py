"""Moving depth that was stored in the depth camera's own frame into the colour camera's."""

import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.interpolation import bilinear
from viewsphere.io.documents import Schema
from viewsphere.jit import kernel

_SAME_SURFACE = 1.02
"""Depths that differ by more than this factor lie on different surfaces."""
_OVERLAP = 0.25
"""Pixels by which each depth pixel's patch is grown, so that slanted surfaces show no cracks."""


class Registration(Schema):
    """A depth pixel's ray (x, y, 1), at depth z, is colour's `zoom · roll(x, y) + shift + baseline / z`.

    Both rays are those of the colour camera's K. The shift stands for the principal points' difference and
    for a slight turn between the cameras; what such a turn does to z is left to the depth correction.
    """

    zoom: float = Field(default=1.0, gt=0.5, lt=2)
    """The colour camera's focal length divided by the depth camera's."""
    roll: float = 0.0
    """The rotation about the optical axis, in degrees."""
    shift: tuple[float, float] = (0.0, 0.0)
    """The shift of the rays, in focal lengths."""
    baseline: tuple[float, float] = (0.0, 0.0)
    """The depth camera's x and y in the colour camera's frame, in millimetres."""

    def in_pixels(self, K: Array) -> tuple[Array, Array]:
        """A 2×3 matrix A and a vector b: a depth pixel p is colour's `A @ (p, 1) + b / z`."""
        cos, sin = self.zoom * np.cos(np.radians(self.roll)), self.zoom * np.sin(np.radians(self.roll))
        of_rays = np.array([[cos, -sin, self.shift[0]], [sin, cos, self.shift[1]], [0, 0, 1]])
        return (K @ of_rays @ np.linalg.inv(K))[:2], K[:2, :2] @ self.baseline

    def apply(self, raw: Array, camera: CameraModel, mm_per_unit: float) -> Array:
        """The depth image as the colour camera would see it, in the same unit and type; 0 where unseen."""
        forwards, parallax = self.in_pixels(camera.K)
        backwards = np.linalg.inv(np.vstack([forwards, [0, 0, 1]]))[:2]
        source, depth = raw.astype(np.float32), np.zeros(raw.shape, np.float32)
        _draw_nearest(source, forwards, parallax / mm_per_unit, self.zoom / 2 + _OVERLAP, depth)
        _look_up(source, backwards, parallax / mm_per_unit, depth)
        return depth if raw.dtype.kind == "f" else np.rint(depth).astype(raw.dtype)


@kernel
def _draw_nearest(source: Array, A: Array, parallax: Array, reach: float, out: Array) -> None:
    """Draws each depth pixel as a small square, with a z-buffer."""
    height, width = source.shape
    for row in range(height):
        for column in range(width):
            z = source[row, column]
            if z > 0:
                u = A[0, 0] * column + A[0, 1] * row + A[0, 2] + parallax[0] / z
                v = A[1, 0] * column + A[1, 1] * row + A[1, 2] + parallax[1] / z
                if -1 < u < width and -1 < v < height:
                    for i in range(int(v - reach + 1), min(int(v + reach + 1), height)):
                        for j in range(int(u - reach + 1), min(int(u + reach + 1), width)):
                            if out[i, j] == 0 or z < out[i, j]:
                                out[i, j] = z


@kernel
def _look_up(source: Array, A: Array, parallax: Array, depth: Array) -> None:
    """Replaces each drawn depth, which leans to the nearer neighbour, by the source's at the exact place."""
    height, width = source.shape
    for row in range(height):
        for column in range(width):
            z = depth[row, column]
            if z > 0:
                x, y = column - parallax[0] / z, row - parallax[1] / z
                u, v = A[0, 0] * x + A[0, 1] * y + A[0, 2], A[1, 0] * x + A[1, 1] * y + A[1, 2]
                depth[row, column] = 0
                if 0 <= u < width - 1 and 0 <= v < height - 1:
                    i, j = int(v), int(u)
                    a, b, c, d = source[i, j], source[i, j + 1], source[i + 1, j], source[i + 1, j + 1]
                    if max(a, b, c, d) < _SAME_SURFACE * min(a, b, c, d):
                        found = bilinear(source, u, v)
                    else:
                        found = source[int(v + 0.5), int(u + 0.5)]
                    if max(found, z) < _SAME_SURFACE * min(found, z):
                        depth[row, column] = found
