"""Reading the two kinds of PNG that cameras' frames come in, about twice as fast as libpng."""

import struct

import deflate
import numpy as np

from viewsphere.arrays import Array, kernel

_PIXEL_BYTES = {b"\x10\x00\x00\x00\x00": 2, b"\x08\x02\x00\x00\x00": 3}
"""By the end of the header: 16-bit grey and 8-bit RGB, not interlaced."""
_UP, _AVERAGE, _PAETH = 2, 3, 4


def pixel_bytes(data: bytes) -> int | None:
    """2 for a depth PNG and 3 for a colour PNG that `decode_png` reads, else None."""
    return _PIXEL_BYTES.get(data[24:29]) if data[12:16] == b"IHDR" and data[1:4] == b"PNG" else None


def decode_png(data: bytes) -> Array | None:
    """None if the file is corrupt or cut short."""
    (width, height), step = struct.unpack_from(">II", data, 16), _PIXEL_BYTES[data[24:29]]
    parts, at, whole = [], 8, memoryview(data)
    while (name := data[at + 4 : at + 8]) not in (b"IEND", b""):
        length = int.from_bytes(data[at : at + 4])
        if name == b"IDAT":
            parts.append(whole[at + 8 : at + 8 + length])
        at += length + 12
    try:
        inflated = deflate.zlib_decompress(b"".join(parts), height * (width * step + 1))
        rows = np.frombuffer(inflated, np.uint8).reshape(height, width * step + 1)
    except (deflate.DeflateError, ValueError):
        return None
    if rows[:, 0].max() > _PAETH:
        return None
    pixels = _unfiltered(rows, step)
    return pixels.view(">u2").astype(np.uint16) if step == 2 else pixels.reshape(height, width, 3)


@kernel
def _unfiltered(rows: Array, step: int) -> Array:
    count = rows.shape[1] - 1
    pixels, zeros = np.empty((len(rows), count), np.uint8), np.zeros(count, np.uint8)
    for y in range(len(rows)):
        method, given, out, up = rows[y, 0], rows[y, 1:], pixels[y], pixels[y - 1] if y else zeros
        if method in (0, _UP):
            base = up if method else zeros
            for x in range(count):
                out[x] = given[x] + base[x]
        elif method == _PAETH:
            for x in range(step):
                out[x] = given[x] + up[x]
            for x in range(step, count):
                here, left = np.uint64(x), np.uint64(x - step)
                a, b, c = np.int64(out[left]), np.int64(up[here]), np.int64(up[left])
                # Paeth's choice, in a form without branches: noise would make them unpredictable.
                threshold, low, high = 3 * c - a - b, min(a, b), max(a, b)
                choice = low if high <= threshold else c
                out[here] = given[here] + (high if threshold <= low else choice)
        else:
            for lane in range(step):  # in turn, so that the left neighbour stays in a register
                a = np.int64(0)
                for pixel in range(count // step):
                    here = np.uint64(pixel * step + lane)
                    a = (given[here] + ((a + up[here]) >> 1 if method == _AVERAGE else a)) & 255
                    out[here] = a
    return pixels
