"""Solids of known volume, and small simulated views of them."""

import numpy as np

from tests.support.annotation_scenes import in_memory
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.sensors import CARMINE
from viewsphere.drivers.mock.stage import plain_table
from viewsphere.drivers.mock.world import Part, World
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.reconstruction.halves import Half, PlacedHalf
from viewsphere.reconstruction.solid import fuse_halves

RED = (190, 60, 40)


def mesh_of(manifold):
    mesh = manifold.to_mesh()
    return Mesh(mesh.vert_properties[:, :3], mesh.tri_verts)


def ring_views(*manifolds, elevations=(55, 20), step=60, sensor=CARMINE, crop=(150, 150), height=15):
    """The solids stand in the world as they are. The cameras look at a point `height` over the origin."""
    parts = tuple(Part(1, mesh_of(manifold), np.eye(4), RED) for manifold in manifolds)
    poses = [T @ rigid(None, (0, 0, -height)) for T in ring_poses(elevations, step)]
    return in_memory(posed_scene(World(plain_table(), parts), poses, sensor, crop=crop).views)


def solid_from(views, **choice):
    return fuse_halves([PlacedHalf(Half(views, **choice), np.eye(4))])
