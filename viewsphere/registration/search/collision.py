"""What holds for solid things, seen or not: they do not pass through each other, and they lie on a side."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.surface import OrientedPoints, spread_directions
from viewsphere.geometry.transforms import invert
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved

_FILLING, _CONTACTS = 40, 30_000
_HEIGHT_STEP, _SLOPE_BINS = 0.04, 11
_BOX_WALLS = sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:]
_WALLS = np.vstack([unit(np.array(_BOX_WALLS)), spread_directions(16)])
"""The hull is stood in for by planes that face these ways, first those that cut off most."""


class CollisionShape:
    """A model's convex hull. A plane is a unit normal and an offset, and is positive on its outer side."""

    def __init__(self, mesh: Mesh, surface: OrientedPoints) -> None:
        random, vertices = np.random.default_rng(0), mesh.hull_vertices
        directions = np.vstack([_WALLS, spread_directions(400)])
        self.corners = vertices[np.unique((vertices @ directions.T).argmax(0))]
        self.walls = np.column_stack([_WALLS, -(self.corners @ _WALLS.T).max(0)])
        hull = ConvexHull(self.corners, qhull_options="QJ")
        self.volume = max(hull.volume, 1e-3 * mesh.diameter**3)
        inside = random.uniform(mesh.bounds[0], mesh.bounds[1], (4000, 3))
        outside = (inside @ self.walls[:, :3].T + self.walls[:, 3]).max(1) > 0
        self.filling = inside[np.argsort(outside, kind="stable")[:_FILLING]]
        self.filling[0] = centre = self.filling.mean(0)
        self._reach = float(np.linalg.norm(self.filling - centre, axis=1).max())

        # Dropped in any direction, it tips onto the facet below its centre, and on from there.
        normals = hull.equations[:, :3]
        heights = np.maximum(-hull.equations @ [*np.mean([mesh.bounds.mean(0), centre], 0), 1], 1e-6)
        rolled = [spread_directions(150)]
        for _ in range(3):
            rolled.append(normals[(rolled[-1] @ normals.T / heights).argmax(1)])
        self.ups = -np.vstack([rolled[1], rolled[3]])
        """The ways up that it can lie, the likelier ones more often."""

        self._step = _HEIGHT_STEP * mesh.diameter
        sides = random.integers(len(self.ups), size=_CONTACTS)
        floors = np.column_stack([self.ups, -(self.corners @ self.ups.T).min(0)])[sides]
        contacts = surface[random.integers(len(surface), size=_CONTACTS)]
        keys = self._keys(contacts, floors)
        order = np.argsort(keys)
        self._sorted_keys, self._feet = keys[order], invert(_feet(contacts, floors, random))[order]

    def _keys(self, cloud: OrientedPoints, planes: Array) -> Array:
        """Height above the plane and slope, neither of which changes as a part slides or turns on it."""
        heights = (cloud.points * planes[..., :3]).sum(1) + planes[..., 3]
        slopes = np.arccos((cloud.normals * planes[..., :3]).sum(1).clip(-1, 1)) / np.pi * (_SLOPE_BINS - 1)
        return (heights // self._step * _SLOPE_BINS + slopes.round()).astype(int)

    def laid_on(self, table: Array, seen: OrientedPoints, count: int, random: np.random.Generator) -> Array:
        """Random poses in which the model lies on the table and passes through a seen point."""
        keys = self._keys(seen, table)
        first, last = (np.searchsorted(self._sorted_keys, keys, side) for side in ("left", "right"))
        if not len(possible := np.flatnonzero(last > first)):
            return np.zeros((0, 4, 4))
        chosen = random.choice(possible, count)
        return _feet(seen[chosen], table, random) @ self._feet[random.integers(first[chosen], last[chosen])]

    def overlap(self, poses: Array, others: Sequence[tuple[Array, float]]) -> Array:
        """What each pose has in common with other (walls, volume), as a share of the smaller of the two."""
        shares = np.zeros(len(poses))
        for walls, volume in others:
            _add_overlap(poses, self.filling, self._reach, walls, max(self.volume / volume, 1.0), shares)
        return shares

    def stance(self, poses: Array, table: Array) -> tuple[Array, Array]:
        """How far each pose is above the table, and the cosine of its tilt from the nearest way to lie."""
        ups = table[:3] @ poses[:, :3, :3]
        lift = (ups @ self.corners.T).min(1) + poses[:, :3, 3] @ table[:3] + table[3]
        return lift, (ups @ self.ups.T).max(1)


def _feet(cloud: OrientedPoints, planes: Array, random: np.random.Generator) -> Array:
    """Frames on the plane below each point: z up, x the way that the point faces, or any if it faces up."""
    up = np.broadcast_to(planes[..., :3], cloud.points.shape)
    y = unit(np.cross(up, cloud.normals + random.normal(0, 0.01, up.shape)))
    foot = cloud.points - up * ((cloud.points * up).sum(1) + planes[..., 3])[:, None]
    frames = np.zeros((len(cloud), 4, 4))
    frames[:, :3], frames[:, 3, 3] = np.stack([np.cross(y, up), y, up, foot], axis=2), 1
    return frames


@kernel
def _add_overlap(
    poses: Array, filling: Array, reach: float, walls: Array, weight: float, overlap: Array
) -> None:
    """Adds `weight` times the share of each pose's volume that lies within the walls.

    No point of `filling` is further than `reach` from its first.
    """
    for h in range(len(poses)):
        for i in range(len(filling)):
            x, y, z = moved(poses[h], filling[i, 0], filling[i, 1], filling[i, 2], 1.0)
            enough, outside = reach if i == 0 else 0.0, -np.inf
            for k in range(len(walls)):
                outside = max(outside, walls[k, 0] * x + walls[k, 1] * y + walls[k, 2] * z + walls[k, 3])
                if outside > enough:
                    break
            if outside > reach:
                break
            overlap[h] += (outside <= 0) * weight / len(filling)
