"""A close look at one pose: the model is rendered for each view, in place of its nearest stored viewpoint."""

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
"""In diameters. Poses closer than this are one answer: benchmarks forgive a tenth."""
_OUT_OF_REACH = 0.3
"""A pose whose score is this far below the best one's cannot catch up on inspection."""
_SAME_PLACE = 0.25
"""Of the sum of two diameters."""
_DETAIL = 3


@dataclass(frozen=True, eq=False)
class Inspection:
    obj_id: int
    T_world_model: Array
    evidence: Array
    """A row for each view, with the columns that `evidence` names."""
    scores: Array
    """In each view: the score, plus the correlation of lines. About 1.4 for a right pose in full view."""

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    def lead_over(self, rival: "Inspection") -> float:
        """By how much this is the better explanation of a place, in units of score."""
        return self.score - rival.score * rival._size / self._size

    @property
    def _size(self) -> float:
        """Evidence grows with the length of outline that is explained. What is hidden counts for less."""
        return float(np.mean(self.evidence[:, AREA] * np.sqrt(self.evidence[:, OUTLINE])) ** 0.5 + 1e-9)


def inspect(
    obj_id: int, model: Model, T_world_model: Array, known: Explanation, refine: bool = True
) -> Inspection:
    eyes = [invert(view.T_camera_world @ T_world_model)[:3, 3] for view in known.views]
    exact, points = [model.sampler.seen_from(eye, _DETAIL) for eye in eyes], _DETAIL * SURFACE_POINTS
    poses = known.refine(model, T_world_model[None], points // 2, FINEST if refine else (), exact)
    evidence = known.evidence(model, poses, points, exact=exact)[:, 0]
    # A sliver of a model correlates with almost anything.
    lines = [line_correlation(model, poses[0], view) for view in known.views] * evidence[:, OUTLINE] ** 0.25
    return Inspection(
        obj_id, poses[0], evidence, known.score_from(model, poses.repeat(len(eyes), 0), evidence) + lines
    )


def competing_poses(
    found: Found, pools: Mapping[int, Array], models: Mapping[int, Model], known: Explanation
) -> list[tuple[int, Array]]:
    """The best pose there of the found object, and then the poses of any object that fit nearly as well."""
    ranked = []
    for obj_id, pool in pools.items():
        model = models[obj_id]
        if (
            len(pool)
            and (near := are_near(model, pool, models[found.obj_id], found.T_world_model, _SAME_PLACE)).any()
        ):
            scores = known.score(model, pool[near], SURFACE_POINTS)
            poses, scores = pool[near][np.argsort(-scores)], -np.sort(-scores)
            ranked += [(scores[i], obj_id, poses[i]) for i in model.distinct(poses, 1.2 * SAME_POSE, 8)]
    ranked.sort(key=lambda each: -each[0])
    own = ranked.pop([obj_id for _, obj_id, _ in ranked].index(found.obj_id))
    return [(obj_id, T) for score, obj_id, T in [own, *ranked] if score > own[0] - _OUT_OF_REACH]
