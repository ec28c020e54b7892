"""Which symmetries of a model's shape its texture shares.

The texture is drawn from all round, before and after each motion. A pixel has changed if its pattern differs
from all that the other image has within a pixel of it.
"""

from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render_colours, surface_points
from viewsphere.geometry.surface import views_all_round
from viewsphere.geometry.transforms import apply, turn
from viewsphere.symmetry.features import ODD_ANGLES, turns_that_keep
from viewsphere.symmetry.print_patterns import (
    PRINT_PIXELS,
    PatternFilter,
    UnrolledPrint,
    peak_degrees,
    smooth_pixels,
)

_DIRECTIONS = 14
"""The texture is drawn from this many sides, some 55° apart."""
_DRAWN = np.array([[0.02, 0.02, 0.02], [0.001, 0.001, 0.001]])
"""A print changes a channel of the pattern by the first row, over the second row's share of some view."""
_PHOTOGRAPHED = np.array([[0.35, 0.15, 0.15], [0.02, 0.01, 0.01]])
"""A photographed texture needs more, since it holds shadows and reflections. Shadows have no colour."""
_GRAIN_LEVELS, _GRAINY_SHARE = 8, 0.15
"""A photographed texture has grain over this share of it: neighbours that differ by under so many levels."""
_ALIASING = 0.1
"""Beside an edge, two renderings of one print differ by up to this share of its contrast."""
_MODEL_PIXELS = PRINT_PIXELS**2 / 2
"""A compact model covers about this many pixels of a view."""
_LEAST_PIXELS = 50
"""A view with fewer smooth pixels, such as that of a plate's edge, shows no print."""


class Print:
    """A textured model as cameras all round see it."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._K, poses = views_all_round(mesh, _DIRECTIONS, PRINT_PIXELS)
        self._views: list[tuple[Array, PatternFilter, Array]] = []
        self._points, grain = [], []
        for T in poses:
            rgb, drawn = render_colours(mesh, T, self._K, (PRINT_PIXELS, PRINT_PIXELS))
            if np.count_nonzero(mask := smooth_pixels(mesh, drawn, T)) >= _LEAST_PIXELS:
                self._views.append((T, pattern_of := PatternFilter(mask), pattern_of(rgb)))
                self._points.append(surface_points(drawn, mask, self._K, T))
                ranges = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((3, 3)))[mask].max(1)
                grain += ((ranges > 0) & (ranges < _GRAIN_LEVELS)).tolist()
        self._contrasts, self._shares = _PHOTOGRAPHED if sum(grain) > _GRAINY_SHARE * len(grain) else _DRAWN

    def is_changed_by(self, motion: Array) -> bool:
        """Whether any view shows the print move under a symmetry of the shape."""
        for T, pattern_of, before in self._views:
            after = pattern_of(
                render_colours(self.mesh, T @ motion, self._K, (PRINT_PIXELS, PRINT_PIXELS))[0]
            )
            gaps = np.maximum(
                _beyond(before, after, pattern_of.mask), _beyond(after, before, pattern_of.mask)
            )
            if ((gaps > self._contrasts).sum(0) > self._shares * _MODEL_PIXELS).any():
                return True
        return False

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        return np.vstack(self._points), np.vstack([pattern for _, _, pattern in self._views])

    def unrolled(self, direction: Array, origin: Array) -> UnrolledPrint:
        """Returns the pattern round an axis of the shape."""
        return UnrolledPrint(direction, origin, *self._samples, self.mesh.diameter)

    def turns_freely(self, direction: Array, origin: Array) -> bool:
        """Whether the print looks the same at any angle about an axis of the shape, as stripes do."""
        return not any(self.is_changed_by(turn(direction, degrees, origin)) for degrees in ODD_ANGLES)

    def kept_turns(self, direction: Array, origin: Array, flips: Array) -> list[Array]:
        """Returns the motions other than the identity that keep a print which does not turn freely.

        The shape turns freely about the axis, and each of `flips` stands for a ring of half turns across it.
        """
        turns = turns_that_keep(self.is_changed_by, direction, origin)
        kept, (points, pattern) = list(turns[1:]), self._samples
        for flip in flips:
            scores = self.unrolled(direction, origin).correlations(apply(flip, points), pattern)
            best = flip @ turn(direction, peak_degrees(scores, int(scores.argmax())), origin)
            kept += [] if self.is_changed_by(best) else list(turns @ best)
        return kept


def _beyond(pattern: Array, other: Array, mask: Array) -> Array:
    """Returns how far each value of a pattern lies outside the range of its neighbours in the other one."""
    image = np.full((*mask.shape, 3), np.inf, np.float32)
    image[mask] = other
    low, far_low = (cv2.erode(image, np.ones((side, side)))[mask] for side in (3, 7))
    image[~mask] = -np.inf
    high, far_high = (cv2.dilate(image, np.ones((side, side)))[mask] for side in (3, 7))
    gaps = np.maximum(pattern - high, low - pattern) - _ALIASING * (far_high - far_low)
    # At the mask's border, the neighbour that would match may be missing.
    return gaps[cv2.erode(mask.view(np.uint8), np.ones((5, 5)))[mask] > 0]
