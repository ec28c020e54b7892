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
from viewsphere.acquisition.capture.station import TABLE
from viewsphere.acquisition.doctor import examine
from viewsphere.acquisition.rig import Rig
from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection, search_in_stages
from viewsphere.calibration.markers.drawing import draw_detections
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Activity, Bench, rig_at, settings_of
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

    def __init__(self, rig: Rig, bench: Bench) -> None:
        super().__init__(rig)
        self.findings: list[dict[str, str]] | None = None
        self._bench, self._device_changes = bench, 0

    @property
    def turns_table(self) -> bool:
        return True

    def run(self) -> None:
        self._device_changes = self._bench.device_changes
        self.findings = [asdict(finding) for finding in examine(self.rig)]

    def still_holds(self, settings: str, preview: Preview | None) -> bool:
        """Whether the rig's files are as they were, and no device has come or gone."""
        found_fault = any(finding["state"] == "fault" for finding in self.findings or ())
        if preview and preview.failures and not found_fault:
            self.findings = None
        return (self.settings, self._device_changes) == (settings, self._bench.device_changes)


class RigPage:
    def __init__(self, folder: Folder, bench: Bench) -> None:
        self._folder, self._bench = folder, bench
        self._pictures: dict[tuple[str, Layer], tuple[MeasuredFrame, float, Response]] = {}
        self._drawing = threading.Lock()

    @acts
    def watch(self, rig: str, unasked: bool = False) -> None:
        """Starts the live view, afresh if it is on."""
        start = self._bench.start_unasked if unasked else self._bench.start
        start(Preview(rig_at(self._folder.inside(rig)), self._bench))

    @acts
    def release(self) -> None:
        self._bench.release()

    @reads
    def live(self, rig: str) -> dict[str, Any]:
        """What is known of this rig, and nothing of any other. Asking keeps its live view on."""
        file, activity = self._folder.inside(rig), self._bench.current
        own = activity if isinstance(activity, Preview | Capturing) and activity.rig.path == file else None
        if own:
            own.watched = time.monotonic()
        preview = own if isinstance(own, Preview) else None
        try:
            settings, fault = settings_of(rig_at(file)), None
        except InputError as error:
            settings, fault = "", str(error)
        checked, last = self._bench.latest(Examination), self._bench.latest(Preview)
        return {
            "activity": activity and activity.title,
            "other_rig": activity and activity.rig.path != file and self._folder.name(activity.rig.path),
            "previewing": preview is not None,
            "released": self._bench.released,
            "fault": fault,
            "error": last.error if last and last.settings == settings else None,
            "sensors": [_sensor(own, name) for name in own.rig.config.sensors] if own else [],
            "table": preview and _table(preview),
            "findings": checked.findings if checked and checked.still_holds(settings, preview) else None,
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
    def jog(self, rig: str, degrees: Annotated[float, Field(ge=-360, le=360)]) -> None:
        self._preview(rig).jog(degrees)

    @acts
    def spin(self, rig: str) -> None:
        self._preview(rig).spin()

    @acts
    def halt(self) -> None:
        """Ends a spin or a jog, and leaves a capture alone."""
        if isinstance(activity := self._bench.current, Preview):
            activity.halt()

    @acts
    def stop(self) -> None:
        """Stops whatever turns the table."""
        if isinstance(activity := self._bench.current, Preview):
            activity.halt()
        elif activity:
            activity.stop()

    @acts
    def tilt(self, rig: str, elevation: Annotated[float, Field(gt=0, le=90)]) -> None:
        self._preview(rig).tilt(elevation)

    @acts
    def photograph(self, rig: str) -> None:
        self._preview(rig).photograph()

    @acts
    def doctor(self, rig: str) -> Job:
        return self._bench.start(Examination(rig_at(self._folder.inside(rig)), self._bench))

    def _preview(self, rig: str) -> Preview:
        activity = self._bench.current
        if not isinstance(activity, Preview) or activity.rig.path != self._folder.inside(rig):
            raise InputError(f"This needs the live view of {rig}. Start it first.")
        return activity


def _sensor(activity: Preview | Capturing, name: str) -> dict[str, Any]:
    """`stale` says that the last picture no longer shows what is so. Its figures are then left out."""
    shot, info = activity.shots.get(name), activity.infos.get(name)
    if isinstance(activity, Preview):
        failure, still = activity.failures.get(name), activity.stills.get(name)
        problem, stale = failure or activity.problems.get(name), bool(failure) or activity.is_outdated(name)
    else:
        prompt, problem, still = activity.prompt, None, None
        stale = bool(prompt and not (prompt.cameras_work and info and info.streams))
    quality = shot.quality if shot and not stale else {}
    return {
        "name": name,
        "model": info and f"{info.model}, {info.size[0]}×{info.size[1]}",
        "still": bool(info and not info.streams),
        "age": still and round(time.monotonic() - still.time),
        "time": shot and shot.time,
        "stale": stale,
        "has_depth": bool(shot and shot.frame.depth is not None),
        "quality": quality,
        "problems": [
            *filter(None, [problem]),
            *(flaws(quality, activity.rig.config.checks) if quality else ()),
        ],
    }


def _table(preview: Preview) -> dict[str, Any]:
    info, motor = preview.station.table_info, preview.has_motor
    return {
        "model": info and info.model,
        "motor": motor,
        "can_spin": bool(motor and info and info.can_spin),
        "can_tilt": bool(motor and info and (info.can_tilt or preview.station.lab)),
        "angle": preview.angle,
        "moving": preview.turns_table,
        "problem": preview.failures.get(TABLE),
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
