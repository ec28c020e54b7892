"""A close look at one pose, for which the model is rendered exactly as each view sees it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import invert
from viewsphere.registration.search.evidence import AREA, OUTLINE
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.greedy_selection import are_near
from viewsphere.registration.search.hypotheses import FINEST
from viewsphere.registration.search.line_correlation import line_correlation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.viewpoints import SURFACE_POINTS

SAME_POSE = 0.08
"""Poses within this many diameters are one answer, since benchmarks forgive a tenth."""
_OUT_OF_REACH = 0.3
"""A pose whose score is this far below the best one's cannot catch up on inspection."""
_SAME_PLACE = 0.25
"""Two poses compete if their centres lie within this share of the sum of their diameters."""
_DETAIL = 3
"""An inspection uses this many times the points of a stored viewpoint."""
_OUTLINE_POWER = 0.25
"""The correlation of lines is weighted by the visible share of the outline, raised to this power."""
_COMPETING_APART, _MOST_COMPETING = 1.2 * SAME_POSE, 8
"""An object's competing poses lie this many diameters apart, and there are at most this many."""


@dataclass(frozen=True, eq=False)
class Inspection:
    """One pose with its evidence and its score in each view."""

    obj_id: int
    T_world_model: Array
    evidence: Array
    """It has a row for each view, with the columns that the module `evidence` names."""
    scores: Array
    """Each view's score plus its correlation of lines, which is about 1.4 for a right pose in full view."""

    @property
    def score(self) -> float:
        """The mean score over the views."""
        return float(self.scores.mean())

    def lead_over(self, rival: "Inspection") -> float:
        """Returns by how much this pose explains the pixels better than a rival, in units of score."""
        return self.score - rival.score * rival._size / self._size

    @property
    def _size(self) -> float:
        """Evidence grows with the length of outline that is explained. What is hidden counts for less."""
        return float(np.mean(self.evidence[:, AREA] * np.sqrt(self.evidence[:, OUTLINE])) ** 0.5 + 1e-9)


def inspect(
    obj_id: int, model: Model, T_world_model: Array, known: Explanation, refine: bool = True
) -> Inspection:
    """Scores a pose on exact renderings, after a few more steps of ICP unless `refine` is false."""
    eyes = [invert(view.T_camera_world @ T_world_model)[:3, 3] for view in known.views]
    exact, points = [model.sampler.seen_from(eye, _DETAIL) for eye in eyes], _DETAIL * SURFACE_POINTS
    poses = known.refine(model, T_world_model[None], points // 2, FINEST if refine else (), exact)
    evidence = known.evidence(model, poses, points, exact=exact)[:, 0]
    # A sliver of a model correlates with almost anything.
    lines = [line_correlation(model, poses[0], view) for view in known.views] * evidence[
        :, OUTLINE
    ] ** _OUTLINE_POWER
    return Inspection(
        obj_id, poses[0], evidence, known.score_from(model, poses.repeat(len(eyes), 0), evidence) + lines
    )


def competing_poses(
    found: Found, hypotheses: Mapping[int, Array], models: Mapping[int, Model], known: Explanation
) -> list[tuple[int, Array]]:
    """Lists (obj_id, pose): the found object's best pose there, then any that fit nearly as well."""
    ranked = []
    for obj_id, candidates in hypotheses.items():
        model = models[obj_id]
        if (
            len(candidates)
            and (
                near := are_near(model, candidates, models[found.obj_id], found.T_world_model, _SAME_PLACE)
            ).any()
        ):
            scores = known.score(model, candidates[near], SURFACE_POINTS)
            poses, scores = candidates[near][np.argsort(-scores)], -np.sort(-scores)
            ranked += [
                (scores[i], obj_id, poses[i])
                for i in model.distinct(poses, _COMPETING_APART, _MOST_COMPETING)
            ]
    ranked.sort(key=lambda each: -each[0])
    own = ranked.pop([obj_id for _, obj_id, _ in ranked].index(found.obj_id))
    return [(obj_id, T) for score, obj_id, T in [own, *ranked] if score > own[0] - _OUT_OF_REACH]
