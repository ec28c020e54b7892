"""Finds the points where four squares meet, and joins those that share a black-white edge.

Only neighbours are ever compared, so a board that a wide lens bends is found as readily as a straight one.
"""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel

_SMOOTHING_PX = 1.2
_MIN_RESPONSE = 12.0
"""The least negative determinant of the Hessian, that of a corner with about 15 grey levels of contrast."""
_MAX_SADDLES = 4000
_CONTRAST_RATIO = 4.0
"""The most by which neighbouring corners differ, under glare or a shadow."""
_RING_PX, _RING_SAMPLES = 3.6, 24
"""The radius of the ring that is sampled round a saddle point, and its number of samples."""
_BORDER_PX = 4
_ALIGNED = math.cos(math.radians(22))
"""The least cosine between an edge and the line to a neighbour."""
_MAX_RING_ASYMMETRY = 0.45
"""The mean difference of opposite samples, as a share of the contrast. A lone square's corner has 1."""
_LEAST_LINK_PX = 4
"""Nearer points share their rings, and are one corner found twice."""
_ASIDE_SHARE, _ASIDE_PX = 0.12, 1.5
"""A link's two sides are sampled this share of its length away from it, and at least outside the blur."""
_LEAST_LINK_CONTRAST = 0.3
"""The share of the corners' contrast that must show across a link."""


def linked_saddles(grey: Array) -> tuple[Array, Array]:
    """The image's saddle points as (n, 2) pixels, and their (n, 4) neighbours, clockwise, -1 for none.

    The square between a point's neighbours 0 and 1 is dark.
    """
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (7, 7), _SMOOTHING_PX)
    xx, yy, xy = (cv2.Sobel(smooth, -1, dx, dy) for dx, dy in ((2, 0), (0, 2), (1, 1)))
    response = xy * xy - xx * yy
    peaks = response >= np.maximum(cv2.dilate(response, np.ones((5, 5))), _MIN_RESPONSE)
    inner = peaks[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    rows, columns = np.add(np.divmod(np.flatnonzero(inner), max(inner.shape[1], 1)), _BORDER_PX)
    strongest = np.argsort(-response[rows, columns])[: 5 * _MAX_SADDLES]
    rows, columns = rows[strongest], columns[strongest]
    dx = (smooth[rows, columns + 1] - smooth[rows, columns - 1]) * 2
    dy = (smooth[rows + 1, columns] - smooth[rows - 1, columns]) * 2
    xx, yy, xy, response = (values[rows, columns] for values in (xx, yy, xy, response))
    newton = np.column_stack([yy * dx - xy * dy, xx * dy - xy * dx]) / response[:, None]
    points = (np.column_stack([columns, rows]) + newton)[np.abs(newton).max(1, initial=0) < 2]
    points, arms, contrasts = (values[:_MAX_SADDLES] for values in _crossings(smooth, points))
    return points, _link(smooth, points, arms, contrasts)


def _sample(image: Array, pixels: Array) -> Array:
    return cv2.remap(
        image, pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


def _crossings(smooth: Array, points: Array) -> tuple[Array, Array, Array]:
    """The points round which a ring looks the same after a half turn, their four edges and their contrast."""
    if not len(points):
        return points, np.zeros((0, 4, 2)), np.zeros(0)
    step = 2 * np.pi / _RING_SAMPLES
    angles = np.arange(_RING_SAMPLES) * step
    ring = _sample(smooth, points[:, None] + _RING_PX * np.column_stack([np.cos(angles), np.sin(angles)]))
    first, second = np.split(ring.astype(float), 2, axis=1)
    even = (first + second) / 2
    contrasts = np.ptp(even, axis=1)
    even -= even.min(1, keepdims=True) + contrasts[:, None] / 2
    ahead = np.roll(even, -1, 1)
    darkens, brightens = (even > 0) & (ahead <= 0), (even <= 0) & (ahead > 0)
    keep = (darkens.sum(1) == 1) & (np.abs(first - second).mean(1) < _MAX_RING_ASYMMETRY * contrasts)
    crossing = angles[: _RING_SAMPLES // 2] + step * even / np.where(even == ahead, 1, even - ahead)
    start, end = crossing[keep][darkens[keep]], crossing[keep][brightens[keep]]
    end = start + (end - start) % np.pi
    turns = np.column_stack([start, end, start + np.pi, end + np.pi])
    return points[keep], np.dstack([np.cos(turns), np.sin(turns)]), contrasts[keep]


@kernel
def sample_with_slopes(image: Array, x: float, y: float) -> tuple[float, float, float]:
    """The value and its x and y derivatives, each interpolated between four pixels. NaN off the image."""
    if not (1 <= x < image.shape[1] - 2 and 1 <= y < image.shape[0] - 2):
        return np.nan, np.nan, np.nan
    value, along_x, along_y = 0.0, 0.0, 0.0
    for corner in range(4):
        i, j = int(y) + corner // 2, int(x) + corner % 2
        weight = (1 - abs(y - i)) * (1 - abs(x - j))
        value += weight * image[i, j]
        along_x += weight * (image[i, j + 1] - image[i, j - 1])
        along_y += weight * (image[i + 1, j] - image[i - 1, j])
    return value, along_x / 2, along_y / 2


@kernel
def _link(smooth: Array, points: Array, arms: Array, contrasts: Array) -> Array:
    """Along each edge, the nearest point that has an edge pointing back and the same dark side."""
    links, nearest = np.full((len(points), 4), -1), np.empty(4)
    for i in range(len(points)):
        nearest[:] = np.inf
        for j in range(len(points)):
            contrast = max(contrasts[i], contrasts[j])
            if contrast > _CONTRAST_RATIO * min(contrasts[i], contrasts[j]):
                continue
            dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            squared = dx * dx + dy * dy
            for edge in range(2):
                along = dx * arms[i, edge, 0] + dy * arms[i, edge, 1]
                back = dx * arms[j, 1 - edge, 0] + dy * arms[j, 1 - edge, 1]
                arm = edge if along > 0 else edge + 2
                if (
                    min(along * along, back * back) < _ALIGNED**2 * squared
                    or not _LEAST_LINK_PX**2 < squared < nearest[arm]
                ):
                    continue
                aside = max(_ASIDE_SHARE, _ASIDE_PX / math.sqrt(squared)) * (1 - 2 * edge)
                for share in (0.3, 0.5, 0.7):
                    x, y = points[i, 0] + share * dx, points[i, 1] + share * dy
                    light = sample_with_slopes(smooth, x + aside * dy, y - aside * dx)[0]
                    dark = sample_with_slopes(smooth, x - aside * dy, y + aside * dx)[0]
                    if light - dark < _LEAST_LINK_CONTRAST * contrast:
                        break
                else:
                    nearest[arm], links[i, arm] = squared, j
    return links
