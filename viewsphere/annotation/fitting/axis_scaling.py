"""By how much a part is longer or shorter than its model along each of the model's axes.

The solver is Gauss-Newton with iteratively reweighted least squares.

- Unknowns: a small rigid motion, a change of length along each axis, and a bias each of edges and of depth.
- Residuals: the distance from each contour point to the plane through the camera and the image's edge, and
  optionally point-to-plane distances in depth, all under Cauchy's loss.
- Prior: a weak Gaussian holds every unknown near zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.fitting.projected_model import PlaneConstraints, ProjectedModel
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import from_vector, rigid

WIDEST_REACH_MM = 6.0
"""The fit starts by seeking edges this far from the contour, so it cannot measure more than that."""
_REACHES_MM = (WIDEST_REACH_MM, WIDEST_REACH_MM, 5.0, 4.0, 2.5, 1.5, 1.5)
"""Each step matches model and image within the next of these distances."""
LEAST_ALONG = 0.4
"""A plane measures a shift only if the cosine between its normal and the shift is above this."""
_END = 0.03
"""Points within this share of the model's length from its extreme belong to that end."""
_PRIOR_MM = 5.0
"""This is the standard deviation of the prior on each unknown."""
_POINTS_PER_VOTE = 8
"""Neighbouring points of a contour share their error, so this many count as one measurement."""
_DEPTH_REACH_MM = 4.0
"""Depth is matched this much farther than edges."""
_MOTION, _SCALING, _BIASES = slice(0, 6), slice(6, 9), slice(9, 11)
"""These are the positions of the unknowns. The rotation is scaled to millimetres at the radius."""
_CAUCHY_SCALES_IN_REACH = 3
"""The scale of Cauchy's loss is at least the reach divided by this, so far matches still pull."""
_LEAST_MM = 1e-3
"""Sizes and standard deviations are kept above this, since they are divided by."""


class AxisScaling(NamedTuple):
    """How a part's size differs from its model's. Each array is for the model's x, y and z."""

    mm: Array
    """The part's length less the model's, in millimetres."""
    standard_errors: Array
    """The standard errors of `mm`, with a sandwich estimate from the disagreement between the views."""
    scatter_mm: float
    """The robust standard deviation of the contour residuals round the scaled model."""
    shares: Array
    """The uniform part of the difference, as a share of each axis's length."""
    covariance: Array
    """The 3×3 covariance of `shares`."""
    A_world_model: Array
    """The affine 4×4 matrix that scales the model and places it."""


def fit_axis_scaling(
    mesh: Mesh,
    T_world_model: Array,
    projections: Sequence[ProjectedModel],
    reaches_mm: Sequence[float] = _REACHES_MM,
    with_depth: bool = False,
) -> AxisScaling:
    """Fits the scaling to one sensor's `projections` at that pose, with a step for each of `reaches_mm`."""
    centre, size = mesh.bounds.mean(0), np.maximum(np.ptp(mesh.bounds, axis=0), _LEAST_MM)
    radius, unknowns = mesh.diameter / 2, np.zeros(_BIASES.stop)
    measured = [view for view, each in enumerate(projections) if with_depth and each.crop.measured]
    for reach in reaches_mm:
        motion = from_vector(unknowns[_MOTION] / np.repeat([radius, 1], 3))
        scaling = np.diag([*(1 + unknowns[_SCALING] / size), 1])
        A = T_world_model @ rigid(None, centre) @ motion @ scaling @ rigid(None, -centre)
        groups = [projection.match_contours(A, reach) for projection in projections]
        groups += [projections[view].match_depth(A, _DEPTH_REACH_MM + reach) for view in measured]
        points, normals, _, bias = matches = PlaneConstraints.joined(groups)
        group = np.repeat(np.arange(len(groups)), [len(rows.points) for rows in groups])
        is_depth = group >= len(projections)
        if is_depth.all():
            return AxisScaling(np.zeros(3), np.full(3, np.inf), np.inf, np.zeros(3), np.eye(3), A)
        by_bias = bias[:, None] * np.column_stack([~is_depth, is_depth])
        residuals = matches.residuals(A) - by_bias @ unknowns[_BIASES]
        arms, normals = points - centre, normals @ T_world_model[:3, :3]
        jacobian = np.column_stack(
            [np.cross(arms, normals) / radius, normals, normals * arms / size, by_bias]
        )
        scatter = _sigma(residuals[~is_depth])
        scale = np.maximum(
            reach / _CAUCHY_SCALES_IN_REACH, np.where(is_depth, _sigma(residuals[is_depth]), scatter)
        )
        weighted = jacobian / (_POINTS_PER_VOTE * (scale**2 + residuals**2))[:, None]
        covariance = np.linalg.inv(weighted.T @ jacobian + np.eye(len(unknowns)) / _PRIOR_MM**2)
        unknowns += covariance @ (weighted.T @ residuals - unknowns / _PRIOR_MM**2)
    gradients = np.array(
        [weighted[group == each].T @ residuals[group == each] for each in range(len(groups))]
    )
    sandwich = (covariance + covariance @ gradients.T @ gradients @ covariance)[_SCALING, _SCALING]
    # A part that is longer in one section only is not scaled evenly, and leaves residuals at its ends.
    ends = np.where(np.abs(arms) > (0.5 - _END) * size, np.sign(arms), 0)
    rest = [
        _shift_along(normals[ends[:, k] > 0, k], residuals[ends[:, k] > 0])
        - _shift_along(normals[ends[:, k] < 0, k], residuals[ends[:, k] < 0])
        for k in range(3)
    ]
    mm = unknowns[_SCALING]
    return AxisScaling(
        mm + rest, np.sqrt(np.diag(sandwich)), scatter, mm / size, sandwich / np.outer(size, size), A
    )


def _sigma(residuals: Array) -> float:
    return max(sigma_from_mad(residuals), _LEAST_MM) if len(residuals) else np.inf


def _shift_along(cosines: Array, residuals: Array) -> float:
    """Returns the median shift along an axis, from the planes whose normals have these cosines with it."""
    usable = np.abs(cosines) > LEAST_ALONG
    return float(np.median(residuals[usable] / cosines[usable])) if usable.sum() > _POINTS_PER_VOTE else 0.0
