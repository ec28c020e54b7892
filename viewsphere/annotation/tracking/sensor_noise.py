"""A sensor's noise model: how far a right pose can seem off, as measured in the sensor's own images.

It has a systematic part, which no number of points averages out, and a factor on each fit's standard errors.
The tolerance comes to 1 mm on rendered turntable scenes, 2 mm on a real T-LESS image, and 6 to 7 mm on
LINEMOD's hand-held views.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple, Self

import numpy as np

from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.arrays import Array

_LEAST_TOLERANCE_MM, _LEAST_STEP_MM = 1.0, 0.6
"""With the standard errors on top, these find a pose that is 1.5 mm off, and a bump of that size."""
_IN_CONTOUR_RESIDUALS, _IN_DEPTH_RESIDUALS = 5.0, 3.0
"""The systematic error is this many of the fits' residuals. A camera that blurs and scatters edges also
misplaces them, as do the camera poses that come from it.
"""
_CLEAN_RESIDUAL_PX = 0.2
"""Up to this, a fit's standard errors hold. Beyond it they grow, since neighbouring points err together."""
_STANDARD_ERRORS = 3.0
"""Only the part of an offset beyond this many standard errors is significant."""
_IN_JITTERS = 3.5
"""The systematic error is at least this many median jumps, since the largest are several times the median."""
_MEDIAN_CHI_SQUARE = 5.35
"""This is the median of the chi-square distribution with six degrees of freedom."""
_CAUTION, _LEAST_INFLATION = 1.5, 0.5
"""Neighbouring views share errors, so the inflation that they measure is raised by this, and has a floor."""
_LEAST_JUMPS = 5
"""With fewer jumps than this, a bump or two could pass for jitter."""


def information_of_difference(first: Array, second: Array) -> Array:
    """Returns the information matrix of the difference of two independent offsets."""
    regular = 1e-6 * np.eye(6)
    return np.linalg.inv(np.linalg.inv(first + regular) + np.linalg.inv(second + regular))


@dataclass(frozen=True)
class SensorNoise:
    """The limits within which one sensor's observations of a right pose fall."""

    systematic_mm: float = 0.0
    """An instance can seem moved as a whole by this much."""
    inflation: float = 1.0
    """Each fit's standard errors are multiplied by this."""

    @classmethod
    def of(cls, instances: Sequence[Mapping[int, Observation]]) -> Self:
        """Estimates the noise from each instance's observations, given by view number.

        Residuals are taken after the fit, so that wrong poses add nothing to them.
        """
        conclusive = [each for own in instances for each in own.values() if each.is_conclusive]
        contours = [(px, px * each.mm_per_px) for each in conclusive if (px := each.contour_residual_px)]
        depths = [each.depth_residual_mm for each in conclusive if each.depth_residual_mm is not None]
        limits, residual_px = [], 0.0
        if contours:
            residual_px, residual_mm = np.median(contours, axis=0)
            limits.append(_IN_CONTOUR_RESIDUALS * residual_mm)
        if depths:
            limits.append(_IN_DEPTH_RESIDUALS * np.median(depths))
        jumps = _jumps(instances)
        systematic_mm = max(min(limits, default=0.0), _IN_JITTERS * _jitter_mm(jumps))
        inflation = residual_px / _CLEAN_RESIDUAL_PX
        return cls(float(systematic_mm), float(inflation if inflation > 1 else _measured_inflation(jumps)))

    @property
    def tolerance_mm(self) -> float:
        """A pose is wrong if its significant offset is larger than this."""
        return max(self.systematic_mm, _LEAST_TOLERANCE_MM)

    @property
    def step_mm(self) -> float:
        """An instance has moved if the significant offset between two views is larger than this."""
        return max(self.systematic_mm, _LEAST_STEP_MM)

    @property
    def bias_mm(self) -> float:
        """How far a pose from a few views can be off beyond its error bar. A clean sensor has none."""
        return self.tolerance_mm - _LEAST_TOLERANCE_MM

    def significant_mm(self, offsets: Array, information: Array) -> Array:
        """Returns the length of (..., 6) offsets, less what noise could explain along each principal axis.

        A direction that the views do not constrain, such as a round part's turn, therefore counts for
        nothing.
        """
        precisions, directions = np.linalg.eigh(information)
        margins = _STANDARD_ERRORS * self.inflation / np.sqrt(np.maximum(precisions, 1e-12))
        return np.linalg.norm(np.maximum(np.abs(offsets @ directions) - margins, 0), axis=-1)


class _Jump(NamedTuple):
    """The change of an instance's offset from one view to the next."""

    view: int
    chi_square: float
    seen_mm: float
    """The length of the change, with each direction counted as far as the views constrain it."""


def _jumps(instances: Sequence[Mapping[int, Observation]]) -> list[_Jump]:
    jumps = []
    for own in instances:
        for (_, before), (view, after) in pairwise(own.items()):
            if (
                before.is_conclusive
                and after.is_conclusive
                and before.presence is after.presence is Presence.PRESENT
            ):
                change = after.offset - before.offset
                information = information_of_difference(before.information, after.information)
                chi_square = abs(change @ information @ change)
                jumps.append(_Jump(view, chi_square, np.sqrt(chi_square / np.linalg.norm(information, 2))))
    return jumps


def _jitter_mm(jumps: Sequence[_Jump]) -> float:
    """Returns how far most instances usually jump together, as when a camera is held by hand."""
    by_view = defaultdict(list)
    for jump in jumps:
        by_view[jump.view].append(jump.seen_mm)
    common = [median_low(each) for each in by_view.values() if len(each) > 1]
    return float(np.median(common)) if len(common) >= _LEAST_JUMPS else 0.0


def _measured_inflation(jumps: Sequence[_Jump]) -> float:
    """Returns a factor of at most 1, since clean views can agree better than their standard errors say."""
    if len(jumps) < _LEAST_JUMPS:
        return 1.0
    ratio = np.sqrt(np.median([jump.chi_square for jump in jumps]) / _MEDIAN_CHI_SQUARE)
    return float(np.clip(_CAUTION * ratio, _LEAST_INFLATION, 1.0))
