"""Ground truth for one scene: each instance found, fitted, and flagged if there is reason to doubt it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
from viewsphere.annotation.few_views import follow_outlines
from viewsphere.annotation.findings import UNCONFIRMED, Finding, Fit, Placed
from viewsphere.annotation.pictures import fitted_views, read_pictures
from viewsphere.annotation.refine import Model, refine_pose
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.search import claimed_by, is_convincing, is_free, search
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.icp import step_about
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import apply
from viewsphere.progress import parallel_map

LARGEST_ERROR_MM = 0.5
_SNAP_STARTS = 40
_FEW_VIEWS = 4
_REACH_MM = 12.0
_LEAST_CONTOURS = 0.4


def find_instances(
    views: Sequence[PosedView], models: Mapping[int, Mesh], objects: Sequence[int]
) -> list[Finding]:
    """One finding for each id in `objects`, in that order, from posed views of one still scene."""
    prepared = {obj_id: Model(models[obj_id]) for obj_id in set(objects)}
    return find_in(Scene(views, max(model.mesh.diameter for model in prepared.values())), prepared, objects)


def fit_scene(
    scene: Scene,
    models: Mapping[int, Model],
    wanted: Sequence[int],
    starts: Sequence[Placed] = (),
    settled: Sequence[Placed] = (),
) -> list[Finding]:
    """A finding for each of the `starts`, then for those of `wanted` that neither they nor `settled` are."""
    snapped = snap_all(scene, models, starts)
    known = [*settled, *((found.obj_id, found.fit.T_world_model) for found in snapped if found.fit)]
    left = list((Counter(wanted) - Counter(obj_id for obj_id, _ in known)).elements())
    return snapped + (find_in(scene, models, left, known) if left else [])


def find_in(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """As `find_instances`, where the `settled` instances are known to be there besides."""
    scene.prepare()
    known = [judge(obj_id, models[obj_id], T, scene) for obj_id, T in settled]
    chosen, pool = search(scene, models, wanted, known)
    claimed = claimed_by(scene, [*known, *chosen])
    spare = [c for c in pool if is_convincing(c) and is_free(c, claimed)]

    def finish(candidate: Candidate) -> Finding:
        model = models[candidate.obj_id]
        rough = candidate.T_world_model
        if scene.depth_views < _FEW_VIEWS:
            rough = follow_outlines(model, rough, scene.pictures, _REACH_MM / 4)
        fit = refine_pose(model, rough, scene.pictures)
        flags = [*_doubts(candidate, fit, scene), *_rivals(candidate, pool, model, scene)]
        if any(other.obj_id == candidate.obj_id and _fits_as_well(other, candidate) for other in spare):
            flags.append("ambiguous: the scene seems to hold more of this object than were listed")
        return Finding(candidate.obj_id, fit, candidate.seen, tuple(flags))

    found = list(parallel_map(finish, chosen, "Fitting poses"))
    findings = []
    for obj_id in wanted:
        index = next((i for i, finding in enumerate(found) if finding.obj_id == obj_id), None)
        missing = Finding(obj_id, None, flags=("missing: nothing in the scene fits this model",))
        findings.append(missing if index is None else found.pop(index))
    return findings


def snap(scene: Scene, model: Model, obj_id: int, T_world_model: Array, reach: float = _REACH_MM) -> Finding:
    """Fits a pose that is up to about `reach` millimetres off, and stays by it even if a twin pose is better.

    Where the scene has nothing there to fit, the pose is left as it is, and flagged.
    """
    if scene.depth_views < _FEW_VIEWS:
        rough = follow_outlines(model, T_world_model, scene.pictures, reach / 3)
    else:
        rough = _settle_nearby(scene, model, T_world_model, reach)
    fit = refine_pose(model, rough, scene.pictures)
    candidate = judge(obj_id, model, fit.T_world_model, scene)
    if candidate.contradicted > 0.5 or candidate.seen < 0.03:
        return _left_alone(obj_id, T_world_model, reach)
    flags = list(_doubts(candidate, fit, scene))
    if scene.depth_views >= _FEW_VIEWS:
        best = twins(scene, model, obj_id, fit.T_world_model, 2)[0]
        gap = model.apart(fit.T_world_model, best.T_world_model)
        if gap > 0.1 * model.mesh.diameter and not is_tie(best, candidate):
            flags.append(f"ambiguous: a pose {gap:.0f} mm away fits better")
    return Finding(obj_id, fit, candidate.seen, tuple(flags))


def _settle_nearby(scene: Scene, model: Model, T_world_model: Array, reach: float) -> Array:
    spread = np.repeat([reach / model.mesh.diameter, reach / 3], 3)
    steps = np.random.default_rng(0).normal(size=(_SNAP_STARTS, 6)) * spread
    steps[0] = 0
    starts = step_about(steps, apply(T_world_model, model.centre)) @ T_world_model
    poses = settle(model, settle_roughly(model, starts, scene, reach), scene)
    moves = apply(poses, model.landmarks) - apply(T_world_model, model.landmarks)
    moved = np.linalg.norm(moves, axis=2).mean(1)
    return poses[np.argmax(quick_scores(model, poses, scene, 600) - 0.03 * (moved / reach) ** 2)]


def snap_all(scene: Scene, models: Mapping[int, Model], starts: Sequence[Placed]) -> list[Finding]:
    scene.prepare()
    return list(parallel_map(lambda start: snap(scene, models[start[0]], *start), starts, "Fitting poses"))


def snap_to_outlines(
    views: Sequence[PosedView], models: Mapping[int, Model], starts: Sequence[Placed]
) -> list[Finding]:
    """As `snap_all`, for views without depth. Only the instances themselves are known to hide anything."""
    placed = join([models[obj_id].mesh.transformed(T) for obj_id, T in starts])
    pictures = read_pictures(fitted_views(views), placed.vertices, placed)

    def finish(start: Placed) -> Finding:
        model, few = models[start[0]], pictures[:: len(pictures) // 8 + 1]
        fit = refine_pose(model, follow_outlines(model, start[1], few, _REACH_MM / 3), pictures)
        if fit.contours_found < _LEAST_CONTOURS:
            return _left_alone(*start, _REACH_MM)
        return Finding(start[0], fit, flags=tuple(_uncertainty(fit)))

    return list(parallel_map(finish, starts, "Fitting poses"))


def _left_alone(obj_id: int, T_world_model: Array, reach: float) -> Finding:
    flag = f"{UNCONFIRMED}: nothing in the scene fits near this pose, so it is left as it was"
    return Finding(obj_id, Fit(T_world_model, reach, None, None, 0.0), flags=(flag,))


def twins(scene: Scene, model: Model, obj_id: int, T_world_model: Array, limit: int = 12) -> list[Candidate]:
    """The pose and those in which the model would look much the same, best first."""
    poses = alternatives(model, T_world_model, scene, limit)
    return sorted(map(partial(judge, obj_id, model, scene=scene), poses), key=lambda twin: -twin.score)


def is_tie(best: Candidate, other: Candidate) -> bool:
    return best.score - other.score < max(40.0, 0.01 * best.score)


def _fits_as_well(other: Candidate, candidate: Candidate) -> bool:
    close = other.gap_mm < 1.5 * candidate.gap_mm + 0.05 and other.overhang < candidate.overhang + 0.03
    return close and other.seen > 0.5 * candidate.seen


def _doubts(candidate: Candidate, fit: Fit, scene: Scene) -> Iterator[str]:
    if not is_convincing(candidate) or candidate.gap_mm > 0.3 * scene.tolerance:
        yield (
            f"{UNCONFIRMED}: {candidate.seen:.0%} of the model is seen, {candidate.gap_mm:.1f} mm from the"
            f" scene; {candidate.contradicted:.0%} lies in empty space, and the scene runs"
            f" {candidate.overhang:.0%} past it"
        )
    yield from _uncertainty(fit)


def _uncertainty(fit: Fit) -> Iterator[str]:
    if fit.error_mm > LARGEST_ERROR_MM:
        yield f"uncertain: the views fix the pose only to ±{fit.error_mm:.1f} mm"


def _rivals(candidate: Candidate, pool: Sequence[Candidate], model: Model, scene: Scene) -> Iterator[str]:
    """Other answers for the same piece of the scene that fit as well."""
    own = claimed_by(scene, [candidate])
    for rival in sorted(pool, key=lambda other: -other.score):
        if not is_tie(candidate, rival):
            return
        if own[rival.explained].sum() < 0.5 * len(rival.explained):
            continue
        if rival.obj_id != candidate.obj_id:
            yield f"ambiguous: object {rival.obj_id} fits here as well"
            return
        if (gap := model.apart(candidate.T_world_model, rival.T_world_model)) > 0.03 * model.mesh.diameter:
            yield f"ambiguous: a pose {gap:.0f} mm away fits as well, as far as the cameras see"
            return
