"""Refining one instance's pose on the depth and the colour contours of all views and sensors at once.

This is point-to-plane ICP joined with edge-based alignment, solved by Gauss-Newton steps with iteratively
reweighted least squares.

- Unknowns: a small rotation about the model's centre and a translation, and for each sensor a bias of its
  depth and one of its edges. The Schur complement eliminates the biases.
- Residuals: the distance from each model point to its plane in `PlaneConstraints`, under Tukey's loss. Its
  variance is the sensor's measured noise plus the error that all points of its view share.
- Priors: Gaussians hold the biases near zero, and each step of the pose near zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.projected_model import PlaneConstraints, ProjectedModel
from viewsphere.arrays import Array
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import cross_matrix, mean_shift
from viewsphere.registration.point_to_plane import BIAS, GAP, add_pairs, empty_sums, stepped
from viewsphere.registration.search.model import Model

_SHARED_DEPTH_ERROR_MM = 0.3
"""All depth of one view shares at least this error, which does not average out over its points."""
_SHARED_PART_OF_DEPTH = 0.4
"""On a noisy sensor, the shared error is this part of the residuals' standard deviation."""
_SHARED_EDGE_ERROR_PX = 0.15
"""All edges of one view share this error."""
_DEPTH_BIAS_MM = 0.3
"""This is the standard deviation of the prior on a sensor's depth bias."""
_EDGE_BIAS_PX = 0.3
"""This is the standard deviation of the prior on a sensor's edge bias."""
_BIAS_PER_SIGMA = 0.5
"""A noisy sensor is also a biased one: real depth is off by about half its sigma over a whole object."""
_START_ERROR_MM = 5.0
"""This is the standard deviation of the prior on the pose, as travel of the model's surface."""
_POINTS_IN_ALL = 9000
"""The views share this budget of points."""
_MOST_PASSES = 4
"""The visible points are sampled anew at most this often."""
_POINTS_PER_VIEW = 150, 800
"""Whatever the budget, each view gets between these numbers of points."""
_CONVERGED_MM = 0.6
"""A pass that moves the surface less than this is the last."""
_REACHES_MM = 3.0, 1.5, 1.0
"""In each pass, edges are matched within each of these distances in turn."""
_DEPTH_REACH_MM = 4
"""Depth is matched this much farther than edges."""
_STEPS, _STEPS_IN_ONE_VIEW = 4, 2
"""This many Gauss-Newton steps follow each matching."""
_LEAST_SIGMA = 0.05
"""No sensor's residuals count as more precise than this, in pixels of edge or millimetres of depth."""
_TUKEY_SIGMAS, _CUTOFF_INSIDE_REACH_MM = 4, 1
"""Tukey's cutoff is this many sigmas, but at least the reach less this, so that far matches still pull."""
_MEASUREMENTS_PER_VIEW = 3
"""However many points a view has, they count as at most this many measurements with its shared error."""
_SIGMAS_IN_CAMERA_BAR = 3
"""A camera pose's error bar is taken as this many standard deviations."""
SIGMAS_IN_POSE_BAR = 2
"""An instance's 95% error bar is this many standard deviations."""
_ARMS_IN_DIAMETER = 3
"""A typical surface point lies the diameter divided by this from the model's centre."""
_IS_UPPER = np.triu(np.ones((GAP + 1, GAP + 1), bool))
"""`add_pairs` fills only this triangle of the normal equations."""


def refine_pose(model: Model, T_world_model: Array, crops: Sequence[ViewCrop]) -> Fit:
    """Refines a pose that is within a few millimetres, and returns it with its error bar."""
    count = int(np.clip(_POINTS_IN_ALL / max(len(crops), 1), *_POINTS_PER_VIEW))
    T = np.array(T_world_model, float, order="C")
    for _ in range(_MOST_PASSES):
        start = T
        projections = [ProjectedModel(crop, model.mesh, model.edges, T, count) for crop in crops]
        projections = [projection for projection in projections if projection.in_view]
        if not projections:
            return Fit(T, SIGMAS_IN_POSE_BAR * _START_ERROR_MM, None, None)
        for reach in _REACHES_MM:
            problem = _Problem(model, projections, T, reach)
            T = problem.solve(_STEPS)
        if mean_shift(start, T, model.landmarks) < _CONVERGED_MM:
            break
    return Fit(T, problem.error_mm(), *problem.sensor_residuals())


class ViewFit(NamedTuple):
    """A pose that is fitted to one view alone."""

    T_world_model: Array
    information: Array
    """Its 6×6 information matrix without the prior, for a twist about the centre in the model's frame."""
    depth_residual_mm: float | None
    contour_residual_px: float | None
    """Both are as in a `Fit`."""


def refine_in_view(
    model: Model, T_world_model: Array, projection: ProjectedModel, reaches: Sequence[float], with_depth: bool
) -> ViewFit:
    """Refines a pose on one view alone, with matches from within each of `reaches` millimetres in turn.

    It gives no error bar, since that needs the model's symmetries, which are slow to find.
    """
    T = np.array(T_world_model, float, order="C")
    for reach in reaches:
        problem = _Problem(model, [projection], T, reach, with_depth)
        T = problem.solve(_STEPS_IN_ONE_VIEW)
    return ViewFit(T, problem.information, *problem.sensor_residuals())


def point_jacobians(arms: Array) -> Array:
    """Returns the (n, 3, 6) derivatives of points, given from a pivot, by a small rigid motion."""
    return np.concatenate([-cross_matrix(arms), np.tile(np.eye(3), (len(arms), 1, 1))], 2)


class _Problem:
    """The least-squares problem for one set of correspondences.

    Its rows come in groups, one for the contours and one for the depth of each view. A row's kind is twice
    the index of its sensor, plus 1 for depth. Each kind has its own bias and its own standard deviation.
    """

    def __init__(
        self,
        model: Model,
        projections: Sequence[ProjectedModel],
        T: Array,
        reach: float,
        with_depth: bool = True,
    ) -> None:
        self.model, self.reach, self.T = model, reach, T
        sensors = sorted({projection.crop.sensor for projection in projections})
        groups: list[PlaneConstraints] = []
        kinds, shared, units = [], [], []
        for projection in projections:
            crop = projection.crop
            groups.append(projection.match_contours(T, reach))
            kinds.append(2 * sensors.index(crop.sensor))
            shared.append(
                np.hypot(_SHARED_EDGE_ERROR_PX * projection.mm_per_px, crop.error_mm / _SIGMAS_IN_CAMERA_BAR)
            )
            units.append(projection.mm_per_px)
            if crop.measured and with_depth:
                groups.append(projection.match_depth(T, _DEPTH_REACH_MM + reach))
                kinds.append(kinds[-1] + 1)
                shared.append(np.hypot(_SHARED_DEPTH_ERROR_MM, crop.error_mm / _SIGMAS_IN_CAMERA_BAR))
                units.append(1.0)
        sizes = np.array([len(group.points) for group in groups])
        self.rows = PlaneConstraints.joined(groups)
        self.group = np.repeat(np.arange(len(groups)), sizes)
        self.kind, self.unit = np.array(kinds)[self.group], np.array(units)[self.group]
        self.shared, self.sharing = np.array(shared)[self.group], sizes[self.group] / _MEASUREMENTS_PER_VIEW
        self.kind_of_group, self.biases = np.array(kinds), np.zeros(2 * len(sensors))
        self.rows_of_kind = {
            kind: rows for kind in set(kinds) if len(rows := np.flatnonzero(self.kind == kind))
        }
        self.bias_priors = np.array([_EDGE_BIAS_PX, _DEPTH_BIAS_MM] * len(sensors))
        self.distances = self.rows.residuals(T)
        """These are the residuals at the pose `T`, before the biases are taken off."""
        radius = model.mesh.diameter / _ARMS_IN_DIAMETER
        self.pose_prior = np.diag(np.repeat([(radius / _START_ERROR_MM) ** 2, _START_ERROR_MM**-2], 3))
        self.information = np.zeros((6, 6))
        """This is the information matrix of the pose in the latest step, without its prior."""

    def _residuals(self) -> tuple[Array, Array]:
        """Returns the residuals, and the robust sigma of each kind in its own unit, or NaN if it has none."""
        residuals = self.distances - self.rows.bias * self.biases[self.kind]
        sigmas, in_units = np.full(len(self.biases), np.nan), residuals / self.unit
        for kind, rows in self.rows_of_kind.items():
            sigmas[kind] = sigma_from_mad(in_units[rows])
        return residuals, sigmas

    def _weights(self, residuals: Array, sigmas: Array) -> Array:
        """Returns Tukey's weight for each residual, divided by its variance."""
        sigma = np.maximum(sigmas[self.kind], _LEAST_SIGMA) * self.unit
        cutoff = np.maximum(_TUKEY_SIGMAS * sigma, self.reach - _CUTOFF_INSIDE_REACH_MM)
        shared = np.maximum(self.shared, _SHARED_PART_OF_DEPTH * sigma * (self.kind % 2))
        return np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2 / (sigma**2 + self.sharing * shared**2)

    def _normal_equations(self, residuals: Array, weights: Array) -> Array:
        """Returns the normal equations of each group, in the model's frame, with both triangles filled."""
        sums, (points, normals, _, bias) = empty_sums(len(self.kind_of_group)), self.rows
        arms, normals = points - self.model.centre, normals @ self.T[:3, :3]
        add_pairs(sums, self.group, arms, normals, bias, residuals, weights)
        return np.where(_IS_UPPER, sums, sums.mT)

    def _schur_complement(self, sums: Array, sigmas: Array) -> tuple[Array, Array, Array]:
        """Eliminates the biases, and returns all groups' normal equations in the pose alone.

        With them come each kind's coupling of its bias to the pose, and that bias's precision.
        """
        kinds = np.zeros((len(self.biases), *sums.shape[1:]))
        np.add.at(kinds, self.kind_of_group, sums)
        expected = np.fmax(self.bias_priors, _BIAS_PER_SIGMA * sigmas)
        precisions = kinds[:, BIAS, BIAS] + expected**-2
        couplings = kinds[:, BIAS] / precisions[:, None]
        total = kinds.sum(0) - kinds[:, BIAS].T @ couplings
        total[:6, :6] += self.pose_prior
        return total, couplings, precisions

    def solve(self, steps: int) -> Array:
        """Takes Gauss-Newton steps in the pose and the biases, and returns the pose."""
        for _ in range(steps):
            residuals, sigmas = self._residuals()
            weights = self._weights(residuals, sigmas)
            sums = self._normal_equations(self.distances, weights)
            total, _, precisions = self._schur_complement(sums, sigmas)
            self.information = total[:6, :6] - self.pose_prior
            self.T = stepped(self.T[None], total[None], self.model.centre, 0.0, 0.0)[0]
            self.distances = self.rows.residuals(self.T)
            gradients = np.bincount(self.kind, weights * self.rows.bias * self.distances, len(precisions))
            self.biases = gradients / precisions
        return self.T

    def error_mm(self) -> float:
        """Returns the pose's error bar.

        The covariance is the inverse of the normal matrix, plus a sandwich estimate from the disagreement
        between the views. A turn about an axis of symmetry does not count towards the bar.
        """
        residuals, sigmas = self._residuals()
        sums = self._normal_equations(residuals, self._weights(residuals, sigmas))
        total, couplings, _ = self._schur_complement(sums, sigmas)
        formal = np.linalg.inv(total[:6, :6])
        gradients = sums[:, :6, GAP] - couplings[self.kind_of_group, :6] * sums[:, BIAS, GAP, None]
        covariance = formal + formal @ gradients.T @ gradients @ formal
        arms = self.model.landmarks - self.model.centre
        jacobian = point_jacobians(arms).reshape(-1, 6)
        for line in self.model.shape_symmetries.symmetries_continuous:
            spin = np.cross(line.axis, self.model.landmarks - line.offset).ravel()
            jacobian -= np.outer(spin, spin @ jacobian / (spin @ spin))
        variance = np.trace(jacobian @ covariance @ jacobian.T) / len(arms)
        return float(SIGMAS_IN_POSE_BAR * np.sqrt(variance))

    def sensor_residuals(self) -> tuple[float | None, float | None]:
        """Returns `depth_residual_mm` and `contour_residual_px`, as `Fit` describes them."""
        _, sigmas = self._residuals()
        depth = [float(sigmas[kind]) for kind in self.rows_of_kind if kind % 2]
        edges = np.flatnonzero(self.kind % 2 == 0)
        sharpest = float(sigmas[self.kind[edges[self.unit[edges].argmin()]]]) if len(edges) else None
        return min(depth, default=None), sharpest
