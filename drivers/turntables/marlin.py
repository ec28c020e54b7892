"""A table driven by a 3D printer's board with Marlin."""

import re
from contextlib import suppress
from dataclasses import replace

from pydantic import Field

from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError, GarbledReplyError
from viewsphere.drivers.protocols import TableInfo
from viewsphere.drivers.turntables.axis import MotorAxis
from viewsphere.drivers.turntables.gcode import NUMBER, TwoAxisSettings, TwoAxisTable

_MARK = 1111
"""The table's count starts here, so that a reset shows in the position even if we miss its banner."""
_POSITION = re.compile(r"^X:.*Count")
_QUICK_STOP_SECONDS = 2.0
_BOOT_SECONDS = 15.0
"""After `start`, a board with a display shows its logos for some seconds, and reads no command."""
_USUAL_BAUDS = (250_000, 115_200)


class MarlinSettings(TwoAxisSettings):
    baud: int = Field(_USUAL_BAUDS[0], gt=0, le=4_000_000)
    """The rate that is tried first."""


class MarlinTable(TwoAxisTable):
    Settings = MarlinSettings
    model = "Marlin"
    banner = re.compile(r"(^|\W)start$")
    information = re.compile(r"[ -~\t]*")
    _possible: dict[str, list[float]]
    """The positions that each axis may report; any other means a reset."""
    _spinning: tuple[float, float, float] | None
    """Since when, from where and how fast."""

    def _start(self) -> None:
        self._baud = self._find_baud()
        self._retrying(self._configure)
        self._find_reference()
        self._retrying(lambda: self._ask(f"G92 {self._turn.letter}{_MARK}"))
        self._possible[self._turn.letter] = [_MARK]

    def _find_baud(self) -> int:
        """Opens the port at one rate after another, until the board answers. It is then at rest."""
        bauds = list(dict.fromkeys((self._settings.baud, *_USUAL_BAUDS)))
        for baud in bauds:
            if baud != bauds[0]:
                self._link.close()
                self._link.open(baud)
            with suppress(DeviceTimeoutError, GarbledReplyError):
                booting = self._await_banner()
                self._link.send("\n")  # ends whatever another rate has left in its buffer
                self._quick_stop(_QUICK_STOP_SECONDS + booting * _BOOT_SECONDS)
                return baud
        raise DeviceTimeoutError(
            f"{self._name} gave no answer at {' or '.join(map(str, bauds))} baud."
            " Check its power, `baud` and `driver`."
        )

    def _describe(self) -> TableInfo:
        info, axis, gaps = super()._describe(), self._turn, []
        if self._baud != self._settings.baud:
            gaps.append(f"It answers at {self._baud} baud. Set `baud: {self._baud}`, and it opens sooner.")
        if (rate := self._settings.speed / abs(self._settings.degrees_per_unit)) > axis.top_speed:
            gaps.append(
                f"Its top speed is {info.degrees_per_second:.1f}°/s. For the `speed` of"
                f" {self._settings.speed:g}°/s, send M203 {axis.letter}{rate:g} and M500."
            )
        steps = (f"M92 {axis.letter}{{}}, and store it with M500", 1 / axis.step) if axis.step else None
        return replace(info, steps_setting=steps, gaps=tuple(gaps))

    def _configure(self) -> None:
        # Absolute millimetres, no soft limits, and motors that hold however long the pause.
        for command in ("G21", "G90", "M211 S0", "M84 S0", "M17"):
            self._ask(command)
        report = self._ask("M503")
        for axis in self._axes:
            # Small builds leave M503 out.
            with suppress(GarbledReplyError, ZeroDivisionError):
                steps, top_speed, acceleration = (
                    float(self._find(rf"{code}\b.* {axis.letter}({NUMBER})", report)[1])
                    for code in ("M92", "M203", "M201")
                )
                axis.step, axis.top_speed = 1 / steps, top_speed or axis.top_speed
                axis.acceleration = min(acceleration, 100) or axis.acceleration  # M204 may be lower

    def _home(self) -> None:
        self._ask(f"G28 {(self._tilt or self._turn).letter}", self._settings.home_timeout)

    def _queue(self, axis: MotorAxis, units: float, rate: float) -> None:
        self._possible[axis.letter] = [axis.units, units]
        self._ask(f"G1 {axis.letter}{units:.4f} F{rate * 60:.3f}")

    def _move(self, axis: MotorAxis, units: float) -> None:
        self._position(self._turn)
        self._patience = axis.seconds_to(units)
        self._queue(axis, units, axis.rate(axis.settings.speed))
        self._ask("M400", self._patience)

    def _spin(self, rate: float) -> None:
        super()._spin(rate)
        self._spinning = self._context.clock.now(), self._turn.units, rate

    def _position(self, axis: MotorAxis) -> float:
        report = self._find(_POSITION.pattern, self._ask("M114"))[0]
        units = float(self._find(rf"{axis.letter}:({NUMBER}) ", [report])[1])
        possible = self._possible.get(axis.letter, [units])
        if all(abs(units - other) > axis.tolerance for other in possible):
            raise self._lost("was reset, or moved by something else")
        self._possible[axis.letter] = [units]
        if self._spinning and axis is self._turn:
            # Marlin reports where a move will end, not how far it has come.
            since, start, rate = self._spinning
            turned = rate * (self._context.clock.now() - since)
            return min(start + turned, units) if units > start else max(start - turned, units)
        return units

    def _resynchronise(self) -> None:
        """Commands run in order, so once the position arrives every earlier `ok` has too."""
        self._drain()
        self._link.send("M400\nM114\n")
        for line in self._link.expect(self._patience + self._settings.timeout, "position"):
            if _POSITION.search(self._understood(line)):
                break
        self._drain()

    def _halt(self) -> None:
        self._quick_stop(_QUICK_STOP_SECONDS)

    def _quick_stop(self, patience: float) -> None:
        self._link.send("M410\n")
        self._possible, self._spinning, self._patience = {}, None, patience
        self._retrying(self._resynchronise)

    def _raise_on_fault(self, line: str) -> None:
        if re.search("endstops hit|halted|stopped due to errors|Homing Failed", line):
            raise self._lost(f"reported {line!a}")
        if re.search("Home .*[Ff]irst", line):
            raise DeviceError(f"{self._name} will not move before homing. Fit a switch and set `home: true`.")
