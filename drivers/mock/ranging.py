"""How structured light and time of flight each read a surface: noise, steps, shadows and mixed pixels.

Both take a table of unit noise, and for each row the place in it at which that row starts to read.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel

_JUMP_MM = 15.0
"""A time-of-flight pixel that spans a larger step in depth mixes the two sides."""
_STEEPEST = math.tan(math.radians(83))
"""Structured light loses its pattern on surfaces that slope away more than this."""


@kernel
def structured_light(
    true: Array, focal: float, baseline: float, spread: float, step: float, noise: Array, starts: Array
) -> Array:
    """The depth that structured light reads from the `true` depth.

    Noise of deviation `spread` and steps of `step` are even in 1 / depth. A pixel is in the projector's
    shadow if one further right hides it.
    """
    depth = np.zeros(true.shape, np.float32)
    for row in range(true.shape[0]):
        leftmost = np.inf
        for column in range(true.shape[1] - 1, -1, -1):
            z = true[row, column]
            if z <= 0:
                continue
            inverse = 1 / z
            if baseline > 0:
                in_projector = column - focal * baseline * inverse
                leftmost = min(leftmost, in_projector)
                above, below = true[max(row - 1, 0), column], true[min(row + 1, true.shape[0] - 1), column]
                rise = min(abs(above - z), abs(below - z))
                if in_projector > leftmost + 0.25 or rise * focal * inverse > _STEEPEST:
                    continue
            inverse += spread * noise[starts[row] + column]
            depth[row, column] = 1 / (np.rint(inverse / step) * step if step > 0 else inverse)
    return depth


@kernel
def time_of_flight(true: Array, reach: int, spread: float, noise: Array, starts: Array) -> Array:
    """The depth that time of flight reads: noise of `spread` × depth, and flying pixels near edges."""
    height, width = true.shape
    depth = np.empty(true.shape, np.float32)
    for row in range(height):
        for column in range(width):
            z = true[row, column]
            a, b = true[max(row - reach, 0), column], true[min(row + reach, height - 1), column]
            c, d = true[row, max(column - reach, 0)], true[row, min(column + reach, width - 1)]
            if max(abs(a + b - 2 * z), abs(c + d - 2 * z)) > _JUMP_MM and min(a, b, c, d, z) > 0:
                share = min(abs(noise[starts[row] + column + 1]), 2.0)
                z += share * ((a + b + c + d) / 4 - z)
            depth[row, column] = z * (1 + spread * noise[starts[row] + column])
    return depth
