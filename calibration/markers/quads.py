"""Fitting each quadrilateral's homography to its edges."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import robust_weights
from viewsphere.calibration.markers.edges import EdgeTable, measure_edges
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.geometry.linear_systems import solve_positive_definite
from viewsphere.jit import kernel

_NO_LENS = np.array([1.0, 1.0] + [0.0] * 11)
"""A `CameraModel.packed` that only divides by z, so that a homography can stand for a marker's plane."""
_SQUARE = UNIT_CORNERS[:, :2].copy()
_STEP_PRECISION, _BIAS_PRECISION, _HELD_PRECISION = 30.0, 1.0, 1e6
"""Inverse prior variances: a step of 0.18 marker widths, a bias of one pixel, and no bias at all."""
_SIGMAS_PX = (1.0, 0.3)
"""For the two rounds of reweighting: first the start's error, then that of a measured edge."""
_MOST_STEPS, _SETTLED_WIDE, _SETTLED = 3, 0.25, 0.03
"""A marker's edges are measured again while a step moves it further than this, in cells."""
_robust_weight = kernel(robust_weights)
"""The same weights, compiled for use in a kernel."""


def outside_of(quads: Array, known: Array) -> Array:
    """The `quads` whose centre is further from each `known` one's than half of its shortest side."""
    if not (len(quads) and len(known)):
        return quads
    corners, known_corners = quads @ [1, 1j], known @ [1, 1j]
    gaps = np.abs(np.subtract.outer(corners.sum(1), known_corners.sum(1))) / 4
    return quads[(gaps > np.abs(known_corners - known_corners[:, [1, 2, 3, 0]]).min(1) / 2).all(1)]


@kernel
def homographies(quads: Array) -> Array:
    """For each quad, the 3×3 homography from marker widths to pixels, in closed form.

    Scaled by their depths, the four corners form a parallelogram, which is a linear image of the square.
    """
    H = np.zeros((len(quads), 3, 3))
    for i, quad in enumerate(quads):
        for k in range(4):
            # A corner's depth is in proportion to the area of the triangle of the other three.
            a, b, c = quad[(k + 1) % 4], quad[(k + 2) % 4], quad[(k + 3) % 4]
            depth = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
            for row, value in enumerate((quad[k, 0], quad[k, 1], 1.0)):
                for column, factor in enumerate((4 * _SQUARE[k, 0], 4 * _SQUARE[k, 1], 1.0)):
                    H[i, row, column] += depth * value * factor
        scale = 1 / H[i, 2, 2]
        for entry in range(9):
            H[i, entry // 3, entry % 3] *= scale
    return H


@kernel
def to_pixels(H: Array, points: Array) -> Array:
    """The same (m, 2) marker points through each of n homographies: (n, m, 2)."""
    pixels = np.empty((len(H), len(points), 2))
    for i in range(len(H)):
        for j in range(len(points)):
            x, y = points[j, 0], points[j, 1]
            scale = 1 / (H[i, 2, 0] * x + H[i, 2, 1] * y + H[i, 2, 2])
            for k in range(2):
                pixels[i, j, k] = (H[i, k, 0] * x + H[i, k, 1] * y + H[i, k, 2]) * scale
    return pixels


def corners_of(H: Array) -> Array:
    """The (n, 4, 2) quads of n homographies."""
    return to_pixels(H, _SQUARE)


def fit_to_edges(grey: Array, H: Array, table: EdgeTable, *, wide: bool) -> tuple[Array, Array]:
    """The homographies moved onto the edges, and the share of each marker's edges that was found.

    A `wide` search is for the outlines of markers not yet read. An outline cannot tell the edges' bias from
    the marker's size, so the bias is then held at 0.
    """
    H, share, moving = H.copy(), np.zeros(len(H)), np.ones(len(H), bool)
    bias_precision, settled = (_HELD_PRECISION, _SETTLED_WIDE) if wide else (_BIAS_PRECISION, _SETTLED)
    for _ in range(_MOST_STEPS):
        # A matrix of zeros is a marker out of view, whose edges are not measured.
        seen, found = measure_edges(grey, _NO_LENS, H * moving[:, None, None], table, wide=wide)
        share = np.where(moving, found, share)
        starts = seen.marker.searchsorted(np.arange(len(H) + 1))
        moving = _step(H, starts, seen.lines, bias_precision) > settled * table.cell
        if not moving.any():
            break
    return H, share


@kernel
def _step(H: Array, starts: Array, lines: Array, bias_precision: float) -> Array:
    """Moves each homography by one Gauss-Newton step. Returns the step's size, in marker widths.

    The unknowns are eight entries of the homography and the edges' common bias. A residual is an edge point's
    distance from its measured line, in pixels, under a Cauchy loss. Gaussian priors hold the unknowns near
    zero. Marker i has lines[starts[i]:starts[i + 1]].
    """
    moves, system, step = np.zeros(len(H)), np.empty((9, 10)), np.empty(9)
    for m in range(len(H)):
        rows = _homography_rows(H[m], lines[starts[m] : starts[m + 1]])
        step[:] = 0
        for sigma in _SIGMAS_PX:
            system[:] = 0
            for i in range(len(rows)):
                residual = -rows[i, 9]
                for a in range(9):
                    residual += rows[i, a] * step[a]
                weight = _robust_weight(residual, sigma)
                for a in range(9):
                    weighted = weight * rows[i, a]
                    for b in range(a, 10):
                        system[a, b] += weighted * rows[i, b]
            for a in range(9):
                system[a, a] += _STEP_PRECISION if a < 8 else bias_precision
            solve_positive_definite(system, step)
        for a in range(8):
            moves[m] = max(moves[m], abs(step[a]))
        for k in range(3):
            x, y, w = H[m, k, 0], H[m, k, 1], H[m, k, 2]
            H[m, k, 0] += x * step[0] + y * step[3] + w * step[6]
            H[m, k, 1] += x * step[1] + y * step[4] + w * step[7]
            H[m, k, 2] += x * step[2] + y * step[5]
    return moves


@kernel
def _homography_rows(M: Array, lines: Array) -> Array:
    """Each edge's nine derivatives, and how far its measured line lies ahead of it.

    The step acts on the marker's side, M @ (I + step), where all eight entries have a like size.
    """
    rows = np.empty((len(lines), 10))
    for i in range(len(lines)):
        x, y, nu, nv = lines[i, 0], lines[i, 1], lines[i, 4], lines[i, 5]
        w = M[2, 0] * x + M[2, 1] * y + M[2, 2]
        along = (nu * (M[0, 0] * x + M[0, 1] * y + M[0, 2]) + nv * (M[1, 0] * x + M[1, 1] * y + M[1, 2])) / w
        for k in range(3):
            slope = (nu * M[0, k] + nv * M[1, k] - along * M[2, k]) / w
            rows[i, 3 * k], rows[i, 3 * k + 1], rows[i, 3 * k + 2] = slope * x, slope * y, slope
        rows[i, 8] = -1.0  # the edges' bias takes the place of the ninth entry
        rows[i, 9] = nu * lines[i, 2] + nv * lines[i, 3] - along
    return rows
