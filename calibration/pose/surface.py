"""Point-to-plane ICP residuals of one view's depth against the still scene round loose markers.

The scene is a sample of oriented points from all views, and correspondences are found by projection.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import robust_sigma
from viewsphere.calibration.pose.residuals import LEAST_DEPTH_SIGMA_MM, POSE_COLUMNS, surface_rows
from viewsphere.geometry.camera import back_project, project_pinhole, windowed
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply, invert

_PATCHES_ACROSS = 80
_ANCHORS = 12_000
_INDEPENDENT_PATCHES = 1200
"""Depth errs in broad waves, so an image is worth about this many measurements, however many it has."""
_SAME_SURFACE = 0.025
"""Two points lie on one surface if their gap is under this share of their distance."""
_STEEPEST_SLOPE = 15.0
"""Of depth across a patch and its neighbours, in patch widths. More is a step between two surfaces."""
_AGREEING_NORMALS = 0.8
"""The cosine of about 37°."""
_MIN_ROWS = 200


@dataclass(frozen=True)
class Patches:
    """A depth image at low resolution, in its camera's frame."""

    K: Array
    points: Array
    normals: Array
    smooth: Array
    """Where a patch and its neighbours are all measured and on one surface."""

    @classmethod
    def of(cls, depth: Array, K: Array) -> "Patches":
        """`depth` is corrected and undistorted."""
        step = max(depth.shape[1] // _PATCHES_ACROSS, 1)
        blocks = depth[: len(depth) // step * step, : depth.shape[1] // step * step]
        blocks = blocks.reshape(len(depth) // step, step, -1, step)
        mean, ring = blocks.mean((1, 3)), np.ones((3, 3), np.uint8)
        nearest, farthest = cv2.erode(blocks.min((1, 3)), ring), cv2.dilate(blocks.max((1, 3)), ring)
        small_K = windowed(K, 0, 0, 1 / step)
        points = back_project(small_K, mean).astype(float)
        normals = unit(np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1)))
        return cls(small_K, points, normals, farthest - nearest < _STEEPEST_SLOPE / small_K[0, 0] * nearest)


@dataclass(frozen=True)
class SceneSurface:
    anchors: Array
    normals: Array
    distances: Array
    """The depth in millimetres at which each anchor was measured."""

    @classmethod
    def of(cls, views: Sequence[tuple[Patches, Array]]) -> "SceneSurface":
        """From each view's patches and T_camera_world."""
        parts = [
            (apply(invert(T), p.points[p.smooth]), p.normals[p.smooth] @ T[:3, :3], p.points[p.smooth][:, 2])
            for p, T in views
        ]
        anchors, normals, distances = (np.concatenate(column) for column in zip(*parts, strict=True))
        kept = np.random.default_rng(0).permutation(len(anchors))[:_ANCHORS]
        return cls(anchors[kept], normals[kept], distances[kept])

    def rows(self, patches: Patches, T_camera_world: Array) -> tuple[Array, Array, float]:
        """Rows for the anchors that this view sees, their noise, and the share of a measurement each is."""
        expected = apply(T_camera_world, self.anchors)
        ahead = np.flatnonzero(expected[:, 2] > 1)
        pixels = np.rint(project_pinhole(patches.K, expected[ahead]))
        inside = ((pixels >= 0) & (pixels < patches.smooth.shape[::-1])).all(1)
        seen, (u, v) = ahead[inside], pixels[inside].astype(int).T
        points, normals = patches.points[v, u], patches.normals[v, u] @ T_camera_world[:3, :3]
        same = patches.smooth[v, u] & ((normals * self.normals[seen]).sum(1) > _AGREEING_NORMALS)
        same &= (
            np.abs((patches.normals[v, u] * (points - expected[seen])).sum(1)) < _SAME_SURFACE * points[:, 2]
        )
        seen, points = seen[same], points[same]
        # Both normals are noisy; their mean favours neither view.
        rows = surface_rows(
            points, self.anchors[seen], unit(normals[same] + self.normals[seen]), invert(T_camera_world)
        )
        if len(rows) < _MIN_ROWS:
            return np.empty((0, POSE_COLUMNS)), np.empty(0), 0.0
        growth = np.hypot(points[:, 2] ** 2, self.distances[seen] ** 2)  # noise grows with distance squared
        growth /= np.median(growth)
        sigmas = robust_sigma(rows[:, 0] / growth, LEAST_DEPTH_SIGMA_MM) * np.maximum(growth, 0.5)
        return rows[:, :POSE_COLUMNS], sigmas, min(_INDEPENDENT_PATCHES / len(rows), 1.0)
