"""Turns the table to a plan's views, and keeps track of when it will have settled."""

from collections.abc import Iterator
from contextlib import contextmanager

from acquisition.capture.bearing import Bearing
from acquisition.capture.station import Station
from acquisition.plan import View

_RUN_UP_SECONDS = 1.5


class TableMover:
    def __init__(self, station: Station, bearing: Bearing) -> None:
        self._station, self._bearing, self._config = station, bearing, station.rig.config
        self.angle = 0.0
        """The controller's."""
        self.settled = 0.0
        """The time from which the parts are still."""
        self.slack_taken_up = False

    def start_again(self) -> None:
        """A table that is opened counts from wherever it stands."""
        self._bearing.lose()
        self.angle, self.slack_taken_up = 0.0, False

    def stir(self) -> None:
        self.settled = self._station.clock.now() + (self._config.table.settle if self._config.table else 0)

    def turn_to(self, angle: float) -> None:
        self._station.table.move_to(angle)
        self.angle, self.slack_taken_up = angle, True
        self.stir()

    def angle_of(self, view: View) -> float:
        return self._bearing.angle_for(view.azimuth or 0.0, self.angle)

    def turn_to_view(self, view: View) -> None:
        angle = self.angle_of(view)
        near_enough = self._bearing.tolerance / 2 if self._station.turned_by_hand else 0
        if abs(angle - self.angle) > near_enough or not self.slack_taken_up:
            self.turn_to(angle)

    @contextmanager
    def spinning(self, first: float, speed: float) -> Iterator[None]:
        """The table is at full speed by the angle `first`."""
        station = self._station
        self.turn_to(first - speed * _RUN_UP_SECONDS)
        try:
            station.table.spin(speed)
            yield
        finally:
            if station.table_is_open:
                station.table.stop()
                self.angle, self.slack_taken_up = station.table.angle(), False
                self.stir()

    def time_of(self, angle: float, speed: float) -> float | None:
        """When the spinning table will reach `angle`, from a reading shortly before. None if it is past."""
        clock = self._station.clock
        for last_reading in (False, True):
            asked, at = clock.now(), self._station.table.angle()
            moment = (asked + clock.now()) / 2 + (angle - at) / speed
            if not last_reading:
                clock.sleep(moment - _RUN_UP_SECONDS / 4 - clock.now())
        return moment if moment >= clock.now() else None
