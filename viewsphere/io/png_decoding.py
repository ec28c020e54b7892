"""Reading the two kinds of PNG that cameras' frames come in, faster than libpng and only as far as needed."""

import struct
from typing import Any

import numpy as np
from isal import igzip_lib
from isal.isal_zlib import crc32

from viewsphere.arrays import Array
from viewsphere.geometry.resampling import Window
from viewsphere.jit import kernel

_PIXEL_BYTES = {b"\x10\x00\x00\x00\x00": 2, b"\x08\x02\x00\x00\x00": 3}
"""The bytes of a pixel, by the last five bytes of IHDR: 16-bit grey or 8-bit RGB, not interlaced."""
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


def pixel_bytes(data: bytes) -> int | None:
    """2 for a depth PNG and 3 for a colour PNG that `decode_png` reads, else None."""
    return _PIXEL_BYTES.get(data[24:29]) if data[12:16] == b"IHDR" and data[1:4] == b"PNG" else None


def decode_png(data: bytes, needed: Window | None = None) -> Array | None:
    """uint16 depth or uint8 RGB, or None if the file is corrupt or cut short anywhere.

    Outside the window `needed` the image may be left 0.
    """
    (width, height), step = struct.unpack_from(">II", data, 16), _PIXEL_BYTES[data[24:29]]
    left, top, across, down = needed or (0, 0, width, height)
    right, bottom = min(left + across, width), min(top + down, height)
    rows = _inflated(data, bottom, width * step + 1, to_end=bottom == height)
    if rows is None or rows[:, 0].max() > _PAETH:
        return None
    first = np.flatnonzero(rows[: top + 1, 0] <= _SUB).max(initial=0)  # the last that ignores the row above
    pixels = np.zeros((height, width * step), np.uint8)
    _unfilter(rows[first:], (0,) * step, right, pixels[first:])
    return pixels.view("<u2") if step == 2 else pixels.reshape(height, width, 3)


def _inflated(data: bytes, count: int, length: int, to_end: bool) -> Array | None:
    """The first `count` filtered rows of `length` bytes, or None if a checksum or a length is wrong."""
    parts, at, whole = [], 8, memoryview(data)
    while (name := data[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if end + 4 > len(data):
            return None
        if name in (b"IHDR", b"IDAT") and crc32(whole[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return None
        if name == b"IDAT":
            parts.append(whole[at + 8 : end])
        at = end + 4
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    try:
        rows = np.frombuffer(stream.decompress(b"".join(parts), count * length + to_end), np.uint8)
    except igzip_lib.IsalError:  # type: ignore[misc]  # its stub calls the class an instance
        return None
    is_whole = len(rows) == count * length and (stream.eof or not to_end)
    return rows.reshape(count, length) if is_whole else None


@kernel
def _unfilter(rows: Array, lanes: tuple[int, ...], width: int, pixels: Array) -> None:
    """Undoes PNG's row filters into `pixels`, and makes 16-bit values little-endian.

    `lanes` has one entry for each byte of a pixel: a tuple's length is known when the kernel is compiled.
    """
    step = len(lanes)
    up, out = np.zeros(width * step, np.uint8), np.empty(width * step, np.uint8)
    for y in range(len(rows)):
        method, given, row = rows[y, 0], rows[y, 1:], pixels[y]
        if method == _PAETH:
            _restore_row(_PAETH, given, up, lanes, out)
        elif method == _AVERAGE:
            _restore_row(_AVERAGE, given, up, lanes, out)
        elif method == _SUB:
            _restore_row(_SUB, given, up, lanes, out)
        else:
            for x in range(len(out)):
                out[x] = given[x] + (up[x] if method == _UP else 0)
        for x in range(width if step == 2 else 0):
            row[2 * x], row[2 * x + 1] = out[2 * x + 1], out[2 * x]
        for x in range(len(out) if step == 3 else 0):
            row[x] = out[x]
        up, out = out, up


@kernel
def _restore_row(method: int, given: Array, up: Array, lanes: tuple[int, ...], out: Array) -> None:
    """Undoes one row's filter. Each byte depends on the pixel before, so that stays in registers."""
    step = len(lanes)
    a0 = a1 = a2 = c0 = c1 = c2 = np.int64(0)
    for pixel in range(len(out) // step):
        x = step * pixel
        a0, c0 = _restored(method, given[x], a0, np.int64(up[x]), c0)
        a1, c1 = _restored(method, given[x + 1], a1, np.int64(up[x + 1]), c1)
        if step == 3:
            a2, c2 = _restored(method, given[x + 2], a2, np.int64(up[x + 2]), c2)
            out[x + 2] = a2
        out[x], out[x + 1] = a0, a1


@kernel
def _restored(method: int, given: int, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """One unfiltered byte, and `b`: the next pixel's `a` and `c`.

    As in the PNG standard, `a`, `b` and `c` are the bytes to the left, above and above left.
    """
    if method == _PAETH:
        # Paeth's choice, in a form without branches: noise would make them unpredictable.
        threshold, low, high = 3 * c - a - b, min(a, b), max(a, b)
        choice = low if high <= threshold else c
        a = high if threshold <= low else choice
    elif method == _AVERAGE:
        a = (a + b) >> 1
    return (given + a) & 255, b
