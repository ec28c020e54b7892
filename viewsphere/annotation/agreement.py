"""How well a posed model agrees with the fused scene, and settling rough poses into it."""

from dataclasses import dataclass

import numpy as np

from viewsphere.annotation.refine import Model
from viewsphere.annotation.scene import CELL_MM, Scene, on_planes
from viewsphere.arrays import Array
from viewsphere.geometry.icp import align
from viewsphere.geometry.self_matches import distinct
from viewsphere.geometry.transforms import apply, invert

_EMPTY_COST = 4.0
_OVERHANG_COST = 1.5
_SAME_WAY = 0.6
_WELL_SEEN = 0.4
_MOST_ALTERNATIVES = 48


@dataclass(frozen=True, eq=False)
class Candidate:
    obj_id: int
    T_world_model: Array
    explained: Array
    """The scene's points that lie on the model."""
    score: float
    """Square millimetres explained, less what speaks against the pose."""
    seen: float
    """The share of the model's outer surface that the scene confirms."""
    contradicted: float
    """The share that lies in empty space, of that which is either confirmed or contradicted."""
    overhang: float
    """The scene's surface that runs on past the model or just outside it, as a share of that explained."""
    gap_mm: float
    """The median distance of the explained points."""


def closeness(gaps: Array, cosines: Array, tolerance: float) -> Array:
    return (cosines > _SAME_WAY) * np.maximum(1 - (gaps / tolerance) ** 2, 0) ** 2


def quick_scores(model: Model, poses: Array, scene: Scene, count: int, rough: bool = False) -> Array:
    """The share of `count` model points on the scene's surface, less a multiple of those in empty space."""
    surface = model.surface[:count]
    gaps, cosines, _ = (scene.coarse if rough else scene.fine).gaps(surface, poses)
    empty = scene.seen_through(apply(poses, surface.points), 8 if rough else 16)
    close = closeness(gaps, cosines, scene.tolerance * (2 if rough else 1.2))
    return (close - (1 if rough else _EMPTY_COST / 2) * empty).mean(1)


def judge(obj_id: int, model: Model, T_world_model: Array, scene: Scene) -> Candidate:
    tolerance, surface = scene.tolerance, model.surface[:3000]
    gaps, cosines, _ = scene.fine.gaps(surface, T_world_model)
    confirmed = (gaps < tolerance) & (cosines > _SAME_WAY)
    placed = surface.transformed(T_world_model)
    empty = scene.seen_through(placed.points)
    if confirmed.mean() < _WELL_SEEN:
        # Nobody sees into a table, so a model can hide in it with one side flush with the top.
        empty |= on_planes(placed, scene.planes, tolerance).any(1)

    T_model_world, middle = invert(T_world_model), model.mesh.bounds.mean(0)
    half = np.ptp(model.mesh.bounds, axis=0) / 2 + 6
    x, y, z = np.abs(T_model_world[:3, :3] @ scene.cloud.points.T + (T_model_world[:3, 3] - middle)[:, None])
    nearby = np.flatnonzero((x < half[0]) & (y < half[1]) & (z < half[2]))
    gaps, cosines, _ = model.target.gaps(scene.cloud[nearby], T_model_world)
    on_model = (gaps < tolerance) & (cosines > _SAME_WAY)
    beyond = (gaps > tolerance) & (gaps < 3 * tolerance) & (cosines > 0.8)
    against = _EMPTY_COST * empty.mean() * model.outer_area / CELL_MM**2 + _OVERHANG_COST * beyond.sum()
    return Candidate(
        obj_id,
        T_world_model,
        nearby[on_model],
        float(closeness(gaps, cosines, 1.2 * tolerance).sum() - against) * CELL_MM**2,
        float(confirmed.mean()),
        float(empty.sum() / max((empty | confirmed).sum(), 1)),
        float(beyond.sum() / max(on_model.sum(), 1)),
        float(np.median(gaps[on_model])) if on_model.any() else tolerance,
    )


def settle_roughly(model: Model, poses: Array, scene: Scene, reach: float = 10.0) -> Array:
    return align(model.surface[:150], scene.coarse, poses, np.geomspace(reach, 3, 8))


def settle(model: Model, poses: Array, scene: Scene, count: int = 1000) -> Array:
    return align(model.surface[:count], scene.fine, poses, np.geomspace(4.5, scene.tolerance, 8))


def alternatives(model: Model, T_world_model: Array, scene: Scene, limit: int) -> Array:
    """The pose and its near-symmetric twins, each settled into the scene; the best `limit`, best first."""
    poses = T_world_model @ model.self_matches[:_MOST_ALTERNATIVES]
    poses = settle(model, settle_roughly(model, poses, scene, 6.0), scene, 300)
    poses = poses[np.argsort(-quick_scores(model, poses, scene, 500))[: 3 * limit]]
    poses = settle(model, np.vstack([T_world_model[None], poses]), scene)
    poses = poses[np.argsort(-quick_scores(model, poses, scene, 1000))]
    return poses[distinct(poses, model.landmarks, 0.03 * model.mesh.diameter, limit)]
