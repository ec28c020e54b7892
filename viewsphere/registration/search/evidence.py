"""What one view says for and against each of many poses, as a row of named shares."""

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
    SAME_WAY,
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
"""Shares of the surface that faces the camera.

SHOWN: depth is measured there, and nothing clearly hides it. ON: depth confirms it. THROUGH: the sensor sees
past it. COVERED: a surface lies just in front of it. BURIED and FLUSH: it lies behind the background, or in
it. SHARED: it lies on another instance. The last two are hidden, by an instance or by anything else; what is
outside the image counts as behind clutter.
"""
OUTLINE, OUTLINE_FOUND, DROP, UNDECIDED, OVERHANG = range(9, 14)
"""Shares of the outline.

OUTLINE: it is not hidden. OUTLINE_FOUND: it has an edge in the colour image. DROP: depth falls away there.
OVERHANG: the surface goes on, in depth and in colour. UNDECIDED: depth cannot tell, since the outline borders
on another instance or sinks into the background.
"""
CREASES, CREASES_FOUND = range(14, 16)
"""As the first two of those, for the creases, and as shares of all contours."""
COLOURED, COLOUR_FOUND, MODEL_VARIANCE, IMAGE_VARIANCE, COVARIANCE = range(16, 21)
"""Shares of the surface whose colour is compared, and that has the right chromaticity. Then how the two
patterns of colour vary, each times the first share."""
AREA = 21
"""Of the whole silhouette, in mm²."""
EVIDENCE_COLUMNS = 22

_OTHER_COLOUR = 0.1
"""In opponent colours: half or twice the brightness, or another hue."""


@kernel
def weigh(
    viewpoints: ViewpointModel,
    poses: Array,
    view: ViewMaps,
    count: int,
    tolerance_factor: float,
    evidence: Array,
) -> None:
    """Fills a row of `evidence` for each pose. `tolerance_factor` widens the tolerances for rough poses."""
    T, moments, found = np.empty((3, 4)), np.empty((2, 3)), np.empty((count // 2, 4))
    for h in range(len(poses)):
        in_camera(view.T_camera_world, poses[h], T)
        viewpoint = nearest_viewpoint(viewpoints, T)
        evidence[h, AREA] = viewpoints.areas[viewpoint]
        find_contour_edges(
            T, viewpoints.contours[viewpoint], view, tolerance_factor * view.edge_tolerance, found
        )
        _weigh_edges(viewpoints.contours[viewpoint], found, evidence[h])
        for k in range(3):
            T[k, 3] += view.depth_shift[k]
        _weigh_surface(
            T,
            viewpoints.surface[viewpoint],
            view,
            count,
            tolerance_factor,
            viewpoints.coloured,
            moments,
            evidence[h],
        )
        _weigh_silhouette(
            T, viewpoints.contours[viewpoint], view, found, CLEARANCE * viewpoints.diameter, evidence[h]
        )


@kernel
def _weigh_surface(
    T: Array,
    rows: Array,
    view: ViewMaps,
    count: int,
    tolerance_factor: float,
    coloured: bool,
    moments: Array,
    out: Array,
) -> None:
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
            gap = (behind if abs(behind) > 0.2 * abs(along_ray) else 0.2 * along_ray) / tolerance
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
                out[SHOWN] += (gap > -3) * share
                out[COVERED if gap > -3 else BEHIND_CLUTTER] += share
                continue
            else:
                out[SHOWN] += share
                if along(normals, v, u, a, b, c) > SAME_WAY:
                    out[ON] += (1 - gap * gap) * share
        if coloured:
            _weigh_colour(rows, i, view.colours, v, u, share, moments, out)
    if out[COLOURED] > 0:
        for k in range(3):
            out[MODEL_VARIANCE] -= moments[0, k] ** 2 / out[COLOURED]
            out[IMAGE_VARIANCE] -= moments[1, k] ** 2 / out[COLOURED]
            out[COVARIANCE] -= moments[0, k] * moments[1, k] / out[COLOURED]


@kernel
def _weigh_colour(
    rows: Array, i: int, colours: Array, v: int, u: int, share: float, moments: Array, out: Array
) -> None:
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
def _weigh_edges(rows: Array, found: Array, out: Array) -> None:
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
def _weigh_silhouette(T: Array, rows: Array, view: ViewMaps, found: Array, step: float, out: Array) -> None:
    """Compares the scene just inside the silhouette with the scene a step outside."""
    K, points, normals, state, silhouette = view.K, view.points, view.normals, view.state, 0
    for i in range(len(found)):
        if rows[i, KIND] != SILHOUETTE:
            continue
        silhouette += 1
        x, y, z = moved_row(T, rows, i, POINT, 1.0)
        a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
        v, u = pixel_of(K, x - step / 3 * a, y - step / 3 * b, z - step / 3 * c, state.shape)
        t, s = pixel_of(K, x + step * a, y + step * b, z + step * c, state.shape)
        if v < 0 or t < 0:
            continue
        if state[v, u] != FREE or abs(points[v, u, 2] - z) > 2.5 * step:
            out[UNDECIDED] += state[v, u] == BACKGROUND
            continue
        rise = cosine = change = 0.0
        for k in range(3):
            change += (view.colours[t, s, k] - view.colours[v, u, k]) ** 2
            rise += (points[t, s, k] - points[v, u, k]) * normals[v, u, k]
            cosine += normals[t, s, k] * normals[v, u, k]
        alike = max(1 - change / _OTHER_COLOUR**2, 0.0)
        if state[t, s] == FREE and cosine > 0.8 and abs(rise) < 0.67 * step:
            # Depth runs two things that touch together, but the colour image shows the gap.
            out[OVERHANG] += (1 - max(found[i, 0], 0.0)) * (0.25 + 0.75 * alike)
        elif points[t, s, 2] == 0 or points[t, s, 2] > z + 0.83 * step or state[t, s] == BACKGROUND:
            out[DROP] += 1
        elif state[t, s] == CLAIMED:
            out[UNDECIDED] += 1
    for column in (DROP, UNDECIDED, OVERHANG):
        out[column] /= max(silhouette, 1)
