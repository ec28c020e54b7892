"""Discarding the single views in which a reflection, or a contour seen through glass, misled an instance's
fit.

A part does not move for one view and return. So where one view alone shows it elsewhere, either that view's
camera pose is off, which moves every instance, or the fit has followed the wrong edges. Likewise, depth that
sees past a part in one view has looked through glass in front of it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.annotation.tracking.segments import CLEAR_SUPPORT, usual_support
from viewsphere.annotation.tracking.sensor_noise import SensorNoise, information_of_difference

_NEIGHBOURS = 2
"""A move is borne out by one of this many views to either side, since the next may look along it."""


def without_outliers(
    instances: Sequence[Mapping[int, Observation]], noise: SensorNoise
) -> list[dict[int, Observation]]:
    """Returns each instance's observations, which are given by view number, with the misled ones `HIDDEN`."""
    off = [{number for number, seen in own.items() if _is_off(seen, noise)} for own in instances]
    in_place = [
        {number for number, seen in own.items() if seen.contour_is_in_place} - moved
        for own, moved in zip(instances, off, strict=True)
    ]
    votes = Counter(chain(*in_place))
    votes.subtract(chain(*off))
    cleaned = []
    for own, moved, still in zip(instances, off, in_place, strict=True):
        numbers, kept = list(own), dict(own)
        # With no other instance to vouch for the camera, only a faint contour is distrusted.
        least_votes = 0 if usual_support(list(own.values())) < CLEAR_SUPPORT else 1
        for index, number in enumerate(numbers):
            if not min(still, default=number) < number < max(still, default=number):
                continue
            if votes[number] > 0 and _is_behind_glass(*(own[n] for n in numbers[index - 1 : index + 2])):
                kept[number] = Observation(Presence.HIDDEN)
            if number not in moved:
                continue
            near = moved.intersection(numbers[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]) - {
                number
            }
            is_alone = not any(_agree(own[other], own[number], noise) for other in near)
            if is_alone and votes[number] + 1 >= least_votes:
                kept[number] = Observation(Presence.HIDDEN)
        cleaned.append(kept)
    return cleaned


def _is_behind_glass(before: Observation, seen: Observation, after: Observation) -> bool:
    """Tells whether depth misses the instance in this view alone, or although some of its contour shows."""
    is_alone = Presence.ABSENT not in (before.presence, after.presence)
    return seen.presence is Presence.ABSENT and (is_alone or seen.contour_support > 0)


def _is_off(seen: Observation, noise: SensorNoise) -> bool:
    is_present = seen.presence is Presence.PRESENT
    return is_present and bool(noise.significant_mm(seen.offset, seen.information) > noise.step_mm)


def _agree(a: Observation, b: Observation, noise: SensorNoise) -> bool:
    """Tells whether one offset would serve both views better than the stated pose does."""
    information = information_of_difference(a.information, b.information)
    gap = noise.significant_mm(a.offset - b.offset, information)
    return bool(gap < min(noise.significant_mm(each.offset, each.information) for each in (a, b)) / 2)
