"""Projective data association for ICP: each model point is paired with the pixel onto which it projects.

The kernels add their correspondences to the normal equations `sums` of `point_to_plane`, one set for each
pose. `reach` is the largest correspondence distance.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import add_pair, tukey_weight
from viewsphere.registration.search.view_maps import (
    FREE,
    LEAST_NORMAL_COSINE,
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
"""The least match of an edge that measures the noise. A fainter one may be a neighbouring edge.
"""
_DROP_WEIGHT = 0.3
"""The weight of a pair at the silhouette against one on the surface. Depth is noisier at its edges."""


@kernel
def _pair(sums: Array, h: int, rows: Array, i: int, centre: Array, gap: float, weight: float) -> None:
    """Adds the correspondence of row `i` to the normal equations of pose `h`."""
    arm = rows[i, POINT] - centre[0], rows[i, POINT + 1] - centre[1], rows[i, POINT + 2] - centre[2]
    normal = np.float64(rows[i, NORMAL]), np.float64(rows[i, NORMAL + 1]), np.float64(rows[i, NORMAL + 2])
    add_pair(sums, h, arm, normal, 0.0, gap, weight)


@kernel
def add_depth_pairs(
    viewpoints: ViewpointModel, poses: Array, view: ViewMaps, count: int, reach: float, sums: Array
) -> None:
    """Pairs `count` surface points with depth, and the silhouette with where depth drops away.

    Without the second, a part that shows one flat face could slide. `reach` is in millimetres.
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
            if abs(gap) < reach and along(normals, v, u, a, b, c) > LEAST_NORMAL_COSINE:
                _pair(sums, h, rows, i, viewpoints.centre, gap, tukey_weight(gap, reach) / count)
        rows = viewpoints.contours[viewpoint]
        for i in range(count // 4):
            if rows[i, KIND] != SILHOUETTE:
                continue
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
            inside = 0.0
            # Walk outwards across the silhouette in steps of a quarter of the reach, until depth drops.
            for sample in range(-3, 5):
                out = (sample - 0.5) * reach / 4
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
def add_edge_pairs(
    viewpoints: ViewpointModel,
    poses: Array,
    view: ViewMaps,
    count: int,
    reach_px: float,
    weight: float,
    sums: Array,
) -> None:
    """Pairs `count` contour points with the colour image's edges, weighting each by how well it matches."""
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
    """Returns the residuals of one pose's correspondences, in depth and at the outline.

    Each row holds a direction in the camera's frame, and the residual along it. For depth, the residuals and
    `reach` are shares of the distance. For the outline they are pixels.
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
