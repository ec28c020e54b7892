"""One closed polygon for a mask that may have holes and several pieces."""

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array

_SPECK_PX = 9
"""A piece or a hole whose outline encloses less area than this is the depth's noise."""


def outline_polygon(mask: Array) -> Array:
    """Returns the (n, 2) columns and rows of a polygon through the centres of the mask's outermost pixels.

    Each hole and each further piece is joined by a bridge that is walked there and back, and so has no area.
    Filled together with its edges, as by `cv2.fillPoly`, the polygon gives the mask and the bridges. It is
    empty if the mask has nothing but specks.
    """
    if not mask.any():
        return np.zeros((0, 2), int)
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    rings = [ring[:, 0] for ring in contours if _enclosed_pixels(ring) >= _SPECK_PX]
    if not rings:
        return np.zeros((0, 2), int)
    polygon = rings.pop(int(np.argmax([len(ring) for ring in rings])))
    while rings:
        # The nearest ring comes first, so that bridges are short and cross no other ring.
        distances, nearest = scipy.spatial.KDTree(polygon).query(np.vstack(rings))
        starts = np.cumsum([0, *map(len, rings)])
        closest = int(np.argmin(distances))
        index = int(np.searchsorted(starts, closest, side="right")) - 1
        ring, at = np.roll(rings.pop(index), starts[index] - closest, axis=0), nearest[closest]
        polygon = np.vstack([polygon[: at + 1], ring, ring[:1], polygon[at:]])
    steps = np.roll(polygon, -1, axis=0) - polygon
    corners = polygon[(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
    # A straight line of pixels has only two corners, which readers would take for a box.
    return corners if len(corners) > 2 else np.vstack([corners, corners[:1]])


def _enclosed_pixels(ring: Array) -> float:
    """Counts the pixels on and inside a ring by Pick's theorem, since a thin edge has no area."""
    return cv2.contourArea(ring) + len(ring) / 2 + 1
