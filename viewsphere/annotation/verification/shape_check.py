"""Whether the part on the table has the shape of its model, and if not, where it differs.

The fit is robust, so it follows the larger share of a model and passes over a side that is in the wrong
place. Two tests look for that: whether a model scaled along its axes fits the contours better, and whether
view after view shows one region shifted by the same distance. Their limits are multiples of the robust
standard deviation of the sensor's own residuals, here called its scatter.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.findings import UNCONFIRMED
from viewsphere.annotation.fitting.axis_scaling import (
    LEAST_ALONG,
    WIDEST_REACH_MM,
    AxisScaling,
    fit_axis_scaling,
)
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.annotation.verification.shape_residuals import (
    REACH_MM,
    ShapeResiduals,
    contour_residuals,
    depth_residuals,
)
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.registration.search.model import Model

DIFFERS = f"{UNCONFIRMED}: the part differs from its model"
"""The flag starts with these words."""
_MOST_VIEWS, _POINTS = 12, 600
"""The check uses at most this many views of each sensor, with this many points sampled for each."""
_GRIDS = (3, 6)
"""The model's box is cut into this many regions per side: large for a whole side, small for a feature."""
_LEAST_MM = 1.4
"""Parts are moulded and printed to about a millimetre, so less than this is no difference."""
_SCALING_SCATTERS, _STANDARD_ERRORS = 5.0, 3.0
"""A difference in length must exceed this many scatters plus this many standard errors."""
_INLIER_SCATTERS, _GAIN_STANDARD_ERRORS = 2.0, 2.0
"""An edge within this many scatters is on the model. A scaling must gain such edges by a paired t-test."""
_EDGE_SCATTERS, _DEPTH_SCATTERS = 6.0, 3.0
"""A region's shift must exceed this many scatters. Real sensors repeat errors of several times their scatter
in every view, and edges do so most of all.
"""
_LEAST_EDGE_SCATTER_PX = 0.15
"""Edges are never taken to be more precise than this."""
_NOISIEST_DEPTH_MM = 1.5
"""Depth that scatters more also loses whole rims and handles, in every view alike, so it is not used."""
_LEAST_VIEWS = 3
"""Fewer views cannot tell a shifted surface from a shadow or a neighbour."""
_LEAST_EDGE_ROWS, _LEAST_DEPTH_ROWS = 4, 18
"""A view needs this many residuals in a region to vote. Depth rounds off under 1.5% of a silhouette."""
_FOR, _AGAINST = 0.6, 0.2
"""The first share of a region's views must show the shift. For each that does, the second may deny it."""
_ONE_IN_VIEWS, _ONE_IN_ROWS = 4, 5
"""A shift must show in one of four views, and in one of five of its region's residuals."""
_LARGE_SHIFT_MM = 4
"""The flag names the shift with most residuals times size, where sizes beyond this count the same."""


class _Shift(NamedTuple):
    """A region of the model, and how far from it the part's surface lies along one of the model's axes."""

    point: Array
    axis: int
    mm: float
    rows: int
    """This many residuals show the shift."""
    views: int
    """They come from this many views."""
    is_missing: bool
    """Whether depth sees right through the model there."""


def shape_flags(model: Model, T_world_model: Array, crops: Sequence[ViewCrop]) -> list[str]:
    """Returns a flag that says where a fitted model differs from the part in the views, if it does."""
    length_errors, shifts = np.zeros(3), list[_Shift]()
    for sensor in sorted({crop.sensor for crop in crops}):
        own = subsample([crop for crop in crops if crop.sensor == sensor], _MOST_VIEWS)
        # The slack keeps the contours of a model that is too tall, which lie inside the table.
        projections = [
            ProjectedModel(each, model.mesh, model.edges, T_world_model, _POINTS, REACH_MM) for each in own
        ]
        if len(projections := [each for each in projections if each.in_view]) < _LEAST_VIEWS:
            continue
        scaling = fit_axis_scaling(model.mesh, T_world_model, projections)
        limits = _SCALING_SCATTERS * scaling.scatter_mm + _STANDARD_ERRORS * scaling.standard_errors
        # A limit beyond the fit's reach means that it followed chance edges.
        is_clear = (np.abs(scaling.mm) > np.maximum(limits, _LEAST_MM)) & (limits < WIDEST_REACH_MM)
        if is_clear.any() and _explains_more_edges(scaling, T_world_model, projections):
            length_errors = np.where(is_clear, scaling.mm, length_errors)
        edges = contour_residuals(model.mesh, T_world_model, projections)
        scatter = max(scaling.scatter_mm, _LEAST_EDGE_SCATTER_PX * projections[0].mm_per_px)
        shifts += _shifts(model.mesh, edges, _EDGE_SCATTERS * scatter, is_depth=False)
        if measured := [each for each in projections if each.crop.measured]:
            depth = depth_residuals(T_world_model, measured)
            scatter = sigma_from_mad(depth.residuals) if len(depth.residuals) else np.inf
            if scatter < _NOISIEST_DEPTH_MM:
                shifts += _shifts(model.mesh, depth, _DEPTH_SCATTERS * scatter, is_depth=True)
    clauses = [
        f"it is {abs(mm):.1f} mm {'longer' if mm > 0 else 'shorter'} along the model's {name}"
        for name, mm in zip("xyz", length_errors, strict=True)
        if mm
    ]
    if large := [shift for shift in shifts if abs(shift.mm) >= _LEAST_MM]:
        clauses.append(
            _in_words(model.mesh, max(large, key=lambda each: each.rows * min(abs(each.mm), _LARGE_SHIFT_MM)))
        )
    advice = "Correct the model, or check the pose and accept it"
    return [f"{DIFFERS}: {'; '.join(clauses)}. {advice}"] if clauses else []


def _explains_more_edges(
    scaling: AxisScaling, T_world_model: Array, projections: Sequence[ProjectedModel]
) -> bool:
    """Tells whether view after view has more edges on the scaled model than on the model as it is.

    An end that hardly shows, as where a part meets its shadow, lets the scaling follow other edges.
    """
    tolerance = _INLIER_SCATTERS * scaling.scatter_mm

    def inliers(projection: ProjectedModel, A: Array) -> int:
        return int(
            np.count_nonzero(np.abs(projection.match_contours(A, 2 * tolerance).residuals(A)) < tolerance)
        )

    gains = np.array(
        [inliers(each, scaling.A_world_model) - inliers(each, T_world_model) for each in projections]
    )
    return bool(gains.mean() > _GAIN_STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


def _in_words(mesh: Mesh, shift: _Shift) -> str:
    offset, half = shift.point - mesh.bounds.mean(0), np.ptp(mesh.bounds, axis=0) / 2
    sides = [f"{'-+'[int(offset[k] > 0)]}{'xyz'[k]}" for k in range(3) if abs(offset[k]) > half[k] / 2]
    where = f"on the model's {' '.join(sides)} side" if sides else "in the model's middle"
    where += f", at ({', '.join(f'{value:.0f}' for value in offset.round() + 0.0)}) mm from its centre,"
    if shift.is_missing:
        return f"{where} the part has nothing within {REACH_MM:.0f} mm"
    towards = f"{'-+'[int(shift.mm > 0)]}{'xyz'[shift.axis]}"
    return f"{where} the part's surface lies {abs(shift.mm):.1f} mm further towards {towards}"


def _shifts(mesh: Mesh, rows: ShapeResiduals, least_mm: float, is_depth: bool) -> Iterator[_Shift]:
    """Yields the regions whose residuals exceed `least_mm` and agree on one shift."""
    (low, high), least_views = mesh.bounds, max(_LEAST_VIEWS, len(np.unique(rows.view)) // _ONE_IN_VIEWS)
    for grid, axis in product(_GRIDS, range(3)):
        cells = ((rows.points - low) / np.maximum(high - low, 1e-6) * grid).astype(int).clip(0, grid - 1)
        along = rows.normals[:, axis]
        # The two faces of a thin wall are regions of their own.
        keys = 2 * (cells @ [grid * grid, grid, 1]) + (is_depth & (along > 0))
        usable = np.abs(along) > LEAST_ALONG
        off = np.bincount(keys, usable & (np.abs(rows.residuals) > least_mm))
        for key in np.flatnonzero(
            off >= np.maximum(np.bincount(keys, usable) / _ONE_IN_ROWS, 2 * _LEAST_EDGE_ROWS)
        ):
            region = ShapeResiduals(*(column[usable & (keys == key)] for column in rows))
            if (shift := _agreed_shift(region, axis, least_mm, is_depth)) and shift.views >= least_views:
                yield shift


def _agreed_shift(rows: ShapeResiduals, axis: int, least_mm: float, is_depth: bool) -> _Shift | None:
    """Returns a region's shift along an axis, if its views agree on one.

    A residual is for the shift if it is within a third of it, and against it if it is under half of it.
    """
    along = rows.normals[:, axis]
    mm = float(np.nanmedian(rows.residuals / along))
    expected = mm * along
    if np.median(np.abs(expected)) < least_mm:
        return None
    # Past a missing feature, depth sees whatever lies behind it, at another distance in each view.
    is_inwards = is_depth and expected[0] < 0
    shifted = (
        rows.residuals < -least_mm if is_inwards else np.abs(rows.residuals - expected) < np.abs(expected) / 3
    )
    in_place = np.abs(rows.residuals) < np.minimum(np.abs(expected), REACH_MM) / 2
    counts = np.bincount(rows.view)
    speaks = counts >= (_LEAST_DEPTH_ROWS if is_depth else _LEAST_EDGE_ROWS)
    views_for, views_against = (
        int(np.count_nonzero(speaks & (np.bincount(rows.view, votes) > counts / 2)))
        for votes in (shifted, in_place)
    )
    if not views_for or views_for < _FOR * speaks.sum() or views_against > _AGAINST * views_for:
        return None
    is_missing = bool(is_inwards and abs(mm) > REACH_MM)
    return _Shift(rows.points[shifted].mean(0), axis, mm, int(shifted.sum()), views_for, is_missing)
