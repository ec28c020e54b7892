"""A capture from start to finish, which another thread can watch and steer."""

import math
import shutil
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

from viewsphere.acquisition.capture import setup
from viewsphere.acquisition.capture.controls import Controls, Event, Request, RequestHandler, nobody
from viewsphere.acquisition.capture.estimate import CaptureCost, counted, estimate, readable_size
from viewsphere.acquisition.capture.ledger import Ledger
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.scheduler import Scheduler
from viewsphere.acquisition.capture.standing import CaptureProgress
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import Rig, load_rig
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.errors import InputError
from viewsphere.progress import track


class Session(Controls):
    """One capture, which other threads can watch and steer while `run` blocks.

    `rig` is a `Rig`, a rig file or its folder. The views of `plan` go into the recording `out`, and one that
    was begun is resumed. `operator` gets each `Request`, and returns when it is met; without one, a request
    pauses the capture and stands in `request` until `resume`. `listener` gets each `Event`, in the capture's
    thread.

    No device is opened before `run`. Raises `InputError` if the rig file is not valid, or if it lacks the
    table or the field that the plan needs.
    """

    def __init__(
        self,
        rig: Rig | Path | str,
        plan: Plan,
        out: Path | str,
        *,
        operator: RequestHandler | None = None,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        super().__init__(operator, listener)
        self.rig, self.plan = rig if isinstance(rig, Rig) else load_rig(rig), plan
        self.estimate: CaptureCost | None = None
        """The cost of the views still to take, once the devices are open."""
        for key in ("table", "field"):
            if plan.rings and getattr(self.rig.config, key) is None:
                raise InputError(f"{self.rig.path} has no `{key}`, so it can only take snapshots.")
        setup.prior_calibration(self.rig)
        self._ledger = Ledger(Path(out), self.rig, plan)
        self._station = Station(self.rig, table=bool(plan.rings), poses=bool(plan.rings), prompt=self._prompt)

    @property
    def latest(self) -> dict[str, MeasuredFrame]:
        """Each sensor's newest frame."""
        return dict(self._station.latest)

    @property
    def infos(self) -> dict[str, CameraInfo]:
        """What each sensor is, once it is open."""
        return dict(self._station.infos)

    def look(self, only: Collection[str] | None = None) -> dict[str, MeasuredFrame]:
        """Fresh frames, to guide whoever meets a request. Only the `operator` function may call this."""
        return self._station.look(only=only)

    @property
    def progress(self) -> CaptureProgress:
        """How far the capture has come. It is empty until `run` has read the recording."""
        return self._ledger.progress

    @property
    def stored(self) -> set[int]:
        """The numbers of the views that the recording holds, with those that do not count yet."""
        return self.progress.counted | self.progress.waiting

    def retake(self, view: int) -> None:
        """Takes the view with this number again, once the ring in hand is done.

        The wish is stored, so it outlasts a stop. The earlier take counts until the new one is confirmed, and
        its files stay on disk. Raises `InputError` if the plan has no such view, or if the view is upright
        and the object has been turned over. Before `run`, the latter is left to `run`.
        """
        self._ledger.wish("retake", self._planned(view))

    def keep(self, view: int) -> None:
        """Withdraws the wish to retake this view. Raises `InputError` if the plan has no such view."""
        self._ledger.wish("keep", self._planned(view))

    def run(self, *, dry: bool = False) -> Recording:
        """Takes the missing views, and returns the recording. With `dry`, it only makes the `estimate`.

        Raises `DeviceError` if a device cannot be opened, `InputError` if `out` holds something else or was
        begun with another set-up, and `CaptureStoppedError` if the capture is stopped.
        """
        ledger, station = self._ledger, self._station
        with ledger.when_full(_give_up), ledger.held(dry), closing(station):
            scheduler = Scheduler(station, self.plan, ledger, self)
            if lost := ledger.progress.lost:
                views = f"{counted(len(lost), 'upright view')}, from view {min(lost)} on"
                self.tell(Event("notice", f"Pictures are missing of {views}. The flip rules out a retake."))
            if scheduler.finished:
                state = "has no other view to take" if lost else "has all its views already"
                self.tell(Event("notice", f"{ledger.recording.path} {state}."))
                return ledger.recording
            station.open()
            if dry:
                station.look()  # for the size of real frames
            self._state_cost()
            if not dry:
                ledger.begin(setup.describe(station, self.plan))
                station.operator.place(self.plan.kind, self.plan.number, fresh=not ledger.begun)
                self._warm_up()
                scheduler.run()
        return ledger.recording

    def _prompt(self, message: str) -> None:
        self.ask(Request("step", message))

    def _planned(self, view: int) -> int:
        if not 0 <= view < len(self.plan.views):
            raise InputError(f"The plan has no view {view}, only 0 to {len(self.plan.views) - 1}.")
        return view

    def _state_cost(self) -> None:
        station, table = self._station, self.rig.config.table
        if self.plan.mode == "spinning" and station.table_info and not station.table_info.can_spin:
            raise InputError(
                f"{self.rig.path}: a {station.table_info.model} table cannot spin. Step instead."
            )
        left = len(self._ledger.progress.missing(self.plan.views))
        settle = table.settle if table else 0
        self.estimate = estimate(
            self.plan, left, station.infos, station.table_info, settle, station.latest_sizes()
        )
        resumed = f"Resuming with {counted(len(self.stored), 'view')} stored. " if self.stored else ""
        self.tell(Event("estimate", f"{resumed}{self.estimate}."))
        if (free := shutil.disk_usage(self._ledger.recording.path).free) < self.estimate.size:
            self.tell(
                Event("notice", f"Only {readable_size(free)} are free; a full disk pauses the capture.")
            )

    def _warm_up(self) -> None:
        stated = self.rig.config.warm_up
        seconds = max(info.warm_up for info in self._station.infos.values()) if stated is None else stated
        if seconds:
            self.tell(Event("notice", f"The sensors warm up for {seconds:.0f} s; see the rig's `warm_up`."))
            for _ in track(range(math.ceil(seconds)), "Warming up"):
                self.hold()
                self._station.clock.sleep(1)


def _give_up(problem: str) -> None:
    nobody(Request("problem", problem))


def capture(
    rig: Rig | Path | str,
    plan: Plan,
    out: Path | str,
    *,
    operator: RequestHandler = nobody,
    listener: Callable[[Event], None] | None = None,
) -> Recording:
    """Takes the views of `plan` that the recording `out` still lacks, and returns the recording.

    `rig` is a `Rig`, a rig file or its folder. `operator` gets each `Request` that needs a person, and
    returns when it is met; by default a request raises `CaptureStoppedError`. `listener` gets each `Event`.
    The other errors are those of `Session` and its `run`.
    """
    return Session(rig, plan, out, operator=operator, listener=listener).run()
