"""Runs a plan. Any fault ends the work on a ring, which then starts again from what the ledger says."""

from dataclasses import dataclass, field
from functools import partial

from viewsphere.acquisition.capture.bearing import AzimuthTracker, poses_of
from viewsphere.acquisition.capture.checks import FaultError, Inspector
from viewsphere.acquisition.capture.confirming import Confirmer
from viewsphere.acquisition.capture.controls import Controls, Event, Request
from viewsphere.acquisition.capture.estimate import spin_speed
from viewsphere.acquisition.capture.ledger import Ledger
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.motion import TableMover
from viewsphere.acquisition.capture.positioning import Positioner
from viewsphere.acquisition.capture.station import Exposure, Station
from viewsphere.acquisition.capture.watch import PartsWatch
from viewsphere.acquisition.plan import Plan, Ring, View
from viewsphere.acquisition.recording.store import StoredFrame
from viewsphere.drivers.errors import DeviceError
from viewsphere.progress import report

_FEWEST_VIEWS_TO_SPIN = 3
"""Fewer views are stepped through sooner than the table runs up to speed."""
_SPIN_SLACK = 2.0
"""Multiplies the angle's tolerance while spinning, when no frame is exposed exactly at its view."""


@dataclass
class _Take:
    """One view, between its exposure and its line in the journal."""

    view: View
    angle: float
    """The controller's angle for the view."""
    moment: float | None = None
    """When a spinning table passed the view."""
    exposure: Exposure = field(default_factory=dict)
    written: dict[str, StoredFrame] = field(default_factory=dict)


class Scheduler:
    """Owns the order of the views, the attempts after a fault, and the requests to the operator."""

    def __init__(self, station: Station, plan: Plan, ledger: Ledger, controls: Controls) -> None:
        self._station, self._plan, self._ledger, self._controls = station, plan, ledger, controls
        self._config = station.rig.config
        self._inspector = Inspector(self._config.checks)
        self._azimuths = AzimuthTracker(self._config, plan, ledger.anchors, ledger.direction)
        self._mover = TableMover(station, self._azimuths)
        self._positioner = Positioner(station, plan, self._azimuths, self._mover, self._inspector)
        self._progress = ledger.progress
        self._watch = PartsWatch(station, ledger)
        self._confirmer = Confirmer(ledger, self._positioner, self._watch)
        self._faults: list[str] = []
        """The messages of the faults since the last progress."""
        self._flipped = ledger.progress.turned
        self._parts_in_doubt = ledger.begun
        self._ring: Ring | None = None
        self._spun: set[int] = set()
        self._arranged: View | None = None
        self._first_look: dict[View, dict[str, MeasuredFrame]] = {}
        """The frames that a ring's angles are measured from, by the view whose place they were taken from."""

    @property
    def finished(self) -> bool:
        rings, progress = self._plan.rings, self._progress
        return not (any(map(progress.unfinished, rings)) or progress.missing(self._plan.views))

    def run(self) -> None:
        """Takes every view that the ledger lacks. Raises `CaptureStoppedError` if it is stopped first."""
        while not self.finished:
            self._report()
            self._parts_in_doubt |= self._controls.hold()
            with self._ledger.when_full(self._ask_for_help):
                try:
                    self._reopen()
                    if ring := self._next_ring():
                        self._work_on(ring)
                    elif not self._plan.rings and (views := self._progress.missing(self._plan.views)):
                        self._snapshot(views[0])
                except (DeviceError, FaultError) as error:
                    self._recover(error)

    def _next_ring(self) -> Ring | None:
        """A ring is finished before the jig moves, even if an earlier view is wanted again."""
        progress = self._progress
        if self._ring is None or not progress.unfinished(self._ring):
            left = [ring for ring in self._plan.rings if progress.unfinished(ring)]
            self._ring = next(filter(progress.unconfirmed, left), left[0] if left else None)
        return self._ring

    def _reopen(self) -> None:
        if self._plan.rings and not self._station.table_is_open:
            self._mover.start_again()
            self._positioner.elevation = None
        self._station.open()

    def _stand_by(self) -> None:
        self._station.finish_exposure()
        self._ledger.sweep()
        self._azimuths.withdraw()

    def _recover(self, error: DeviceError | FaultError) -> None:
        """Tries again, waiting longer for a device each time, or asks for help when attempts run out."""
        self._stand_by()
        self._azimuths.after_fault()
        self._faults.append(str(error))
        self._ledger.note("fault", str(error))
        final = isinstance(error, FaultError) and error.final
        if final or len(self._faults) >= self._config.checks.attempts:
            self._ask_for_help(" ".join(dict.fromkeys([self._faults[-1 if final else 0], self._faults[-1]])))
            return
        self._controls.tell(Event("fault", f"{error} Trying again."))
        if isinstance(error, DeviceError):
            self._station.clock.sleep(2 ** (len(self._faults) - 1))
        elif len(self._faults) > 1:
            for name in error.sensors:
                self._station.restart(name)

    def _ask_for_help(self, message: str) -> None:
        self._stand_by()
        self._controls.ask(Request("problem", message))
        self._faults.clear()
        self._inspector.forget()
        self._azimuths.lose()
        self._spun.clear()
        self._parts_in_doubt, self._positioner.elevation = True, None

    def _snapshot(self, view: View) -> None:
        if self._arranged != view:
            request = f"Set up arrangement {view.number + 1} of {self._plan.snapshots}, and step back."
            self._station.operator.arrange(view.number, request)
            self._positioner.after_change()
            self._arranged = view
        self._finish(self._expose(_Take(view, 0.0)))

    def _work_on(self, ring: Ring) -> None:
        if ring.flipped and not self._flipped:
            if not self._ledger.begin_flip():
                self._ring = None
                return
            self._flip(ring, "Turn the object over, unless you have done so already.")
        if self._parts_in_doubt:
            if notice := self._confirmer.after_interruption(ring):
                self._controls.tell(Event("notice", notice))
            self._parts_in_doubt = False
        self._positioner.set_up(ring)
        if not self._azimuths.anchored(ring.index):
            azimuth, frames = self._positioner.look_from(ring.views[0])
            if self._seems_unturned(ring, frames):
                self._flip(ring, "The object looks as it did. Turn it over, unless you are sure that it is.")
            self._azimuths.propose(ring.index, azimuth, poses_of(frames))
            self._first_look = {ring.views[0]: frames}
        if self._plan.mode == "spinning" and not self._faults and ring.index not in self._spun:
            self._spin_through(ring)
        else:
            self._step_through(ring)
        if not self._progress.missing(ring.views) and not self._controls.interrupted:
            self._close(ring)

    def _flip(self, ring: Ring, request: str) -> None:
        self._station.operator.flip(ring.flipped, request)
        self._positioner.after_change()
        self._flipped = ring.flipped

    def _seems_unturned(self, ring: Ring, frames: dict[str, MeasuredFrame]) -> bool:
        before = self._plan.rings[ring.index - 1]
        turned_here = ring.flipped and not before.flipped and before.elevation == ring.elevation
        upright = self._progress.newest(before.views[0].number)
        return bool(
            turned_here and self._watch.on and upright and not self._watch.moved_since(upright, frames)
        )

    def _step_through(self, ring: Ring) -> None:
        """Takes the missing views. The table goes on to the next while the last is checked.

        After a fault, and for a table that is turned by hand, it takes one view and waits for the checks.
        """
        cautious = bool(self._faults) or self._station.turned_by_hand
        take = None
        for view in self._progress.missing(ring.views):
            self._mover.turn_to_view(view)
            if take:
                self._finish(take)
            if self._controls.interrupted:
                return
            take = self._expose(_Take(view, self._mover.angle))
            if cautious:
                break
        if take:
            if not cautious:
                self._mover.turn_to_view(ring.views[0])
            self._finish(take)

    def _spin_through(self, ring: Ring) -> None:
        """Takes the missing views in one spin. One that goes by too soon is left to be stepped."""
        views, station = self._progress.missing(ring.views), self._station
        if len(views) >= _FEWEST_VIEWS_TO_SPIN:
            assert station.table_info is not None
            speed = spin_speed(self._plan, station.infos, station.table_info)
            first = self._mover.angle_of(views[0])
            with self._mover.spinning(first, speed):
                for view in views:
                    angle = first + (view.azimuth or 0.0) - (views[0].azimuth or 0.0)
                    moment = self._mover.time_of(angle, speed, lambda: self._controls.interrupted)
                    if self._controls.interrupted:
                        return
                    if moment is not None:
                        self._finish(self._expose(_Take(view, angle, moment)))
        self._spun.add(ring.index)

    def _expose(self, take: _Take) -> _Take:
        self._station.require_cameras()
        spinning = take.moment is not None
        moment = take.moment or max(self._mover.settled, self._station.clock.now())
        take.exposure = self._station.expose(moment, partial(self._write, take), nearest=spinning)
        return take

    def _write(self, take: _Take, sensor: str, measured: MeasuredFrame) -> None:
        take.written[sensor] = self._ledger.write(take.view, sensor, measured)

    def _finish(self, take: _Take) -> None:
        """Checks a view and commits it."""
        view, frames = take.view, self._station.collect(take.exposure)
        self._inspector.inspect(frames)
        if repeated := [name for name, frame in take.written.items() if self._ledger.repeats(frame)]:
            raise FaultError(f"{repeated[0]}: The camera gave a stored frame again.", repeated)
        seen: dict[str, float] = {}
        if self._plan.rings:
            azimuth = self._positioner.check_place(
                view, frames, take.angle, _SPIN_SLACK if take.moment else 1
            )
            seen["azimuth"] = round(azimuth, 3)
        provisional, look = self._confirmer.must_wait(view), self._first_look.pop(view, None)
        # A side's first view counts at once, so its sensors must be sure to show one arrangement.
        if look and self._watch.on and not provisional and (moved := self._watch.moved_between(look, frames)):
            raise FaultError(moved)
        stored = {}
        for name, measured in frames.items():
            skew = None if take.moment is None else round(measured.time - take.moment, 4)
            stored[name] = take.written[name].model_copy(
                update={"quality": measured.quality | seen, "skew": skew}
            )
        self._ledger.commit(view, stored, self._azimuths.records(), provisional)
        self._azimuths.commit()
        self._arranged = None
        self._faults.clear()
        self._report()
        quality = {name: frame.quality for name, frame in stored.items()}
        self._controls.tell(Event("view", f"View {view.number} is stored.", view.number, quality))
        self._watch.note(view, stored, frames)

    def _close(self, ring: Ring) -> None:
        self._confirmer.after_ring(ring)
        self._faults.clear()
        self._controls.tell(Event("ring", f"Ring {ring.index + 1} of {len(self._plan.rings)} is complete."))

    def _report(self) -> None:
        total = len(self._plan.views)
        report("Capturing", total - len(self._progress.missing(self._plan.views)), total)
