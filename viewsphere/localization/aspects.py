"""What a model shows from each side, so that thousands of poses can be tried without rendering any."""

from collections.abc import Iterator

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import Cloud, spread_directions
from viewsphere.geometry.transforms import apply, invert, orbit
from viewsphere.localization.solids import Solid

SURFACE_POINTS, OUTLINE_POINTS = 400, 100
OUTSIDE = 0.06
"""In diameters: how far beyond the outline the scene is looked at."""
_DIRECTIONS, _PIXELS = 300, 64
_DISTANCE_IN_DIAMETERS = 8


def cameras_round(mesh: Mesh, directions: Array, pixels: int) -> tuple[Array, Iterator[Array]]:
    """K of a square image that holds the model, and T_camera_model from each direction."""
    centre, distance = mesh.bounds.mean(0), _DISTANCE_IN_DIAMETERS * mesh.diameter
    focal = 0.45 * pixels * distance / np.linalg.norm(mesh.hull_vertices - centre, axis=1).max()
    K = np.array([[focal, 0, (pixels - 1) / 2], [0, focal, (pixels - 1) / 2], [0, 0, 1]])
    angles = np.degrees([np.arcsin(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])]).T
    return K, (orbit(elevation, azimuth, distance, centre) for elevation, azimuth in angles)


def _rim(mask: Array, clear_px: float, random: np.random.Generator) -> tuple[Array, Array]:
    """Pixels of the outline and the way outwards, but not in holes or slots narrower than `clear_px`."""
    width = 2 * round(0.7 * clear_px) + 1
    closed = cv2.morphologyEx(np.pad(mask, width), cv2.MORPH_CLOSE, np.ones((width, width)))
    closed = closed[width:-width, width:-width]
    edge = np.flatnonzero(mask > cv2.erode(closed, None, borderValue=0))
    rim = np.resize(random.permutation(edge), OUTLINE_POINTS)
    slopes = [cv2.Sobel(closed, cv2.CV_32F, dx, 1 - dx, ksize=5).take(rim) for dx in (1, 0)]
    return rim, unit(-np.column_stack(slopes))


class Aspects:
    """For each direction, in the model's frame and in a shuffled order:

    `surface` has visible points and their normals; `outline` has silhouette points and the way outwards.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.centre, self.diameter = mesh, mesh.bounds.mean(0), mesh.diameter
        self.directions = spread_directions(_DIRECTIONS)
        self._away = np.ascontiguousarray(-self.directions.T, np.float32)
        self.surface = np.zeros((_DIRECTIONS, SURFACE_POINTS, 6), np.float32)
        self.outline = np.zeros((_DIRECTIONS, OUTLINE_POINTS, 6), np.float32)
        self.areas = np.zeros(_DIRECTIONS)
        """Of the silhouettes, in mm²."""
        K, poses = cameras_round(mesh, self.directions, _PIXELS)
        random = np.random.default_rng(0)
        for index, T_camera_model in enumerate(poses):
            image, T_model_camera = (
                render([(mesh, T_camera_model)], K, (_PIXELS, _PIXELS)),
                invert(T_camera_model),
            )
            mask = (image.face >= 0).astype(np.uint8)
            if not mask.any():
                continue
            points = apply(T_model_camera, back_project(K, image.depth).reshape(-1, 3))
            inside = np.resize(random.permutation(np.flatnonzero(mask)), SURFACE_POINTS)
            normals = mesh.face_normals[image.face.take(inside)]
            normals *= np.sign(normals @ self.directions[index])[:, None]
            self.surface[index] = np.hstack([points[inside], normals])
            rim, outwards = _rim(mask, (OUTSIDE * K[0, 0] / _DISTANCE_IN_DIAMETERS), random)
            self.outline[index] = np.hstack([points[rim], outwards @ T_camera_model[:2, :3]])
            self.areas[index] = mask.sum() * (_DISTANCE_IN_DIAMETERS * self.diameter / K[0, 0]) ** 2
        samples = self.surface[self.areas > 0].swapaxes(0, 1).reshape(-1, 6).astype(float)
        self.cloud = Cloud(samples[:, :3], samples[:, 3:])[:40_000]
        self.solid = Solid(mesh, self.cloud)

    def facing(self, poses: Array) -> Array:
        """The direction from which the camera sees the model in each of (n, 4, 4) poses."""
        centres = poses[:, :3, :3] @ self.centre + poses[:, :3, 3]
        return (np.einsum("nij,ni->nj", poses[:, :3, :3], centres).astype(np.float32) @ self._away).argmax(1)

    def cones(self, poses: Array) -> tuple[Array, Array]:
        """The ray to the model's centre in each pose, and the angle round it that the model takes up."""
        centres = poses[..., :3, :3] @ self.centre + poses[..., :3, 3]
        return unit(centres), 0.5 * self.diameter / np.linalg.norm(centres, axis=-1)
