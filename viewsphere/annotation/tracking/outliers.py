"""Discarding the single views in which a reflection, or a contour seen through glass, misled an instance's
fit.

A part does not move for one view and return. So where one view alone shows it elsewhere, either that view's
camera pose is off, which moves every instance, or the fit has followed the wrong edges.
"""

from collections.abc import Sequence

import numpy as np

from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.annotation.tracking.segments import CLEAR_SUPPORT, usual_support
from viewsphere.annotation.tracking.sensor_noise import SensorNoise, information_of_difference

_NEIGHBOURS = 2
"""A move is borne out by one of this many views to either side, since the next may look along it."""


def without_outliers(
    instances: Sequence[Sequence[Observation]], noise: SensorNoise
) -> list[list[Observation]]:
    """Returns each instance's observations of the same views, with the misled ones as `HIDDEN`."""

    def is_off(seen: Observation) -> bool:
        return bool(noise.significant_mm(seen.offset, seen.information) > noise.step_mm)

    present = np.array([[seen.presence is Presence.PRESENT for seen in own] for own in instances])
    off = np.array([[is_off(seen) for seen in own] for own in instances]) & present
    in_place = np.array([[seen.contour_is_in_place for seen in own] for own in instances]) & ~off
    cleaned = [list(own) for own in instances]
    for index, view in np.argwhere(off):
        own = instances[index]
        votes = in_place[:, view].sum() - (off[:, view].sum() - 1)
        # With no other instance to vouch for the camera, only a faint contour is distrusted.
        is_camera_right = votes > 0 or (votes == 0 and usual_support(own) < CLEAR_SUPPORT)
        returns = in_place[index, :view].any() and in_place[index, view + 1 :].any()
        near = range(max(view - _NEIGHBOURS, 0), min(view + _NEIGHBOURS + 1, len(own)))
        is_alone = not any(off[index, n] and _agree(own[n], own[view], noise) for n in near if n != view)
        if is_camera_right and returns and is_alone:
            cleaned[index][view] = Observation(Presence.HIDDEN)
    return cleaned


def _agree(a: Observation, b: Observation, noise: SensorNoise) -> bool:
    """Tells whether one offset would serve both views better than the stated pose does."""
    information = information_of_difference(a.information, b.information)
    gap = noise.significant_mm(a.offset - b.offset, information)
    return bool(gap < min(noise.significant_mm(each.offset, each.information) for each in (a, b)) / 2)
