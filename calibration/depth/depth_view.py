"""Where one depth image, before any calibration, sees surfaces and free space over a marker field."""

import math
from functools import lru_cache

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import apply, invert

_SPACING = 2.0
"""Millimetres between the points that are tried."""
_LEAST_MARGIN, _NOISE_FACTOR = 4.0, 3.0
"""A camera sees past a point by these millimetres, and by so many deviations of its error on the markers."""
_FEWEST_MARKERS = 4
_LARGEST_DEPTH_ERROR = 0.05
"""A marker whose depth is off by more than this share is hidden."""


class DepthView:
    """A depth image, corrected on the markers, with its points above the table.

    It is `usable` if depth shows enough markers. Space is free only if `reach` millimetres round it are too.
    """

    def __init__(
        self, field: MarkerField, camera: CameraModel, depth: Array, T_camera_world: Array, reach: float
    ) -> None:
        self._camera, self._T = camera, T_camera_world
        self.eye = invert(T_camera_world)[:3, 3]
        centres = field.corners.mean(1)
        measured, true = self._at(depth, centres)
        seen = np.abs(measured / true - 1) < _LARGEST_DEPTH_ERROR
        self.usable = seen.sum() >= _FEWEST_MARKERS
        if not self.usable:
            return
        slope, offset, noise = _fit_line(measured[seen], true[seen])
        self._margin = max(_LEAST_MARGIN, _NOISE_FACTOR * noise)
        self._depth = np.where(depth > 0, depth * np.float32(slope) + np.float32(offset), np.float32(0))
        pixel = float(np.median(true[seen])) / camera.fx
        size = 2 * math.ceil(reach / pixel) + 1
        self._nearest = cv2.erode(self._depth, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)))
        step = max(round(_SPACING / pixel), 1)
        self.area_per_point = (step * pixel) ** 2
        sampled = depth[::step, ::step] > 0
        points = _rays(camera, step)[sampled] * self._depth[::step, ::step][sampled][:, None]
        points = apply(invert(self._T), points)
        self.points = points[points[:, 2] > self._margin]

    def sees(self, points: Array) -> Array:
        measured, true = self._at(self._depth, points)
        return np.abs(measured - true) < self._margin

    def sees_past(self, points: Array) -> Array:
        measured, true = self._at(self._nearest, points)
        return measured > true + self._margin

    def _at(self, depth: Array, points: Array) -> tuple[Array, Array]:
        """The depth at the pixels of points in the world, and their own, which is infinite if unseen."""
        points = apply(self._T, points)
        pixels = np.rint(self._camera.project(points))
        inside = ((pixels >= 0) & (pixels < self._camera.size)).all(1) & (points[:, 2] > 0)
        columns, rows = pixels[inside].astype(int).T
        measured = np.zeros(len(points))
        measured[inside] = depth[rows, columns]
        return measured, np.where(inside, points[:, 2], np.inf)


@lru_cache(maxsize=4)
def _rays(camera: CameraModel, step: int) -> Array:
    """The rays of one in `step` rows and columns. The views of a ring share them."""
    return camera.rays(np.dstack(np.meshgrid(*(np.arange(0, side, step) for side in camera.size))))


def _fit_line(measured: Array, true: Array) -> tuple[float, float, float]:
    """The slope and offset that correct depth, by Theil and Sen's medians, and the deviation that is left."""
    across, up = (values[:, None] - values for values in (measured, true))
    apart = across > _LARGEST_DEPTH_ERROR * np.median(true)
    slope = float(np.median(up[apart] / across[apart])) if apart.any() else 1.0
    offset = float(np.median(true - slope * measured))
    return slope, offset, sigma_from_mad(true - slope * measured - offset)
