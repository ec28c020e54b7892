"""Choosing among near-symmetric poses, so that the holes, notches and pins of a model fit too.

The search cannot tell such poses apart, since it scores a whole model. Here two poses are compared only where
they differ: in the contours that one has and the other lacks, and in the depth that they predict. Each piece
of contour and each patch of depth is a vote, and the lead is their z-score under a binomial model.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.axial_rotation import ranked_axial_rotations
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.annotation.verification.depth_comparison import PredictedDepth
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Symmetries

CLEAR_LEAD = 3.0
"""A lead of this many standard deviations decides between two poses."""
SMALL_TURN_DEGREES = 20.0
"""A pose that was placed by hand may be this far off by mistake."""
_HOPELESS = -2 * CLEAR_LEAD
"""A pose that trails by more than this is not worth refining."""
_FIRST_VIEWS, _MOST_VIEWS = 10, 30
"""Poses are compared in the first number of views, and in the second if that leaves a rival."""
_CONTOUR_POINTS = 700
"""This many points are sampled for each view."""
_MOST_PEAKS, _MOST_REFITS = 3, 3
"""At most this many peaks of a scan of angles are compared, and this many poses refined."""
_DISTINCT_DEGREES = 8.0
"""Closer angles are one answer, which the fit then improves."""
_VOTE_PX = 4.0
"""Blur ties the points of a contour together over this length, so it casts one vote."""
_SEEN_OR_NOT = 0.15, 0.5
"""These are shares of the rate at which the contours that both poses have are found.

A feature found less often than the first is absent, and one found more often than the second is there.
Between them it is no evidence, since the edges of an occluder reach such rates by chance.
"""
_DISTINCT_PERIOD_DEGREES = 120
"""Divided by the number of symmetries, this is a third of the angle from one to the next."""
_TOLERANCE_SIGMAS, _LEAST_TOLERANCE_PX = 1.5, 1.0
"""A contour point is found if its edge is within this many of the fit's residuals, or within a pixel."""
_RATE_LIMITS = 0.1, 0.5
"""The rate in the binomial variance stays within these, so that the variance never vanishes."""
_CELLS_PER_ROW = 1e5
"""No image is this many cells wide, so a column and a row make one unique number."""


@dataclass(frozen=True, eq=False)
class Disambiguation:
    """The best of the near-symmetric poses."""

    T_world_model: Array
    lead: float
    """Its lead over the pose that was given, in standard deviations."""
    rival: Array | None
    """A pose that fits about as well, and that no symmetry of the model makes the same."""


def disambiguate(
    model: Model, fit: Fit, crops: Sequence[ViewCrop], known: Explanation
) -> Disambiguation | None:
    """Returns the best of the poses that put the model's body as in `fit`, or None if all are the same."""
    if not len(model.rough_symmetries) and model.rough_axis is None:
        return None
    first = _compare(model, fit, subsample(crops, _FIRST_VIEWS), known)
    if first.rival is None or len(crops) <= _FIRST_VIEWS:
        return first
    return _compare(model, fit, subsample(crops, _MOST_VIEWS), known)


def _compare(model: Model, fit: Fit, crops: Sequence[ViewCrop], known: Explanation) -> Disambiguation:
    tolerance_px = max(_LEAST_TOLERANCE_PX, _TOLERANCE_SIGMAS * (fit.contour_residual_px or 0))

    def seen(T: Array) -> _PoseEvidence:
        return _PoseEvidence(model, T, crops, known, tolerance_px)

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
    """Returns the poses to compare: the discrete near-symmetries, or the peaks of a scan about the axis."""
    poses = list(T_world_model @ model.rough_symmetries)
    if (axis := model.rough_axis) is None:
        return poses
    # Where any angle is right, none is a rival to the best.
    most, found = 1 if model.shape_symmetries.symmetries_continuous else _MOST_PEAKS, []
    # A half turn that the body alone has is one of a ring of them, so it gets a scan of its own.
    for start in [T_world_model, *poses]:
        found += distinct_peaks(
            model.shape_symmetries, ranked_axial_rotations(model, start, axis, crops), most
        )
    return found


def distinct_peaks(symmetries: Symmetries, ranked: Iterable[Array], most: int) -> list[Array]:
    """Returns up to `most` of the poses, without those that are turned nearly as a better one is."""
    equals, peaks = symmetries.transforms(), list[Array]()
    # The teeth of a gear lie closer together than the usual limit.
    degrees = min(_DISTINCT_DEGREES, _DISTINCT_PERIOD_DEGREES / (len(symmetries.symmetries_discrete) + 1))
    for T in ranked:
        traces = [np.einsum("ij,nij->n", T[:3, :3], (peak @ equals)[:, :3, :3]).max() for peak in peaks]
        if all((trace - 1) / 2 < np.cos(np.radians(degrees)) for trace in traces):
            peaks.append(T)
        if len(peaks) == most:
            break
    return peaks


class _PoseEvidence:
    """A pose's predicted depth, and in each view the pixels of its contours and those that have an edge."""

    def __init__(
        self, model: Model, T: Array, crops: Sequence[ViewCrop], known: Explanation, tolerance_px: float
    ) -> None:
        self.T, self.tolerance_px, self.depth = T, tolerance_px, PredictedDepth(model, T, known)
        self.pixels: list[tuple[Array, Array]] = []
        for crop in crops:
            projection = ProjectedModel(crop, model.mesh, model.edges, T, _CONTOUR_POINTS)
            if not projection.in_view:
                self.pixels.append((np.empty((0, 2)), np.empty((0, 2))))
                continue
            tolerance = tolerance_px * projection.mm_per_px
            rows = projection.match_contours(T, 2 * tolerance)
            found = np.abs(rows.residuals(T)) < tolerance
            T_camera_model = crop.T_camera_world @ T
            drawn, hit = (
                project_pinhole(crop.K, apply(T_camera_model, points))
                for points in (projection.contour, rows.points[found])
            )
            self.pixels.append((drawn, hit))

    def _votes(self, other: "_PoseEvidence") -> Array:
        """Counts the votes cast and found by the contours that `other` lacks, and then by all contours."""
        votes = np.zeros(4)
        for (drawn, hit), (theirs, _) in zip(self.pixels, other.pixels, strict=True):
            if len(drawn) < 2:
                continue
            tree = scipy.spatial.KDTree(theirs)
            length = len(np.unique(np.floor(drawn / _VOTE_PX) @ [1, _CELLS_PER_ROW]))
            apart = 2 * self.tolerance_px + _VOTE_PX * length / len(drawn) / 2
            own = [np.count_nonzero(tree.query(pixels)[0] > apart) for pixels in (drawn, hit)]
            votes += np.array([*own, len(drawn), len(hit)]) * length / len(drawn)
        return votes

    def lead_over(self, other: "_PoseEvidence") -> float:
        """Returns by how many standard deviations contours and depth favour this pose over the other."""
        ours, theirs = self._votes(other), other._votes(self)
        cast, found, all_cast, all_found = ours + theirs
        usual = (all_found - found) / max(all_cast - cast, 1)
        gains = [ours[1] - theirs[1] - rate * usual * (ours[0] - theirs[0]) for rate in _SEEN_OR_NOT]
        # A feature that is found at the usual rate exceeds the upper limit by half of its votes.
        gains.append(2 * (_beyond_doubt(ours, usual) - _beyond_doubt(theirs, usual)))
        least_gain = np.clip(0, min(gains), max(gains))
        rate = np.clip(found / max(cast, 1), *_RATE_LIMITS)
        wins, losses, _, _, _ = self.depth.compare(other.depth)
        gain = least_gain + (wins - losses) / 2
        return float(gain / np.sqrt(cast * rate * (1 - rate) + (wins + losses) / 4 + 1))


def _beyond_doubt(votes: Array, usual_rate: float) -> float:
    """Returns by how many votes a feature is plainly there or, if negative, plainly absent."""
    cast, found = votes[:2]
    return float(found - np.clip(found, *np.multiply(_SEEN_OR_NOT, usual_rate * cast)))
