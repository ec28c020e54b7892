"""A regular grid of voxels, and the closed surface of a signed distance field on it."""

from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.reconstruction.fusion import part_of, pieces

_LEAST_VALUE = 0.01
"""In voxels. A value nearer to zero would put several vertices at one place, which other tools merge."""
_SMOOTHING_STEPS = (0.5, -0.53) * 4
"""Towards the neighbours' mean, then slightly further back."""


@dataclass(frozen=True, eq=False)
class Grid:
    origin: Array
    """The centre of the first voxel."""
    voxel: float
    shape: tuple[int, ...]

    @classmethod
    def covering(cls, bounds: Array, voxel: float) -> "Grid":
        return cls(bounds[0], voxel, tuple(int(side) + 2 for side in np.ptp(bounds, axis=0) / voxel))

    @property
    def bounds(self) -> Array:
        return np.array([self.origin, self.origin + self.voxel * (np.array(self.shape) - 1)])

    @property
    def T_world_grid(self) -> Array:
        return rigid(np.eye(3) * self.voxel, self.origin)

    def points(self, mask: Array) -> Array:
        """The centres of the chosen voxels, in the order in which `mask` indexes them."""
        return self.origin + self.voxel * np.argwhere(mask)

    def heights(self, plane: Array) -> Array:
        a, b, c, d = (plane @ self.T_world_grid).astype(np.float32)
        x, y, z = (np.arange(side, dtype=np.float32) for side in self.shape)
        return (a * x + d)[:, None, None] + (b * y)[:, None] + c * z

    def sample(self, field: Array, points: Array) -> Array:
        """Trilinear. Beyond the grid, a field goes on as it is at the border."""
        return scipy.ndimage.map_coordinates(
            field, (points - self.origin).T / self.voxel, order=1, mode="nearest"
        )

    def surface(self, field: Array) -> Mesh:
        """The watertight surface round where `field`, in millimetres, is negative: by marching cubes."""
        from skimage.measure import marching_cubes  # slow to import

        if not (field < 0).any():
            raise FitError("The views agree on no solid. Check the camera poses and the depth scale.")
        box = scipy.ndimage.find_objects((field < 0).view(np.uint8))[0]
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        values = field[box] / np.float32(self.voxel)
        values = np.where(values < 0, np.minimum(values, -_LEAST_VALUE), np.maximum(values, _LEAST_VALUE))
        vertices, faces, _, _ = marching_cubes(np.pad(values.clip(-3, 3), 1, constant_values=1), 0.0)
        return Mesh(self.origin + self.voxel * (vertices + [side.start - 1 for side in box]), faces)


def smoothed(mesh: Mesh) -> Mesh:
    """A closed mesh without its roughness at the scale of a triangle, and not shrunk (Taubin 1995)."""
    ends = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    neighbours = scipy.sparse.csr_array((1 / np.bincount(ends[0])[ends[0]], ends))
    vertices = mesh.vertices
    for step in _SMOOTHING_STEPS:
        vertices = vertices + step * (neighbours @ vertices - vertices)
    return Mesh(vertices, mesh.faces)


def largest_body(mesh: Mesh) -> tuple[Mesh, float]:
    """The closed piece that holds most volume, and its share of the volume of all. Voids are filled."""
    a, b, c = (mesh.vertices - mesh.bounds.mean(0))[mesh.faces.T]
    piece = pieces(mesh)
    volumes = np.bincount(piece, (a * np.cross(b, c)).sum(1)).clip(0)
    return part_of(mesh, piece == volumes.argmax()), float(volumes.max() / volumes.sum())
