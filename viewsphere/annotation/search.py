"""Finding the listed instances in a fused scene."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from viewsphere.annotation.agreement import (
    Candidate,
    alternatives,
    judge,
    quick_scores,
    settle,
    settle_roughly,
)
from viewsphere.annotation.refine import Model
from viewsphere.annotation.scene import Scene
from viewsphere.arrays import Array
from viewsphere.geometry.self_matches import distinct
from viewsphere.geometry.surface import Cloud
from viewsphere.geometry.transforms import apply
from viewsphere.progress import parallel_map

_EVERY_NTH = (32, 10, 3, 1)
"""Of the scene's points, those that vote in each round."""
_SHARED_AT_MOST = 0.25
_REFERENCES = 2500


def is_convincing(candidate: Candidate) -> bool:
    return candidate.contradicted < 0.03 and candidate.overhang < 0.08 and candidate.seen > 0.2


def is_possible(candidate: Candidate) -> bool:
    return candidate.contradicted < 0.15 and candidate.overhang < 0.3 and candidate.seen > 0.08


def search(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Candidate] = ()
) -> tuple[list[Candidate], list[Candidate]]:
    """At most one candidate for each wanted id, and all that were considered.

    `settled` instances are there already. Each further round looks harder at what is still unexplained.
    """
    pool: list[Candidate] = []
    chosen: list[Candidate] = []
    for attempt in range(len(_EVERY_NTH)):
        sure = [candidate for candidate in chosen if is_convincing(candidate)]
        lacking = Counter(wanted) - Counter(candidate.obj_id for candidate in sure)
        rest = scene.cloud[~claimed_by(scene, [*settled, *sure])]
        if not lacking or len(rest) < 30:
            break
        rest = rest[np.random.default_rng(attempt).permutation(len(rest))]
        propose = partial(_propose, scene, models, rest, lacking, attempt)
        for candidates in parallel_map(propose, sorted(lacking), "Searching"):
            pool += candidates
        chosen = _choose(scene, pool, wanted, settled)
    return chosen, pool


def _propose(
    scene: Scene, models: Mapping[int, Model], rest: Cloud, lacking: Counter[int], attempt: int, obj_id: int
) -> list[Candidate]:
    model = models[obj_id]
    diameter = model.mesh.diameter
    points = rest.thinned(model.pairs.spacing)
    poses, votes = model.pairs.vote(points, min(_REFERENCES, len(points) // _EVERY_NTH[attempt] + 100))
    poses = settle_roughly(model, poses[np.argsort(-votes)[: len(poses) // 2 + 50]], scene, 0.12 * diameter)
    poses = poses[np.argsort(-quick_scores(model, poses, scene, 150, rough=True))]
    if attempt:
        # Poses that drifted onto what is explained already would crowd out the new ones.
        near = rest.tree.query(apply(poses, model.surface.points[:60]), distance_upper_bound=3.0)[0]
        share = np.isfinite(near).mean(1)
        poses = poses[share >= min(0.12, share.max())]
    places = 2 * lacking[obj_id] + 3 + 2 * attempt
    poses = settle(model, poses[distinct(poses, model.landmarks, 0.08 * diameter, 12 * places)], scene, 300)
    scores = quick_scores(model, poses, scene, 400)
    poses = poses[np.argsort(-scores)]
    if not attempt:
        poses = poses[: 1 + np.count_nonzero(scores > 0.5 * scores.max())]
    best = poses[distinct(poses, model.centre[None], 0.2 * diameter, places)]
    return [judge(obj_id, model, T, scene) for pose in best for T in alternatives(model, pose, scene, 4)]


def claimed_by(scene: Scene, candidates: Sequence[Candidate]) -> Array:
    claimed = np.zeros(len(scene.cloud), bool)
    for candidate in candidates:
        claimed[candidate.explained] = True
    return claimed


def _choose(
    scene: Scene, pool: Sequence[Candidate], wanted: Sequence[int], settled: Sequence[Candidate]
) -> list[Candidate]:
    """Whatever explains most goes first, so a whole takes its place before one of its parts can."""
    left, claimed, chosen = Counter(wanted), claimed_by(scene, settled), []
    for candidate in sorted(filter(is_possible, pool), key=lambda candidate: -candidate.score):
        if left[candidate.obj_id] and candidate.score > 0 and is_free(candidate, claimed):
            left[candidate.obj_id] -= 1
            claimed[candidate.explained] = True
            chosen.append(candidate)
    return chosen


def is_free(candidate: Candidate, claimed: Array) -> bool:
    return bool(claimed[candidate.explained].sum() < _SHARED_AT_MOST * len(candidate.explained))
