"""Finding dark quadrilaterals, and fitting each one's homography to its edges."""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import grams, robust_weights
from viewsphere.calibration.markers.edges import EdgeTable, measure_edges
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.jit import kernel

_MIN_SIDE_PX = 6
_DARKER_BY = 6
"""Grey levels below the local mean, which keeps noise on plain paper from counting as ink."""
_NO_LENS = np.array([1.0, 1.0] + [0.0] * 11)
"""A `CameraModel.packed` that only divides by z, so that a homography can stand for a marker's plane."""
_SQUARE = UNIT_CORNERS[:, :2].astype(np.float32)
_POLYGON_TOLERANCE = 0.03
"""Douglas and Peucker's ε, as a share of the perimeter."""
_LEAST_FILL = 0.3
"""The share of its quad that a contour must enclose. A broken border encloses only its own ink."""
_STEP_PRECISION, _BIAS_PRECISION, _HELD_PRECISION = 30.0, 1.0, 1e6
"""Inverse prior variances: a step of 0.18 marker widths, a bias of one pixel, and no bias at all."""
_SIGMAS_PX = (1.0, 0.3)
"""For the two rounds of reweighting: first the start's error, then that of a measured edge."""


def find_quads(grey: Array, window: int) -> Array:
    """(n, 4, 2) clockwise corners of the regions that are darker than their surroundings."""
    dark = cv2.adaptiveThreshold(
        grey, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, window, _DARKER_BY
    )
    quads = []
    for contour in cv2.findContours(dark, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        # Outer contours have a negative area; holes, a positive one.
        if len(contour) < 6 * _MIN_SIDE_PX or (area := -cv2.contourArea(contour, True)) < 3 * _MIN_SIDE_PX**2:
            continue
        # The hull closes the gaps that glare or blur open in a thin border.
        hull = cv2.convexHull(contour)
        corners = cv2.approxPolyDP(hull, _POLYGON_TOLERANCE * cv2.arcLength(hull, True), True)
        if len(corners) == 4 and area > _LEAST_FILL * cv2.contourArea(corners):
            quads.append(corners[:, 0])
    found = np.reshape(quads, (-1, 4, 2)).astype(float)
    return found[shortest_sides(found) >= _MIN_SIDE_PX]


def shortest_sides(quads: Array) -> Array:
    return np.linalg.norm(quads - np.roll(quads, 1, 1), axis=2).min(1)


def homographies(quads: Array) -> Array:
    """For each quad, the 3×3 homography from marker widths to pixels."""
    return np.reshape([cv2.getPerspectiveTransform(_SQUARE, q) for q in quads.astype(np.float32)], (-1, 3, 3))


def to_pixels(H: Array, points: Array) -> Array:
    """The same (m, 2) marker points through each of n homographies: (n, m, 2)."""
    mapped = points @ H[:, :, :2].transpose(0, 2, 1) + H[:, None, :, 2]
    return mapped[..., :2] / mapped[..., 2:]


def fit_to_edges(grey: Array, H: Array, table: EdgeTable, *, wide: bool) -> tuple[Array, Array]:
    """The homographies moved onto the edges, and the share of each marker's edges that was found.

    This is one Gauss-Newton step for each marker, under a Cauchy loss. The unknowns are eight entries of the
    homography and the edges' common bias. A residual is an edge point's distance from its measured line, in
    pixels. Gaussian priors hold the step and the bias near zero.
    """
    seen, share = measure_edges(grey, _NO_LENS, H, table, wide=wide)
    rows = _homography_rows(seen.marker, seen.lines, H)
    residuals = rows[:, 0]
    # An outline cannot tell the edges' bias from the marker's size, so a wide search holds the bias at 0.
    prior_precision = np.diag([_STEP_PRECISION] * 8 + [_HELD_PRECISION if wide else _BIAS_PRECISION])
    for sigma in _SIGMAS_PX:
        gram = grams(rows, robust_weights(residuals, sigma), seen.marker, len(H))
        step = -np.linalg.solve(gram[:, 1:, 1:] + prior_precision, gram[:, 1:, :1])[..., 0]
        residuals = rows[:, 0] + np.einsum("ij,ij->i", rows[:, 1:], step[seen.marker])
    step[:, 8] = 0
    return H @ (np.eye(3) + step.reshape(-1, 3, 3)), share


@kernel
def _homography_rows(marker: Array, lines: Array, H: Array) -> Array:
    """Each edge's residual and its nine derivatives.

    The step acts on the marker's side, H @ (I + step), where all eight entries have a like size.
    """
    rows = np.empty((len(marker), 10))
    for i in range(len(marker)):
        M, x, y, nu, nv = H[marker[i]], lines[i, 0], lines[i, 1], lines[i, 4], lines[i, 5]
        w = M[2, 0] * x + M[2, 1] * y + M[2, 2]
        along = (nu * (M[0, 0] * x + M[0, 1] * y + M[0, 2]) + nv * (M[1, 0] * x + M[1, 1] * y + M[1, 2])) / w
        rows[i, 0] = along - nu * lines[i, 2] - nv * lines[i, 3]
        for k in range(3):
            slope = (nu * M[0, k] + nv * M[1, k] - along * M[2, k]) / w
            rows[i, 3 * k + 1], rows[i, 3 * k + 2], rows[i, 3 * k + 3] = slope * x, slope * y, slope
        rows[i, 9] = -1.0  # the edges' bias takes the place of the ninth entry
    return rows
