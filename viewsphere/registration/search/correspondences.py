"""The correspondences of ICP: which points of a `Projection` are paired with the view, and their weights.

They are added to the normal equations `sums` of `point_to_plane`, one set for each pose. `reach` is the
largest correspondence distance.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import add_pair, tukey_weight
from viewsphere.registration.search.projection import (
    ACROSS,
    COSINE,
    DEPTH,
    DOWN,
    GAP,
    MATCH,
    OFFSET,
    OUTSIDE,
    STATE,
    Projection,
    Z,
)
from viewsphere.registration.search.view_maps import FREE, LEAST_NORMAL_COSINE, ViewMaps, moved_row, pixel_of
from viewsphere.registration.search.viewpoints import (
    CREASE,
    KIND,
    NORMAL,
    OUTWARDS,
    POINT,
    SILHOUETTE,
    ViewpointModel,
)

_CLEAR_EDGE = 0.6
"""The least match of an edge that measures the noise. A fainter one may be a neighbouring edge."""
_DROP_WEIGHT = 0.3
"""The weight of a pair at the silhouette against one on the surface. Depth is noisier at its edges."""


def add_depth_pairs(projection: Projection, count: int, reach: float, sums: Array) -> None:
    """Pairs `count` surface points with depth, and the silhouette with where depth drops away.

    Without the second, a part that shows one flat face could slide. `reach` is in millimetres.
    """
    viewpoints, view, nearest = projection.viewpoints, projection.view, projection.nearest
    seen, weights = projection.surface(count), np.empty((len(nearest), count), np.float32)
    _weigh_surface(seen, reach, weights)
    _add_rows(viewpoints.surface, nearest, viewpoints.centre, seen[GAP], weights, 1 / count, sums)
    gaps, weights = np.zeros((2, len(nearest), count // 4), np.float32)
    contours, poses = viewpoints.contours, projection.T_depth_model
    _find_drops(contours, nearest, poses, view.K, view.points, view.state, reach, gaps, weights)
    _add_rows(contours, nearest, viewpoints.centre, gaps, weights, _DROP_WEIGHT / count, sums)


def add_edge_pairs(projection: Projection, count: int, reach_px: float, weight: float, sums: Array) -> None:
    """Pairs `count` contour points with the colour image's edges, weighting each by how well it matches."""
    viewpoints, nearest, found = projection.viewpoints, projection.nearest, projection.edges(count, reach_px)
    _add_rows(
        viewpoints.contours, nearest, viewpoints.centre, found[OFFSET], found[MATCH], weight / count, sums
    )


def residuals(
    viewpoints: ViewpointModel, pose: Array, view: ViewMaps, reach: float, reach_px: float
) -> tuple[Array, Array]:
    """Returns the residuals of one pose's correspondences, in depth and at the outline.

    Each row holds a direction in the camera's frame, and the residual along it. For depth, the residuals and
    `reach` are shares of the distance. For the outline they are pixels.
    """
    projection = Projection.of(viewpoints, pose[None], view)
    surface, contours = viewpoints.surface[projection.nearest[0]], viewpoints.contours[projection.nearest[0]]
    seen, found = projection.surface(len(surface))[:, 0], projection.edges(len(contours), reach_px)[:, 0]
    paired = (seen[STATE] != OUTSIDE) & (np.abs(seen[DEPTH] - seen[Z]) < reach * seen[Z])
    normals = surface[paired, NORMAL : NORMAL + 3] @ projection.T_depth_model[0, :, :3].T
    found = found[:, (found[MATCH] > _CLEAR_EDGE) & (contours[:, KIND] != CREASE)].astype(float)
    px_per_mm = np.hypot(found[ACROSS], found[DOWN])
    return (
        np.column_stack([normals, seen[GAP, paired] / seen[Z, paired]]),
        np.column_stack([found[ACROSS] / px_per_mm, found[DOWN] / px_per_mm, found[OFFSET] * px_per_mm]),
    )


@kernel
def _weigh_surface(seen: Array, reach: float, weights: Array) -> None:
    for h in range(len(weights)):
        for i in range(weights.shape[1]):
            near = abs(seen[DEPTH, h, i] - seen[Z, h, i]) <= 2 * reach
            paired = near & (seen[STATE, h, i] == FREE) & (seen[COSINE, h, i] > LEAST_NORMAL_COSINE)
            weights[h, i] = paired * tukey_weight(np.float64(seen[GAP, h, i]), reach)


@kernel
def _find_drops(
    contours: Array,
    nearest: Array,
    poses: Array,
    K: Array,
    points: Array,
    state: Array,
    reach: float,
    gaps: Array,
    weights: Array,
) -> None:
    """Walks outwards across the silhouette in steps of a quarter of the reach, until depth drops."""
    for h in range(len(poses)):
        T, rows = poses[h], contours[nearest[h]]
        for i in range(gaps.shape[1]):
            if rows[i, KIND] != SILHOUETTE:
                continue
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
            inside = 0.0
            for sample in range(-3, 5):
                out = (sample - 0.5) * reach / 4
                v, u = pixel_of(K, x + out * a, y + out * b, z + out * c, state.shape)
                if v < 0:
                    break
                depth = points[v, u, 2]
                if inside and (depth == 0 or depth > inside + 2 * reach):
                    gaps[h, i], weights[h, i] = out - reach / 8, 1.0
                    break
                if state[v, u] != FREE or abs(depth - z) > 2 * reach:
                    break
                inside = depth


@kernel
def _add_rows(
    samples: Array, nearest: Array, centre: Array, gaps: Array, weights: Array, scale: float, sums: Array
) -> None:
    """Adds the correspondences that have a positive weight. `samples` are a model's surface or contours."""
    paired = np.empty(gaps.shape[1], np.uint32)
    for h in range(len(nearest)):
        rows, count = samples[nearest[h]], 0
        for i in range(len(paired)):
            paired[count] = i
            count += weights[h, i] > 0
        for j in range(count):
            k = paired[j]
            arm = rows[k, POINT] - centre[0], rows[k, POINT + 1] - centre[1], rows[k, POINT + 2] - centre[2]
            normal = (
                np.float64(rows[k, NORMAL]),
                np.float64(rows[k, NORMAL + 1]),
                np.float64(rows[k, NORMAL + 2]),
            )
            add_pair(sums, h, arm, normal, 0.0, np.float64(gaps[h, k]), scale * weights[h, k])
