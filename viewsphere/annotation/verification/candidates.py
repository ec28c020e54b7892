"""For each place at which the search put an instance: what fits best there, and what fits next best."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from viewsphere.annotation.verification.depth_comparison import refutes
from viewsphere.arrays import Array
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.hypotheses import refine_with_restarts
from viewsphere.registration.search.inspection import SAME_POSE, Inspection, competing_poses, inspect
from viewsphere.registration.search.line_correlation import line_correlation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.viewpoints import SURFACE_POINTS

_MOST_INSPECTIONS = 36
"""Over all views. Few views need more contenders inspected, and leave the time for it."""


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    best: Inspection
    rivals: list[Inspection]
    """Other poses and other objects, the best first."""
    known: Explanation
    """The scene with the other places' instances."""

    def is_same_answer(self, other: Inspection) -> bool:
        """Whether that is this place's own answer."""
        if other.obj_id != self.best.obj_id:
            return False
        return (
            self.model.apart(self.best.T_world_model, other.T_world_model) < SAME_POSE * self.model.diameter
        )


def inspect_candidate(
    found: Found,
    hypotheses: Mapping[int, Array],
    models: Mapping[int, Model],
    known: Explanation,
    wanted: Collection[int],
) -> Candidate:
    """The best pose is of a `wanted` object; the rivals are of any."""
    most = int(np.clip(_MOST_INSPECTIONS // len(known.views), 4, 10))
    inspected = [
        inspect(obj_id, models[obj_id], _polished(models[obj_id], T, known), known)
        for obj_id, T in competing_poses(found, hypotheses, models, known)[:most]
    ]
    inspected = sorted(inspected, key=lambda each: inspected[0].lead_over(each))
    best = next(each for each in inspected if each.obj_id in wanted)
    model = models[best.obj_id]

    def wins_duel(a: Inspection, b: Inspection) -> bool:
        return a is not b and a.obj_id == b.obj_id and refutes(model, a.T_world_model, b.T_world_model, known)

    for other in inspected:
        best = other if wins_duel(other, best) else best
    candidate = Candidate(model, best, [], known)
    candidate.rivals.extend(
        other for other in inspected if not candidate.is_same_answer(other) and not wins_duel(best, other)
    )
    return candidate


def _polished(model: Model, T_world_model: Array, known: Explanation) -> Array:
    """In one or two views a pose's score depends much on the hollow in which ICP stopped, so try others."""
    if len(known.views) > 2:
        return T_world_model
    polished = refine_with_restarts(
        model, T_world_model[None], known, 4, 400, np.random.default_rng(0), apart=0.01
    )
    poses = [
        T_world_model,
        *(T for T in polished if model.apart(T, T_world_model) < SAME_POSE * model.diameter),
    ]
    lines = [np.mean([line_correlation(model, T, view) for view in known.views]) for T in poses]
    return poses[np.argmax(known.score(model, np.array(poses), SURFACE_POINTS) + lines)]
