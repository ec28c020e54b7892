"""Initial poses of markers and cameras for the bundle adjustment, by PnP and consensus on corners."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.field import UNIT_CORNERS, MarkerField
from viewsphere.calibration.pose.pnp import TOLERANCE, corner_poses, misfit, solve_pnp
from viewsphere.calibration.pose.residuals import NO_BIAS
from viewsphere.calibration.pose.shutter import NO_MOTION
from viewsphere.calibration.shots import Shot
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, invert, rigid

_SEEN_AS_DRAWN = 0.3
"""The share of its detections at the drawn place that keeps a marker there."""
_SEEN_ELSEWHERE = 0.2
"""The share of detections away from the consensus that suggests a second print of the same id."""
_MOST_CANDIDATE_VIEWS = 8
_NORMAL_CONCENTRATION = 50.0
"""Of the von Mises-Fisher kernel with which normals vote for each other: about 8° wide."""
_MAIN_PLANE_DEGREES = 20.0
_FLAT = 0.1
"""Points whose thickness is under this share of their width define a plane better than their normals do."""


@dataclass(eq=False)
class PosedShot:
    shot: Shot
    T_camera_world: Array
    agreeing: list[Detection]
    edge_bias: Array
    motion: Array
    """The scene's twist during a rolling shutter's readout. It is zero without one."""
    zoom: float | None = None
    """The relative change of this shot's focal length, where that is an unknown of its own."""

    def lens(self, of_sensor: CameraModel) -> CameraModel:
        return of_sensor.zoomed(self.zoom or 0.0)


def pose_shots(
    shots: Sequence[Shot], field: MarkerField, cameras: Mapping[str, CameraModel]
) -> list[PosedShot]:
    """The shots in which two markers or more agree on a camera pose, with that pose."""
    solved = ((shot, *corner_poses(shot.detections, field, cameras[shot.sensor])) for shot in shots)
    return [
        PosedShot(shot, poses[0], agreeing, NO_BIAS, NO_MOTION)
        for shot, poses, agreeing in solved
        if len(agreeing) >= 2
    ]


def place_markers(
    posed: Sequence[PosedShot], field: MarkerField, cameras: Mapping[str, CameraModel], new_size: float | None
) -> tuple[MarkerField, set[int]]:
    """Each marker where most of its detections agree, and the ids that are seen in two places.

    Markers that `field` lacks are added if `new_size` is given.
    """
    sightings = defaultdict(list)
    for view in posed:
        rays = cameras[view.shot.sensor].rays(
            np.reshape([m.corners for m in view.shot.detections], (-1, 4, 2))
        )
        for marker, marker_rays in zip(view.shot.detections, rays, strict=True):
            if new_size or marker.id in field.index_of:
                sightings[marker.id].append((view.T_camera_world, marker_rays))
    placed = {i: (field.sizes[k], field.T_world_marker[k]) for i, k in field.index_of.items()}
    duplicated = set()
    for marker_id, seen in sightings.items():
        size, current = placed.get(marker_id, (new_size, None))
        T, rays = (np.array(column) for column in zip(*seen, strict=True))
        best, agree = _consensus(size, T, rays, None if new_size else current)
        if best is None or (agree.sum() < 2 and not new_size):
            continue
        placed[marker_id] = size, best
        if (~agree).sum() >= max(2, _SEEN_ELSEWHERE * len(seen)):
            rival, others = _consensus(size, T[~agree], rays[~agree], None)
            if rival is not None and others.sum() >= 2 and np.linalg.norm((rival - best)[:3, 3]) > size:
                duplicated.add(marker_id)
    sizes, transforms = (np.array(column) for column in zip(*placed.values(), strict=True))
    return MarkerField(field.family, np.array(list(placed)), sizes, transforms), duplicated


def _consensus(
    size: float, T_camera_world: Array, rays: Array, drawn: Array | None
) -> tuple[Array | None, Array]:
    """A marker stays where it is drawn as long as it is seen there at all regularly."""

    def errors(T_world_marker: Array) -> Array:
        return misfit(apply(T_camera_world @ T_world_marker, UNIT_CORNERS * size), rays)

    if drawn is not None and (agree := errors(drawn) < TOLERANCE).mean() >= _SEEN_AS_DRAWN:
        return drawn, agree
    candidates = [
        invert(T_camera_world[i]) @ T_camera_marker
        for i in range(0, len(rays), -(-len(rays) // _MOST_CANDIDATE_VIEWS))
        for T_camera_marker in solve_pnp(UNIT_CORNERS * size, rays[i])
    ]
    if not candidates:
        return None, np.zeros(len(rays), bool)
    best = min(candidates, key=lambda T: (np.minimum(errors(T), TOLERANCE) ** 2).sum())
    return best, errors(best) < TOLERANCE


def seed_field(shot: Shot, camera: CameraModel, family: Family, size: float) -> MarkerField:
    """The markers of one image, in its camera's frame."""
    ids = [marker.id for marker in shot.detections]
    readings = {
        marker.id: poses
        for marker in shot.detections
        if ids.count(marker.id) == 1
        and (poses := solve_pnp(UNIT_CORNERS * size, camera.rays(marker.corners)))
    }
    # A small marker has two PnP solutions. Most lie on one table, so the true ones share a normal.
    normals = np.array([T[:3, 2] for poses in readings.values() for T in poses]).reshape(-1, 3)
    chosen = [
        max(poses, key=lambda T: np.exp(_NORMAL_CONCENTRATION * (normals @ T[:3, 2] - 1)).sum())
        for poses in readings.values()
    ]
    return MarkerField(
        family, np.array(list(readings), int), np.full(len(chosen), size), np.reshape(chosen, (-1, 4, 4))
    )


def natural_frame(field: MarkerField) -> Array:
    """T_new_world: the origin at the centroid, z up from the main plane, x towards the lowest id."""
    centres, normals = field.T_world_marker[:, :3, 3], field.T_world_marker[:, :3, 2]
    parallel = normals @ normals.T > np.cos(np.radians(_MAIN_PLANE_DEGREES))
    main = parallel[parallel.sum(1).argmax()]
    corners = field.corners[main].reshape(-1, 3)
    _, spread, axes = np.linalg.svd(corners - corners.mean(0), full_matrices=False)
    up = normals[main].mean(0)
    up = axes[2] * np.sign(axes[2] @ up) if spread[2] < _FLAT * spread[1] else up / np.linalg.norm(up)
    first = int(field.ids.argmin())
    towards = centres[first] - centres.mean(0)
    if np.linalg.norm(np.cross(up, towards)) < field.sizes[first] / 4:
        towards = field.T_world_marker[first, :3, 0]
    left = np.cross(up, towards) / np.linalg.norm(np.cross(up, towards))
    R = np.array([np.cross(left, up), left, up])
    return rigid(R, -R @ centres.mean(0))
