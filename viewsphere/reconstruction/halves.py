"""An object standing alone on the table, and one model from its upright and its flipped half."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from viewsphere.annotation.fusion import (
    coloured,
    fuse,
    part_of,
    pieces,
    pose_of,
    smooth_normals,
    without_specks,
)
from viewsphere.annotation.scene import Scene, fusable_views, largest_plane
from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.icp import Target
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import Cloud
from viewsphere.geometry.transforms import apply

CLEARANCE_MM = 1.5
"""What lies closer to the table than this cannot be told from it."""
_SMALLEST_THING_MM2 = 300.0


def table_plane(cloud: Cloud) -> Array:
    """(a, b, c, d) of the table's top, as depth shows it: at z = 0, or on a cloth that lies there."""
    level = cloud[(cloud.normals[:, 2] > 0.9) & (np.abs(cloud.points[:, 2]) < 8)]
    return largest_plane(level)[0] if len(level) > 1000 else np.array([0.0, 0, 1, 0])


def heights(plane: Array, points: Array) -> Array:
    return points @ plane[:3] + plane[3]


def without_table(mesh: Mesh, plane: Array) -> Mesh:
    above = part_of(mesh, heights(plane, mesh.vertices)[mesh.faces].min(1) > CLEARANCE_MM)
    if len(above.faces):
        piece = pieces(above)
        tall = np.bincount(piece, heights(plane, above.vertices)[above.faces[:, 0]] > 2 * CLEARANCE_MM) > 0
        above = part_of(above, (tall & (np.bincount(piece, above.face_areas) > _SMALLEST_THING_MM2))[piece])
    if not len(above.faces):
        raise FitError("The depth images show nothing on the table.")
    return above


class Half:
    """The views of an object in one position."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.table = table_plane(scene.vertices)

    @cached_property
    def mesh(self) -> Mesh:
        """The large thing nearest the table's centre, with what lies over or under it."""
        things = without_table(self.scene.mesh, self.table)
        piece, places = pieces(things), things.vertices[things.faces[:, 0], :2]
        main = np.bincount(piece, things.face_areas / (1 + (places**2).sum(1) / 60**2)).argmax()
        low, high = places[piece == main].min(0) - 3, places[piece == main].max(0) + 3
        return part_of(things, (np.bincount(piece, ((places > low) & (places < high)).all(1)) > 0)[piece])

    @cached_property
    def colours(self) -> Array:
        """Of the vertices of `mesh`."""
        return np.asarray(coloured(self.mesh, self.scene.views).colours)

    @cached_property
    def cloud(self) -> Cloud:
        """A point for each vertex of `mesh`."""
        return Cloud(self.mesh.vertices, smooth_normals(self.mesh))

    @cached_property
    def target(self) -> Target:
        return Target(self.cloud, 1.0)


@dataclass(frozen=True, eq=False)
class PlacedHalf:
    half: Half
    T_world_model: Array
    lowest: float = 0.0
    """How far above the table the object starts, if it stands on something."""


def fuse_halves(halves: Sequence[PlacedHalf], voxel: float = 1.0) -> Mesh:
    """In the model's frame. Each half's views say nothing of what is under the level that it stood on."""
    views, floors, points = [], [], []
    for placed in halves:
        T, plane = placed.T_world_model, placed.half.table - [0, 0, 0, placed.lowest + CLEARANCE_MM]
        moved = [replace(v, T_camera_world=pose_of(v) @ T) for v in fusable_views(placed.half.scene.views)]
        views += moved
        floors += [plane @ T] * len(moved)
        points.append(apply(np.linalg.inv(T), placed.half.mesh.vertices))
    bounds = np.array([np.vstack(points).min(0) - 6, np.vstack(points).max(0) + 6])
    mesh = fuse(views, bounds, voxel, floors=floors)
    return without_specks(mesh, 0.03 * len(mesh.faces))
