"""By how much the part is longer or shorter than its model along each of the model's axes.

The unknowns are a small motion, a stretch along each axis, and a bias each of edges and depth. Each residual
is the distance from a contour point to the plane through the camera and the image's edge, under Cauchy's
loss. A weak prior holds all of them near zero. Depth may join in, with point-to-plane distances.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import apply, from_vector, rigid

WIDEST_REACH_MM = 6.0
_REACHES_MM = (WIDEST_REACH_MM, WIDEST_REACH_MM, 5.0, 4.0, 2.5, 1.5, 1.5)
LEAST_ALONG = 0.4
"""The cosine between a plane's normal and a shift, below which the plane does not measure the shift."""
_END = 0.03
"""Of the model's length."""
_PRIOR_MM = 5.0
_POINTS_PER_VOTE = 8
"""Neighbouring points of a contour share their error."""
_DEPTH_REACH_MM = 4.0
_MOTION, _SCALING, _BIASES = slice(0, 6), slice(6, 9), slice(9, 11)


class AxisScaling(NamedTuple):
    mm: Array
    """For each axis, the part's length less the model's."""
    standard_errors: Array
    """From the disagreement between the views."""
    scatter_mm: float
    """The robust standard deviation of the contours round the stretched model."""
    shares: Array
    covariance: Array
    """The even stretch alone, as a share of each axis's length, and its covariance."""


def fit_axis_scaling(
    mesh: Mesh,
    T_world_model: Array,
    projections: Sequence[ProjectedModel],
    reaches_mm: Sequence[float] = _REACHES_MM,
    with_depth: bool = False,
) -> AxisScaling:
    """`projections` are one sensor's, at that pose. Each step pairs model and image within the next reach."""
    centre, size = mesh.bounds.mean(0), np.maximum(np.ptp(mesh.bounds, axis=0), 1e-3)
    radius, unknowns = mesh.diameter / 2, np.zeros(_BIASES.stop)
    measured = [view for view, each in enumerate(projections) if with_depth and each.crop.measured]
    for reach in reaches_mm:
        motion = from_vector(unknowns[_MOTION] / np.repeat([radius, 1], 3))
        scaling = np.diag([*(1 + unknowns[_SCALING] / size), 1])
        A = T_world_model @ rigid(None, centre) @ motion @ scaling @ rigid(None, -centre)
        groups = [projection.match_contours(A, reach) for projection in projections]
        groups += [projections[view].match_depth(A, _DEPTH_REACH_MM + reach) for view in measured]
        points, normals, offsets, bias = map(np.concatenate, zip(*groups, strict=True))
        group = np.repeat(np.arange(len(groups)), [len(rows.points) for rows in groups])
        is_depth = group >= len(projections)
        if is_depth.all():
            return AxisScaling(np.zeros(3), np.full(3, np.inf), np.inf, np.zeros(3), np.eye(3))
        by_bias = bias[:, None] * np.column_stack([~is_depth, is_depth])
        residuals = offsets - (normals * apply(A, points)).sum(1) - by_bias @ unknowns[_BIASES]
        arms, normals = points - centre, normals @ T_world_model[:3, :3]
        jacobian = np.column_stack(
            [np.cross(arms, normals) / radius, normals, normals * arms / size, by_bias]
        )
        scatter = _sigma(residuals[~is_depth])
        scale = np.maximum(reach / 3, np.where(is_depth, _sigma(residuals[is_depth]), scatter))
        weighted = jacobian / (_POINTS_PER_VOTE * (scale**2 + residuals**2))[:, None]
        covariance = np.linalg.inv(weighted.T @ jacobian + np.eye(len(unknowns)) / _PRIOR_MM**2)
        unknowns += covariance @ (weighted.T @ residuals - unknowns / _PRIOR_MM**2)
    gradients = np.array(
        [weighted[group == each].T @ residuals[group == each] for each in range(len(groups))]
    )
    sandwich = (covariance + covariance @ gradients.T @ gradients @ covariance)[_SCALING, _SCALING]
    # A part that is longer in one section only is not stretched evenly, and leaves gaps at its ends.
    ends = np.where(np.abs(arms) > (0.5 - _END) * size, np.sign(arms), 0)
    rest = [
        _shift_along(normals[ends[:, k] > 0, k], residuals[ends[:, k] > 0])
        - _shift_along(normals[ends[:, k] < 0, k], residuals[ends[:, k] < 0])
        for k in range(3)
    ]
    mm = unknowns[_SCALING]
    return AxisScaling(
        mm + rest, np.sqrt(np.diag(sandwich)), scatter, mm / size, sandwich / np.outer(size, size)
    )


def _sigma(residuals: Array) -> float:
    return max(sigma_from_mad(residuals), 1e-3) if len(residuals) else np.inf


def _shift_along(cosines: Array, residuals: Array) -> float:
    """The median shift along an axis, from the planes whose normals have these cosines with it."""
    usable = np.abs(cosines) > LEAST_ALONG
    return float(np.median(residuals[usable] / cosines[usable])) if usable.sum() > _POINTS_PER_VOTE else 0.0
