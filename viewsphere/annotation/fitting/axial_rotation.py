"""The rotation of a nearly round model about its axis, found by scanning all angles against image edges.

Only the mesh's edges that do not run round the axis take part: those of holes, pins and knurls. At each
angle, those that would show as a crease or an outline are projected, and score by how much stronger the
image's gradient is on them than beside them. Smooth shading therefore scores nothing.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import ViewCrop, far_where_empty
from viewsphere.arrays import Array
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.contours import Edges, linear_light
from viewsphere.geometry.interpolation import bilinear
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import invert, turn
from viewsphere.io.images import size_of
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Axis

_STEPS, _WIDEST_PX = 360, 260
"""In an image of this width, one step of the scan moves no point by more than the width of an edge."""
_LEAST_LEAN = 0.2
"""A feature's face leans round the axis by an angle with at least this sine. A circle's facets lean less."""
_CREASE_POINTS, _SMOOTH_POINTS = 1000, 6000
"""Few of the edges of a smooth surface are on its outline at any time, so it takes more points."""
_CLEAR_CONTRAST = 0.03
"""This contrast in the square root of linear light, about eight grey levels, scores half the most."""
_SIDE_PX = 4.0
"""The gradient beside an edge is sampled up to this far from it."""
_LEAST_WIDTH_PX = 16
"""A model that appears smaller than this shows no details."""
_WIDTHS_PER_MARGIN = 8
"""The window gets a margin of its width divided by this, for features that turn out of it."""


def ranked_axial_rotations(
    model: Model, T_world_model: Array, axis: Axis, crops: Sequence[ViewCrop]
) -> Array:
    """Returns the pose after each turn about an axis of the model, in steps of a degree, the best first."""
    turns = np.array([turn(axis.axis, 360 * step / _STEPS, axis.offset) for step in range(_STEPS)])
    poses, scores = T_world_model @ turns, np.zeros(_STEPS)
    points = _feature_points(model.edges, axis)
    for crop in crops:
        T = crop.T_camera_world @ T_world_model
        left, top, right, bottom = projected_window(model.mesh, T, crop.K, (0, 0, *size_of(crop.rgb)))
        if min(right - left, bottom - top) < _LEAST_WIDTH_PX:
            continue
        margin = (right - left) // _WIDTHS_PER_MARGIN
        left, top = max(left - margin, 0), max(top - margin, 0)
        grey = linear_light(crop.rgb[top : bottom + margin, left : right + margin]).mean(2)
        scale = min(1.0, _WIDEST_PX / max(grey.shape))
        grey = np.sqrt(cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        K = windowed(crop.K, left, top, scale)
        # The body hides the same at every angle, so it is drawn once.
        depth = render([(model.mesh, T)], K, size_of(grey)).depth
        farthest = cv2.dilate(far_where_empty(depth), np.ones((3, 3)))
        in_camera = crop.T_camera_world @ poses
        eyes = np.ascontiguousarray(invert(in_camera)[:, :3, 3])
        _add_scores(K @ in_camera[:, :3], eyes, *points, grey, farthest + depth.max() / K[0, 0], scores)
    return poses[np.argsort(-scores, kind="stable")]


def _feature_points(edges: Edges, axis: Axis) -> tuple[Array, Array, Array, Array]:
    """Samples points along the edges of the features.

    Returns their positions, their tangents scaled to the length that each stands for, the planes of the two
    faces that meet there, and whether the edge is a crease.
    """
    planes, spans = edges.planes.reshape(2, -1, 4), edges.ends[:, 1] - edges.ends[:, 0]
    round_axis = unit(np.cross(axis.axis, edges.ends.mean(1) - axis.offset))
    leans = np.abs((planes[..., :3] * round_axis).sum(2)).max(0) > _LEAST_LEAN
    parts = []
    for kind, count in ((edges.creases, _CREASE_POINTS), (~edges.creases, _SMOOTH_POINTS)):
        lengths = np.linalg.norm(spans, axis=1) * (leans & kind)
        totals = np.cumsum(lengths)
        places = (np.arange(count if lengths.any() else 0) + 0.5) / count * lengths.sum()
        edge = np.searchsorted(totals, places)
        points = edges.ends[edge, 1] - ((totals[edge] - places) / lengths[edge])[:, None] * spans[edge]
        tangents = unit(spans[edge]) * lengths.sum() / count
        parts.append((points, tangents, planes[:, edge].transpose(1, 0, 2), edges.creases[edge]))
    points, tangents, both, creases = (
        np.ascontiguousarray(np.concatenate(each)) for each in zip(*parts, strict=True)
    )
    return points, tangents, both, creases


@kernel
def _add_scores(
    projections: Array,
    eyes: Array,
    points: Array,
    tangents: Array,
    planes: Array,
    creases: Array,
    grey: Array,
    hidden_beyond: Array,
    scores: Array,
) -> None:
    """Adds one view's score to `scores`, for each angle's 3×4 projection and camera position."""
    height, width = grey.shape
    for h in range(len(projections)):
        P, ex, ey, ez = projections[h], eyes[h, 0], eyes[h, 1], eyes[h, 2]
        for i in range(len(points)):
            a = planes[i, 0, 0] * ex + planes[i, 0, 1] * ey + planes[i, 0, 2] * ez + planes[i, 0, 3] > 0
            b = planes[i, 1, 0] * ex + planes[i, 1, 1] * ey + planes[i, 1, 2] * ez + planes[i, 1, 3] > 0
            if a == b and not (a and creases[i]):
                continue
            x, y, z = moved(P, points[i, 0], points[i, 1], points[i, 2], 1.0)
            u, v = x / z, y / z
            if not (_SIDE_PX < u < width - 1 - _SIDE_PX and _SIDE_PX < v < height - 1 - _SIDE_PX):
                continue
            if z > hidden_beyond[int(v + 0.5), int(u + 0.5)]:
                continue
            dx, dy, dz = moved(P, tangents[i, 0], tangents[i, 1], tangents[i, 2], 0.0)
            du, dv = (dx - u * dz) / z, (dy - v * dz) / z
            length = math.hypot(du, dv) + 1e-9
            nu, nv = -dv / length, du / length
            beside = _change(grey, u, v, nu, nv, _SIDE_PX - 1) + _change(grey, u, v, nu, nv, 1 - _SIDE_PX)
            scores[h] += length * (_change(grey, u, v, nu, nv, 0.0) - beside / 2)


@kernel
def _change(grey: Array, u: float, v: float, nu: float, nv: float, at: float) -> float:
    """Returns the contrast across two pixels, from 0 to 1, at `at` pixels along the direction (nu, nv)."""
    ahead = bilinear(grey, u + (at + 1) * nu, v + (at + 1) * nv)
    behind = bilinear(grey, u + (at - 1) * nu, v + (at - 1) * nv)
    contrast = abs(ahead - behind)
    return contrast / (contrast + _CLEAR_CONTRAST)
