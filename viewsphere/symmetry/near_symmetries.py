"""The motions that lay a model nearly onto itself. Symmetries and look-alike poses both come from them."""

from functools import cached_property

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.surface import OrientedPoints, outer_surface
from viewsphere.geometry.transforms import apply, turn
from viewsphere.registration.icp import Target, align

_STARTS = 500


def distinct(poses: Array, points: Array, apart: float, limit: int | None = None) -> list[int]:
    """Of poses that move `points` less than `apart` from each other on average, the first."""
    moved = np.ascontiguousarray(apply(poses, points).transpose(0, 2, 1), np.float32)
    left, kept = np.arange(len(poses)), list[int]()
    while len(left) and len(kept) != limit:
        kept.append(int(left[0]))
        gaps = moved[left] - moved[left[0]]
        left = left[np.sqrt(np.einsum("nkm,nkm->nm", gaps, gaps)).mean(1) >= apart]
    return kept


class Shape:
    """A model with what is worked out from it once."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh

    @cached_property
    def surface(self) -> OrientedPoints:
        return outer_surface(self.mesh)

    @cached_property
    def outer_area(self) -> float:
        """That of the convex hull, which inner walls and threads do not swell."""
        return float(scipy.spatial.ConvexHull(self.surface.points[:2000], qhull_options="QJ").area)

    @cached_property
    def centre(self) -> Array:
        return self.surface.points.mean(0)

    @cached_property
    def landmarks(self) -> Array:
        """A few points that stand for the model when two poses are compared."""
        return self.surface.points[:24]

    @cached_property
    def target(self) -> Target:
        cell = self.mesh.diameter / 80
        return Target(self.surface.thinned(cell), cell)

    def deviations(self, motions: Array, count: int = 2000) -> Array:
        """(motions, count): how far each moved point lies from the unmoved surface, in diameters."""
        distance = self.target.gaps(self.surface[:count], motions)[0]
        return np.minimum(distance / self.mesh.diameter, 0.06)

    @cached_property
    def near_symmetries(self) -> Array:
        """The identity, then other motions at which ICP of the model onto itself settles, best first."""
        from scipy.spatial.transform import Rotation  # slow to import, and `build` rarely gets here

        diameter = self.mesh.diameter
        axes = np.linalg.eigh(np.cov(self.surface.points.T))[1]
        box = Rotation.create_group("O").as_matrix()
        rotations = [box, axes @ box @ axes.T, Rotation.random(_STARTS, rng=0).as_matrix()]
        poses = np.tile(np.eye(4), (_STARTS + 48, 1, 1))
        poses[:, :3, :3] = np.vstack(rotations)
        poses[:, :3, 3] = self.centre - poses[:, :3, :3] @ self.centre
        coarse = Target(self.surface[:8000].thinned(diameter / 25), diameter / 25)
        poses = align(self.surface[:160], coarse, poses, diameter * np.geomspace(0.25, 0.05, 10))
        poses = poses[np.argsort(self.deviations(poses, 200).mean(1))]
        poses = poses[distinct(poses, self.landmarks, 0.06 * diameter, 120)]
        poses = align(self.surface[:800], self.target, poses, diameter * np.geomspace(0.05, 0.015, 8))
        misfit = self.deviations(poses, 800).mean(1)
        poses = np.vstack([np.eye(4)[None], poses[np.argsort(misfit)][np.sort(misfit) < 0.025]])
        return poses[distinct(poses, self.landmarks, 0.03 * diameter)]

    @cached_property
    def turning_axes(self) -> list[tuple[Array, Array]]:
        """(direction, point) of three lines; about the first, the surface slides along itself best."""
        cloud, radius = self.surface[:6000], self.mesh.diameter / 2
        rows = np.hstack([np.cross(cloud.points - self.centre, cloud.normals) / radius, cloud.normals])
        lines = []
        for rank in range(3):
            weights = np.ones(len(rows))
            for scale in (0.3, 0.1, 0.05, 0.03, 0.02):
                H = (rows.T * weights) @ rows
                shifts = -np.linalg.solve(H[3:, 3:] + 1e-6 * len(rows) * np.eye(3), H[3:, :3])
                direction = np.linalg.eigh(H[:3, :3] + H[:3, 3:] @ shifts)[1][:, rank]
                weights = 1 / (1 + (rows @ np.append(direction, shifts @ direction) / scale) ** 2)
            lines.append((unit(direction), self.centre + radius * np.cross(direction, shifts @ direction)))
        return lines

    def turns(self, direction: Array, point: Array, steps: int = 36) -> Array:
        return np.array([turn(direction, 360 * step / steps, point) for step in range(1, steps)])
