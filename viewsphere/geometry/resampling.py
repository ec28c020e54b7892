"""Bilinear resampling through a map: of colour by OpenCV, and the steps that our own kernels share."""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel

Window = tuple[int, int, int, int]
"""Left, top, width, height."""


def resample_rgb(rgb: Array, source: Array, window: Window) -> Array:
    """A `window` of the image whose pixels come from the places `source` in `rgb`.

    `source` is float32 (2, height, width): a column and a row for each pixel. The outermost pixels of `rgb`
    reach half a pixel past their centres, and beyond that the result is black.
    """
    left, top, width, height = window
    us, vs = source[:, top : top + height, left : left + width]
    inside = cv2.inRange(us, -0.5, rgb.shape[1] - 0.5) & cv2.inRange(vs, -0.5, rgb.shape[0] - 0.5)
    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)  # OpenCV resamples four channels twice as fast as three
    rgba = cv2.remap(rgba, us, vs, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    resampled = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    return resampled if inside.all() else cv2.copyTo(resampled, inside)


def pixel_pairs(image: Array) -> Array:
    """Each pixel of a one-channel image with its right neighbour, as one word: half as many reads."""
    size = image.itemsize
    return np.ndarray(image.size - 1, f"<u{2 * size}", np.ascontiguousarray(image), 0, size)


@kernel
def split_places(us: Array, vs: Array, width: int, height: int, index: Array, s: Array, t: Array) -> None:
    """Prepares bilinear reads at the columns `us` and rows `vs`.

    Fills `index` with the flat index of the top left of each place's four pixels, and `s` and `t` with the
    place's offset from that pixel, across and down.
    """
    last_u, last_v, zero = np.float32(width - 2), np.float32(height - 2), np.float32(0)
    for i in range(len(index)):
        u, v = us[i], vs[i]
        x = np.int32((u if u < last_u else last_u) if u > zero else zero)
        y = np.int32((v if v < last_v else last_v) if v > zero else zero)
        index[i], s[i], t[i] = y * np.int32(width) + x, u - np.float32(x), v - np.float32(y)


@kernel
def is_inside(s: float, t: float) -> np.bool:
    """Whether the offsets from `split_places` reach no further than the image's edge."""
    half = np.float32(0.5)
    return (abs(s - half) <= 1) & (abs(t - half) <= 1)
