"""The simulated table: the real GRBL driver, talking to imitation firmware that turns the lab's plate."""

from dataclasses import replace

from viewsphere.drivers.mock.grbl.firmware import ImitationGrbl
from viewsphere.drivers.mock.lab import lab_of
from viewsphere.drivers.protocols import Context, TableInfo
from viewsphere.drivers.turntables.axis import AxisSettings, TiltSettings
from viewsphere.drivers.turntables.grbl import GrblTable


class MockTableSettings(AxisSettings):
    tilt: TiltSettings | None = None
    """With it, the second axis tilts the jig, which the lab's operator first sets to its reference."""


class MockTable:
    Settings = MockTableSettings

    def __init__(self, settings: MockTableSettings, context: Context) -> None:
        self._context = replace(context, prompt=lambda _: None)
        self._board = ImitationGrbl(context.clock)
        self._settings = GrblTable.Settings(port="the simulated port", **settings.model_dump())
        self._driver = GrblTable(self._settings, context, port=self._board)

    def open(self) -> TableInfo:
        self.close()
        lab = lab_of(self._context)
        self._board = ImitationGrbl(self._context.clock, start=lab.come_to_rest(), on_motion=lab.follow)
        self._driver = GrblTable(self._settings, self._context, port=self._board)
        if lab.strikes("unplug-table"):
            self._board.unplug()
        info = self._driver.open()
        self._reference_position = self._board.position()[1]
        self._follow_tilt()
        return info

    def move_to(self, angle: float) -> None:
        self._meet_mishaps()
        self._driver.move_to(angle)

    def angle(self) -> float:
        return self._driver.angle()

    def spin(self, degrees_per_second: float) -> None:
        self._meet_mishaps()
        self._driver.spin(degrees_per_second)

    def tilt_to(self, elevation: float) -> None:
        self._driver.tilt_to(elevation)
        self._follow_tilt()

    def stop(self) -> None:
        self._driver.stop()

    def close(self) -> None:
        self._driver.close()

    def _follow_tilt(self) -> None:
        if tilt := self._settings.tilt:
            units = self._board.position()[1] - self._reference_position
            lab_of(self._context).tilt(tilt.reference + units * tilt.degrees_per_unit)

    def _meet_mishaps(self) -> None:
        lab, board = lab_of(self._context), self._board
        board.stall(lab.strikes("stall") is not None)
        for kind, effect in (
            ("garble", board.garble),
            ("reset", board.reset),
            ("freeze", board.freeze),
            ("unplug-table", board.unplug),
        ):
            if lab.strikes(kind):
                effect()
        if slip := lab.strikes("slip"):
            lab.update(slip=lab.state().slip - slip.amount)
        if nudge := lab.strikes("nudge"):
            lab.nudge(nudge.amount, 0)
        lab.update(moves=lab.state().moves + 1)
