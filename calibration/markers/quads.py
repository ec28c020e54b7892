"""Finding dark quadrilaterals, and fitting each one's homography to its edges."""

import cv2
import numpy as np

from calibration.least_squares import grams, robust_weights
from calibration.markers.edges import EdgeTable, measure_edges
from calibration.markers.field import UNIT_CORNERS
from viewsphere.arrays import Array

_MIN_SIDE_PX = 6
_DARKER_BY = 6
_NO_LENS = np.array([1.0, 1.0] + [0.0] * 11)
_SQUARE = UNIT_CORNERS[:, :2].astype(np.float32)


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
        corners = cv2.approxPolyDP(hull, 0.03 * cv2.arcLength(hull, True), True)
        if len(corners) == 4 and area > 0.3 * cv2.contourArea(corners):
            quads.append(corners[:, 0])
    found = np.reshape(quads, (-1, 4, 2)).astype(float)
    return found[np.linalg.norm(found - np.roll(found, 1, 1), axis=2).min(1) >= _MIN_SIDE_PX]


def homographies(quads: Array) -> Array:
    """(n, 3, 3) from marker widths to pixels."""
    return np.reshape([cv2.getPerspectiveTransform(_SQUARE, q) for q in quads.astype(np.float32)], (-1, 3, 3))


def to_pixels(H: Array, points: Array) -> Array:
    """The same (m, 2) marker points through each of n homographies: (n, m, 2)."""
    mapped = points @ H[:, :, :2].transpose(0, 2, 1) + H[:, None, :, 2]
    return mapped[..., :2] / mapped[..., 2:]


def fit_to_edges(grey: Array, H: Array, table: EdgeTable, *, wide: bool) -> tuple[Array, Array]:
    """The homographies moved onto the edges, and the share of each marker's edges that was found."""
    seen, share = measure_edges(grey, _NO_LENS, H, table, wide=wide)
    points = np.column_stack([seen.lines[:, :2], np.ones(len(seen))])
    pixels, normals = seen.lines[:, 2:4], seen.lines[:, 4:6]
    mapped = np.einsum("nij,nj->ni", H[seen.marker], points)
    expected = mapped[:, :2] / mapped[:, 2:]
    # The step acts on the marker's side, H @ (I + step), where all eight entries have a like size.
    slope = np.column_stack([normals, -(normals * expected).sum(1)]) / mapped[:, 2:]
    by_entry = np.einsum("ni,nij->nj", slope, H[seen.marker])[:, :, None] * points[:, None]
    residuals = ((expected - pixels) * normals).sum(1)
    rows = np.column_stack([residuals, by_entry.reshape(-1, 9)[:, :8], -np.ones(len(seen))])
    # An outline cannot tell the edges' bias from the marker's size, so a wide search holds the bias at 0.
    stiffness = np.diag([30.0] * 8 + [1e6 if wide else 1.0])
    for sigma in (1.0, 0.3):
        gram = grams(rows, robust_weights(residuals, sigma), seen.marker, len(H))
        step = -np.linalg.solve(gram[:, 1:, 1:] + stiffness, gram[:, 1:, :1])[..., 0]
        residuals = rows[:, 0] + (rows[:, 1:] * step[seen.marker]).sum(1)
    step[:, 8] = 0
    return H @ (np.eye(3) + step.reshape(-1, 3, 3)), share
