"""Remeshing for BOP's models_eval, by vertex clustering with quadric error metrics (Lindstrom 2000).

Pose errors such as ADD average over vertices, so these must be spread evenly over the surface. Long edges are
subdivided, and then all vertices in each cell of a grid become one.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.vertex_clustering import cluster_vertices

_CELLS_ACROSS, _MOST_CELLS_ACROSS = 55, 300
"""The usual and the largest number of cells along the diagonal of the model's bounding box."""
_FEWEST_CELLS = 2000
"""Cells shrink until the surface has the area of so many, which keeps thin parts from collapsing."""
_LONGEST_EDGE_CELLS = 1.3
"""Edges are halved until they are about a cell long, so that hardly a cell lacks a vertex."""


def evenly_sampled(mesh: Mesh) -> Mesh:
    """Remeshes to one vertex in each grid cell that the surface passes. Edges and corners stay sharp."""
    # A pin is thinner than the usual cell, and would collapse to a line.
    for_thin_parts = np.sqrt(mesh.face_areas.sum() / _FEWEST_CELLS)
    diagonal = np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    cell = np.clip(for_thin_parts, diagonal / _MOST_CELLS_ACROSS, diagonal / _CELLS_ACROSS)
    # Merging first removes the needle triangles of CAD exports, which would multiply when split.
    coarse = cluster_vertices(mesh.vertices[mesh.faces], cell / 2)
    return cluster_vertices(_subdivide(coarse.vertices[coarse.faces], _LONGEST_EDGE_CELLS * cell), cell)


def _subdivide(triangles: Array, longest: float) -> Array:
    """Halves long sides. Neighbours halve a shared side alike, so no cracks open."""
    done = []
    while len(triangles):
        steps = np.roll(triangles, -1, 1) - triangles
        sides = np.einsum("fsi,fsi->fs", steps, steps)
        small = np.maximum.reduce(list(sides.T)) <= longest**2
        done.append(triangles[small])
        order = (sides[~small].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = triangles[np.flatnonzero(~small), order.T]
        middle = (a + b) / 2
        triangles = np.vstack([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
    return np.vstack(done)
