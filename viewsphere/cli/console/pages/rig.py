"""Aiming and trying the rig."""

import threading
import time
from dataclasses import asdict
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field
from starlette.responses import Response

from viewsphere.acquisition.capture import MeasuredFrame
from viewsphere.acquisition.capture.checks import flaws
from viewsphere.acquisition.doctor import examine
from viewsphere.acquisition.rig import Rig, load_rig
from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection, search_in_stages
from viewsphere.calibration.markers.drawing import draw_detections
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Activity, Bench
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.capturing import Capturing
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job
from viewsphere.cli.console.preview import Preview
from viewsphere.errors import InputError
from viewsphere.io.images import to_grey

Layer = Literal["colour", "depth"]
_MARKER_TINT, _LABELLED_PX = (0, 220, 90), 28
_CAPTURE_REFRESH_SECONDS = 1.0
"""How long a picture is shown again during a capture, however many pages watch it."""


class Examination(Activity):
    title = "Checking the rig"
    findings: list[dict[str, str]] | None = None

    def run(self) -> None:
        self.findings = [asdict(finding) for finding in examine(self.rig)]


class RigPage:
    def __init__(self, folder: Folder, bench: Bench) -> None:
        self._folder, self._bench = folder, bench
        self._pictures: dict[tuple[str, Layer], tuple[MeasuredFrame, float, Response]] = {}
        self._drawing = threading.Lock()

    @acts
    def watch(self, rig: str) -> None:
        """Starts the live view, afresh if it is on."""
        self._bench.start(Preview(load_rig(self._folder.inside(rig)), self._bench))

    @acts
    def release(self) -> None:
        if isinstance(activity := self._bench.current, Preview):
            activity.stop()

    @reads
    def live(self) -> dict[str, Any]:
        """Asking keeps the live view on."""
        activity, checked = self._bench.current, self._bench.latest(Examination)
        if isinstance(activity, Preview | Capturing):
            activity.watched = time.monotonic()
        preview, ended = activity if isinstance(activity, Preview) else None, self._bench.latest(Preview)
        names = activity.rig.config.sensors if isinstance(activity, Preview | Capturing) else ()
        return {
            "activity": activity.title if activity else None,
            "rig": self._folder.name(activity.rig.path) if activity else None,
            "previewing": preview is not None,
            "error": ended.error if ended and not activity else None,
            "sensors": [_sensor(activity, name) for name in names if activity],
            "table": _table(preview) if preview else None,
            "findings": checked.findings if checked else None,
        }

    @reads
    def picture(self, sensor: str, layer: Layer = "colour", at: str = "") -> Response:
        """`at` only tells one picture's address from the next."""
        activity = self._bench.current
        with self._drawing:
            shown = self._pictures.get((sensor, layer))
            if activity and (shot := activity.shots.get(sensor)):
                sparing = isinstance(activity, Capturing) and not activity.prompt
                recent = shown and sparing and time.monotonic() - shown[1] < _CAPTURE_REFRESH_SECONDS
                if not (shown and (shown[0] is shot or recent)):
                    drawn = _draw(shot, layer, activity.rig if isinstance(activity, Preview) else None)
                    shown = self._pictures[sensor, layer] = shot, time.monotonic(), pictures.jpeg(drawn, 80)
        if shown is None:
            raise InputError(f"{sensor} has given no picture yet.")
        return shown[2]

    @acts
    def jog(self, degrees: Annotated[float, Field(ge=-360, le=360)]) -> None:
        self._preview().jog(degrees)

    @acts
    def spin(self) -> None:
        self._preview().spin()

    @acts
    def stop(self) -> None:
        """Stops whatever turns the table."""
        if isinstance(activity := self._bench.current, Preview):
            activity.halt()
        elif activity:
            activity.stop()

    @acts
    def tilt(self, elevation: Annotated[float, Field(gt=0, le=90)]) -> None:
        self._preview().tilt(elevation)

    @acts
    def photograph(self) -> None:
        self._preview().photograph()

    @acts
    def doctor(self, rig: str) -> Job:
        return self._bench.start(Examination(load_rig(self._folder.inside(rig))))

    def _preview(self) -> Preview:
        if not isinstance(activity := self._bench.current, Preview):
            raise InputError("This needs the live view. Start it first.")
        return activity


def _sensor(activity: Activity, name: str) -> dict[str, Any]:
    shot, preview = activity.shots.get(name), activity if isinstance(activity, Preview) else None
    info = activity.infos.get(name)
    problems = [preview.problems[name]] if preview and name in preview.problems else []
    return {
        "name": name,
        "model": info and f"{info.model}, {info.size[0]}×{info.size[1]}",
        "still": bool(info and not info.streams),
        "time": shot and shot.time,
        "has_depth": bool(shot and shot.frame.depth is not None),
        "quality": shot.quality if shot else {},
        "problems": problems + (flaws(shot.quality, activity.rig.config.checks) if shot else []),
    }


def _table(preview: Preview) -> dict[str, Any]:
    info, motor = preview.station.table_info, preview.has_motor
    return {
        "model": info and info.model,
        "motor": motor,
        "can_spin": bool(motor and info and info.can_spin),
        "can_tilt": bool(motor and info and (info.can_tilt or preview.station.lab)),
        "angle": preview.angle,
        "moving": preview.spinning or bool(preview.to_turn),
        "problem": preview.problems.get("table"),
    }


def _draw(shot: MeasuredFrame, layer: Layer, rig: Rig | None) -> Array:
    """With the `rig`'s markers, for which a capture has no time to spare."""
    if layer == "depth":
        if shot.frame.depth is None:
            raise InputError("This sensor has no depth.")
        return pictures.coloured_depth(pictures.live_size(shot.frame.depth))
    rgb = shot.frame.rgb
    small = pictures.live_size(rgb)
    try:
        field = rig.field() if rig else None
    except InputError:  # shown beside the picture
        return small
    found = next(search_in_stages(to_grey(rgb), field.family, field.ids), []) if field else []
    scale = small.shape[1] / rgb.shape[1]
    found = [Detection(marker.id, (marker.corners + 0.5) * scale - 0.5) for marker in found]
    painted = small.copy()
    cv2.fillPoly(painted, [marker.corners.round().astype(np.int32) for marker in found], _MARKER_TINT)
    legible = all(np.ptp(marker.corners, axis=0).max() > _LABELLED_PX for marker in found)
    return draw_detections(cv2.addWeighted(small, 0.55, painted, 0.45, 0), found, labels=legible)
