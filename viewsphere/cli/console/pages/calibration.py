"""Calibrating a lens from a board, and a rig from a recording."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from viewsphere.acquisition.recording.rig_calibration import calibration_of, uses_stored_calibration
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import Rig
from viewsphere.acquisition.rig_editing import name_camera_file
from viewsphere.calibration.intrinsics.board import parse_board
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Bench, rig_at
from viewsphere.cli.console.board_run import BoardRun, WatchedPicker, images_folder
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.cli.console.reviewing import frames_stamp
from viewsphere.errors import InputError


class CalibrationPage:
    def __init__(self, folder: Folder, jobs: Jobs, bench: Bench) -> None:
        self._folder, self._jobs, self._bench = folder, jobs, bench

    @reads
    def sensors(self, rig: str) -> list[dict[str, Any]]:
        loaded = rig_at(self._folder.inside(rig))
        return [self._describe(loaded, name) for name in loaded.config.sensors]

    @acts
    def start(
        self,
        rig: str,
        sensor: str,
        out: str,
        board: str,
        square: float,
        views: Annotated[int, Field(ge=4, le=500)],
        charuco: str = "",
        marker: float | None = None,
    ) -> None:
        file = self._folder.inside(out)
        if file.suffix not in (".yaml", ".yml"):
            raise InputError(f"'{out}' is no name for a camera file. Give it one such as {sensor}.yaml.")
        if taken := _taken(file):
            raise InputError(f"{taken.name} exists already, and is kept. Choose another name.")
        picker = WatchedPicker(parse_board(board, square, charuco or None, marker), views)
        self._bench.start(BoardRun(rig_at(self._folder.inside(rig)), sensor, picker, file))

    @reads
    def state(self, rig: str) -> dict[str, Any] | None:
        """The last lens calibration, if it was of this rig."""
        run = self._bench.latest(BoardRun)
        if run is None or run.rig.path != self._folder.inside(rig):
            return None
        picker = run.picker
        return {
            "id": run.job and run.job.id,
            "sensor": run.sensor,
            "out": self._folder.name(run.out),
            "in_use": _camera_file(rig_at(run.rig.path), run.sensor) == run.out,
            "report": self._folder.name(run.out.with_suffix(".html")) if run.written else None,
            "running": run.running,
            "fitting": run.fitting,
            "error": run.error,
            "frames": picker.frames,
            "verdict": picker.last and picker.last[1].state,
            "kept": len(picker),
            "wanted": picker.wanted,
            "coverage": picker.standing[0],
            "advice": picker.standing[1],
        }

    @reads
    def picture(self, at: str = "") -> Response:
        return pictures.jpeg(self._run().picker.picture(), 80)

    @acts
    def finish(self) -> None:
        self._run().picker.enough.set()

    @acts
    def cancel(self) -> None:
        self._run().stop()

    @acts
    def use(self, rig: str, sensor: str, file: str) -> None:
        name_camera_file(rig_at(self._folder.inside(rig)), sensor, self._folder.inside(file))

    @reads
    def stamp(self, path: str) -> str:
        """Changes when the recording's calibration may have."""
        return frames_stamp(self._folder.inside(path))

    @acts
    def survey(self, path: str) -> Job:
        """The calibration that `build` will use for this recording, as a report."""
        recording = Recording.open(self._folder.sealed(path))

        def work() -> dict[str, Any]:
            from viewsphere.cli.reports.calibration import write_calibration_report  # loads slowly

            page = recording.derived / "rig-calibration.html"
            page.unlink(missing_ok=True)  # derived/ holds nothing of the user's
            write_calibration_report(page, calibration_of(recording))
            return {
                "report": self._folder.name(page),
                "is_stored": uses_stored_calibration(recording),
                "missing": _missing_frames(recording),
            }

        return self._jobs.start(
            f"Calibrating from {recording.path.name}", work, str(recording.derived), shared=True
        )

    def _run(self) -> BoardRun:
        if (run := self._bench.latest(BoardRun)) is None:
            raise InputError("No lens is being calibrated.")
        return run

    def _describe(self, rig: Rig, sensor: str) -> dict[str, Any]:
        named, file = rig.config.sensors[sensor].camera, _camera_file(rig, sensor)
        own = file if file and file.is_relative_to(self._folder.root) else None

        def choices() -> Iterator[Path]:
            yield own or rig.folder / f"{sensor}.yaml"
            yield from (rig.folder / f"{sensor}-{number}.yaml" for number in count(2))

        page = own.with_suffix(".html") if own else None
        return {
            "name": sensor,
            "camera": named if file and file.exists() else None,
            "report": self._folder.name(page) if page and page.exists() else None,
            "out": self._folder.name(next(choice for choice in choices() if not _taken(choice))),
        }


def _camera_file(rig: Rig, sensor: str) -> Path | None:
    named = rig.config.sensors[sensor].camera if sensor in rig.config.sensors else None
    return rig.file(named).resolve() if named else None


def _missing_frames(recording: Recording) -> dict[str, list[int]]:
    """For each sensor that lacks some, the views whose images are not on disk."""
    missing: dict[str, list[int]] = {}
    for number, view in recording.views().items():
        for sensor, frame in view.frames.items():
            if not all((recording.path / name).is_file() for name in (frame.rgb, frame.depth) if name):
                missing.setdefault(sensor, []).append(number)
    return missing


def _taken(camera_file: Path) -> Path | None:
    outputs = camera_file, camera_file.with_suffix(".html"), images_folder(camera_file)
    return next((path for path in outputs if path.exists() or path.is_symlink()), None)
