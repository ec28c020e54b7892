"""Holding many poses against one view: what the view says for and against each, and how it pulls on each."""

import math
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array, kernel
from viewsphere.geometry.point_to_plane import add_pair, moved, tukey_weight
from viewsphere.search.aspects import (
    CLEARANCE,
    COLOUR,
    CREASE,
    INNER,
    KIND,
    NONE,
    NORMAL,
    OUTWARDS,
    POINT,
    SILHOUETTE,
    Aspects,
    aspect_of,
)
from viewsphere.search.colours import CHROMA_TOLERANCE
from viewsphere.search.edge_maps import nearest_edge

FREE, CLAIMED, BACKGROUND = 0, 1, 2
"""What a pixel is known to show: nothing yet, an instance that was found, or a surface too large for one."""

SHOWN, ON, THROUGH, COVERED, BURIED, FLUSH, SHARED = range(7)
"""Shares of the surface that faces the camera. SHOWN: depth is measured there, and nothing clearly hides
it. ON: depth confirms it. THROUGH: the sensor sees past it. COVERED: a surface lies just in front of it.
BURIED and FLUSH: it lies behind the background, or in it. SHARED: it lies on another instance."""
OUTLINE, OUTLINE_FOUND, DROP, OVERHANG = range(7, 11)
"""Shares of the outline: that is not hidden; that has an edge in the colour image; at which depth drops
away; past which the measured surface goes smoothly on."""
CREASES, CREASES_FOUND = range(11, 13)
"""The same of the creases, as shares of all contours."""
COLOURED, COLOUR_FOUND, MODEL_VARIANCE, IMAGE_VARIANCE, COVARIANCE = range(13, 18)
"""Shares of the surface whose colour is compared, and that has the right chromaticity. Then how the two
patterns of colour vary, each times the first share."""
AREA = 18
"""Of the whole silhouette, in mm²."""
EVIDENCE_COLUMNS = 19

_SAME_WAY = 0.5
"""The cosine beyond which two normals cannot be one surface's. Real depth rounds every edge off."""
_OTHER_COLOUR = 0.1
"""In opponent colours: half or twice the brightness, or another hue."""
_DROP_WEIGHT = 0.3
_HIDING = 2.0
"""In tolerances: how far in front of a contour a surface must be to hide it."""


class Images(NamedTuple):
    """One view, with what is known of its pixels and of its sensor."""

    T_camera_world: Array
    K: Array
    points: Array
    normals: Array
    nearest: Array
    """The least depth round each pixel. Depth's edges stray, so only behind this is space surely empty."""
    colours: Array
    state: Array
    claimed: Array
    """The depth of the instances that were found; infinite elsewhere."""
    depth_shift: Array
    """What to add to a point in the camera's frame to get where this view's depth shows it."""
    tolerance: float
    """Of the distance: how far depth may lie from the true surface."""
    edge_K: Array
    edges: Array
    edge_tolerance: float
    """Pixels."""


@kernel
def _in_camera(T_camera_world: Array, T_world_model: Array, T: Array) -> None:
    for row in range(3):
        for column in range(4):
            T[row, column] = 0.0
            for k in range(4):
                T[row, column] += T_camera_world[row, k] * T_world_model[k, column]


@kernel
def _triple(T: Array, rows: Array, i: int, column: int, w: float) -> tuple[float, float, float]:
    return moved(T, rows[i, column], rows[i, column + 1], rows[i, column + 2], w)


@kernel
def _pixel_of(K: Array, x: float, y: float, z: float, shape: tuple[int, int]) -> tuple[int, int]:
    """Row and column; -1 outside the image."""
    u, v = K[0, 0] * x / z + K[0, 2] + 0.5, K[1, 1] * y / z + K[1, 2] + 0.5
    return (int(v), int(u)) if z > 0 and 0 <= u < shape[1] and 0 <= v < shape[0] else (-1, -1)


@kernel
def _pair(sums: Array, h: int, rows: Array, i: int, centre: Array, gap: float, weight: float) -> None:
    arm = rows[i, POINT] - centre[0], rows[i, POINT + 1] - centre[1], rows[i, POINT + 2] - centre[2]
    normal = np.float64(rows[i, NORMAL]), np.float64(rows[i, NORMAL + 1]), np.float64(rows[i, NORMAL + 2])
    add_pair(sums, h, arm, normal, 0.0, gap, weight)


@kernel
def pull_to_depth(
    aspects: Aspects, poses: Array, view: Images, count: int, reach: float, sums: Array
) -> None:
    """Pairs the surface with depth along the rays, and the silhouette with where depth drops away.

    Without the second, a part that shows one flat face could slide.
    """
    K, points, normals, state, T = view.K, view.points, view.normals, view.state, np.empty((3, 4))
    for h in range(len(poses)):
        _in_camera(view.T_camera_world, poses[h], T)
        aspect = aspect_of(aspects, T)
        for k in range(3):
            T[k, 3] += view.depth_shift[k]
        rows = aspects.surface[aspect]
        for i in range(count):
            x, y, z = _triple(T, rows, i, POINT, 1.0)
            v, u = _pixel_of(K, x, y, z, state.shape)
            if v < 0 or state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                continue
            a, b, c = _triple(T, rows, i, NORMAL, 0.0)
            gap = a * (points[v, u, 0] - x) + b * (points[v, u, 1] - y) + c * (points[v, u, 2] - z)
            if (
                abs(gap) < reach
                and a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2] > _SAME_WAY
            ):
                _pair(sums, h, rows, i, aspects.centre, gap, tukey_weight(gap, reach) / count)
        rows = aspects.contours[aspect]
        for i in range(count // 4):
            if rows[i, KIND] != SILHOUETTE:
                continue
            x, y, z = _triple(T, rows, i, POINT, 1.0)
            a, b, c = _triple(T, rows, i, OUTWARDS, 0.0)
            inside = 0.0
            for place in range(-3, 5):
                along = (place - 0.5) * reach / 4
                v, u = _pixel_of(K, x + along * a, y + along * b, z + along * c, state.shape)
                if v < 0:
                    break
                if inside and (points[v, u, 2] == 0 or points[v, u, 2] > inside + 2 * reach):
                    _pair(sums, h, rows, i, aspects.centre, along - reach / 8, _DROP_WEIGHT / count)
                    break
                if state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                    break
                inside = points[v, u, 2]


@kernel
def _find_edges(T: Array, rows: Array, view: Images, reach_px: float, found: Array) -> None:
    """Looks for the image's edge at the first contour points, and gives each a row of `found`.

    A row holds the match, or -1 if the point is hidden; how many millimetres outwards the edge lies; and
    the pixels that each millimetre outwards makes, across and down.
    """
    K, edge_K, points, claimed, edges = view.K, view.edge_K, view.points, view.claimed, view.edges
    for i in range(len(found)):
        found[i, 0] = -1.0
        x, y, z = _triple(T, rows, i, POINT, 1.0)
        v, u = _pixel_of(K, x, y, z, claimed.shape)
        if v < 0 or rows[i, KIND] == NONE or claimed[v, u] < z:
            continue
        # Depth swells a thing past its outline, so only what is nearer than its surface just inside hides it.
        inner = _triple(T, rows, i, INNER, 1.0)[2]
        if 0 < points[v, u, 2] < min(z, inner) + view.depth_shift[2] - _HIDING * view.tolerance * z:
            continue
        a, b, c = _triple(T, rows, i, OUTWARDS, 0.0)
        x, y = x / z, y / z
        across, down = edge_K[0, 0] * (a - c * x) / z, edge_K[1, 1] * (b - c * y) / z
        length = math.sqrt(across * across + down * down) + 1e-12
        column, row = edge_K[0, 0] * x + edge_K[0, 2], edge_K[1, 1] * y + edge_K[1, 2]
        offset, match = nearest_edge(edges, column, row, across / length, down / length, reach_px)
        found[i, 0], found[i, 1], found[i, 2], found[i, 3] = match, offset / length, across, down


@kernel
def pull_to_edges(
    aspects: Aspects, poses: Array, view: Images, count: int, reach_px: float, weight: float, sums: Array
) -> None:
    """Pairs the contours with the colour image's edges."""
    T, found = np.empty((3, 4)), np.empty((count, 4))
    for h in range(len(poses)):
        _in_camera(view.T_camera_world, poses[h], T)
        rows = aspects.contours[aspect_of(aspects, T)]
        _find_edges(T, rows, view, reach_px, found)
        for i in range(count):
            if found[i, 0] > 0:
                _pair(sums, h, rows, i, aspects.centre, found[i, 1], weight * found[i, 0] / count)


@kernel
def residuals(
    aspects: Aspects, pose: Array, view: Images, reach: float, reach_px: float
) -> tuple[Array, Array]:
    """Rows of a direction in the camera's frame and a gap along it, for the points that have a partner.

    First for depth, with gaps as shares of the distance; then for the edges of the outline, in pixels.
    """
    T = np.empty((3, 4))
    _in_camera(view.T_camera_world, pose, T)
    surface, contours = aspects.surface[aspect_of(aspects, T)], aspects.contours[aspect_of(aspects, T)]
    on_depth, on_edges, paired, found = np.empty((len(surface), 4)), np.empty((len(contours), 3)), 0, 0
    edges = np.empty((len(contours), 4))
    _find_edges(T, contours, view, reach_px, edges)
    for i in range(len(contours)):
        match, gap, x, y = edges[i, 0], edges[i, 1], edges[i, 2], edges[i, 3]
        if match > 0.25 and contours[i, KIND] != CREASE:
            scale = math.hypot(x, y)
            on_edges[found, 0], on_edges[found, 1], on_edges[found, 2] = x / scale, y / scale, gap * scale
            found += 1
    for k in range(3):
        T[k, 3] += view.depth_shift[k]
    for i in range(len(surface)):
        x, y, z = _triple(T, surface, i, POINT, 1.0)
        v, u = _pixel_of(view.K, x, y, z, view.state.shape)
        if v >= 0 and abs(view.points[v, u, 2] - z) < reach * z:
            a, b, c = _triple(T, surface, i, NORMAL, 0.0)
            gap = (
                a * (view.points[v, u, 0] - x)
                + b * (view.points[v, u, 1] - y)
                + c * (view.points[v, u, 2] - z)
            )
            on_depth[paired, 0], on_depth[paired, 1], on_depth[paired, 2], on_depth[paired, 3] = (
                a,
                b,
                c,
                gap / z,
            )
            paired += 1
    return on_depth[:paired], on_edges[:found]


@kernel
def weigh(aspects: Aspects, poses: Array, view: Images, count: int, leeway: float, evidence: Array) -> None:
    """Fills a row of `evidence` for each pose. `leeway` widens the tolerances, for poses that are rough."""
    T, moments, found = np.empty((3, 4)), np.empty((2, 3)), np.empty((count // 2, 4))
    for h in range(len(poses)):
        _in_camera(view.T_camera_world, poses[h], T)
        aspect = aspect_of(aspects, T)
        evidence[h, AREA] = aspects.areas[aspect]
        _find_edges(T, aspects.contours[aspect], view, leeway * view.edge_tolerance, found)
        _weigh_edges(aspects.contours[aspect], found, evidence[h])
        for k in range(3):
            T[k, 3] += view.depth_shift[k]
        _weigh_surface(
            T, aspects.surface[aspect], view, count, leeway, aspects.coloured, moments, evidence[h]
        )
        _weigh_silhouette(T, aspects.contours[aspect], view, found, CLEARANCE * aspects.diameter, evidence[h])


@kernel
def _weigh_surface(
    T: Array, rows: Array, view: Images, count: int, leeway: float, coloured: bool, moments: Array, out: Array
) -> None:
    points, normals, state, share = view.points, view.normals, view.state, 1 / count
    moments[:] = 0.0
    for i in range(count):
        x, y, z = _triple(T, rows, i, POINT, 1.0)
        v, u = _pixel_of(view.K, x, y, z, state.shape)
        if v < 0:
            continue
        tolerance = leeway * view.tolerance * z
        if view.claimed[v, u] < z - tolerance:
            continue
        if points[v, u, 2] > 0:
            a, b, c = _triple(T, rows, i, NORMAL, 0.0)
            behind = a * (x - points[v, u, 0]) + b * (y - points[v, u, 1]) + c * (z - points[v, u, 2])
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
                out[SHARED] += (gap > -1) * share
                continue
            elif gap < -1:
                out[SHOWN] += (gap > -3) * share
                out[COVERED] += (gap > -3) * share
                continue
            else:
                out[SHOWN] += share
                if a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2] > _SAME_WAY:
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
def _weigh_silhouette(T: Array, rows: Array, view: Images, found: Array, step: float, out: Array) -> None:
    """Compares the scene just inside the silhouette with the scene a step outside."""
    K, points, normals, state, silhouette = view.K, view.points, view.normals, view.state, 0
    for i in range(len(found)):
        if rows[i, KIND] != SILHOUETTE:
            continue
        silhouette += 1
        x, y, z = _triple(T, rows, i, POINT, 1.0)
        a, b, c = _triple(T, rows, i, OUTWARDS, 0.0)
        v, u = _pixel_of(K, x - step / 3 * a, y - step / 3 * b, z - step / 3 * c, state.shape)
        t, s = _pixel_of(K, x + step * a, y + step * b, z + step * c, state.shape)
        if v < 0 or t < 0 or state[v, u] != FREE or abs(points[v, u, 2] - z) > 2.5 * step:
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
    out[OVERHANG] /= max(silhouette, 1)
    out[DROP] /= max(silhouette, 1)
