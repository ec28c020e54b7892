"""A calibrated sensor's final pose for an image: markers first, depth where they are few, and an error bar."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from calibration.depth.correction import DepthCorrection
from calibration.depth.samples import sample_markers
from calibration.least_squares import robust_weights
from calibration.markers.field import MarkerField
from calibration.pose.residuals import POSE_COLUMNS, surface_rows
from calibration.pose.tracker import CameraPose, PoseTracker, moved_by
from calibration.pose.uncertainty import ErrorModel, ModelDoubt
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import invert

FEW_MARKERS = 16
"""With more, depth adds nothing to a pose."""
_MIN_DEPTH_SIGMA_MM = 0.5


class Locator:
    def __init__(
        self,
        field: MarkerField,
        camera: CameraModel,
        doubt: ModelDoubt,
        correction: DepthCorrection | None = None,
        depth_sigma_mm: float = 1.0,
    ) -> None:
        self.tracker = PoseTracker(field, camera)
        self._errors = ErrorModel(self.tracker, doubt)
        self._correction, self._depth_sigma = correction, max(depth_sigma_mm, _MIN_DEPTH_SIGMA_MM)

    def locate(
        self, image: Array, depth: Callable[[], Array | None], predicted: Array | None = None
    ) -> tuple[CameraPose, float] | None:
        """The pose and its 95% error bar in millimetres. `depth` gives measured millimetres, if needed."""
        pose = self.tracker.locate(image, predicted)
        # One marker alone could be a misread or a stray one, and nothing would tell.
        if pose is None or len(pose.marker_ids) < min(2, len(self.tracker.field)):
            return None
        markers, grams = self._errors.marker_grams(pose)
        if self._correction is None or len(markers) >= FEW_MARKERS or (measured := depth()) is None:
            return pose, self._errors.error_mm(markers, grams)
        rows = self._depth_rows(self._correction, measured, pose, markers)
        of_edges = grams.sum(0)[:POSE_COLUMNS, :POSE_COLUMNS] + 1e-6 * np.eye(POSE_COLUMNS)
        residuals = rows[:, 0]
        for _ in range(4):
            of_depth = (rows.T * robust_weights(residuals, self._depth_sigma)) @ rows
            step = -np.linalg.solve((of_edges + of_depth)[1:, 1:], of_depth[1:, 0])
            residuals = rows[:, 0] + rows[:, 1:] @ step
        helped = replace(pose, T_camera_world=moved_by(pose.T_camera_world, step))
        return helped, self._errors.error_mm(markers, grams, of_depth[1:, 1:])

    def _depth_rows(
        self, correction: DepthCorrection, depth: Array, pose: CameraPose, markers: Array
    ) -> Array:
        field = self.tracker.field
        found = sample_markers(depth, self.tracker.camera, field, pose.T_camera_world, markers)
        points = correction.points(found)
        T = field.T_world_marker[found.marker]
        return surface_rows(points, T[:, :3, 3], T[:, :3, 2], invert(pose.T_camera_world))[:, :POSE_COLUMNS]
