"""Places each corner where the picture round it is most nearly the same after a half turn on the board.

Blur, gamma and ink spread keep that symmetry, so they bias nothing. Perspective and the lens do not keep
it; they are taken out with a local warp through the neighbouring corners.
"""

import math

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.grid_board import GridBoard
from viewsphere.calibration.intrinsics.saddles import sample_with_slopes
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.calibration.markers.quads import to_pixels
from viewsphere.jit import kernel

_ARM = 0.3
"""How far each edge is followed, in squares."""
_WIDEST_BAND = 0.25
"""The greatest half-width of the band along an edge, in squares."""
_MOST_SAMPLES = 24
_SMOOTHING_PX = 0.8
_SETTLED_PX = 0.01
_MAX_ASYMMETRY = 0.7
"""The RMS difference of opposite samples, as a share of the samples' standard deviation."""
_WARP_NEIGHBOURS = 21
"""A 5×5 block of corners without its own four corners."""
_WARP_RIDGE = np.diag([1e-9] * 2 + [1e-4] * 3 + [1e-2] * 4 + [1e-9])
"""The prior on the warp's linear, square, cubic and constant terms. Few neighbours leave the high ones at 0.
"""
_CHARUCO_BAND = 0.4
"""Just under half of what a marker leaves of its square, so that the band stays clear of the marker."""
_GAP_SHARE = 0.7
"""So much of an AprilGrid's gap or border is used, which stays clear of the blur at its far end."""
_COVERED_MEDIANS, _LEAST_ASYMMETRY_LIMIT = 3, 0.1
"""A corner between markers counts as covered past this many median asymmetries, and past the floor."""
_BAND_SQUARES, _BAND_PX = 0.03, 3.5
"""Together, the half-width of the band along an edge. It holds the blurred edge, and little else."""
_ITERATIONS = 25
_FURTHEST_MOVE = 0.3
"""In squares. A corner that moves further has slid to something else."""


def _local_warps(corners: Array, places: Array) -> Array:
    """A weighted cubic fit, round each corner, from steps (s, t) on the board to pixels.

    Returns (n, 5, 2): the coefficients of s, t, s², st and t².
    """
    nearest = np.argsort(cdist(places, places), axis=1, kind="stable")[:, :_WARP_NEIGHBOURS]
    s, t = np.moveaxis(places[nearest] - places[:, None], -1, 0)
    terms = np.stack([s, t, s * s, s * t, t * t, s * s * t, s * t * t, s**3, t**3, 1 + 0 * s], axis=1)
    weighted = terms / (1 + s * s + t * t)[:, None] ** 2
    gram = weighted @ terms.transpose(0, 2, 1) + _WARP_RIDGE
    return np.ascontiguousarray(np.linalg.solve(gram, weighted @ corners[nearest])[:, :5])


def _symmetric_surroundings(board: Board) -> tuple[float, float]:
    """The millimetres that count as a square, and the widest band along an edge in such squares."""
    if isinstance(board, GridBoard):
        # At an AprilGrid's corner, the edges are as long as the gap, and the ink is as wide as the border.
        square = _GAP_SHARE * min(board.gap, board.marker_size) / _ARM
        border = board.marker_size * board.family.border / board.family.side
        return square, min(_WIDEST_BAND, _GAP_SHARE * border / square)
    if board.dictionary:
        return board.square, _CHARUCO_BAND * (1 - board.marker_size / board.square)
    return board.square, _WIDEST_BAND


def refine_corners(grey: Array, rough: Array, board: Board) -> Array:
    """The (n, 2) `rough` corners to a fraction of a pixel. NaN stays, and marks where no corner shows."""
    seen = np.isfinite(rough[:, 0])
    square, band = _symmetric_surroundings(board)
    corners, places = rough[seen], board.points[seen, :2] / square
    warps = _local_warps(corners, places)
    margin = np.abs(warps[:, :2]).max() + 8
    left, top = np.maximum(corners.min(0) - margin, 0).astype(int)
    right, bottom = (corners.max(0) + margin).astype(int)
    smooth = cv2.GaussianBlur(grey[top:bottom, left:right].astype(np.float32), (7, 7), _SMOOTHING_PX)
    corners, asymmetry = _symmetric_points(smooth, corners - (left, top), warps, band)
    limit = _MAX_ASYMMETRY
    if board.dictionary:
        # Such a board may be partly covered, and can spare the corners that the cover touches.
        limit = min(limit, max(_COVERED_MEDIANS * float(np.median(asymmetry)), _LEAST_ASYMMETRY_LIMIT))
    refined = np.full_like(rough, np.nan)
    refined[seen] = np.where(asymmetry[:, None] < limit, corners + np.array([left, top]), np.nan)
    return refined


def unbent_corners(corners: Array, board: GridBoard) -> Array:
    """The (n, 2) `corners` of whole markers, less the error of having fitted each with a homography.

    A lens bends a marker, which a homography cannot follow. The local warp through the neighbouring corners
    can, so the error is measured by fitting a homography to that warp. NaN stays.
    """
    seen = np.isfinite(corners[:, 0])
    warps, unbent = np.zeros((len(corners), 5, 2)), corners.copy()
    warps[seen] = _local_warps(corners[seen], board.points[seen, :2] / board.square)
    inside = np.indices((4, 4)).reshape(2, -1).T / 4 - 3 / 8
    places = np.vstack([UNIT_CORNERS[:, :2] * [1, -1], inside])
    s, t = places.T
    for own in board.marker_corner_ids[seen[board.marker_corner_ids[:, 0]]]:
        bent = np.column_stack([s, t, s * s, s * t, t * t]) @ warps[own].mean(0)
        H, _ = cv2.findHomography(inside, bent[4:])
        unbent[own] += bent[:4] - to_pixels(H[None], places[:4])[0]
    return unbent


@kernel
def _symmetric_points(image: Array, start: Array, warps: Array, widest: float) -> tuple[Array, Array]:
    """The refined corners, and the asymmetry that remains at each; infinite for one that ran away.

    For each corner, Gauss-Newton solves for its two coordinates and two slopes of the lighting. A residual is
    the difference in grey between two opposite samples, in bands along the four edges. There is no prior.
    """
    corners, asymmetry = start.copy(), np.full(len(start), np.inf)
    row, sums = np.empty(5), np.empty((5, 5))
    for i in range(len(start)):
        w = warps[i]
        area = abs(w[0, 0] * w[1, 1] - w[0, 1] * w[1, 0])
        for _ in range(_ITERATIONS):
            sums[:] = 0
            count, total, squares = 0, 0.0, 0.0
            for edge in range(2):
                length = math.hypot(w[edge, 0], w[edge, 1])
                across_px = area / length
                band = min(widest, _BAND_SQUARES + _BAND_PX / across_px)
                steps = min(int(_ARM * length) + 2, _MOST_SAMPLES)
                lanes = min(int(2 * band * across_px) + 2, _MOST_SAMPLES)
                for k in range(steps * lanes):
                    along, aside = (
                        _ARM * (k // lanes + 0.5) / steps,
                        band * ((2 * (k % lanes) + 1) / lanes - 1),
                    )
                    if abs(aside) > along:
                        continue
                    s, t = (aside, along) if edge else (along, aside)
                    x = corners[i, 0] + w[2, 0] * s * s + w[3, 0] * s * t + w[4, 0] * t * t
                    y = corners[i, 1] + w[2, 1] * s * s + w[3, 1] * s * t + w[4, 1] * t * t
                    dx, dy = w[0, 0] * s + w[1, 0] * t, w[0, 1] * s + w[1, 1] * t
                    a, a_x, a_y = sample_with_slopes(image, x + dx, y + dy)
                    b, b_x, b_y = sample_with_slopes(image, x - dx, y - dy)
                    if math.isnan(a + b):
                        continue
                    row[0], row[1], row[2], row[3] = (a + b) * s, (a + b) * t, a_x - b_x, a_y - b_y
                    row[4] = a - b
                    count, total, squares = count + 2, total + a + b, squares + a * a + b * b
                    for m in range(5):
                        for n in range(5):
                            sums[m, n] += row[m] * row[n]
            for pivot in range(4):  # Gauss-Jordan, which leaves the remaining cost in the last entry
                for m in range(5):
                    factor = sums[m, pivot] / sums[pivot, pivot] if m != pivot else 0.0
                    for n in range(5):
                        sums[m, n] -= factor * sums[pivot, n]
            step_x, step_y = sums[2, 4] / sums[2, 2], sums[3, 4] / sums[3, 3]
            corners[i, 0] -= step_x
            corners[i, 1] -= step_y
            if not math.hypot(step_x, step_y) > _SETTLED_PX:
                break
        if math.hypot(corners[i, 0] - start[i, 0], corners[i, 1] - start[i, 1]) < _FURTHEST_MOVE * math.sqrt(
            area
        ):
            asymmetry[i] = math.sqrt(2 * abs(sums[4, 4]) / (squares - total * total / count))
    return corners, asymmetry
