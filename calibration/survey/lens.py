"""The survey's prior on a lens: which changes to the camera file the images support, and its covariance.

On a turntable the field always fills the same part of the image, so focal length and principal point can
trade against the poses almost freely. Along such a direction the edges' faint systematic errors, which more
images do not average out, would move a good lens by pixels. So each eigenvector of the lens's
covariance is tested by itself.
"""

from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.pose.uncertainty import LENS_NUMBERS, systematic_inflation, typical_lens_errors
from viewsphere.calibration.survey.unknown_lens import spread_of_lenses
from viewsphere.geometry.camera import CameraModel

_FREE, _HELD = 20.0, 1e-6
"""How far a lens may move, in typical errors of a calibration."""
_SIGNIFICANT = 3.0
"""Standard deviations from which a change along one axis counts as measured."""
_FEW_SAMPLES = 3.0
"""Student's t on about three samples, against the normal, as a ratio of variances at 95%."""


@dataclass(frozen=True)
class LensPrior:
    axes: Array
    """Nine independent changes of the lens, as columns, each as large as the given lens's typical error."""
    sigmas: Array
    """The prior standard deviation along each axis."""
    variances: Array
    """The posterior variance along each axis, systematic errors included."""

    @classmethod
    def of(cls, camera: CameraModel, free: bool) -> "LensPrior":
        return cls(
            typical_lens_errors(camera),
            np.full(LENS_NUMBERS, _FREE if free else _HELD),
            np.ones(LENS_NUMBERS),
        )

    @classmethod
    def of_unknown(cls, first: CameraModel) -> "LensPrior":
        """For a lens that nothing states: all that real lenses differ from this first one."""
        return cls(spread_of_lenses(first), np.ones(LENS_NUMBERS), np.ones(LENS_NUMBERS))

    def flat(self) -> "LensPrior":
        return replace(self, sigmas=np.full(LENS_NUMBERS, np.inf))

    @property
    def is_free(self) -> bool:
        return bool((self.sigmas > _HELD).any())

    @property
    def precision(self) -> Array:
        whiten = np.linalg.inv(self.axes) / self.sigmas[:, None]
        return whiten.T @ whiten

    @property
    def covariance(self) -> Array:
        return self.axes * self.variances @ self.axes.T


def _principal_axes(errors: Array, covariance: Array) -> tuple[Array, Array]:
    """The variances and the axes along which both the `covariance` and these `errors` are independent."""
    variances, turn = np.linalg.eigh(np.linalg.solve(errors, np.linalg.solve(errors, covariance).T))
    return variances, errors @ turn


def measured_prior(first: CameraModel, covariance: Array, cost: float, scatter: Array) -> LensPrior:
    """For an unknown lens, from the formal `covariance` and `cost` of a fit under `LensPrior.of_unknown`.

    Systematic errors make the edges worth less than they seem, so the prior is given that much more weight.
    `scatter` is the covariance by a jackknife. It holds where it is larger, as under a phone's autofocus.
    """
    formal, axes = _principal_axes(spread_of_lenses(first), covariance)
    inflation = systematic_inflation(cost)
    variances = 1 / (1 + np.maximum(1 / formal - 1, 0) / inflation)
    observed = np.diag(np.linalg.solve(axes, np.linalg.solve(axes, scatter).T))
    return LensPrior(axes, np.full(LENS_NUMBERS, inflation**-0.5), np.maximum(variances, observed))


def supported_prior(
    camera: CameraModel, change: Array, covariance: Array, cost: float, refine: bool
) -> LensPrior:
    """From the `change`, formal `covariance` and `cost` of a fit with the whole lens free."""
    formal, axes = _principal_axes(typical_lens_errors(camera), covariance)
    variances = formal * systematic_inflation(cost)
    moves = np.linalg.solve(axes, change)
    # The measurable directions show how good the camera file is, which sets the prior of the others.
    measurable = variances < 1
    prior_variance = _FEW_SAMPLES * np.mean(moves[measurable] ** 2) if measurable.sum() >= 2 else 1.0
    shrinkage = prior_variance / (prior_variance + variances)
    significant = moves**2 > _SIGNIFICANT**2 * variances
    if not (refine and significant.any()):
        return LensPrior(axes, np.full(LENS_NUMBERS, _HELD), (shrinkage * moves) ** 2 + shrinkage * variances)
    sigmas = np.where(significant, _FREE, np.sqrt(prior_variance * formal / variances))
    return LensPrior(axes, sigmas, np.where(significant, 1, shrinkage) * variances)
