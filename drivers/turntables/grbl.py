"""A table driven by GRBL 1.1."""

import re
from dataclasses import replace

from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import TableInfo
from viewsphere.drivers.turntables.axis import MotorAxis
from viewsphere.drivers.turntables.gcode import TwoAxisTable
from viewsphere.drivers.turntables.grbl_family import GrblFamilyTable

_REPORTS_PER_OFFSET = 10
_IDLE_DELAY, _HOLD_FOR_EVER = 1, 255
"""GRBL's `$` number for the milliseconds for which motors hold after a move, and its one special value."""
_CAUSES = {
    "ALARM:1": "a limit switch tripped",
    "ALARM:2": "the move exceeds the soft limits; set $20=0",
    "ALARM:3": "it was reset while moving",
    "ALARM:8": "homing could not leave the switch; raise $27",
    "ALARM:9": "homing found no switch; stock GRBL needs one on Z, X and Y",
    "error:5": "homing is disabled; set $22=1, or `home: false`",
}


class GrblTable(GrblFamilyTable, TwoAxisTable):
    model = "GRBL"
    banner = re.compile(r"Grbl\w* \d")
    seconds_per_feed = 60

    def _start(self) -> None:
        super()._start()
        self._find_reference()

    def _describe(self) -> TableInfo:
        if (delay := self._setting(_IDLE_DELAY)) == _HOLD_FOR_EVER:
            return super()._describe()
        fault = (
            f"At ${_IDLE_DELAY}={delay:g} the motors let go after each move, so the table can drift while a"
            f" view is taken. Set ${_IDLE_DELAY}={_HOLD_FOR_EVER}."
        )
        return replace(super()._describe(), faults=(fault,))

    def _set_modes(self) -> None:
        self._ask("G21 G90 G94")
        # Only some status reports carry the work offset.
        for _ in range(_REPORTS_PER_OFFSET):
            if self._work_offset is None:
                self._status()

    def _home(self) -> None:
        self._ask("$H", self._settings.home_timeout)

    def _queue(self, axis: MotorAxis, units: float, rate: float) -> None:
        self._ask(f"G1 {axis.letter}{units:.4f} F{rate * 60:.3f}")

    def _move(self, axis: MotorAxis, units: float) -> None:
        self._check_for_reset()
        self._queue(axis, units, axis.rate(axis.settings.speed))
        # `ok` only means queued, and the status may still say Idle. A dwell waits for the motion.
        self._ask("G4 P0", axis.seconds_to(units))

    def _raise_on_fault(self, line: str) -> None:
        cause = f"{line} ({_CAUSES[line]})" if line in _CAUSES else line
        if line.startswith("ALARM"):
            raise self._lost(f"raised {cause}")
        if line in ("error:9", "error:22"):
            raise self._lost("was reset")
        if line in _CAUSES:
            raise DeviceError(f"{self._name} answered {cause}.")
