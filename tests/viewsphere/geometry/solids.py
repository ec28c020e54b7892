"""Machined parts whose symmetries are known by construction."""

import numpy as np
from manifold3d import Manifold

from viewsphere.geometry.mesh import Mesh


def mesh_of(solid, scale=1.0):
    built = solid.to_mesh()
    return Mesh(scale * np.array(built.vert_properties)[:, :3], built.tri_verts)


def rod(radius, height, at=(0, 0, 0), sides=64):
    return Manifold.cylinder(height, radius, -1, sides, True).translate(at)


def block(size, at=(0, 0, 0)):
    return Manifold.cube(size, True).translate(at)


def ring_of(solid, count):
    return sum((solid.rotate((0, 0, 360 * step / count)) for step in range(count)), Manifold())


def flange(holes=0, sides=64):
    body = rod(30, 7, sides=sides) + rod(15, 22, (0, 0, 11), sides) - rod(8, 99, sides=sides)
    return body - ring_of(rod(3, 99, (23, 0, 0), sides // 3), holes)


def scan_of(solid, noise_mm):
    mesh = mesh_of(solid.refine_to_length(1.5))
    errors = np.random.default_rng(0).normal(0, noise_mm, (len(mesh.vertices), 1))
    return Mesh(mesh.vertices + errors * mesh.vertex_normals, mesh.faces)
