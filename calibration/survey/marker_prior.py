"""The survey's prior on the markers' poses.

With a drawing it is hierarchical. Each marker deviates by itself, as it was glued, under a Student-t prior,
and all deviate together, as the plate bows, under a Gaussian one. The Student-t widths are learnt from the
images by evidence maximisation (MacKay's update), so an exact field keeps its drawing and a crooked one is
let go.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.transforms import cross_matrix

_KIND = np.array([0, 0, 1, 2, 2, 3])
"""Tilt, turn, slide and lift: the kind of each of a twist's six numbers. Each kind has its own width."""
_WIDEST = np.array([0.05, 0.05, 3.0, 3.0])
_NARROWEST = _WIDEST / 1500
"""Radians and millimetres. The narrowest is 0.002 mm, below what any image resolves."""
_TAIL = 4.0
"""Degrees of freedom of the Student-t prior, which lets go of a marker that is far off."""
_BOW = 0.005
"""How far the plate's edge may lie above or below its centre, in radii."""
LOOSE_STEP_SIGMAS = np.array([0.3] * 3 + [50.0] * 3)
"""Without a drawing there is only this damping of one step, in radians and millimetres."""
_GAUGE_PRECISION, _GAUGE_LEVER_MM = 1e4, 100.0
"""Holds the summed shift of all markers to 0.01 mm, and their summed moment to the same at that lever."""


def gauge_precision(field: MarkerField) -> Array:
    """(6 n, 6 n) precision that forbids all markers to move together, which no image could tell."""
    R, centres = field.T_world_marker[:, :3, :3], field.T_world_marker[:, :3, 3]
    moment = np.concatenate([R * field.sizes[0] ** 2, cross_matrix(centres - centres.mean(0)) @ R], 2)
    shift = np.concatenate([np.zeros_like(R), R], 2)
    together = np.hstack(list(np.concatenate([moment / _GAUGE_LEVER_MM, shift], 1)))
    return _GAUGE_PRECISION * together.T @ together


class MarkerPrior:
    """A prior on each marker's twist from the drawing, in the marker's own frame."""

    def __init__(self, drawing: MarkerField) -> None:
        self.typical = _WIDEST.copy()
        self._sigmas = np.tile(_WIDEST[_KIND], len(drawing))
        self._bows = _bows(drawing)

    def _without_bow(self, deviations: Array) -> Array:
        """Each column of (6 n, m), less the bow that fits it best."""
        weighted = self._bows.T / self._sigmas**2
        return deviations - self._bows @ np.linalg.solve(
            np.eye(3) + weighted @ self._bows, weighted @ deviations
        )

    def own_deviations(self, deviations: Array) -> Array:
        """(n, 6), less the bow."""
        return self._without_bow(deviations.reshape(-1, 1)).reshape(-1, 6)

    @property
    def precision(self) -> Array:
        return self._without_bow(np.eye(len(self._sigmas))) / self._sigmas[:, None] ** 2

    def learn(self, deviations: Array, covariance: Array, shots: Array) -> None:
        """One update of the widths from the posterior. `shots` counts each marker's images."""
        own, sigmas = self.own_deviations(deviations), self._sigmas.reshape(-1, 6)
        own[shots < 2] = 0  # one grazing glimpse could be a misreading, and must not overrule the drawing
        variances = np.diag(self._without_bow(self._without_bow(covariance).T)).reshape(-1, 6)
        measured = np.bincount(_KIND, (1 - variances / sigmas**2).sum(0))
        squares = np.bincount(_KIND, ((own * self.typical[_KIND] / sigmas) ** 2).sum(0))
        self.typical = np.clip(np.sqrt(squares / np.maximum(measured, 1e-3)), _NARROWEST, _WIDEST)
        self._sigmas = np.sqrt((_TAIL * self.typical[_KIND] ** 2 + own**2 + variances) / (_TAIL + 1)).ravel()


def _bows(drawing: MarkerField) -> Array:
    """(6 n, 3): the markers' twists when the height follows x², y² or xy. None moves the field as a whole."""
    R, centres = drawing.T_world_marker[:, :3, :3], drawing.T_world_marker[:, :3, 3]
    x, y, _ = (centres - centres.mean(0)).T
    heights, by_x, by_y = np.array([[x * x, y * y, x * y], [2 * x, 0 * x, y], [0 * y, 2 * y, x]])
    plane = np.column_stack([np.ones_like(x), x, y])
    level = np.linalg.lstsq(plane, heights.T)[0]
    turns = np.stack([by_y.T - level[2], level[1] - by_x.T, 0 * by_x.T], 1)
    shifts = np.stack([0 * heights.T, 0 * heights.T, heights.T - plane @ level], 1)
    radius = max(np.hypot(x, y).max(), drawing.sizes.max())
    return _BOW / radius * np.concatenate([R.mT @ turns, R.mT @ shifts], 1).reshape(-1, 3)
