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
from viewsphere.registration.search.view_maps import ViewMaps, in_camera, moved_row, pixel_of
from viewsphere.registration.search.viewpoints import (
    INNER,
    KIND,
    NONE,
    NORMAL,
    OUTWARDS,
    POINT,
    ViewpointModel,
    nearest_viewpoint,
)

Z, DEPTH, GAP, COSINE, CLAIMED_DEPTH, STATE, ROW, COLUMN = range(8)
"""The tables of `Projection.surface`.

Z: The depth of the model's point.
DEPTH, CLAIMED_DEPTH, STATE: The view's measured depth, `claimed` and `state` at the point's pixel.
GAP: How far the measured point lies from the model's tangent plane, outwards, in millimetres.
COSINE: The cosine between the measured normal and the model's.
ROW, COLUMN: The pixel.
"""
OUTSIDE = -1
"""The STATE of a point outside the image."""
MATCH, OFFSET, ACROSS, DOWN = range(4)
"""The tables of `Projection.edges`.

MATCH: How well an edge of the image matches the contour, from 0 to 1, or -1 if the point is hidden.
OFFSET: How many millimetres outwards that edge lies.
ACROSS, DOWN: The pixels that each millimetre outwards makes.
"""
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
        seen = np.empty((COLUMN + 1, len(self.nearest), count), np.float32)
        _look_up_surface(self.viewpoints.surface, self.nearest, self.T_depth_model, self.view, seen)
        return seen

    def edges(self, count: int, reach_px: float) -> Array:
        """Looks for an edge at the first `count` contour points. Returns (tables, poses, count)."""
        contours = self.viewpoints.contours
        return find_contour_edges(contours, self.nearest, self.T_colour_model, self.view, count, reach_px)


def find_contour_edges(
    contours: Array, nearest: Array, T_camera_model: Array, view: ViewMaps, count: int, reach_px: float
) -> Array:
    """Returns the tables of `Projection.edges` for any stack of contour rows."""
    found = np.empty((DOWN + 1, len(nearest), count), np.float32)
    _look_up_edges(contours, nearest, T_camera_model, view, float(reach_px), found)
    return found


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
def _look_up_surface(surface: Array, nearest: Array, poses: Array, view: ViewMaps, seen: Array) -> None:
    K, points, normals, claimed, state = view.K, view.points, view.normals, view.claimed, view.state
    for h in range(len(poses)):
        T, rows = poses[h], surface[nearest[h]]
        for i in range(seen.shape[2]):
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, NORMAL, 0.0)
            row, column = pixel_of(K, x, y, z, state.shape)
            v, u = np.uint32(max(row, 0)), np.uint32(max(column, 0))
            depth = points[v, u, 2]
            seen[Z, h, i], seen[DEPTH, h, i], seen[CLAIMED_DEPTH, h, i] = z, depth, claimed[v, u]
            seen[GAP, h, i] = a * (points[v, u, 0] - x) + b * (points[v, u, 1] - y) + c * (depth - z)
            seen[COSINE, h, i] = a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2]
            seen[STATE, h, i] = OUTSIDE if row < 0 else state[v, u]
            seen[ROW, h, i], seen[COLUMN, h, i] = v, u


@kernel
def _look_up_edges(
    contours: Array, nearest: Array, poses: Array, view: ViewMaps, reach_px: float, found: Array
) -> None:
    K, edge_K, points, claimed, edges = view.K, view.edge_K, view.points, view.claimed, view.edges
    count, shift, slack = found.shape[2], view.depth_shift[2], _OCCLUDER_TOLERANCES * view.tolerance
    lines, best = np.empty((count, 6)), np.empty((count, 2))
    for h in range(len(poses)):
        T, rows, shown = poses[h], contours[nearest[h]], 0
        for i in range(count):
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
            v, u = pixel_of(K, x, y, z, claimed.shape)
            # Depth swells an object past its outline, so an occluder must be nearer than the inner point too.
            own = min(z, moved_row(T, rows, i, INNER, 1.0)[2]) + shift - slack * z
            hidden = (claimed[v, u] < z) | ((points[v, u, 2] > 0) & (points[v, u, 2] < own))
            inverse = 1 / z
            x, y = x * inverse, y * inverse
            across, down = edge_K[0, 0] * (a - c * x) * inverse, edge_K[1, 1] * (b - c * y) * inverse
            mm_per_px = 1 / (math.sqrt(across * across + down * down) + 1e-12)
            found[MATCH, h, i], found[OFFSET, h, i] = -1.0, 0.0
            found[ACROSS, h, i], found[DOWN, h, i] = across, down
            # The next point overwrites the line of a hidden one.
            lines[shown, 0], lines[shown, 1] = (
                edge_K[0, 0] * x + edge_K[0, 2],
                edge_K[1, 1] * y + edge_K[1, 2],
            )
            lines[shown, 2], lines[shown, 3] = across * mm_per_px, down * mm_per_px
            lines[shown, 4], lines[shown, 5] = mm_per_px, i
            shown += (v >= 0) & (rows[i, KIND] != NONE) & ~hidden
        nearest_edges(edges, lines[:shown], reach_px, best)
        for j in range(shown):
            i = int(lines[j, 5])
            found[MATCH, h, i], found[OFFSET, h, i] = best[j, 0], best[j, 1] * lines[j, 4]
