"""Organised point clouds, with a point for each pixel: normals, connected components and their borders."""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from viewsphere.arrays import Array
from viewsphere.jit import kernel

_WIDEST_HOLE = 32
"""Patches are neighbours across up to this many pixels without depth, such as a projector's shadow."""
_STEEPEST_STEP, _NOISE_PER_MM = 0.008, 4e-6
"""The two terms of a depth jump. At a Kinect's focal length the first is a slope of 77°. The second is 4 mm
at a metre, and grows as z²."""
_RAY_RIDGE = 1e-7
"""Keeps the fit of a normal solvable where the neighbours lie in one line."""
_GATE_AT_ZERO, _GATE_PER_PIXEL = 0.7, 0.3
"""Neighbours in a normal's fit lie within one depth jump at a reach of 1, and 0.3 more per further pixel."""


@kernel
def depth_jump(z: float) -> float:
    """Returns the largest step in mm between neighbouring pixels of one surface at the depth `z`."""
    return _STEEPEST_STEP * z + _NOISE_PER_MM * z * z


def depth_jumps(z: Array) -> Array:
    """Returns `depth_jump` for each depth of an array."""
    return depth_jump.py_func(z)  # type: ignore[attr-defined]


@kernel
def estimate_normals(points: Array, wanted: Array, reach: int, coarseness: float = 1.0) -> Array:
    """Returns unit normals towards the camera at the `wanted` pixels, and zero elsewhere.

    A plane's inverse depth is linear in x/z and y/z, and a sensor's noise lies along the ray. So the unknowns
    are the two slopes, and the residuals are those of inverse depth at every other pixel within `reach` that
    no depth jump cuts off. `coarseness` widens the jumps, for an image whose pixels cover more than a depth
    camera's do.
    """
    height, width = wanted.shape
    normals = np.zeros((height, width, 3), np.float32)
    rays = np.zeros((height, width, 3), np.float32)
    for v in range(height):
        for u in range(width):
            z = points[v, u, 2]
            if z > 0:
                rays[v, u, 0], rays[v, u, 1], rays[v, u, 2] = points[v, u, 0] / z, points[v, u, 1] / z, 1 / z
    for v in range(height):
        for u in range(width):
            if not wanted[v, u]:
                continue
            x0, y0, w0 = rays[v, u, 0], rays[v, u, 1], rays[v, u, 2]
            gate = (
                coarseness * depth_jump(points[v, u, 2]) * w0 * w0 * (_GATE_AT_ZERO + _GATE_PER_PIXEL * reach)
            )
            n = sx = sy = sw = sxx = sxy = syy = sxw = syw = 0.0
            for row in range(max(v - reach, 0), min(v + reach + 1, height)):
                first = max(u - reach, 0)
                for column in range(first + (row + first + u + v) % 2, min(u + reach + 1, width), 2):
                    w = rays[row, column, 2] - w0
                    if abs(w) < gate:
                        x, y = rays[row, column, 0] - x0, rays[row, column, 1] - y0
                        n, sx, sy, sw = n + 1, sx + x, sy + y, sw + w
                        sxx, sxy, syy, sxw, syw = (
                            sxx + x * x,
                            sxy + x * y,
                            syy + y * y,
                            sxw + x * w,
                            syw + y * w,
                        )
            sxx, sxy, syy = sxx - sx * sx / n + _RAY_RIDGE, sxy - sx * sy / n, syy - sy * sy / n + _RAY_RIDGE
            sxw, syw = sxw - sx * sw / n, syw - sy * sw / n
            determinant = sxx * syy - sxy * sxy
            a, b = (sxw * syy - syw * sxy) / determinant, (syw * sxx - sxw * sxy) / determinant
            c = w0 - a * x0 - b * y0
            scale = -1 / math.sqrt(a * a + b * b + c * c)
            normals[v, u, 0], normals[v, u, 1], normals[v, u, 2] = a * scale, b * scale, c * scale
    return normals


@kernel
def split_connected(points: Array, labels: Array) -> Array:
    """Numbers the 4-connected components of each non-zero int32 label from 1. Depth jumps cut them."""
    height, width = labels.shape
    pieces = np.zeros((height, width), np.int32)
    stack = np.empty((height * width, 2), np.int32)
    count = 0
    for v0 in range(height):
        for u0 in range(width):
            if labels[v0, u0] == 0 or pieces[v0, u0]:
                continue
            count += 1
            pieces[v0, u0], stack[0, 0], stack[0, 1], top = count, v0, u0, 1
            while top:
                top -= 1
                v, u = stack[top, 0], stack[top, 1]
                z = points[v, u, 2]
                jump = depth_jump(z)
                for dv, du in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                    row, column = v + dv, u + du
                    if not (0 <= row < height and 0 <= column < width) or pieces[row, column]:
                        continue
                    if labels[row, column] == labels[v0, u0] and abs(points[row, column, 2] - z) < jump:
                        pieces[row, column], stack[top, 0], stack[top, 1] = count, row, column
                        top += 1
    return pieces


@kernel
def grow_labels(points: Array, labels: Array, wanted: Array, steps: int) -> Array:
    """Dilates the labels into the `wanted` pixels, `steps` times. The neighbour nearest in depth wins."""
    height, width = labels.shape
    labels = labels.copy()
    waiting = np.empty((height * width, 3), np.int32)
    count = 0
    for v in range(height):
        for u in range(width):
            if wanted[v, u] and labels[v, u] == 0:
                waiting[count, 0], waiting[count, 1] = v, u
                count += 1
    for _ in range(steps):
        for i in range(count):
            v, u, waiting[i, 2] = waiting[i, 0], waiting[i, 1], 0
            nearest = 2 * depth_jump(points[v, u, 2])
            for row in range(max(v - 1, 0), min(v + 2, height)):
                for column in range(max(u - 1, 0), min(u + 2, width)):
                    step = abs(points[row, column, 2] - points[v, u, 2])
                    if labels[row, column] and step < nearest:
                        nearest, waiting[i, 2] = step, labels[row, column]
        left = 0
        for i in range(count):
            labels[waiting[i, 0], waiting[i, 1]] = waiting[i, 2]
            if waiting[i, 2] == 0:
                waiting[left, 0], waiting[left, 1] = waiting[i, 0], waiting[i, 1]
                left += 1
        count = left
    return labels


@kernel
def border_pixels(points: Array, labels: Array) -> Array:
    """The pairs of pixels that follow each other in a row or a column, and differ in their labels.

    Each of the (n, 3) rows holds two flat indices, and the number of pixels without depth between them.
    """
    height, width = labels.shape
    found = np.empty((2 * height * width, 3), np.int32)
    above = np.full(width, -_WIDEST_HOLE - 2)
    count = 0
    for v in range(height):
        left = -_WIDEST_HOLE - 2
        for u in range(width):
            if points[v, u, 2] <= 0:
                continue
            for row, column, hole in ((v, left, u - left - 1), (above[u], u, v - above[u] - 1)):
                if hole <= _WIDEST_HOLE and labels[row, column] != labels[v, u]:
                    found[count, 0], found[count, 1], found[count, 2] = (
                        row * width + column,
                        v * width + u,
                        hole,
                    )
                    count += 1
            left, above[u] = u, v
    return found[:count]


def absorb_small_components(points: Array, labels: Array, wanted: Array, least: int, steps: int = 3) -> Array:
    """Numbers the connected components from 1, and gives those under `least` pixels to their neighbours."""
    pieces = split_connected(points, labels)
    large = np.bincount(pieces.ravel()) >= least
    large[0] = False
    return grow_labels(points, (np.cumsum(large) * large).astype(np.int32).take(pieces), wanted, steps)


def sum_by(groups: Array, values: Array, count: int) -> Array:
    """Sums the rows of (n, k) `values` in each of `count` groups."""
    return _sum_by(groups.astype(np.int64), np.ascontiguousarray(values, np.float64), count)


@kernel
def _sum_by(groups: Array, values: Array, count: int) -> Array:
    sums = np.zeros((count, values.shape[1]))
    for i in range(len(groups)):
        for k in range(values.shape[1]):
            sums[groups[i], k] += values[i, k]
    return sums


def mean_by(groups: Array, values: Array, count: int) -> Array:
    """Averages the rows of (n, k) `values` in each of `count` groups, with 0 for an empty group."""
    return sum_by(groups, values, count) / np.maximum(np.bincount(groups, minlength=count), 1)[:, None]


def max_by(groups: Array, values: Array) -> Array:
    """Returns the maxima of the rows of (n, k) `values` in each group. No group may be empty."""
    order = np.argsort(groups, kind="stable")
    return np.maximum.reduceat(values[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))


def unique_pairs(first: Array, second: Array, count: int) -> tuple[Array, Array, Array]:
    """Returns the distinct (first, second) of numbers below `count`, and which of them each pair is."""
    keys, which = np.unique(first.astype(np.int64) * count + second, return_inverse=True)
    return keys // count, keys % count, which


def linked_groups(first: Array, second: Array, count: int) -> Array:
    """Returns the connected component, from 0, of each of `count` nodes once these pairs are linked."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def dot(a: Array, b: Array) -> Array:
    """Returns the dot products along the last axis."""
    return np.einsum("...k,...k->...", a, b)
