"""Models without CAD: a real eraser, real objects against their scans, and simulated flipped objects.

No other tool does this without a user's hand, so there is no peer.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import trimesh

from acquisition.importing import import_folder
from acquisition.reconstruct import reconstruct_recording
from benchmarks.annotation_scenes import in_memory
from benchmarks.timing import SHARED, Row, timed
from drivers.mock.clutter import resting
from drivers.mock.parts import part_mesh
from drivers.mock.posed import posed_scene, ring_poses
from drivers.mock.world import Part, turntable_world
from viewsphere.dataset.reader import open_dataset
from viewsphere.geometry.cad import read_models
from viewsphere.geometry.mesh_files import read_mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.flip import align_halves
from viewsphere.reconstruction.halves import Half, PlacedHalf
from viewsphere.reconstruction.selection import Click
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


def is_watertight(mesh):
    """By trimesh, after it has merged vertices as it does when it reads a file."""
    solid = trimesh.Trimesh(mesh.vertices.astype(np.float32), mesh.faces)
    return solid.is_volume and solid.body_count == 1


def sides_of(mesh):
    """Of the smallest box round a mesh, longest first."""
    return np.sort(trimesh.bounds.oriented_bounds(mesh.hull_vertices)[1])[::-1]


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


def linemod_objects(scene):
    """The views, and by id each object's scan in the world with a click on it in the first view."""
    views = list(open_dataset(DATA / "linemod").sequences[scene - 1])
    first, objects = views[0], {}
    placed = [
        (read_mesh(DATA / f"linemod/models/obj_{i.obj_id:06d}.ply"), i.T_camera_model)
        for i in first.instances
    ]
    labels = render(placed, first.K, first.size).instance
    for index, (instance, (scan, T)) in enumerate(zip(first.instances, placed, strict=True)):
        inside = cv2.distanceTransform(np.uint8(labels == index), cv2.DIST_L2, 3)
        y, x = np.unravel_index(inside.argmax(), inside.shape)
        objects[instance.obj_id] = (
            scan.transformed(invert(first.T_camera_world) @ T),
            Click(first.number, x, y),
        )
    return views, objects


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
