"""A colour image's edges: where each lies to a fraction of a pixel, its direction, and its salience.

As in Canny's detector, an edge is a ridge of the gradient's magnitude. There is no threshold or hysteresis:
each edge keeps a salience, by which it is weighted.
"""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.interpolation import bilinear
from viewsphere.jit import kernel

_BLUR_PX = 0.7
"""The standard deviation of the Gaussian blur before the gradient, in pixels."""
_SURROUND_PX = 15
"""An edge is compared with the slopes in a square of this many pixels round it."""
_LEAST_SLOPE = 0.75
"""Quantisation and compression alone make slopes of this many grey levels per pixel."""
_BAND_PX = 0.75
"""Each pixel this near to an edge holds it, so that a walk in steps of `_STRIDE_PX` cannot miss it."""
_STRIDE_PX = 1.2
"""The step of the search for an edge along a contour's normal, in pixels."""
_PARALLEL, _ASKEW = math.cos(math.radians(15)) ** 2, math.cos(math.radians(30)) ** 2
"""An edge matches a contour fully within 15°, and not at all beyond 30°. These are squared cosines."""
_NOISE_QUANTILE = 0.25
"""This share of an image is taken to be plain, so that its slopes measure the noise."""
_SEARCHED_SHARE, _STEP_ROUNDING = 0.9, 0.4
"""The search covers this share of the reach, beyond which a match has faded, and rounds it to steps."""


def edge_map(rgb: Array) -> Array:
    """Returns (height, width, 4): a unit normal, the distance along it to the edge, and the salience.

    Salience runs from 0 to 1. It is the slope against the image's noise and against the slopes round it, so a
    faint edge on plain ground counts for more than one of many in a texture.
    """
    smooth = cv2.GaussianBlur(rgb.astype(np.float32), (5, 5), _BLUR_PX)
    edges, slopes = np.zeros((*rgb.shape[:2], 4), np.float32), np.zeros(rgb.shape[:2], np.float32)
    _colour_gradients(smooth, edges, slopes)
    noise = max(2 * float(np.quantile(slopes[::4, ::4], _NOISE_QUANTILE)), _LEAST_SLOPE)
    # The mean of square roots lets one strong edge stand beside a faint one without drowning it.
    surround = cv2.blur(np.sqrt(slopes), (_SURROUND_PX, _SURROUND_PX)) ** 2
    _keep_ridges(slopes, surround, noise, edges)
    return edges


@kernel
def _colour_gradients(rgb: Array, edges: Array, slopes: Array) -> None:
    """Writes the direction and the magnitude of the Sobel gradient of the channel that changes most."""
    for v in range(1, rgb.shape[0] - 1):
        for u in range(1, rgb.shape[1] - 1):
            most, across, down = np.float32(1e-12), np.float32(0), np.float32(0)
            for c in range(3):
                falling, rising = (
                    rgb[v + 1, u + 1, c] - rgb[v - 1, u - 1, c],
                    rgb[v - 1, u + 1, c] - rgb[v + 1, u - 1, c],
                )
                x = np.float32(2) * (rgb[v, u + 1, c] - rgb[v, u - 1, c]) + falling + rising
                y = np.float32(2) * (rgb[v + 1, u, c] - rgb[v - 1, u, c]) + falling - rising
                if x * x + y * y > most:
                    most, across, down = x * x + y * y, x, y
            length = np.sqrt(most)
            edges[v, u, 0], edges[v, u, 1], slopes[v, u] = across / length, down / length, length / 8


@kernel
def _keep_ridges(slopes: Array, surround: Array, noise: float, edges: Array) -> None:
    """Suppresses non-maxima, and locates each edge by a parabola through the slopes across it."""
    for v in range(2, slopes.shape[0] - 2):
        for u in range(2, slopes.shape[1] - 2):
            here, x, y = slopes[v, u], edges[v, u, 0], edges[v, u, 1]
            if here < noise / 2:
                continue
            before, after = bilinear(slopes, u - x, v - y), bilinear(slopes, u + x, v + y)
            bend = 2 * here - before - after
            if abs(after - before) < 2 * _BAND_PX * bend:
                standing_out = (here * here / (noise * noise + surround[v, u] ** 2)) ** 2
                edges[v, u, 2], edges[v, u, 3] = (
                    (after - before) / (2 * bend),
                    standing_out / (1 + standing_out),
                )


@kernel
def nearest_edges(edges: Array, lines: Array, reach: float, found: Array) -> None:
    """Finds the best edge within `reach` pixels along each line: a pixel (u, v) and a unit normal (x, y).

    Each line's row of `found` gets a match from 0 to 1 that falls with angle and distance, and the edge's
    offset in pixels. The few pixels that hold a parallel edge are listed first, without a branch, because a
    processor cannot predict which they are.
    """
    steps, count = int(_SEARCHED_SHARE * reach / _STRIDE_PX + _STEP_ROUNDING), 0
    candidates = np.empty((len(lines) * (2 * steps + 1), 3), np.uint32)
    for i in range(len(lines)):
        found[i, 0] = found[i, 1] = 0.0
        u, v, x, y = lines[i, 0] + 0.5, lines[i, 1] + 0.5, lines[i, 2], lines[i, 3]
        for step in range(-steps, steps + 1):
            column, row = np.uint32(int(u + step * _STRIDE_PX * x)), np.uint32(int(v + step * _STRIDE_PX * y))
            if column < edges.shape[1] and row < edges.shape[0]:
                cosine = edges[row, column, 0] * x + edges[row, column, 1] * y
                candidates[count, 0], candidates[count, 1], candidates[count, 2] = i, row, column
                count += (edges[row, column, 3] > 0) & (cosine * cosine > _ASKEW)
    for j in range(count):
        line, row, column = candidates[j, 0], candidates[j, 1], candidates[j, 2]
        a, b = edges[row, column, 0], edges[row, column, 1]
        cosine = a * lines[line, 2] + b * lines[line, 3]
        along = ((column - lines[line, 0]) * a + (row - lines[line, 1]) * b + edges[row, column, 2]) / cosine
        parallel = min((cosine * cosine - _ASKEW) / (_PARALLEL - _ASKEW), 1.0)
        far = abs(along) / reach
        match = edges[row, column, 3] * parallel * (1 - far * math.sqrt(far))
        found[line, 1] = along if match > found[line, 0] else found[line, 1]
        found[line, 0] = max(match, found[line, 0])
