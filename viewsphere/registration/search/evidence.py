"""Hypothesis verification: what one view says for and against each of many poses.

Each pose gets a row of numbers, whose columns are named here. `scoring` turns a row into a score.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import tukey_weight
from viewsphere.registration.search.colours import CHROMA_TOLERANCE
from viewsphere.registration.search.projection import (
    CLAIMED_DEPTH,
    COLUMN,
    COSINE,
    DEPTH,
    GAP,
    MATCH,
    OUTSIDE,
    ROW,
    STATE,
    Projection,
    Z,
)
from viewsphere.registration.search.view_maps import (
    BACKGROUND,
    CLAIMED,
    FREE,
    LEAST_NORMAL_COSINE,
    ViewMaps,
    moved_row,
    pixel_of,
)
from viewsphere.registration.search.viewpoints import (
    CLEARANCE,
    COLOUR,
    CREASE,
    KIND,
    OUTWARDS,
    POINT,
    SILHOUETTE,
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


def collect_evidence(projection: Projection, count: int, tolerance_factor: float, evidence: Array) -> None:
    """Fills a zeroed row of `evidence` for each pose, from `count` surface points and the contours.

    `tolerance_factor` widens the view's tolerances, for poses that are still rough.
    """
    collect_surface_evidence(projection, count, tolerance_factor, evidence)
    viewpoints, view, nearest = projection.viewpoints, projection.view, projection.nearest
    matches = projection.edges(count // 2, tolerance_factor * view.edge_tolerance)[MATCH]
    _edge_evidence(viewpoints.contours, nearest, matches, evidence)
    step = CLEARANCE * viewpoints.diameter
    _silhouette_evidence(
        viewpoints.contours, nearest, projection.T_depth_model, view, matches, step, evidence
    )


def collect_surface_evidence(
    projection: Projection, count: int, tolerance_factor: float, evidence: Array
) -> None:
    """Does the part of `collect_evidence` that needs no contours, in about a third of the time."""
    viewpoints, view, nearest = projection.viewpoints, projection.view, projection.nearest
    evidence[:, AREA] = viewpoints.areas[nearest]
    seen, visible = projection.surface(count), np.empty((len(nearest), count), bool)
    _surface_evidence(seen, view.nearest, tolerance_factor * view.tolerance, visible, evidence)
    if viewpoints.coloured:
        _colour_evidence(viewpoints.surface, nearest, seen, visible, view.colours, evidence)


@kernel
def _surface_evidence(
    seen: Array, free_up_to: Array, tolerance_share: float, visible: Array, out: Array
) -> None:
    """Sorts the surface points by their residual in depth, and marks those that should be `visible`."""
    share = 1 / seen.shape[2]
    for h in range(len(out)):
        for i in range(seen.shape[2]):
            z, state, behind = seen[Z, h, i], seen[STATE, h, i], -seen[GAP, h, i]
            tolerance, along_ray = tolerance_share * z, _GRAZING_COSINE * (seen[DEPTH, h, i] - z)
            # At a grazing angle the tangent plane says little, and the distance along the ray takes over.
            gap = (behind if abs(behind) > abs(along_ray) else along_ray) / tolerance
            visible[h, i] = False
            if state == OUTSIDE:
                out[h, BEHIND_CLUTTER] += share
            elif seen[CLAIMED_DEPTH, h, i] < z - tolerance:
                out[h, BEHIND_INSTANCE] += share
            elif not seen[DEPTH, h, i] > 0:
                visible[h, i] = True
            elif gap > 1:
                visible[h, i] = True
                is_free = free_up_to[int(seen[ROW, h, i]), int(seen[COLUMN, h, i])] > z + tolerance
                out[h, SHOWN] += share
                out[h, THROUGH] += is_free * min(gap - 0.5, 1.0) * share
            elif state == BACKGROUND:
                out[h, BURIED if gap < -1 else FLUSH] += share
            elif state == CLAIMED:
                out[h, SHARED if gap > -1 else BEHIND_INSTANCE] += share
            elif gap < -1:
                out[h, SHOWN] += (gap > -_OCCLUDER_TOLERANCES) * share
                out[h, COVERED if gap > -_OCCLUDER_TOLERANCES else BEHIND_CLUTTER] += share
            else:
                visible[h, i] = True
                out[h, SHOWN] += share
                out[h, ON] += (seen[COSINE, h, i] > LEAST_NORMAL_COSINE) * (1 - gap * gap) * share


@kernel
def _colour_evidence(
    surface: Array, nearest: Array, seen: Array, visible: Array, colours: Array, out: Array
) -> None:
    """Compares the colours of the visible surface points with the image's."""
    means = np.empty((2, 3))
    for h in range(len(out)):
        rows, compared, found, model, image, both = surface[nearest[h]], 0.0, 0.0, 0.0, 0.0, 0.0
        for k in range(3):
            means[0, k] = means[1, k] = 0.0
        for i in range(visible.shape[1]):
            share, v, u = visible[h, i] / visible.shape[1], int(seen[ROW, h, i]), int(seen[COLUMN, h, i])
            a, b = rows[i, COLOUR] - colours[v, u, 0], rows[i, COLOUR + 1] - colours[v, u, 1]
            compared += share
            found += tukey_weight(np.float64(math.sqrt(a * a + b * b)), CHROMA_TOLERANCE) * share
            for k in range(3):
                expected, shown = np.float64(rows[i, COLOUR + k]), np.float64(colours[v, u, k])
                means[0, k] += expected * share
                means[1, k] += shown * share
                model += expected * expected * share
                image += shown * shown * share
                both += expected * shown * share
        for k in range(3 if compared else 0):
            model -= means[0, k] * means[0, k] / compared
            image -= means[1, k] * means[1, k] / compared
            both -= means[0, k] * means[1, k] / compared
        out[h, COLOURED], out[h, COLOUR_FOUND] = compared, found
        out[h, MODEL_VARIANCE], out[h, IMAGE_VARIANCE], out[h, COVARIANCE] = model, image, both


@kernel
def _edge_evidence(contours: Array, nearest: Array, matches: Array, out: Array) -> None:
    """Sums the matches of edges, for the outline and for the creases."""
    for h in range(len(out)):
        rows, outline = contours[nearest[h]], 0
        for i in range(matches.shape[1]):
            outline += rows[i, KIND] > CREASE
            column = CREASES if rows[i, KIND] == CREASE else OUTLINE
            out[h, column] += matches[h, i] >= 0
            out[h, column + 1] += (matches[h, i] >= 0) * matches[h, i]
        for k in range(2):
            out[h, OUTLINE + k] /= max(outline, 1)
            out[h, CREASES + k] /= matches.shape[1]


@kernel
def _silhouette_evidence(
    contours: Array, nearest: Array, poses: Array, view: ViewMaps, matches: Array, step: float, out: Array
) -> None:
    """Compares the scene just inside the silhouette with the scene `step` millimetres outside.

    The cases are added as products of truth values, since a processor could not predict branches here.
    """
    K, points, normals, colours, state = view.K, view.points, view.normals, view.colours, view.state
    inwards = step / _INSIDE_DIVISOR
    for h in range(len(out)):
        T, rows, silhouette, drop, undecided, overhang = poses[h], contours[nearest[h]], 0, 0, 0, 0.0
        for i in range(matches.shape[1]):
            if rows[i, KIND] != SILHOUETTE:
                continue
            silhouette += 1
            x, y, z = moved_row(T, rows, i, POINT, 1.0)
            a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
            v, u = pixel_of(K, x - inwards * a, y - inwards * b, z - inwards * c, state.shape)
            t, s = pixel_of(K, x + step * a, y + step * b, z + step * c, state.shape)
            if min(v, u, t, s) < 0:
                continue
            rise = cosine = change = np.float32(0)
            for k in range(3):
                difference = colours[t, s, k] - colours[v, u, k]
                change += difference * difference
                rise += (points[t, s, k] - points[v, u, k]) * normals[v, u, k]
                cosine += normals[t, s, k] * normals[v, u, k]
            inside, outside, beyond = state[v, u], state[t, s], points[t, s, 2]
            own = (inside == FREE) & (abs(points[v, u, 2] - z) <= _OTHER_SURFACE_STEPS * step)
            goes_on = (
                (outside == FREE) & (cosine > _CONTINUING_COSINE) & (abs(rise) < _CONTINUING_STEPS * step)
            )
            falls = (beyond == 0) | (beyond > z + _DROP_STEPS * step) | (outside == BACKGROUND)
            # Depth runs two things that touch together, but the colour image shows the gap.
            alike = max(1 - float(change) / _OTHER_COLOUR**2, 0.0)
            unbroken = (1 - max(matches[h, i], 0.0)) * (1 - _COLOUR_SHARE + _COLOUR_SHARE * alike)
            overhang += (own & goes_on) * unbroken
            drop += own & ~goes_on & falls
            undecided += (inside == BACKGROUND) | (own & ~falls & (outside == CLAIMED))
        share = 1 / max(silhouette, 1)
        out[h, DROP], out[h, UNDECIDED], out[h, OVERHANG] = drop * share, undecided * share, overhang * share
