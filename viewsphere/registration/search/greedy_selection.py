"""Greedy selection of one hypothesis for each instance, so that no two explain the same pixels."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.evidence import AREA
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.model import Model

_HOPELESS = -0.2
"""Claims only lower a score, so a pose below this is not scored again while there is a better one."""
_AFFECTED_REACH = 0.75
"""A new instance changes the scores of poses within this share of the sum of the two diameters."""


def gain(scores: Array, areas: Array) -> Array:
    """Returns what poses of different objects compete by. Size counts, so a whole goes before its parts."""
    return scores * np.abs(scores) * np.sqrt(areas)


def select_instances(
    models: Mapping[int, Model],
    hypotheses: Mapping[int, Array],
    counts: Mapping[int, int],
    start: Explanation,
) -> list[Found]:
    """Takes the pose that explains most, scores the rest on what it leaves, and repeats.

    `hypotheses` holds poses (n, 4, 4) by object id. At most `counts[obj_id]` of each object are taken.
    """
    left, known, found = Counter(counts), start, []
    hypotheses = {obj_id: poses for obj_id, poses in hypotheses.items() if len(poses) and left[obj_id] > 0}
    scores, areas = {}, {}
    for obj_id, poses in hypotheses.items():
        evidence = known.pooled(known.evidence(models[obj_id], poses, known.points_per_view))
        scores[obj_id], areas[obj_id] = known.score_from(models[obj_id], poses, evidence), evidence[:, AREA]
    while hypotheses:
        gains = {obj_id: gain(scores[obj_id], areas[obj_id]) for obj_id in hypotheses}
        taken = max(gains, key=lambda obj_id: gains[obj_id].max())
        index = gains[taken].argmax()
        found.append(Found(taken, hypotheses[taken][index], float(scores[taken][index])))
        known = known.claimed_by([(models[taken], found[-1])])
        left[taken] -= 1
        hypotheses[taken], scores[taken], areas[taken] = (
            np.delete(each[taken], index, 0) for each in (hypotheses, scores, areas)
        )
        hypotheses = {obj_id: poses for obj_id, poses in hypotheses.items() if len(poses) and left[obj_id]}
        for obj_id, poses in hypotheses.items():
            stale = are_near(models[obj_id], poses, models[taken], found[-1].T_world_model, _AFFECTED_REACH)
            stale &= scores[obj_id] >= min(_HOPELESS, scores[obj_id].max())
            scores[obj_id][stale] = known.score(models[obj_id], poses[stale], known.points_per_view)
    return found


def are_near(model: Model, poses: Array, other: Model, T_world_other: Array, reach: float) -> Array:
    """Tells which poses have their centre within `reach` times the two diameters' sum from another's."""
    gaps = apply(poses, model.centre[None])[:, 0] - apply(T_world_other, other.centre)
    return np.linalg.norm(gaps, axis=1) < reach * (model.diameter + other.diameter)
