"""The simulated lamp, and what the simulator needs to know of a lens."""

import math
from functools import lru_cache

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import unit

LAMP = unit(np.array([-0.3, -0.5, -0.8]))
"""Towards the lamp, in the camera's frame: it is fixed to the jig, above and left of the lens."""
AMBIENT = 0.4
_WIDEST_DEGREES = 89.0


def lighting(normals: Array) -> Array:
    """The light on surfaces with these normals in the camera's frame, at most 1."""
    return AMBIENT + (1 - AMBIENT) * np.maximum(normals @ LAMP, 0)


@lru_cache(maxsize=16)
def field_of_view(camera: CameraModel) -> float:
    """The tangent of the angle at which rays are well outside the image, or the distortion turns back."""
    tangents = np.tan(np.radians(np.linspace(0, _WIDEST_DEGREES, 900)))
    radii = camera.project(np.column_stack([tangents, 0 * tangents, np.ones(900)]))[:, 0] - camera.cx
    across = max(camera.cx, camera.width - camera.cx)
    down = max(camera.cy, camera.height - camera.cy) * camera.fx / camera.fy
    ended = (np.diff(radii) <= 0) | (radii[:-1] > 1.2 * math.hypot(across, down))
    return float(tangents[np.argmax(ended) if ended.any() else -1])


@lru_cache(maxsize=8)
def camera_rays(camera: CameraModel) -> Array:
    """float32 (height, width, 2): x and y at z = 1 for each pixel, NaN where the lens forms no image."""
    # Distortion is smooth, so a grid a few pixels apart is exact to a few thousandths of a pixel.
    step = max(1, int(camera.fx / 300))
    columns, rows = (np.arange(-1, side // step + 2) * step + (step - 1) / 2 for side in camera.size)
    pixels = np.dstack(np.meshgrid(columns, rows))
    rays = camera.rays(pixels)
    formed = np.abs(camera.project(rays) - pixels).max(2) < 1e-3
    formed &= np.hypot(rays[..., 0], rays[..., 1]) <= field_of_view(camera)
    coarse = np.where(formed[..., None], rays[..., :2], np.nan).astype(np.float32)
    fine = cv2.resize(coarse, None, fx=step, fy=step, interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(fine[step : step + camera.height, step : step + camera.width])


def pinhole_over(rays: Array, camera: CameraModel) -> tuple[Array, tuple[int, int]]:
    """K and size of an undistorted image that holds these rays, as sharp as the camera's if it can be."""
    sparse = np.concatenate([rays[::8, ::8], rays[[0, -1]], rays[:, [0, -1]]], axis=None).reshape(-1, 2)
    sparse = np.clip(np.nan_to_num(sparse.T.copy().astype(float)), -4, 4)
    low, high = sparse.min(1), sparse.max(1)
    focal = np.array([camera.fx, camera.fy])
    focal *= min(1, math.sqrt(6 * rays[..., 0].size / np.prod((high - low) * focal + 1)))
    # A whole number of pixels from the camera's own grid, so that a pinhole camera is not resampled.
    centre = np.ceil(-low * focal) + 1 + np.array([camera.cx, camera.cy]) % 1
    width, height = np.ceil(high * focal + centre).astype(int) + 2
    return np.array([[focal[0], 0, centre[0]], [0, focal[1], centre[1]], [0, 0, 1]]), (width, height)
