"""Physical priors on a pose: solid things do not pass through each other, and they rest in stable poses."""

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

_BOX_WALLS = sorted(product((-1, 0, 1), repeat=3), key=np.count_nonzero)[1:]
_WALLS = np.vstack([unit(np.array(_BOX_WALLS)), spread_directions(16)])
"""The hull is approximated by bounding planes with these normals, first those that cut off most."""
_INTERIOR_POINTS = 40
"""The overlap of two volumes is estimated from this many points inside one."""
_INTERIOR_DRAWS = 4000
"""Those points are taken from this many random ones in the bounding box."""
_CORNER_DIRECTIONS = 400
"""The hull is simplified to its outermost vertices in this many directions."""
_LEAST_VOLUME = 1e-3
"""A sheet is given this volume, in cubed diameters, so that it can be divided by."""
_DROPS = 150
"""Stable poses are found by dropping the hull in this many directions."""
_CONTACTS = 30_000
"""This many random pairs of a stable pose and a surface point are tabulated."""
_HEIGHT_STEP, _SLOPE_BINS = 0.04, 11
"""The table's key is the point's height, in steps of this many diameters, and its slope, in steps of 18°."""


def distance_outside(walls: Array, points: Array) -> Array:
    """Returns how far each point lies outside a convex body, whose (n, 4) planes face outwards."""
    return (points @ walls[:, :3].T + walls[:, 3]).max(1)


class CollisionShape:
    """A model's convex hull, with its stable resting poses.

    A plane is a unit normal and an offset, and is positive on its outer side.
    """

    def __init__(self, mesh: Mesh, surface: OrientedPoints) -> None:
        random, vertices = np.random.default_rng(0), mesh.hull_vertices
        directions = np.vstack([_WALLS, spread_directions(_CORNER_DIRECTIONS)])
        self.corners = vertices[np.unique((vertices @ directions.T).argmax(0))]
        self.walls = np.column_stack([_WALLS, -(self.corners @ _WALLS.T).max(0)])
        hull = ConvexHull(self.corners, qhull_options="QJ")
        self.volume = max(hull.volume, _LEAST_VOLUME * mesh.diameter**3)
        inside = random.uniform(mesh.bounds[0], mesh.bounds[1], (_INTERIOR_DRAWS, 3))
        outside = distance_outside(self.walls, inside) > 0
        self.interior = inside[np.argsort(outside, kind="stable")[:_INTERIOR_POINTS]]
        self.interior[0] = centre = self.interior.mean(0)
        self._reach = float(np.linalg.norm(self.interior - centre, axis=1).max())

        # Dropped in any direction, it tips onto the facet below its centre, and on from there.
        normals = hull.equations[:, :3]
        heights = np.maximum(-hull.equations @ [*np.mean([mesh.bounds.mean(0), centre], 0), 1], 1e-6)
        rolled = [spread_directions(_DROPS)]
        for _ in range(3):
            rolled.append(normals[(rolled[-1] @ normals.T / heights).argmax(1)])
        self.ups = -np.vstack([rolled[1], rolled[3]])
        """The upward direction of each stable pose in the model's frame, the likelier ones more often."""
        self._distinct_ups = np.unique(self.ups, axis=0)

        self._step = _HEIGHT_STEP * mesh.diameter
        sides = random.integers(len(self.ups), size=_CONTACTS)
        floors = np.column_stack([self.ups, -(self.corners @ self.ups.T).min(0)])[sides]
        contacts = surface[random.integers(len(surface), size=_CONTACTS)]
        keys = self._keys(contacts, floors)
        order = np.argsort(keys)
        self._sorted_keys, self._foot_frames = (
            keys[order],
            invert(_foot_frames(contacts, floors, random))[order],
        )

    def _keys(self, cloud: OrientedPoints, planes: Array) -> Array:
        """Quantises height above the plane and slope, which stay the same as a part slides or turns on it."""
        heights = (cloud.points * planes[..., :3]).sum(1) + planes[..., 3]
        slopes = np.arccos((cloud.normals * planes[..., :3]).sum(1).clip(-1, 1)) / np.pi * (_SLOPE_BINS - 1)
        return (heights // self._step * _SLOPE_BINS + slopes.round()).astype(int)

    def laid_on(self, table: Array, seen: OrientedPoints, count: int, random: np.random.Generator) -> Array:
        """Returns `count` random poses in which the model rests on the table and meets a seen point."""
        keys = self._keys(seen, table)
        first, last = (np.searchsorted(self._sorted_keys, keys, side) for side in ("left", "right"))
        if not len(possible := np.flatnonzero(last > first)):
            return np.zeros((0, 4, 4))
        chosen = random.choice(possible, count)
        return (
            _foot_frames(seen[chosen], table, random)
            @ self._foot_frames[random.integers(first[chosen], last[chosen])]
        )

    def overlap(self, poses: Array, others: Sequence[tuple[Array, float]]) -> Array:
        """Returns each pose's overlap with other (walls, volume), as a share of the smaller volume."""
        shares = np.zeros(len(poses))
        if others:
            walls = np.array([walls for walls, _ in others])
            weights = np.array([max(self.volume / volume, 1.0) for _, volume in others])
            _add_overlap(np.ascontiguousarray(poses), self.interior, self._reach, walls, weights, shares)
        return shares

    def stance(self, poses: Array, table: Array) -> tuple[Array, Array]:
        """Returns each pose's height above the table, and the cosine of its tilt from a stable pose."""
        ups = table[:3] @ poses[:, :3, :3]
        lift = (self.corners @ ups.T).min(0) + poses[:, :3, 3] @ table[:3] + table[3]
        return lift, (self._distinct_ups @ ups.T).max(0)


def _foot_frames(cloud: OrientedPoints, planes: Array, random: np.random.Generator) -> Array:
    """Returns a frame on the plane below each point, with z up and x the way that the point faces.

    A little noise on the normal gives a random x to a point that faces up.
    """
    up = np.broadcast_to(planes[..., :3], cloud.points.shape)
    y = unit(np.cross(up, cloud.normals + random.normal(0, 0.01, up.shape)))
    foot = cloud.points - up * ((cloud.points * up).sum(1) + planes[..., 3])[:, None]
    frames = np.zeros((len(cloud), 4, 4))
    frames[:, :3], frames[:, 3, 3] = np.stack([np.cross(y, up), y, up, foot], axis=2), 1
    return frames


@kernel
def _add_overlap(
    poses: Array, interior: Array, reach: float, walls: Array, weights: Array, overlap: Array
) -> None:
    """Adds the share of each pose's volume that lies within each solid's walls, times the solid's weight.

    No point of `interior` is further than `reach` from its first.
    """
    x, y, z = np.empty(_INTERIOR_POINTS), np.empty(_INTERIOR_POINTS), np.empty(_INTERIOR_POINTS)
    for h in range(len(poses)):
        for i in range(_INTERIOR_POINTS):
            x[i], y[i], z[i] = moved(poses[h], interior[i, 0], interior[i, 1], interior[i, 2], 1.0)
        for solid in range(len(walls)):
            inside = (1 << _INTERIOR_POINTS) - 1  # a bit for each point that no wall has cut off
            for k in range(walls.shape[1]):
                a, b, c, d = walls[solid, k, 0], walls[solid, k, 1], walls[solid, k, 2], walls[solid, k, 3]
                if not inside or a * x[0] + b * y[0] + c * z[0] + d > reach:
                    inside = 0
                    break
                behind = 0
                for i in range(_INTERIOR_POINTS):
                    behind |= (a * x[i] + b * y[i] + c * z[i] + d <= 0) << i
                inside &= behind
            while inside:
                inside &= inside - 1
                overlap[h] += weights[solid] / _INTERIOR_POINTS
