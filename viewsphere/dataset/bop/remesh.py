"""models_eval: pose errors average over vertices, so these must be spread evenly over the surface."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh

_CELLS_ACROSS = 50


def evenly_sampled(mesh: Mesh) -> Mesh:
    """One vertex in each cell of a grid that the surface passes, placed so that edges and corners stay."""
    cell = mesh.diameter / _CELLS_ACROSS
    # Merging first removes the needle triangles of CAD exports, which would multiply when split.
    coarse = _merged(mesh.vertices[mesh.faces], cell / 2)
    return _merged(_split(coarse.vertices[coarse.faces], cell), cell)


def _split(triangles: Array, longest: float) -> Array:
    """Halves long sides. Neighbours halve a shared side alike, so no cracks open."""
    done = []
    while len(triangles):
        sides = np.linalg.norm(np.roll(triangles, -1, 1) - triangles, axis=2)
        small = sides.max(1) <= longest
        done.append(triangles[small])
        order = (sides[~small].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[~small], order[..., None], 1).swapaxes(0, 1)
        middle = (a + b) / 2
        triangles = np.vstack([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
    return np.vstack(done)


def _merged(triangles: Array, cell: float) -> Mesh:
    """Each cell's corners become the one point nearest to the planes of their triangles."""
    corners = triangles.reshape(-1, 3)
    # The odd shift keeps the flat faces of a model off the walls of the grid.
    grid = ((corners - corners.min(0)) / cell + 0.37).astype(int)
    _, cells = np.unique(np.ravel_multi_index(tuple(grid.T), grid.max(0) + 1), return_inverse=True)

    def summed(values: Array) -> Array:
        return np.column_stack([np.bincount(cells, column) for column in values.reshape(len(cells), -1).T])

    centres = summed(corners) / np.bincount(cells)[:, None]
    soup = Mesh(corners, np.arange(len(corners)))
    normals = soup.face_normals.repeat(3, 0)
    weighted = normals * soup.face_areas.repeat(3)[:, None]
    planes = summed(weighted[:, :, None] * normals[:, None]).reshape(-1, 3, 3)
    pull = summed(weighted * ((corners - centres[cells]) * normals).sum(1, keepdims=True))
    damping = 0.01 * np.trace(planes, axis1=1, axis2=2)[:, None, None] + 1e-12
    shifts = np.linalg.solve(planes + damping * np.eye(3), pull[..., None])[..., 0]
    faces = cells.reshape(-1, 3)
    used, faces = np.unique(faces[(faces != np.roll(faces, 1, 1)).all(1)], return_inverse=True)
    return Mesh((centres + shifts.clip(-cell / 2, cell / 2))[used], faces)
