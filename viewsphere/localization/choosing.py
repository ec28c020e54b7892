"""From rough guesses to one pose for each instance, no two of which explain the same pixels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.self_matches import distinct
from viewsphere.localization.aspects import SURFACE_POINTS, Aspects
from viewsphere.localization.explanation import Explanation
from viewsphere.localization.fitting import refine

ROUGH = 0.007
"""The tolerance, as a share of the distance, for poses that have had little refinement."""
_HOPELESS = -0.2


@dataclass(frozen=True, eq=False)
class Found:
    obj_id: int
    T_camera_model: Array
    score: float
    """About 1 for a sure pose in full view; lower when hidden or doubtful."""


def sift(model: Aspects, poses: Array, known: Explanation, count: int) -> Array:
    """Refines guesses in three rounds, each with more points and fewer poses."""
    landmarks = model.cloud.points[:6]
    for points, reaches, tolerance, kept in (
        (60, (0.12, 0.08, 0.06), ROUGH, 30 + 15 * count),
        (160, (0.08, 0.06, 0.05, 0.05), 0.0, 8 + 6 * count),
    ):
        poses = refine(model, poses, known.frame, known.state, points, reaches)
        poses = poses[np.argsort(-known.merit(model, poses, points, tolerance))[: 3 * kept]]
        poses = poses[distinct(poses, landmarks, 0.1 * model.diameter, kept)]
    return refine(model, poses, known.frame, known.state, SURFACE_POINTS, (0.05, 0.04, 0.04))


def choose(
    models: Mapping[int, Aspects], pools: Mapping[int, Array], counts: Mapping[int, int], start: Explanation
) -> list[Found]:
    """Takes what explains most, then judges the rest on what is left; so a whole goes before its parts."""
    left, known, found = Counter(counts), start.copy(), []
    pools = {obj_id: poses for obj_id, poses in pools.items() if len(poses) and left[obj_id] > 0}
    merits = {obj_id: known.merit(models[obj_id], poses, SURFACE_POINTS) for obj_id, poses in pools.items()}
    while pools:
        offers = []
        for obj_id, poses in pools.items():
            gains = (
                merits[obj_id]
                * np.abs(merits[obj_id])
                * models[obj_id].areas[models[obj_id].facing(poses)] ** 0.5
            )
            offers.append((gains.max(), obj_id, gains.argmax()))
        _, taken, index = max(offers)
        found.append(Found(taken, pools[taken][index], float(merits[taken][index])))
        known.claim(models[taken], pools[taken][index])
        left[taken] -= 1
        ray, width = models[taken].cones(pools[taken][index])
        pools[taken], merits[taken] = np.delete(pools[taken], index, 0), np.delete(merits[taken], index)
        pools = {obj_id: poses for obj_id, poses in pools.items() if len(poses) and left[obj_id]}
        for obj_id, poses in pools.items():
            rays, widths = models[obj_id].cones(poses)
            stale = np.linalg.norm(rays - ray, axis=1) < width + widths
            stale &= merits[obj_id] >= min(_HOPELESS, merits[obj_id].max())
            if stale.any():
                merits[obj_id][stale] = known.merit(models[obj_id], poses[stale], SURFACE_POINTS)
    return found
