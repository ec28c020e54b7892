"""Points of the scene, each seen in several images, and where given camera poses put them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from viewsphere.arrays import Array
from viewsphere.calibration.trajectory.features import ImageFeatures, Matches
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import invert

_LEAST_PARALLAX = np.radians(2)
"""Between the rays of a point. With less, a third of a pixel changes its distance by over 1%."""


def matvec(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its own vector."""
    return np.einsum("nij,nj->ni", matrices, vectors)


def summed(values: Array, group: Array, count: int) -> Array:
    """The sum of the rows of `values` in each of `count` groups."""
    members = coo_array((np.ones(len(group)), (group, np.arange(len(group)))), (count, len(group)))
    return (members @ values.reshape(len(group), int(np.prod(values.shape[1:])))).reshape(
        count, *values.shape[1:]
    )


@dataclass(frozen=True, eq=False)
class FeatureTracks:
    """A row for each sighting of a point. The points are numbered from 0, without gaps."""

    view: Array
    point: Array
    rays: Array
    depths: Array
    """What the sensor measured there, in millimetres, or 0."""

    @classmethod
    def of(cls, images: Sequence[ImageFeatures], pairs: Sequence[Matches]) -> Self:
        """Chains the matches. A chain that meets one image twice holds a false match, and is left out."""
        counts = [len(image.rays) for image in images]
        starts, view = np.cumsum([0, *counts]), np.repeat(np.arange(len(images)), counts)
        links = np.hstack([pair.features + starts[[[pair.first], [pair.second]]] for pair in pairs])
        _, point = connected_components(coo_array((np.ones(links.shape[1]), tuple(links)), (len(view),) * 2))
        lengths = np.bincount(point)
        views_met = np.bincount(np.unique(point * len(images) + view) // len(images))
        rays, depths = np.vstack([i.rays for i in images]), np.hstack([i.depths for i in images])
        return cls(view, point, rays, depths).of_points((lengths > 1) & (lengths == views_met))

    def __len__(self) -> int:
        return int(self.point.max(initial=-1)) + 1

    def of_points(self, keep: Array) -> Self:
        """The tracks of the points that this mask selects."""
        rows, renumbered = keep[self.point], np.cumsum(keep) - 1
        return type(self)(self.view[rows], renumbered[self.point[rows]], self.rays[rows], self.depths[rows])

    def _normal_equations(self, T_camera_world: Array) -> tuple[Array, Array]:
        T = invert(T_camera_world)[self.view]
        directions = unit(matvec(T[:, :3, :3], self.rays))
        across = np.eye(3) - directions[:, :, None] * directions[:, None]
        pulls = matvec(across, T[:, :3, 3])
        return summed(across, self.point, len(self)), summed(pulls, self.point, len(self))

    def points(self, T_camera_world: Array) -> Array:
        """For each track, the point of the world that is nearest to all its rays."""
        normal, pull = self._normal_equations(T_camera_world)
        return np.linalg.solve(normal + 1e-12 * np.eye(3), pull[..., None])[..., 0]

    def in_cameras(self, T_camera_world: Array, points: Array) -> Array:
        """Each sighting's point, in the frame of its camera."""
        T = T_camera_world[self.view]
        return matvec(T[:, :3, :3], points[self.point]) + T[:, :3, 3]

    def errors(self, T_camera_world: Array) -> Array:
        """How far each sighting lies from its triangulated point, at z = 1."""
        seen = self.in_cameras(T_camera_world, self.points(T_camera_world))
        return np.linalg.norm(seen[:, :2] / np.maximum(seen[:, 2:], 1e-9) - self.rays[:, :2], axis=1)

    def with_parallax(self, T_camera_world: Array) -> Self:
        """The tracks whose rays fix a point, which lies before their cameras."""
        normal, _ = self._normal_equations(T_camera_world)
        spread = np.linalg.eigvalsh(normal)[:, 0] / np.bincount(self.point)
        behind = self.in_cameras(T_camera_world, self.points(T_camera_world))[:, 2] <= 0
        return self.of_points(
            (spread > np.sin(_LEAST_PARALLAX / 2) ** 2) & (np.bincount(self.point, behind) == 0)
        )
