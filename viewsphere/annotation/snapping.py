"""Fitting poses that somebody has placed roughly. Each stays near its start, even if a look-alike pose is better."""

from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCONFIRMED, Finding, Fit, Placed
from viewsphere.annotation.objections import visible_shares
from viewsphere.annotation.places import SAME_POSE, Place, final_fit, is_same
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verdict import doubts, least_lead, uncertainty
from viewsphere.arrays import Array
from viewsphere.geometry.self_matches import distinct
from viewsphere.geometry.transforms import apply
from viewsphere.progress import parallel_map
from viewsphere.search.aspects import SURFACE_POINTS
from viewsphere.search.conditions import learn_conditions
from viewsphere.search.explanation import Explanation, Found
from viewsphere.search.hypotheses import COARSE, FINE, MOST_TWINS, settle, shaken, twins
from viewsphere.search.inspection import inspect
from viewsphere.search.model import Model
from viewsphere.search.search import unexplained

REACH_MM = 12.0
_STARTS = 200
_STRAYING_COST = 0.03
"""In merit, for a pose that has moved by the reach. It keeps a round part from turning for nothing."""
_NOTHING_THERE = 0.1
"""The merit below which no fit is better than the start."""


def snap_all(
    scene: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed] = (),
    reach: float = REACH_MM,
) -> list[Finding]:
    """Fits poses that are up to about `reach` millimetres off, beside `settled` ones, with or without depth.

    A pose near which nothing fits is left as it is, and flagged.
    """
    if not starts:
        return []
    placed = [(models[obj_id], T) for obj_id, T in [*starts, *settled]]
    views = scene.prepared((model for model, _ in placed), apply(placed[0][1], placed[0][0].centre))
    blank = unexplained(views)
    rough = list(parallel_map(lambda start: _nearby(*start, blank, reach), placed[: len(starts)], "Placing"))
    fitting = [
        (model, found)
        for (model, _), found in zip(placed, rough, strict=False)
        if found.score > _NOTHING_THERE
    ]
    fitting += [(models[obj_id], Found(obj_id, T)) for obj_id, T in settled]
    conditions = learn_conditions([(model, f.T_world_model) for model, f in fitting], blank, views[0].planes)
    pictures = scene.pictures([*placed, *((model, found.T_world_model) for model, found in fitting)])

    def finish(index: int) -> Finding:
        (obj_id, start), model = starts[index], placed[index][0]
        known = conditions.claimed_by(other for other in fitting if other[1] is not rough[index])
        found = _nearby(model, start, known, reach, rough[index].T_world_model)
        if found.score < _NOTHING_THERE:
            flag = f"{UNCONFIRMED}: nothing in the scene fits near this pose, so it is left as it was"
            return Finding(obj_id, Fit(start, reach, None, None), flags=(flag,))
        place = Place(inspect(obj_id, model, found.T_world_model, known), [], known)
        fit = final_fit(place, model, pictures)
        flags = list(doubts(place, model)) or _better_twin(place, model) or list(uncertainty(fit))
        return Finding(obj_id, fit, float(visible_shares(place.best).mean()), tuple(flags))

    return list(parallel_map(finish, range(len(starts)), "Fitting poses"))


def _nearby(
    model: Model, start: Array, known: Explanation, reach: float, likely: Array | None = None
) -> Found:
    random, few = np.random.default_rng(0), known.some_views(4)

    def ranked(poses: Array, views: Explanation) -> tuple[Array, Array]:
        moves = np.linalg.norm(apply(poses, model.landmarks) - apply(start, model.landmarks), axis=2).mean(1)
        merits = views.merit(model, poses, SURFACE_POINTS // 2) - _STRAYING_COST * (moves / reach) ** 2
        merits[moves > 2 * reach + SAME_POSE * model.diameter / 2] = -np.inf
        return poses[np.argsort(-merits)], -np.sort(-merits)

    poses = np.vstack([start[None], shaken(model, start[None], _STARTS, random, reach / model.diameter)])
    poses[::2] = few.refine(model, poses[::2], 48, COARSE)
    poses = np.vstack([few.refine(model, poses, 100, FINE), start[None] if likely is None else likely[None]])
    for spread in (0.05, 0.025):
        best = ranked(poses, few)[0][:6]
        poses = np.vstack(
            [best, few.refine(model, shaken(model, best, _STARTS // 4, random, spread), 100, FINE)]
        )
    poses, merits = ranked(
        np.vstack([start[None], known.refine(model, ranked(poses, few)[0][:6], 200, FINE[2:])]), known
    )
    return Found(0, poses[0], float(merits[0]))


def _better_twin(place: Place, model: Model) -> list[str]:
    """Whoever placed it has chosen among poses that look the same, so only a better one counts against it."""
    best, known = place.best, place.known
    poses = settle(model, twins(model, best.T_world_model), known.some_views(6), 1)
    if model.apart(poses[0], best.T_world_model) > SAME_POSE * model.diameter:
        twin = inspect(best.obj_id, model, poses[0], known)
        if not is_same(twin, best, model) and twin.lead_over(best).mean() > least_lead(known):
            gap = model.apart(twin.T_world_model, best.T_world_model)
            return [f"{AMBIGUOUS}: a pose {gap:.0f} mm away fits better. Try `viewsphere edit step`"]
    return []


def alternatives(scene: Scene, model: Model, T_world_model: Array, limit: int = 12) -> Array:
    """The pose and those in which the model would look much the same, each fitted roughly, the best first."""
    known = unexplained(scene.prepared([model], apply(T_world_model, model.centre)))
    poses = known.some_views(6).refine(model, T_world_model @ model.self_matches[:MOST_TWINS], 100, FINE)
    poses = poses[np.argsort(-known.merit(model, poses, SURFACE_POINTS))]
    # Symmetric poses count too: a person may see a mark that the model lacks.
    return poses[distinct(poses, model.landmarks, 0.03 * model.diameter, limit)]
