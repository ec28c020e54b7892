"""Searching a whole image for markers."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.edges import EdgeTable
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, Family, marker_family
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.calibration.markers.quads import (
    find_quads,
    fit_to_edges,
    homographies,
    shortest_sides,
    to_pixels,
)
from viewsphere.calibration.markers.reading import decode_words, read_words
from viewsphere.io.images import to_grey

_WORKING_PIXELS = 2_200_000
"""A larger image is halved for the first search. Edges are always measured in the whole one."""
_MAX_QUADS = 20_000
_SQUARE = UNIT_CORNERS[:, :2]
_USUAL_WINDOW, _WIDE_WINDOW, _NARROW_WINDOW, _FINE_WINDOW = 15, 31, 7, 11
"""The adaptive threshold's window in pixels: for usual markers, large ones, crowded ones and tiny ones."""
_LEAST_EDGE_SHARE, _SELF_CHECKING_BITS = 0.8, 36
"""A marker with a shorter code is trusted only if this share of its cell edges is found."""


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

    `family` is "bch", "simple", either with "-standard", or an OpenCV dictionary such as "DICT_6X6_250". With
    the field's `ids`, only those are reported, and more wrong bits can be corrected.

    Returns a `Detection` for each, sorted by id, with its four corners in pixels. Raises `InputError` for an
    unknown family.
    """
    *_, found = search_in_stages(
        to_grey(image), marker_family(family) if isinstance(family, str) else family, ids
    )
    return found


def search_in_stages(grey: Array, family: Family, ids: Array | None) -> Iterator[list[Detection]]:
    """All that is found so far, after each of several ever costlier searches. Callers may stop early."""
    shrink = 1
    while grey.size > _WORKING_PIXELS * shrink**2:
        shrink *= 2
    stages = [(shrink, _USUAL_WINDOW), (2 * shrink, _WIDE_WINDOW), (shrink, _NARROW_WINDOW)] + [
        (shrink // 2, _FINE_WINDOW)
    ] * (shrink > 1)
    found: list[Detection] = []
    for factor, window in stages:
        if min(grey.shape) >= 16 * factor:
            small = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            quads = (find_quads(small, window)[:_MAX_QUADS] + 0.5) * factor - 0.5
            known = np.reshape([marker.corners for marker in found], (-1, 4, 2))
            gaps = np.abs(np.subtract.outer(quads.mean(1) @ [1, 1j], known.mean(1) @ [1, 1j]))
            quads = quads[(gaps > shortest_sides(known) / 2).all(1)]
            found = sorted(found + _identify(grey, quads, family, ids), key=lambda marker: marker.id)
        yield found


def _identify(grey: Array, quads: Array, family: Family, ids: Array | None) -> list[Detection]:
    """Fits each quad to its outline, decodes it, and fits those that have an id to all their cell edges."""
    if not len(quads):
        return []
    H, outlines = homographies(quads), EdgeTable.of(family, [None] * len(quads))
    for _ in range(2):
        H, _ = fit_to_edges(grey, H, outlines, wide=True)
    words, plausible = read_words(grey, H, family)
    decoded, turns = decode_words(words[plausible], family, ids)
    corners = to_pixels(H[plausible][decoded >= 0], _SQUARE)
    decoded, turns = decoded[decoded >= 0].tolist(), turns[decoded >= 0]
    if not decoded:
        return []
    H = homographies(corners[np.arange(len(decoded))[:, None], (np.arange(4) - turns[:, None]) % 4])
    table = EdgeTable.of(family, decoded)
    for _ in range(2):
        H, share = fit_to_edges(grey, H, table, wide=False)
    refined = to_pixels(H, _SQUARE)
    # A small dictionary decodes almost any pattern, so the edges must also lie where that id puts them.
    trusted = (share > _LEAST_EDGE_SHARE) | (family.codes[0].size >= _SELF_CHECKING_BITS)
    return [Detection(*marker) for *marker, keep in zip(decoded, refined, trusted, strict=True) if keep]
