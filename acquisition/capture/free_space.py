"""Tells from depth whether the parts moved between two rings, however far apart the rings are.

A camera that sees past a point shows that the space there is free. So a part has moved if one ring measures
a surface where the other sees free space. Glass, glints and mixed pixels give false surfaces, so a point
counts only if a second view of its own ring measures it too, and none sees past it.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from viewsphere.acquisition.capture.parts import TALLEST_PART, Picture
from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.transforms import apply, invert

_SPACING = 2.0
"""Millimetres between the points that are tried."""
_LEAST_REACH = 1.5
"""Millimetres to either side of a point that must be free too, since outlines in depth are ragged."""
_LEAST_MARGIN, _NOISE_FACTOR = 4.0, 3.0
"""A camera sees past a point by these millimetres, and by so many deviations of its error on the markers."""
_FEWEST_MARKERS = 4
_LARGEST_DEPTH_ERROR = 0.05
"""A marker whose depth is off by more than this share is hidden."""
_WITNESS_SHARE = 0.25
"""This share of the other ring's views must see past a point. The part itself hides it from many."""
_CELL, _NEIGHBOURHOOD = 5.0, 7
"""Points are counted in squares of so many cells of so many millimetres, which is about a small part."""
_LEAST_AREA = 150.0
"""A neighbourhood is judged if it has so many mm² of surface, in the mean over a ring's views."""
_PART_CELLS = 21
"""The place that a part has left and the one that it has entered lie within a square of so many cells."""
_SHARE_OF_A_SLIDE, _SHARE_OF_A_REMOVAL = 0.35, 0.9
"""The share of a neighbourhood that is vacated: in both rings by a slide, and in one by a removal.

Path-traced glass and steel that stand still reach 0.3 in both, and misregistered depth 0.7 in one.
"""


class _DepthView:
    """A depth image, corrected on the markers, with its points above the table."""

    def __init__(self, field: MarkerField, camera: CameraModel, picture: Picture, reach: float) -> None:
        self._camera, (depth, self._T) = camera, picture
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
        self.points = points[(points[:, 2] > self._margin) & (points[:, 2] < TALLEST_PART)]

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


def find_vacated(
    field: MarkerField,
    camera: CameraModel,
    before: Sequence[Picture],
    after: Sequence[Picture],
    tolerance: float,
) -> tuple[float, float] | None:
    """The x and y in the world of a surface that one ring has and the other sees past, if there is one.

    The pictures hold depth in millimetres. A slide of up to `tolerance` mm is let pass.
    """
    reach = max(tolerance, _LEAST_REACH)
    rings = [
        [view for picture in ring if (view := _DepthView(field, camera, picture, reach)).usable]
        for ring in (before, after)
    ]
    if min(map(len, rings)) < 2:
        return None
    corners = field.corners.reshape(-1, 3)
    edges = [np.arange(corners[:, axis].min(), corners[:, axis].max(), _CELL) for axis in (0, 1)]
    left, entered = _vacated_share(rings[0], rings[1], edges), _vacated_share(rings[1], rings[0], edges)
    slid = np.minimum(cv2.dilate(left, np.ones((_PART_CELLS,) * 2, np.uint8)), entered) / _SHARE_OF_A_SLIDE
    evidence = np.maximum(slid, np.maximum(left, entered) / _SHARE_OF_A_REMOVAL)
    if evidence.max() < 1:
        return None
    x, y = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(edges[0][x]), float(edges[1][y])


def _vacated_share(own: list[_DepthView], other: list[_DepthView], edges: list[Array]) -> Array:
    """For the neighbourhood of each cell, the share of `own`'s surface that `other` sees past."""
    points = np.vstack([view.points for view in own])
    points = points[np.sum([view.sees(points) for view in own], axis=0) > 1]
    points = points[~np.any([view.sees_past(points) for view in own], axis=0)]
    vacated = np.mean([view.sees_past(points) for view in other], axis=0) >= _WITNESS_SHARE
    gone, present = (
        cv2.boxFilter(
            np.histogram2d(some[:, 0], some[:, 1], edges)[0], -1, (_NEIGHBOURHOOD,) * 2, normalize=False
        )
        for some in (points[vacated], points)
    )
    return gone / np.maximum(present, _LEAST_AREA * len(own) / own[0].area_per_point)
