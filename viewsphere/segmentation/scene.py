"""A frame made ready for segmenting: at about a Kinect's resolution, with its table found."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.organised import estimate_normals, grow_labels
from viewsphere.io.point_clouds import Cloud, pinhole_fit
from viewsphere.segmentation.table import TableSurface, find_table

_WORKING_FOCAL_PX = 550
"""A Kinect's focal length, for which all sizes in pixels are meant."""
_LEAST_WORKING_SIDE = 240
"""Pixels. A long lens on a small image is not subsampled below this."""
_MAX_REPROJECTION_ERROR = 0.03
"""As a share of the image's size. Lens distortion stays below it, and a moved cloud does not."""
_MARGIN_PX = 8
"""Kept round the objects, so that their borders with the table lie inside the window."""
_NORMAL_RADIUS_PX = 3
_BACKGROUND = 1 << 16
"""A label that is not 0 while labels grow, and becomes 0 as uint16."""


@dataclass(frozen=True, eq=False)
class TabletopScene:
    """The `given` cloud, the subsampled `cloud` with its `focal` length in pixels, and its table."""

    given: Cloud
    step: int
    """Every `step`-th pixel is used, so that sizes in pixels mean the same for any camera."""
    cloud: Cloud
    focal: float
    table: TableSurface

    @classmethod
    def of(cls, given: Cloud) -> Self:
        focal, miss = pinhole_fit(given.points)
        if focal == 0:
            raise FitError("no table was found: the frame has almost no depth.")
        if miss > _MAX_REPROJECTION_ERROR * max(given.size):
            raise FitError(
                "the points do not lie on the rays of their pixels."
                " Save the cloud in the camera's frame, or state the camera's pose as its VIEWPOINT."
            )
        step = int(
            np.clip(round(focal / _WORKING_FOCAL_PX), 1, max(min(given.size) // _LEAST_WORKING_SIDE, 1))
        )
        cloud = Cloud(given.points[::step, ::step], None if given.rgb is None else given.rgb[::step, ::step])
        return cls(given, step, cloud, focal / step, find_table(cloud))

    @cached_property
    def window(self) -> tuple[slice, slice]:
        """The part of the image that holds the objects. The arrays below are cut to it."""
        left, top, width, height = cv2.boundingRect(self.table.objects.view(np.uint8))
        return slice(max(top - _MARGIN_PX, 0), top + height + _MARGIN_PX), slice(
            max(left - _MARGIN_PX, 0), left + width + _MARGIN_PX
        )

    @cached_property
    def points(self) -> Array:
        return np.ascontiguousarray(self.cloud.points[self.window])

    @cached_property
    def objects(self) -> Array:
        """The mask of what stands on the table."""
        return np.ascontiguousarray(self.table.objects[self.window])

    @cached_property
    def heights(self) -> Array:
        """Millimetres over the table."""
        return np.ascontiguousarray(self.table.height[self.window])

    @cached_property
    def normals(self) -> Array:
        return estimate_normals(self.points, self.objects, _NORMAL_RADIUS_PX)

    def cut(self, image: Array) -> Array:
        """An image of the given frame's size, as it lines up with `points`."""
        return image[:: self.step, :: self.step][self.window]

    def label_image(self, labels: Array) -> Array:
        """Labels that line up with `points` as a uint16 image of the given frame, largest object first."""
        sizes = np.bincount(labels.ravel())
        numbers = np.zeros(len(sizes), np.int32)
        numbers[1 + np.argsort(-sizes[1:], kind="stable")] = np.arange(1, len(sizes))
        numbers[numbers >= _BACKGROUND - 1] = 0
        image = np.zeros(self.given.depth.shape, np.int32)
        self.cut(image)[:] = numbers.take(labels)
        if self.step > 1:
            # The background grows too, so that the skipped pixels are shared out by depth.
            sampled = image[:: self.step, :: self.step]
            sampled[(sampled == 0) & (self.cloud.depth > 0)] = _BACKGROUND
            image = grow_labels(self.given.points, image, self.given.depth > 0, self.step)
        return image.astype(np.uint16)
