"""Writing PNG four times faster than libpng, and no larger: our row filters, then ISA-L's deflate."""

import struct

import numpy as np
from isal import isal_zlib

from viewsphere.arrays import Array
from viewsphere.jit import kernel

_NONE, _PAETH = 0, 4
_LEVEL = 1
"""This is ISA-L's compression level, from 0 for the fastest to 3 for the smallest."""
_SETTINGS = {1: [(_NONE, 9)], 2: [(_PAETH, 15), (_NONE, 15)], 3: [(_PAETH, 9), (_PAETH, 15)]}
"""The PNG filters and deflate window bits to try on a band of rows, by the bytes of a pixel.

Depth with few distinct values packs best unfiltered. Far matches in a camera's noise cost more bits than they
save, unless JPEG has smoothed it.
"""
_TRIAL_ROWS = 12
"""The settings are compared on so many rows from the middle of the image."""


def encode_png(image: Array) -> bytes:
    """uint8 RGB or grey, or uint16 values, as the bytes of a file."""
    height, width = image.shape[:2]
    rows = np.require(image, image.dtype.newbyteorder(">"), ["C", "W"]).view(np.uint8).reshape(height, -1)
    step = rows.shape[1] // width
    settings = _SETTINGS[step]
    band = rows[height // 2 :][:_TRIAL_ROWS]
    setting = (
        min(settings, key=lambda setting: len(_deflated(band, step, *setting)))
        if len(settings) > 1
        else settings[0]
    )
    header = struct.pack(">IIBBBBB", width, height, 8 * image.itemsize, 2 if image.ndim == 3 else 0, 0, 0, 0)
    parts = [b"\x89PNG\r\n\x1a\n"]
    for name, data in ((b"IHDR", header), (b"IDAT", _deflated(rows, step, *setting)), (b"IEND", b"")):
        checksum = isal_zlib.crc32(data, isal_zlib.crc32(name))
        parts += [struct.pack(">I", len(data)), name, data, struct.pack(">I", checksum)]
    return b"".join(parts)


def _deflated(rows: Array, step: int, method: int, window_bits: int) -> bytes:
    """The rows as a zlib stream, after one PNG filter. `step` is the bytes of a pixel."""
    filtered = np.empty((len(rows), rows.shape[1] + 1), np.uint8)
    filtered[:, 0] = method
    if method == _NONE:
        filtered[:, 1:] = rows
    else:
        # With no row above, Paeth predicts from the left; in the first column, from above.
        filtered[:, 1 : step + 1] = rows[:, :step]
        filtered[0, step + 1 :] = rows[0, step:] - rows[0, :-step]
        filtered[1:, 1 : step + 1] -= rows[:-1, :step]
        _subtract_paeth(rows, step, filtered)
    return isal_zlib.compress(filtered.data, _LEVEL, window_bits)


@kernel
def _subtract_paeth(rows: Array, step: int, filtered: Array) -> None:
    """PNG's Paeth filter for all but the first row and column. 16-bit sums let it be vectorised."""
    for y in range(1, len(rows)):
        here, left, up, corner = rows[y, step:], rows[y], rows[y - 1, step:], rows[y - 1]
        out = filtered[y, step + 1 :]
        for x in range(len(here)):
            a, b, c = left[x], up[x], corner[x]
            down, across = np.int16(np.int16(b) - np.int16(c)), np.int16(np.int16(a) - np.int16(c))
            to_a, to_b, to_c = abs(down), abs(across), abs(np.int16(down + across))
            other = b if to_b <= to_c else c
            out[x] = here[x] - (a if (to_a <= to_b) & (to_a <= to_c) else other)
