"""Reading a marker's cells, and decoding its id only where a wrong id is very unlikely."""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import Family, pack_bits
from viewsphere.calibration.markers.quads import to_pixels

_MIN_CONTRAST = 12
"""Grey levels between a marker's black and its white."""
_CHANCE_OF_FALSE_READ = 2e-5
"""How often a random pattern may pass for a marker once errors are corrected."""
_SAMPLE_OFFSET = 0.1
"""In cells: each cell's tone is the mean of four samples this far from its centre."""
_UNCLEAR_BAND, _MOST_UNCLEAR = 0.1, 0.2
"""A cell within this share of the contrast from the threshold is unclear, and only so many may be."""
_MOST_WHITE_IN_BORDER = 0.15
"""A share of the border's cells, which allows for glare."""


def read_words(grey: Array, H: Array, family: Family) -> tuple[Array, Array]:
    """Each quad's cells as a word, and whether it looks like a marker: two clear tones, a black border."""
    side, border = family.side, family.border
    row, column = np.divmod(np.arange(side * side), side)
    centres = np.column_stack([column + 0.5 - side / 2, side / 2 - row - 0.5]) / side
    nudges = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * _SAMPLE_OFFSET / side
    pixels = to_pixels(H, (centres[:, None] + nudges).reshape(-1, 2)).astype(np.float32)
    samples = cv2.remap(grey, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    tones = samples.reshape(len(H), side, side, 4).mean(3)
    data = tones[:, border:-border, border:-border]
    is_border = np.pad(np.zeros(data.shape[1:], bool), border, constant_values=True)
    black, white = np.median(tones[:, is_border], axis=1), data.max((1, 2))
    for _ in range(3):
        middle = (black + white)[:, None, None] / 2
        bright = data > middle
        white = (data * bright).sum((1, 2)) / np.maximum(bright.sum((1, 2)), 1)
        black = (tones * (tones <= middle)).sum((1, 2)) / np.maximum((tones <= middle).sum((1, 2)), 1)
    unclear = (np.abs(data - middle) < _UNCLEAR_BAND * (white - black)[:, None, None]).mean((1, 2))
    white_in_border = (tones > middle)[:, is_border].mean(1)
    return pack_bits(bright), (white - black > _MIN_CONTRAST) & (unclear < _MOST_UNCLEAR) & (
        white_in_border < _MOST_WHITE_IN_BORDER
    )


def _correctable_bits(code_count: int, bits: int) -> int:
    """The largest Hamming distance at which a random pattern still rarely passes for a code."""
    allowed = 0
    while (
        4 * code_count * sum(math.comb(bits, k) for k in range(allowed + 2)) < _CHANCE_OF_FALSE_READ * 2**bits
    ):
        allowed += 1
    return allowed


def decode_words(words: Array, family: Family, ids: Array | None) -> tuple[Array, Array]:
    """The id of each word, -1 if it has none, and the anticlockwise quarter turns at which it was read."""
    candidates = np.arange(len(family.codes)) if ids is None else np.asarray(ids)
    codes = family.words[candidates].ravel()
    allowed = _correctable_bits(len(candidates), family.codes[0].size)
    decoded, turns = np.full(len(words), -1), np.zeros(len(words), int)
    for index, word in enumerate(words):
        distances = np.bitwise_count(codes ^ word)
        nearest = int(distances.argmin())
        wrong_bits = int(distances[nearest])
        if wrong_bits > allowed or np.count_nonzero(distances < max(2 * wrong_bits, 1)) > 1:
            continue
        if wrong_bits and (family.words == word).any():
            continue  # a flawless marker from outside the field
        decoded[index], turns[index] = candidates[nearest // 4], nearest % 4
    return decoded, turns
