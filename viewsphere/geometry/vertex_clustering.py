"""Mesh simplification by vertex clustering with quadric error metrics (Lindstrom 2000)."""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit

_GRID_SHIFT_CELLS = 0.37
"""An odd shift keeps the flat faces of a model off the walls of the grid."""
_DAMPING, _LEAST_DAMPING = 0.01, 1e-12
"""The prior's weight as a share of the quadric's trace, and its floor for a cell without area."""


def cluster_vertices(triangles: Array, cell: float) -> Mesh:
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
