"""Remeshing for BOP's models_eval, by vertex clustering with quadric error metrics (Lindstrom 2000).

Pose errors such as ADD average over vertices, so these must be spread evenly over the surface. Long edges are
subdivided, and then all vertices in each cell of a grid become one.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit

_CELLS_ACROSS, _MOST_CELLS_ACROSS = 55, 300
"""The usual and the largest number of cells along the diagonal of the model's bounding box."""
_FEWEST_CELLS = 2000
"""Cells shrink until the surface has the area of so many, which keeps thin parts from collapsing."""
_LONGEST_EDGE_CELLS = 1.3
"""Edges are halved until they are about a cell long, so that hardly a cell lacks a vertex."""
_GRID_SHIFT_CELLS = 0.37
"""An odd shift keeps the flat faces of a model off the walls of the grid."""
_DAMPING, _LEAST_DAMPING = 0.01, 1e-12
"""The prior's weight as a share of the quadric's trace, and its floor for a cell without area."""


def evenly_sampled(mesh: Mesh) -> Mesh:
    """Remeshes to one vertex in each grid cell that the surface passes. Edges and corners stay sharp."""
    # A pin is thinner than the usual cell, and would collapse to a line.
    for_thin_parts = np.sqrt(mesh.face_areas.sum() / _FEWEST_CELLS)
    diagonal = np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    cell = np.clip(for_thin_parts, diagonal / _MOST_CELLS_ACROSS, diagonal / _CELLS_ACROSS)
    # Merging first removes the needle triangles of CAD exports, which would multiply when split.
    coarse = _cluster_vertices(mesh.vertices[mesh.faces], cell / 2)
    return _cluster_vertices(_subdivide(coarse.vertices[coarse.faces], _LONGEST_EDGE_CELLS * cell), cell)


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


def _cluster_vertices(triangles: Array, cell: float) -> Mesh:
    """Merges the corners in each cell of `cell` millimetres into one vertex, by linear least squares.

    The unknown is the vertex's shift from the mean of the cell's corners. The residuals are its distances to
    the planes of their triangles, weighted by area. A weak prior on a zero shift fixes the directions that a
    flat face or an edge leaves free.
    """
    corners = triangles.reshape(-1, 3)
    axes = np.ascontiguousarray(corners.T)
    x, y, z = ((axes - axes.min(1, keepdims=True)) / cell + _GRID_SHIFT_CELLS).astype(np.int32)
    keys = (x * (y.max() + 1) + y) * (z.max() + 1) + z
    used_cells = np.zeros(keys.max() + 1, bool)
    used_cells[keys] = True
    cells = np.cumsum(used_cells, dtype=np.int32)[keys].astype(np.intp) - 1
    counts, faces = np.bincount(cells), cells.reshape(-1, 3)
    centres = np.column_stack([np.bincount(cells, axis) / counts for axis in axes])
    touching = scipy.sparse.csr_array((np.ones(len(cells)), cells, np.arange(0, len(cells) + 1, 3))).T
    weighted = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    face_quadrics = np.einsum("fi,fj->fij", weighted, unit(weighted))
    quadrics = (touching @ face_quadrics.reshape(-1, 9)).reshape(-1, 3, 3)
    right_side = touching @ np.einsum("fij,fj->fi", face_quadrics, triangles[:, 0])
    right_side -= np.einsum("cij,cj->ci", quadrics, centres)
    damping = _DAMPING * np.trace(quadrics, axis1=1, axis2=2)[:, None, None] + _LEAST_DAMPING
    shifts = np.linalg.solve(quadrics + damping * np.eye(3), right_side[..., None])[..., 0]
    a, b, c = faces.T
    faces = faces[(a != b) & (b != c) & (c != a)]
    _, distinct = np.unique(np.sort(faces) @ [1, 1 << 21, 1 << 42], return_index=True)
    used, faces = np.unique(faces[distinct], return_inverse=True)
    return Mesh((centres + shifts.clip(-cell / 2, cell / 2))[used], faces)
