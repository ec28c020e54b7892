"""Laying two models of one object onto each other, whatever frames they are in.

ICP starts from many rotations. The poses at which it settles are then ranked by the distances between the two
outer surfaces, measured both ways, so that a small feature on either of them counts.
"""

from functools import cached_property

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import OrientedPoints, distance_to_discs
from viewsphere.geometry.transforms import apply, fit_rigid, invert, mean_shift
from viewsphere.registration.icp import Target, align
from viewsphere.symmetry.detection import Symmetries
from viewsphere.symmetry.near_symmetries import Shape, distinct

_SAME_VERTEX_MM = 0.01
_TESSELLATION_SHARE, _LEAST_TESSELLATION_MM = 0.002, 0.2
"""How far two meshings of one CAD shape lie apart: this share of the diameter, or these millimetres."""
_SCAN_SHARE, _LEAST_SCAN_MM = 0.02, 2.0
"""How far a reconstruction lies from the true surface: twice the mean that T-LESS reports."""
_LEAST_OVERLAP = 0.7
"""An object that was not turned over lacks its underside, so only this share need lie on the other model."""
_STRAY_SHARE = 0.001
"""Of the points. At sharp edges, the distance to a sampled surface is too large."""
_DECISIVE_RATIO, _LEAST_VOTES = 3, 8
_RANDOM_STARTS, _CANDIDATES, _JUDGED_POINTS, _DENSE_POINTS = 300, 24, 4000, 120_000


def same_shape(source: Mesh, target: Mesh) -> Array | None:
    """T_target_source if the two are one shape, up to how it is meshed. Else None."""
    if source.faces.shape == target.faces.shape:
        old, new = (mesh.vertices[mesh.faces].reshape(-1, 3) for mesh in (source, target))
        for T in (np.eye(4), fit_rigid(old, new)):
            if np.abs(apply(T, old) - new).max() < _SAME_VERTEX_MM:
                return T
    tolerance = max(_TESSELLATION_SHARE * target.diameter, _LEAST_TESSELLATION_MM)
    if abs(source.diameter - target.diameter) > 2 * tolerance:
        return None
    pair = _Pair(source, target, 2 * tolerance)
    fitting = (T for T in pair.poses if (pair.gaps(T) > tolerance).mean() <= _STRAY_SHARE)
    return min(fitting, key=pair.movement, default=None)


def same_object(source: Mesh, target: Mesh, symmetries: Symmetries) -> Array | None:
    """T_target_source for models of which one or both are reconstructions. `symmetries` are the target's.

    None if they do not fit together, or do so in two ways that are no symmetry and cannot be told apart.
    """
    tolerance = max(_SCAN_SHARE * target.diameter, _LEAST_SCAN_MM)
    pair = _Pair(source, target, 2 * tolerance)
    gaps = np.array([pair.gaps(T) for T in pair.poses])
    best = int(gaps.mean(1).argmin())
    fits = (gaps < tolerance).mean(1) >= _LEAST_OVERLAP
    if not fits[best]:
        return None
    twins, landmarks = symmetries.transforms() @ pair.poses[best], pair.source.landmarks
    noise = max(2 * float(np.median(gaps[best])), tolerance / 4)
    alike = []
    for T, own in zip(pair.poses[fits], gaps[fits], strict=True):
        if min(mean_shift(T, twin, landmarks) for twin in twins) < tolerance:
            alike += [T] * bool(own.mean() < gaps[best].mean() + noise / 10)
            continue
        # Only the points at which the two poses differ by more than the noise have a say.
        worse, better = (own > gaps[best] + noise).sum(), (own < gaps[best] - noise).sum()
        if worse < _DECISIVE_RATIO * better + _LEAST_VOTES:
            return None
    return min(alike, key=pair.movement)


class _Surface(Shape):
    @cached_property
    def _dense(self) -> OrientedPoints:
        return OrientedPoints(*self.mesh.sample(_DENSE_POINTS))

    def distances(self, points: Array, limit: float) -> Array:
        """From each point to the mesh, in millimetres, and at most `limit`."""
        spacing = float(np.sqrt(self.mesh.face_areas.sum() / _DENSE_POINTS))
        index = self._dense.tree.query(points, 3, distance_upper_bound=limit + 2 * spacing)[1]
        near = self._dense[np.minimum(index, _DENSE_POINTS - 1)]
        distances = distance_to_discs(points[:, None] - near.points, near.normals, 2 * spacing)
        return np.minimum(distances.min(1), limit)


class _Pair:
    """Two models, and the poses that may lay the first onto the second. Distances end at `limit` mm."""

    def __init__(self, source: Mesh, target: Mesh, limit: float) -> None:
        self.source, self._target, self._limit = _Surface(source), _Surface(target), limit

    def gaps(self, T: Array) -> Array:
        """From points of each model to the other one."""
        directions = (self.source, self._target, T), (self._target, self.source, invert(T))
        return np.concatenate(
            [b.distances(apply(M, a.surface.points[:_JUDGED_POINTS]), self._limit) for a, b, M in directions]
        )

    def movement(self, T: Array) -> float:
        return mean_shift(T, np.eye(4), self.source.landmarks)

    @cached_property
    def poses(self) -> Array:
        """The identity, for models that share a frame already, and where ICP settles."""
        from scipy.spatial.transform import Rotation  # slow to import, and few builds get here

        source, target, diameter = self.source, self._target, self._target.mesh.diameter
        old_axes, new_axes = (np.linalg.eigh(np.cov(each.surface.points.T))[1] for each in (source, target))
        box = Rotation.create_group("O").as_matrix()
        principal = new_axes @ box @ old_axes.T * np.sign(np.linalg.det(new_axes @ old_axes))
        rotations = np.vstack([box, principal, Rotation.random(_RANDOM_STARTS, rng=0).as_matrix()])
        poses = np.tile(np.eye(4), (len(rotations), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = rotations, target.centre - rotations @ source.centre
        coarse = Target(target.surface[:8000].thinned(diameter / 25), diameter / 25)
        poses = align(source.surface[:200], coarse, poses, diameter * np.geomspace(0.25, 0.05, 10))
        poses = self._best(poses, 300, 0.06 * diameter, 4 * _CANDIDATES)
        # A reach below the difference between the surfaces would lay one side on, and leave the other off.
        reaches = np.maximum(diameter * np.geomspace(0.05, 0.01, 12), self._limit)
        poses = align(source.surface[:1500], target.target, poses, reaches)
        return np.vstack([np.eye(4)[None], self._best(poses, 3000, 0.03 * diameter, _CANDIDATES)])

    def _best(self, poses: Array, points: int, apart: float, count: int) -> Array:
        gaps = self._target.target.gaps(self.source.surface[:points], poses)[0]
        poses = poses[np.argsort(np.minimum(gaps, apart).mean(1))]
        return poses[distinct(poses, self.source.landmarks, apart, count)]
