"""Turning a fitted pose by a symmetry of the model's body, so that its holes, notches and pins fit too.

The search cannot tell such poses apart, since it scores a whole model. Here two poses are compared only
where they differ: in the contours that one has and the other lacks, and in the depth that they predict.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.axial_rotation import ranked_axial_rotations
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.annotation.verification.depth_comparison import depth_votes
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model

CLEAR_LEAD = 3.0
"""In standard deviations of the votes."""
_HOPELESS = -2 * CLEAR_LEAD
_MOST_VIEWS, _CONTOUR_POINTS = 10, 700
_MOST_PEAKS, _MOST_REFITS = 3, 3
_DISTINCT_DEGREES = 8.0
"""Closer angles are one answer, which the fit then improves."""
_VOTE_PX = 4.0
"""Blur ties the points of a contour together over this length, so it casts one vote."""
_SEEN_OR_NOT = 0.15, 0.5
"""Of the rate at which shared contours are found. A feature found less often than the first is absent, and
one found more often than the second is there. Between them it may be either, and gives no lead alone."""


@dataclass(frozen=True, eq=False)
class Disambiguation:
    T_world_model: Array
    lead: float
    """Over the pose that was given, in standard deviations."""
    rival: Array | None
    """A pose that fits about as well, and that no symmetry of the model makes the same."""


def disambiguate(
    model: Model, fit: Fit, crops: Sequence[ViewCrop], known: Explanation
) -> Disambiguation | None:
    """The best of the poses in which the model's body lies as in `fit`. None if they are all the same."""
    if not len(model.rough_symmetries) and model.rough_axis is None:
        return None
    crops = subsample(crops, _MOST_VIEWS)
    tolerance_px = max(1.0, 1.5 * (fit.contour_residual_px or 0))

    def seen(T: Array) -> _ContourEvidence:
        return _ContourEvidence(model, T, crops, known, tolerance_px)

    given = seen(fit.T_world_model)
    others = [seen(T) for T in _near_symmetric_poses(model, fit.T_world_model, crops)]
    leads = np.array([other.lead_over(given) for other in others])
    # A turn about the axis leaves the body where it was fitted. Others may leave it a little off.
    for index in np.argsort(-leads)[: _MOST_REFITS if len(model.rough_symmetries) else 0]:
        if leads[index] > _HOPELESS:
            others[index] = seen(refine_pose(model, others[index].T, crops).T_world_model)
    # The scan of angles weighs faint edges more finely than the votes do, so a tie goes to its favourite.
    best, margin = (given, 0.0) if model.rough_axis is None else (others[0], CLEAR_LEAD / 2)
    for other in [given, *(others[index] for index in np.argsort(-leads))]:
        best = other if other is not best and other.lead_over(best) > margin else best
    rivals = (
        other.T
        for other in [given, *others]
        if not model.is_same_pose(best.T, other.T) and best.lead_over(other) < CLEAR_LEAD
    )
    return Disambiguation(best.T, best.lead_over(given), next(rivals, None))


def _near_symmetric_poses(model: Model, T_world_model: Array, crops: Sequence[ViewCrop]) -> list[Array]:
    """The poses that are worth a close look."""
    poses = list(T_world_model @ model.rough_symmetries)
    if (axis := model.rough_axis) is None:
        return poses
    # Where any angle is right, none is a rival to the best.
    most, found = 1 if model.symmetries.symmetries_continuous else _MOST_PEAKS, []
    # A half turn that the body alone has is one of a ring of them, so it gets a scan of its own.
    for start in [T_world_model, *poses]:
        peaks: list[Array] = []
        for T in ranked_axial_rotations(model, start, axis, crops):
            if len(peaks) < most and all(_is_distinct_rotation(model, T, peak) for peak in peaks):
                peaks.append(T)
        found += peaks
    return found


def _is_distinct_rotation(model: Model, first: Array, second: Array) -> bool:
    equals = second @ model.symmetries.transforms()
    cosines = (np.einsum("ij,nij->n", first[:3, :3], equals[:, :3, :3]) - 1) / 2
    # The teeth of a gear lie closer together than the usual limit.
    return bool(cosines.max() < np.cos(np.radians(min(_DISTINCT_DEGREES, 120 / len(equals)))))


class _ContourEvidence:
    """For each picture, the pixels of a pose's visible contours, and those at which an edge is found."""

    def __init__(
        self, model: Model, T: Array, crops: Sequence[ViewCrop], known: Explanation, tolerance_px: float
    ) -> None:
        self.model, self.T, self.known, self.tolerance_px = model, T, known, tolerance_px
        self.pixels: list[tuple[Array, Array]] = []
        for crop in crops:
            projection = ProjectedModel(crop, model.mesh, model.edges, T, _CONTOUR_POINTS)
            if not projection.in_view:
                self.pixels.append((np.empty((0, 2)), np.empty((0, 2))))
                continue
            tolerance = tolerance_px * projection.mm_per_px
            rows = projection.match_contours(T, 2 * tolerance)
            found = np.abs(rows.offsets - (rows.normals * apply(T, rows.points)).sum(1)) < tolerance
            T_camera_model = crop.T_camera_world @ T
            drawn, hit = (
                project_pinhole(crop.K, apply(T_camera_model, points))
                for points in (projection.contour, rows.points[found])
            )
            self.pixels.append((drawn, hit))

    def _votes(self, other: "_ContourEvidence") -> Array:
        """The votes cast and found by the contours that `other` lacks, and then by all contours."""
        votes = np.zeros(4)
        for (drawn, hit), (theirs, _) in zip(self.pixels, other.pixels, strict=True):
            if len(drawn) < 2:
                continue
            tree = scipy.spatial.KDTree(theirs)
            length = len(np.unique(np.floor(drawn / _VOTE_PX) @ [1, 1e5]))
            apart = 2 * self.tolerance_px + _VOTE_PX * length / len(drawn) / 2
            own = [np.count_nonzero(tree.query(pixels)[0] > apart) for pixels in (drawn, hit)]
            votes += np.array([*own, len(drawn), len(hit)]) * length / len(drawn)
        return votes

    def lead_over(self, other: "_ContourEvidence") -> float:
        """By how many standard deviations contours and depth favour this pose; negative if the other."""
        ours, theirs = self._votes(other), other._votes(self)
        cast, found, all_cast, all_found = ours + theirs
        usual = (all_found - found) / max(all_cast - cast, 1)
        gains = [ours[1] - theirs[1] - rate * usual * (ours[0] - theirs[0]) for rate in _SEEN_OR_NOT]
        rate = np.clip(found / max(cast, 1), 0.1, 0.5)
        wins, losses = depth_votes(self.model, self.T, other.T, self.known)
        gain = np.median([*gains, 0]) + (wins - losses) / 2
        return float(gain / np.sqrt(cast * rate * (1 - rate) + (wins + losses) / 4 + 1))
