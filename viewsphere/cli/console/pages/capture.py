"""Planning, running and steering a capture."""

from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from shutil import disk_usage
from typing import Any

from starlette.responses import Response

from viewsphere.acquisition.capture import Station, progress_of
from viewsphere.acquisition.capture.estimate import estimate, readable_size
from viewsphere.acquisition.capture.setup import check_same_setup
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.acquisition.rig import Rig
from viewsphere.cli.console import pictures
from viewsphere.cli.console.bench import Activity, Bench, rig_at, settings_of
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.capturing import Capturing
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job
from viewsphere.cli.console.view_sphere import capture_stamp, progress_on_disk, sphere_of
from viewsphere.configs import ready_names
from viewsphere.errors import InputError


class Inquiry(Activity):
    """Opens the devices only to learn their sizes and speeds, as `capture --dry-run` does."""

    title, gives_way = "Asking the devices", True

    def __init__(self, rig: Rig, bench: Bench) -> None:
        super().__init__(rig)
        self._bench = bench

    def run(self) -> None:
        with closing(Station(self.rig, poses=False, prompt=lambda _: None)) as station:
            station.open()
            self._bench.devices[self.settings] = dict(station.infos), station.table_info


class CapturePage:
    def __init__(self, folder: Folder, bench: Bench) -> None:
        self._folder, self._bench = folder, bench

    @reads
    def plan(self, name: str) -> dict[str, Any]:
        """A ready plan or a plan file."""
        return Plan.load(name if name in ready_names("plans") else self._folder.inside(name)).model_dump()

    @acts
    def unfinished(self, recordings: list[str]) -> list[dict[str, Any]]:
        """Those of the recordings whose capture can still go on."""
        current = self._bench.current
        folders = {name: self._folder.inside(name) for name in recordings}
        return [
            {"out": name, "stored": counts[0], "views": counts[1]}
            for name, folder in folders.items()
            if not (isinstance(current, Capturing) and current.out == folder)
            and (counts := _counts_if_unfinished(folder, capture_stamp(folder)))
        ]

    @acts
    def inquire(self, rig: str) -> Job:
        return self._bench.start(Inquiry(rig_at(self._folder.inside(rig)), self._bench))

    @acts
    def outlook(
        self, rig: str, plan: dict[str, Any], out: str, snapshots: int | None = None
    ) -> dict[str, Any]:
        """What is on disk in `out`, and what is still to take. A recording that was begun has its own plan.

        Only its number of `snapshots` can be raised.
        """
        loaded, folder = rig_at(self._folder.inside(rig)), self._folder.output(out, "recording")
        progress, refusal = progress_on_disk(folder), None
        chosen = progress.plan if progress else Plan.model_validate(plan)
        if progress and 0 < chosen.snapshots < (snapshots or 0):
            chosen = Plan.model_validate(chosen.model_dump() | {"snapshots": snapshots})
        if progress:
            try:
                check_same_setup(Recording.open(folder), loaded, chosen)
            except InputError as error:
                refusal = str(error)
        elif (folder / "recording.json").exists():
            refusal = f"{out} was imported, so nothing can be captured into it. Choose another name."
        left = len(progress.missing(chosen.views) if progress else chosen.views)
        return sphere_of(chosen, progress, loaded.config.checks) | {
            "out": self._folder.name(folder),
            "begun": progress is not None,
            "refusal": refusal,
            "cost": self._cost(loaded, chosen, left, folder),
        }

    @acts
    def start(
        self, rig: str, plan: Plan, out: str, retake: list[int] | None = None, keep: list[int] | None = None
    ) -> None:
        """`keep` withdraws the wish to retake those views."""
        run = Capturing(rig_at(self._folder.inside(rig)), plan, self._folder.output(out, "recording"))
        for view in retake or ():
            run.session.retake(view)
        for view in keep or ():
            run.session.keep(view)
        self._bench.start(run)

    @reads
    def state(self) -> dict[str, Any] | None:
        """The last capture of this console. Its views are given while it runs; `outlook` reads them after."""
        if (run := self._bench.latest(Capturing)) is None:
            return None
        cost, running = run.session.estimate, run.running
        # The session has read the recording by the time that it has an estimate.
        progress = run.session.progress if cost or not running else progress_on_disk(run.out)
        return (sphere_of(run.plan, progress, run.rig.config.checks) if running else {}) | {
            "id": run.job and run.job.id,
            "rig": self._folder.name(run.rig.path),
            "out": self._folder.name(run.out),
            "running": running,
            "paused": run.session.paused,
            "waiting": run.prompt is not None,
            "stopping": run.stopping.is_set(),
            "error": run.error,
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
    def photograph(self) -> None:
        if prompt := self._running().prompt:
            prompt.wants_stills = True

    @acts
    def stop(self) -> None:
        self._running().stop()

    @acts
    def retake(self, view: int, wanted: bool = True) -> None:
        session = self._running().session
        (session.retake if wanted else session.keep)(view)

    @reads
    def view(self, out: str, view: int) -> dict[str, Any]:
        frames = self._stored(out, view).frames
        return {
            name: {"quality": frame.quality, "checksum": frame.checksum} for name, frame in frames.items()
        }

    @reads
    def picture(self, out: str, view: int, sensor: str, at: str = "") -> Response:
        if (frame := self._stored(out, view).frames.get(sensor)) is None:
            raise InputError(f"View {view} has no frame of {sensor}.")
        self._folder.inside(Path(out) / frame.rgb)
        rgb = LoadedFrame(Recording.open(self._folder.inside(out)), sensor, frame).rgb()
        return pictures.jpeg(pictures.live_size(rgb), 85)

    def _cost(self, rig: Rig, plan: Plan, views: int, folder: Path) -> dict[str, Any]:
        """Time and disk, or why they are `unknown`. The devices are asked once for each state of the rig."""
        bench, settings = self._bench, settings_of(rig)
        if settings not in bench.devices:
            if (asked := bench.latest(Inquiry)) and asked.settings == settings:
                return {"unknown": asked.error}
            if views:
                bench.start_unasked(Inquiry(rig, bench))
            return {
                "unknown": "The rig is released, so its devices were not asked." if bench.released else None
            }
        needed = estimate(
            plan, views, *bench.devices[settings], rig.config.table.settle if rig.config.table else 0
        )
        free = disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        return {
            "seconds": needed.seconds, "size": readable_size(needed.size), "free": readable_size(free),
            "fits": needed.size < free, "sensors": needed.sensors,
        }  # fmt: skip

    def _running(self) -> Capturing:
        if not isinstance(activity := self._bench.current, Capturing):
            raise InputError("No capture is running.")
        return activity

    def _stored(self, out: str, view: int) -> StoredView:
        for name in ("recording.json", "journal.jsonl", "plan.yaml"):
            self._folder.inside(Path(out) / name)
        progress = progress_on_disk(self._folder.inside(out))
        if not (stored := progress and progress.newest(view)):
            raise InputError(f"{out} has no view {view} yet.")
        return stored


@lru_cache(maxsize=2000)
def _counts_if_unfinished(folder: Path, _stamp: str) -> tuple[int, int] | None:
    """The views stored, and the views in all."""
    with suppress(InputError):  # a damaged recording says so when it is chosen
        if (progress := progress_of(folder)) and (
            progress.missing(progress.plan.views) or not (progress.finished or progress.lost)
        ):
            return len(progress.counted | progress.waiting), len(progress.plan.views)
    return None
