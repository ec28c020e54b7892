"""Pose estimation near a given start, by ICP on depth and edges with random restarts.

Each pose stays near its start, whatever fits elsewhere. Scores are those of `Explanation.score`, less a
quadratic prior on the distance from the start.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCONFIRMED, Finding, Fit, Placed
from viewsphere.annotation.fitting.depth_soundness import with_sound_depth
from viewsphere.annotation.fitting.disambiguation import SMALL_TURN_DEGREES
from viewsphere.annotation.fitting.final_fit import final_fit
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.search_in_colour import has_parallax
from viewsphere.annotation.verification.acceptance import fit_flags, least_lead
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.contour_acceptance import contour_flags
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, turn
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.conditions import learn_conditions
from viewsphere.registration.search.contour_support import ContourSupport, PosedContours
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.hypotheses import (
    COARSE,
    FINE,
    near_symmetric_poses,
    perturbed,
    refine_in_all_views,
)
from viewsphere.registration.search.inspection import SAME_POSE, inspect
from viewsphere.registration.search.model import MOST_NEAR_SYMMETRIES, Model
from viewsphere.registration.search.print_turns import turned_by_texture
from viewsphere.registration.search.search import unexplained
from viewsphere.registration.search.viewpoints import SURFACE_POINTS
from viewsphere.symmetry.near_symmetries import distinct

REACH_MM = 12.0
"""By default, a start may be about this far from the true pose."""
_STARTS = 200
"""ICP is restarted from this many poses."""
_START_PRIOR_WEIGHT = 0.03
"""A pose that has moved by the reach loses this much score, so a round part does not turn for nothing."""
_NOTHING_THERE, _NO_CONTOUR_THERE = 0.1, 0.0
"""Below this score, no fit is better than the start. The second is for views without depth."""
_SLIDE_MM, _SLIDE_STEP_MM, _SLIDE_STEP_DEGREES = 60.0, 4.0, 10
"""The grid of the search along the table has this half width and these steps."""
_KEPT_POSES, _RESTART_SPREADS = 6, (0.05, 0.025)
"""The best poses of each round are restarted again, within these shares of the diameter."""
_COARSE_POINTS, _FINE_POINTS, _FINAL_POINTS = 48, 100, 200
"""ICP uses more points of the model as fewer poses are left."""
_SLIDE_VIEWS, _RESTART_VIEWS, _NEAR_SYMMETRY_VIEWS = 3, 4, 6
"""The stages that try many poses use only this many views."""
_GRID_TOLERANCE_FACTOR = 2.0
"""Poses on the grid are unrefined, so they are scored with wider tolerances."""
_DISTINCT_ALTERNATIVE = 0.03
"""Alternatives differ from each other by at least this share of the diameter."""


def search_locally(
    scene: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed] = (),
    reach: float = REACH_MM,
) -> list[Finding]:
    """Returns a finding for each start, which may be about `reach` millimetres off. It needs no depth.

    The scene is taken to be still, and the `settled` instances are known to be there. A pose near which
    nothing fits is left as it is, and flagged. What depth does not confirm is tried on its contours alone.
    """
    findings = _searched(scene, scene, models, starts, settled, reach)
    doubtful = [
        index for index, found in enumerate(findings) if not found.confirmed and not found.is_ambiguous
    ]
    if doubtful and scene.has_depth and has_parallax(scene):
        known = [*settled, *((f.obj_id, f.fit.T_world_model) for f in findings if f.fit and f.confirmed)]
        again = _searched(scene.without_depth, scene, models, [starts[i] for i in doubtful], known, reach)
        for index, found in zip(doubtful, again, strict=True):
            findings[index] = found if found.confirmed else findings[index]
    return findings


def _searched(
    scene: Scene,
    whole: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed],
    reach: float,
) -> list[Finding]:
    """Searches `scene`, which is the `whole` scene or its colour alone. The final fit is to the whole."""
    if not starts:
        return []
    least = _NOTHING_THERE if scene.has_depth else _NO_CONTOUR_THERE
    placed = [(models[obj_id], T) for obj_id, T in [*starts, *settled]]
    views = scene.prepared((model for model, _ in placed), apply(placed[0][1], placed[0][0].centre))
    blank = unexplained(views)
    rough = list(
        parallel_map(lambda start: _best_near_start(start, models[start[0]], blank, reach), starts, "Placing")
    )
    there = [found for found in rough if found.score > least] + [Found(*each) for each in settled]
    poses = [(models[found.obj_id], found.T_world_model) for found in there]
    conditions, crops = learn_conditions(poses, blank, views[0].planes), whole.crops([*placed, *poses])

    def fitted(index: int) -> Finding:
        (obj_id, start), model = starts[index], placed[index][0]
        known = conditions.claimed_by(
            (models[other.obj_id], other) for other in there if other is not rough[index]
        )
        found = _best_near_start(starts[index], model, known, reach, rough[index].T_world_model)
        if found.score < least:
            flag = f"{UNCONFIRMED}: nothing in the scene fits near this pose, so it is left as it was"
            return Finding(obj_id, Fit(start, reach, None, None), flags=(flag,))
        T = turned_by_texture(model, found.T_world_model, known, SMALL_TURN_DEGREES)
        candidate = Candidate(model, inspect(obj_id, model, T, known), known)
        T = candidate.best.T_world_model
        if scene.has_depth:
            flags, own = fit_flags(candidate), crops
        else:
            support = ContourSupport(PosedContours(obj_id, model, T, known.views), known)
            flags, own = (
                contour_flags(candidate, support, whole.support([model])),
                with_sound_depth(crops, model, T),
            )
        return final_fit(candidate, flags or _near_symmetry_flags(candidate), scene, own, turns=False)

    return list(parallel_map(fitted, range(len(starts)), "Fitting poses"))


def _best_near_start(
    start: Placed, model: Model, known: Explanation, reach: float, likely: Array | None = None
) -> Found:
    """Returns the best pose that ICP reaches from many restarts round the start, and from a `likely` pose."""
    (obj_id, T), random, few = start, np.random.default_rng(0), known.some_views(_RESTART_VIEWS)

    def scores(poses: Array, views: Explanation) -> Array:
        moves = _distances_mm(model, poses, T)
        costs = np.where(
            moves < 2 * reach + SAME_POSE * model.diameter / 2,
            _START_PRIOR_WEIGHT * (moves / reach) ** 2,
            np.inf,
        )
        return views.score(model, poses, SURFACE_POINTS // 2) - costs

    def best_of(*poses: Array) -> Array:
        return np.vstack(poses)[np.argsort(-scores(np.vstack(poses), few))[:_KEPT_POSES]]

    poses = perturbed(model, T[None], _STARTS, random, reach / model.diameter)
    # Depth has the longer reach, but can drag a small part away. So half of the starts go by it.
    poses[::2] = few.refine(model, poses[::2], _COARSE_POINTS, COARSE)
    poses = best_of(few.refine(model, poses, _FINE_POINTS, FINE), (T if likely is None else likely)[None])
    for spread in _RESTART_SPREADS:
        poses = best_of(
            poses,
            few.refine(model, perturbed(model, poses, _STARTS // 4, random, spread), _FINE_POINTS, FINE),
        )
    poses = np.vstack([T[None], known.refine(model, poses, _FINAL_POINTS, FINE[2:])])
    final = scores(poses, known)
    return Found(obj_id, poses[final.argmax()], float(final.max()))


def _near_symmetry_flags(candidate: Candidate) -> list[str]:
    """Flags a near-symmetric pose only if it fits better, since the user has chosen among equal ones."""
    best, model, known = candidate.best, candidate.model, candidate.known
    (T,) = refine_in_all_views(
        model, near_symmetric_poses(model, best.T_world_model), known.some_views(_NEAR_SYMMETRY_VIEWS), 1
    )
    if (gap := model.apart(T, best.T_world_model)) > SAME_POSE * model.diameter:
        rival = inspect(best.obj_id, model, T, known)
        if not candidate.is_same_answer(rival) and rival.lead_over(best) > least_lead(known):
            return [f"{AMBIGUOUS}: a pose {gap:.0f} mm away fits better. Try `viewsphere edit step`"]
    return []


def search_along_table(
    scene: Scene, models: Mapping[int, Model], start: Placed, settled: Sequence[Placed]
) -> Array:
    """Returns the rough pose of an instance that was pushed from `start` along the table.

    A grid of shifts in the world's x and y and of turns about its z is scored, and the best are refined.
    """
    model, T = models[start[0]], start[1]
    centre = apply(T, model.centre)
    known = unexplained(scene.prepared([model], centre)).some_views(_SLIDE_VIEWS)
    known = known.claimed_by((models[other], Found(other, pose)) for other, pose in settled)
    shifts = np.arange(-_SLIDE_MM, _SLIDE_MM + 1, _SLIDE_STEP_MM)
    turned = np.array(
        [turn((0, 0, 1), degrees, centre) @ T for degrees in range(0, 360, _SLIDE_STEP_DEGREES)]
    )
    poses = np.repeat(turned[:, None], len(shifts) ** 2, axis=1)
    poses[..., :2, 3] += np.reshape(np.meshgrid(shifts, shifts), (2, -1)).T
    poses = poses.reshape(-1, 4, 4)
    poses = poses[
        np.argsort(-known.score(model, poses, _COARSE_POINTS, tolerance_factor=_GRID_TOLERANCE_FACTOR))[
            :_STARTS
        ]
    ]
    poses = known.refine(model, poses, _FINE_POINTS, FINE)
    # Of poses that look the same, the nearest is the likeliest.
    moves = _distances_mm(model, poses, T)
    scores = known.score(model, poses, SURFACE_POINTS) - _START_PRIOR_WEIGHT * moves / _SLIDE_MM
    return poses[scores.argmax()]


def alternatives(scene: Scene, model: Model, T_world_model: Array, limit: int = 12) -> Array:
    """Returns the pose and its near-symmetric poses, each refined roughly, the best first."""
    known = unexplained(scene.prepared([model], apply(T_world_model, model.centre)))
    poses = known.some_views(_NEAR_SYMMETRY_VIEWS).refine(
        model, T_world_model @ model.near_symmetries[:MOST_NEAR_SYMMETRIES], _FINE_POINTS, FINE
    )
    poses = poses[np.argsort(-known.score(model, poses, SURFACE_POINTS))]
    # Symmetric poses count too: a person may see a mark that the model lacks.
    return poses[distinct(poses, model.landmarks, _DISTINCT_ALTERNATIVE * model.diameter, limit)]


def _distances_mm(model: Model, poses: Array, T: Array) -> Array:
    """Returns the mean distance of the model's points between each of `poses` and `T`, as in ADD."""
    return np.linalg.norm(apply(poses, model.landmarks) - apply(T, model.landmarks), axis=2).mean(1)
