"""Whether an earlier calibration still fits new shots.

The shots are posed under it. Their reprojection errors, each marker's offset, the depth errors and the poses
between sensors are then compared with the figures that the calibration stored.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.calibration.markers.field import MarkerField, drawing_digest
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.calibration.rig.extrinsics import SensorPose, at_lead
from viewsphere.calibration.rig.posed_shots import (
    PosedShots,
    marker_depths,
    median_residual,
    pose_shots,
    with_error_bars,
)
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.calibration.shots import Shot
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, mean_shift

_RESIDUAL_GROWTH, _RESIDUAL_MARGIN_PX, _DEPTH_MARGIN_MM = 1.3, 0.01, 0.1
"""A median residual may grow by this factor, plus a margin for rigs that have almost none."""
_MOVED_GROWTH, _MOVED_MARGIN_PX = 3.0, 0.2
"""A marker has moved if its offset exceeds the usual residual by this factor, plus this margin."""
_MOVED_PERCENTILE = 30
"""The percentile of a marker's offsets that is judged: it must be off in 70% of its views."""
_FEWEST_SAMPLES = 3
"""A median of fewer views or markers would not stand one outlier."""


def misfit_of(
    calibration: RigCalibration,
    shots: Sequence[Shot],
    cameras: Mapping[str, CameraModel],
    drawing: MarkerField | None,
) -> str | None:
    """Says why a stored calibration does not fit these shots, or returns None if it does."""
    if not calibration.field:
        return "it has no markers"
    if drawing is not None and calibration.drawing != drawing_digest(drawing):
        return "it was made for another field"
    poses = {}
    for name, camera in cameras.items():
        own = calibration.sensors.get(name)
        if own is None or own.given_camera != camera:
            return f"it was made without {name}'s present camera file"
        posed = pose_shots([shot for shot in shots if shot.sensor == name], calibration, name, {}, {})
        poses[name] = {p.view: p for p in with_error_bars(posed, calibration, name)}
        if cause := _sensor_misfit(calibration, name, posed):
            return cause
    if not any(poses.values()):
        return "none of its markers is in view"
    return _mounting_misfit(calibration, poses)


def _sensor_misfit(calibration: RigCalibration, name: str, posed: PosedShots) -> str | None:
    own, field = calibration.sensors[name], calibration.field
    residual, usual = median_residual(posed), own.residual_px or 0.0
    if residual is not None and residual > _RESIDUAL_GROWTH * usual + _RESIDUAL_MARGIN_PX:
        return f"{name}'s residual has grown from {usual:.2f} to {residual:.2f} px"
    offsets: dict[int, list[float]] = {}
    for shot, pose in posed:
        for marker in shot.detections:
            if marker.id in field.index_of:
                expected = own.camera.project(
                    apply(pose.T_camera_world, field.corners[field.index_of[marker.id]])
                )
                offsets.setdefault(marker.id, []).append(
                    float(np.linalg.norm((expected - marker.corners).mean(0)))
                )
    for marker_id, seen in offsets.items():
        if (
            len(seen) >= _FEWEST_SAMPLES
            and np.percentile(seen, _MOVED_PERCENTILE) > _MOVED_GROWTH * usual + _MOVED_MARGIN_PX
        ):
            return f"marker {marker_id} has moved"
    samples = marker_depths(posed, calibration, name, {})
    if sum(len(view.marker) for view in samples) >= _FEWEST_SAMPLES:
        if own.depth is None or own.depth.after_mm is None:
            return f"it has no depth correction for {name}"
        error = np.median(np.concatenate([np.abs(own.depth.correction.errors(view)) for view in samples]))
        if error > _RESIDUAL_GROWTH * own.depth.after_mm + _DEPTH_MARGIN_MM:
            return f"{name}'s depth is now {error:.1f} mm off"
    return None


def _mounting_misfit(
    calibration: RigCalibration, poses: Mapping[str, Mapping[tuple[int, int], SensorPose]]
) -> str | None:
    """Names a sensor whose pose against the first has changed by more than their error bars."""
    mounted = [
        (name, own.mounting) for name, own in calibration.sensors.items() if own.mounting and poses.get(name)
    ]
    for name, mounting in mounted[1:]:
        first, of_first = mounted[0]
        T = np.array(mounting.T_sensor_reference) @ np.linalg.inv(of_first.T_sensor_reference)
        gaps = [
            mean_shift(
                pose.T_camera_world,
                T @ at_lead(poses[first][view], pose.lead, calibration.axis),
                REFERENCE_POINTS,
            )
            for view, pose in poses[name].items()
            if view in poses[first]
        ]
        if gaps and np.median(gaps) > mounting.error_mm + of_first.error_mm:
            return f"{name} has moved against {first} by {np.median(gaps):.1f} mm"
    return None
