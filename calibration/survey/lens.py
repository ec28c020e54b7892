"""Which changes to a given lens a survey's images support, and how much doubt is left.

On a turntable the field always fills the same part of the image, so focal length and principal point can
trade against the poses almost freely. Along such a direction the edges' faint systematic errors, which more
images do not average out, would move a good lens by pixels. So each direction is judged by itself.
"""

from dataclasses import dataclass

import numpy as np

from calibration.pose.uncertainty import systematic_inflation, typical_lens_errors
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel

_FREE, _HELD = 20.0, 1e-6
"""How far a lens may move, in typical errors of a calibration."""
_SIGNIFICANT = 3.0
_FEW_SAMPLES = 3.0
"""Student's t on about three samples, against the normal, as a ratio of variances at 95%."""


@dataclass(frozen=True)
class LensFreedom:
    axes: Array
    """Nine independent changes of the lens, as columns, each as large as a calibration's typical error."""
    reach: Array
    """How far the lens may move along each."""
    variances: Array
    """Of the lens that results."""

    @classmethod
    def of(cls, camera: CameraModel, free: bool) -> "LensFreedom":
        return cls(typical_lens_errors(camera), np.full(9, _FREE if free else _HELD), np.ones(9))

    @property
    def is_free(self) -> bool:
        return bool((self.reach > _HELD).any())

    @property
    def precision(self) -> Array:
        whiten = np.linalg.inv(self.axes) / self.reach[:, None]
        return whiten.T @ whiten

    @property
    def covariance(self) -> Array:
        return self.axes * self.variances @ self.axes.T


def supported_freedom(
    camera: CameraModel, change: Array, covariance: Array, cost: float, refine: bool
) -> LensFreedom:
    """From a fit with the whole lens free: its change, its formal covariance, and the edges' cost."""
    typical = typical_lens_errors(camera)
    formal, turn = np.linalg.eigh(np.linalg.solve(typical, np.linalg.solve(typical, covariance).T))
    axes, variances = typical @ turn, formal * systematic_inflation(cost)
    moves = np.linalg.solve(axes, change)
    # The directions that can be measured show how careless the calibration was, and so speak for the others.
    measurable = variances < 1
    carelessness = _FEW_SAMPLES * np.mean(moves[measurable] ** 2) if measurable.sum() >= 2 else 1.0
    trust = carelessness / (carelessness + variances)
    significant = moves**2 > _SIGNIFICANT**2 * variances
    if not (refine and significant.any()):
        return LensFreedom(axes, np.full(9, _HELD), (trust * moves) ** 2 + trust * variances)
    reach = np.where(significant, _FREE, np.sqrt(carelessness * formal / variances))
    return LensFreedom(axes, reach, np.where(significant, 1, trust) * variances)
