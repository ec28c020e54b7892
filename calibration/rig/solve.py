"""From shots to a rig's calibration, and whether an earlier calibration still fits them."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np

from viewsphere.calibration.depth.fit import DepthFit, fit_depth
from viewsphere.calibration.depth.samples import DepthSamples
from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.field import MarkerField, drawing_digest, encode_field
from viewsphere.calibration.pose.locator import Locator
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS, ErrorModel
from viewsphere.calibration.rig.extrinsics import SensorPose, at_lead, fit_mountings, fit_table_axis
from viewsphere.calibration.rig.rescaling import with_weighed_scale
from viewsphere.calibration.rig.result import RigCalibration, SensorCalibration, pack_draws
from viewsphere.calibration.rig.scale import FieldScale, MeasuredLength, marker_size
from viewsphere.calibration.shots import Shot
from viewsphere.calibration.survey.survey import MAX_MARKERS, MIN_SHOTS, Survey, survey_drawn, survey_loose
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, mean_shift
from viewsphere.parallel import parallel_map

_NOTABLE_PX = 0.5
_GROWN, _RESIDUAL_MARGIN_PX, _DEPTH_MARGIN_MM = 1.3, 0.01, 0.1
"""A median residual may grow by this factor, plus a margin for rigs that have almost none."""
_MOVED, _MOVED_MARGIN_PX = 3.0, 0.2
"""The same for the offset of one marker."""
_MOST_VIEWS = 30
"""A percentile: a marker has moved if it is off in 70% of the views that show it."""
_Posed = list[tuple[Shot, CameraPose]]
_Zooms = Mapping[Shot, float]


def solve_rig(
    shots: Sequence[Shot],
    cameras: Mapping[str, CameraModel],
    family: Family,
    drawing: MarkerField | None,
    stated_size: float | None = None,
    length: MeasuredLength | None = None,
) -> RigCalibration:
    """`shots` are in the order taken. Without a `drawing`, the markers are surveyed from nothing."""
    survey: Survey | None
    if drawing is None:
        survey = survey_loose(shots, family, stated_size, cameras, length)
    else:
        survey = survey_drawn(shots, drawing, cameras)
    if survey:
        base = _surveyed(survey, drawing)
    else:
        assert drawing is not None
        base = _as_drawn(drawing, cameras)
    starts = {view.shot: view.T_camera_world for view in survey.bundle.posed} if survey else {}
    zooms = {view.shot: view.zoom for view in survey.bundle.posed if view.zoom} if survey else {}
    sensors, poses = {}, {}
    for name, own in base.sensors.items():
        posed = _pose_all([shot for shot in shots if shot.sensor == name], base, name, starts, zooms)
        poses[name] = _with_error_bars(posed, base, name)
        update: dict[str, object] = {"shots": len(posed), "residual_px": _median_residual(posed)}
        if survey and drawing:
            as_drawn = PoseTracker(drawing, own.given_camera)
            tried = [(shot, as_drawn.from_detections(shot.grey, shot.detections)) for shot, _ in posed[::8]]
            update["drawn_residual_px"] = _median_residual([(shot, pose) for shot, pose in tried if pose])
        if any(shot.depth is not None for shot in shots if shot.sensor == name):
            try:
                update["depth"], update["depth_follows_zoom"] = _fit_depth(posed, base, name, zooms)
            except FitError as error:
                raise FitError(f"sensor {name}: {error}") from error
        sensors[name] = own.model_copy(update=update)
    if not any(poses.values()):
        raise FitError(
            f"no image shows two of the field's markers. Check that they are in view, that the family is"
            f" {family.name}, and that the field and camera files are the right ones"
        )
    poses = dict(sorted(poses.items(), key=lambda item: -len(item[1])))
    axis = fit_table_axis(next(iter(poses.values())))
    for name, mounting in fit_mountings(poses, axis).items():
        sensors[name] = sensors[name].model_copy(update={"mounting": mounting})
    scale = FieldScale(stated_marker_mm=marker_size(base.field) if base.scale_from == "markers" else None)
    solved = {"sensors": sensors, "axis": axis, "length": length, "scale": scale}
    return with_weighed_scale(base.model_copy(update=solved))


def _as_drawn(drawing: MarkerField, cameras: Mapping[str, CameraModel]) -> RigCalibration:
    return RigCalibration(
        field_cfg=encode_field(drawing),
        drawing=drawing_digest(drawing),
        surveyed=False,
        sensors={
            name: SensorCalibration(given_camera=camera, camera=camera) for name, camera in cameras.items()
        },
        notices=(
            f"The field is used as drawn: a survey needs {MIN_SHOTS} views, at most {MAX_MARKERS} markers.",
        ),
    )


def _surveyed(survey: Survey, drawing: MarkerField | None) -> RigCalibration:
    bundle, at = survey.bundle, survey.bundle.unknowns
    sensors = {
        name: SensorCalibration(
            given_camera=bundle.given[name],
            camera=bundle.cameras[name],
            lens_gain=survey.lens_gains.get(name, 0.0),
            zooms=_zoom_levels([view.zoom for view in bundle.posed if view.shot.sensor == name]),
            correlation=bundle.correlation[name],
            draws=pack_draws(survey.draws[:, np.r_[at.size, at.lens(index)]]),
        )
        for index, name in enumerate(bundle.sensors)
    }
    notices = [f"Marker {finding.id} is {finding.fault}." for finding in survey.findings if finding.fault]
    notices += [
        f"{name}: the lens was refined, since held-out views prefer it. That moves pixels by {moved:.1f}."
        for name, own in sensors.items()
        if (moved := _pixels_moved(own.given_camera, own.camera)) > _NOTABLE_PX
    ]
    return RigCalibration(
        field_cfg=encode_field(bundle.field),
        drawing=drawing_digest(drawing),
        surveyed=True,
        scale_from=survey.scale_from,
        markers=tuple(survey.findings),
        sensors=sensors,
        notices=tuple(notices),
        marker_draws=pack_draws(survey.draws[:, at.markers]),
    )


def _zoom_levels(zooms: Sequence[float | None]) -> tuple[float, ...]:
    """One for each run of shots that have a zoom of their own."""
    runs = ([zoom for zoom in run if zoom] for _, run in groupby(zooms, bool))
    return tuple(float(np.median(run)) for run in runs if run)


def _pixels_moved(before: CameraModel, after: CameraModel) -> float:
    """The most, over the middle half of the image."""
    pixels = np.mgrid[0.25:0.75:3j, 0.25:0.75:3j].T * before.size
    return float(np.linalg.norm(after.project(before.rays(pixels)) - pixels, axis=-1).max())


def _pose_all(
    shots: Sequence[Shot], calibration: RigCalibration, sensor: str, starts: Mapping, zooms: _Zooms
) -> _Posed:
    usual = PoseTracker(calibration.field, calibration.sensors[sensor].camera)

    def pose_of(shot: Shot) -> CameraPose | None:
        tracker = PoseTracker(usual.field, usual.camera.zoomed(zooms[shot])) if shot in zooms else usual
        started = shot in starts and tracker.fit_edges(shot.grey, starts[shot], searched=False)
        return started or tracker.from_detections(shot.grey, shot.detections)

    found = zip(shots, parallel_map(pose_of, shots), strict=True)
    return [(shot, pose) for shot, pose in found if pose and len(pose.marker_ids) >= min(2, len(usual.field))]


def _with_error_bars(posed: _Posed, calibration: RigCalibration, sensor: str) -> list[SensorPose]:
    model = ErrorModel(
        PoseTracker(calibration.field, calibration.sensors[sensor].camera), calibration.error_samples(sensor)
    )
    return [
        SensorPose(
            shot.view, pose.T_camera_world, model.error_mm(*model.marker_grams(pose)), shot.azimuth, shot.lead
        )
        for shot, pose in posed
    ]


def _median_residual(posed: _Posed) -> float | None:
    return float(np.median([pose.residual_px for _, pose in posed])) if posed else None


def _fit_depth(
    posed: _Posed, calibration: RigCalibration, sensor: str, zooms: _Zooms
) -> tuple[DepthFit, bool]:
    """The fit, and whether depth follows the zoom. A sensor that registers it by factory values does not."""
    fits = [
        fit_depth(
            _depth_samples(posed, calibration, sensor, tried), unit_slope=calibration.scale_from == "depth"
        )
        for tried in ([zooms, {}] if zooms else [zooms])
    ]
    best = min(fits, key=lambda fit: fit.after_mm or 0.0)
    return best, best is fits[0]


def _depth_samples(
    posed: _Posed, calibration: RigCalibration, sensor: str, zooms: _Zooms
) -> list[DepthSamples]:
    camera, field = calibration.sensors[sensor].camera, calibration.field
    return [
        shot.depth_samples(
            camera.zoomed(zooms.get(shot, 0.0)), field, pose.T_camera_world, np.unique(pose.sightings.marker)
        )
        for shot, pose in posed
        if shot.depth is not None
    ]


def locator_for(calibration: RigCalibration, sensor: str) -> Locator:
    own, depth = calibration.sensors[sensor], calibration.sensors[sensor].depth or DepthFit()
    # A correction from a single view has only learnt that view's pose, and cannot improve on it.
    correction = depth.correction if depth.after_mm is not None and calibration.surveyed else None
    return Locator(
        calibration.field, own.camera, calibration.error_samples(sensor), correction, depth.after_mm or 1.0
    )


def misfit_of(
    calibration: RigCalibration,
    shots: Sequence[Shot],
    cameras: Mapping[str, CameraModel],
    drawing: MarkerField | None,
) -> str | None:
    """Why a stored calibration does not fit these shots, or None if it does."""
    if drawing is not None and calibration.drawing != drawing_digest(drawing):
        return "it was made for another field"
    poses = {}
    for name, camera in cameras.items():
        own = calibration.sensors.get(name)
        if own is None or own.given_camera != camera:
            return f"it was made without {name}'s present camera file"
        posed = _pose_all([shot for shot in shots if shot.sensor == name], calibration, name, {}, {})
        poses[name] = {p.view: p for p in _with_error_bars(posed, calibration, name)}
        if cause := _sensor_misfit(calibration, name, posed):
            return cause
    if not any(poses.values()):
        return "none of its markers is in view"
    return _mounting_misfit(calibration, poses)


def _sensor_misfit(calibration: RigCalibration, name: str, posed: _Posed) -> str | None:
    own, field = calibration.sensors[name], calibration.field
    residual, usual = _median_residual(posed), own.residual_px or 0.0
    if residual is not None and residual > _GROWN * usual + _RESIDUAL_MARGIN_PX:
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
        if len(seen) >= 3 and np.percentile(seen, _MOST_VIEWS) > _MOVED * usual + _MOVED_MARGIN_PX:
            return f"marker {marker_id} has moved"
    samples = _depth_samples(posed, calibration, name, {})
    if sum(len(view.marker) for view in samples) >= 3:
        if own.depth is None or own.depth.after_mm is None:
            return f"it has no depth correction for {name}"
        error = np.median(np.concatenate([np.abs(own.depth.correction.errors(view)) for view in samples]))
        if error > _GROWN * own.depth.after_mm + _DEPTH_MARGIN_MM:
            return f"{name}'s depth is now {error:.1f} mm off"
    return None


def _mounting_misfit(
    calibration: RigCalibration, poses: Mapping[str, Mapping[tuple[int, int], SensorPose]]
) -> str | None:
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
