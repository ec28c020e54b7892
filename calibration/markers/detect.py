"""Searching a whole image for markers."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.edges import EdgeTable
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, Family, marker_family
from viewsphere.calibration.markers.outlines import find_quads
from viewsphere.calibration.markers.quads import corners_of, fit_to_edges, homographies, outside_of
from viewsphere.calibration.markers.reading import decode_words, read_words
from viewsphere.io.images import to_grey

_WORKING_PIXELS = 2_200_000
"""A larger image is halved for the first search. Edges are always measured in the whole one."""
_LEAST_SIDE_PX = 16
_LARGE, _USUAL, _CROWDED, _TINY = (1, 20), (0, 10), (0, 6), (-1, 10)
"""The searches, by the markers that they are for. Each has its number of further halvings, and the width in
pixels of the window whose mean brightness gives the threshold."""
_SMALL_CELL_PX = 4
"""The search for crowded markers runs only if cells are this narrow, at under half of the usual window."""
_DARKER_BY = 5
"""Ink lies more grey levels than this below the local mean, which the noise on plain paper does not."""
_DARKER_BY_CONTRAST = 1 / 12
"""Once markers are found, ink must also be darker by this share of the faintest one's contrast. The later
searches then pass over the texture of tables and carpets. The first search is not affected."""
_LEAST_EDGE_SHARE, _SELF_CHECKING_BITS = 0.8, 36
"""A marker with a shorter code is trusted only if this share of its cell edges is found."""
_QUARTER_TURNS = np.array([[[c, -s, 0], [s, c, 0], [0, 0, 1]] for c, s in ((1, 0), (0, 1), (-1, 0), (0, -1))])


@dataclass(frozen=True, eq=False)
class Detection:
    """One marker in an image."""

    id: int
    corners: Array
    """(4, 2) pixels, clockwise from the marker's own top left."""


def detect_markers(
    image: Array, family: Family | str = DEFAULT_FAMILY, ids: Array | None = None
) -> list[Detection]:
    """Finds the markers of one family in a uint8 RGB or grey `image`.

    `family` is "bch", "simple", either with "-standard", "aprilgrid", or an OpenCV dictionary such as
    "DICT_6X6_250". With the field's `ids`, only those are reported, and more wrong bits can be corrected.

    Returns a `Detection` for each, sorted by id, with its four corners in pixels. Raises `InputError` for an
    unknown family.
    """
    *_, found = search_in_stages(
        to_grey(image), marker_family(family) if isinstance(family, str) else family, ids
    )
    return found


def search_in_stages(grey: Array, family: Family, ids: Array | None) -> Iterator[list[Detection]]:
    """All that is found so far, after each of several searches. Callers may stop early."""
    pyramid, working_level = _Pyramid(grey), 0
    while grey.size > _WORKING_PIXELS * 4**working_level:
        working_level += 1
    found: list[Detection] = []
    known, contrasts = np.empty((0, 4, 2)), np.empty(0)
    for search in (_LARGE, _USUAL, _CROWDED, _TINY):
        level, window = working_level + search[0], search[1]
        if level < 0 or (
            search == _CROWDED and _narrowest_side(known) > (_SMALL_CELL_PX << level) * family.side
        ):
            continue
        if min(grey.shape) >= _LEAST_SIDE_PX << level:
            darker_by = max(_DARKER_BY, int(min(contrasts.tolist(), default=0) * _DARKER_BY_CONTRAST))
            quads = pyramid.quads(level, window, darker_by, known, family.touches_at_corners)
            new_ids, corners, new_contrasts = _identify(grey, quads, family, ids)
            found = sorted([*found, *map(Detection, new_ids.tolist(), corners)], key=lambda marker: marker.id)
            known, contrasts = np.concatenate([known, corners]), np.concatenate([contrasts, new_contrasts])
        if search != _LARGE:  # which goes first because it is cheap, and alone would miss distant markers
            yield found


def _narrowest_side(quads: Array) -> float:
    """In pixels, or 0 if there are no quads."""
    return float(np.linalg.norm(quads - np.roll(quads, 1, axis=1), axis=2).min()) if len(quads) else 0.0


class _Pyramid:
    """An image and its halvings, each made when it is first needed."""

    def __init__(self, grey: Array) -> None:
        self._levels = [np.ascontiguousarray(grey)]

    def __getitem__(self, level: int) -> Array:
        while len(self._levels) <= level:
            self._levels.append(
                cv2.resize(self._levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            )
        return self._levels[level]

    def quads(self, level: int, window: int, darker_by: int, known: Array, thinned: bool) -> Array:
        """The dark quads at one level, apart from the `known` ones. Both are in pixels of the whole image."""
        means = cv2.blur(self[level + 1], (window // 2, window // 2))
        factor = 2**level
        quads = find_quads(self[level], means, darker_by, (known + 0.5) / factor - 0.5, thinned)
        return outside_of((quads + 0.5) * factor - 0.5, known)


def _identify(grey: Array, quads: Array, family: Family, ids: Array | None) -> tuple[Array, Array, Array]:
    """Fits each quad to its outline, decodes it, and fits those that have an id to all their cell edges.

    Returns the markers' ids, corners and contrasts.
    """
    nothing = np.empty(0, int), quads[:0], np.empty(0)
    if not len(quads):
        return nothing
    H, _ = fit_to_edges(grey, homographies(quads), EdgeTable.of(family, [None] * len(quads)), wide=True)
    words, contrasts = read_words(grey, H, family)
    plausible = np.flatnonzero(contrasts)
    decoded, turns = decode_words(words[plausible], family, ids)
    if not (is_read := decoded >= 0).any():
        return nothing
    decoded, read = decoded[is_read], plausible[is_read]
    upright = H[read] @ _QUARTER_TURNS[turns[is_read]]
    H, share = fit_to_edges(grey, upright, EdgeTable.of(family, decoded.tolist()), wide=False)
    # A small dictionary decodes almost any pattern, so the edges must also lie where that id puts them.
    trusted = (share > _LEAST_EDGE_SHARE) | (family.codes[0].size >= _SELF_CHECKING_BITS)
    return decoded[trusted], corners_of(H[trusted]), contrasts[read[trusted]]
