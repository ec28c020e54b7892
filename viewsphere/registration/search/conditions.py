"""Estimating the conditions of a recording from its best instances.

The conditions are each view's offsets, each sensor's noise, and the plane of the table. Knowing them tightens
the tolerances, and so separates right poses from look-alikes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.organised import dot
from viewsphere.geometry.transforms import apply, invert
from viewsphere.registration.search.correspondences import residuals
from viewsphere.registration.search.explanation import (
    EDGE_TOLERANCE_PX,
    WIDEST_TOLERANCE,
    Explanation,
    nearest_depth,
)
from viewsphere.registration.search.hypotheses import FINEST
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import FREE, LEAST_NORMAL_COSINE, ViewMaps

Placed = Sequence[tuple[Model, Array]]
_TOUCHING = 0.005
"""An instance touches a plane if the gap is below this share of the distance."""
_MOST_BELOW = 0.1
"""At most this share of what is seen round the instances lies below a table. Some may stand at its edge."""
_TIGHTEST_TOLERANCE, _TIGHTEST_EDGE_PX = 0.002, 1.5
"""The least tolerances, as a share of the distance and in pixels. Sampling errs by a third of these."""
_IN_MEDIANS = 4.0
"""A tolerance is this many median absolute residuals, or 2.7 standard deviations of normal noise."""
_OTHER_DIRECTION = np.cos(np.radians(25))
"""Views within 25° of each other share their errors, and would agree too well."""
_LEAST_PAIRS = 100
"""A tolerance is estimated only from more residuals than this."""
_LARGEST_SHIFT = 0.035
"""The largest sideways error of a view, as a share of the distance: 2°, or a few frames' shake."""
_MOST_INSTANCES, _CLEAR_GAIN = 4, 0.15
"""A view is moved if that raises the mean score of this many best instances by this much."""
_SHIFT_STEPS, _SHIFT_POINTS = 15, 100
"""The side of the grid of shifts that are tried, and the surface points by which each is scored."""
_ALTERNATIONS = 3
"""The views' offsets and the instances' poses are fitted in turn, this many times."""
_ICP_POINTS = 200
"""The surface points in each view with which those poses are fitted."""
_COMPARED_PIXELS = 3000
"""About this many pixels of a view are compared with the next view."""
_ZERO_SHIFT_WEIGHT = 10
"""The prior that a view has no offset weighs as much as this many correspondences."""
_SURROUNDINGS = 0.75
"""What lies within this many diameters of an instance's centre, along the plane, is round it."""
_BELOW = 3
"""A point is clearly below a plane at this many times the touching distance."""
_CUT_COST = 2
"""An instance that a plane cuts cancels this many that it carries."""


def learn_conditions(placed: Placed, start: Explanation, planes: Sequence[Array]) -> Explanation:
    """Returns `start` with the views' offsets, the sensors' tolerances and the table estimated.

    `placed` are poses that are likely to be right, and `planes` the candidates for the table.
    """
    if not placed:
        return start
    views = list(start.views)
    if len(views) > 2:
        views = [_repositioned(view, placed[:_MOST_INSTANCES]) for view in views]
    for _ in range(_ALTERNATIONS):
        views = [_shifted(view, placed) for view in views]
        shifted = replace(start, views=views)
        placed = [(model, shifted.refine(model, T[None], _ICP_POINTS, FINEST[:2])[0]) for model, T in placed]
    depth_gaps, edge_gaps = zip(
        *([rows[:, -1] for rows in _residuals(view, placed)] for view in views), strict=True
    )
    for sensor in set(start.sensors):
        own = [index for index, name in enumerate(start.sensors) if name == sensor]
        # A look-alike's own residuals would excuse it. How well the views agree does not depend on any pose.
        agreement = _tolerance(_disagreements([views[i] for i in own]), _TIGHTEST_TOLERANCE, WIDEST_TOLERANCE)
        depth = _tolerance([depth_gaps[i] for i in own], _TIGHTEST_TOLERANCE, agreement)
        edges = _tolerance([edge_gaps[i] for i in own], _TIGHTEST_EDGE_PX, EDGE_TOLERANCE_PX)
        for index in own:
            nearest = nearest_depth(views[index].points, depth)
            views[index] = views[index]._replace(tolerance=depth, edge_tolerance=edges, nearest=nearest)
    distance = np.median([apply(v.T_camera_world @ T, model.centre)[2] for v in views for model, T in placed])
    return replace(
        start, views=views, table=_table(placed, planes, views[0], _TOUCHING * distance), measured=True
    )


def _tolerance(residuals: list[Array], least: float, most: float) -> float:
    """Returns a robust bound on the residuals, between `least` and `most`. Too few residuals give `most`."""
    pooled = np.abs(np.concatenate([np.zeros(0), *residuals]))
    return (
        float(np.clip(_IN_MEDIANS * np.median(pooled), least, most)) if len(pooled) > _LEAST_PAIRS else most
    )


def _disagreements(views: Sequence[ViewMaps]) -> list[Array]:
    """Returns the gaps between consecutive views from different directions, as shares of the distance."""
    gaps = []
    for view, other in pairwise(views):
        if view.T_camera_world[2, :3] @ other.T_camera_world[2, :3] > _OTHER_DIRECTION:
            continue
        pixels = np.flatnonzero((view.state == FREE) & (view.points[..., 2] > 0))
        pixels = pixels[:: len(pixels) // _COMPARED_PIXELS + 1]
        T, (height, width) = other.T_camera_world @ invert(view.T_camera_world), other.state.shape
        points, normals = (
            apply(T, view.points.reshape(-1, 3)[pixels]),
            view.normals.reshape(-1, 3)[pixels] @ T[:3, :3].T,
        )
        u, v = (
            np.rint(project_pinhole(other.K, np.maximum(points, [-np.inf, -np.inf, 1])))
            .clip(0, (width - 1, height - 1))
            .astype(int)
            .T
        )
        offsets = (other.points[v, u] - points) / points[:, 2:]
        same = (np.linalg.norm(offsets, axis=1) < 2 * WIDEST_TOLERANCE) & (
            dot(other.normals[v, u], normals) > LEAST_NORMAL_COSINE
        )
        gaps.append(dot(offsets, normals)[same])
    return gaps


def _residuals(view: ViewMaps, placed: Placed) -> tuple[Array, Array]:
    """Returns the residuals of all instances in one view, in depth and at the outline."""
    each = [
        residuals(
            model.viewpoints, np.ascontiguousarray(T), view, 2 * WIDEST_TOLERANCE, 2 * EDGE_TOLERANCE_PX
        )
        for model, T in placed
    ]
    return np.vstack([depth for depth, _ in each]), np.vstack([edges for _, edges in each])


def _repositioned(view: ViewMaps, placed: Placed) -> ViewMaps:
    """Moves a view sideways if its instances all lie beyond the reach of `_shifted`.

    That happens to a hand-held camera with a rolling shutter, or with its markers far from the objects.
    """
    steps = np.linspace(-_LARGEST_SHIFT, _LARGEST_SHIFT, _SHIFT_STEPS)
    shifts = np.tile(np.eye(4), (len(steps) ** 2, 1, 1))
    shifts[:, :2, 3] = np.reshape(np.meshgrid(steps, steps), (2, -1)).T * _distance(view, placed)
    alone, in_world = Explanation([view], [""]), invert(view.T_camera_world) @ shifts @ view.T_camera_world
    scores = np.mean([alone.score(model, in_world @ T, _SHIFT_POINTS) for model, T in placed], axis=0)
    if scores.max() < max(scores[len(shifts) // 2], 0) + _CLEAR_GAIN:
        return view
    return view._replace(T_camera_world=shifts[scores.argmax()] @ view.T_camera_world)


def _distance(view: ViewMaps, placed: Placed) -> float:
    """Returns the median depth of the instances in a view, in millimetres."""
    return float(np.median([apply(view.T_camera_world @ T, model.centre)[2] for model, T in placed]))


def _shifted(view: ViewMaps, placed: Placed) -> ViewMaps:
    """Fits a view's offsets in depth and in the image.

    A camera pose's error moves all instances alike, and so does depth that is out of register.
    """
    on_depth, on_edges = _residuals(view, placed)
    depth_shift = view.depth_shift + _distance(view, placed) * _common_shift(on_depth, WIDEST_TOLERANCE)
    edge_K = view.edge_K.copy()
    edge_K[:2, 2] += _common_shift(on_edges, EDGE_TOLERANCE_PX)
    return view._replace(depth_shift=depth_shift, edge_K=edge_K)


def _common_shift(rows: Array, scale: float) -> Array:
    """Fits one shift to rows of a direction and a residual along it, by robust least squares.

    The unknown is the shift. The weights are those of the Geman-McClure loss with this `scale`, and a prior
    draws the shift towards zero, so that few rows move it little.
    """
    directions, gaps = rows[:, :-1], rows[:, -1]
    weighted = directions.T / (1 + (gaps / scale) ** 2) ** 2
    return np.linalg.solve(
        weighted @ directions + _ZERO_SHIFT_WEIGHT * np.eye(len(weighted)), weighted @ gaps
    )


def _table(placed: Placed, planes: Sequence[Array], view: ViewMaps, touching: float) -> Array | None:
    """Returns the plane that carries most instances and cuts fewest, if any does.

    The tops of things that carry others make a plane too. But a table is solid: nothing is seen below it.
    """
    table, most = None, 0.0
    for plane in planes:
        lifts = np.hstack([model.solid.stance(T[None], plane)[0] for model, T in placed])
        support = (np.abs(lifts) < touching).sum() - _CUT_COST * (lifts < -_BELOW * touching).sum()
        if support > most and _is_solid(plane, placed, view, touching):
            table, most = plane, support
    return table


def _is_solid(plane: Array, placed: Placed, view: ViewMaps, touching: float) -> bool:
    """Tells whether hardly anything around the instances is seen below a plane."""
    points = view.points[::2, ::2].reshape(-1, 3)
    seen = apply(invert(view.T_camera_world), points.compress(points[:, 2] > 0, 0))
    along = scipy.linalg.null_space(plane[None, :3])
    (x, y), near = along.T @ seen.T, np.zeros(len(seen), bool)
    for model, T in placed:
        u, v = apply(T, model.centre) @ along
        near |= (x - u) ** 2 + (y - v) ** 2 < (_SURROUNDINGS * model.diameter) ** 2
    return (near & (seen @ plane[:3] + plane[3] < -_BELOW * touching)).sum() <= _MOST_BELOW * near.sum()
