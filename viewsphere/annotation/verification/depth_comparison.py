"""Deciding by depth between two poses that differ in one detail, such as where a cup's handle is.

A score is a mean over the whole model, in which the detail is lost. This comparison looks only at the pixels
for which the two poses predict different depths, and counts which of them the sensor agrees with.
"""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import FAR_MM, far_where_empty
from viewsphere.arrays import Array
from viewsphere.geometry.masks import Patch, enclosing
from viewsphere.registration.search.explanation import Explanation, drawn_in
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import FREE, ViewMaps

_A_DETAIL = 0.25
"""Poses that differ in more than this share of the silhouette are told apart by their scores."""
_NEXT_TO_NOTHING = 0.03
"""Poses that differ in no more than this share of the silhouette look the same."""
_DECISIVE = 3.0
"""The winner needs this many votes for each one against it."""
_LEAST_VOTES = 4.0
"""It also needs a net gain of this many votes, times the square root of the number of views."""
_AGREES_TOLERANCES, _DIFFERS_TOLERANCES = 1.5, 2
"""Depths agree within the first number of the sensor's tolerances, and differ beyond the second."""
_SLIVER_PX = 3
"""Thinner differences along a shared outline come from the fit's own jitter."""


class DepthVotes(NamedTuple):
    """Areas over all views. A vote is a square of twice the tolerance, since depth errs in such patches."""

    for_first: float
    for_second: float
    differing: float
    """The area in which the two poses predict different depths."""
    covered: float
    """The area of both silhouettes together."""
    views: int

    @property
    def refutes_second(self) -> bool:
        """Whether the poses differ in a detail only, and depth clearly shows it where the first has it."""
        gain = self.for_first - self.for_second
        is_clear = self.for_first > _DECISIVE * self.for_second and gain > _LEAST_VOTES * self.views**0.5
        return is_clear and self.differing < _A_DETAIL * self.covered

    @property
    def look_the_same(self) -> bool:
        """Whether the two poses predict all but the same depth in every view."""
        return self.differing <= _NEXT_TO_NOTHING * self.covered


class PredictedDepth:
    """The depth of a model at one pose in the views of `known`. It is rendered once, when first needed."""

    def __init__(self, model: Model, T_world_model: Array, known: Explanation) -> None:
        self._model, self._T_world_model, self._views = model, T_world_model, known.views
        self._rendered: list[Patch] = []

    @property
    def _patches(self) -> list[Patch]:
        self._rendered = self._rendered or [
            drawn_in(v, self._model, self._T_world_model) for v in self._views
        ]
        return self._rendered

    def compare(self, second: "PredictedDepth") -> DepthVotes:
        """Counts the measured depth that speaks for this pose, and that which speaks for the second."""
        views = zip(self._patches, second._patches, self._views, strict=True)
        for_first, for_second, differing, covered = np.sum([_votes(*view) for view in views], axis=0).tolist()
        return DepthVotes(for_first, for_second, differing, covered, len(self._views))


def _votes(first: Patch, second: Patch, view: ViewMaps) -> Array:
    """Returns the four areas of `DepthVotes` in one view."""
    left, top, right, bottom = window = enclosing([first.window, second.window])
    if min(right - left, bottom - top) < _SLIVER_PX:
        return np.zeros(4)
    a, b = far_where_empty(first.within(window)), far_where_empty(second.within(window))
    front, seen = np.minimum(a, b), view.points[top:bottom, left:right, 2]
    tolerance = view.tolerance * front
    differs = (np.abs(a - b) > _DIFFERS_TOLERANCES * tolerance).view(np.uint8)
    differs = cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones((_SLIVER_PX, _SLIVER_PX))) > 0
    behind = seen - view.depth_shift[2] - front
    is_free = view.state[top:bottom, left:right] == FREE
    is_there = (seen > 0) & (np.abs(behind) < _AGREES_TOLERANCES * tolerance) & is_free
    is_absent = behind > _DIFFERS_TOLERANCES * tolerance
    for_first = differs & np.where(a < b, is_there, is_absent)
    for_second = differs & np.where(a < b, is_absent, is_there)
    areas = [np.count_nonzero(mask) for mask in (for_first, for_second, differs, front < FAR_MM)]
    return np.divide(areas, (2 * view.tolerance * view.K[0, 0]) ** 2)
