"""A regular grid of voxels, and the closed surface of a signed distance field on it, by marching cubes."""

from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.jit import kernel
from viewsphere.reconstruction.fused_meshes import part_of, pieces
from viewsphere.registration.point_to_plane import moved

_LEAST_VALUE = 0.01
"""Values stay this many voxels from zero, or several vertices would coincide, which other tools merge."""
_SMOOTHING_STEPS = (0.5, -0.53) * 4
"""Taubin's λ and μ, four times: a step towards the neighbours' mean, then one slightly further back."""
_LARGEST_VALUE = 3
"""Values are cut off at this many voxels, so that a jump in the field does not displace a vertex."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of a box of cubic voxels, each `voxel` millimetres wide."""

    origin: Array
    """The centre of the first voxel."""
    voxel: float
    shape: tuple[int, ...]

    @classmethod
    def covering(cls, bounds: Array, voxel: float) -> "Grid":
        """Returns the grid that covers the box between a lowest and a highest corner."""
        return cls(bounds[0], voxel, tuple(int(side) + 2 for side in np.ptp(bounds, axis=0) / voxel))

    @property
    def bounds(self) -> Array:
        """The centres of the first and the last voxel."""
        return np.array([self.origin, self.origin + self.voxel * (np.array(self.shape) - 1)])

    @property
    def T_world_grid(self) -> Array:
        """The scaling transform from a voxel's indices to its centre."""
        return rigid(np.eye(3) * self.voxel, self.origin)

    def points(self, mask: Array) -> Array:
        """Returns the centres of the chosen voxels, in the order in which `mask` indexes them."""
        return self.origin + self.voxel * np.argwhere(mask)

    def indices(self, points: Array) -> tuple[Array, ...]:
        """Returns the x, y and z indices of the voxels that hold points. Those outside are left out."""
        cells = np.rint((points - self.origin) / self.voxel).astype(int)
        return tuple(cells[((cells >= 0) & (cells < self.shape)).all(1)].T)

    def heights(self, plane: Array) -> Array:
        """Returns each voxel's signed distance from a plane (a, b, c, d)."""
        a, b, c, d = (plane @ self.T_world_grid).astype(np.float32)
        x, y, z = (np.arange(side, dtype=np.float32) for side in self.shape)
        return (a * x + d)[:, None, None] + (b * y)[:, None] + c * z

    def sample(self, field: Array, points: Array) -> Array:
        """Interpolates a field trilinearly at points. Beyond the grid, it goes on as at the border."""
        return scipy.ndimage.map_coordinates(
            field, (points - self.origin).T / self.voxel, order=1, mode="nearest"
        )

    def surface(self, field: Array) -> Mesh:
        """Extracts by marching cubes the watertight surface round where `field`, in mm, is negative."""
        from skimage.measure import marching_cubes  # slow to import

        if not (field < 0).any():
            raise FitError("The views agree on no solid. Check the camera poses and the depth scale.")
        box = scipy.ndimage.find_objects((field < 0).view(np.uint8))[0]
        box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
        values = field[box] / np.float32(self.voxel)
        values = np.where(values < 0, np.minimum(values, -_LEAST_VALUE), np.maximum(values, _LEAST_VALUE))
        vertices, faces, _, _ = marching_cubes(
            np.pad(values.clip(-_LARGEST_VALUE, _LARGEST_VALUE), 1, constant_values=1), 0.0
        )
        return Mesh(self.origin + self.voxel * (vertices + [side.start - 1 for side in box]), faces)


@kernel
def project_voxel(P: Array, x: int, y: int, z: int, shape: tuple[int, int]) -> tuple[float, float, float]:
    """Projects a voxel's indices by `P` to a column, a row and a depth, for other kernels.

    The depth is 0 for a voxel behind the camera, or where an image of this shape cannot be interpolated.
    """
    u, v, depth = moved(P, x, y, z, 1.0)
    u, v = u / depth, v / depth
    return u, v, depth if depth > 0 and 0 <= u < shape[1] - 1 and 0 <= v < shape[0] - 1 else 0.0


def smoothed(mesh: Mesh) -> Mesh:
    """Smooths a closed mesh at the scale of a triangle, without shrinking it (Taubin 1995)."""
    ends = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    neighbours = scipy.sparse.csr_array((1 / np.bincount(ends[0])[ends[0]], ends))
    vertices = mesh.vertices
    for step in _SMOOTHING_STEPS:
        vertices = vertices + step * (neighbours @ vertices - vertices)
    return Mesh(vertices, mesh.faces)


def largest_body(mesh: Mesh) -> tuple[Mesh, float]:
    """Returns the component that holds most volume, and its share of all volume. Voids are filled."""
    a, b, c = (mesh.vertices - mesh.bounds.mean(0))[mesh.faces.T]
    piece = pieces(mesh)
    volumes = np.bincount(piece, (a * np.cross(b, c)).sum(1)).clip(0)
    return part_of(mesh, piece == volumes.argmax()), float(volumes.max() / volumes.sum())
