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
            for _ in range(_STEPS):
                T = problem.step(T)
        if mean_shift(start, T, model.landmarks) < _CONVERGED_MM:
            break
    return problem.fit(T)


def refine_in_view(
    model: Model, T_world_model: Array, projection: ProjectedModel, reaches: Sequence[float], with_depth: bool
) -> tuple[Fit, Array]:
    """Refines a pose on one view alone, with matches from within each of `reaches` millimetres in turn.

    With the fit comes its 6×6 information matrix, without the prior on the pose. That is for a small
    rotation about the model's centre and a translation, both in the model's frame.
    """
    T = np.array(T_world_model, float, order="C")
    for reach in reaches:
        problem = _Problem(model, [projection], T, reach, with_depth)
        for _ in range(_STEPS_IN_ONE_VIEW):
            T = problem.step(T)
    return problem.fit(T), problem.information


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
        self.model, self.reach = model, reach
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
        radius = model.mesh.diameter / _ARMS_IN_DIAMETER
        self.pose_prior = np.diag(np.repeat([(radius / _START_ERROR_MM) ** 2, _START_ERROR_MM**-2], 3))
        self.information = np.zeros((6, 6))
        """This is the information matrix of the pose in the latest step, without its prior."""

    def _weights(self, T: Array) -> tuple[Array, Array, Array]:
        """Returns the residuals, their weights, and the robust sigma of each kind in its own unit."""
        residuals = self.rows.residuals(T) - self.rows.bias * self.biases[self.kind]
        sigmas = np.full(len(self.biases), np.nan)
        for kind in np.unique(self.kind):
            sigmas[kind] = sigma_from_mad((residuals / self.unit)[self.kind == kind])
        sigma = np.maximum(sigmas[self.kind], _LEAST_SIGMA) * self.unit
        cutoff = np.maximum(_TUKEY_SIGMAS * sigma, self.reach - _CUTOFF_INSIDE_REACH_MM)
        shared = np.maximum(self.shared, _SHARED_PART_OF_DEPTH * sigma * (self.kind % 2))
        weights = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2 / (sigma**2 + self.sharing * shared**2)
        return residuals, weights, sigmas

    def _normal_equations(self, T: Array, gaps: Array, weights: Array) -> Array:
        """Returns the normal equations of each group, in the model's frame, with both triangles filled."""
        sums, (points, normals, _, bias) = empty_sums(len(self.kind_of_group)), self.rows
        add_pairs(sums, self.group, points - self.model.centre, normals @ T[:3, :3], bias, gaps, weights)
        return sums + np.triu(sums, 1).mT

    def _schur_complement(self, sums: Array, sigmas: Array) -> tuple[Array, Array, Array]:
        """Eliminates the biases, and returns all groups' normal equations in the pose alone.

        With them come each kind's coupling of its bias to the pose, and that bias's precision.
        """
        kinds = np.zeros((len(self.biases), *sums.shape[1:]))
        np.add.at(kinds, self.kind_of_group, sums)
        expected = np.fmax(np.resize([_EDGE_BIAS_PX, _DEPTH_BIAS_MM], len(kinds)), _BIAS_PER_SIGMA * sigmas)
        precisions = kinds[:, BIAS, BIAS] + expected**-2
        couplings = kinds[:, BIAS] / precisions[:, None]
        total = kinds.sum(0) - kinds[:, BIAS].T @ couplings
        total[:6, :6] += self.pose_prior
        return total, couplings, precisions

    def step(self, T: Array) -> Array:
        """Returns the pose after one Gauss-Newton step, and updates the biases."""
        _, weights, sigmas = self._weights(T)
        total, _, precisions = self._schur_complement(
            self._normal_equations(T, self.rows.residuals(T), weights), sigmas
        )
        self.information = total[:6, :6] - self.pose_prior
        T = stepped(T[None], total[None], self.model.centre, 0.0, 0.0)[0]
        self.biases = (
            np.bincount(self.kind, weights * self.rows.bias * self.rows.residuals(T), len(precisions))
            / precisions
        )
        return T

    def fit(self, T: Array) -> Fit:
        """Returns the pose with its residuals and its error bar.

        The covariance is the inverse of the normal matrix, plus a sandwich estimate from the disagreement
        between the views. A turn about an axis of symmetry does not count towards the bar.
        """
        residuals, weights, sigmas = self._weights(T)
        sums = self._normal_equations(T, residuals, weights)
        total, couplings, _ = self._schur_complement(sums, sigmas)
        formal = np.linalg.inv(total[:6, :6])
        gradients = sums[:, :6, GAP] - couplings[self.kind_of_group, :6] * sums[:, BIAS, GAP, None]
        covariance = formal + formal @ gradients.T @ gradients @ formal
        arms = self.model.landmarks - self.model.centre
        jacobian = point_jacobians(arms).reshape(-1, 6)
        for line in self.model.symmetries.symmetries_continuous:
            spin = np.cross(line.axis, self.model.landmarks - line.offset).ravel()
            jacobian -= np.outer(spin, spin @ jacobian / (spin @ spin))
        error = SIGMAS_IN_POSE_BAR * np.sqrt(np.trace(jacobian @ covariance @ jacobian.T) / len(arms))
        sharpest = self.kind[self.kind % 2 == 0][np.argsort(self.unit[self.kind % 2 == 0])[:1]]
        depth = sigmas[1::2][np.isfinite(sigmas[1::2])]
        return Fit(
            T,
            float(error),
            float(depth.min()) if len(depth) else None,
            float(sigmas[sharpest[0]]) if len(sharpest) else None,
        )
