"""Bundle adjustment of a lens, the board's poses and the board's shape, and its cross-validation.

Observations are (views, corners, 2) pixels with NaN for the unseen. Poses are eliminated view by view,
which leaves a small system in the lens and the shape.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from calibration.intrinsics.lenses import Lens
from calibration.least_squares import robust_sigma, robust_weights
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, cross_matrix, from_vector

_FOLDS = 6
_MIN_SIGMA_PX = 0.01
_ROBUST_WIDTH = 1.5
_BEHIND_PX = 1e3
_CONVERGED = 1e-4
_LEAST_DAMPING = 1e-5


@dataclass(frozen=True, eq=False)
class BoardShape:
    """How a board may differ from its drawing: by `modes` @ coefficients, each about 1 in size."""

    name: str
    drawn: Array
    modes: Array
    """(corners, 3, coefficients) millimetres."""

    def points(self, coefficients: Array) -> Array:
        return self.drawn + self.modes @ coefficients


@dataclass(frozen=True, eq=False)
class BoardFit:
    observed: Array
    lens: Lens
    T_camera_board: Array
    shape: BoardShape
    coefficients: Array

    @cached_property
    def seen(self) -> Array:
        return np.isfinite(self.observed[..., 0])

    @cached_property
    def board_points(self) -> Array:
        return self.shape.points(self.coefficients)

    @cached_property
    def in_camera(self) -> Array:
        return apply(self.T_camera_board, self.board_points)

    @cached_property
    def residuals(self) -> Array:
        """Projected minus observed, 0 where unseen."""
        residuals = self.lens.camera.project(self.in_camera) - self.observed
        residuals = np.where(self.in_camera[..., 2:] > 0, residuals, _BEHIND_PX)
        return np.where(self.seen[..., None], residuals, 0)

    @cached_property
    def errors(self) -> Array:
        return np.hypot(self.residuals[..., 0], self.residuals[..., 1])

    @property
    def rms(self) -> float:
        """Over corners, not over coordinates, as OpenCV defines it."""
        return float(np.sqrt((self.errors**2).sum() / self.seen.sum()))

    @property
    def view_rms(self) -> Array:
        return np.sqrt((self.errors**2).sum(1) / self.seen.sum(1))

    @cached_property
    def sigma(self) -> float:
        return robust_sigma(self.residuals[self.seen].ravel(), _MIN_SIGMA_PX)

    def with_shape(self, shape: BoardShape) -> "BoardFit":
        return replace(self, shape=shape, coefficients=np.zeros(shape.modes.shape[2]))

    def of_views(self, keep: Array) -> "BoardFit":
        return replace(self, observed=self.observed[keep], T_camera_board=self.T_camera_board[keep])


class Linearised:
    """The normal equations at a fit, in the lens's parameters and then the shape's."""

    def __init__(self, fit: BoardFit, damping: float = 0.0) -> None:
        self.fit, self.damping, views = fit, damping, len(fit.observed)
        usable = fit.seen & (fit.in_camera[..., 2] > 0)
        # Wider than usual, so that the result stays near that of plain least squares.
        weights = robust_weights(fit.errors, _ROBUST_WIDTH * fit.sigma) * _ROBUST_WIDTH**2
        self._scales = np.sqrt(weights)[..., None, None] * usable[..., None, None]
        by_lens, by_point = fit.lens.derivatives(np.where(usable[..., None], fit.in_camera, (0, 0, 1)))
        by_point *= self._scales
        arms = fit.in_camera - fit.T_camera_board[:, None, :3, 3]
        by_pose = np.concatenate([-by_point @ cross_matrix(arms), by_point], axis=-1).reshape(views, -1, 6)
        self._by_lens = by_lens * self._scales
        self._by_corner = by_point @ fit.T_camera_board[:, None, :3, :3]
        self._residuals = fit.residuals[..., None] * self._scales
        # Undamped, an orthonormal basis of what each view's pose can explain.
        gram = by_pose.transpose(0, 2, 1) @ by_pose
        self._whitening = np.linalg.inv(
            np.linalg.cholesky(gram * (1 + (damping + 1e-11) * np.eye(6)) + 1e-12 * np.eye(6))
        )
        self._pose_basis = self._whitening @ by_pose.transpose(0, 2, 1)
        values = np.concatenate([fit.lens.parameters, fit.coefficients])
        self._stiffness = np.concatenate([fit.lens.stiffness, np.ones(len(fit.coefficients))])
        self._pull = self._stiffness * values

    def _equations(self, views: slice) -> Array:
        """The gram of (residual, lens, shape) over these views, with their poses eliminated."""
        modes, basis = self.fit.shape.modes, self._pose_basis[views]
        dense = np.concatenate([self._residuals[views], self._by_lens[views]], axis=-1)
        count, corners, _, columns = dense.shape
        explained = (basis @ dense.reshape(count, -1, columns)).reshape(-1, columns)
        gram = dense.reshape(-1, columns).T @ dense.reshape(-1, columns)
        if modes.size:
            flat_modes, by_corner = modes.reshape(3 * corners, -1), self._by_corner[views]
            stacked = by_corner.transpose(1, 3, 0, 2).reshape(corners, 3, -1)
            own = (stacked @ stacked.transpose(0, 2, 1) @ modes).reshape(3 * corners, -1)
            mixed = stacked @ dense.transpose(1, 0, 2, 3).reshape(corners, -1, columns)
            mixed = flat_modes.T @ mixed.reshape(-1, columns)
            gram = np.block([[gram, mixed.T], [mixed, flat_modes.T @ own]])
            by_shape = basis.reshape(count, 6, corners, 2).transpose(0, 2, 1, 3) @ by_corner
            by_shape = by_shape.transpose(0, 2, 1, 3).reshape(6 * count, -1) @ flat_modes
            explained = np.hstack([explained, by_shape])
        return gram - explained.T @ explained

    @cached_property
    def equations(self) -> Array:
        return self._equations(slice(None))

    def _solve(self, equations: Array, right: Array) -> Array:
        diagonal = self._stiffness + np.abs(np.diag(equations)[1:]) * (self.damping + 1e-11)
        factors = cho_factor(equations[1:, 1:] + np.diag(diagonal), check_finite=False)
        return cho_solve(factors, right, check_finite=False)

    def _step(self, equations: Array) -> Array:
        return -self._solve(equations, equations[1:, 0] + self._pull)

    def _after(self, step: Array, views: slice) -> Array:
        """(views, rows, 1) weighted residuals after a step, before the poses follow."""
        lens_step, shape_step = np.split(step, [len(self.fit.lens.parameters)])
        moved = self._by_corner[views] @ (self.fit.shape.modes @ shape_step)[..., None]
        residuals = self._residuals[views] + self._by_lens[views] @ lens_step[:, None] + moved
        return residuals.reshape(len(residuals), -1, 1)

    def stepped(self, poses_only: bool) -> BoardFit:
        fit = self.fit
        step = 0 * self._pull if poses_only else self._step(self.equations)
        explained = self._pose_basis @ self._after(step, slice(None))
        moves = -(self._whitening.transpose(0, 2, 1) @ explained)[..., 0]
        poses = from_vector(moves)
        poses[:, :3, :3] = poses[:, :3, :3] @ fit.T_camera_board[:, :3, :3]
        poses[:, :3, 3] += fit.T_camera_board[:, :3, 3]
        lens_step, shape_step = np.split(step, [len(fit.lens.parameters)])
        return BoardFit(
            fit.observed, fit.lens.moved(lens_step), poses, fit.shape, fit.coefficients + shape_step
        )

    @cached_property
    def _fold_steps(self) -> list[tuple[slice, Array]]:
        """Each fold of views, and the step to the fit that would have been made without it."""
        count = min(_FOLDS, len(self.fit.observed))
        folds = [slice(first, None, count) for first in range(count)]
        return [(fold, self._step(self.equations - self._equations(fold))) for fold in folds]

    @cached_property
    def held_out_view_rms(self) -> Array:
        """Each view's RMS under the lens and shape fitted without its fold, to first order."""
        view_rms = np.empty(len(self.fit.observed))
        for fold, step in self._fold_steps:
            weighted, basis = self._after(step, fold), self._pose_basis[fold]
            weighted -= basis.transpose(0, 2, 1) @ (basis @ weighted)
            scales = self._scales[fold][..., 0, 0]
            squares = (weighted.reshape(*scales.shape, 2) ** 2).sum(2) / np.where(
                scales > 0, scales, np.inf
            ) ** 2
            squares = np.where(scales > 0, squares, self.fit.errors[fold] ** 2)
            view_rms[fold] = np.sqrt(squares.sum(1) / self.fit.seen[fold].sum(1))
        return view_rms

    @property
    def held_out_rms(self) -> float:
        return float(np.sqrt(np.average(self.held_out_view_rms**2, weights=self.fit.seen.sum(1))))

    @property
    def score(self) -> float:
        """What models compete on: the mean over views, which one bad view sways less than the RMS."""
        return float(self.held_out_view_rms.mean())

    @cached_property
    def covariance(self) -> Array:
        """Of the lens's parameters. Errors that a whole view shares show as spread between the folds."""
        count, size = len(self.fit.lens.parameters), len(self._pull)
        formal = self._solve(self.equations, np.eye(size, count))[:count]
        rows = 2 * int(self.fit.seen.sum())
        freedom = max(rows - 6 * len(self.fit.observed) - size, rows / 10)
        formal *= max(self.equations[0, 0] / freedom, 1e-6)
        steps = np.array([step[:4] for _, step in self._fold_steps])
        jackknife = steps.var(0) * (len(steps) - 1)
        return formal * max(1.0, float(np.mean(jackknife / np.diag(formal)[:4])))


def _cost(fit: BoardFit, sigma: float) -> float:
    """The loss whose reweighted form `robust_weights` is."""
    width = _ROBUST_WIDTH * sigma
    at_zero, at_width = robust_weights(np.array([0, width]), width)
    knee = 1 / (at_zero / at_width - 1)
    data = knee * _ROBUST_WIDTH**2 * np.log1p((fit.errors / width) ** 2 / knee).sum()
    return float(data + fit.lens.stiffness @ fit.lens.parameters**2 + fit.coefficients @ fit.coefficients)


def adjust(fit: BoardFit, iterations: int = 60, poses_only: bool = False) -> Linearised:
    """Levenberg-Marquardt. The result's `fit` is the optimum."""
    system = Linearised(fit)
    for _ in range(iterations):
        fit, damping = system.fit, system.damping
        trial = system.stepped(poses_only)
        gain = 1 - _cost(trial, fit.sigma) / max(_cost(fit, fit.sigma), 1e-12)
        if abs(gain) < _CONVERGED and not damping:
            break
        if gain > 0:
            system = Linearised(trial, damping / 10 if damping > _LEAST_DAMPING else 0)
        elif gain > -_CONVERGED:
            break
        else:
            system = Linearised(fit, max(30 * damping, _LEAST_DAMPING))
    return Linearised(system.fit) if system.damping else system
