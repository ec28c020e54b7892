"""An RGB-D image as the localisers see it: reduced, with normals, and with its background marked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import back_project, project_pinhole
from viewsphere.geometry.surface import Cloud
from viewsphere.segmentation.pixels import dot, estimate_normals

FREE, CLAIMED, BACKGROUND = 0, 1, 2
"""What a pixel is known to show: nothing yet, an instance that was found, or a surface too large for one."""
_PIXELS_ACROSS = 40
_PLANES, _PLANE_GUESSES, _PLANE_SAMPLES = 4, 64, 1500


@dataclass(frozen=True, eq=False)
class Frame:
    K: Array
    points: Array
    normals: Array
    """Towards the camera; zero where there is no depth."""
    rgb: Array
    trust: Array
    """From 0 to 1: how much each pixel counts for a pose that it agrees with."""
    tolerance: float = 0.005
    """Of the distance: how far depth may lie from the true surface."""

    @classmethod
    def of(cls, rgb: Array, depth: Array, K: Array, smallest_mm: float) -> Self:
        """Keeps about 40 pixels across the smallest object."""
        distance = np.median(seen) if len(seen := depth[::4, ::4][depth[::4, ::4] > 0]) else np.inf
        stride = max(1, min(round(smallest_mm / _PIXELS_ACROSS * K[0, 0] / distance), min(depth.shape) // 16))
        if stride > 1:
            depth = cv2.medianBlur(depth, 3)[::stride, ::stride]
            rgb = np.ascontiguousarray(cv2.blur(rgb, (stride | 1,) * 2)[::stride, ::stride])
        K = np.diag([1 / stride, 1 / stride, 1]) @ K
        points = back_project(K, depth)
        return cls(K, points, estimate_normals(points, depth > 0, 2), rgb, np.ones(depth.shape, np.float32))

    @cached_property
    def valid(self) -> Array:
        return dot(self.normals, self.normals) > 0.5

    @property
    def size(self) -> tuple[int, int]:
        return self.points.shape[1], self.points.shape[0]

    @cached_property
    def colours(self) -> Array:
        """Of the flattened image, without brightness. Dark pixels tend to grey: their hue is noise."""
        lifted = self.rgb.reshape(-1, 3).astype(np.float32) + 20
        return lifted / (lifted @ np.ones((3, 1), np.float32))

    def pixels(self, points: Array) -> Array:
        """Where (..., 3) points appear, as indices into the flattened image; at its border if outside."""
        width, height = self.size
        u, v = np.moveaxis(np.nan_to_num(project_pinhole(self.K, points)) + 0.5, -1, 0)
        return v.clip(0, height - 1).astype(int) * width + u.clip(0, width - 1).astype(int)

    def surface(self, pixels: Array) -> tuple[Array, Array]:
        return self.points.reshape(-1, 3).take(pixels, 0), self.normals.reshape(-1, 3).take(pixels, 0)

    def cloud(self, mask: Array) -> Cloud:
        chosen = mask & self.valid
        return Cloud(self.points[chosen].astype(float), self.normals[chosen].astype(float))

    def without_background(self, largest_mm: float) -> tuple[Array, list[Array]]:
        """Each pixel's state, BACKGROUND on stretches wider than any object; and the largest planes."""
        background, untried = np.zeros_like(self.valid), self.valid.copy()
        random, tolerance, planes = np.random.default_rng(0), 0.005 * self.points[..., 2], []
        for _ in range(_PLANES):
            if len(places := np.flatnonzero(untried)) < _PLANE_SAMPLES:
                break
            sample = random.choice(places, _PLANE_SAMPLES)
            normal, offset = _likeliest_plane(
                *(a.reshape(-1, 3)[sample] for a in (self.points, self.normals))
            )
            near = untried & (np.abs(self.points @ normal - offset) < tolerance)
            untried &= ~near
            planes.append(np.append(normal, -offset))
            background |= near & self._wide_parts(
                near & (self.normals @ normal > 0.9), 1.3 * largest_mm, largest_mm**2, 4
            )
        # Curved stretches could also be several objects that lie flush, so they must be wider still.
        mean_normals = cv2.blur(self.normals, (5, 5))
        smooth = (dot(mean_normals, mean_normals) > 0.97) & (self.steps < 2 * tolerance) & ~background
        background |= self._wide_parts(smooth, 2 * largest_mm, 0.0, 3)
        return np.where(background & self.valid, BACKGROUND, FREE).astype(np.uint8), planes

    @cached_property
    def steps(self) -> Array:
        """The range of depth round each pixel."""
        return cv2.morphologyEx(np.ascontiguousarray(self.points[..., 2]), cv2.MORPH_GRADIENT, None)

    def _wide_parts(self, mask: Array, width_mm: float, area_mm2: float, margin: int) -> Array:
        count, pieces, boxes, _ = cv2.connectedComponentsWithStats(cv2.erode(mask.view(np.uint8), None))
        wide = np.zeros(count, np.uint8)
        for piece in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] > _PIXELS_ACROSS**2 / 2) + 1:
            points, normals = (each[pieces == piece][::8] for each in (self.points, self.normals))
            area = (
                8
                * (points[:, 2] ** 3 / np.abs(dot(points, normals)).clip(0.2 * points[:, 2])).sum()
                / self.K[0, 0] ** 2
            )
            wide[piece] = np.ptp(points, axis=0).max() > width_mm and area > area_mm2
        return cv2.dilate(wide[pieces], None, iterations=margin) > 0


def _likeliest_plane(points: Array, normals: Array) -> tuple[Array, float]:
    guesses, tolerance = normals[:_PLANE_GUESSES], 0.006 * points[:, 2]
    heights = points @ guesses.T
    inliers = (np.abs(heights - heights.diagonal()) < tolerance[:, None]) & (normals @ guesses.T > 0.9)
    chosen = inliers[:, inliers.sum(0).argmax()]
    for _ in range(3):
        centre = points[chosen].mean(0)
        normal = np.linalg.eigh((points[chosen] - centre).T @ (points[chosen] - centre))[1][:, 0]
        normal *= -np.sign(normal @ centre) or 1
        chosen = np.abs((points - centre) @ normal) <= np.maximum(
            0.6 * tolerance, np.abs((points - centre) @ normal).min()
        )
    return normal, float(normal @ centre)
