"""Drawing markers over an image."""

from collections.abc import Iterable

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection

_OUTLINE, _FIRST_CORNER, _LABEL = (0, 220, 90), (255, 60, 60), (255, 230, 0)
_SUBPIXEL_BITS = 4


def draw_detections(rgb: Array, detections: Iterable[Detection], *, labels: bool = True) -> Array:
    """A copy with each marker outlined and numbered, and a dot on its top left corner."""
    drawn = rgb.copy()
    width = max(1, round(max(rgb.shape) / 1000))
    for marker in detections:
        corners = np.round(marker.corners * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(drawn, [corners], True, _OUTLINE, width, cv2.LINE_AA, _SUBPIXEL_BITS)
        if labels:
            radius = 2 * width << _SUBPIXEL_BITS
            cv2.circle(drawn, corners[0].tolist(), radius, _FIRST_CORNER, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
            font, scale = cv2.FONT_HERSHEY_SIMPLEX, 0.42 * width
            (w, h), _ = cv2.getTextSize(str(marker.id), font, scale, width)
            x, y = (marker.corners.mean(0) + np.array([-w, h]) / 2).astype(int).tolist()
            cv2.rectangle(drawn, (x - 1, y + 2), (x + w + 1, y - h), (0, 0, 0), -1)
            cv2.putText(drawn, str(marker.id), (x, y), font, scale, _LABEL, width, cv2.LINE_AA)
    return drawn
