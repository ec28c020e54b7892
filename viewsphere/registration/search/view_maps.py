"""One view as the arrays that the compiled loops read, and the kernels that look things up in them."""

from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved

FREE, CLAIMED, BACKGROUND = 0, 1, 2
"""What a pixel is known to show: nothing yet, an instance that was found, or a surface too large for one."""
LEAST_NORMAL_COSINE = 0.5
"""The cosine below which two normals cannot be one surface's. Real depth rounds every edge off."""


class ViewMaps(NamedTuple):
    """One view, with what is known of its pixels and of its sensor."""

    T_camera_world: Array
    K: Array
    points: Array
    """The point (height, width, 3) of each pixel in the camera's frame, or zero where there is no depth."""
    normals: Array
    nearest: Array
    """The least depth round each pixel. Depth's edges are noisy, so only up to this is space surely free."""
    colours: Array
    """The opponent colours of the pixels."""
    state: Array
    """Each pixel is FREE, CLAIMED or BACKGROUND."""
    claimed: Array
    """The depth of the instances that were found, and infinity elsewhere."""
    depth_shift: Array
    """What to add to a point in the camera's frame to get where this view's depth shows it."""
    tolerance: float
    """How far depth may lie from the true surface, as a share of the distance."""
    edge_K: Array
    """The camera matrix of `edges`, which may be larger than the other images."""
    edges: Array
    """The colour image's edges, as `edge_map` gives them."""
    edge_tolerance: float
    """How many pixels a contour may lie from its edge."""


@kernel
def in_camera(T_camera_world: Array, T_world_model: Array, T: Array) -> None:
    """Writes the top three rows of T_camera_model to `T`."""
    for row in range(3):
        for column in range(4):
            T[row, column] = 0.0
            for k in range(4):
                T[row, column] += T_camera_world[row, k] * T_world_model[k, column]


@kernel
def moved_row(T: Array, rows: Array, i: int, column: int, w: float) -> tuple[float, float, float]:
    """Transforms the point (`w` 1) or the direction (`w` 0) that starts at a column of row `i`."""
    x, y, z = np.float64(rows[i, column]), np.float64(rows[i, column + 1]), np.float64(rows[i, column + 2])
    return moved(T, x, y, z, w)


@kernel
def pixel_of(K: Array, x: float, y: float, z: float, shape: tuple[int, int]) -> tuple[int, int]:
    """Projects a point in the camera's frame to its row and column, which are -1 outside the image."""
    inverse = 1 / z
    u, v = K[0, 0] * x * inverse + K[0, 2] + 0.5, K[1, 1] * y * inverse + K[1, 2] + 0.5
    return (int(v), int(u)) if z > 0 and 0 <= u < shape[1] and 0 <= v < shape[0] else (-1, -1)
