"""Projective data association: the partners in one view of many poses' surface and contour points."""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import add_pair, tukey_weight
from viewsphere.registration.search.view_maps import (
    FREE,
    SAME_WAY,
    ViewMaps,
    along,
    find_contour_edges,
    in_camera,
    moved_row,
    pixel_of,
)
from viewsphere.registration.search.viewpoints import (
    CREASE,
    KIND,
    NORMAL,
    OUTWARDS,
    POINT,
    SILHOUETTE,
    ViewpointModel,
    nearest_viewpoint,
)

_CLEAR_EDGE = 0.6
"""A fainter match may be a neighbouring edge, and would overstate the noise."""
_DROP_WEIGHT = 0.3
"""Of a pair at the silhouette against one on the surface. Depth's edges stray further than its faces."""


@kernel
def _pair(sums: Array, h: int, rows: Array, i: int, centre: Array, gap: float, weight: float) -> None:
    arm = rows[i, POINT] - centre[0], rows[i, POINT + 1] - centre[1], rows[i, POINT + 2] - centre[2]
    normal = np.float64(rows[i, NORMAL]), np.float64(rows[i, NORMAL + 1]), np.float64(rows[i, NORMAL + 2])
    add_pair(sums, h, arm, normal, 0.0, gap, weight)


@kernel
def pull_to_depth(
    viewpoints: ViewpointModel, poses: Array, view: ViewMaps, count: int, reach: float, sums: Array
) -> None:
    """Pairs the surface with depth along the rays, and the silhouette with where depth drops away.

    Without the second, a part that shows one flat face could slide.
    """
    K, points, normals, state, T = view.K, view.points, view.normals, view.state, np.empty((3, 4))
    for h in range(len(poses)):
        in_camera(view.T_camera_world, poses[h], T)
        viewpoint = nearest_viewpoint(viewpoints, T)
        for k in range(3):
            T[k, 3] += view.depth_shift[k]
        rows = viewpoints.surface[viewpoint]
        for i in range(count):
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            v, u = pixel_of(K, x, y, z, state.shape)
            if v < 0 or state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                continue
            a, b, c = moved_row(T, rows, i, NORMAL, 0.0)
            gap = along(points, v, u, a, b, c) - (a * x + b * y + c * z)
            if abs(gap) < reach and along(normals, v, u, a, b, c) > SAME_WAY:
                _pair(sums, h, rows, i, viewpoints.centre, gap, tukey_weight(gap, reach) / count)
        rows = viewpoints.contours[viewpoint]
        for i in range(count // 4):
            if rows[i, KIND] != SILHOUETTE:
                continue
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
            inside = 0.0
            for place in range(-3, 5):
                out = (place - 0.5) * reach / 4
                v, u = pixel_of(K, x + out * a, y + out * b, z + out * c, state.shape)
                if v < 0:
                    break
                if inside and (points[v, u, 2] == 0 or points[v, u, 2] > inside + 2 * reach):
                    _pair(sums, h, rows, i, viewpoints.centre, out - reach / 8, _DROP_WEIGHT / count)
                    break
                if state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                    break
                inside = points[v, u, 2]


@kernel
def pull_to_edges(
    viewpoints: ViewpointModel,
    poses: Array,
    view: ViewMaps,
    count: int,
    reach_px: float,
    weight: float,
    sums: Array,
) -> None:
    """Pairs the contours with the colour image's edges."""
    T, found = np.empty((3, 4)), np.empty((count, 4))
    for h in range(len(poses)):
        in_camera(view.T_camera_world, poses[h], T)
        rows = viewpoints.contours[nearest_viewpoint(viewpoints, T)]
        find_contour_edges(T, rows, view, reach_px, found)
        for i in range(count):
            if found[i, 0] > 0:
                _pair(sums, h, rows, i, viewpoints.centre, found[i, 1], weight * found[i, 0] / count)


@kernel
def residuals(
    viewpoints: ViewpointModel, pose: Array, view: ViewMaps, reach: float, reach_px: float
) -> tuple[Array, Array]:
    """Rows of a direction in the camera's frame and a gap along it, for the points that have a partner.

    First for depth, with gaps as shares of the distance; then for the edges of the outline, in pixels.
    """
    T = np.empty((3, 4))
    in_camera(view.T_camera_world, pose, T)
    surface, contours = (
        viewpoints.surface[nearest_viewpoint(viewpoints, T)],
        viewpoints.contours[nearest_viewpoint(viewpoints, T)],
    )
    on_depth, on_edges, paired, found = np.empty((len(surface), 4)), np.empty((len(contours), 3)), 0, 0
    edges = np.empty((len(contours), 4))
    find_contour_edges(T, contours, view, reach_px, edges)
    for i in range(len(contours)):
        match, gap, x, y = edges[i, 0], edges[i, 1], edges[i, 2], edges[i, 3]
        if match > _CLEAR_EDGE and contours[i, KIND] != CREASE:
            scale = math.hypot(x, y)
            on_edges[found, 0], on_edges[found, 1], on_edges[found, 2] = x / scale, y / scale, gap * scale
            found += 1
    for k in range(3):
        T[k, 3] += view.depth_shift[k]
    for i in range(len(surface)):
        x, y, z = moved_row(T, surface, i, POINT, 1.0)
        v, u = pixel_of(view.K, x, y, z, view.state.shape)
        if v >= 0 and abs(view.points[v, u, 2] - z) < reach * z:
            a, b, c = moved_row(T, surface, i, NORMAL, 0.0)
            gap = along(view.points, v, u, a, b, c) - (a * x + b * y + c * z)
            for k, value in enumerate((a, b, c, gap / z)):
                on_depth[paired, k] = value
            paired += 1
    return on_depth[:paired], on_edges[:found]
