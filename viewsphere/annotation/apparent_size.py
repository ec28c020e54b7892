"""How large a part appears beside its CAD model, which tells whether the camera poses have the right scale.

The unknowns are the pose, the logarithm of a stretch along each of the model's axes, and for each sensor a
bias of its depth and one of its edges. The residuals are point-to-plane distances as in `refine_pose`,
under Tukey's loss. Weak priors keep what the pictures do not show where it is.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from viewsphere.annotation.pictures import Picture
from viewsphere.annotation.sightings import Constraints, Sighting
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, from_vector, rigid
from viewsphere.search.model import Model

_REACHES_MM = (3.0, 2.0, 1.0, 1.0)
_POINTS_PER_PICTURE = 300
_DEPTH_REACH_MM = 4.0
_MAD_TO_SIGMA, _TUKEY_WIDTH, _LEAST_SPREAD_MM = 1.4826, 4.685, 0.02
_INDEPENDENT_POINTS = 30
"""Neighbours along an outline or on a face err together, so a picture counts as only this many points."""
_PRIOR_SIGMAS = np.repeat([0.1, 5.0, 0.1], 3)
"""Of one step's turn in radians and shift in millimetres, and of the stretch."""
_BIAS_PER_SPREAD = 0.5
_OUTWARD_BIAS_PER_SPREAD = 0.2
"""Glare and rounded corners move all outlines the same way, which looks like a change of size."""
_TURN_AND_SHIFT, _STRETCH = slice(0, 6), slice(6, 9)


@dataclass(frozen=True)
class ApparentSize:
    stretch: Array
    """The logarithm of the part's size over the model's, along each of the model's axes."""
    covariance: Array
    """Of `stretch`, from the errors that are this instance's own."""
    shared: float
    """The standard deviation of a stretch that the sensors cause in all instances alike."""


class _Equations(NamedTuple):
    normal: Array
    gradient: Array
    spread_mm: float


def apparent_size(model: Model, T_world_model: Array, pictures: Sequence[Picture]) -> ApparentSize | None:
    """Starts from a pose that is within a few millimetres. None if no picture shows the model there."""
    sightings = [Sighting(p, model.mesh, model.edges, T_world_model, _POINTS_PER_PICTURE) for p in pictures]
    centring = rigid(None, -model.centre)
    T_world_centred, stretch = T_world_model @ rigid(None, model.centre), np.zeros(3)
    for reach in _REACHES_MM:
        stretched = T_world_centred @ block_diag(np.diag(np.exp(stretch)), 1) @ centring
        by_kind: dict[tuple[str, str], list[Constraints]] = defaultdict(list)
        for sighting in (each for each in sightings if each.in_view):
            sensor = sighting.picture.sensor
            by_kind[sensor, "contour"].append(sighting.on_contours(stretched, reach))
            if sighting.picture.measured:
                by_kind[sensor, "depth"].append(sighting.on_depth(stretched, _DEPTH_REACH_MM + reach))
        kinds = [
            _equations(groups, model, stretched, reach)
            for groups in by_kind.values()
            if sum(len(group.points) for group in groups) > _INDEPENDENT_POINTS
        ]
        if not kinds:
            return None
        covariance = np.linalg.inv(np.diag(_PRIOR_SIGMAS**-2) + sum(kind.normal for kind in kinds))
        from_prior = np.append(np.zeros(6), -stretch) / _PRIOR_SIGMAS**2
        step = covariance @ (from_prior + sum(kind.gradient for kind in kinds))
        T_world_centred, stretch = (
            T_world_centred @ from_vector(step[_TURN_AND_SHIFT]),
            stretch + step[_STRETCH],
        )
    outward_mm = _OUTWARD_BIAS_PER_SPREAD * min(kind.spread_mm for kind in kinds)
    return ApparentSize(stretch, covariance[_STRETCH, _STRETCH], outward_mm / (model.diameter / 3))


def _equations(groups: Sequence[Constraints], model: Model, stretched: Array, reach: float) -> _Equations:
    """Of one sensor's contours or depth, with a group for each picture. Their bias is eliminated."""
    points, normals, offsets, bias = map(np.concatenate, zip(*groups, strict=True))
    residuals = offsets - np.einsum("nk,nk->n", normals, apply(stretched, points))
    arms, normals = points - model.centre, normals @ stretched[:3, :3]
    rows = np.column_stack([np.cross(arms, normals), normals, arms * normals, bias])
    spread = max(_MAD_TO_SIGMA * float(np.median(np.abs(residuals))), _LEAST_SPREAD_MM)
    cutoff = max(_TUKEY_WIDTH * spread, reach - 1)
    counts = np.array([len(group.points) for group in groups])
    independence = np.repeat(np.minimum(_INDEPENDENT_POINTS / np.maximum(counts, 1), 1), counts)
    weights = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2 * independence / spread**2
    sums = (rows.T * weights) @ np.column_stack([rows, residuals])
    sums[-1, -2] += np.mean(bias**2) / (_BIAS_PER_SPREAD * spread) ** 2
    reduced = sums[:-1] - np.outer(sums[:-1, -2], sums[-1]) / sums[-1, -2]
    return _Equations(reduced[:, :-2], reduced[:, -1], spread)
