"""Planning, running and steering a capture."""

from contextlib import closing
from functools import lru_cache
from pathlib import Path
from shutil import disk_usage
from typing import Any

from starlette.responses import Response

from viewsphere.acquisition.capture import Station
from viewsphere.acquisition.capture.estimate import estimate, readable_size
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.acquisition.rig import Rig, load_rig
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Activity, Bench, settings_of
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.capturing import Capturing, stored_grades
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job
from viewsphere.cli.console.reviewing import frames_stamp
from viewsphere.configs import ready_names
from viewsphere.errors import InputError
from viewsphere.io.documents import validate


class Inquiry(Activity):
    """Opens the devices only to learn their sizes and speeds, as `capture --dry-run` does."""

    title, gives_way = "Asking the devices", True

    def __init__(self, rig: Rig, bench: Bench) -> None:
        super().__init__(rig)
        self._bench = bench

    def run(self) -> None:
        with closing(Station(self.rig, poses=False, prompt=lambda _: None)) as station:
            station.open()
            self._bench.devices[settings_of(self.rig)] = dict(station.infos), station.table_info


class CapturePage:
    def __init__(self, folder: Folder, bench: Bench) -> None:
        self._folder, self._bench = folder, bench

    @reads
    def plan(self, name: str) -> dict[str, Any]:
        """A ready plan or a plan file."""
        return Plan.load(name if name in ready_names("plans") else self._folder.inside(name)).model_dump()

    @reads
    def begun(self, out: str) -> dict[str, Any] | None:
        """The plan of a recording that can be resumed."""
        file = self._folder.inside(Path(out) / "plan.yaml")
        return Plan.load(file).model_dump() if file.is_file() else None

    @acts
    def inquire(self, rig: str) -> Job:
        return self._bench.start(Inquiry(load_rig(self._folder.inside(rig)), self._bench))

    @acts
    def outlook(self, rig: str, plan: dict[str, Any], out: str) -> dict[str, Any]:
        """What the plan still has to take into `out`. Its cost is None until the devices have been open."""
        loaded, chosen, folder = self._job(rig, plan, out)
        grades = stored_grades(folder, loaded.config.checks)
        infos, table = self._bench.devices.get(settings_of(loaded), ({}, None))
        cost = None
        if infos.keys() == loaded.config.sensors.keys():
            left = sum(view.number not in grades for view in chosen.views)
            needed = estimate(
                chosen, left, infos, table, loaded.config.table.settle if loaded.config.table else 0
            )
            free = disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
            cost = {
                "seconds": needed.seconds, "size": readable_size(needed.size), "free": readable_size(free),
                "fits": needed.size < free, "sensors": needed.sensors,
            }  # fmt: skip
        return _sphere(chosen, grades) | {"cost": cost, "out": self._folder.name(folder)}

    @acts
    def start(self, rig: str, plan: dict[str, Any], out: str, retake: list[int] | None = None) -> None:
        self._bench.start(Capturing(*self._job(rig, plan, out), retake or []))

    @reads
    def state(self) -> dict[str, Any] | None:
        if (run := self._bench.latest(Capturing)) is None:
            return None
        cost = run.session.estimate
        return _sphere(run.plan, run.grades) | {
            "id": run.job and run.job.id,
            "out": self._folder.name(run.out),
            "plan": run.plan.model_dump(),
            "running": run.running,
            "paused": run.session.paused,
            "waiting": run.prompt is not None,
            "stopping": run.stopping.is_set(),
            "error": run.error,
            "retakes": sorted(run.retakes.copy()),
            "last_view": run.last_view,
            "seconds_per_view": cost.seconds / cost.views if cost and cost.views else None,
            "log": list(run.log.copy()),
        }

    @acts
    def pause(self) -> None:
        self._running().session.pause()

    @acts
    def resume(self) -> None:
        self._running().session.resume()

    @acts
    def confirm(self, prompt: int) -> None:
        self._running().confirm(prompt)

    @acts
    def stop(self) -> None:
        self._running().stop()

    @acts
    def retake(self, view: int) -> None:
        self._running().retake(view)

    @reads
    def view(self, out: str, view: int) -> dict[str, Any]:
        frames = self._stored(out, view)[1].frames
        return {
            name: {"quality": frame.quality, "checksum": frame.checksum} for name, frame in frames.items()
        }

    @reads
    def picture(self, out: str, view: int, sensor: str, at: str = "") -> Response:
        recording, stored = self._stored(out, view)
        if sensor not in stored.frames:
            raise InputError(f"View {view} has no frame of {sensor}.")
        self._folder.inside(recording.path / stored.frames[sensor].rgb)
        return pictures.jpeg(
            pictures.live_size(LoadedFrame(recording, sensor, stored.frames[sensor]).rgb()), 85
        )

    def _job(self, rig: str, plan: dict[str, Any], out: str) -> tuple[Rig, Plan, Path]:
        folder = self._folder.sealed(out) if self._folder.inside(out) != self._folder.root else None
        if folder is None:
            raise InputError("Give the recording a name, such as scene-1.")
        return load_rig(self._folder.inside(rig)), validate(Plan, plan, "The plan"), folder

    def _running(self) -> Capturing:
        if not isinstance(activity := self._bench.current, Capturing):
            raise InputError("No capture is running.")
        return activity

    def _stored(self, out: str, view: int) -> tuple[Recording, StoredView]:
        for name in ("recording.json", "journal.jsonl"):
            self._folder.inside(Path(out) / name)
        folder = self._folder.inside(out)
        recording, views = _read(folder, frames_stamp(folder))
        if (stored := views.get(view)) is None:
            raise InputError(f"{out} has no view {view} yet.")
        return recording, stored


@lru_cache(maxsize=1)
def _read(folder: Path, _stamp: str) -> tuple[Recording, dict[int, StoredView]]:
    recording = Recording.open(folder)
    return recording, recording.views()


def _sphere(plan: Plan, grades: dict[int, int]) -> dict[str, Any]:
    """A character for each view: its grade, or a dot while it is missing."""
    return {
        "rings": [
            {"elevation": r.elevation, "flipped": r.flipped, "views": len(r.views)} for r in plan.rings
        ],
        "grades": "".join(str(grades.get(view.number, ".")) for view in plan.views),
    }
