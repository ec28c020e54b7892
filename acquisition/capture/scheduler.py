"""Runs a plan. Any fault ends the work on a ring, which then starts again from what the ledger says."""

from dataclasses import dataclass, field
from functools import partial

from acquisition.capture.bearing import Bearing, Poses, check_unmoved
from acquisition.capture.checks import FaultError, Inspector
from acquisition.capture.controls import Controls, Event, Request
from acquisition.capture.estimate import spin_speed
from acquisition.capture.ledger import Ledger
from acquisition.capture.measuring import MeasuredFrame
from acquisition.capture.motion import TableMover
from acquisition.capture.station import Exposure, Station
from acquisition.capture.watch import PartsWatch
from acquisition.plan import Plan, Ring, View
from acquisition.recording import StoredFrame
from drivers.errors import DeviceError
from viewsphere.progress import report

_FEWEST_VIEWS_TO_SPIN = 3
_SPIN_SLACK = 2.0


@dataclass
class _Take:
    view: View
    angle: float
    """The controller's."""
    moment: float | None = None
    """When a spinning table passed the view."""
    exposure: Exposure = field(default_factory=dict)
    frames: dict[str, StoredFrame] = field(default_factory=dict)


class Scheduler:
    def __init__(self, station: Station, plan: Plan, ledger: Ledger, controls: Controls) -> None:
        self._station, self._plan, self._ledger, self._controls = station, plan, ledger, controls
        self._config = station.rig.config
        self._inspector = Inspector(self._config.checks)
        self._bearing = Bearing(self._config, plan, ledger.anchors, ledger.direction)
        self._mover = TableMover(station, self._bearing)
        self._watch = PartsWatch(station, plan, ledger)
        self._faults: list[str] = []
        """Since the last progress."""
        self._elevation: float | None = None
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
            self._elevation = None
        self._station.open()

    def _stand_by(self) -> None:
        self._station.finish_exposure()
        self._ledger.sweep()
        self._bearing.withdraw()

    def _recover(self, error: DeviceError | FaultError) -> None:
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
        self._bearing.lose()
        self._parts_in_doubt, self._elevation = True, None

    def _after_change(self) -> None:
        """The jig or the parts were moved on purpose: pictures may look different, and must settle."""
        self._inspector.forget()
        self._mover.stir()

    def _snapshot(self, view: View) -> None:
        if self._arranged != view:
            request = f"Set up arrangement {view.number + 1} of {self._plan.snapshots}, and step back."
            self._station.operator.arrange(view.number, request)
            self._after_change()
            self._arranged = view
        self._finish(self._expose(_Take(view, 0.0)))

    def _work_on(self, ring: Ring) -> None:
        if self._parts_in_doubt:
            self._check_after_pause(ring)
            self._parts_in_doubt = False
        if ring.flipped != self._flipped:
            self._flip(ring, "Turn the object over, unless you have done so already.")
        self._set_up(ring)
        if not self._bearing.anchored(ring.index):
            azimuth, shots = self._look_from(ring.views[0])
            if self._seems_unturned(ring, shots):
                self._flip(ring, "The object looks as it did. Turn it over, unless you are sure that it is.")
            self._bearing.propose(ring.index, azimuth, _poses(shots))
        if self._plan.mode == "spinning" and not self._faults and ring.index not in self._spun:
            self._spin_through(ring)
        else:
            self._step_through(ring)
        if not self._ledger.missing(ring.views) and not self._controls.interrupted:
            self._close(ring)

    def _flip(self, ring: Ring, request: str) -> None:
        self._station.operator.flip(ring.flipped, request)
        self._after_change()
        self._flipped = ring.flipped

    def _seems_unturned(self, ring: Ring, shots: dict[str, MeasuredFrame]) -> bool:
        before = self._plan.rings[ring.index - 1]
        turned_here = ring.flipped and not before.flipped and before.elevation == ring.elevation
        return turned_here and self._watch.on and not self._watch.moved_since(before.views[0], shots)

    def _set_up(self, ring: Ring) -> None:
        """Brings the jig to the ring's elevation, and makes sure of the table's angle."""
        if self._elevation != ring.elevation:
            if self._has_tilt_motor:
                self._station.table.tilt_to(ring.elevation)
                self._after_change()
            elif reason := self._reason_to_tilt(ring):
                self._station.operator.tilt(ring.elevation, f"Tilt the jig to {ring.elevation:g}°. {reason}")
                self._after_change()
            self._elevation = ring.elevation
        for attempt in range(3):
            if self._bearing.lost:
                if attempt or not self._mover.slack_taken_up:
                    self._mover.turn_to(self._mover.angle + bool(attempt) * min(self._plan.azimuth_step, 30))
                first, second = _poses(self._look()), _poses(self._look())
                check_unmoved(first, second)  # one late frame would shift all later views
                self._bearing.find(second, self._mover.angle, ring.index)
        if self._bearing.lost:
            raise FaultError("The table does not turn as told. Check its power and its steps per degree.")

    @property
    def _has_tilt_motor(self) -> bool:
        return self._station.table_info is not None and self._station.table_info.can_tilt

    def _reason_to_tilt(self, ring: Ring) -> str | None:
        if self._elevation is not None or not self._config.checks.elevation_tolerance:
            return "Do not touch the parts."
        shots = self._station.look(self._mover.settled)
        self._inspector.remember(shots)
        if any(shot.T_camera_world is None for shot in shots.values()):
            return "Not every sensor sees the field."
        return self._bearing.elevation_error(_poses(shots), ring.elevation)

    def _look(self) -> dict[str, MeasuredFrame]:
        shots = self._station.look(self._mover.settled)
        self._inspector.inspect(shots)
        return shots

    def _look_from(self, view: View) -> tuple[float, dict[str, MeasuredFrame]]:
        """Shots that are checked like the view's but not stored, and the azimuth that they show."""
        self._mover.turn_to_view(view)
        shots = self._look()
        return self._check_place(view, shots, self._mover.angle), shots

    def _step_through(self, ring: Ring) -> None:
        """The table goes on to the next view while the last is checked and written.

        After a fault, and for a table that is turned by hand, it takes one view and waits for the verdict.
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
        """A view that has gone by before the last one was stored is left for a stepped round."""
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

    def _write(self, take: _Take, sensor: str, shot: MeasuredFrame) -> None:
        take.frames[sensor] = self._ledger.write(take.view, sensor, shot)

    def _finish(self, take: _Take) -> None:
        """Checks a view and commits it."""
        view, shots = take.view, self._station.collect(take.exposure)
        self._inspector.inspect(shots)
        if repeated := [name for name, frame in take.frames.items() if self._ledger.repeats(frame)]:
            raise FaultError(f"{repeated[0]}: The camera gave a stored frame again.", repeated)
        seen: dict[str, float] = {}
        if self._plan.rings:
            azimuth = self._check_place(view, shots, take.angle, _SPIN_SLACK if take.moment else 1)
            seen["azimuth"] = round(azimuth, 3)
        frames = {}
        for name, shot in shots.items():
            skew = None if take.moment is None else round(shot.time - take.moment, 4)
            frames[name] = take.frames[name].model_copy(update={"quality": shot.quality | seen, "skew": skew})
        self._ledger.commit(view, frames, self._bearing.records())
        self._bearing.commit()
        self._faults.clear()
        self._report()
        quality = {name: frame.quality for name, frame in frames.items()}
        self._controls.tell(Event("view", f"View {view.number} is stored.", view.number, quality))
        self._watch.note(view, shots)

    def _check_place(
        self, view: View, shots: dict[str, MeasuredFrame], angle: float, slack: float = 1
    ) -> float:
        if error := self._bearing.elevation_error(_poses(shots), view.elevation or 0.0):
            self._elevation = None
            raise FaultError(f"{error} Check the jig.")
        return self._bearing.check(view, _poses(shots), angle, slack, self._station.turned_by_hand)

    def _close(self, ring: Ring) -> None:
        """Back at the ring's first view, the table must look as it did, and agree with the ring before."""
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
        if ring is not next_ring and not self._has_tilt_motor and not self._ledger.unfinished(ring):
            self._elevation = None
            if self._reason_to_tilt(ring):
                return  # The jig has been tilted, so the check is left to the next ring's end.
        self._set_up(ring)
        if message := self._moved_since(last):
            raise FaultError(message)

    def _moved_since(self, view: View) -> str | None:
        return self._watch.moved_since(view, self._look_from(view)[1])

    def _discard(self, views: tuple[View, ...], reason: str) -> None:
        self._ledger.discard(views, reason)
        self._spun.clear()

    def _report(self) -> None:
        total = len(self._plan.views)
        report("Capturing", len(self._ledger.stored - self._ledger.wanted_again), total)


def _poses(shots: dict[str, MeasuredFrame]) -> Poses:
    return {name: shot.T_camera_world for name, shot in shots.items() if shot.T_camera_world is not None}
