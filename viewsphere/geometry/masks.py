"""Silhouettes of single instances, and how much of each is visible, by BOP's definition."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import NEAR_MM, render
from viewsphere.geometry.transforms import apply
from viewsphere.io.images import Size, size_of
from viewsphere.io.png import encode_png

VISIBILITY_TOLERANCE_MM = 15.0
"""A surface counts as visible up to this far behind the captured one."""
LEAST_VISIBLE = 0.1
"""Instances with a smaller visible fraction are not evaluated."""

Window = tuple[int, int, int, int]
"""A rectangle of pixels as left, top, right and bottom. The last two lie just outside it."""


@dataclass(frozen=True)
class Patch:
    """The values of an image inside a window; all else is zero. An instance covers few of the pixels."""

    left: int
    top: int
    values: Array

    @property
    def window(self) -> Window:
        """The window that the values cover."""
        return self.left, self.top, self.left + self.values.shape[1], self.top + self.values.shape[0]

    @property
    def count(self) -> int:
        """The number of values that are not zero."""
        return int(np.count_nonzero(self.values))

    def within(self, window: Window) -> Array:
        """Returns the values in another window, with zeros where the patch does not reach."""
        left, top, right, bottom = window
        values = np.zeros((bottom - top, right - left), self.values.dtype)
        x0, y0, x1, y1 = overlap(window, self.window)
        if x1 > x0 and y1 > y0:
            part = self.values[y0 - self.top : y1 - self.top, x0 - self.left : x1 - self.left]
            values[y0 - top : y1 - top, x0 - left : x1 - left] = part
        return values

    def cut(self, size: Size) -> "Patch":
        """Returns the part that lies in an image of this size."""
        window = overlap(self.window, (0, 0, *size))
        return Patch(window[0], window[1], self.within(window))

    def box(self) -> list[int]:
        """Returns x, y, width and height of a mask's true pixels, the last row and column included."""
        x, y, width, height = cv2.boundingRect(self.values.view(np.uint8))
        return [self.left + x, self.top + y, width, height]


def encode_mask(mask: Patch, size: Size) -> bytes:
    """Returns the PNG file of a boolean mask in an image of this size: 255 inside it, and 0 elsewhere."""
    return encode_png(Patch(mask.left, mask.top, mask.values * np.uint8(255)).within((0, 0, *size)))


def overlap(a: Window, b: Window) -> Window:
    """Returns the intersection of two windows, which may be empty."""
    left, top = min(max(a[0], b[0]), b[2]), min(max(a[1], b[1]), b[3])
    return left, top, max(left, min(a[2], b[2])), max(top, min(a[3], b[3]))


def enclosing(windows: Iterable[Window]) -> Window:
    """Returns the smallest window that holds all the given ones."""
    lefts, tops, rights, bottoms = zip(*(list(windows) or [(0, 0, 0, 0)]), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def projected_window(mesh: Mesh, T_camera_model: Array, K: Array, limit: Window) -> Window:
    """Returns a window, within `limit`, outside which the mesh cannot appear."""
    corners = apply(T_camera_model, list(product(*mesh.bounds.T.tolist())))
    if corners[:, 2].min() < NEAR_MM:
        return limit if corners[:, 2].max() >= NEAR_MM else (0, 0, 0, 0)
    pixels = project_pinhole(K, corners)
    (left, top), (right, bottom) = pixels.min(0), pixels.max(0)
    return overlap((int(left) - 1, int(top) - 1, int(right) + 2, int(bottom) + 2), limit)


def render_patch(mesh: Mesh, T_camera_model: Array, K: Array, limit: Window) -> Patch:
    """Renders the depth of one instance alone, in the part of `limit` where it can appear."""
    left, top, right, bottom = projected_window(mesh, T_camera_model, K, limit)
    drawn = render([(mesh, T_camera_model)], windowed(K, left, top), (right - left, bottom - top))
    return Patch(left, top, drawn.depth)


def render_together(placed: Sequence[tuple[Mesh, Array]], K: Array, size: Size) -> tuple[Patch, Array]:
    """Renders (mesh, T_camera_model) pairs in the window of the image where they can appear.

    Returns their depth, and for each of its pixels the index of the nearest mesh, or -1.
    """
    left, top, right, bottom = enclosing(projected_window(*pair, K, (0, 0, *size)) for pair in placed)
    drawn = render(placed, windowed(K, left, top), (right - left, bottom - top))
    return Patch(left, top, drawn.depth), drawn.instance


def ray_lengths(K: Array, window: Window) -> Array:
    """Returns each pixel's factor from depth to distance from the camera."""
    x = ((np.arange(window[0], window[2]) - K[0, 2]) / K[0, 0]).astype(np.float32)
    y = ((np.arange(window[1], window[3]) - K[1, 2]) / K[1, 1]).astype(np.float32)
    return np.sqrt((1 + x * x) + (y * y)[:, None])


def visible_part(drawn: Patch, captured: Array, K: Array, tolerance: float) -> Patch:
    """Returns the mask of the drawn surface that the `captured` depth does not hide, as BOP does.

    `drawn` lies within the image, and `tolerance` is in millimetres. A pixel without depth hides nothing.
    """
    seen = Patch(0, 0, captured).within(drawn.window)
    behind = (drawn.values - seen) * ray_lengths(K, drawn.window)
    return Patch(drawn.left, drawn.top, (drawn.values > 0) & ((behind <= tolerance) | (seen == 0)))


def as_toolkit_draws(K: Array) -> Array:
    """Shifts K by half a pixel, since bop_toolkit's OpenGL renderer samples right of and below the centre."""
    return windowed(K, 0.5, 0.5)


@dataclass(frozen=True)
class InstanceMasks:
    """The masks and counts of one instance, from which BOP's scene_gt_info.json is written."""

    whole: Patch
    """The silhouette, also where it leaves the image."""
    in_image: Patch
    """The part of the silhouette that lies in the image: BOP's `mask`."""
    visible: Patch
    """The part of that which nothing hides: BOP's `mask_visib`."""
    pixels_with_depth: int
    """The number of the silhouette's pixels that have captured depth: BOP's `px_count_valid`."""

    @property
    def visible_fraction(self) -> float:
        """The visible share of the whole silhouette: BOP's `visib_fract`."""
        return self.visible.count / max(1, self.whole.count)


def instance_masks(mesh: Mesh, T_camera_model: Array, K: Array, captured: Array) -> InstanceMasks:
    """Computes an instance's masks. `captured` is the depth image of the whole scene, in millimetres."""
    width, height = size = size_of(captured)
    whole = render_patch(mesh, T_camera_model, K, (-width, -height, 2 * width, 2 * height))
    drawn = whole.cut(size)
    return InstanceMasks(
        Patch(whole.left, whole.top, whole.values > 0),
        Patch(drawn.left, drawn.top, drawn.values > 0),
        visible_part(drawn, captured, K, VISIBILITY_TOLERANCE_MM),
        int(np.count_nonzero(Patch(0, 0, captured).within(drawn.window)[drawn.values > 0])),
    )
