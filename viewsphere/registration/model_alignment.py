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
from viewsphere.registration.icp import align
from viewsphere.symmetry.detection import Symmetries
from viewsphere.symmetry.near_symmetries import Shape, distinct

_SAME_VERTEX_MM = 0.01
"""Vertices within this distance are one, rounded differently in two files."""
_TESSELLATION_SHARE, _LEAST_TESSELLATION_MM = 0.002, 0.2
"""How far two meshings of one CAD shape lie apart: this share of the diameter, or these millimetres."""
_SCAN_SHARE, _LEAST_SCAN_MM = 0.02, 2.0
"""How far a reconstruction lies from the true surface: twice the mean that T-LESS reports."""
_LEAST_OVERLAP = 0.7
"""An object that was not turned over lacks its underside, so only this share need lie on the other model."""
_OUTLIER_SHARE = 0.001
"""This share of the points may miss the tolerance. At sharp edges, a sampled surface seems further off."""
_DECISIVE_RATIO, _LEAST_VOTES = 3, 8
"""A rival pose is refuted if this many times more points fit it worse than better, and this many more."""
_RANDOM_STARTS, _CANDIDATES, _JUDGED_POINTS, _DENSE_POINTS = 300, 24, 4000, 120_000
"""The random starts of ICP, the poses that are compared at the end, the points by which each is judged, and
the samples that stand for a surface."""
_COARSE_POINTS = 200
"""The points with which coarse ICP runs."""
_COARSE_RANKING_POINTS, _COARSE_APART = 300, 0.06
"""Coarse poses are ranked by this many points, and are distinct if this many diameters apart."""
_FINE_REACHES = np.geomspace(0.05, 0.01, 12)
"""The largest correspondence distance in each step of fine ICP, in diameters."""
_FINE_POINTS = 1500
"""The points with which fine ICP runs."""
_FINE_RANKING_POINTS, _FINE_APART = 3000, 0.03
"""Fine poses are ranked by this many points, and are distinct if this many diameters apart."""


def same_shape(source: Mesh, target: Mesh) -> Array | None:
    """Returns T_target_source if the two are one shape, up to how it is meshed, and None otherwise."""
    if source.faces.shape == target.faces.shape:
        old, new = (mesh.vertices[mesh.faces].reshape(-1, 3) for mesh in (source, target))
        for T in (np.eye(4), fit_rigid(old, new)):
            if np.abs(apply(T, old) - new).max() < _SAME_VERTEX_MM:
                return T
    tolerance = max(_TESSELLATION_SHARE * target.diameter, _LEAST_TESSELLATION_MM)
    if abs(source.diameter - target.diameter) > 2 * tolerance:
        return None
    pair = _ModelPair(source, target, 2 * tolerance)
    fitting = (T for T in pair.poses if (pair.gaps(T) > tolerance).mean() <= _OUTLIER_SHARE)
    return min(fitting, key=pair.movement, default=None)


def same_object(source: Mesh, target: Mesh, symmetries: Symmetries) -> Array | None:
    """Returns T_target_source for models of which one or both are reconstructions.

    `symmetries` are the target's. The result is None if the models do not fit together, or do so in two ways
    that are no symmetry and cannot be told apart.
    """
    tolerance = max(_SCAN_SHARE * target.diameter, _LEAST_SCAN_MM)
    pair = _ModelPair(source, target, 2 * tolerance)
    gaps = np.array([pair.gaps(T) for T in pair.poses])
    best = int(gaps.mean(1).argmin())
    fits = (gaps < tolerance).mean(1) >= _LEAST_OVERLAP
    if not fits[best]:
        return None
    equivalents, landmarks = symmetries.transforms() @ pair.poses[best], pair.source.landmarks
    noise = max(2 * float(np.median(gaps[best])), tolerance / 4)
    alike = []
    for T, own in zip(pair.poses[fits], gaps[fits], strict=True):
        if min(mean_shift(T, other, landmarks) for other in equivalents) < tolerance:
            alike += [T] * bool(own.mean() < gaps[best].mean() + noise / 10)
            continue
        # Only the points at which the two poses differ by more than the noise have a say.
        worse, better = (own > gaps[best] + noise).sum(), (own < gaps[best] - noise).sum()
        if worse < _DECISIVE_RATIO * better + _LEAST_VOTES:
            return None
    return min(alike, key=pair.movement)


class _Surface(Shape):
    """A shape that is sampled densely enough to measure distances to it."""

    @cached_property
    def _dense(self) -> OrientedPoints:
        return OrientedPoints(*self.mesh.sample(_DENSE_POINTS))

    def distances(self, points: Array, limit: float) -> Array:
        """Returns the distance from each point to the mesh, in millimetres, and at most `limit`."""
        spacing = float(np.sqrt(self.mesh.face_areas.sum() / _DENSE_POINTS))
        index = self._dense.tree.query(points, 3, distance_upper_bound=limit + 2 * spacing)[1]
        near = self._dense[np.minimum(index, _DENSE_POINTS - 1)]
        distances = distance_to_discs(points[:, None] - near.points, near.normals, 2 * spacing)
        return np.minimum(distances.min(1), limit)


class _ModelPair:
    """Two models, and the poses that may lay the first onto the second. Distances end at `limit` mm."""

    def __init__(self, source: Mesh, target: Mesh, limit: float) -> None:
        self.source, self._target, self._limit = _Surface(source), _Surface(target), limit

    def gaps(self, T: Array) -> Array:
        """Returns the distances from points of each model to the other one, under T_target_source."""
        directions = (self.source, self._target, T), (self._target, self.source, invert(T))
        return np.concatenate(
            [b.distances(apply(M, a.surface.points[:_JUDGED_POINTS]), self._limit) for a, b, M in directions]
        )

    def movement(self, T: Array) -> float:
        """Returns how many millimetres a pose moves the source, on average."""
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
        poses = target.align_coarsely(source, rotations, _COARSE_POINTS)
        poses = self._best(poses, _COARSE_RANKING_POINTS, _COARSE_APART * diameter, 4 * _CANDIDATES)
        # A reach below the difference between the surfaces would lay one side on, and leave the other off.
        reaches = np.maximum(diameter * _FINE_REACHES, self._limit)
        poses = align(source.surface[:_FINE_POINTS], target.target, poses, reaches)
        return np.vstack(
            [np.eye(4)[None], self._best(poses, _FINE_RANKING_POINTS, _FINE_APART * diameter, _CANDIDATES)]
        )

    def _best(self, poses: Array, points: int, apart: float, count: int) -> Array:
        gaps = self._target.target.gaps(self.source.surface[:points], poses)[0]
        poses = poses[np.argsort(np.minimum(gaps, apart).mean(1))]
        return poses[distinct(poses, self.source.landmarks, apart, count)]
