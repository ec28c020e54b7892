"""Measures of reconstructed models, and real objects to reconstruct."""

import cv2
import numpy as np
import trimesh

from tests.support.reference import SHARED
from viewsphere.dataset.reader import open_dataset
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import invert
from viewsphere.io.mesh_files import read_mesh
from viewsphere.reconstruction.selection import Click

DATA = SHARED / "data"


def is_watertight(mesh):
    """By trimesh, after it has merged vertices as it does when it reads a file."""
    solid = trimesh.Trimesh(mesh.vertices.astype(np.float32), mesh.faces)
    return solid.is_volume and solid.body_count == 1


def sides_of(mesh):
    """Of the smallest box round a mesh, longest first."""
    return np.sort(trimesh.bounds.oriented_bounds(mesh.hull_vertices)[1])[::-1]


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
