"""Runs a plan. Any fault ends the work on a ring, which then starts again from what the ledger says."""

from dataclasses import dataclass, field
from functools import partial

from viewsphere.acquisition.capture.bearing import AzimuthTracker, poses_of
from viewsphere.acquisition.capture.checks import FaultError, Inspector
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
        self._watch = PartsWatch(station, plan, ledger)
        self._faults: list[str] = []
        """The messages of the faults since the last progress."""
        self._flipped = ledger.last.flipped if ledger.last else False
        self._parts_in_doubt = ledger.begun
        self._ring: Ring | None = None
        self._spun: set[int] = set()
        self._arranged: View | None = None

    @property
    def finished(self) -> bool:
        unchecked = any(map(self._ledger.unfinished, self._plan.rings))
        return not unchecked and not self._ledger.missing(self._plan.views)

    def run(self) -> None:
        """Takes every view that the ledger lacks. Raises `CaptureStoppedError` if it is stopped first."""
        while not self.finished:
            self._report()
            self._parts_in_doubt |= self._controls.hold()
            with self._ledger.when_full(self._ask_for_help):
                try:
                    self._reopen()
                    if self._plan.rings:
                        self._work_on(self._next_ring())
                    else:
                        self._snapshot(self._ledger.missing(self._plan.views)[0])
                except (DeviceError, FaultError) as error:
                    self._recover(error)

    def _next_ring(self) -> Ring:
        """A ring is finished before the jig moves, even if an earlier view is wanted again."""
        if self._ring is None or not self._ledger.unfinished(self._ring):
            self._ring = next(filter(self._ledger.unfinished, self._plan.rings))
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
        self._parts_in_doubt, self._positioner.elevation = True, None

    def _snapshot(self, view: View) -> None:
        if self._arranged != view:
            request = f"Set up arrangement {view.number + 1} of {self._plan.snapshots}, and step back."
            self._station.operator.arrange(view.number, request)
            self._positioner.after_change()
            self._arranged = view
        self._finish(self._expose(_Take(view, 0.0)))

    def _work_on(self, ring: Ring) -> None:
        if self._parts_in_doubt:
            self._check_after_pause(ring)
            self._parts_in_doubt = False
        if ring.flipped != self._flipped:
            self._flip(ring, "Turn the object over, unless you have done so already.")
        self._positioner.set_up(ring)
        if not self._azimuths.anchored(ring.index):
            azimuth, frames = self._positioner.look_from(ring.views[0])
            if self._seems_unturned(ring, frames):
                self._flip(ring, "The object looks as it did. Turn it over, unless you are sure that it is.")
            self._azimuths.propose(ring.index, azimuth, poses_of(frames))
        if self._plan.mode == "spinning" and not self._faults and ring.index not in self._spun:
            self._spin_through(ring)
        else:
            self._step_through(ring)
        if not self._ledger.missing(ring.views) and not self._controls.interrupted:
            self._close(ring)

    def _flip(self, ring: Ring, request: str) -> None:
        self._station.operator.flip(ring.flipped, request)
        self._positioner.after_change()
        self._flipped = ring.flipped

    def _seems_unturned(self, ring: Ring, frames: dict[str, MeasuredFrame]) -> bool:
        before = self._plan.rings[ring.index - 1]
        turned_here = ring.flipped and not before.flipped and before.elevation == ring.elevation
        return turned_here and self._watch.on and not self._watch.moved_since(before.views[0], frames)

    def _step_through(self, ring: Ring) -> None:
        """Takes the missing views. The table goes on to the next while the last is checked.

        After a fault, and for a table that is turned by hand, it takes one view and waits for the checks.
        """
        cautious = bool(self._faults) or self._station.turned_by_hand
        take = None
        for view in self._ledger.missing(ring.views):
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
        views, station = self._ledger.missing(ring.views), self._station
        if len(views) >= _FEWEST_VIEWS_TO_SPIN:
            assert station.table_info is not None
            speed = spin_speed(self._plan, station.infos, station.table_info)
            first = self._mover.angle_of(views[0])
            with self._mover.spinning(first, speed):
                for view in views:
                    if self._controls.interrupted:
                        return
                    angle = first + (view.azimuth or 0.0) - (views[0].azimuth or 0.0)
                    if (moment := self._mover.time_of(angle, speed)) is not None:
                        self._finish(self._expose(_Take(view, angle, moment)))
        self._spun.add(ring.index)

    def _expose(self, take: _Take) -> _Take:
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
        stored = {}
        for name, measured in frames.items():
            skew = None if take.moment is None else round(measured.time - take.moment, 4)
            stored[name] = take.written[name].model_copy(
                update={"quality": measured.quality | seen, "skew": skew}
            )
        self._ledger.commit(view, stored, self._azimuths.records())
        self._azimuths.commit()
        self._faults.clear()
        self._report()
        quality = {name: frame.quality for name, frame in stored.items()}
        self._controls.tell(Event("view", f"View {view.number} is stored.", view.number, quality))
        self._watch.note(view, frames)

    def _close(self, ring: Ring) -> None:
        """Completes a ring, if its first view looks as it did and it agrees with the ring before."""
        if self._watch.on:
            last_attempt = len(self._faults) + 1 >= self._config.checks.attempts
            if message := self._moved_since(ring.views[0]):
                if last_attempt:  # Any of these may show the parts in either place.
                    self._discard(ring.views[1:], message)
                raise FaultError(message)
            if message := self._watch.moved_before(ring):
                self._discard(ring.views, message)
                raise FaultError(message, final=True)
        self._ledger.close(ring)
        self._faults.clear()
        self._controls.tell(Event("ring", f"Ring {ring.index + 1} of {len(self._plan.rings)} is complete."))

    def _check_after_pause(self, next_ring: Ring) -> None:
        last = self._ledger.last
        if not self._watch.on or last is None or last.flipped != next_ring.flipped:
            return
        ring = self._plan.ring_of(last.number)
        if (
            ring is not next_ring
            and not self._positioner.has_tilt_motor
            and not self._ledger.unfinished(ring)
        ):
            self._positioner.elevation = None
            if self._positioner.reason_to_tilt(ring):
                return  # The jig has been tilted, so the check is left to the next ring's end.
        self._positioner.set_up(ring)
        if message := self._moved_since(last):
            raise FaultError(message)

    def _moved_since(self, view: View) -> str | None:
        return self._watch.moved_since(view, self._positioner.look_from(view)[1])

    def _discard(self, views: tuple[View, ...], reason: str) -> None:
        self._ledger.discard(views, reason)
        self._spun.clear()

    def _report(self) -> None:
        total = len(self._plan.views)
        report("Capturing", len(self._ledger.stored - self._ledger.wanted_again), total)
