"""The camera's pose in one image: predicted or found by PnP, then fitted to every cell edge in view.

The unknowns are the pose and a few biases of the edges, as from blur and ink. The residuals are the distances
in pixels of the measured edges from their projections, under a Cauchy loss. `POSE_PRECISION` is the prior.
Under a rolling shutter the camera's motion during the readout is fitted too.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import robust_step
from viewsphere.calibration.markers.detect import Detection, search_in_stages
from viewsphere.calibration.markers.edges import EdgeTable, Sightings, measure_edges
from viewsphere.calibration.markers.field import UNIT_CORNERS, MarkerField
from viewsphere.calibration.pose.pnp import corner_poses
from viewsphere.calibration.pose.residuals import (
    LEAST_EDGE_SIGMA_PX,
    NO_BIAS,
    POSE_COLUMNS,
    marker_planes,
    own_unknowns,
    sighting_rows,
)
from viewsphere.calibration.pose.shutter import NO_MOTION, RollingShutter
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import angle_between, invert, nearest_rotation, rigid
from viewsphere.io.images import to_grey

_AGREEING_SHARE = 0.75
"""Of a marker's edges in view. At a wrong pose about a third are found by chance."""
_SETTLED_PX = 0.15
"""A step that moves the edges less than this ends the fit."""
_ENOUGH_MARKERS = 6
_WIDE_LENIENCE = 0.15
"""By how much the agreeing share is lowered in the first, wide search for edges."""
_MOST_STEPS, _MOST_WIDE_STEPS, _LEAST_EDGES = 6, 3, 16
_LARGE_FIELD, _SPARSE_STRIDE = 20, 5
"""A prediction for a field of more markers than this is first tried on every fifth edge."""
_STILL_FAR, _WORST_RESIDUAL = 0.2, 0.15
"""In cells: a step after which the search stays wide, and a residual at which the pose is wrong."""
_LEAST_CORNER_SIGMA_PX = 0.1
_HOPELESS_RESIDUAL, _RIVAL_RESIDUAL, _RIVAL_DEGREES = 4.0, 1.15, 3.0
"""For the two PnP solutions of a flat field, in multiples of the better one's residual."""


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
    motion: Array
    """The scene's twist during a rolling shutter's readout. It is zero without one."""


def moved_by(T_camera_world: Array, twist: Array) -> Array:
    change = np.eye(4)
    change[:3, :3], change[:3, 3] = cv2.Rodrigues(twist[:3])[0], twist[3:6]
    return T_camera_world @ change


def predict_next(before_last: Array, last: Array) -> Array:
    """The 4×4 T_camera_world after one more step like that between these two: a constant-velocity model."""
    T = last @ invert(before_last) @ last
    # Each prediction is made from fits that started at predictions, so rounding would double at every view.
    return rigid(nearest_rotation(T[:3, :3]), T[:3, 3])


class PoseTracker:
    """Finds the pose of one calibrated camera in images of a marker field.

    It holds nothing about past images, so threads may share one.

    Args:
        field: The markers, in millimetres in the world.
        camera: The lens of the images, which are given as taken, with their distortion.
        shutter: The sensor's rolling shutter, from its calibration. A pose is then the middle line's.
    """

    def __init__(
        self, field: MarkerField, camera: CameraModel, shutter: RollingShutter | None = None
    ) -> None:
        self.field, self.camera, self.shutter = field, camera, shutter
        self.own_columns, self.precision = own_unknowns(shutter is not None)
        self.planes, self.lens = marker_planes(field), camera.packed

    @cached_property
    def _edges(self) -> EdgeTable:
        return EdgeTable.of(self.field.family, self.field.ids.tolist())

    def locate(self, image: Array, predicted: Array | None = None) -> CameraPose | None:
        """The pose in one uint8 RGB or grey image, or None unless the markers in it settle the pose.

        A `predicted` T_camera_world, as from `predict_next`, saves the search if the edges confirm it.
        """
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
        poses = [
            pose
            for pose in poses
            if pose.residual_px <= _HOPELESS_RESIDUAL * min(p.residual_px for p in poses)
        ]
        on_edges = [self.fit_edges(grey, pose.T_camera_world, True, pose.motion) for pose in poses]
        # A field far from its drawing has no edges where they are expected; its corners still give a pose.
        poses = [pose for pose in on_edges if pose and 2 * len(pose.marker_ids) > len(agreeing)] or poses
        best, *others = sorted(poses, key=lambda pose: (-len(pose.marker_ids), pose.residual_px))
        return None if any(_rivals(best, other) for other in others) else best

    def corner_sightings(self, detections: list[Detection]) -> Sightings:
        index = np.array([self.field.index_of[marker.id] for marker in detections], int)
        return Sightings.of_corners(
            index, UNIT_CORNERS, np.reshape([m.corners for m in detections], (-1, 4, 2))
        )

    def measure(
        self,
        grey: Array,
        T_camera_world: Array,
        wide: bool = False,
        stride: int = 1,
        motion: Array = NO_MOTION,
    ) -> Sightings:
        """The edges of those markers that appear where the pose puts them."""
        planes = T_camera_world[:3] @ self.planes
        if self.shutter:
            planes = self.shutter.moved_planes(planes, self.camera, motion)
        seen, share = measure_edges(grey, self.lens, planes, self._edges, wide=wide, stride=stride)
        return seen.subset(share[seen.marker] >= (_AGREEING_SHARE - _WIDE_LENIENCE * wide))

    def rows(
        self, seen: Sightings, T: Array, bias: Array, motion: Array, columns: int = POSE_COLUMNS
    ) -> Array:
        """The sightings' residuals and Jacobian. Under a rolling shutter the motion's columns follow."""
        rows = sighting_rows(seen, self.planes, self.lens, T, bias, columns)
        if self.shutter is None:
            return rows
        return self.shutter.with_motion(
            rows, seen, self.camera, T, motion, self.shutter.prior_root(T, self.field)
        )

    def prior_values(self, T: Array, motion: Array) -> Array:
        """How far the image's own unknowns are from their prior's mean. Only the motion has one."""
        whitened = (
            np.linalg.solve(self.shutter.prior_root(T, self.field), motion) if self.shutter else motion[:0]
        )
        return np.r_[np.zeros(POSE_COLUMNS - 1), whitened]

    def stepped(self, T: Array, bias: Array, motion: Array, step: Array) -> tuple[Array, Array, Array]:
        """The pose, the edges' biases and the motion after a step of the image's own unknowns."""
        if self.shutter:
            motion = motion + self.shutter.prior_root(T, self.field) @ step[POSE_COLUMNS - 1 :]
        return moved_by(T, step), bias + step[6 : POSE_COLUMNS - 1], motion

    def fit_edges(
        self, grey: Array, T: Array, searched: bool, motion: Array = NO_MOTION
    ) -> CameraPose | None:
        """Starts from a pose that is right to half a cell. None if no marker confirms it."""
        bias, wide = NO_BIAS, True
        for attempt in range(_MOST_STEPS):
            is_sparse = wide and len(self.field) > _LARGE_FIELD and not searched
            seen = self.measure(grey, T, wide, _SPARSE_STRIDE if is_sparse else 1, motion)
            if len(seen) < _LEAST_EDGES:
                return None
            rows = self.rows(seen, T, bias, motion)
            step, residuals, weights = robust_step(
                rows, self.precision, LEAST_EDGE_SIGMA_PX, 3 if wide else 2, self.prior_values(T, motion)
            )
            T, bias, motion = self.stepped(T, bias, motion, step)
            shift = float(
                np.abs(rows[:, 1:7] @ step[:6] + rows[:, POSE_COLUMNS:] @ step[POSE_COLUMNS - 1 :]).mean()
            )
            if not wide and shift < _SETTLED_PX:
                pose = self._pose(T, residuals, weights, seen, bias, searched, motion)
                return pose if pose.residual_px < _WORST_RESIDUAL * self._cell_px(T, seen) else None
            wide = wide and attempt + 1 < _MOST_WIDE_STEPS and shift > _STILL_FAR * self._cell_px(T, seen)
        return None

    def _cell_px(self, T: Array, seen: Sightings) -> float:
        plane = T[:3] @ self.planes[seen.marker[len(seen) // 2]]
        return float(self.camera.fx * np.linalg.norm(plane[:, 0]) / plane[2, 2] * self._edges.cell)

    def _fit_corners(self, corners: Sightings, T: Array) -> CameraPose:
        motion = NO_MOTION
        for _ in range(3):
            rows, values = self.rows(corners, T, NO_BIAS, motion), self.prior_values(T, motion)
            step, residuals, weights = robust_step(rows, self.precision, _LEAST_CORNER_SIGMA_PX, 2, values)
            T, _, motion = self.stepped(T, NO_BIAS, motion, step)
        return self._pose(T, residuals, weights, corners, NO_BIAS, True, motion)

    def _pose(
        self,
        T: Array,
        residuals: Array,
        weights: Array,
        seen: Sightings,
        bias: Array,
        searched: bool,
        motion: Array,
    ) -> CameraPose:
        inliers = residuals[weights > weights.max() / 5]
        ids = self.field.ids[np.bincount(seen.marker, minlength=len(self.field)) > 0]
        rms = float(np.sqrt(inliers @ inliers / len(inliers)))
        return CameraPose(T, rms, tuple(ids.tolist()), seen, bias, searched, motion)


def _rivals(best: CameraPose, other: CameraPose) -> bool:
    """Whether a clearly different pose explains the image about as well."""
    as_good = (
        len(other.marker_ids) == len(best.marker_ids)
        and other.residual_px < _RIVAL_RESIDUAL * best.residual_px
    )
    return as_good and angle_between(best.T_camera_world, other.T_camera_world) > _RIVAL_DEGREES
