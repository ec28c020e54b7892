"""Point-to-plane ICP of many poses at once, against a surface whose nearest points are tabulated."""

from collections.abc import Iterable

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.surface import OrientedPoints, distance_to_discs
from viewsphere.geometry.transforms import apply, from_vector
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import (
    add_pair,
    empty_sums,
    moved,
    stepped,
    tukey_weight,
    turned_back,
)

_MIN_NORMAL_AGREEMENT = 0.5
"""The least cosine between a pair's normals, which keeps the two sides of a wall apart."""
_DAMPING = 1.3e-3
"""The Levenberg-Marquardt damping, as a share of the correspondences' total weight."""
_DISC_CELLS = 1.2
"""The radius in cells of the disc round each point of a surface, so that neighbours leave no gap."""


class Target:
    """The fixed surface of ICP, with a lookup table of nearest neighbours.

    The table has cells of `cell` millimetres, and is filled within `reach` cells of the surface.
    """

    def __init__(self, cloud: OrientedPoints, cell: float, reach: int = 4) -> None:
        self.cloud, self.cell = cloud[np.arange(len(cloud))], float(cell)
        self.origin = cloud.points.min(0) - (reach + 1.5) * cell
        shape = ((cloud.points.max(0) - self.origin) / cell).astype(int) + reach + 3
        self.table = np.full(shape, -1, np.int32)
        best = np.full(shape, (reach + 0.5) ** 2, np.float32)
        _tabulate((self.cloud.points - self.origin) / cell, reach, best, self.table)

    def nearest(self, points: Array) -> Array:
        """Returns an index into `cloud` for each of (..., 3) points, or -1 out of reach."""
        cells = np.clip((points - self.origin) / self.cell, 0, np.array(self.table.shape) - 1).astype(np.intp)
        return self.table[cells[..., 0], cells[..., 1], cells[..., 2]]

    def gaps(self, source: OrientedPoints, poses: Array) -> tuple[Array, Array, Array]:
        """Returns, for each pose and point, the distance in mm, the normals' cosine and the nearest index.

        The surface is taken as a disc of one cell round each of its points. Out of reach is infinite.
        """
        points = apply(poses, source.points)
        index = self.nearest(points)
        offsets, normals = points - self.cloud.points[index], self.cloud.normals[index]
        distance = distance_to_discs(offsets, normals, _DISC_CELLS * self.cell)
        turned = source.normals @ np.swapaxes(poses[..., :3, :3], -1, -2)
        return np.where(index < 0, np.inf, distance), np.einsum("...k,...k", turned, normals), index


def align(source: OrientedPoints, target: Target, poses: Array, reaches: Iterable[float]) -> Array:
    """Refines (n, 4, 4) T_target_source by point-to-plane ICP, with one step for each of the `reaches`.

    The unknowns are each pose's six. A residual is a source point's distance from the tangent plane at its
    nearest target point, under Tukey's loss with the reach as its cutoff. There is no prior, but each step is
    damped.
    """
    poses = np.array(poses, float, order="C")
    centre = source.points.mean(0)
    radius = np.linalg.norm(source.points - centre, axis=1).mean()
    points, normals = np.array(source.points, float, order="C"), np.array(source.normals, float, order="C")
    grid = (target.table, target.origin, target.cell, target.cloud.points, target.cloud.normals)
    for reach in reaches:
        sums = empty_sums(len(poses))
        _pair_with_nearest(poses, centre, points, normals, *grid, float(reach), sums)
        poses = stepped(poses, sums, centre, radius, _DAMPING)
    return poses


def step_about(step: Array, pivot: Array) -> Array:
    """Returns the transforms of (..., 6) steps: a rotation vector about `pivot`, then a translation."""
    T = from_vector(step)
    T[..., :3, 3] += pivot - (T[..., :3, :3] @ pivot[..., None])[..., 0]
    return T


@kernel
def _tabulate(points: Array, reach: int, best: Array, table: Array) -> None:
    """Fills `table` with the index of the nearest of `points` to each cell's centre, within `reach` cells.

    `best` holds each cell's least squared distance so far.
    """
    for index in range(len(points)):
        x, y, z = points[index, 0] - 0.5, points[index, 1] - 0.5, points[index, 2] - 0.5
        for i in range(int(x + 0.5) - reach, int(x + 0.5) + reach + 1):
            for j in range(int(y + 0.5) - reach, int(y + 0.5) + reach + 1):
                flat = (i - x) * (i - x) + (j - y) * (j - y)
                for k in range(int(z + 0.5) - reach, int(z + 0.5) + reach + 1):
                    squared = flat + (k - z) * (k - z)
                    if squared < best[i, j, k]:
                        best[i, j, k], table[i, j, k] = squared, index


@kernel
def _pair_with_nearest(
    poses: Array,
    pivot: Array,
    points: Array,
    normals: Array,
    table: Array,
    origin: Array,
    cell: float,
    target_points: Array,
    target_normals: Array,
    reach: float,
    sums: Array,
) -> None:
    """Adds each point's pair to the normal equations `sums` of each pose."""
    for h in range(len(poses)):
        T = poses[h]
        for i in range(len(points)):
            x, y, z = moved(T, points[i, 0], points[i, 1], points[i, 2], 1.0)
            u, v, w = (x - origin[0]) / cell, (y - origin[1]) / cell, (z - origin[2]) / cell
            if not (0 <= u < table.shape[0] and 0 <= v < table.shape[1] and 0 <= w < table.shape[2]):
                continue
            j = table[int(u), int(v), int(w)]
            if j < 0:
                continue
            x, y, z = target_points[j, 0] - x, target_points[j, 1] - y, target_points[j, 2] - z
            gap = x * target_normals[j, 0] + y * target_normals[j, 1] + z * target_normals[j, 2]
            if abs(gap) > reach or x * x + y * y + z * z > (reach + cell) ** 2:
                continue
            a, b, c = turned_back(T, target_normals[j, 0], target_normals[j, 1], target_normals[j, 2])
            if a * normals[i, 0] + b * normals[i, 1] + c * normals[i, 2] >= _MIN_NORMAL_AGREEMENT:
                arm = points[i, 0] - pivot[0], points[i, 1] - pivot[1], points[i, 2] - pivot[2]
                add_pair(sums, h, arm, (a, b, c), 0.0, gap, tukey_weight(gap, reach))
