"""A candidate is a place at which the search put an instance, with the best pose there and its rivals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.annotation.verification.depth_comparison import PredictedDepth
from viewsphere.arrays import Array
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.hypotheses import refine_with_restarts
from viewsphere.registration.search.inspection import SAME_POSE, Inspection, competing_poses, inspect
from viewsphere.registration.search.line_correlation import line_correlation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.print_turns import turned_by_texture
from viewsphere.registration.search.viewpoints import SURFACE_POINTS

_MOST_INSPECTIONS = 36
"""This budget is shared among the views. Few views need more poses inspected, and leave the time for it."""
_POSES_INSPECTED = 4, 10
"""Whatever the budget, between these numbers of poses are inspected for a candidate."""
_FEW_VIEWS = 2
"""In so few views, a pose's score depends much on the local minimum in which ICP stopped."""
_RESTARTS, _KEPT_RESTARTS, _RESTARTS_APART = 400, 4, 0.01
"""ICP is then restarted, and the best few results that are this share of the diameter apart are compared."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """What fits best at one place of the scene, and what fits next best."""

    model: Model
    best: Inspection
    known: Explanation
    """The scene with the instances of all other candidates."""
    rivals: Sequence[Inspection] = ()
    """Other poses and other objects at this place, the best first."""
    look_alikes: Collection[Inspection] = ()
    """The rivals that are poses of the same object, and predict the same depth as the best pose."""

    def is_same_answer(self, other: Inspection) -> bool:
        """Tells whether `other` is the same object as the best, at what counts as the same pose."""
        poses = self.best.T_world_model, other.T_world_model
        return other.obj_id == self.best.obj_id and _are_same_answer(self.model, *poses)


def _are_same_answer(model: Model, a: Array, b: Array) -> bool:
    return model.apart(a, b) < SAME_POSE * model.diameter


def inspect_candidate(
    found: Found,
    hypotheses: Mapping[int, Array],
    models: Mapping[int, Model],
    known: Explanation,
    wanted: Collection[int],
) -> Candidate:
    """Compares the hypotheses near `found`. The best is of a `wanted` object, while rivals are of any."""
    most = int(np.clip(_MOST_INSPECTIONS // len(known.views), *_POSES_INSPECTED))
    inspected = [
        inspect(obj_id, models[obj_id], _best_local_minimum(models[obj_id], T, known), known)
        for obj_id, rough in competing_poses(found, hypotheses, models, known)[:most]
        for T in [turned_by_texture(models[obj_id], rough, known)]
    ]
    inspected = sorted(inspected, key=lambda each: inspected[0].lead_over(each))
    best = next(each for each in inspected if each.obj_id in wanted)
    model = models[best.obj_id]

    # The object's own poses are also compared where they differ, since a score overlooks a detail.
    own = [each for each in inspected if each.obj_id == best.obj_id]
    depths = {each: PredictedDepth(model, each.T_world_model, known) for each in own}
    for other in own:
        if other is not best and depths[other].compare(depths[best]).refutes_second:
            best = other
    candidate = Candidate(model, best, known)
    others = [each for each in inspected if not candidate.is_same_answer(each)]
    votes = {each: depths[best].compare(depths[each]) for each in others if each in depths}
    rivals = [each for each in others if not (each in votes and votes[each].refutes_second)]
    return replace(
        candidate, rivals=rivals, look_alikes={each for each in votes if votes[each].look_the_same}
    )


def _best_local_minimum(model: Model, T_world_model: Array, known: Explanation) -> Array:
    """Returns the best pose that restarts of ICP reach nearby. With many views, that is the pose itself."""
    if len(known.views) > _FEW_VIEWS:
        return T_world_model
    restarted = refine_with_restarts(
        model,
        T_world_model[None],
        known,
        _KEPT_RESTARTS,
        _RESTARTS,
        np.random.default_rng(0),
        apart=_RESTARTS_APART,
    )
    poses = [
        T_world_model,
        *(T for T in restarted if _are_same_answer(model, T, T_world_model)),
    ]
    lines = [np.mean([line_correlation(model, T, view) for view in known.views]) for T in poses]
    return poses[np.argmax(known.score(model, np.array(poses), SURFACE_POINTS) + lines)]
