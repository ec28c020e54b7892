"""Fitting one instance's pose to the depth and the colour contours of all views and sensors at once."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from viewsphere.annotation.contours import Edges
from viewsphere.annotation.findings import Fit
from viewsphere.annotation.pictures import Picture
from viewsphere.annotation.scene import MAD_TO_SIGMA
from viewsphere.annotation.sightings import Constraints, Sighting
from viewsphere.annotation.voting import PairTable
from viewsphere.arrays import Array
from viewsphere.geometry.icp import step_about
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.self_matches import Shape
from viewsphere.geometry.symmetry import Symmetries, find_symmetries
from viewsphere.geometry.transforms import apply, cross_matrix, mean_shift

# What the points of one picture have in common does not average out, however many they are.
_SHARED_DEPTH_ERROR_MM = 0.3
_SHARED_PART_OF_DEPTH = 0.4
_SHARED_EDGE_ERROR_PX = 0.15
_DEPTH_BIAS_MM = 0.3
_EDGE_BIAS_PX = 0.3
_START_ERROR_MM = 5.0
_POINTS_IN_ALL = 9000
_MOST_PASSES = 4


class Model(Shape):
    """A mesh with all that finding and fitting it need. `symmetries` replaces those that would be found."""

    def __init__(self, mesh: Mesh, symmetries: Symmetries | None = None) -> None:
        super().__init__(mesh)
        self._stated = symmetries

    @cached_property
    def symmetries(self) -> Symmetries:
        return find_symmetries(self) if self._stated is None else self._stated

    @cached_property
    def edges(self) -> Edges:
        return Edges(self.mesh)

    @cached_property
    def pairs(self) -> PairTable:
        return PairTable(self.surface[:20_000], self.mesh.diameter / 15, 0.85 * self.mesh.diameter)

    @cached_property
    def _symmetric_landmarks(self) -> Array:
        return apply(self.symmetries.transforms(180), self.landmarks)

    def apart(self, a: Array, b: Array) -> float:
        """How far the surface lies from one pose to the other on average, up to symmetry."""
        gaps = apply(a, self._symmetric_landmarks) - apply(b, self.landmarks)
        return float(np.linalg.norm(gaps, axis=2).mean(1).min())


def refine_pose(model: Model, T_world_model: Array, pictures: Sequence[Picture]) -> Fit:
    """Improves a pose that is within a few millimetres."""
    count = int(np.clip(_POINTS_IN_ALL / max(len(pictures), 1), 150, 800))
    T, reaches = T_world_model, (3.0, 1.5, 1.0)
    for _ in range(_MOST_PASSES):
        start = T
        sightings = [Sighting(picture, model.mesh, model.edges, T, count) for picture in pictures]
        sightings = [sighting for sighting in sightings if sighting.in_view]
        if not sightings:
            return Fit(T, 2 * _START_ERROR_MM, None, None, 0.0)
        for reach in reaches:
            problem = _Problem(model, sightings, T, reach)
            for _ in range(4):
                T = problem.improved(T)
        if mean_shift(start, T, model.landmarks) < 0.6:
            break
    return problem.fit(T)


class _Problem:
    """Robust least squares in the pose, and in a bias of depth and of edges for each sensor."""

    def __init__(self, model: Model, sightings: Sequence[Sighting], T: Array, reach: float) -> None:
        self.model, self.reach = model, reach
        self.expected_contours = sum(len(sighting.contour) for sighting in sightings)
        sensors = sorted({sighting.picture.sensor for sighting in sightings})
        groups: list[Constraints] = []
        kinds, shared, units = [], [], []
        for sighting in sightings:
            picture = sighting.picture
            groups.append(sighting.on_contours(T, reach))
            kinds.append(2 * sensors.index(picture.sensor))
            shared.append(np.hypot(_SHARED_EDGE_ERROR_PX * sighting.mm_per_px, picture.error_mm / 3))
            units.append(sighting.mm_per_px)
            if picture.measured:
                groups.append(sighting.on_depth(T, 4 + reach))
                kinds.append(kinds[-1] + 1)
                shared.append(np.hypot(_SHARED_DEPTH_ERROR_MM, picture.error_mm / 3))
                units.append(1.0)
        sizes = np.array([len(group.points) for group in groups])
        self.rows = Constraints(*map(np.concatenate, zip(*groups, strict=True)))
        self.group = np.repeat(np.arange(len(groups)), sizes)
        self.kind, self.unit = np.array(kinds)[self.group], np.array(units)[self.group]
        self.shared, self.sharing = np.array(shared)[self.group], sizes[self.group] / 3
        self.biases = np.zeros(2 * len(sensors))
        radius = model.mesh.diameter / 3
        spreads = [_START_ERROR_MM / radius] * 3 + [_START_ERROR_MM] * 3
        self.prior = 1 / np.square(spreads + [_EDGE_BIAS_PX, _DEPTH_BIAS_MM] * len(sensors))

    def _linearised(self, T: Array) -> tuple[Array, Array, Array, Array]:
        """Jacobian, residuals, weights, and the spread of each kind of residual in its own unit."""
        points, normals, offsets, bias = self.rows
        points = apply(T, points)
        residuals = offsets - np.einsum("nk,nk->n", normals, points) - bias * self.biases[self.kind]
        J = np.zeros((len(points), len(self.prior)))
        J[:, :3], J[:, 3:6] = np.cross(points - apply(T, self.model.centre), normals), normals
        J[np.arange(len(J)), 6 + self.kind] = bias
        spreads = np.full(len(self.biases), np.nan)
        for kind in np.unique(self.kind):
            spreads[kind] = MAD_TO_SIGMA * np.median(np.abs(residuals / self.unit)[self.kind == kind])
        sigma = np.maximum(spreads[self.kind], 0.05) * self.unit
        cutoff = np.maximum(4 * sigma, self.reach - 1)
        shared = np.maximum(self.shared, _SHARED_PART_OF_DEPTH * sigma * (self.kind % 2))
        weights = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2 / (sigma**2 + self.sharing * shared**2)
        return J, residuals, weights, spreads

    def improved(self, T: Array) -> Array:
        J, residuals, weights, _ = self._linearised(T)
        pull = J.T @ (weights * residuals) - self.prior * np.append(np.zeros(6), self.biases)
        step = np.linalg.solve((J.T * weights) @ J + np.diag(self.prior), pull)
        self.biases += step[6:]
        return step_about(step[:6], apply(T, self.model.centre)) @ T

    def fit(self, T: Array) -> Fit:
        """The covariance is what the weights promise, plus what the pictures' disagreement shows."""
        J, residuals, weights, spreads = self._linearised(T)
        promised = np.linalg.inv((J.T * weights) @ J + np.diag(self.prior))
        pulls = np.array([np.bincount(self.group, column * weights * residuals) for column in J.T])
        covariance = (promised + promised @ pulls @ pulls.T @ promised)[:6, :6]
        arms = (self.model.landmarks - self.model.centre) @ T[:3, :3].T
        moves = np.concatenate([-cross_matrix(arms), np.tile(np.eye(3), (len(arms), 1, 1))], 2).reshape(-1, 6)
        for line in self.model.symmetries.symmetries_continuous:
            spin = (np.cross(line.axis, self.model.landmarks - line.offset) @ T[:3, :3].T).ravel()
            moves -= np.outer(spin, spin @ moves / (spin @ spin))
        error = 2 * np.sqrt(np.trace(moves @ covariance @ moves.T) / len(arms))
        found = (self.kind % 2 == 0) & (np.abs(residuals) < np.maximum(self.unit, 0.5))
        sharpest = self.kind[self.kind % 2 == 0][np.argsort(self.unit[self.kind % 2 == 0])[:1]]
        depth = spreads[1::2][np.isfinite(spreads[1::2])]
        return Fit(
            T,
            float(error),
            float(depth.min()) if len(depth) else None,
            float(spreads[sharpest[0]]) if len(sharpest) else None,
            float(found.sum() / max(self.expected_contours, 1)),
        )
