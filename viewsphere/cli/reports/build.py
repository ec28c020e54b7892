"""The report of a build: coverage, residuals, the calibration, and the worst frames with overlays."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from viewsphere.acquisition.export.build import BuiltRecording, BuiltSequence
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.markers.drawing import draw_detections
from viewsphere.cli.reports.calibration import calibration_section
from viewsphere.cli.reports.charts import Series, scatter, shade
from viewsphere.cli.reports.page import image_url, report_output, write_page
from viewsphere.dataset.models import leading_models
from viewsphere.dataset.overlays import MAGENTA, draw_outlines
from viewsphere.errors import InputError
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.transforms import apply, view_angles

_WORST, _PICTURE_WIDTH = 3, 720


def check_build_report(path: Path) -> None:
    """Raises InputError before the build if its report would destroy another file."""
    report_output(path, "build.html").check()


def write_build_report(path: Path, built: Sequence[BuiltRecording], remarks: Sequence[str] = ()) -> None:
    recordings = [
        {
            "built": one,
            "sequences": [_sequence(one, sequence) for sequence in one.sequences],
            "calibration": calibration_section(one.calibration),
        }
        for one in built
    ]
    write_page(path, "build.html", "Dataset report", recordings=recordings, remarks=remarks)


def _sequence(built: BuiltRecording, sequence: BuiltSequence) -> dict:
    poses = sequence.poses
    errors = {number: pose.error_mm or 0.0 for number, pose in poses.items()}
    residuals = {number: pose.residual_px for number, pose in poses.items() if pose.residual_px is not None}
    usual_error, usual_residual = np.median(list(errors.values())), np.median(list(residuals.values()) or [1])
    badness = {
        n: max(errors[n] / usual_error, residuals.get(n, 0) / max(usual_residual, 1e-6)) for n in poses
    }
    captions = {number: _caption(sequence, number) for number in poses}
    series = Series("", "#2166ac", list(residuals.items()), [captions[number] for number in residuals])
    pictures = [
        (_raw_picture(built, sequence, n), f"View {n}: {why}")
        for n, why in list(sequence.gaps.items())[:_WORST]
    ]
    pictures += [
        (_overlay(built, sequence, n), captions[n]) for n in sorted(poses, key=lambda n: -badness[n])[:_WORST]
    ]
    return {
        "of": sequence,
        "error_mm": (usual_error, max(errors.values())),
        "residual_px": usual_residual if residuals else None,
        "markers": np.median([len(pose.markers) for pose in poses.values()]),
        "sphere": [_sphere_point(sequence, n, errors[n] / (2 * usual_error), captions[n]) for n in poses],
        "halves": sorted({view.flipped for view in sequence.views.values()}),
        "residuals": scatter([series], "view", "edge residual, px") if residuals else None,
        "pictures": [(image_url(picture), caption) for picture, caption in pictures if picture is not None],
    }


def _caption(sequence: BuiltSequence, number: int) -> str:
    pose = sequence.poses[number]
    if pose.borrowed_from:
        return f"View {number}: ±{pose.error_mm:.2f} mm, borrowed from {pose.borrowed_from}"
    if not pose.markers:
        return f"View {number}: ±{pose.error_mm:.2f} mm, from the trajectory"
    return f"View {number}: ±{pose.error_mm:.2f} mm, {pose.residual_px:.2f} px on {len(pose.markers)} markers"


def _sphere_point(sequence: BuiltSequence, number: int, share: float, caption: str) -> dict:
    view = sequence.views[number]
    assert view.T_camera_world is not None
    elevation, azimuth = view_angles(view.T_camera_world)
    x, y = (90 - elevation) * np.cos(np.radians(azimuth)), (elevation - 90) * np.sin(np.radians(azimuth))
    return {
        "x": round(x, 1),
        "y": round(y, 1),
        "flipped": view.flipped,
        "colour": shade(share - 0.5),
        "label": caption,
    }


def _shrunk(rgb: Array) -> tuple[Array, float]:
    scale = min(_PICTURE_WIDTH / rgb.shape[1], 1.0)
    return cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), scale


def _raw_picture(built: BuiltRecording, sequence: BuiltSequence, number: int) -> Array | None:
    with suppress(InputError, KeyError):  # a frame that is unreadable or missing has its notice
        sensor = sequence.id.sensor
        return _shrunk(
            LoadedFrame(built.recording, sensor, built.recording.views()[number].frames[sensor]).rgb()
        )[0]
    return None


def _overlay(built: BuiltRecording, sequence: BuiltSequence, number: int) -> Array:
    view, field = sequence.views[number], built.calibration.field
    assert view.T_camera_world is not None
    picture, scale = _shrunk(view.rgb())
    K = windowed(view.K, 0, 0, scale)
    corners = project_pinhole(K, apply(view.T_camera_world, field.corners))
    used = [Detection(i, corners[field.index_of[i]]) for i in sequence.poses[number].markers]
    meshes = leading_models(built.annotations.models) if built.annotations else {}
    placed = [(meshes[instance.obj_id], instance.T_camera_model, MAGENTA) for instance in view.instances]
    return draw_outlines(draw_detections(picture, used, labels=False), K, placed)
