"""Models without CAD: a real eraser, real objects against their scans, and simulated flipped objects.

No other tool does this without a user's hand, so there is no peer.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, timed
from tests.support.annotation_scenes import in_memory
from tests.support.reference import SHARED
from tests.support.solids import is_watertight, linemod_objects, sides_of
from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.world import Part, turntable_world
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert
from viewsphere.io.cad import read_models
from viewsphere.reconstruction.flip import align_halves
from viewsphere.reconstruction.halves import Half, PlacedHalf
from viewsphere.reconstruction.solid import fuse_halves

DATA = SHARED / "data"
LINEMOD_IDS = (1, 5, 6, 9)
"""Those whose reference poses are good in all six degrees of freedom."""


def run(large):
    if DATA.is_dir():
        yield eraser_row()
        for scene in (1, 2, 3) if large else (3,):
            yield from linemod_rows(scene)
        for obj_id, model in read_models(DATA / "tless/models_cad", (4, 9, 25, 30)).items() if large else ():
            yield flipped_row(f"T-LESS {obj_id}", model.mesh)
    yield flipped_row("part 3", part_mesh(3))


def eraser_row():
    source = DATA / "aruco_rgbd"
    with tempfile.TemporaryDirectory() as scratch:
        options = {"camera": source / "intrinsics.json", "family": "DICT_6X6_250"}
        import_folder(source, recording := Path(scratch) / "eraser", kind="object", number=1, **options)
        reconstruct_recording(recording)  # calibrates
        seconds, result = timed(lambda: reconstruct_recording(recording))
    sides = " × ".join(f"{side:.1f}" for side in sides_of(result.mesh))
    remark = f"{sides} mm, against 75 × 32 × 13; watertight: {is_watertight(result.mesh)}"
    return Row("reconstruct the real eraser from 39 views", seconds, remark=remark)


def linemod_rows(scene):
    """The scan lies at its model-labelled reference pose, which is itself a few millimetres off."""
    views, objects = linemod_objects(scene)
    for obj_id in LINEMOD_IDS:
        scan, click = objects[obj_id]
        seconds, solid = timed(lambda at=click: fuse_halves([PlacedHalf(Half(views, click=at), np.eye(4))]))
        gaps = distances_to(scan, solid.mesh.vertices)
        remark = (
            f"{gaps.mean():.1f} mm to the scan, {gaps[solid.seen].mean():.1f} where seen;"
            f" {solid.seen_fraction:.0%} seen{', flagged' * bool(solid.flags)};"
            f" watertight: {is_watertight(solid.mesh)}"
        )
        yield Row(f"reconstruct LINEMOD {obj_id} in scene {scene}, by a click", seconds, remark=remark)


def flipped_row(name, mesh):
    """Without CAD or hint. The result is compared in the upright half's true frame, with no alignment."""
    poses = resting(mesh, 3, -2, 20), resting(mesh, -4, 1, 137, flipped=True)
    rings = ring_poses((75, 45, 15), 30)
    scenes = (posed_scene(turntable_world([Part(1, mesh, T)]), rings, crop=(300, 300)) for T in poses)
    both = [in_memory(scene.views) for scene in scenes]

    def reconstruct():
        upright, flipped = map(Half, both)
        flip = align_halves(upright, flipped)
        placed = [PlacedHalf(upright, np.eye(4)), PlacedHalf(flipped, invert(flip.T_upright_flipped))]
        return fuse_halves(placed), flip.flags

    seconds, (solid, flags) = timed(reconstruct)
    distance = distances_to(mesh, apply(invert(poses[0]), solid.mesh.vertices)).mean()
    remark = [f"{distance:.3f} mm to CAD", f"watertight: {is_watertight(solid.mesh)}", *flags, *solid.flags]
    return Row(f"reconstruct {name}, flipped, from 72 views", seconds, remark="; ".join(remark))
