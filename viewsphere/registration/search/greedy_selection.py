"""Greedy selection of one hypothesis for each instance, so that no two explain the same pixels."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.evidence import AREA
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.model import Model

_LARGEST_RISE = 0.15
"""A claim mostly lowers its neighbours' scores. It may raise one by this much, by explaining an occluder."""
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
    earlier: Sequence[Found] = (),
) -> list[Found]:
    """Takes the pose that explains most, scores the rest on what it leaves, and repeats.

    `hypotheses` holds poses (n, 4, 4) by object id. At most `counts[obj_id]` of each object are taken.
    A pose that is among the `earlier` instances of the same views is not rendered again.
    """
    drawn = {(each.obj_id, each.T_world_model.tobytes()): each.drawn for each in earlier}
    left, known, found = Counter(counts), start, []
    pools = {
        obj_id: _Pool(models[obj_id], poses, known)
        for obj_id, poses in hypotheses.items()
        if len(poses) and left[obj_id] > 0
    }
    while pools:
        _update_contenders(list(pools.values()), known)
        taken = max(pools, key=lambda obj_id: pools[obj_id].best_gain)
        T, score = pools[taken].take_best()
        found.append(Found(taken, T, score, drawn.get((taken, T.tobytes()), [])))
        left[taken] -= 1
        if not left[taken] or not pools[taken].is_open.any():
            del pools[taken]
        if pools:
            known = known.claimed_by([(models[taken], found[-1])])
        for pool in pools.values():
            near = are_near(pool.model, pool.poses, models[taken], found[-1].T_world_model, _AFFECTED_REACH)
            pool.is_stale |= near & pool.is_open
    return found


class _Pool:
    """One object's hypotheses. A score is stale once an instance has been taken nearby."""

    def __init__(self, model: Model, poses: Array, known: Explanation) -> None:
        evidence = known.pooled(known.evidence(model, poses, known.points_per_view))
        self.model, self.poses = model, poses
        self.scores, self.areas = known.score_from(model, poses, evidence), evidence[:, AREA]
        self.is_open, self.is_stale = np.ones(len(poses), bool), np.zeros(len(poses), bool)

    def gains(self, among: Array, rise: float = 0.0) -> Array:
        """Returns the gains of the poses in a mask after their scores rise, and -inf for the rest."""
        return np.where(among, gain(self.scores + rise, self.areas), -np.inf)

    @property
    def best_gain(self) -> float:
        """The highest gain of the poses that are still open and not stale."""
        return float(self.gains(self.is_open & ~self.is_stale).max())

    def take_best(self) -> tuple[Array, float]:
        """Removes the pose that has the `best_gain`, and returns it with its score."""
        index = self.gains(self.is_open & ~self.is_stale).argmax()
        self.is_open[index] = False
        return self.poses[index], float(self.scores[index])

    def update(self, which: Array, known: Explanation) -> None:
        """Scores the poses in a mask again."""
        self.scores[which] = known.score(self.model, self.poses[which], known.points_per_view)
        self.is_stale &= ~which


def _update_contenders(pools: Sequence[_Pool], known: Explanation) -> None:
    """Updates the stale scores that could still be the highest. This is lazy greedy selection."""
    bar = max(pool.gains(pool.is_open).max() for pool in pools)
    while True:
        contenders = [pool.gains(pool.is_stale, _LARGEST_RISE) >= bar for pool in pools]
        for pool, which in zip(pools, contenders, strict=True):
            if which.any():
                pool.update(which, known)
        best = max(pool.gains(pool.is_open).max() for pool in pools)
        if not best < bar:
            return
        bar = best


def are_near(model: Model, poses: Array, other: Model, T_world_other: Array, reach: float) -> Array:
    """Tells which poses have their centre within `reach` times the two diameters' sum from another's."""
    gaps = apply(poses, model.centre[None])[:, 0] - apply(T_world_other, other.centre)
    return np.linalg.norm(gaps, axis=1) < reach * (model.diameter + other.diameter)
