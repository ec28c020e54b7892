"""Bundle adjustment of given camera poses against the features of the scene.

Unknowns: each camera's pose, and each point, which a Schur complement eliminates.
Residuals: the distance of each feature from its point's projection, under a Cauchy loss.
Priors: each pose's turn and shift from the given one, which also fix the world's frame and scale. They follow
a Student-t distribution whose widths are learnt by evidence maximisation (MacKay's update). So an exact
trajectory stays as it is, and a rough one is let go.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import held_out_gain, robust_sigma, robust_weights
from viewsphere.calibration.trajectory.tracks import FeatureTracks, matvec, summed
from viewsphere.geometry.transforms import cross_matrix, from_vector, invert, to_vector

_ROUNDS, _FINAL_ROUNDS = 10, 3
_HELD_OUT = 3
"""One point in so many is held out, to judge the adjustment by."""
_WIDEST, _NARROWEST = 0.03, 1e-5
"""Bounds on the prior's widths: in radians for a turn, and in distances of the scene for a shift."""
_TAIL = 4.0
"""Degrees of freedom of the Student-t prior."""
_LEAST_SIGMA_PX = 0.05
_SHARED_ERRORS = 8.0
"""Features drift with the viewpoint, and neighbours drift alike. So many are worth one independent one."""
_LEAST_GAIN = 0.2
"""The share of the held-out squared error that has to go. That drift alone gives exact poses some gain."""
_LEAST_SIGHTINGS = 5
"""A median of fewer errors says little."""
_POINT_DAMPING = 1e-10
"""As a share of a point's information. More would tie the world to the points, and narrow the bars."""


@dataclass(frozen=True, eq=False)
class RefinedPoses:
    """The poses to use, with their evidence. Lengths are in the unit of the given poses."""

    T_camera_world: Array
    """(n, 4, 4): the adjusted poses if they suit held-out points better, and else the given ones."""
    is_refined: bool
    covariances: Array
    """(n, 6, 6), of each pose's turn and shift in its camera's frame."""
    residuals: Array
    """Each view's median reprojection error at z = 1, or NaN for a view with too few features."""


class _Adjustment:
    def __init__(self, given: Array, distance: float, pixel: float) -> None:
        self.given, self.poses, self._pixel = given, given, pixel
        self._units = np.repeat([1, distance], 3)
        self._typical, self._sigmas = np.full(2, _WIDEST), np.full((len(given), 2), _WIDEST)
        self.covariances = np.zeros((len(given), 6, 6))

    @property
    def deviations(self) -> Array:
        return to_vector(self.poses @ invert(self.given))

    def run(self, tracks: FeatureTracks, rounds: int) -> None:
        points = tracks.points(self.poses)
        for _ in range(rounds):
            points = points + self._step(tracks, points)
            self._learn_prior()

    def _step(self, tracks: FeatureTracks, points: Array) -> Array:
        """One Gauss-Newton step, which moves the poses. Returns the step of the points."""
        count, (by_pose, by_point, residuals) = len(self.poses), self._linearised(tracks, points)
        of_points = summed(by_point.mT @ by_point, tracks.point, len(points))
        damping = _POINT_DAMPING * np.trace(of_points, axis1=1, axis2=2) + 1e-12
        whiten = np.linalg.inv(np.linalg.cholesky(of_points + damping[:, None, None] * np.eye(3)))
        point_gradient = matvec(whiten, summed(matvec(by_point.mT, residuals), tracks.point, len(points)))
        blocks = by_pose.mT @ by_point @ whiten[tracks.point].mT
        rows, columns = np.broadcast_arrays(
            6 * tracks.view[:, None, None] + np.arange(6)[:, None],
            3 * tracks.point[:, None, None] + np.arange(3),
        )
        coupling = coo_array(
            (blocks.ravel(), (rows.ravel(), columns.ravel())), (6 * count, points.size)
        ).tocsr()
        precision = (np.repeat(self._sigmas, 3, axis=1) * self._units) ** -2
        normal, own = -(coupling @ coupling.T).toarray(), np.arange(6 * count).reshape(count, 6)
        diagonal = own[:, :, None], own[:, None]
        normal[diagonal] += summed(by_pose.mT @ by_pose, tracks.view, count) + precision[:, None] * np.eye(6)
        gradient = summed(matvec(by_pose.mT, residuals), tracks.view, count) + precision * self.deviations
        covariance = np.linalg.inv(normal)
        step = -covariance @ (gradient.ravel() - coupling @ point_gradient.ravel())
        self.poses, self.covariances = from_vector(step.reshape(-1, 6)) @ self.poses, covariance[diagonal]
        return -matvec(whiten.mT, point_gradient + (step @ coupling).reshape(-1, 3))

    def _linearised(self, tracks: FeatureTracks, points: Array) -> tuple[Array, Array, Array]:
        """The weighted Jacobians by the pose and by the point, and the weighted residuals."""
        seen = tracks.in_cameras(self.poses, points)
        depth = np.where(seen[:, 2:] > 0, seen[:, 2:], np.inf)
        projected = seen[:, :2] / depth
        residuals = projected - tracks.rays[:, :2]
        errors = np.linalg.norm(residuals, axis=1)
        # A point takes up about half of its rays' errors, which leaves each sighting one degree of freedom.
        sigma = robust_sigma(errors, _LEAST_SIGMA_PX * self._pixel)
        scales = np.sqrt(robust_weights(errors, sigma) / _SHARED_ERRORS)[:, None]
        by_seen = np.concatenate([np.tile(np.eye(2), (len(seen), 1, 1)), -projected[..., None]], 2)
        by_seen *= (scales / depth)[..., None]
        by_pose = np.concatenate([-by_seen @ cross_matrix(seen), by_seen], 2)
        return by_pose, by_seen @ self.poses[tracks.view, :3, :3], residuals * scales

    def _learn_prior(self) -> None:
        squares, variances = (
            (each / self._units**2).reshape(-1, 2, 3).sum(2)
            for each in (self.deviations**2, np.diagonal(self.covariances, axis1=1, axis2=2))
        )
        measured = np.maximum((3 - variances / self._sigmas**2).sum(0), 1e-3)
        typical = self._typical * np.sqrt((squares / self._sigmas**2).sum(0) / measured)
        self._typical = np.clip(typical, np.maximum(self._typical / 2, _NARROWEST), _WIDEST)
        self._sigmas = np.sqrt((_TAIL * self._typical**2 + squares + variances) / (_TAIL + 3))


def refine_poses(given: Array, tracks: FeatureTracks, pixel: float) -> RefinedPoses:
    """Adjusts (n, 4, 4) T_camera_world to the tracks. `pixel` is the width of a pixel at z = 1."""
    distance = float(np.median(tracks.in_cameras(given, tracks.points(given))[:, 2]))
    adjustment, is_held_out = _Adjustment(given, distance, pixel), np.arange(len(tracks)) % _HELD_OUT == 0
    adjustment.run(tracks.of_points(~is_held_out), _ROUNDS)
    before, after = (_view_errors(tracks.of_points(is_held_out), T) ** 2 for T in (given, adjustment.poses))
    # As shares of each view's own error, so that one pose that is far off does not speak for all.
    left = after[before > 0] / before[before > 0]
    is_refined = held_out_gain(np.ones(len(left)), left) > _LEAST_GAIN
    adjustment.run(tracks, _FINAL_ROUNDS)
    poses, untaken = adjustment.poses if is_refined else given, adjustment.deviations * (not is_refined)
    covariances = adjustment.covariances + untaken[:, :, None] * untaken[:, None]
    return RefinedPoses(poses, is_refined, covariances, _view_errors(tracks, poses))


def _view_errors(tracks: FeatureTracks, T_camera_world: Array) -> Array:
    errors = tracks.errors(T_camera_world)
    by_view = (errors[tracks.view == view] for view in range(len(T_camera_world)))
    return np.array([np.median(own) if len(own) >= _LEAST_SIGHTINGS else np.nan for own in by_view])
