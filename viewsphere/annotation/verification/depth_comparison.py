"""Deciding between two poses that differ in one detail, such as where a cup's handle is.

A score is a mean over the whole model, in which the detail is lost. A duel looks only at the pixels for
which the two poses predict different depths, and counts which of them the sensor agrees with.
"""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.masks import enclosing
from viewsphere.registration.search.explanation import Explanation, drawn_in
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import FREE, ViewMaps

_A_DETAIL = 0.25
"""Of the silhouette. Poses that differ in more are told apart by their scores."""
_NEXT_TO_NOTHING = 0.03
_DECISIVE = 3.0
"""How many pixels must be for the winner, for each that is against it."""
_LEAST_PATCHES = 4.0
"""Its net gain over all views, in squares of twice the tolerance: depth errs in patches of that size."""


def refutes(model: Model, T_winner: Array, T_loser: Array, known: Explanation) -> bool:
    """Whether the poses differ in a detail only, and depth clearly shows it where the first has it."""
    wins, losses, differing, covered = np.sum(
        [_tally(model, T_winner, T_loser, view) for view in known.views], axis=0
    )
    is_clear = wins > _DECISIVE * losses and wins - losses > _LEAST_PATCHES * len(known.views) ** 0.5
    return bool(is_clear and differing < _A_DETAIL * covered)


def look_the_same(model: Model, T_first: Array, T_second: Array, known: Explanation) -> bool:
    """Whether the two poses predict all but the same depth in every view."""
    _, _, differing, covered = np.sum(
        [_tally(model, T_first, T_second, view) for view in known.views], axis=0
    )
    return bool(differing <= _NEXT_TO_NOTHING * covered)


def depth_votes(model: Model, T_first: Array, T_second: Array, known: Explanation) -> tuple[float, float]:
    """The patches of depth that speak for the first pose, and those that speak for the second."""
    wins, losses, _, _ = np.sum([_tally(model, T_first, T_second, view) for view in known.views], axis=0)
    return float(wins), float(losses)


def _tally(model: Model, first: Array, second: Array, view: ViewMaps) -> Array:
    """The areas, in patches, that speak for the first pose and for the second, that differ, and in all."""
    patches = [drawn_in(view, model, T) for T in (first, second)]
    left, top, right, bottom = window = enclosing(patch.window for patch in patches)
    if min(right - left, bottom - top) < 3:
        return np.zeros(4)
    far = np.float32(1e6)
    a, b = (np.where(depth > 0, depth, far) for depth in (patch.within(window) for patch in patches))
    front, seen = np.minimum(a, b), view.points[top:bottom, left:right, 2]
    tolerance = view.tolerance * front
    # Slivers along a shared outline come from the fit's own jitter.
    differs = (
        cv2.morphologyEx((np.abs(a - b) > 2 * tolerance).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))) > 0
    )
    behind = seen - view.depth_shift[2] - front
    is_there = (seen > 0) & (np.abs(behind) < 1.5 * tolerance) & (view.state[top:bottom, left:right] == FREE)
    is_absent = behind > 2 * tolerance
    for_first = differs & np.where(a < b, is_there, is_absent)
    for_second = differs & np.where(a < b, is_absent, is_there)
    areas = [np.count_nonzero(mask) for mask in (for_first, for_second, differs, front < far)]
    return np.divide(areas, (2 * view.tolerance * view.K[0, 0]) ** 2)
