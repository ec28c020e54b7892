"""Small table-top frames whose right answers are plain to see."""

from functools import cache

import numpy as np
import trimesh

from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import orbit, rigid, turn
from viewsphere.io.point_clouds import Cloud

CAMERA = CameraModel(width=400, height=300, fx=420, fy=420, cx=199.5, cy=149.5)


def block(size, x, y, z=0, degrees=0):
    """`z` is the height of its underside."""
    box = trimesh.creation.box(size)
    return Mesh(box.vertices, box.faces), rigid(None, (x, y, z + size[2] / 2)) @ turn((0, 0, 1), degrees)


def tin(radius, height, x, y):
    cylinder = trimesh.creation.cylinder(radius, height)
    return Mesh(cylinder.vertices, cylinder.faces), rigid(None, (x, y, height / 2))


TABLE = block((700, 900, 30), 0, 0, -30)
FLOOR = block((9000, 9000, 10), 0, 0, -760)
WALL = block((10, 5000, 3000), -355, 0, -750)


def photograph(objects, room=(TABLE,), T_camera_world=None, camera=CAMERA):
    """A cloud, and labels: 1, 2, ... on the objects, -1, -2, ... on the room. The camera is towards +x."""
    T_camera_world = orbit(42, 0, 800) if T_camera_world is None else T_camera_world
    drawn = render([(mesh, T_camera_world @ T) for mesh, T in (*objects, *room)], camera.K, camera.size)
    noise = np.random.default_rng(0).normal(0, 0.4, drawn.depth.shape)
    depth = (np.rint(drawn.depth + noise) * (drawn.depth > 0)).astype(np.float32)
    labels = np.r_[1 : len(objects) + 1, -np.arange(1, len(room) + 1), 0][drawn.instance]
    rgb = np.random.default_rng(1).integers(40, 250, (40, 3), np.uint8)[drawn.instance]
    return Cloud.from_depth(depth, camera, rgb), labels


def heap(degrees=20):
    """A box on a book, and a tin beside them."""
    return [
        block((190, 240, 45), 0, -70, 0, degrees),
        block((60, 110, 90), 0, -70, 45, degrees + 30),
        tin(42, 130, 40, 170),
    ]


@cache
def heap_frame(degrees=20):
    cloud, labels = photograph(heap(degrees))
    return cloud, np.maximum(labels, 0)
