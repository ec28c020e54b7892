"""Scenes with known answers for annotation, and how its poses are scored."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from viewsphere.dataset.checking.agreement import Differences, differences_by_instance
from viewsphere.dataset.views import Instance
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.posed import hand_held_scene, posed_scene, ring_poses
from viewsphere.drivers.mock.room import cluttered_room
from viewsphere.drivers.mock.world import DISTRACTOR, turntable_world
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply, rigid, turn

CUBE = 25.0 * np.array(list(itertools.product((-1, 1), repeat=3)))
TLESS_IDS = (1, 2, 3, 4, 9, 10, 25, 27, 29, 30)


def in_memory(views):
    """Rendered once, and without the true instances."""

    def held(view):
        rgb, depth = view.rgb(), view.depth and view.depth()
        return replace(view, rgb=rgb.view, depth=view.depth and depth.view, instances=())

    return [held(view) for view in views]


def crowded_scene(meshes, seed):
    """5 to 18 touching instances with repeats, some stacked, and distractors: views and true parts."""
    random = np.random.default_rng(seed)
    count = int(random.integers(5, 19))
    obj_ids = random.choice(random.choice(sorted(meshes), max(3, count // 2), False), count).tolist()
    clutter = {"stacked": 1 + count // 6, "distractors": int(random.integers(1, 5))}
    world = turntable_world(arrange(obj_ids, meshes, seed=seed, radius=110 + 4 * count, **clutter))
    scene = posed_scene(world, ring_poses(), crop=(720, 540), pose_error_mm=0.05, seed=seed)
    return in_memory(scene.views), [part for part in world.parts if part.obj_id != DISTRACTOR]


def hand_held_parts(seed, count=5, views=12):
    """Parts among clutter in a room, seen along an arc by a sensor with real faults: views and parts."""
    obj_ids = np.random.default_rng(seed).choice(np.arange(1, 13), count, False).tolist()
    parts = arrange(obj_ids, radius=70 + 16 * count, gap=10, distractors=3, seed=seed)
    scene = hand_held_scene(
        cluttered_room(parts, uneven_mm=4 * (seed % 2), seed=seed), views=views, distance=600, seed=seed
    )
    return in_memory(scene.views), [part for part in parts if part.obj_id != DISTRACTOR]


def cube_error(pose, truth, symmetries, points=CUBE):
    """How far the corners of a 50 mm cube at the model's origin move on average, up to symmetry."""
    true_corners = apply(truth @ symmetries.transforms(3600), points)
    return float(np.linalg.norm(true_corners - apply(pose, points), axis=2).mean(1).min())


def errors_of(findings, parts, symmetries, on_surface=False):
    """For each finding, against a true part of its own; infinite for a missing one.

    `on_surface` measures what error bars bound: the model's own surface in place of the cube.
    """
    costs = np.full((len(findings), len(parts)), 1e9)
    for (i, found), (j, part) in itertools.product(enumerate(findings), enumerate(parts)):
        if found.fit and found.obj_id == part.obj_id:
            points = part.mesh.sample(24)[0] if on_surface else CUBE
            poses = found.fit.T_world_model, part.T_world_model
            costs[i, j] = cube_error(*poses, symmetries[part.obj_id], points)
    errors = costs[linear_sum_assignment(np.minimum(costs, 1e3) ** 0.5)]
    return np.where(errors < 1e9, errors, np.inf)


def disturbed(T, random, mm=5.0, degrees=5.0):
    """Turned about its own origin and shifted, by exactly these amounts in random directions."""
    axis, direction = unit(random.normal(size=(2, 3)))
    return rigid(None, mm * direction) @ turn(axis, degrees, T[:3, 3]) @ T


def depth_residual(view, meshes, placed):
    """Table 1 of the T-LESS paper for one view, from (obj_id, T_camera_model) pairs."""
    view = replace(view, instances=tuple(Instance(*pair) for pair in placed))
    return sum(differences_by_instance(view, view.depth(), meshes).values(), Differences()).summary()


def symmetry_gap(mesh, found, published):
    """How far the surface lies on average between a symmetry of one list and the nearest of the other."""
    points = mesh.sample(20)[0]
    gaps = (
        np.linalg.norm(apply(a.transforms(12), points)[:, None] - apply(b.transforms(1440), points), axis=3)
        for a, b in ((found, published), (published, found))
    )
    return float(max(gap.mean(2).min(1).max() for gap in gaps))
