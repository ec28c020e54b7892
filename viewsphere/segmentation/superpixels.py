"""Superpixels as in SLIC, but from geometry: k-means on position, normal and distance from the plane."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.organised import absorb_small_components
from viewsphere.jit import kernel
from viewsphere.segmentation.scene import TabletopScene

_SPACING_PX = 11
"""The pitch of the grid on which the clusters start."""
_LEAST_PIXELS = 10
_SWEEPS = 4
"""The first sweep only averages the cells of the grid."""
_PLANE_SCALE = 300
"""A distance of depth / 300 from a cluster's plane costs as much as one spacing along it."""
_NORMAL_WEIGHT = 6
"""Normals that differ by 24° cost as much as one spacing."""


def superpixels(scene: TabletopScene) -> Array:
    """int32 labels that number the superpixels from 1, with 0 off the objects."""
    clusters = _cluster(scene.points, scene.normals, scene.objects, _SPACING_PX, scene.focal)
    return absorb_small_components(scene.points, clusters, scene.objects, _LEAST_PIXELS)


@kernel
def _cluster(points: Array, normals: Array, wanted: Array, spacing: int, focal: float) -> Array:
    """Assigns each pixel to the cheapest of the nine clusters round its cell. A mean's last entry is 0 if
    empty.
    """
    height, width = wanted.shape
    across = width // spacing + 3
    labels = np.zeros((height, width), np.int32)
    means = np.zeros(((height // spacing + 3) * across, 7), np.float32)
    for sweep in range(_SWEEPS):
        sums = np.zeros_like(means)
        for v in range(height):
            # The last sweep alone visits every pixel.
            for u in range(0 if sweep == _SWEEPS - 1 else v % 2, width, 1 if sweep == _SWEEPS - 1 else 2):
                if not wanted[v, u]:
                    continue
                x, y, z = points[v, u, 0], points[v, u, 1], points[v, u, 2]
                nx, ny, nz = normals[v, u, 0], normals[v, u, 1], normals[v, u, 2]
                best = home = (v // spacing + 1) * across + u // spacing + 1
                least, along, off = 1e30, (focal / (spacing * z)) ** 2, (_PLANE_SCALE / z) ** 2
                for offset in range(9 if sweep else 0):
                    k = home + (offset // 3 - 1) * across + offset % 3 - 1
                    if means[k, 6] == 0:
                        continue
                    dx, dy, dz = x - means[k, 0], y - means[k, 1], z - means[k, 2]
                    cost = along * (dx * dx + dy * dy + dz * dz)
                    cost += off * (dx * means[k, 3] + dy * means[k, 4] + dz * means[k, 5]) ** 2
                    cost += _NORMAL_WEIGHT * (
                        (nx - means[k, 3]) ** 2 + (ny - means[k, 4]) ** 2 + (nz - means[k, 5]) ** 2
                    )
                    if cost < least:
                        least, best = cost, k
                labels[v, u] = best
                for k, value in enumerate((x, y, z, nx, ny, nz, np.float32(1))):
                    sums[best, k] += value
        for i in range(len(sums)):
            for k in range(7):
                means[i, k] = sums[i, k] / max(sums[i, 6], 1)
    return labels
