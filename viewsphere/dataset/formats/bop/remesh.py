"""models_eval: pose errors average over vertices, so these must be spread evenly over the surface."""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit

_CELLS_ACROSS, _MOST_CELLS_ACROSS = 55, 300
_FEWEST_CELLS = 2000


def evenly_sampled(mesh: Mesh) -> Mesh:
    """One vertex in each cell of a grid that the surface passes, placed so that edges and corners stay."""
    # A pin is thinner than the usual cell, and would collapse to a line.
    for_thin_parts = np.sqrt(mesh.face_areas.sum() / _FEWEST_CELLS)
    diagonal = np.linalg.norm(np.ptp(mesh.bounds, axis=0))
    cell = np.clip(for_thin_parts, diagonal / _MOST_CELLS_ACROSS, diagonal / _CELLS_ACROSS)
    # Merging first removes the needle triangles of CAD exports, which would multiply when split.
    coarse = _merged(mesh.vertices[mesh.faces], cell / 2)
    return _merged(_split(coarse.vertices[coarse.faces], 1.3 * cell), cell)


def _split(triangles: Array, longest: float) -> Array:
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


def _merged(triangles: Array, cell: float) -> Mesh:
    """Each cell's corners become the one point nearest to the planes of their triangles."""
    corners = triangles.reshape(-1, 3)
    # The odd shift keeps the flat faces of a model off the walls of the grid.
    axes = np.ascontiguousarray(corners.T)
    x, y, z = ((axes - axes.min(1, keepdims=True)) / cell + 0.37).astype(np.int32)
    keys = (x * (y.max() + 1) + y) * (z.max() + 1) + z
    used_cells = np.zeros(keys.max() + 1, bool)
    used_cells[keys] = True
    cells = np.cumsum(used_cells, dtype=np.int32)[keys].astype(np.intp) - 1
    counts, faces = np.bincount(cells), cells.reshape(-1, 3)
    centres = np.column_stack([np.bincount(cells, axis) / counts for axis in axes])
    touching = scipy.sparse.csr_array((np.ones(len(cells)), cells, np.arange(0, len(cells) + 1, 3))).T
    weighted = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    own_planes = np.einsum("fi,fj->fij", weighted, unit(weighted))
    planes = (touching @ own_planes.reshape(-1, 9)).reshape(-1, 3, 3)
    pull = touching @ np.einsum("fij,fj->fi", own_planes, triangles[:, 0])
    pull -= np.einsum("cij,cj->ci", planes, centres)
    damping = 0.01 * np.trace(planes, axis1=1, axis2=2)[:, None, None] + 1e-12
    shifts = np.linalg.solve(planes + damping * np.eye(3), pull[..., None])[..., 0]
    a, b, c = faces.T
    faces = faces[(a != b) & (b != c) & (c != a)]
    _, distinct = np.unique(np.sort(faces) @ [1, 1 << 21, 1 << 42], return_index=True)
    used, faces = np.unique(faces[distinct], return_inverse=True)
    return Mesh((centres + shifts.clip(-cell / 2, cell / 2))[used], faces)
