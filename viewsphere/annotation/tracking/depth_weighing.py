"""Weighing depth for one instance, by how well it shows that instance where the contour is plain."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.tracking.observations import Observation, Presence

_MOSTLY, _OFTEN = 1 / 2, 1 / 8
"""Depth misses glass in most views, and bare metal in those that catch a highlight. It misses no matte
part."""
_ROUGH_PX = 2.5
"""Depth that scatters by the width of this many pixels is blurred by reflections, and biased by them too."""


def with_depth_weighed(observations: Sequence[Observation]) -> list[Observation]:
    """Returns one instance's observations, without what unsound depth says against its pose.

    Depth that mostly misses the instance does not show it absent. Depth that often misses it, or is rough on
    it, does not move it from where its contour is.
    """
    shown = [each for each in observations if each.is_conclusive and each.shows_contour]
    residuals_px = [mm / each.mm_per_px for each in shown if (mm := each.depth_residual_mm) is not None]
    missed = 1 - len(residuals_px) / len(shown) if shown else 0.0
    is_biased = missed >= _OFTEN or np.median(residuals_px or 0) > _ROUGH_PX

    def weighed(seen: Observation) -> Observation:
        if seen.presence is Presence.ABSENT and missed > _MOSTLY:
            seen = Observation(Presence.UNCLEAR, contour_support=seen.contour_support)
        if is_biased and seen.presence is Presence.UNCLEAR and seen.contour_support:
            return replace(seen, presence=Presence.HIDDEN)
        if is_biased and seen.contour_is_in_place and seen.depth_residual_mm is not None:
            return replace(seen, offset=np.zeros(6))
        return seen

    return [weighed(seen) for seen in observations]
