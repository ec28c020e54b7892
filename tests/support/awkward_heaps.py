"""Simulated scenes without depth, whose parts repeat, lean, lie on each other or are flat."""

from dataclasses import replace

import numpy as np
from manifold3d import Manifold

from tests.support.annotation_scenes import in_memory
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.world import DISTRACTOR, Part, turntable_world
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, rigid, turn

PLATE = 99
"""The obj_id of the sheet metal."""


def plate_mesh():
    """1.5 mm thick, with a notch and two holes, so that it has no symmetry."""
    solid = Manifold.cube((64, 40, 1.5), True) - Manifold.cube((20, 24, 5), True).translate((26, 16, 0))
    for x, y, radius in ((-20, 8, 5), (10, -10, 3)):
        solid -= Manifold.cylinder(5, radius, radius, 32, True).translate((x, y, 0))
    return Mesh(np.array(solid.to_mesh().vert_properties), solid.to_mesh().tri_verts)


def leaning(part, random):
    """Tipped by 20° to 40°, with its lowest corner still on the table."""
    axis = [*random.normal(size=2), 0]
    T = turn(axis, random.uniform(20, 40), part.T_world_model[:3, 3]) @ part.T_world_model
    return replace(part, T_world_model=rigid(None, (0, 0, -apply(T, part.mesh.vertices)[:, 2].min())) @ T)


def colour_views(parts, seed=0, azimuth_step=45, crop=(560, 480), depth=False):
    poses = ring_poses((65, 45, 25), azimuth_step)
    views = posed_scene(turntable_world(parts), poses, crop=crop, pose_error_mm=0.05, seed=seed).views
    return in_memory(views if depth else [replace(view, depth=None) for view in views])


def awkward_heap(seed):
    """A plate, a leaning part, a repeated one, one on top, and two without a model: views and true parts."""
    random = np.random.default_rng(seed)
    leaner, repeated, other = random.choice(np.arange(1, 13), 3, False).tolist()
    meshes = {obj_id: part_mesh(obj_id) for obj_id in (leaner, repeated, other)} | {PLATE: plate_mesh()}
    listed = [leaner, repeated, repeated, PLATE, other]
    parts = arrange(listed, meshes, seed=seed, radius=125, gap=6, stacked=1, distractors=2, coloured=seed % 2)
    parts[0] = leaning(parts[0], random)
    return colour_views(parts, seed), [part for part in parts if part.obj_id != DISTRACTOR]


def lone_plate(depth):
    part = Part(PLATE, plate_mesh(), rigid(None, (8, -5, 0.75)) @ turn((0, 0, 1), 33))
    return colour_views([part], azimuth_step=90, crop=(260, 240), depth=depth), part
