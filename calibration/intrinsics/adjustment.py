"""Bundle adjustment of a lens, the board's poses and the board's shape, and its cross-validation.

The unknowns are the lens's parameters, a pose for each view, and the coefficients of the board's shape. The
residuals are the corners' reprojection errors in pixels, under a Cauchy loss. The priors are Gaussian about
zero: `Lens.prior_precision` on the distortion, and unit variance on each coefficient of the shape.

The poses are eliminated by the Schur complement, which leaves a small system in the lens and the shape.
Observations are (views, corners, 2) pixels, with NaN for a corner that was not seen.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.lenses import Lens
from viewsphere.calibration.least_squares import robust_sigma, robust_weights
from viewsphere.geometry.transforms import apply, cross_matrix, from_vector

_FOLDS = 6
_MIN_SIGMA_PX = 0.01
"""A floor for the noise, so that exact corners do not get infinite weights."""
_ROBUST_WIDTH = 1.5
"""Widens the Cauchy loss, so that the result stays near that of plain least squares."""
_BEHIND_CAMERA_PX = 1e3
"""The residual of a corner that a trial step has put behind the camera."""
_CONVERGED = 1e-4
"""The share by which the cost must change for the iteration to go on."""
_LEAST_DAMPING = 1e-5
_DAMPING_FALL, _DAMPING_RISE = 10, 30
"""Factors after a step that lowered the cost, and after one that raised it."""
_RIDGE = 1e-11
"""As a share of the diagonal. It keeps a Cholesky factorisation possible without damping."""
_LEAST_FREEDOM = 10
"""At least one residual in so many counts as a degree of freedom, since the priors hold many unknowns."""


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
    """The observed corners, and one value of all the unknowns."""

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
        """Projected minus observed pixels, with 0 for a corner that was not seen."""
        residuals = self.lens.camera.project(self.in_camera) - self.observed
        residuals = np.where(self.in_camera[..., 2:] > 0, residuals, _BEHIND_CAMERA_PX)
        return np.where(self.seen[..., None], residuals, 0)

    @cached_property
    def errors(self) -> Array:
        return np.hypot(self.residuals[..., 0], self.residuals[..., 1])

    @property
    def rms(self) -> float:
        """The RMS reprojection error in pixels: over corners, not over coordinates, as OpenCV defines it."""
        return float(np.sqrt((self.errors**2).sum() / self.seen.sum()))

    @property
    def view_rms(self) -> Array:
        return np.sqrt((self.errors**2).sum(1) / self.seen.sum(1))

    @cached_property
    def sigma(self) -> float:
        """The robust standard deviation of one coordinate's residual, in pixels."""
        return robust_sigma(self.residuals[self.seen].ravel(), _MIN_SIGMA_PX)

    def with_shape(self, shape: BoardShape) -> "BoardFit":
        return replace(self, shape=shape, coefficients=np.zeros(shape.modes.shape[2]))

    def of_views(self, keep: Array) -> "BoardFit":
        return replace(self, observed=self.observed[keep], T_camera_board=self.T_camera_board[keep])


class NormalEquations:
    """The problem linearised at a fit, with Levenberg-Marquardt `damping`.

    A step holds the lens's parameters and then the shape's. Each `J_` is a weighted Jacobian of the
    residuals.
    """

    def __init__(self, fit: BoardFit, damping: float = 0.0) -> None:
        self.fit, self.damping, views = fit, damping, len(fit.observed)
        usable = fit.seen & (fit.in_camera[..., 2] > 0)
        weights = robust_weights(fit.errors, _ROBUST_WIDTH * fit.sigma) * _ROBUST_WIDTH**2
        self._scales = np.sqrt(weights)[..., None, None] * usable[..., None, None]
        J_lens, J_point = fit.lens.derivatives(np.where(usable[..., None], fit.in_camera, (0, 0, 1)))
        J_point *= self._scales
        arms = fit.in_camera - fit.T_camera_board[:, None, :3, 3]
        J_pose = np.concatenate([-J_point @ cross_matrix(arms), J_point], axis=-1).reshape(views, -1, 6)
        self._J_lens = J_lens * self._scales
        self._J_corner = J_point @ fit.T_camera_board[:, None, :3, :3]
        self._residuals = fit.residuals[..., None] * self._scales
        # Undamped, an orthonormal basis of what each view's pose can explain.
        gram = J_pose.transpose(0, 2, 1) @ J_pose
        self._whitening = np.linalg.inv(
            np.linalg.cholesky(gram * (1 + (damping + _RIDGE) * np.eye(6)) + 1e-12 * np.eye(6))
        )
        self._pose_basis = self._whitening @ J_pose.transpose(0, 2, 1)
        values = np.concatenate([fit.lens.parameters, fit.coefficients])
        self._prior_precision = np.concatenate([fit.lens.prior_precision, np.ones(len(fit.coefficients))])
        self._prior_gradient = self._prior_precision * values

    def _schur_complement(self, views: slice) -> Array:
        """[r J]ᵀ[r J] over these views, with their poses eliminated.

        Row 0 holds the cost and the gradient, and the rest is the Hessian in the lens and the shape.
        """
        modes, basis = self.fit.shape.modes, self._pose_basis[views]
        dense = np.concatenate([self._residuals[views], self._J_lens[views]], axis=-1)
        count, corners, _, columns = dense.shape
        explained = (basis @ dense.reshape(count, -1, columns)).reshape(-1, columns)
        gram = dense.reshape(-1, columns).T @ dense.reshape(-1, columns)
        if modes.size:
            flat_modes, J_corner = modes.reshape(3 * corners, -1), self._J_corner[views]
            stacked = J_corner.transpose(1, 3, 0, 2).reshape(corners, 3, -1)
            own = (stacked @ stacked.transpose(0, 2, 1) @ modes).reshape(3 * corners, -1)
            mixed = stacked @ dense.transpose(1, 0, 2, 3).reshape(corners, -1, columns)
            mixed = flat_modes.T @ mixed.reshape(-1, columns)
            gram = np.block([[gram, mixed.T], [mixed, flat_modes.T @ own]])
            J_shape = basis.reshape(count, 6, corners, 2).transpose(0, 2, 1, 3) @ J_corner
            J_shape = J_shape.transpose(0, 2, 1, 3).reshape(6 * count, -1) @ flat_modes
            explained = np.hstack([explained, J_shape])
        return gram - explained.T @ explained

    @cached_property
    def reduced(self) -> Array:
        """The Schur complement over all views."""
        return self._schur_complement(slice(None))

    def _solve(self, reduced: Array, right: Array) -> Array:
        diagonal = self._prior_precision + np.abs(np.diag(reduced)[1:]) * (self.damping + _RIDGE)
        factors = cho_factor(reduced[1:, 1:] + np.diag(diagonal), check_finite=False)
        return cho_solve(factors, right, check_finite=False)

    def _step(self, reduced: Array) -> Array:
        return -self._solve(reduced, reduced[1:, 0] + self._prior_gradient)

    def _residuals_after(self, step: Array, views: slice) -> Array:
        """(views, rows, 1) weighted residuals after a step, before the poses follow."""
        lens_step, shape_step = np.split(step, [len(self.fit.lens.parameters)])
        moved = self._J_corner[views] @ (self.fit.shape.modes @ shape_step)[..., None]
        residuals = self._residuals[views] + self._J_lens[views] @ lens_step[:, None] + moved
        return residuals.reshape(len(residuals), -1, 1)

    def stepped(self, poses_only: bool) -> BoardFit:
        """The fit after one step. The poses follow by back-substitution."""
        fit = self.fit
        step = 0 * self._prior_gradient if poses_only else self._step(self.reduced)
        explained = self._pose_basis @ self._residuals_after(step, slice(None))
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
        return [(fold, self._step(self.reduced - self._schur_complement(fold))) for fold in folds]

    @cached_property
    def held_out_view_rms(self) -> Array:
        """Each view's RMS under the lens and shape fitted without its fold, to first order."""
        view_rms = np.empty(len(self.fit.observed))
        for fold, step in self._fold_steps:
            weighted, basis = self._residuals_after(step, fold), self._pose_basis[fold]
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
        """The covariance of the lens's parameters.

        It is the inverse Hessian times the residuals' variance. Errors that a whole view shares escape that,
        so it is widened to the jackknife's variance over the folds if that is larger.
        """
        count, size = len(self.fit.lens.parameters), len(self._prior_gradient)
        formal = self._solve(self.reduced, np.eye(size, count))[:count]
        rows = 2 * int(self.fit.seen.sum())
        freedom = max(rows - 6 * len(self.fit.observed) - size, rows / _LEAST_FREEDOM)
        formal *= max(self.reduced[0, 0] / freedom, 1e-6)
        steps = np.array([step[:4] for _, step in self._fold_steps])
        jackknife = steps.var(0) * (len(steps) - 1)
        return formal * max(1.0, float(np.mean(jackknife / np.diag(formal)[:4])))


def _cost(fit: BoardFit, sigma: float) -> float:
    """The Cauchy loss whose reweighted form is `robust_weights`, plus the priors."""
    width = _ROBUST_WIDTH * sigma
    at_zero, at_width = robust_weights(np.array([0, width]), width)
    knee = 1 / (at_zero / at_width - 1)
    data = knee * _ROBUST_WIDTH**2 * np.log1p((fit.errors / width) ** 2 / knee).sum()
    return float(
        data + fit.lens.prior_precision @ fit.lens.parameters**2 + fit.coefficients @ fit.coefficients
    )


def adjust(fit: BoardFit, iterations: int = 60, poses_only: bool = False) -> NormalEquations:
    """Minimises the cost by Levenberg-Marquardt, and returns the undamped equations at the optimum."""
    system = NormalEquations(fit)
    for _ in range(iterations):
        fit, damping = system.fit, system.damping
        trial = system.stepped(poses_only)
        gain = 1 - _cost(trial, fit.sigma) / max(_cost(fit, fit.sigma), 1e-12)
        if abs(gain) < _CONVERGED and not damping:
            break
        if gain > 0:
            system = NormalEquations(trial, damping / _DAMPING_FALL if damping > _LEAST_DAMPING else 0)
        elif gain > -_CONVERGED:
            break
        else:
            system = NormalEquations(fit, max(_DAMPING_RISE * damping, _LEAST_DAMPING))
    return NormalEquations(system.fit) if system.damping else system
