"""Rough poses from one view or a few. Their depth is off by millimetres, so the outlines must lead.

Real depth swells objects and loses their thin parts. Fusing many views evens that out; a few do not.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.annotation.pictures import Picture
from viewsphere.annotation.refine import Model
from viewsphere.annotation.sightings import Sighting
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.icp import step_about
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply

_BLURS_MM = (1.6, 1.6, 1.2, 1.2, 0.9, 0.9, 0.6, 0.6)
_TRIED, _KEPT = 400, 30
_FULL_CONTRAST = 0.05
"""Of the square root of linear light, over one blur. Stronger edges count no more."""
_DEPTH_ERROR_MM = 4.0
_DEPTH_WEIGHT = 0.5
_START_WEIGHT = 0.01


def follow_outlines(model: Model, T_world_model: Array, pictures: Sequence[Picture], spread: float) -> Array:
    """The pose within about `spread` millimetres whose outline lies best on edges.

    Each round tries many poses, drawn from the spread of the best of the round before.
    """
    random, pivot = np.random.default_rng(0), apply(T_world_model, model.centre)
    scale = np.repeat([2 * spread / model.mesh.diameter, spread], 3)
    mean, covariance = np.zeros(6), np.eye(6)
    for index, blur in enumerate(_BLURS_MM):
        if index % 2 == 0:
            T = step_about(mean * scale, pivot) @ T_world_model
            sightings = [Sighting(p, model.mesh, model.edges, T, 150, 3 * spread) for p in pictures]
            sightings = [s for s in sightings if s.in_view and s.on_silhouette.sum() > 10]
            if not sightings:
                return T
        steps = random.multivariate_normal(mean, covariance, _TRIED)
        poses = step_about(steps * scale, pivot) @ T_world_model
        scores = sum(_on_edges(s, poses, blur) + _DEPTH_WEIGHT * _on_depth(s, poses) for s in sightings)
        best = steps[np.argsort(_START_WEIGHT * (steps**2).sum(1) - scores / len(sightings))[:_KEPT]]
        mean, covariance = best.mean(0), 0.7 * np.cov(best.T) + 0.3 * covariance
    return step_about(mean * scale, pivot) @ T_world_model


def _on_edges(sighting: Sighting, poses: Array, blur_mm: float) -> Array:
    """For each pose, 0 to 1: how strongly the image changes across the outline."""
    blur = max(blur_mm / sighting.mm_per_px, 0.7)
    grey = cv2.GaussianBlur(np.sqrt(sighting.light.mean(2)), (0, 0), blur)
    slopes = np.dstack(np.gradient(grey * blur)[::-1])
    points, along = sighting.contour[sighting.on_silhouette], sighting.directions[sighting.on_silhouette]
    T = sighting.picture.T_camera_world @ poses
    pixels = project_pinhole(sighting.K, apply(T, points))
    tangents = unit(project_pinhole(sighting.K, apply(T[0], points + 0.1 * along)) - pixels[0])
    found = cv2.remap(slopes, pixels.astype(np.float32), None, cv2.INTER_LINEAR)
    across = np.abs(found[..., 0] * tangents[:, 1] - found[..., 1] * tangents[:, 0])
    return np.tanh(across / _FULL_CONTRAST).mean(1)


def _on_depth(sighting: Sighting, poses: Array) -> Array:
    """For each pose, up to 1: surface that is measured where it lies, less that which is seen through."""
    if sighting.picture.measured is None or not len(sighting.surface):
        return np.zeros(len(poses))
    gaps = sighting.picture.measured.behind(apply(poses, sighting.surface[::2]).reshape(-1, 3))
    agreement = 1 / (1 + (gaps / _DEPTH_ERROR_MM) ** 2) - 0.5 * (gaps > 3 * _DEPTH_ERROR_MM)
    return np.nan_to_num(agreement).reshape(len(poses), -1).mean(1)
