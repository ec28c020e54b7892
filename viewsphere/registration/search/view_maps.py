"""One view as the arrays that the compiled loops read, and the kernels that look things up in them."""

import math
from typing import NamedTuple

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved
from viewsphere.registration.search.edge_maps import nearest_edge
from viewsphere.registration.search.viewpoints import INNER, KIND, NONE, OUTWARDS, POINT

FREE, CLAIMED, BACKGROUND = 0, 1, 2
"""What a pixel is known to show: nothing yet, an instance that was found, or a surface too large for one."""
LEAST_NORMAL_COSINE = 0.5
"""The cosine below which two normals cannot be one surface's. Real depth rounds every edge off."""
_OCCLUDER_TOLERANCES = 2.0
"""A surface hides a contour if it lies this many tolerances in front of it."""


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
    return moved(T, rows[i, column], rows[i, column + 1], rows[i, column + 2], w)


@kernel
def pixel_of(K: Array, x: float, y: float, z: float, shape: tuple[int, int]) -> tuple[int, int]:
    """Projects a point in the camera's frame to its row and column, which are -1 outside the image."""
    u, v = K[0, 0] * x / z + K[0, 2] + 0.5, K[1, 1] * y / z + K[1, 2] + 0.5
    return (int(v), int(u)) if z > 0 and 0 <= u < shape[1] and 0 <= v < shape[0] else (-1, -1)


@kernel
def along(vectors: Array, v: int, u: int, a: float, b: float, c: float) -> float:
    """Returns the dot product of a pixel's point or normal with (a, b, c)."""
    return a * vectors[v, u, 0] + b * vectors[v, u, 1] + c * vectors[v, u, 2]


@kernel
def find_contour_edges(T: Array, rows: Array, view: ViewMaps, reach_px: float, found: Array) -> None:
    """Looks for the image's edge at the first contour points, and gives each a row of `found`.

    A row holds the match, or -1 if the point is hidden; how many millimetres outwards the edge lies; and
    the pixels that each millimetre outwards makes, across and down.
    """
    K, edge_K, points, claimed, edges = view.K, view.edge_K, view.points, view.claimed, view.edges
    for i in range(len(found)):
        found[i, 0] = -1.0
        x, y, z = moved_row(T, rows, i, POINT, 1.0)
        v, u = pixel_of(K, x, y, z, claimed.shape)
        if v < 0 or rows[i, KIND] == NONE or claimed[v, u] < z:
            continue
        # Depth swells a thing past its outline, so only what is nearer than its surface just inside hides it.
        inner = moved_row(T, rows, i, INNER, 1.0)[2]
        if (
            0
            < points[v, u, 2]
            < min(z, inner) + view.depth_shift[2] - _OCCLUDER_TOLERANCES * view.tolerance * z
        ):
            continue
        a, b, c = moved_row(T, rows, i, OUTWARDS, 0.0)
        x, y = x / z, y / z
        across, down = edge_K[0, 0] * (a - c * x) / z, edge_K[1, 1] * (b - c * y) / z
        length = math.sqrt(across * across + down * down) + 1e-12
        column, row = edge_K[0, 0] * x + edge_K[0, 2], edge_K[1, 1] * y + edge_K[1, 2]
        offset, match = nearest_edge(edges, column, row, across / length, down / length, reach_px)
        found[i, 0], found[i, 1], found[i, 2], found[i, 3] = match, offset / length, across, down
