"""Tells whether the parts still stand where an earlier picture from about the same place shows them."""

import math

import cv2
import numpy as np

from calibration.markers.field import MarkerField
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, invert
from viewsphere.images import to_grey

_CELL = 0.35
"""Millimetres per pixel of the top views."""
_MAX_CELLS = 1400
_TALLEST_PART = 150.0
_MAX_LAYERS = 40
_LIGHTING_SCALE = 25.0
_LEAST_CHANGE, _NOISE_FACTOR = 5.0, 6.0
_LEAST_AREA = 12.0
"""Square millimetres."""

Picture = tuple[Array, Array]
"""An image and its T_camera_world."""


def find_movement(
    field: MarkerField, camera: CameraModel, before: Picture, after: Picture, tolerance: float
) -> tuple[float, float] | None:
    """The x and y in the world of something that slid by more than `tolerance` mm, if anything did.

    Both pictures are laid on the table's plane. A pixel has changed when no pixel of the earlier picture that
    could show the same point, at any height and give or take `tolerance`, is as bright or as dark.
    """
    plane = _Plane(field)
    (old, old_seen), (new, new_seen) = (plane.top_view(camera, *picture) for picture in (before, after))
    seen = old_seen & new_seen
    if not seen.any():
        return None
    new = _lit_like(new, old, seen, _LIGHTING_SCALE / plane.cell)
    noise = 1.48 * float(np.median(np.abs(cv2.Laplacian(old, -1))[seen])) / 2
    darkest, brightest = _range_within(old, tolerance / plane.cell)
    low, high, inside = darkest, brightest, old_seen.astype(np.uint8)
    for shift in plane.parallaxes(before[1], after[1]):
        options = {"dsize": old.shape, "flags": cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP}
        low = np.minimum(low, cv2.warpAffine(darkest, shift, **options))
        high = np.maximum(high, cv2.warpAffine(brightest, shift, **options))
        seen &= cv2.warpAffine(inside, shift, **options) > 0
    margin = max(_LEAST_CHANGE, _NOISE_FACTOR * noise) + 0.06 * (high - low) + 0.02 * new
    changed = (np.maximum(low - new, new - high) > margin) & seen & plane.on_table
    count, _, statistics, centres = cv2.connectedComponentsWithStats(changed.astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA] * plane.cell**2
    if count == 1 or areas[areas > _LEAST_AREA / 4].sum() < _LEAST_AREA:
        return None
    x, y = plane.corner + centres[1 + areas.argmax()] * plane.cell
    return float(x), float(y)


class _Plane:
    """A square grid on the table's top."""

    def __init__(self, field: MarkerField) -> None:
        corners = field.corners.reshape(-1, 3)[:, :2]
        self.corner, side = corners.min(0), float(np.ptp(corners, axis=0).max())
        self.cell = max(_CELL, side / _MAX_CELLS)
        self._cells = 8 * math.ceil(side / self.cell / 8)
        outline = cv2.convexHull(((corners - self.corner) / self.cell).astype(np.int32))
        self.on_table = cv2.fillConvexPoly(np.zeros((self._cells,) * 2, np.uint8), outline, 1) > 0

    def top_view(self, camera: CameraModel, image: Array, T_camera_world: Array) -> tuple[Array, Array]:
        """The picture on the grid, and where the camera saw it."""
        steps = np.arange(-4.5, self._cells + 8, 8) * self.cell
        x, y = np.meshgrid(self.corner[0] + steps, self.corner[1] + steps)
        points = apply(T_camera_world, np.dstack([x, y, 0 * x]))
        coarse = np.where(points[..., 2:] > 1, camera.project(points), -1e4).astype(np.float32)
        pixels = cv2.resize(coarse, None, fx=8, fy=8)[8:-8, 8:-8]
        pixels_per_cell = camera.fx * self.cell / np.linalg.norm(T_camera_world[:3, 3])
        grey = cv2.GaussianBlur(to_grey(image).astype(np.float32), (0, 0), max(0.8, 0.6 * pixels_per_cell))
        seen = cv2.inRange(pixels, (2, 2), (camera.width - 3, camera.height - 3)) > 0
        return cv2.remap(grey, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), seen

    def parallaxes(self, T_before: Array, T_after: Array) -> list[Array]:
        """For heights above the table, the affine maps from the later top view to the earlier one."""
        first, second = ((invert(T)[:3, 3] - [*self.corner, 0]) / self.cell for T in (T_before, T_after))

        def at(height: float) -> Array:
            near, far = 1 - height / second[2], 1 - height / first[2]
            offset = first[:2] + (second[:2] * (1 - near) - first[:2]) / far
            return np.column_stack([np.eye(2) * near / far, offset])

        top = min(_TALLEST_PART / self.cell, 0.6 * first[2], 0.6 * second[2])
        extremes = np.array([[0, 0, 1], [self._cells, self._cells, 1]])
        largest = np.abs(extremes @ at(top).T - extremes[:, :2]).max()
        return [at(height) for height in np.linspace(0, top, min(int(largest / 2) + 2, _MAX_LAYERS))[1:]]


def _range_within(image: Array, radius: float) -> tuple[Array, Array]:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(round(radius), 1) + 1,) * 2)
    return cv2.erode(image, disc), cv2.dilate(image, disc)


def _lit_like(image: Array, model: Array, seen: Array, scale: float) -> Array:
    """Takes out a change of exposure, and then of daylight or a soft shadow."""
    sample = (slice(None, None, 4),) * 2
    levels = [np.percentile(i[sample][seen[sample]], np.linspace(1, 99, 9)) for i in (image, model)]
    line = np.polyfit(levels[0], levels[1], 1)
    image = image * np.float32(line[0]) + np.float32(line[1])
    small = [
        cv2.GaussianBlur(
            cv2.resize(i, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA), (0, 0), scale / 8
        )
        for i in (image, model)
    ]
    return image * cv2.resize((small[1] + 1) / np.maximum(small[0] + 1, 1), image.shape)
