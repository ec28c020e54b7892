"""Turns the table to a plan's views, and keeps track of when it will have settled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from viewsphere.acquisition.capture.bearing import AzimuthTracker
from viewsphere.acquisition.capture.station import Station
from viewsphere.acquisition.plan import View

_RUN_UP_SECONDS = 1.5
"""The time that a spinning table gets to reach its speed."""
_NAP_SECONDS = 0.2
"""How often a wait for the spinning table asks whether it should end."""


class TableMover:
    """Knows the table's angle, and whether its backlash is taken up by a forward move."""

    def __init__(self, station: Station, azimuths: AzimuthTracker) -> None:
        self._station, self._azimuths, self._config = station, azimuths, station.rig.config
        self.angle = 0.0
        """The controller's angle, in degrees."""
        self.settled = 0.0
        """The time from which the parts are still."""
        self.slack_taken_up = False

    def start_again(self) -> None:
        """Forgets the angle, since a table that is opened counts from wherever it stands."""
        self._azimuths.lose()
        self.angle, self.slack_taken_up = 0.0, False

    def restart_settling(self) -> None:
        self.settled = self._station.clock.now() + (self._config.table.settle if self._config.table else 0)

    def turn_to(self, angle: float) -> None:
        self._station.table.move_to(angle)
        self.angle, self.slack_taken_up = angle, True
        self.restart_settling()

    def angle_of(self, view: View) -> float:
        return self._azimuths.angle_for(view.azimuth or 0.0, self.angle)

    def turn_to_view(self, view: View) -> None:
        angle = self.angle_of(view)
        near_enough = self._azimuths.tolerance / 2 if self._station.turned_by_hand else 0
        if abs(angle - self.angle) > near_enough or not self.slack_taken_up:
            self.turn_to(angle)

    @contextmanager
    def spinning(self, first: float, speed: float) -> Iterator[None]:
        """Spins at `speed` degrees per second, which it has reached by the angle `first`."""
        station = self._station
        self.turn_to(first - speed * _RUN_UP_SECONDS)
        try:
            station.table.spin(speed)
            yield
        finally:
            if station.table_is_open:
                station.table.stop()
                self.angle, self.slack_taken_up = station.table.angle(), False
                self.restart_settling()

    def time_of(self, angle: float, speed: float, interrupted: Callable[[], bool]) -> float | None:
        """When the spinning table will reach `angle`, from a reading shortly before.

        It is None if that is past, or if the wait for it is `interrupted`.
        """
        clock = self._station.clock

        def predicted() -> float:
            asked, at = clock.now(), self._station.table.angle()
            return (asked + clock.now()) / 2 + (angle - at) / speed

        shortly_before = predicted() - _RUN_UP_SECONDS / 4
        while shortly_before - clock.now() > _NAP_SECONDS:
            if interrupted():
                return None
            clock.sleep(_NAP_SECONDS)
        clock.sleep(shortly_before - clock.now())
        moment = predicted()
        return moment if moment >= clock.now() else None
