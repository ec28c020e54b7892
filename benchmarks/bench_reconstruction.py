"""Models without CAD."""

import numpy as np

from benchmarks.annotation_scenes import (
    in_memory,
)
from benchmarks.timing import SHARED, Row, timed
from drivers.mock.clutter import resting
from drivers.mock.parts import part_mesh
from drivers.mock.posed import posed_scene, ring_poses
from drivers.mock.world import Part, turntable_world
from viewsphere.annotation.scene import Scene
from viewsphere.geometry.cad import read_models
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.flip import align_halves
from viewsphere.reconstruction.halves import Half, PlacedHalf, fuse_halves

TLESS = SHARED / "data" / "tless"


def run(large):
    if large and TLESS.is_dir():
        for obj_id, model in read_models(TLESS / "models_cad", (4, 9, 25, 30)).items():
            yield flipped_row(f"T-LESS {obj_id}", model.mesh)
    yield flipped_row("part 3", part_mesh(3))


def flipped_row(name, mesh):
    """Without CAD or hint. The result is compared in the upright half's true frame, with no alignment."""
    poses = resting(mesh, 3, -2, 20), resting(mesh, -4, 1, 137, flipped=True)
    rings = ring_poses((75, 45, 15), 30)
    scenes = (posed_scene(turntable_world([Part(1, mesh, T)]), rings, crop=(300, 300)) for T in poses)
    both = [in_memory(scene.views) for scene in scenes]

    def reconstruct():
        upright, flipped = (Half(Scene(views, 250)) for views in both)
        flip = align_halves(upright, flipped)
        placed = [PlacedHalf(upright, np.eye(4)), PlacedHalf(flipped, invert(flip.T_upright_flipped))]
        return fuse_halves(placed), flip.flags

    seconds, (fused, flags) = timed(reconstruct)
    distance = distances_to(mesh, apply(invert(poses[0]), fused.vertices)).mean()
    remark = "; ".join([f"{distance:.3f} mm to CAD", *flags])
    return Row(f"reconstruct {name}, flipped, from 72 views", seconds, remark=remark)
