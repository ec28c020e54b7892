"""Fitting one instance's pose to the depth and the colour contours of all views and sensors at once.

The unknowns are the pose, and for each sensor a bias of its depth and one of its edges. Each residual is a
point-to-plane distance under Tukey's loss. Priors hold the biases near zero, and the pose near its start.
"""

from collections.abc import Sequence

import numpy as np

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.projected_model import PlaneConstraints, ProjectedModel
from viewsphere.arrays import Array
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import apply, cross_matrix, mean_shift
from viewsphere.registration.point_to_plane import BIAS, GAP, add_pairs, empty_sums, stepped
from viewsphere.registration.search.model import Model

# What the points of one picture have in common does not average out, however many they are.
_SHARED_DEPTH_ERROR_MM = 0.3
_SHARED_PART_OF_DEPTH = 0.4
_SHARED_EDGE_ERROR_PX = 0.15
_DEPTH_BIAS_MM = 0.3
_EDGE_BIAS_PX = 0.3
_BIAS_PER_SPREAD = 0.5
"""A noisy sensor is also a biased one: real depth is off by about half its scatter over a whole object."""
_START_ERROR_MM = 5.0
_POINTS_IN_ALL = 9000
_MOST_PASSES = 4


def refine_pose(model: Model, T_world_model: Array, crops: Sequence[ViewCrop]) -> Fit:
    """Improves a pose that is within a few millimetres."""
    count = int(np.clip(_POINTS_IN_ALL / max(len(crops), 1), 150, 800))
    T, reaches = np.array(T_world_model, float, order="C"), (3.0, 1.5, 1.0)
    for _ in range(_MOST_PASSES):
        start = T
        projections = [ProjectedModel(crop, model.mesh, model.edges, T, count) for crop in crops]
        projections = [projection for projection in projections if projection.in_view]
        if not projections:
            return Fit(T, 2 * _START_ERROR_MM, None, None)
        for reach in reaches:
            problem = _Problem(model, projections, T, reach)
            for _ in range(4):
                T = problem.improved(T)
        if mean_shift(start, T, model.landmarks) < 0.6:
            break
    return problem.fit(T)


def refine_in_view(
    model: Model, T_world_model: Array, projection: ProjectedModel, reaches: Sequence[float], with_depth: bool
) -> tuple[Fit, Array]:
    """Improves a pose in one picture alone, with pairs from within each of `reaches` millimetres in turn.

    With the fit comes its 6×6 information matrix, without the prior on the pose. That is for a small
    rotation about the model's centre and a translation, both in the model's frame.
    """
    T = np.array(T_world_model, float, order="C")
    for reach in reaches:
        problem = _Problem(model, [projection], T, reach, with_depth)
        for _ in range(2):
            T = problem.improved(T)
    return problem.fit(T), problem.information


class _Problem:
    """Robust least squares in the pose, and in a bias of depth and of edges for each sensor."""

    def __init__(
        self,
        model: Model,
        projections: Sequence[ProjectedModel],
        T: Array,
        reach: float,
        with_depth: bool = True,
    ) -> None:
        self.model, self.reach = model, reach
        sensors = sorted({projection.crop.sensor for projection in projections})
        groups: list[PlaneConstraints] = []
        kinds, shared, units = [], [], []
        for projection in projections:
            crop = projection.crop
            groups.append(projection.match_contours(T, reach))
            kinds.append(2 * sensors.index(crop.sensor))
            shared.append(np.hypot(_SHARED_EDGE_ERROR_PX * projection.mm_per_px, crop.error_mm / 3))
            units.append(projection.mm_per_px)
            if crop.measured and with_depth:
                groups.append(projection.match_depth(T, 4 + reach))
                kinds.append(kinds[-1] + 1)
                shared.append(np.hypot(_SHARED_DEPTH_ERROR_MM, crop.error_mm / 3))
                units.append(1.0)
        sizes = np.array([len(group.points) for group in groups])
        self.rows = PlaneConstraints(*map(np.concatenate, zip(*groups, strict=True)))
        self.group = np.repeat(np.arange(len(groups)), sizes)
        self.kind, self.unit = np.array(kinds)[self.group], np.array(units)[self.group]
        self.shared, self.sharing = np.array(shared)[self.group], sizes[self.group] / 3
        self.kind_of_group, self.biases = np.array(kinds), np.zeros(2 * len(sensors))
        radius = model.mesh.diameter / 3
        self.pose_prior = np.diag(np.repeat([(radius / _START_ERROR_MM) ** 2, _START_ERROR_MM**-2], 3))
        self.information = np.zeros((6, 6))
        """What the pictures said of the pose in the latest step."""

    def _gaps(self, T: Array) -> Array:
        return self.rows.offsets - np.einsum("nk,nk->n", self.rows.normals, apply(T, self.rows.points))

    def _weighed(self, T: Array) -> tuple[Array, Array, Array]:
        """Residuals, weights, and the spread of each kind of residual in its own unit."""
        residuals = self._gaps(T) - self.rows.bias * self.biases[self.kind]
        spreads = np.full(len(self.biases), np.nan)
        for kind in np.unique(self.kind):
            spreads[kind] = sigma_from_mad((residuals / self.unit)[self.kind == kind])
        sigma = np.maximum(spreads[self.kind], 0.05) * self.unit
        cutoff = np.maximum(4 * sigma, self.reach - 1)
        shared = np.maximum(self.shared, _SHARED_PART_OF_DEPTH * sigma * (self.kind % 2))
        weights = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2 / (sigma**2 + self.sharing * shared**2)
        return residuals, weights, spreads

    def _sums(self, T: Array, gaps: Array, weights: Array) -> Array:
        """The normal equations of each group of rows, in the model's frame and with both triangles filled."""
        sums, (points, normals, _, bias) = empty_sums(len(self.kind_of_group)), self.rows
        add_pairs(sums, self.group, points - self.model.centre, normals @ T[:3, :3], bias, gaps, weights)
        return sums + np.triu(sums, 1).mT

    def _without_biases(self, sums: Array, spreads: Array) -> tuple[Array, Array, Array]:
        """The Schur complement: all groups' equations in the pose alone.

        With it come each kind's coupling of its bias to the pose, and that bias's precision.
        """
        kinds = np.zeros((len(self.biases), *sums.shape[1:]))
        np.add.at(kinds, self.kind_of_group, sums)
        expected = np.fmax(np.resize([_EDGE_BIAS_PX, _DEPTH_BIAS_MM], len(kinds)), _BIAS_PER_SPREAD * spreads)
        precisions = kinds[:, BIAS, BIAS] + expected**-2
        couplings = kinds[:, BIAS] / precisions[:, None]
        total = kinds.sum(0) - kinds[:, BIAS].T @ couplings
        total[:6, :6] += self.pose_prior
        return total, couplings, precisions

    def improved(self, T: Array) -> Array:
        _, weights, spreads = self._weighed(T)
        total, _, precisions = self._without_biases(self._sums(T, self._gaps(T), weights), spreads)
        self.information = total[:6, :6] - self.pose_prior
        T = stepped(T[None], total[None], self.model.centre, 0.0, 0.0)[0]
        self.biases = (
            np.bincount(self.kind, weights * self.rows.bias * self._gaps(T), len(precisions)) / precisions
        )
        return T

    def fit(self, T: Array) -> Fit:
        """The covariance is what the weights promise, plus a sandwich estimate from the pictures."""
        residuals, weights, spreads = self._weighed(T)
        sums = self._sums(T, residuals, weights)
        total, couplings, _ = self._without_biases(sums, spreads)
        promised = np.linalg.inv(total[:6, :6])
        pulls = sums[:, :6, GAP] - couplings[self.kind_of_group, :6] * sums[:, BIAS, GAP, None]
        covariance = promised + promised @ pulls.T @ pulls @ promised
        arms = self.model.landmarks - self.model.centre
        moves = np.concatenate([-cross_matrix(arms), np.tile(np.eye(3), (len(arms), 1, 1))], 2).reshape(-1, 6)
        for line in self.model.symmetries.symmetries_continuous:
            spin = np.cross(line.axis, self.model.landmarks - line.offset).ravel()
            moves -= np.outer(spin, spin @ moves / (spin @ spin))
        error = 2 * np.sqrt(np.trace(moves @ covariance @ moves.T) / len(arms))
        sharpest = self.kind[self.kind % 2 == 0][np.argsort(self.unit[self.kind % 2 == 0])[:1]]
        depth = spreads[1::2][np.isfinite(spreads[1::2])]
        return Fit(
            T,
            float(error),
            float(depth.min()) if len(depth) else None,
            float(spreads[sharpest[0]]) if len(sharpest) else None,
        )
