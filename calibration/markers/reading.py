"""Reading a marker's cells, and decoding its id only where a wrong id is very unlikely."""

import math
from functools import cache

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import Family, pack_bits
from viewsphere.calibration.markers.quads import to_pixels
from viewsphere.jit import kernel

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
_TWO_MEANS_ROUNDS = 3


def read_words(grey: Array, H: Array, family: Family) -> tuple[Array, Array]:
    """Each quad's cells as a word, and the grey levels between its black and its white.

    That contrast is 0 unless the quad looks like a marker, with two clear tones and a black border.
    """
    side, border = family.side, family.border
    points, is_border = _cell_samples(side, border)
    pixels = to_pixels(H, points).astype(np.float32)
    samples = cv2.remap(grey, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    is_white, contrasts = _black_and_white(samples, is_border)
    return pack_bits(is_white.reshape(-1, side, side)[:, border:-border, border:-border]), contrasts


@cache
def _cell_samples(side: int, border: int) -> tuple[Array, Array]:
    """Four points in each cell, row by row, in marker widths from the centre; and the border's cells."""
    row, column = np.divmod(np.arange(side * side), side)
    centres = np.column_stack([column + 0.5 - side / 2, side / 2 - row - 0.5])
    nudges = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * _SAMPLE_OFFSET
    return (centres[:, None] + nudges).reshape(-1, 2) / side, np.abs(centres).max(1) > side / 2 - border


@kernel
def _black_and_white(samples: Array, is_border: Array) -> tuple[Array, Array]:
    """Which cells of each quad are white, and its contrast, which is 0 unless it looks like a marker.

    The threshold lies midway between the means of the black cells and of the white data cells.
    """
    cells, border_cells = len(is_border), 0
    for i in range(cells):
        border_cells += is_border[i]
    is_white, contrasts, tones = (
        np.empty((len(samples), cells), np.bool_),
        np.zeros(len(samples)),
        np.empty(cells),
    )
    for quad, own in enumerate(samples):
        black, white = 0.0, 0.0
        for i in range(cells):
            tones[i] = (0.0 + own[4 * i] + own[4 * i + 1] + own[4 * i + 2] + own[4 * i + 3]) / 4
            if is_border[i]:
                black += tones[i] / border_cells
            else:
                white = max(white, tones[i])
        for _ in range(_TWO_MEANS_ROUNDS):
            middle, black, white, blacks, whites = (black + white) / 2, 0.0, 0.0, 0, 0
            for i in range(cells):
                is_white[quad, i] = tones[i] > middle
                if tones[i] <= middle:
                    black, blacks = black + tones[i], blacks + 1
                elif not is_border[i]:
                    white, whites = white + tones[i], whites + 1
            black, white = black / max(blacks, 1), white / max(whites, 1)
        unclear, white_in_border = 0, cells - blacks - whites
        for i in range(cells):
            unclear += not is_border[i] and abs(tones[i] - middle) < _UNCLEAR_BAND * (white - black)
        if (
            white - black > _MIN_CONTRAST
            and unclear < _MOST_UNCLEAR * (cells - border_cells)
            and white_in_border < _MOST_WHITE_IN_BORDER * border_cells
        ):
            contrasts[quad] = white - black
    return is_white, contrasts


@cache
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
    codes = (family.words if ids is None else family.words[candidates]).ravel()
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
