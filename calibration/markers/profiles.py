"""Finding where brightness rises along short probes of an image, many probes at a time."""

from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.resampling import pixel_pairs, split_places
from viewsphere.jit import kernel

_MIN_CONTRAST = np.float32(0.07)
"""The least rise across an edge, in the square root of summed linear light."""
_BATCH = 256
"""Probes that are worked on together, so that the loops over them are vectorised."""
_SQUARE, _CUBE, _FOURTH = map(np.float32, (0.62745 / 255**2, 0.5894 / 255**3, -0.21985 / 255**4))
"""The coefficients of the polynomial in `_light`."""


def edge_offsets(grey: Array, probes: Array, reach: int) -> Array:
    """The steps from each probe's middle to its strongest rising edge within `reach`, or NaN.

    A row of `probes` starts with a pixel, a step across the edge and a step to either side along it.
    """
    offsets = np.full(len(probes), np.nan, np.float32)
    if len(probes):
        _search(pixel_pairs(grey), grey.shape, probes, reach, offsets)
    return offsets


@kernel
def _search(pairs: Array, shape: tuple[int, int], probes: Array, reach: int, offsets: Array) -> None:
    """Samples each probe's profile bilinearly, in linear light, and fills in its offset."""
    height, width = shape
    lower_pairs, own = pairs[width:], np.empty((6, _BATCH), np.float32)
    us, vs = np.empty(_BATCH, np.float32), np.empty(_BATCH, np.float32)
    s, t = np.empty(_BATCH, np.float32), np.empty(_BATCH, np.float32)
    above, below = np.empty(_BATCH, np.uint16), np.empty(_BATCH, np.uint16)
    index = np.empty(_BATCH, np.uint32)
    for start in range(0, len(probes), _BATCH):
        count = min(_BATCH, len(probes) - start)
        for i in range(count):
            for column in range(6):
                own[column, i] = probes[start + i, column]
        profiles = np.zeros((2 * reach + 7, count), np.float32)
        for sample in range(2 * len(profiles)):
            across, along = np.float32(sample // 2 - reach - 3), np.float32(sample % 2 * 2 - 1)
            for i in range(count):
                us[i] = own[0, i] + (across * own[2, i] + along * own[4, i])
                vs[i] = own[1, i] + (across * own[3, i] + along * own[5, i])
            split_places(us, vs, width, height, index[:count], s, t)
            for i in range(count):
                above[i], below[i] = pairs[index[i]], lower_pairs[index[i]]
            profile = profiles[sample // 2]
            for i in range(count):
                upper, lower = _light_between(above[i], s[i]), _light_between(below[i], s[i])
                profile[i] += upper + t[i] * (lower - upper)
        _find_rises(profiles, offsets[start : start + count])


@kernel
def _light_between(pair: int, share: float) -> float:
    left, right = _light(np.float32(np.uint8(pair))), _light(np.float32(np.uint8(pair >> 8)))
    return left + share * (right - left)


@kernel
def _light(grey: Any) -> Any:
    """Linear light from a grey level: a gamma of 2.2, to about one level.

    Lenses blur light, not grey. Measured in grey, narrow cells would make markers 0.1% too small.
    """
    return grey * grey * (_SQUARE + grey * (_CUBE + grey * _FOURTH))


@kernel
def _find_rises(profiles: Array, offsets: Array) -> None:
    """The edge is where the profile is halfway between its values three steps to either side."""
    best, before = np.full(len(offsets), _MIN_CONTRAST), np.zeros(len(offsets), np.float32)
    for k in range(3, len(profiles) - 3):
        steps, p = np.float32(k - len(profiles) // 2), profiles[k - 3 :]
        darkest = profiles[max(k - 4, 0)]
        for i in range(len(offsets)):
            excess = (p[2, i] + p[3, i] + p[4, i]) * np.float32(2 / 3) - p[0, i] - p[6, i]
            contrast = np.sqrt(p[6, i] + p[5, i]) - np.sqrt(p[0, i] + darkest[i])
            rises = (before[i] < 0) & (excess >= 0) & (contrast > best[i])
            best[i] = contrast if rises else best[i]
            offsets[i] = steps - excess / (excess - before[i]) if rises else offsets[i]
            before[i] = excess
