"""Posing a sensor's shots under a rig's calibration, for solving it and for validating it."""

from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.calibration.depth.samples import DepthSamples
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker
from viewsphere.calibration.pose.uncertainty import ErrorModel
from viewsphere.calibration.rig.extrinsics import SensorPose
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.calibration.shots import Shot
from viewsphere.calibration.survey.placement import PosedShot
from viewsphere.parallel import parallel_map

PosedShots = list[tuple[Shot, CameraPose]]
ShotZooms = Mapping[Shot, float]
"""The relative change of focal length, for the shots that have one."""


def pose_shots(
    shots: Sequence[Shot],
    calibration: RigCalibration,
    sensor: str,
    starts: Mapping[Shot, PosedShot],
    zooms: ShotZooms,
) -> PosedShots:
    """Fits each shot's camera pose, from its entry in `starts` or else from its detected markers.

    A shot is left out unless it shows two markers, or the only one of the field.
    """
    usual = _tracker(calibration, sensor)

    def pose_of(shot: Shot) -> CameraPose | None:
        tracker = _tracker(calibration, sensor, zooms[shot]) if shot in zooms else usual
        started = (start := starts.get(shot)) and tracker.fit_edges(
            shot.grey, start.T_camera_world, False, start.motion
        )
        return started or tracker.from_detections(shot.grey, shot.detections)

    found = zip(shots, parallel_map(pose_of, shots), strict=True)
    return [(shot, pose) for shot, pose in found if pose and len(pose.marker_ids) >= min(2, len(usual.field))]


def _tracker(calibration: RigCalibration, sensor: str, zoom: float = 0.0) -> PoseTracker:
    own = calibration.sensors[sensor]
    return PoseTracker(calibration.field, own.camera.zoomed(zoom), own.shutter)


def with_error_bars(posed: PosedShots, calibration: RigCalibration, sensor: str) -> list[SensorPose]:
    """The poses, each with its 95% error bar in millimetres."""
    model = ErrorModel(_tracker(calibration, sensor), calibration.error_samples(sensor))
    return [
        SensorPose(
            shot.view, pose.T_camera_world, model.error_mm(*model.marker_grams(pose)), shot.azimuth, shot.lead
        )
        for shot, pose in posed
    ]


def median_residual(posed: PosedShots) -> float | None:
    """The median of the poses' RMS reprojection errors in pixels, or None without poses."""
    return float(np.median([pose.residual_px for _, pose in posed])) if posed else None


def marker_depths(
    posed: PosedShots, calibration: RigCalibration, sensor: str, zooms: ShotZooms
) -> list[DepthSamples]:
    """For each shot with depth, what it measures on the markers that its pose was fitted to."""
    camera, field = calibration.sensors[sensor].camera, calibration.field
    return [
        shot.depth_samples(
            camera.zoomed(zooms.get(shot, 0.0)), field, pose.T_camera_world, np.unique(pose.sightings.marker)
        )
        for shot, pose in posed
        if shot.depth is not None
    ]
