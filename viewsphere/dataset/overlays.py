"""Pictures that show poses over their image."""

from collections.abc import Iterable, Mapping

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.checking.agreement import depth_difference
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import Window, render_patch
from viewsphere.geometry.mesh import Mesh

Colour = tuple[int, int, int]
GREEN, MAGENTA = (40, 230, 70), (255, 50, 220)
DIFFERENCE_RANGE_MM = 10.0
"""A difference in depth of this size gets the full blue or red."""
_STEP_MM = 4.0
"""A larger step in depth between neighbouring pixels is drawn as an occluding contour."""
_CLOSE_UP_MARGIN, _NARROWEST_CLOSE_UP_PX = 1.2, 16
"""A close-up is so many times as wide as its subject, and shows at least so many pixels across."""
_BLUR_FROM_SHRINKING = 1.5
"""An image that shrinks by more than this factor is blurred first, against aliasing."""


def draw_outlines(rgb: Array, K: Array, placed: Iterable[tuple[Mesh, Array, Colour]]) -> Array:
    """Draws the contours of each (mesh, T_camera_model, colour) on a copy of `rgb`, hidden or not."""
    picture = rgb.copy()
    ring = np.ones((3, 3), np.uint8)
    for mesh, T_camera_model, colour in placed:
        patch = render_patch(mesh, T_camera_model, K, (0, 0, rgb.shape[1], rgb.shape[0]))
        if patch.values.size:
            left, top, right, bottom = patch.window
            depth = np.where(patch.values > 0, patch.values, np.float32(1e9))
            picture[top:bottom, left:right][cv2.dilate(depth, ring) - depth > _STEP_MM] = colour
    return picture


def close_up(image: Array, K: Array, window: Window, width: int = 480) -> tuple[Array, Array]:
    """Crops the window with a margin, at 4:3 and `width` pixels. Returns that picture and its K."""
    left, top, right, bottom = window
    across = _CLOSE_UP_MARGIN * max(right - left, (bottom - top) * 4 / 3, _NARROWEST_CLOSE_UP_PX)
    zoom = windowed(
        np.eye(3), (left + right - across) / 2, (top + bottom - across * 0.75) / 2, width / across
    )
    smooth = cv2.blur(image, (round(across / width),) * 2) if across > _BLUR_FROM_SHRINKING * width else image
    return cv2.warpAffine(smooth, zoom[:2], (width, width * 3 // 4)), zoom @ K


def draw_difference(view: PosedView, rgb: Array, captured: Array, models: Mapping[int, Mesh]) -> Array:
    """Draws captured minus rendered depth on the darkened image: blue is nearer, and red farther."""
    difference, instance = depth_difference(view, captured, models)
    left, top, right, bottom = difference.window
    share = difference.values[instance >= 0] / DIFFERENCE_RANGE_MM
    ramps = ([30, 255, 220], [80, 255, 30], [220, 255, 30])
    picture = rgb // 3
    picture[top:bottom, left:right][instance >= 0] = np.column_stack(
        [np.interp(share, [-1, 0, 1], r) for r in ramps]
    )
    return picture
