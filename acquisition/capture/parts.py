"""Tells whether the parts still stand where an earlier picture from about the same place shows them."""

import math

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import apply, invert
from viewsphere.io.images import to_grey

_FINEST_CELL = 0.35
"""Millimetres per pixel of the top views."""
_MAX_CELLS = 1400
_POSE_ERROR_PX = 0.125
"""How far the error of a camera's pose may shift the picture."""
TALLEST_PART = 150.0
"""Millimetres above the table up to which parallax is allowed for."""
_MAX_LAYERS = 40
_LIGHTING_SCALE = 25.0
"""Millimetres. A change of brightness that is smoother than this is put down to the light."""
_LEAST_CHANGE, _NOISE_FACTOR = 5.0, 4.0
"""A grey level has changed if it differs by this much, and by so many deviations of the noise."""
_SPECK, _LEAST_AREA = 3.0, 40.0
"""In mm²: the smallest change that counts, and the least sum of them. A 50 mm part that slides 2 mm gives
500.
"""

Picture = tuple[Array, Array]
"""An image and its T_camera_world."""
_LEAST_SINE = 0.05
"""The sine of the lowest elevation that is allowed for, 3°."""
_GAIN_TOLERANCE = 0.02
"""The share by which a grey level may still differ once the lighting has been matched."""
_LEAST_BLUR_PX, _BLUR_PER_CELL = 0.8, 0.6
"""The Gaussian σ that keeps resampling from aliasing."""
_BLUR_REACH = 4
"""OpenCV cuts a Gaussian off at this many σ."""


def find_movement(
    field: MarkerField, camera: CameraModel, before: Picture, after: Picture, tolerance: float
) -> tuple[float, float] | None:
    """The x and y in the world of something that slid by more than `tolerance` mm, if anything did.

    Both pictures are laid on the table's plane. A place has changed when neither picture's grey level there
    is found in the other. One way is not enough: a camera that stands a little elsewhere sees round corners.
    """
    distance, height = float(np.linalg.norm(before[1][:3, 3])), abs(float(invert(before[1])[2, 3]))
    pixel = distance / camera.fx
    # Seen from low down, a pose's own error covers a long stretch of the table.
    tolerance = max(tolerance, _POSE_ERROR_PX * pixel / max(height / distance, _LEAST_SINE))
    top = _TopViewGrid(field, tolerance if pixel > 1.5 * tolerance else max(tolerance / 2, _FINEST_CELL))
    (old, old_seen), (new, new_seen) = (top.view(camera, *picture) for picture in (before, after))
    seen = old_seen & new_seen & top.on_table
    if not seen.any():
        return None
    new = _lit_like(new, old, seen, _LIGHTING_SCALE / top.cell)
    noise = sigma_from_mad((new - old)[seen][::16])
    margin = max(_LEAST_CHANGE, _NOISE_FACTOR * noise)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(round(tolerance / top.cell), 1) + 1,) * 2)
    parallaxes = top.parallaxes(before[1], after[1])
    appeared = _unexplained(new, old, parallaxes, disc, margin)
    vanished = _unexplained(old, new, top.parallaxes(after[1], before[1]), disc, margin)
    changed = (cv2.dilate(appeared, disc) & vanished | cv2.dilate(vanished, disc) & appeared) & seen
    _, _, statistics, centres = cv2.connectedComponentsWithStats(changed)
    areas = statistics[1:, cv2.CC_STAT_AREA] * top.cell**2
    # The further the camera has moved, the more slivers it sees that it did not see before.
    if areas[areas > _SPECK].sum() < _LEAST_AREA * min(1 + (len(parallaxes) - 1) / 4, 4):
        return None
    x, y = top.corner + centres[1 + areas.argmax()] * top.cell
    return float(x), float(y)


def rectified(grid: Array, cells: int, camera: CameraModel, picture: Picture) -> tuple[Array, Array]:
    """Grey levels on a square grid in the world, and where they were seen. `cells` is a multiple of 8.

    The rows of `grid` are the step to the next column, the step to the next row, and the first cell.
    """
    image, T_camera_world = picture
    x, y = np.meshgrid(*[np.arange(-4.5, cells + 8, 8)] * 2)
    points = apply(T_camera_world, np.dstack([x, y, np.ones_like(x)]) @ grid)
    coarse = np.where(points[..., 2:] > 1, camera.project(points), -1e4).astype(np.float32)
    pixels = cv2.resize(coarse, None, fx=8, fy=8)[8:-8, 8:-8]
    pixels_per_cell = camera.fx * np.linalg.norm(grid[0]) / np.linalg.norm(T_camera_world[:3, 3])
    blur = max(_LEAST_BLUR_PX, _BLUR_PER_CELL * pixels_per_cell)
    seen = cv2.inRange(pixels, (2, 2), (camera.width - 3, camera.height - 3)) > 0
    (left, top), (right, bottom) = _box_round(coarse.reshape(-1, 2), _BLUR_REACH * blur + 2, camera.size)
    grey = cv2.GaussianBlur(
        to_grey(image[top : bottom + 1, left : right + 1]).astype(np.float32), (0, 0), blur
    )
    pixels = cv2.subtract(pixels, (left, top, 0, 0))
    return cv2.remap(grey, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), seen


def _box_round(pixels: Array, margin: float, size: tuple[int, int]) -> list[list[int]]:
    """The first and the last column and row of an image that lie within `margin` of the pixels' box."""
    ends = [np.nanmin(pixels, 0) - margin, np.nanmax(pixels, 0) + margin]
    return np.clip(ends, 0, np.subtract(size, 1)).astype(int).tolist()


class _TopViewGrid:
    """A square grid on the table's top."""

    def __init__(self, field: MarkerField, cell: float) -> None:
        corners = field.corners.reshape(-1, 3)[:, :2]
        self.corner, side = corners.min(0), float(np.ptp(corners, axis=0).max())
        self.cell = max(cell, side / _MAX_CELLS)
        self._cells = 8 * math.ceil(side / self.cell / 8)
        outline = cv2.convexHull(((corners - self.corner) / self.cell).astype(np.int32))
        self.on_table = cv2.fillConvexPoly(np.zeros((self._cells,) * 2, np.uint8), outline, 1) > 0

    def view(self, camera: CameraModel, image: Array, T_camera_world: Array) -> tuple[Array, Array]:
        """The picture as seen from above, and where the camera saw it."""
        grid = np.array([[self.cell, 0, 0], [0, self.cell, 0], [*self.corner, 0]])
        return rectified(grid, self._cells, camera, (image, T_camera_world))

    def parallaxes(self, T_before: Array, T_after: Array) -> list[Array]:
        """For heights above the table, the affine maps from the later top view to the earlier one."""
        first, second = ((invert(T)[:3, 3] - [*self.corner, 0]) / self.cell for T in (T_before, T_after))

        def at(height: float) -> Array:
            near, far = 1 - height / second[2], 1 - height / first[2]
            offset = first[:2] + (second[:2] * (1 - near) - first[:2]) / far
            return np.column_stack([np.eye(2) * near / far, offset])

        # From low down, a ray has left the table long before it is as high as a part.
        away = float(np.linalg.norm(first[:2] - self._cells / 2))
        share = min(0.6, 0.7 * self._cells / (away + self._cells / 2))
        top = min(TALLEST_PART / self.cell, share * min(first[2], second[2]))
        extremes = np.array([[0, 0, 1], [self._cells, self._cells, 1]])
        largest = np.abs(extremes @ at(top).T - extremes[:, :2]).max()
        return [at(height) for height in np.linspace(0, top, min(int(largest / 2) + 2, _MAX_LAYERS))[1:]]


def _unexplained(image: Array, other: Array, parallaxes: list[Array], disc: Array, margin: float) -> Array:
    """1 where `image` is brighter or darker than all of `other` that could show the same point."""
    low, high = darkest, brightest = cv2.erode(other, disc), cv2.dilate(other, disc)
    options = {"flags": cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REPLICATE}
    for shift in parallaxes:
        low = cv2.min(low, cv2.warpAffine(darkest, shift, image.shape, **options))
        high = cv2.max(high, cv2.warpAffine(brightest, shift, image.shape, **options))
    return (cv2.max(low - image, image - high) > margin + _GAIN_TOLERANCE * image).astype(np.uint8)


def _lit_like(image: Array, model: Array, seen: Array, scale: float) -> Array:
    """`image` under the light of `model`: first its exposure is matched, then daylight and soft shadows."""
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
