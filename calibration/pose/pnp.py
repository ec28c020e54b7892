"""A first pose from marker corners: SQPnP inside RANSAC, with both solutions of a planar field."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, fit_rigid, from_vector

TOLERANCE = 0.2
"""How far a marker may appear from its place, in marker widths, and still count as that marker."""
_MAX_TRIALS, _MOST_SAMPLED = 60, 200
_PLANAR = 0.05
"""Points whose thickness is under this share of their width have two poses that project almost alike."""


def solve_pnp(points: Array, rays: Array) -> list[Array]:
    """T_camera_world for (n, 3) points and their rays: one, or both where the points lie in a plane."""
    centre = points.mean(0)
    _, spread, axes = np.linalg.svd(points - centre, full_matrices=False)
    T_plane_world = fit_rigid(centre + np.vstack([np.zeros(3), axes[:2]]), np.eye(3, k=-1))
    local, image, K = apply(T_plane_world, points), np.ascontiguousarray(rays[:, :2]), np.eye(3)
    try:
        _, turns, shifts, _ = cv2.solvePnPGeneric(local, image, K, None, flags=cv2.SOLVEPNP_SQPNP)
    except cv2.error:  # the points or the rays all but coincide
        return []
    poses = [from_vector(np.append(turn, shift)) for turn, shift in zip(turns[:1], shifts, strict=False)]
    if poses and spread[2] < _PLANAR * spread[1]:
        # The other solution for a plane has its normal mirrored about the line of sight.
        sight = poses[0][:3, 3] / np.linalg.norm(poses[0][:3, 3])
        mirrored = (np.eye(3) - 2 * np.outer(sight, sight)) @ poses[0][:3, :3] * [1, 1, -1]
        start = cv2.Rodrigues(mirrored)[0], poses[0][:3, 3:].copy()
        poses.append(from_vector(np.append(*cv2.solvePnPRefineLM(local, image, K, None, *start))))
    return [T @ T_plane_world for T in poses if np.isfinite(T).all()]


def misfit(points: Array, rays: Array) -> Array:
    """Per marker, how far its (..., 4, 3) corners in the camera's frame are from their rays, in widths."""
    gaps = np.linalg.norm(points[..., :2] / np.maximum(points[..., 2:], 1e-6) - rays[..., :2], axis=-1)
    return gaps.mean(-1) / np.linalg.norm(rays - np.roll(rays, 1, -2), axis=-1).max(-1)


def corner_poses(
    detections: Sequence[Detection], field: MarkerField, camera: CameraModel
) -> tuple[list[Array], list[Detection]]:
    """The poses that the most markers agree on, best first, and those markers."""
    known = [marker for marker in detections if marker.id in field.index_of]
    if not known:
        return [], []
    index = np.array([field.index_of[marker.id] for marker in known])
    corners, rays = field.corners[index], camera.rays([marker.corners for marker in known])

    def solved(chosen: Array) -> list[Array]:
        return solve_pnp(corners[chosen].reshape(-1, 3), rays[chosen].reshape(-1, 3))

    def cost(T: Array) -> float:
        return float((np.minimum(misfit(apply(T, corners), rays), TOLERANCE) ** 2).sum())

    def agreeing(T: Array) -> Array:
        errors = misfit(apply(T, corners), rays)
        order = np.argsort(errors)
        best_of_each_id = order[np.unique(index[order], return_index=True)[1]]
        return best_of_each_id[errors[best_of_each_id] < TOLERANCE]

    poses = solved(np.arange(len(known)))
    if not poses or len(agreeing(poses[0])) < len(known):
        samples = list(itertools.combinations_with_replacement(range(min(len(known), _MOST_SAMPLED)), 2))
        for trial in np.random.default_rng(0).permutation(len(samples))[:_MAX_TRIALS]:
            poses += solved(np.unique(samples[trial]))
        for _ in range(2):
            chosen = agreeing(min(poses, key=cost)) if poses else np.empty(0, int)
            poses = solved(chosen) if len(chosen) else []
    if not poses:
        return [], []
    poses.sort(key=cost)
    return poses, [known[i] for i in agreeing(poses[0])]
