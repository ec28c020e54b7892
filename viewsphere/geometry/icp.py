"""Point-to-plane ICP of many poses at once, against a surface whose nearest points are tabulated."""

from collections.abc import Iterable

import numpy as np

from viewsphere.arrays import Array, kernel
from viewsphere.geometry.surface import Cloud, distance_to_discs
from viewsphere.geometry.transforms import apply, from_vector

_MIN_NORMAL_AGREEMENT = 0.5


class Target:
    """A surface to align to. Its nearest point is known for each cell within `reach` cells of it."""

    def __init__(self, cloud: Cloud, cell: float, reach: int = 4) -> None:
        self.cloud, self.cell = cloud[np.arange(len(cloud))], float(cell)
        self.origin = cloud.points.min(0) - (reach + 1.5) * cell
        shape = ((cloud.points.max(0) - self.origin) / cell).astype(int) + reach + 3
        self.table = np.full(shape, -1, np.int32)
        _tabulate((self.cloud.points - self.origin) / cell, reach, self.table)

    def nearest(self, points: Array) -> Array:
        """An index into `cloud` for each of (..., 3) points, or -1 out of reach."""
        cells = np.clip((points - self.origin) / self.cell, 0, np.array(self.table.shape) - 1).astype(np.intp)
        return self.table[cells[..., 0], cells[..., 1], cells[..., 2]]

    def gaps(self, source: Cloud, poses: Array) -> tuple[Array, Array, Array]:
        """For each pose and point: distance to the surface, cosine between the normals, nearest point.

        The surface is taken as a disc of one cell round each of its points. Out of reach is infinite.
        """
        points = apply(poses, source.points)
        index = self.nearest(points)
        offsets, normals = points - self.cloud.points[index], self.cloud.normals[index]
        distance = distance_to_discs(offsets, normals, 1.2 * self.cell)
        turned = source.normals @ np.swapaxes(poses[..., :3, :3], -1, -2)
        return np.where(index < 0, np.inf, distance), np.einsum("...k,...k", turned, normals), index


def align(source: Cloud, target: Target, poses: Array, reaches: Iterable[float]) -> Array:
    """Improves (n, 4, 4) T_target_source: one step for each reach, past which a pair of points is ignored."""
    poses = np.array(poses, float, order="C")
    centre = source.points.mean(0)
    radius = np.linalg.norm(source.points - centre, axis=1).mean()
    # Damping leaves alone what the surface does not hold, such as a cylinder's turn.
    damping = np.diag([radius**2] * 3 + [1.0] * 3)
    points, normals = np.array(source.points, float, order="C"), np.array(source.normals, float, order="C")
    for reach in reaches:
        pivots = poses[:, :3, :3] @ centre + poses[:, :3, 3]
        sums = np.zeros((len(poses), 7, 7))
        grid = (target.table, target.origin, target.cell, target.cloud.points, target.cloud.normals)
        _sum_equations(poses, pivots, points, normals, *grid, float(reach), sums)
        weight = np.trace(sums[:, 3:6, 3:6], axis1=1, axis2=2)[:, None, None]
        steps = np.linalg.solve(sums[:, :6, :6] + (1e-3 * weight + 0.05) * damping, sums[:, :6, 6:])
        poses = step_about(steps[..., 0], pivots) @ poses
    return poses


def step_about(step: Array, pivot: Array) -> Array:
    """The motion of (..., 6) steps: a rotation vector about `pivot`, then a translation."""
    T = from_vector(step)
    T[..., :3, 3] += pivot - (T[..., :3, :3] @ pivot[..., None])[..., 0]
    return T


@kernel
def _tabulate(points: Array, reach: int, table: Array) -> None:
    best = np.full(table.shape, np.float32((reach + 0.5) ** 2))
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
def _sum_equations(
    poses: Array,
    pivots: Array,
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
    row, p = np.empty(7), np.empty(3)
    for h in range(len(poses)):
        T = poses[h]
        for i in range(len(points)):
            for k in range(3):
                p[k] = T[k, 0] * points[i, 0] + T[k, 1] * points[i, 1] + T[k, 2] * points[i, 2] + T[k, 3]
            a, b, c = (p[0] - origin[0]) / cell, (p[1] - origin[1]) / cell, (p[2] - origin[2]) / cell
            if not (0 <= a < table.shape[0] and 0 <= b < table.shape[1] and 0 <= c < table.shape[2]):
                continue
            j = table[int(a), int(b), int(c)]
            if j < 0:
                continue
            agreement = gap = squared = 0.0
            for k in range(3):
                n, offset = target_normals[j, k], target_points[j, k] - p[k]
                agreement += n * (T[k, 0] * normals[i, 0] + T[k, 1] * normals[i, 1] + T[k, 2] * normals[i, 2])
                gap += n * offset
                squared += offset * offset
                row[3 + k] = n
                p[k] -= pivots[h, k]
            if agreement < _MIN_NORMAL_AGREEMENT or abs(gap) > reach or squared > (reach + cell) ** 2:
                continue
            row[0], row[1] = p[1] * row[5] - p[2] * row[4], p[2] * row[3] - p[0] * row[5]
            row[2], row[6] = p[0] * row[4] - p[1] * row[3], gap
            weight = (1 - (gap / reach) ** 2) ** 2
            for k in range(6):
                for m in range(7):
                    sums[h, k, m] += weight * row[k] * row[m]
