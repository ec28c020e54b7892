"""How blurred a picture is, and how far two pictures differ. Neither needs markers or a known lens."""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array

_NEAR, _FAR = 1, 6
"""Brightness is compared across these distances, in pixels of a picture that is `_USUAL_SIDE` wide."""
_USUAL_SIDE = 1600
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_ROWS = 120
"""About so many rows are measured."""
_NOISE = 6
"""Differences up to this many grey levels are left out: twice those that a sensor's noise usually makes."""
_BLOCKS, _BLOCK_SIDE, _SAMPLES = 4, 14, 5
"""Along each side a thumbnail has so many blocks, of so many pixels, each the mean of so many samples."""
SHARP_EDGE = 3.0
"""The blur of a lone edge between one and two pixels wide. Only fine texture measures less."""


def blur(grey: Array) -> float:
    """How blurred the uint8 picture is in its worst direction. It is infinite for a blank picture.

    Across a sharp edge neighbouring pixels differ almost as much as pixels far apart, and across a smeared
    one much less. The measure is the ratio of the far differences to the near ones, as root mean squares. So
    it depends little on how many edges there are, or on their contrast.
    """
    height, width = grey.shape
    scale = max(round(max(height, width) / _USUAL_SIDE), 1)
    near, far = _NEAR * scale, _FAR * scale
    if min(height, width) <= 2 * far:
        return math.inf
    # An odd step does not keep to one row of a codec's blocks.
    step = height // _ROWS | 1
    here = grey[: height - far : step, far : width - far]

    def contrast(down: int, right: int) -> float:
        there = grey[down : height - far + down : step, far + right : width - far + right]
        return float(cv2.norm(cv2.subtract(cv2.absdiff(here, there), _NOISE)))

    pairs = [(contrast(y * far, x * far), contrast(y * near, x * near)) for y, x in _DIRECTIONS]
    return max((wide / max(narrow, 1) for wide, narrow in pairs if wide), default=math.inf)


def thumbnail(grey: Array) -> Array:
    """A tiny copy of the picture for `change`, which does not depend on the exposure: (blocks, pixels).

    It is scaled so that neighbouring pixels differ by about 1.
    """
    side = _BLOCKS * _BLOCK_SIDE
    sampled = cv2.resize(grey, (side * _SAMPLES,) * 2, interpolation=cv2.INTER_LINEAR)
    small = cv2.resize(sampled, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
    gradient = math.hypot(cv2.norm(small[1:], small[:-1]), cv2.norm(small[:, 1:], small[:, :-1])) / side
    small = (small - small.mean()) / np.float32(max(gradient, _NOISE))
    return small.reshape(_BLOCKS, _BLOCK_SIDE, _BLOCKS, _BLOCK_SIDE).swapaxes(1, 2).reshape(_BLOCKS**2, -1)


def change(thumbnails: Array, other: Array) -> Array:
    """How far each of the thumbnails is from the other. A shift by 1% of the picture's width gives about 1.

    The block that differs most counts, so that a small turntable is not lost in a still background.
    """
    differences = thumbnails - other
    return np.sqrt(np.einsum("...i,...i", differences, differences).max(-1) / other.shape[-1])
