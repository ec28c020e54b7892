"""Bilinear resampling through a map. A row's scattered reads come first, so that the rest is vectorised."""

import numpy as np

from viewsphere.arrays import Array, kernel

Window = tuple[int, int, int, int]
"""Left, top, width, height."""

_BYTES = np.uint64(0x00FF_00FF_00FF)
_HALVES = np.uint64(0x0080_0080_0080)
_THIRD = np.uint64(0xFFFF_0000_0000)
_8, _16, _32 = map(np.uint64, (8, 16, 32))


def resample_rgb(rgb: Array, source: Array, window: Window) -> Array:
    """A window of what `cv2.remap` gives, in under half its time. `source` is (2, height, width)."""
    left, top, width, height = window
    row, count = rgb.shape[1], rgb[..., 0].size - rgb.shape[1] - 1
    out = np.zeros((height, width, 3), np.uint8)
    if min(rgb.shape[:2]) >= 2:
        rgb = np.ascontiguousarray(rgb)
        # One word holds two neighbours. The lower word starts early, so as to end inside the image.
        upper, lower = (np.ndarray(count, "<u8", rgb, start, 3) for start in (0, 3 * row - 2))
        _resample_rgb(upper, lower, row, len(rgb), source, left, top, out)
    return out


def pixel_pairs(image: Array) -> Array:
    """Each pixel of a one-channel image with its right neighbour, as one word: half as many reads."""
    size = image.itemsize
    return np.ndarray(image.size - 1, f"<u{2 * size}", np.ascontiguousarray(image), 0, size)


@kernel
def split_places(us: Array, vs: Array, width: int, height: int, index: Array, s: Array, t: Array) -> None:
    """Each place becomes the index of the top left of four pixels, and what is left over across and down."""
    last_u, last_v, zero = np.float32(width - 2), np.float32(height - 2), np.float32(0)
    for i in range(len(index)):
        u, v = us[i], vs[i]
        x = np.int32((u if u < last_u else last_u) if u > zero else zero)
        y = np.int32((v if v < last_v else last_v) if v > zero else zero)
        index[i], s[i], t[i] = y * np.int32(width) + x, u - np.float32(x), v - np.float32(y)


@kernel
def is_inside(s: float, t: float) -> np.bool:
    """Whether what `split_places` left over reaches no further than the image's edge."""
    half = np.float32(0.5)
    return (abs(s - half) <= 1) & (abs(t - half) <= 1)


@kernel
def _resample_rgb(
    upper: Array, lower: Array, width: int, height: int, source: Array, left: int, top: int, pixels: Array
) -> None:
    count = pixels.shape[1]
    index, blended = np.empty(count, np.uint32), np.empty(count, np.uint32)
    s, t = np.empty(count, np.float32), np.empty(count, np.float32)
    above, below = np.empty(count, np.uint64), np.empty(count, np.uint64)
    for row in range(len(pixels)):
        split_places(source[0, top + row, left:], source[1, top + row, left:], width, height, index, s, t)
        for i in range(count):
            above[i], below[i] = upper[index[i]], lower[index[i]]
        for i in range(count):
            pixel = _blend(above[i], below[i] >> _16, _weight(s[i]), _weight(t[i]))
            blended[i] = pixel if is_inside(s[i], t[i]) else np.uint64(0)
        out = pixels[row].ravel()
        for i in range(count):
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = blended[i], blended[i] >> 8, blended[i] >> 16


@kernel
def _weight(share: float) -> np.uint64:
    zero, one = np.float32(0), np.float32(1)
    held = (share if share < one else one) if share > zero else zero
    return np.uint64(np.uint32(np.int32(held * np.float32(256) + np.float32(0.5))))


@kernel
def _mix(first: np.uint64, second: np.uint64, weight: np.uint64) -> np.uint64:
    """Three channels at once, each in 16 bits of the word."""
    return ((first << _8) + (second - first) * weight + _HALVES) >> _8 & _BYTES


@kernel
def _blend(above: np.uint64, below: np.uint64, across: np.uint64, down: np.uint64) -> np.uint64:
    """The words' bytes are RGBrgb: the even ones hold R, B, g and the odd ones G, r, b."""
    even, odd = (
        _mix(above & _BYTES, below & _BYTES, down),
        _mix(above >> _8 & _BYTES, below >> _8 & _BYTES, down),
    )
    mixed = _mix(even & ~_THIRD | odd << _32 & _THIRD, odd >> _16 | even & _THIRD, across)
    return mixed & ~_THIRD | mixed >> _32 << _8
