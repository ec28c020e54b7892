"""Hypothesis verification: what one view says for and against each of many poses.

Each pose gets a row of numbers, whose columns are named here. `scoring` turns a row into a score.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import tukey_weight
from viewsphere.registration.search.colours import CHROMA_TOLERANCE
from viewsphere.registration.search.view_maps import (
    BACKGROUND,
    CLAIMED,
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
    CLEARANCE,
    COLOUR,
    CREASE,
    KIND,
    NORMAL,
    OUTWARDS,
    POINT,
    SILHOUETTE,
    ViewpointModel,
    nearest_viewpoint,
)

SHOWN, ON, THROUGH, COVERED, BURIED, FLUSH, SHARED, BEHIND_INSTANCE, BEHIND_CLUTTER = range(9)
"""These columns are shares of the model's surface that faces the camera.

SHOWN: Depth is measured there, and nothing clearly hides it.
ON: Depth confirms it. These are the inliers.
THROUGH: The sensor sees past it, which violates free space.
COVERED: A surface lies just in front of it.
BURIED, FLUSH: It lies behind the background, or in it.
SHARED: It lies on another instance.
BEHIND_INSTANCE, BEHIND_CLUTTER: An instance occludes it, or anything else does, or it is outside the image.
"""
OUTLINE, OUTLINE_FOUND, DROP, UNDECIDED, OVERHANG = range(9, 14)
"""These columns are shares of the model's outline.

OUTLINE: It is not hidden.
OUTLINE_FOUND: It has an edge in the colour image.
DROP: Depth falls away there.
UNDECIDED: Depth cannot tell, since the outline borders on another instance or sinks into the background.
OVERHANG: The surface goes on, in depth and in colour.
"""
CREASES, CREASES_FOUND = range(14, 16)
"""The creases that are not hidden, and those that have an edge in the image, as shares of all contours."""
COLOURED, COLOUR_FOUND, MODEL_VARIANCE, IMAGE_VARIANCE, COVARIANCE = range(16, 21)
"""The share of the surface whose colour is compared, and the share that has the right chromaticity. The
variances and the covariance of the model's and the image's colours follow, each times the first share."""
AREA = 21
"""This column is the area of the whole silhouette, in mm²."""
EVIDENCE_COLUMNS = 22

_OTHER_COLOUR = 0.1
"""Opponent colours this far apart differ: one has twice the brightness, or another hue."""
_GRAZING_COSINE = 0.2
"""A residual is at least this share of the distance along the ray, as for a surface seen at 78°."""
_OCCLUDER_TOLERANCES = 3
"""A surface more than this many tolerances in front is an occluder. A nearer one is a misfit."""
_INSIDE_DIVISOR = 3
"""The scene is read one step outside the silhouette, and a step divided by this inside it."""
_OTHER_SURFACE_STEPS = 2.5
"""Depth inside the silhouette that is more than this many steps off shows something else."""
_CONTINUING_COSINE, _CONTINUING_STEPS = 0.8, 0.67
"""A surface goes on past the silhouette if it bends by under 37°, and leaves its plane by under 2/3 step."""
_DROP_STEPS = 0.83
"""Depth falls away if it lies more than this many steps behind the silhouette."""
_COLOUR_SHARE = 0.75
"""This share of an overhang counts only if the colour goes on too."""


@kernel
def collect_evidence(
    viewpoints: ViewpointModel,
    poses: Array,
    view: ViewMaps,
    count: int,
    tolerance_factor: float,
    evidence: Array,
) -> None:
    """Fills a zeroed row of `evidence` for each T_world_model, from `count` surface points.

    `tolerance_factor` widens the view's tolerances, for poses that are still rough.
    """
    T, moments, found = np.empty((3, 4)), np.empty((2, 3)), np.empty((count // 2, 4))
    for h in range(len(poses)):
        in_camera(view.T_camera_world, poses[h], T)
        viewpoint = nearest_viewpoint(viewpoints, T)
        evidence[h, AREA] = viewpoints.areas[viewpoint]
        find_contour_edges(
            T, viewpoints.contours[viewpoint], view, tolerance_factor * view.edge_tolerance, found
        )
        _edge_evidence(viewpoints.contours[viewpoint], found, evidence[h])
        for k in range(3):
            T[k, 3] += view.depth_shift[k]
        _surface_evidence(
            T,
            viewpoints.surface[viewpoint],
            view,
            count,
            tolerance_factor,
            viewpoints.coloured,
            moments,
            evidence[h],
        )
        _silhouette_evidence(
            T, viewpoints.contours[viewpoint], view, found, CLEARANCE * viewpoints.diameter, evidence[h]
        )


@kernel
def _surface_evidence(
    T: Array,
    rows: Array,
    view: ViewMaps,
    count: int,
    tolerance_factor: float,
    coloured: bool,
    moments: Array,
    out: Array,
) -> None:
    """Sorts the surface points by their residual in depth, and compares their colours with the image's."""
    points, normals, state, share = view.points, view.normals, view.state, 1 / count
    moments[:] = 0.0
    for i in range(count):
        x, y, z = moved_row(T, rows, i, POINT, 1.0)
        v, u = pixel_of(view.K, x, y, z, state.shape)
        if v < 0:
            out[BEHIND_CLUTTER] += share
            continue
        tolerance = tolerance_factor * view.tolerance * z
        if view.claimed[v, u] < z - tolerance:
            out[BEHIND_INSTANCE] += share
            continue
        if points[v, u, 2] > 0:
            a, b, c = moved_row(T, rows, i, NORMAL, 0.0)
            behind = a * x + b * y + c * z - along(points, v, u, a, b, c)
            along_ray = points[v, u, 2] - z
            # At a grazing angle the tangent plane says little, and the distance along the ray takes over.
            gap = (
                behind if abs(behind) > _GRAZING_COSINE * abs(along_ray) else _GRAZING_COSINE * along_ray
            ) / tolerance
            if gap > 1:
                out[SHOWN] += share
                if view.nearest[v, u] > z + tolerance:
                    out[THROUGH] += min(gap - 0.5, 1.0) * share
            elif state[v, u] == BACKGROUND:
                out[BURIED if gap < -1 else FLUSH] += share
                continue
            elif state[v, u] == CLAIMED:
                out[SHARED if gap > -1 else BEHIND_INSTANCE] += share
                continue
            elif gap < -1:
                out[SHOWN] += (gap > -_OCCLUDER_TOLERANCES) * share
                out[COVERED if gap > -_OCCLUDER_TOLERANCES else BEHIND_CLUTTER] += share
                continue
            else:
                out[SHOWN] += share
                if along(normals, v, u, a, b, c) > LEAST_NORMAL_COSINE:
                    out[ON] += (1 - gap * gap) * share
        if coloured:
            _colour_evidence(rows, i, view.colours, v, u, share, moments, out)
    if out[COLOURED] > 0:
        for k in range(3):
            out[MODEL_VARIANCE] -= moments[0, k] ** 2 / out[COLOURED]
            out[IMAGE_VARIANCE] -= moments[1, k] ** 2 / out[COLOURED]
            out[COVARIANCE] -= moments[0, k] * moments[1, k] / out[COLOURED]


@kernel
def _colour_evidence(
    rows: Array, i: int, colours: Array, v: int, u: int, share: float, moments: Array, out: Array
) -> None:
    """Adds one point to the colour columns, and to the first `moments` of the two colours."""
    distance = math.sqrt(
        (rows[i, COLOUR] - colours[v, u, 0]) ** 2 + (rows[i, COLOUR + 1] - colours[v, u, 1]) ** 2
    )
    out[COLOURED] += share
    out[COLOUR_FOUND] += tukey_weight(distance, CHROMA_TOLERANCE) * share
    for k in range(3):
        expected, seen = np.float64(rows[i, COLOUR + k]), np.float64(colours[v, u, k])
        moments[0, k] += expected * share
        moments[1, k] += seen * share
        out[MODEL_VARIANCE] += expected * expected * share
        out[IMAGE_VARIANCE] += seen * seen * share
        out[COVARIANCE] += expected * seen * share


@kernel
def _edge_evidence(rows: Array, found: Array, out: Array) -> None:
    """Sums the matches that `find_contour_edges` has `found`, for the outline and for the creases."""
    outline = 0
    for i in range(len(found)):
        outline += rows[i, KIND] > CREASE
        if found[i, 0] >= 0:
            column = CREASES if rows[i, KIND] == CREASE else OUTLINE
            out[column] += 1
            out[column + 1] += found[i, 0]
    for k in range(2):
        out[OUTLINE + k] /= max(outline, 1)
        out[CREASES + k] /= len(found)


@kernel
def _silhouette_evidence(
    T: Array, rows: Array, view: ViewMaps, found: Array, step: float, out: Array
) -> None:
    """Compares the scene just inside the silhouette with the scene `step` millimetres outside."""
    K, points, normals, state, silhouette = view.K, view.points, view.normals, view.state, 0
    for i in range(len(found)):
        if rows[i, KIND] != SILHOUETTE:
            continue
        silhouette += 1
        x, y, z = moved_row(T, rows, i, POINT, 1.0)
        a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
        v, u = pixel_of(
            K,
            x - step / _INSIDE_DIVISOR * a,
            y - step / _INSIDE_DIVISOR * b,
            z - step / _INSIDE_DIVISOR * c,
            state.shape,
        )
        t, s = pixel_of(K, x + step * a, y + step * b, z + step * c, state.shape)
        if v < 0 or t < 0:
            continue
        if state[v, u] != FREE or abs(points[v, u, 2] - z) > _OTHER_SURFACE_STEPS * step:
            out[UNDECIDED] += state[v, u] == BACKGROUND
            continue
        rise = cosine = change = 0.0
        for k in range(3):
            change += (view.colours[t, s, k] - view.colours[v, u, k]) ** 2
            rise += (points[t, s, k] - points[v, u, k]) * normals[v, u, k]
            cosine += normals[t, s, k] * normals[v, u, k]
        alike = max(1 - change / _OTHER_COLOUR**2, 0.0)
        if state[t, s] == FREE and cosine > _CONTINUING_COSINE and abs(rise) < _CONTINUING_STEPS * step:
            # Depth runs two things that touch together, but the colour image shows the gap.
            out[OVERHANG] += (1 - max(found[i, 0], 0.0)) * (1 - _COLOUR_SHARE + _COLOUR_SHARE * alike)
        elif points[t, s, 2] == 0 or points[t, s, 2] > z + _DROP_STEPS * step or state[t, s] == BACKGROUND:
            out[DROP] += 1
        elif state[t, s] == CLAIMED:
            out[UNDECIDED] += 1
    for column in (DROP, UNDECIDED, OVERHANG):
        out[column] /= max(silhouette, 1)
