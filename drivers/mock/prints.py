"""Draws printed patterns through any lens, giving each pixel the exact area that they cover of it.

Every outline adds the signed area on its right to the pixels that it crosses, and a running sum along
each row fills the shapes. No sampling is involved, so an edge lies where geometry puts it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import Array
from viewsphere.drivers.mock.optics import field_of_view, lighting
from viewsphere.geometry.camera import CameraModel, project_point
from viewsphere.geometry.transforms import apply
from viewsphere.jit import kernel

_SEGMENT_MM = 10.0
_STRAIGHT_PX = 3.0
"""A lens bends no line measurably over this length."""


class PrintedPatch(NamedTuple):
    outline: Array
    """(n, 2, 3) segments that run anticlockwise round the patch as seen from its front."""
    normal: Array
    step: float
    """How much more light it reflects than what lies under it."""


def _subdivided(segments: Array) -> Array:
    longest = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).max()
    shares = np.linspace(0, 1, int(longest / _SEGMENT_MM) + 2)[:, None]
    points = segments[:, :1] * (1 - shares) + segments[:, 1:] * shares
    return np.stack([points[:, :-1], points[:, 1:]], axis=2).reshape(-1, 2, 3)


def polygon_outline(corners: Array) -> Array:
    return _subdivided(np.stack([corners, np.roll(corners, -1, 0)], axis=1))


def grid_outline(corner: ArrayLike, pitch: float, filled: Array) -> Array:
    """Round the filled cells of a grid in z = 0, whose rows count along y from the (x, y) `corner`."""
    padded, segments = np.pad(filled, 1), []
    sides = {(-1, 0): [(0, 0), (1, 0)], (0, 1): [(1, 0), (1, 1)], (1, 0): [(1, 1), (0, 1)]}
    for (row, column), side in {**sides, (0, -1): [(0, 1), (0, 0)]}.items():
        neighbours = np.roll(padded, (-row, -column), (0, 1))[1:-1, 1:-1]
        segments.append(np.argwhere(filled & ~neighbours)[:, None, ::-1] + side)
    flat = np.vstack(segments) * pitch + np.asarray(corner)
    return _subdivided(np.pad(flat, ((0, 0), (0, 0), (0, 1))))


@dataclass(frozen=True, eq=False)
class Prints:
    """Patches, packed for drawing."""

    segments: Array
    owners: Array
    centres: Array
    normals: Array
    steps: Array

    @classmethod
    def of(cls, patches: Sequence[PrintedPatch]) -> Self:
        outlines, normals, steps = zip(*patches, strict=True)
        owners = np.repeat(np.arange(len(patches)), [len(outline) for outline in outlines])
        centres = np.array([outline.mean((0, 1)) for outline in outlines])
        return cls(np.vstack(outlines), owners, centres, np.array(normals), np.array(steps))

    def draw(self, camera: CameraModel, T_camera_world: Array, backdrop: float) -> Array:
        """The light on each pixel: float32 (height, width)."""
        segments = apply(T_camera_world, self.segments.reshape(-1, 3)).reshape(-1, 2, 3)
        normals = self.normals @ T_camera_world[:3, :3].T
        facing = (normals * apply(T_camera_world, self.centres)).sum(1) < 0
        ahead = np.bincount(self.owners, segments[:, 0, 2] > 0) > 0
        weights = (self.steps * lighting(normals) * facing * ahead)[self.owners]
        light = np.zeros((camera.height, camera.width + 2), np.float32)
        _draw_outlines(segments, weights, camera.packed, field_of_view(camera), backdrop, light)
        return light[:, : camera.width]


@kernel
def _pixel_within(lens: Array, reach: float, segment: Array, share: float) -> tuple[float, float]:
    """Measured from the image's corner. What the lens cannot see is held at the edge of its field."""
    x = segment[0, 0] * (1 - share) + segment[1, 0] * share
    y = segment[0, 1] * (1 - share) + segment[1, 1] * share
    z = segment[0, 2] * (1 - share) + segment[1, 2] * share
    u, v = project_point(lens, x, y, max(z, math.sqrt(x * x + y * y) / reach, 1e-9))
    return u + 0.5, v + 0.5


@kernel
def _add_line(light: Array, x0: float, y0: float, x1: float, y1: float, weight: float) -> None:
    height, width = light.shape[0], light.shape[1] - 2
    if y0 > y1:
        x0, y0, x1, y1, weight = x1, y1, x0, y0, -weight
    y, end = max(y0, 0.0), min(y1, float(height))
    slope = (x1 - x0) / (y1 - y0)
    while y < end:
        row = int(y)
        below = min(row + 1.0, end)
        a, b = x0 + (y - y0) * slope, x0 + (below - y0) * slope
        x, right = min(a, b), max(a, b) + 1e-9
        per_x = weight * (below - y) / (right - x)
        while x < right and x < width:
            stop = min(max(np.floor(x) + 1, 0.0), right)
            column = int(max(x, 0.0))
            inside = max((x + stop) / 2 - column, 0.0)
            light[row, column] += per_x * (stop - x) * (1 - inside)
            light[row, column + 1] += per_x * (stop - x) * inside
            x = stop
        y = below


@kernel
def _draw_outlines(
    segments: Array, weights: Array, lens: Array, reach: float, backdrop: float, light: Array
) -> None:
    for i in range(len(segments)):
        if weights[i] == 0:
            continue
        u0, v0 = _pixel_within(lens, reach, segments[i], 0.0)
        u1, v1 = _pixel_within(lens, reach, segments[i], 1.0)
        pieces = int(min(math.hypot(u1 - u0, v1 - v0) / _STRAIGHT_PX, 1000.0)) + 1
        for piece in range(pieces):
            u1, v1 = _pixel_within(lens, reach, segments[i], (piece + 1) / pieces)
            _add_line(light, u0, v0, u1, v1, weights[i])
            u0, v0 = u1, v1
    for row in range(light.shape[0]):
        total = backdrop
        for column in range(light.shape[1]):
            total += light[row, column]
            light[row, column] = total
