"""Calibrating a rig from its shots, in stages.

Bundle adjustment (`survey`) first fits the markers and the lenses. With those fixed, each shot's camera pose
is fitted to the markers' edges. The poses then give each sensor's depth correction, the table's axis and the
sensors' extrinsics. Last, all sources of scale are weighed. Each stage's module states its unknowns,
residuals and priors.
"""

from collections.abc import Mapping, Sequence, Set
from itertools import groupby

import numpy as np

from viewsphere.calibration.depth.fit import DepthFit, fit_depth
from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.field import MarkerField, drawing_digest, encode_field
from viewsphere.calibration.pose.locator import Locator
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.calibration.pose.uncertainty import SIGMAS_IN_BAR
from viewsphere.calibration.rig.extrinsics import fit_mountings, fit_table_axis
from viewsphere.calibration.rig.posed_shots import (
    PosedShots,
    ShotZooms,
    marker_depths,
    median_residual,
    pose_shots,
    with_error_bars,
)
from viewsphere.calibration.rig.rescaling import with_weighed_scale
from viewsphere.calibration.rig.result import RigCalibration, SensorCalibration, pack_draws
from viewsphere.calibration.rig.scale import FieldScale, MeasuredLength, marker_size
from viewsphere.calibration.shots import Shot
from viewsphere.calibration.survey.corner_stage import MAX_MARKERS
from viewsphere.calibration.survey.survey import MIN_SHOTS, Survey, survey_drawn, survey_loose
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel

_NOTABLE_PX = 0.5
"""A refined lens gets a notice if it moves a pixel by more than this."""
_DRAWN_RESIDUAL_STEP = 8
"""Every eighth shot is also posed against the drawing, which only gives a figure for the report."""


def solve_rig(
    shots: Sequence[Shot],
    cameras: Mapping[str, CameraModel],
    family: Family,
    drawing: MarkerField | None,
    stated_size: float | None = None,
    length: MeasuredLength | None = None,
    unknown: Set[str] = frozenset(),
) -> RigCalibration:
    """Calibrates a rig.

    Args:
        shots: The images, in the order taken.
        cameras: Each sensor's camera, as given.
        family: The markers' family.
        drawing: The field as drawn. Without one, the markers' layout is found from the shots alone.
        stated_size: The width of loose markers in millimetres, if it is known.
        length: A length measured on the printed field.
        unknown: The sensors whose lens nothing states. Of their `cameras` only the image size is used.

    Raises:
        FitError: If too few markers are seen, depth contradicts them, or the views cannot fix a lens.
    """
    survey: Survey | None
    if drawing is None:
        survey = survey_loose(shots, family, stated_size, cameras, length, unknown)
    else:
        survey = survey_drawn(shots, drawing, cameras, unknown)
    if survey:
        base = _surveyed(survey, drawing, cameras)
    else:
        assert drawing is not None
        base = _as_drawn(drawing, cameras)
    starts = {view.shot: view for view in survey.bundle.posed} if survey else {}
    zooms = {view.shot: view.zoom for view in survey.bundle.posed if view.zoom} if survey else {}
    sensors, poses = {}, {}
    for name, own in base.sensors.items():
        posed = pose_shots([shot for shot in shots if shot.sensor == name], base, name, starts, zooms)
        poses[name] = with_error_bars(posed, base, name)
        update: dict[str, object] = {"shots": len(posed), "residual_px": median_residual(posed)}
        if survey and drawing:
            as_drawn = PoseTracker(drawing, own.camera if name in unknown else own.given_camera)
            tried = [
                (shot, as_drawn.from_detections(shot.grey, shot.detections))
                for shot, _ in posed[::_DRAWN_RESIDUAL_STEP]
            ]
            update["drawn_residual_px"] = median_residual([(shot, pose) for shot, pose in tried if pose])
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


def _surveyed(
    survey: Survey, drawing: MarkerField | None, given: Mapping[str, CameraModel]
) -> RigCalibration:
    bundle, at = survey.bundle, survey.bundle.unknowns
    sensors = {
        name: SensorCalibration(
            given_camera=given[name],
            camera=bundle.cameras[name],
            lens_gain=survey.lens_gains.get(name, 0.0),
            zooms=_zoom_levels([view.zoom for view in bundle.posed if view.shot.sensor == name]),
            shutter=bundle.shutters.get(name),
            correlation=bundle.correlation[name],
            draws=pack_draws(survey.draws[:, np.r_[at.size, at.lens(index)]]),
        )
        for index, name in enumerate(bundle.sensors)
    }
    notices = [f"Marker {finding.id} is {finding.fault}." for finding in survey.findings if finding.fault]
    notices += [
        f"{name}: the lens was refined, since held-out views prefer it. That moves pixels by {moved:.1f}."
        for name, own in sensors.items()
        if name not in bundle.unknown and (moved := _pixels_moved(own.given_camera, own.camera)) > _NOTABLE_PX
    ]
    notices += [
        f"{name}: the lens comes from the markers. Its focal length is {bundle.cameras[name].fx:.0f} px,"
        f" ±{SIGMAS_IN_BAR * np.sqrt(bundle.lenses[name].covariance[0, 0]) / bundle.cameras[name].fx:.1%}."
        for name in sorted(bundle.unknown)
    ]
    notices += [f"{name}: the views show a rolling shutter, which is undone." for name in bundle.shutters]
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
    """The median change of focal length in each run of shots that have one of their own."""
    runs = ([zoom for zoom in run if zoom] for _, run in groupby(zooms, bool))
    return tuple(float(np.median(run)) for run in runs if run)


def _pixels_moved(before: CameraModel, after: CameraModel) -> float:
    """The largest distance between the two cameras' projections, over the middle half of the image."""
    pixels = np.mgrid[0.25:0.75:3j, 0.25:0.75:3j].T * before.size
    return float(np.linalg.norm(after.project(before.rays(pixels)) - pixels, axis=-1).max())


def _fit_depth(
    posed: PosedShots, calibration: RigCalibration, sensor: str, zooms: ShotZooms
) -> tuple[DepthFit, bool]:
    """The fit, and whether depth follows the zoom. A sensor that registers it by factory values does not."""
    fits = [
        fit_depth(
            marker_depths(posed, calibration, sensor, tried), unit_slope=calibration.scale_from == "depth"
        )
        for tried in ([zooms, {}] if zooms else [zooms])
    ]
    best = min(fits, key=lambda fit: fit.after_mm or 0.0)
    return best, best is fits[0]


def locator_for(calibration: RigCalibration, sensor: str) -> Locator:
    """The `Locator` that finds this sensor's camera poses under the calibration."""
    own, depth = calibration.sensors[sensor], calibration.sensors[sensor].depth or DepthFit()
    # A correction from a single view has only learnt that view's pose, and cannot improve on it.
    correction = depth.correction if depth.after_mm is not None and calibration.surveyed else None
    return Locator(
        calibration.field,
        own.camera,
        calibration.error_samples(sensor),
        correction,
        depth.after_mm or 1.0,
        own.shutter,
    )
