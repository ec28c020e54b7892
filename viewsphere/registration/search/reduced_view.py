"""One view as the search sees it: reduced in size, with normals and edges, and with its background marked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import back_project, project_pinhole, windowed
from viewsphere.geometry.organised import dot, estimate_normals
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.registration.search.colours import opponent_colours
from viewsphere.registration.search.edge_maps import edge_map

_PIXELS_ACROSS, _EDGE_PIXELS_ACROSS = 40, 100
"""How many pixels are kept across the smallest model: of depth and colour, and of edges."""
_PLANES, _LEAST_PLANE_PIXELS = 4, 1500
"""At most this many planes are taken out by RANSAC, each while this many pixels are left."""
_USUAL_FOCAL_PX = 600
"""The focal length of a usual depth camera. Coarser pixels have larger steps in depth between them."""
_FLATNESS = 0.008
"""How far the depth of a plane deviates from it on any sensor in use, as a share of the distance."""
_IN_MEDIANS = 8.0
"""On a given sensor it deviates by this many median residuals. Waves and warp make the tails long."""
_NARROWEST_BAND = 0.4
"""However sharp the sensor, the band round a plane keeps this share of the widest."""
_RANSAC_POINTS = 5000
"""A plane is fitted to about this many points."""
_LEAST_SIDE_PX = 16
"""An image is never reduced to much less than this many pixels along its shorter side."""
_WORTH_RESIZING = 1.2
"""The colour image is resized only if it is this many times larger than the edges need."""
_STRIDE_ROUNDING = 0.6
"""This rounds the stride, slightly in favour of the smaller image."""
_FACING_COSINE = 0.8
"""A pixel near a plane belongs to it if their normals agree within 37°."""
_WIDE_PLANE, _PLANE_MARGIN_PX = 1.3, 4
"""A flat stretch is background from this many of the largest diameter on, with a margin round it."""
_SMOOTH_NORMALS = 0.97
"""A surface is smooth where its mean normal has this squared length: the normals scatter by 10°."""
_WIDE_CURVE, _CURVE_MARGIN_PX = 2, 3
"""A curved stretch is background from this many of the largest diameter on, with a margin round it."""
_GRAZING_COSINE = 0.2
"""A pixel's area is computed as if it were seen at 78° at most."""


@dataclass(frozen=True, eq=False)
class ReducedView:
    """An RGB-D image at the resolution that the smallest model needs."""

    K: Array
    points: Array
    """The point of each pixel in the camera's frame, in millimetres, or zero where there is no depth."""
    normals: Array
    """The unit normal of each pixel, towards the camera, or zero where there is no depth."""
    rgb: Array
    sharp_K: Array
    sharp_rgb: Array
    """The larger image in which edges are found. `sharp_K` is its camera matrix."""

    @classmethod
    def of(cls, rgb: Array, depth: Array | None, K: Array, smallest_mm: float, distance: float = 0) -> Self:
        """Reduces an image for models of `smallest_mm` at `distance`, by default the median depth."""
        depth = np.zeros(rgb.shape[:2], np.float32) if depth is None else depth
        if not distance:
            distance = np.median(seen) if len(seen := depth[::4, ::4][depth[::4, ::4] > 0]) else np.inf
        across = min(smallest_mm * K[0, 0] / distance, _PIXELS_ACROSS * min(depth.shape) / _LEAST_SIDE_PX)
        sharp_K, sharp_rgb = K, rgb
        if across > _WORTH_RESIZING * _EDGE_PIXELS_ACROSS:
            scale = _EDGE_PIXELS_ACROSS / across
            sharp_K = windowed(K, 0, 0, scale)
            sharp_rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        if (stride := max(1, int(across / _PIXELS_ACROSS + _STRIDE_ROUNDING))) > 1:
            depth = cv2.medianBlur(depth, 3)[::stride, ::stride]
            rgb = np.ascontiguousarray(cv2.blur(rgb, (stride | 1,) * 2)[::stride, ::stride])
        K = np.diag([1 / stride, 1 / stride, 1]) @ K
        points = back_project(K, depth)
        return cls(
            K,
            points,
            estimate_normals(points, depth > 0, 2, max(_USUAL_FOCAL_PX / K[0, 0], 1.0)),
            rgb,
            sharp_K,
            sharp_rgb,
        )

    @cached_property
    def valid(self) -> Array:
        """The mask of the pixels that have depth."""
        return self.points[..., 2] > 0

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height in pixels."""
        return self.points.shape[1], self.points.shape[0]

    def edges(self) -> Array:
        """Computes the `edge_map` of the larger image."""
        return edge_map(self.sharp_rgb)

    def colours(self) -> Array:
        """Computes the opponent colours of the reduced image."""
        return opponent_colours(self.rgb)

    def pixels(self, points: Array) -> Array:
        """Projects (..., 3) points to indices into the flattened image, clamped to its border."""
        width, height = self.size
        u, v = np.moveaxis(np.nan_to_num(project_pinhole(self.K, points)) + 0.5, -1, 0)
        return v.clip(0, height - 1).astype(int) * width + u.clip(0, width - 1).astype(int)

    def surface(self, pixels: Array) -> tuple[Array, Array]:
        """Returns the points and the normals at indices into the flattened image."""
        return self.points.reshape(-1, 3).take(pixels, 0), self.normals.reshape(-1, 3).take(pixels, 0)

    def cloud(self, mask: Array) -> OrientedPoints:
        """Returns the oriented points of the pixels in a mask that have depth."""
        return OrientedPoints(
            *(each.astype(float) for each in self.surface(np.flatnonzero(mask & self.valid)))
        )

    def background(self, largest_mm: float) -> tuple[Array, list[Array]]:
        """Returns the mask of smooth stretches that are wider than any object, and the largest planes."""
        background, untried = np.zeros_like(self.valid), self.valid.copy()
        tolerance, planes = _FLATNESS * self.points[..., 2], []
        for _ in range(_PLANES):
            if len(pixels_left := np.flatnonzero(untried)) < _LEAST_PLANE_PIXELS:
                break
            points, normals = self.surface(pixels_left[:: len(pixels_left) // _RANSAC_POINTS + 1])
            plane, inliers = dominant_plane(points, normals, _FLATNESS * points[:, 2])
            heights = np.abs(points[inliers] @ plane[:3] + plane[3]) / points[inliers, 2]
            # A sharp sensor shows the feet of things, which a wide band would take for the table.
            share = (
                np.clip(_IN_MEDIANS * np.median(heights) / _FLATNESS, _NARROWEST_BAND, 1)
                if len(heights)
                else 1
            )
            normal, offset = plane[:3].astype(np.float32), np.float32(plane[3])
            near = untried & (
                np.abs(self._along(self.points, normal) + offset) < np.float32(share) * tolerance
            )
            untried &= ~near
            planes.append(plane)
            facing = near & (self._along(self.normals, normal) > _FACING_COSINE)
            background |= near & self._wide_parts(
                facing, _WIDE_PLANE * largest_mm, largest_mm**2, _PLANE_MARGIN_PX
            )
        # Curved stretches could also be several objects that lie flush, so they must be wider still.
        mean_normals = cv2.blur(self.normals, (5, 5))
        smooth = (
            (dot(mean_normals, mean_normals) > _SMOOTH_NORMALS) & (self.steps < 2 * tolerance) & ~background
        )
        background |= self._wide_parts(smooth, _WIDE_CURVE * largest_mm, 0.0, _CURVE_MARGIN_PX)
        return background & self.valid, planes

    @staticmethod
    def _along(vectors: Array, direction: Array) -> Array:
        return cv2.transform(vectors, direction[None]).reshape(vectors.shape[:2])

    @property
    def steps(self) -> Array:
        """The range of depth round each pixel."""
        return cv2.morphologyEx(np.ascontiguousarray(self.points[..., 2]), cv2.MORPH_GRADIENT, None)

    def _wide_parts(self, mask: Array, width_mm: float, area_mm2: float, margin: int) -> Array:
        """Returns the mask's connected components above a width and an area, dilated by `margin` pixels."""
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(cv2.erode(mask.view(np.uint8), None))
        wide, every = np.zeros(count, np.uint8), 7
        sampled = np.ascontiguousarray(pieces.ravel()[::every])
        for piece in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] > _PIXELS_ACROSS**2 / 2) + 1:
            points, normals = self.surface(every * np.flatnonzero(sampled == piece))
            if len(points):
                slants = np.abs(dot(points, normals)).clip(_GRAZING_COSINE * points[:, 2])
                area = every * (points[:, 2] ** 3 / slants).sum() / self.K[0, 0] ** 2
                wide[piece] = np.ptp(points, axis=0).max() > width_mm and area > area_mm2
        return cv2.dilate(wide.take(pieces), None, iterations=margin) > 0
