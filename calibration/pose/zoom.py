"""The focal length in each frame of a recording, where it has changed on the way.

A zoom is a relative change of the calibrated focal length: 0.01 is 1% longer, and moves a pose by 1% of its
distance. Each frame measures its own zoom from the perspective of the markers. The frames are then divided
into stretches of one zoom by optimal partitioning (Jackson et al. 2005), and each stretch takes the mean.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import robust_sigma

TYPICAL_ZOOM = 0.007
"""The standard deviation of a change of focal length by refocusing."""
LEAST_ZOOM_INFORMATION = 1.0
"""A floor on the inverse variance: a flat field that faces the camera says nothing of the focal length."""
_CHANGE_COST, _NEW_ZOOM_COST = 14.0, 9.0
"""Twice the negative log prior of a further stretch, and of a zoom that the survey did not find."""
_LONGEST_STRETCH = 500
"""Frames. It keeps the search linear in time; a longer stretch is cut, and loses nothing by it."""
_DECISIVE = 2 * np.log(20)
"""The lead in χ² with which a frame at the end of a stretch belongs to it at odds of 20 to 1."""


class MeasuredZoom(NamedTuple):
    """What one frame's markers say of its zoom."""

    change: float
    noise: float
    """The standard deviation of the error that differs from frame to frame."""
    bias: float
    """That of the error which similar views share, from the edges and from the calibration."""


class Zoom(NamedTuple):
    """The zoom that a frame is posed with."""

    change: float = 0.0
    sigma: float = 0.0
    """What the pose's error bar has to allow for besides, as a standard deviation of the zoom."""


def zooms_of(frames: Sequence[MeasuredZoom], surveyed: Sequence[float] = ()) -> list[Zoom]:
    """The zoom of each of these `frames`, which are in the order taken.

    `surveyed` are the zooms that the calibration found in its own images.
    """
    if not frames:
        return []
    measured, noise, bias = np.array(frames).T
    noise = noise * excess_scatter(measured, noise)
    stretches = _partition(measured, noise, bias, np.array([0.0, *surveyed]))
    zooms = [zoom for stretch, zoom in stretches for _ in range(stretch.start, stretch.stop)]
    for stretch, own in stretches:
        for inwards in (range(stretch.start, stretch.stop), range(stretch.stop - 1, stretch.start - 1, -1)):
            if 0 <= (neighbour := inwards.start - inwards.step) < len(zooms):
                other, lead = zooms[neighbour].change, 0.0
                for i in inwards:
                    lead += ((measured[i] - other) ** 2 - (measured[i] - own.change) ** 2) / noise[i] ** 2
                    if lead > _DECISIVE or other == own.change:
                        break
                    zooms[i] = Zoom(own.change, float(np.hypot(own.sigma, (other - own.change) / 2)))
    return zooms


def excess_scatter(measured: Array, noise: Array) -> float:
    """Real frames scatter more than their residuals promise. Neighbours show by what factor, at least 1."""
    if len(measured) < 3:
        return 1.0
    return robust_sigma(np.diff(measured) / np.hypot(noise[1:], noise[:-1]), 1.0)


def _partition(measured: Array, noise: Array, bias: Array, known: Array) -> list[tuple[slice, Zoom]]:
    """The stretches of least cost. The zoom of each is one of those `known`, the first of them 0, or new."""
    terms = noise[:, None] ** -2 * np.column_stack([np.ones_like(measured), measured, measured**2, bias])
    totals = np.vstack([np.zeros(4), terms.cumsum(0)])
    least_costs, last_stretches = np.zeros(len(totals)), {}
    for stop in range(1, len(totals)):
        starts = np.arange(max(stop - _LONGEST_STRETCH, 0), stop)
        weight, weighted, squares, weighted_bias = (totals[stop] - totals[starts]).T
        mean, variance = weighted / weight, 1 / weight + (weighted_bias / weight) ** 2
        wide = variance + TYPICAL_ZOOM**2
        of_known = (mean - known[:, None]) ** 2 / variance + np.log(variance * weight)
        of_new = mean**2 / wide + np.log(wide * weight) + _NEW_ZOOM_COST
        costs = np.vstack([of_known, of_new]) + squares - weighted * mean + least_costs[starts]
        choice, i = np.unravel_index(costs.argmin(), costs.shape)
        least_costs[stop] = costs[choice, i] + _CHANGE_COST
        zoom = Zoom(float(mean[i] * TYPICAL_ZOOM**2 / wide[i]), float(np.sqrt(variance[i])))
        last_stretches[stop] = slice(int(starts[i]), stop), zoom if choice else Zoom()
    stretches, stop = [], len(measured)
    while stop:
        stretches.append(last_stretches[stop])
        stop = stretches[-1][0].start
    return stretches[::-1]
