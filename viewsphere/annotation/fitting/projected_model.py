"""One instance in one picture. Depth and contours both come down to planes on which model points must lie."""

from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.subsampling import even_indices
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.contours import Edges, find_edges, linear_light
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, invert
from viewsphere.io.images import size_of

_DRAWN_PX = 240
_MARGIN_MM = 8.0
_HIDDEN_BEYOND_MM = 6.0
_LEAST_FACING = 0.3


class PlaneConstraints(NamedTuple):
    points: Array
    """In the model's frame."""
    normals: Array
    offsets: Array
    """Each point belongs where normal · point = offset, in the world."""
    bias: Array
    """How far each plane moves for each unit of its sensor's bias: a millimetre of depth, a pixel of edge."""


class ProjectedModel:
    """The model's points that face the camera at a pose. They serve for a few degrees round it."""

    def __init__(
        self, crop: ViewCrop, mesh: Mesh, edges: Edges, T_world_model: Array, count: int, slack: float = 0
    ) -> None:
        """`slack` is how many millimetres more than usual the pose may be off."""
        self.crop = crop
        self.eye = invert(crop.T_camera_world)[:3, 3]
        T = crop.T_camera_world @ T_world_model
        distance = max(float(np.linalg.norm(apply(T, mesh.bounds.mean(0)))), 1.0)
        self.mm_per_px = distance / crop.K[0, 0]
        box = Mesh(mesh.bounds + np.array([[-1], [1]]) * (_MARGIN_MM + slack), np.empty(0))
        left, top, right, bottom = projected_window(box, T, crop.K, (0, 0, *size_of(crop.rgb)))
        self.in_view = min(right - left, bottom - top) > 8
        if not self.in_view:
            return
        self.K = windowed(crop.K, left, top)
        self.light = linear_light(crop.rgb[top:bottom, left:right])

        scale = _DRAWN_PX / max(right - left, bottom - top)
        K, size = windowed(self.K, 0, 0, scale), (int(scale * (right - left)), int(scale * (bottom - top)))
        drawn = render([(mesh, T)], K, (max(size[0], 4), max(size[1], 4)))
        depth, drawn_mm = np.where(drawn.depth > 0, drawn.depth, np.float32(1e6)), self.mm_per_px / scale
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
        """The share of the contour that is in the picture and behind nothing else."""
        self.contour, self.directions = points[shown], directions[shown]
        self.on_silhouette = on_silhouette[shown]

        if crop.measured:
            # Sensors blur depth over a step, so its neighbourhood is left out.
            near = np.ones((2 * int(np.ceil(1.5 * scale)) + 1,) * 2)
            smooth = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, near) < 3.5 * len(near) * drawn_mm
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
        """Each surface point belongs on the plane through the point that was measured along its ray."""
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
        """The contour points' pixels in `light`, and their tangents (a, b, c) with unit normals (a, b)."""
        T = self.crop.T_camera_world @ T_world_model
        points = apply(T, self.contour)
        lines = np.cross(points, self.directions @ T[:3, :3].T) @ np.linalg.inv(self.K)
        lines /= np.maximum(np.linalg.norm(lines[:, :2], axis=1, keepdims=True), 1e-12)
        return project_pinhole(self.K, points), lines

    def match_contours(self, T_world_model: Array, reach_mm: float) -> PlaneConstraints:
        """Each contour point belongs on the plane through the camera and the image's edge nearby."""
        if self.crop.is_blank or not len(self.contour):
            return PlaneConstraints(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), np.empty(0))
        pixels, lines = self.projected_contour(T_world_model)
        shifts, signs = find_edges(self.light, pixels, lines[:, :2], max(reach_mm / self.mm_per_px, 2.0))
        found = np.isfinite(shifts)
        lines[:, 2] -= shifts
        normals = unit(lines[found] @ self.K) @ self.crop.T_camera_world[:3, :3]
        return PlaneConstraints(
            self.contour[found], normals, normals @ self.eye, signs[found] * self.mm_per_px
        )
