"""By how much the part is longer or shorter than its model along each of the model's axes.

The unknowns are a small motion, a stretch along each axis, and a bias of the edges. Each residual is the
distance from a contour point to the plane through the camera and the image's edge, under Cauchy's loss.
A weak prior holds all of them near zero. Depth is left out, since its bias would pass for a change of size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.sightings import Sighting
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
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
MAD_TO_SIGMA = 1.4826


class Stretch(NamedTuple):
    mm: Array
    """For each axis, the part's length less the model's."""
    standard_errors: Array
    """From the disagreement between the views."""
    scatter_mm: float
    """The robust standard deviation of the contours round the stretched model."""


def fit_stretch(mesh: Mesh, T_world_model: Array, sightings: Sequence[Sighting]) -> Stretch:
    """`sightings` are one sensor's, at that pose."""
    centre, size = mesh.bounds.mean(0), np.maximum(np.ptp(mesh.bounds, axis=0), 1e-3)
    radius, unknowns = mesh.diameter / 2, np.zeros(10)
    for reach in _REACHES_MM:
        motion = from_vector(unknowns[:6] / np.repeat([radius, 1], 3))
        scaling = np.diag([*(1 + unknowns[6:9] / size), 1])
        A = T_world_model @ rigid(None, centre) @ motion @ scaling @ rigid(None, -centre)
        each = [sighting.on_contours(A, reach) for sighting in sightings]
        points, normals, offsets, bias = map(np.concatenate, zip(*each, strict=True))
        if not len(points):
            return Stretch(np.zeros(3), np.full(3, np.inf), np.inf)
        gaps = offsets - (normals * apply(A, points)).sum(1) - bias * unknowns[9]
        arms, normals = points - centre, normals @ T_world_model[:3, :3]
        jacobian = np.column_stack([np.cross(arms, normals) / radius, normals, normals * arms / size, bias])
        scatter = max(MAD_TO_SIGMA * float(np.median(np.abs(gaps))), 1e-3)
        scale = max(reach / 3, scatter)
        weighted = jacobian / (_POINTS_PER_VOTE * (scale**2 + gaps**2))[:, None]
        covariance = np.linalg.inv(weighted.T @ jacobian + np.eye(10) / _PRIOR_MM**2)
        unknowns += covariance @ (weighted.T @ gaps - unknowns / _PRIOR_MM**2)
    views = np.repeat(np.arange(len(each)), [len(rows.points) for rows in each])
    pulls = np.array([weighted[views == view].T @ gaps[views == view] for view in range(len(each))])
    variances = np.diag(covariance + covariance @ pulls.T @ pulls @ covariance)
    # A part that is longer in one section only is not stretched evenly, and leaves gaps at its ends.
    ends = np.where(np.abs(arms) > (0.5 - _END) * size, np.sign(arms), 0)
    rest = [
        _shift_along(normals[ends[:, k] > 0, k], gaps[ends[:, k] > 0])
        - _shift_along(normals[ends[:, k] < 0, k], gaps[ends[:, k] < 0])
        for k in range(3)
    ]
    return Stretch(unknowns[6:9] + rest, np.sqrt(variances[6:9]), scatter)


def _shift_along(cosines: Array, gaps: Array) -> float:
    """The median shift along an axis, from the planes whose normals have these cosines with it."""
    usable = np.abs(cosines) > LEAST_ALONG
    return float(np.median(gaps[usable] / cosines[usable])) if usable.sum() > _POINTS_PER_VOTE else 0.0
