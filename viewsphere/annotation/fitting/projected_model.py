"""Correspondences between a model at one pose and one view.

Depth is matched by projective data association, as in point-to-plane ICP. Contours are matched by a search
for an edge along their normals, as in edge-based tracking. Both give planes on which model points must lie.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import LEAST_WINDOW_PX, ViewCrop, far_where_empty, padded_box
from viewsphere.annotation.fitting.subsampling import even_indices
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.contours import Edges, find_edges, linear_light
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, invert
from viewsphere.io.images import size_of

DEPTH_TOLERANCE = 0.006
"""Depth agrees within this share of the distance, which is three times the noise of a consumer sensor."""
_DRAWN_PX = 240
"""The model is rendered at this size, to find which of its points the camera sees."""
_MARGIN_MM = 8.0
"""The window reaches this far beyond the model, so that edges can be sought outside it."""
_HIDDEN_BEYOND_MM = 6.0
"""A contour point is occluded if depth shows a surface this far in front of it."""
_LEAST_FACING = 0.3
"""Depth is not matched where the cosine between normal and ray is below this: it is poor there."""
_DEPTH_BLUR_PX = 1.5
"""Sensors blur depth this far to each side of a step, so such pixels are left out."""
_STEP_SLOPE = 3.5
"""Depth that changes faster than this, in millimetres per millimetre across, is a step."""
_LEAST_REACH_PX = 2.0
"""An edge is sought at least this far to each side of the contour."""


class PlaneConstraints(NamedTuple):
    """Points of a model, each with the plane in the world on which a view puts it."""

    points: Array
    """The (n, 3) points are in the model's frame, in millimetres."""
    normals: Array
    offsets: Array
    """Each point belongs where normal · point = offset, in the world."""
    bias: Array
    """Each plane moves this far per unit of its sensor's bias: a millimetre of depth or a pixel of edge."""

    @classmethod
    def joined(cls, groups: Iterable[Self]) -> Self:
        """Concatenates the constraints of several views or kinds."""
        return cls(*map(np.concatenate, zip(*groups, strict=True)))

    def residuals(self, T_world_model: Array) -> Array:
        """Returns the signed distance from each point at this pose to its plane, in millimetres."""
        return self.offsets - np.einsum("nk,nk->n", self.normals, apply(T_world_model, self.points))


class ProjectedModel:
    """The contour points and surface points of a model that one view sees at a pose.

    They stay valid for a few degrees round that pose. If `in_view` is false, there are none.
    """

    def __init__(
        self, crop: ViewCrop, mesh: Mesh, edges: Edges, T_world_model: Array, count: int, slack: float = 0
    ) -> None:
        """Samples twice `count` points of each kind, and keeps those that can be seen.

        `slack` is how many millimetres more than usual the pose may be off.
        """
        self.crop = crop
        self.eye = invert(crop.T_camera_world)[:3, 3]
        T = crop.T_camera_world @ T_world_model
        distance = max(float(np.linalg.norm(apply(T, mesh.bounds.mean(0)))), 1.0)
        self.mm_per_px = distance / crop.K[0, 0]
        box = padded_box(mesh, _MARGIN_MM + slack)
        left, top, right, bottom = projected_window(box, T, crop.K, (0, 0, *size_of(crop.rgb)))
        self.in_view = min(right - left, bottom - top) > LEAST_WINDOW_PX
        if not self.in_view:
            return
        self.K = windowed(crop.K, left, top)
        self.light = linear_light(crop.rgb[top:bottom, left:right])

        scale = _DRAWN_PX / max(right - left, bottom - top)
        K, size = windowed(self.K, 0, 0, scale), (int(scale * (right - left)), int(scale * (bottom - top)))
        drawn = render([(mesh, T)], K, (max(size[0], 4), max(size[1], 4)))
        depth, drawn_mm = far_where_empty(drawn.depth), self.mm_per_px / scale
        eye = invert(T)[:3, 3]

        points, directions, on_silhouette = edges.sample(eye, 2 * count)
        in_camera = apply(T, points)
        pixels = np.floor(project_pinhole(K, in_camera)).astype(int)
        inside = np.flatnonzero(((pixels > 0) & (pixels < np.subtract(size, 2))).all(1))
        farthest = cv2.dilate(depth, np.ones((2, 2)), anchor=(0, 0))[pixels[inside, 1], pixels[inside, 0]]
        shown = inside[farthest > in_camera[inside, 2] - drawn_mm]
        gaps = crop.front.behind(apply(T_world_model, points[shown]))
        shown = shown[~(gaps < -_HIDDEN_BEYOND_MM - slack)]
        self.unhidden = len(shown) / max(len(gaps), 1) * len(inside) / max(len(points), 1)
        """The share of the contour that is in the image and behind nothing else."""
        self.contour, self.directions = points[shown], directions[shown]
        self.on_silhouette = on_silhouette[shown]

        if crop.measured:
            near = np.ones((2 * int(np.ceil(_DEPTH_BLUR_PX * scale)) + 1,) * 2)
            smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, near) < _STEP_SLOPE * len(near) * drawn_mm
            places = np.flatnonzero(smooth & (drawn.depth > 0))
            places = places[even_indices(len(places), 2 * count)]
            v, u = np.divmod(places, depth.shape[1])
            rays = np.column_stack([u, v, np.ones(len(u))]) @ np.linalg.inv(K).T
            points, normals = apply(invert(T), rays * depth[v, u, None]), mesh.face_normals[drawn.face[v, u]]
            facing = np.einsum("nk,nk->n", normals, unit(eye - points))
            square = np.abs(facing) > _LEAST_FACING
            self.surface, self.normals = points[square], (normals * np.sign(facing)[:, None])[square]

    def thin_out(self, count: int) -> None:
        """Keeps at most `count` points of the contour, and as many of the surface."""
        kept = even_indices(len(self.contour), count)
        self.contour, self.directions = self.contour[kept], self.directions[kept]
        self.on_silhouette = self.on_silhouette[kept]
        if self.crop.measured:
            kept = even_indices(len(self.surface), count)
            self.surface, self.normals = self.surface[kept], self.normals[kept]

    def match_depth(self, T_world_model: Array, reach_mm: float) -> PlaneConstraints:
        """Gives each surface point the plane through the point that was measured along its ray."""
        assert self.crop.measured
        points = apply(T_world_model, self.surface)
        measured, P = self.crop.measured, self.crop.measured.P
        gaps = measured.behind(points)
        near = np.flatnonzero(np.abs(gaps) < 2 * reach_mm)
        scaled = points[near] @ P[:, :3].T + P[:, 3]
        rays = np.rint(scaled / scaled[:, 2:]) @ np.linalg.inv(P[:, :3]).T
        normals = self.normals[near] @ T_world_model[:3, :3].T
        slants = np.einsum("nk,nk->n", normals, rays)
        offsets = normals @ self.eye + slants * (scaled[:, 2] + gaps[near])
        return PlaneConstraints(self.surface[near], normals, offsets, slants)

    def projected_contour(self, T_world_model: Array) -> tuple[Array, Array]:
        """Returns the contour's pixels in `light`, and its tangent lines (a, b, c) with unit (a, b)."""
        T = self.crop.T_camera_world @ T_world_model
        points = apply(T, self.contour)
        lines = np.cross(points, self.directions @ T[:3, :3].T) @ np.linalg.inv(self.K)
        lines /= np.maximum(np.linalg.norm(lines[:, :2], axis=1, keepdims=True), 1e-12)
        return project_pinhole(self.K, points), lines

    def match_contours(self, T_world_model: Array, reach_mm: float) -> PlaneConstraints:
        """Gives each contour point the plane through the camera and the image's edge nearby."""
        if self.crop.is_blank or not len(self.contour):
            return PlaneConstraints(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0))
        pixels, lines = self.projected_contour(T_world_model)
        shifts, signs = find_edges(
            self.light, pixels, lines[:, :2], max(reach_mm / self.mm_per_px, _LEAST_REACH_PX)
        )
        found = np.isfinite(shifts)
        lines[:, 2] -= shifts
        normals = unit(lines[found] @ self.K) @ self.crop.T_camera_world[:3, :3]
        return PlaneConstraints(
            self.contour[found], normals, normals @ self.eye, signs[found] * self.mm_per_px
        )
