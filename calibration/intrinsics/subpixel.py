"""Places each corner where the picture round it is most nearly the same after a half turn on the board.

Blur, gamma and ink spread keep that symmetry, so they bias nothing. Perspective and the lens do not keep
it; they are taken out with a local warp through the neighbouring corners.
"""

import math

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from calibration.intrinsics.board import Board
from calibration.intrinsics.saddles import sample_with_slopes
from viewsphere.arrays import Array, kernel

_ARM = 0.3
"""How far each edge is followed, in squares."""
_WIDEST_BAND = 0.25
_MOST_SAMPLES = 24
_SMOOTHING_PX = 0.8
_SETTLED_PX = 0.01
_MAX_ASYMMETRY = 0.7
"""The RMS difference of opposite samples, as a share of the samples' standard deviation."""


def _local_warps(corners: Array, places: Array) -> Array:
    """(n, 5, 2): the pixel offsets per s, t, s², st and t², for steps (s, t) along the board."""
    nearest = np.argsort(cdist(places, places), axis=1, kind="stable")[:, :21]
    s, t = np.moveaxis(places[nearest] - places[:, None], -1, 0)
    terms = np.stack([s, t, s * s, s * t, t * t, s * s * t, s * t * t, s**3, t**3, 1 + 0 * s], axis=1)
    weighted = terms / (1 + s * s + t * t)[:, None] ** 2
    ridge = np.diag([1e-9] * 2 + [1e-4] * 3 + [1e-2] * 4 + [1e-9])
    gram = weighted @ terms.transpose(0, 2, 1) + ridge
    return np.ascontiguousarray(np.linalg.solve(gram, weighted @ corners[nearest])[:, :5])


def refine_corners(grey: Array, rough: Array, board: Board) -> Array:
    """NaN where `rough` is, and where the picture shows no corner."""
    seen = np.isfinite(rough[:, 0])
    corners, places = rough[seen], board.points[seen, :2] / board.square
    band = 0.4 * (1 - board.marker_size / board.square) if board.dictionary else _WIDEST_BAND
    warps = _local_warps(corners, places)
    margin = np.abs(warps[:, :2]).max() + 8
    left, top = np.maximum(corners.min(0) - margin, 0).astype(int)
    right, bottom = (corners.max(0) + margin).astype(int)
    smooth = cv2.GaussianBlur(grey[top:bottom, left:right].astype(np.float32), (7, 7), _SMOOTHING_PX)
    corners, asymmetry = _symmetric_points(smooth, corners - (left, top), warps, band)
    limit = _MAX_ASYMMETRY
    if board.dictionary:
        # Such a board may be partly covered, and can spare the corners that the cover touches.
        limit = min(limit, max(3 * float(np.median(asymmetry)), 0.1))
    refined = np.full_like(rough, np.nan)
    refined[seen] = np.where(asymmetry[:, None] < limit, corners + np.array([left, top]), np.nan)
    return refined


@kernel
def _symmetric_points(image: Array, start: Array, warps: Array, widest: float) -> tuple[Array, Array]:
    """Gauss-Newton on the corner and on a slope of the lighting, from bands along the four edges."""
    corners, asymmetry = start.copy(), np.full(len(start), np.inf)
    row, sums = np.empty(5), np.empty((5, 5))
    for i in range(len(start)):
        w = warps[i]
        area = abs(w[0, 0] * w[1, 1] - w[0, 1] * w[1, 0])
        for _ in range(25):
            sums[:] = 0
            count, total, squares = 0, 0.0, 0.0
            for edge in range(2):
                length = math.hypot(w[edge, 0], w[edge, 1])
                across_px = area / length
                band = min(widest, 0.03 + 3.5 / across_px)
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
        if math.hypot(corners[i, 0] - start[i, 0], corners[i, 1] - start[i, 1]) < 0.3 * math.sqrt(area):
            asymmetry[i] = math.sqrt(2 * abs(sums[4, 4]) / (squares - total * total / count))
    return corners, asymmetry
