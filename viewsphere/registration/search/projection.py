"""Projective data association: what a view shows at the points of a model, in each of many poses.

ICP and scoring both start from these tables. The kernels that fill them hardly branch, so the processor
overlaps the lookups of many points. The decisions, which it cannot predict, are made afterwards.
"""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.search.edge_maps import nearest_edges
from viewsphere.registration.search.view_maps import ViewMaps, in_camera
from viewsphere.registration.search.viewpoints import (
    INNER,
    KIND,
    NONE,
    ViewpointModel,
    columns_of,
    nearest_viewpoint,
)

Z, DEPTH, GAP, COSINE, CLAIMED_DEPTH, STATE, ROW, COLUMN = range(8)
"""The tables of `Projection.surface`.

Z: The depth of the model's point.
DEPTH, CLAIMED_DEPTH, STATE: The view's measured depth, `claimed` and `state` at the point's pixel.
GAP: How far the measured point lies from the model's tangent plane, outwards, in millimetres.
COSINE: The cosine between the measured normal and the model's.
ROW, COLUMN: The pixel, which must be rounded down.
"""
OUTSIDE = -1
"""The STATE of a point outside the image."""
MATCH, OFFSET, ACROSS, DOWN = range(4)
"""The tables of `Projection.edges`.

MATCH: How well an edge of the image matches the contour, from 0 to 1, or -1 if the point is hidden.
OFFSET: How many millimetres outwards that edge lies.
ACROSS, DOWN: The pixels that each millimetre outwards makes. They are not set for a hidden point.
"""
_MOST_POINTS = 1264
"""The room for one pose's points in `_project_columns`. The compiler vectorises it only for a constant."""
_X, _Y, _Z, _A, _B, _C, _V, _U, _END = range(0, 9 * _MOST_POINTS, _MOST_POINTS)
"""Where each coordinate starts in that kernel's output: of the points, their directions and their pixels."""
_OCCLUDER_TOLERANCES = 2.0
"""A surface hides a contour if it lies this many tolerances in front of it."""


class Projection(NamedTuple):
    """A model in many poses before one view."""

    viewpoints: ViewpointModel
    view: ViewMaps
    nearest: Array
    """The index of each pose's viewpoint."""
    T_colour_model: Array
    """The top three rows of each T_camera_model."""
    T_depth_model: Array
    """The same with the view's `depth_shift`."""

    @classmethod
    def of(cls, viewpoints: ViewpointModel, poses: Array, view: ViewMaps) -> "Projection":
        """Places the model at each of (n, 4, 4) T_world_model."""
        nearest, (colour, depth) = np.empty(len(poses), np.int64), np.empty((2, len(poses), 3, 4))
        poses = np.ascontiguousarray(poses)
        _place(viewpoints, poses, view.T_camera_world, view.depth_shift, nearest, colour, depth)
        return cls(viewpoints, view, nearest, colour, depth)

    def surface(self, count: int) -> Array:
        """Compares the first `count` surface points with depth. Returns (tables, poses, count)."""
        seen, view = _tables(COLUMN + 1, len(self.nearest), count), self.view
        maps = view.points, view.normals, view.claimed, view.state
        _look_up_surface(
            self.viewpoints.surface_columns, self.nearest, self.T_depth_model, view.K, *maps, seen
        )
        return seen

    def edges(self, count: int, reach_px: float) -> Array:
        """Looks for an edge at the first `count` contour points. Returns (tables, poses, count)."""
        found, samples = _tables(DOWN + 1, len(self.nearest), count), self.viewpoints
        poses = self.nearest, self.T_colour_model
        _look_up_edges(samples.contours, samples.contour_columns, *poses, self.view, float(reach_px), found)
        return found


def edge_matches(contours: Array, T_camera_model: Array, view: ViewMaps) -> Array:
    """Returns the MATCH of each of a stack of contour rows, in one pose."""
    found, poses = _tables(DOWN + 1, *contours.shape[:2]), np.tile(T_camera_model[:3], (len(contours), 1, 1))
    _look_up_edges(
        contours, columns_of(contours), np.arange(len(poses)), poses, view, view.edge_tolerance, found
    )
    return found[MATCH].astype(float)


def _tables(tables: int, poses: int, points: int) -> Array:
    if points > _MOST_POINTS:
        raise ValueError(f"{points} points are more than the {_MOST_POINTS} that can be projected")
    return np.empty((tables, poses, points), np.float32)


@kernel
def _place(
    viewpoints: ViewpointModel,
    poses: Array,
    T_camera_world: Array,
    depth_shift: Array,
    nearest: Array,
    T_colour_model: Array,
    T_depth_model: Array,
) -> None:
    for h in range(len(poses)):
        T = T_colour_model[h]
        in_camera(T_camera_world, poses[h], T)
        nearest[h] = nearest_viewpoint(viewpoints, T)
        for row in range(3):
            for column in range(4):
                T_depth_model[h, row, column] = T[row, column]
            T_depth_model[h, row, 3] += depth_shift[row]


@kernel
def _single(T: Array, row: int) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Returns a row of a transform in single precision."""
    return np.float32(T[row, 0]), np.float32(T[row, 1]), np.float32(T[row, 2]), np.float32(T[row, 3])


@kernel
def _project_columns(
    columns: Array, count: int, T: Array, K: Array, shape: tuple[int, int], out: Array
) -> None:
    """Transforms points and their directions, and projects them. Outside the image, the row is -1."""
    fx, fy, cx, cy = (
        np.float32(K[0, 0]),
        np.float32(K[1, 1]),
        np.float32(K[0, 2] + 0.5),
        np.float32(K[1, 2] + 0.5),
    )
    height, width, zero = np.float32(shape[0]), np.float32(shape[1]), np.float32(0)
    (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = _single(T, 0), _single(T, 1), _single(T, 2)
    for i in range(count):
        p, q, r, a, b, c = (
            columns[0, i],
            columns[1, i],
            columns[2, i],
            columns[3, i],
            columns[4, i],
            columns[5, i],
        )
        x, y, z = xx * p + xy * q + xz * r + xt, yx * p + yy * q + yz * r + yt, zx * p + zy * q + zz * r + zt
        u, v = fx * x / z + cx, fy * y / z + cy
        inside = (z > zero) & (u >= zero) & (u < width) & (v >= zero) & (v < height)
        out[_X + i], out[_Y + i], out[_Z + i] = x, y, z
        out[_A + i] = xx * a + xy * b + xz * c
        out[_B + i] = yx * a + yy * b + yz * c
        out[_C + i] = zx * a + zy * b + zz * c
        out[_V + i], out[_U + i] = (v, u) if inside else (np.float32(-1), zero)


@kernel
def _look_up_surface(
    columns: Array,
    nearest: Array,
    poses: Array,
    K: Array,
    points: Array,
    normals: Array,
    claimed: Array,
    state: Array,
    seen: Array,
) -> None:
    out = np.empty(_END, np.float32)
    for h in range(len(poses)):
        _project_columns(columns[nearest[h]], seen.shape[2], poses[h], K, state.shape, out)
        for i in range(seen.shape[2]):
            x, y, z, a, b, c = out[_X + i], out[_Y + i], out[_Z + i], out[_A + i], out[_B + i], out[_C + i]
            row, column = out[_V + i], out[_U + i]
            v, u = np.uint32(max(row, np.float32(0))), np.uint32(column)
            depth = points[v, u, 2]
            seen[Z, h, i], seen[DEPTH, h, i], seen[CLAIMED_DEPTH, h, i] = z, depth, claimed[v, u]
            seen[GAP, h, i] = a * (points[v, u, 0] - x) + b * (points[v, u, 1] - y) + c * (depth - z)
            seen[COSINE, h, i] = a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2]
            seen[STATE, h, i] = OUTSIDE if row < 0 else state[v, u]
            seen[ROW, h, i], seen[COLUMN, h, i] = row, column


@kernel
def _look_up_edges(
    contours: Array,
    columns: Array,
    nearest: Array,
    poses: Array,
    view: ViewMaps,
    reach_px: float,
    found: Array,
) -> None:
    K, points, claimed, edges = view.K, view.points, view.claimed, view.edges
    fx, fy, cx, cy = view.edge_K[0, 0], view.edge_K[1, 1], view.edge_K[0, 2], view.edge_K[1, 2]
    count, shift, slack = found.shape[2], view.depth_shift[2], _OCCLUDER_TOLERANCES * view.tolerance
    out, unhidden = np.empty(_END, np.float32), np.empty(count, np.uint32)
    lines, best = np.empty((count, 5)), np.empty((count, 2))
    for h in range(len(poses)):
        rows, shown, (zx, zy, zz, zt) = contours[nearest[h]], 0, _single(poses[h], 2)
        _project_columns(columns[nearest[h]], count, poses[h], K, claimed.shape, out)
        for i in range(count):
            z, row = out[_Z + i], out[_V + i]
            v, u = np.uint32(max(row, np.float32(0))), np.uint32(out[_U + i])
            # Depth swells an object past its outline, so an occluder must be nearer than the inner point too.
            inner = zx * rows[i, INNER] + zy * rows[i, INNER + 1] + zz * rows[i, INNER + 2] + zt
            own, depth = min(z, inner) + shift - slack * z, points[v, u, 2]
            hidden = (claimed[v, u] < z) | ((depth > 0) & (depth < own))
            found[MATCH, h, i], found[OFFSET, h, i] = -1.0, 0.0
            unhidden[shown] = i  # the next point overwrites a hidden one
            shown += (row >= 0) & (rows[i, KIND] != NONE) & ~hidden
        for j in range(shown):
            i = unhidden[j]
            inverse = 1 / out[_Z + i]
            x, y, c = out[_X + i] * inverse, out[_Y + i] * inverse, out[_C + i]
            across, down = fx * (out[_A + i] - c * x) * inverse, fy * (out[_B + i] - c * y) * inverse
            mm_per_px = 1 / (math.sqrt(across * across + down * down) + 1e-12)
            found[ACROSS, h, i], found[DOWN, h, i] = across, down
            lines[j, 0], lines[j, 1] = fx * x + cx, fy * y + cy
            lines[j, 2], lines[j, 3], lines[j, 4] = across * mm_per_px, down * mm_per_px, mm_per_px
        nearest_edges(edges, lines[:shown], reach_px, best)
        for j in range(shown):
            i = unhidden[j]
            found[MATCH, h, i], found[OFFSET, h, i] = best[j, 0], best[j, 1] * lines[j, 4]
