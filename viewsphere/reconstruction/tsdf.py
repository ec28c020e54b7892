"""A dense truncated signed distance field (TSDF) round one object, which also counts empty space.

A scene's volume keeps only the blocks near a surface. Closing a surface needs the rest too: which voxels
the sensors saw through, and which stayed hidden.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.interpolation import bilinear
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.grid import Grid, project_voxel
from viewsphere.reconstruction.sparse_tsdf import STEEPEST_COSINE


@dataclass(frozen=True, eq=False)
class RangeImage:
    """A depth image that is ready to be integrated."""

    depth: Array
    cosines: Array
    """The cosine at which each pixel sees its surface, or 0 beside a hole or a step."""
    P: Array
    """The 3×4 projection matrix from the grid's world to the image's pixels."""
    floor: Array
    """The image says nothing of what lies under this plane."""

    @classmethod
    def of(cls, depth: Array, K: Array, T_camera_world: Array, floor: Array) -> "RangeImage":
        per_mm = K[0, 0] / np.maximum(depth, 1)
        slopes = (cv2.Sobel(depth, cv2.CV_32F, x, 1 - x, scale=1 / 8) * per_mm for x in (0, 1))
        cosines = (1 / np.sqrt(1 + sum(slope**2 for slope in slopes))).astype(np.float32)
        cosines[(cosines < STEEPEST_COSINE) | (cv2.erode(depth, None) == 0)] = 0
        return cls(np.ascontiguousarray(depth, np.float32), cosines, K @ T_camera_world[:3], floor)


@dataclass(frozen=True, eq=False)
class Tsdf:
    """Three arrays with a value for each voxel of a grid."""

    distance: Array
    """The signed distance to the surface in millimetres, negative inside. It is 0 where `weight` is."""
    weight: Array
    """The sum of the views' weights. A view that faces the surface squarely gives 1."""
    empty: Array
    """How many views saw through the voxel, to something well behind it."""


def integrate(images: Sequence[RangeImage], grid: Grid, truncation: float, wanted: Array) -> Tsdf:
    """Fuses the images into the voxels that the mask `wanted` marks. `truncation` is in millimetres."""
    sums, weights, empty = np.zeros((3, *grid.shape), np.float32)
    rows = [np.vstack([image.P, image.floor]) @ grid.T_world_grid for image in images]

    def add(x: int) -> None:
        for image, P in zip(images, rows, strict=True):
            _integrate_slice(
                image.depth, image.cosines, P, x, truncation, wanted[x], sums[x], weights[x], empty[x]
            )

    list(parallel_map(add, range(grid.shape[0]), "Fusing the object"))
    return Tsdf(sums / np.maximum(weights, 1e-6), weights, empty)


@kernel
def _integrate_slice(
    depth: Array,
    cosines: Array,
    P: Array,
    x: int,
    band: float,
    wanted: Array,
    sums: Array,
    weights: Array,
    empty: Array,
) -> None:
    """Adds one view to the slice `x`. Distances are taken along the surface's normal, not the ray."""
    for y in range(wanted.shape[0]):
        for z in range(wanted.shape[1]):
            if not wanted[y, z] or P[3, 0] * x + P[3, 1] * y + P[3, 2] * z + P[3, 3] < 0:
                continue
            u, v, along = project_voxel(P, x, y, z, depth.shape)
            if along == 0:
                continue
            cosine = cosines[int(v + 0.5), int(u + 0.5)]
            if cosine == 0:
                continue
            ahead = bilinear(depth, u, v) - along
            if ahead * cosine > band:
                empty[y, z] += 1
                weights[y, z] += cosine
                sums[y, z] += cosine * band
            elif ahead > -band:
                weight = cosine * min(2 + 2 * ahead / band, 1)
                sums[y, z] += weight * ahead * cosine
                weights[y, z] += weight
