"""Normals and connected components of the large meshes that fusion makes."""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit


def smooth_normals(mesh: Mesh) -> Array:
    """Returns the vertex normals, averaged over two rings of triangles round each vertex."""
    corners, starts = mesh.faces.ravel(), np.arange(0, mesh.faces.size + 1, 3, dtype=np.int32)
    shape = len(mesh.faces), len(mesh.vertices)
    corners_of = scipy.sparse.csr_array((np.ones(len(corners), np.float32), corners, starts), shape=shape)
    a, b, c = (mesh.vertices.astype(np.float32).take(corner, axis=0) for corner in mesh.faces.T)
    sums = corners_of.T @ (corners_of @ (corners_of.T @ np.cross(b - a, c - a)))
    sums[:, 2] += np.float32(1e-12)  # so that a vertex whose triangles cancel has a direction too
    return unit(sums).astype(float)


def pieces(mesh: Mesh) -> Array:
    """Returns the number of each face's connected component."""
    ends = np.repeat(mesh.faces[:, 0], 2), mesh.faces[:, 1:].ravel()
    graph = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), shape=(len(mesh.vertices),) * 2)
    graph.has_canonical_format = True  # repeated links do no harm, and sorting them out is slow
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].take(mesh.faces[:, 0])


def part_of(mesh: Mesh, faces: Array) -> Mesh:
    """Returns the mesh of the faces in a mask, without the vertices that they do not use."""
    kept, used = mesh.faces.compress(faces, axis=0), np.zeros(len(mesh.vertices), bool)
    used[kept] = True
    colours = None if mesh.colours is None else mesh.colours[used]
    return Mesh(mesh.vertices.compress(used, axis=0), (np.cumsum(used) - 1).take(kept), colours)


def without_specks(mesh: Mesh, least_faces: float) -> Mesh:
    """Removes the connected components that have fewer than `least_faces` faces."""
    if not len(mesh.faces):
        return mesh
    piece = pieces(mesh)
    return part_of(mesh, np.bincount(piece)[piece] >= least_faces)
