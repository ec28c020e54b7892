"""The camera's pose in one image: predicted or searched for, then fitted to every cell edge in view."""

from dataclasses import dataclass

import cv2
import numpy as np

from calibration.least_squares import robust_step
from calibration.markers.detect import Detection, search_in_stages
from calibration.markers.edges import EdgeTable, Sightings, measure_edges
from calibration.markers.field import UNIT_CORNERS, MarkerField
from calibration.pose.pnp import corner_poses
from calibration.pose.residuals import NO_BIAS, POSE_STIFFNESS, marker_planes, sighting_rows
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import angle_between, invert, nearest_rotation, rigid
from viewsphere.images import to_grey

_AGREEING_SHARE = 0.75
"""Of a marker's edges in view. At a wrong pose about a third are found by chance."""
_SIGMA_FLOOR_PX = 0.01
_SETTLED_PX = 0.15
_ENOUGH_MARKERS = 6


@dataclass(frozen=True, eq=False)
class CameraPose:
    T_camera_world: Array
    residual_px: float
    """RMS distance of the sightings from where the pose puts them, outliers aside."""
    marker_ids: tuple[int, ...]
    sightings: Sightings
    edge_bias_px: Array
    searched: bool
    """False where a prediction held, so that the image was not searched."""


def moved_by(T_camera_world: Array, twist: Array) -> Array:
    change = np.eye(4)
    change[:3, :3], change[:3, 3] = cv2.Rodrigues(twist[:3])[0], twist[3:6]
    return T_camera_world @ change


def predict_next(before_last: Array, last: Array) -> Array:
    """The pose after one more step like the last."""
    T = last @ invert(before_last) @ last
    # Each prediction is made from fits that started at predictions, so rounding would double at every view.
    return rigid(nearest_rotation(T[:3, :3]), T[:3, 3])


class PoseTracker:
    """Holds nothing about past images, so threads may share one."""

    def __init__(self, field: MarkerField, camera: CameraModel) -> None:
        self.field, self.camera = field, camera
        self.planes, self.lens = marker_planes(field), camera.packed
        self._edges = EdgeTable.of(field.family, field.ids.tolist())

    def locate(self, image: Array, predicted: Array | None = None) -> CameraPose | None:
        """None unless the markers in this RGB or grey image settle the pose."""
        grey = to_grey(image)
        if predicted is not None:
            pose = self.fit_edges(grey, predicted, searched=False)
            if pose and len(pose.marker_ids) >= min(_ENOUGH_MARKERS, len(self.field)):
                return pose
        for detections in search_in_stages(grey, self.field.family, self.field.ids):
            if len(detections) >= min(_ENOUGH_MARKERS, len(self.field)):
                break
        return self.from_detections(grey, detections)

    def from_detections(self, grey: Array, detections: list[Detection]) -> CameraPose | None:
        starts, agreeing = corner_poses(detections, self.field, self.camera)
        known = {marker.id for marker in detections} & self.field.index_of.keys()
        if not agreeing or (len(agreeing) == 1 and len(known) > 1):
            return None
        corners = self.corner_sightings(agreeing)
        poses = [self._fit_corners(corners, T) for T in starts]
        poses = [pose for pose in poses if pose.residual_px <= 4 * min(p.residual_px for p in poses)]
        on_edges = [self.fit_edges(grey, pose.T_camera_world, searched=True) for pose in poses]
        # A field far from its drawing has no edges where they are expected; its corners still give a pose.
        poses = [pose for pose in on_edges if pose and 2 * len(pose.marker_ids) > len(agreeing)] or poses
        best, *others = sorted(poses, key=lambda pose: (-len(pose.marker_ids), pose.residual_px))
        return None if any(_rivals(best, other) for other in others) else best

    def corner_sightings(self, detections: list[Detection]) -> Sightings:
        index = np.array([self.field.index_of[marker.id] for marker in detections], int)
        return Sightings.of_corners(
            index, UNIT_CORNERS, np.reshape([m.corners for m in detections], (-1, 4, 2))
        )

    def measure(self, grey: Array, T_camera_world: Array, wide: bool = False, stride: int = 1) -> Sightings:
        """The edges of those markers that appear where the pose puts them."""
        planes = T_camera_world[:3] @ self.planes
        seen, share = measure_edges(grey, self.lens, planes, self._edges, wide=wide, stride=stride)
        return seen.subset(share[seen.marker] >= (_AGREEING_SHARE - 0.15 * wide))

    def fit_edges(self, grey: Array, T: Array, searched: bool) -> CameraPose | None:
        """Starts from a pose that is right to half a cell. None if no marker bears it out."""
        bias, wide = NO_BIAS, True
        for attempt in range(6):
            seen = self.measure(
                grey, T, wide, stride=5 if wide and len(self.field) > 20 and not searched else 1
            )
            if len(seen) < 16:
                return None
            rows = sighting_rows(seen, self.planes, self.lens, T, bias)
            step, residuals, weights = robust_step(
                rows, POSE_STIFFNESS, _SIGMA_FLOOR_PX, rounds=3 if wide else 2
            )
            T, bias = moved_by(T, step), bias + step[6:]
            shift = float(np.abs(rows[:, 1:7] @ step[:6]).mean())
            if not wide and shift < _SETTLED_PX:
                pose = self._pose(T, residuals, weights, seen, bias, searched)
                return pose if pose.residual_px < 0.15 * self._cell_px(T, seen) else None
            wide = wide and attempt < 2 and shift > 0.2 * self._cell_px(T, seen)
        return None

    def _cell_px(self, T: Array, seen: Sightings) -> float:
        plane = T[:3] @ self.planes[seen.marker[len(seen) // 2]]
        return float(self.camera.fx * np.linalg.norm(plane[:, 0]) / plane[2, 2] * self._edges.cell)

    def _fit_corners(self, corners: Sightings, T: Array) -> CameraPose:
        for _ in range(3):
            rows = sighting_rows(corners, self.planes, self.lens, T, NO_BIAS)
            step, residuals, weights = robust_step(rows, POSE_STIFFNESS, 0.1, rounds=2)
            T = moved_by(T, step)
        return self._pose(T, residuals, weights, corners, NO_BIAS, searched=True)

    def _pose(
        self, T: Array, residuals: Array, weights: Array, seen: Sightings, bias: Array, searched: bool
    ) -> CameraPose:
        inliers = residuals[weights > weights.max() / 5]
        ids = self.field.ids[np.bincount(seen.marker, minlength=len(self.field)) > 0]
        rms = float(np.sqrt(inliers @ inliers / len(inliers)))
        return CameraPose(T, rms, tuple(ids.tolist()), seen, bias, searched)


def _rivals(best: CameraPose, other: CameraPose) -> bool:
    """Whether a clearly different pose explains the image about as well."""
    as_good = len(other.marker_ids) == len(best.marker_ids) and other.residual_px < 1.15 * best.residual_px
    return as_good and angle_between(best.T_camera_world, other.T_camera_world) > 3
