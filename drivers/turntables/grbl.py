"""A table driven by GRBL 1.1."""

import re

from drivers.errors import DeviceError, DeviceTimeoutError, GarbledReplyError
from drivers.turntables.gcode import NUMBER, TwoAxisTable
from drivers.turntables.serial_table import Axis

_HOLD, _RESET = "!", "\x18"
_SPIN_DEGREES = 3600
"""A spin ends by itself, in case the host is killed."""
_WITNESS = "G18"
"""The plane of arcs, which we never use. A reset undoes it, even one whose banner we miss."""
_MODES = f"G21 G90 G94 {_WITNESS}"
_STATUS = re.compile(r"<(Idle|Run|Hold:\d|Jog|Alarm|Door:\d|Check|Home|Sleep)\|(.*)>")
_TRIPLE = rf"({NUMBER}),({NUMBER}),({NUMBER})"
_FAULTS = {
    "ALARM:1": "a limit switch tripped",
    "ALARM:2": "the move exceeds the soft limits; set $20=0",
    "ALARM:3": "it was reset while moving",
    "ALARM:8": "homing could not leave the switch; raise $27",
    "ALARM:9": "homing found no switch; stock GRBL needs one on Z, X and Y",
    "error:5": "homing is disabled; set $22=1, or `home: false`",
}


class GrblTable(TwoAxisTable):
    model = "GRBL"
    can_spin = True
    banner = re.compile(r"Grbl\w* \d")
    information = re.compile(r"<.*>|\[.*\]|\$\d+=[-\w.]*|>.*")
    _work_offset = (0.0, 0.0, 0.0)

    def _start(self) -> None:
        # Opening the port resets an Arduino. Other boards go on with whatever they were last told.
        if not self._await_banner():
            self._hold_and_reset(trusting=False)
        self._retrying(self._configure)
        self._find_reference()

    def _configure(self) -> None:
        if self._status()[0] == "Alarm":
            self._ask("$X")
        self._ask(_MODES)
        listing = self._ask("$$")
        if self._find(r"^\$13=(\d)$", listing)[1] != "0":
            raise DeviceError(f"{self._name} reports in inches. Set $13=0.")
        for axis in self._axes:
            steps, per_minute, axis.acceleration = (
                float(self._find(rf"^\${base + 'XYZ'.index(axis.letter)}=({NUMBER})$", listing)[1])
                for base in (100, 110, 120)
            )
            if min(steps, per_minute, axis.acceleration) <= 0:
                raise DeviceError(f"{self._name} has zero steps or speed on {axis.letter}. Set $100 to $122.")
            axis.step, axis.top_speed = 1 / steps, per_minute / 60

    def _home(self) -> None:
        self._ask("$H", self._settings.home_timeout)

    def _queue(self, axis: Axis, units: float, rate: float) -> None:
        self._ask(f"G53 G1 {axis.letter}{units:.4f} F{rate * 60:.3f}")

    def _move(self, axis: Axis, units: float) -> None:
        self._queue(axis, units, axis.rate(axis.settings.speed))
        # `ok` only means queued, and the status may still say Idle. A dwell waits for the motion.
        self._ask("G4 P0", axis.seconds_to(units))
        self._check_witness()

    def _spin(self, rate: float) -> None:
        self._read_back(self._turn)
        target = self._turn.to_units(self._turn.degrees + _SPIN_DEGREES)
        self._retrying(lambda: self._queue(self._turn, target, rate))

    def _position(self, axis: Axis) -> float:
        return self._status()[1]["XYZ".index(axis.letter)]

    def _status(self) -> tuple[str, list[float]]:
        """The state and the machine position."""
        self._link.send("?")
        for line in self._link.expect(self._settings.timeout, "status"):
            if line != "ok" and self._understood(line).startswith("<"):
                break
        status = _STATUS.fullmatch(line)
        if status is None:
            raise self._garbled(line)
        if "WCO:" in line:
            x, y, z = map(float, self._find(f"WCO:{_TRIPLE}", [line]).groups())
            self._work_offset = (x, y, z)
        frame, *position = self._find(rf"([MW])Pos:{_TRIPLE}[|,>]", [line]).groups()
        offsets = self._work_offset if frame == "W" else (0, 0, 0)
        return status[1], [float(value) + offset for value, offset in zip(position, offsets, strict=True)]

    def _await_rest(self) -> str:
        """Polls for as long as the table makes progress."""
        clock, last_position, progressed = self._context.clock, None, self._context.clock.now()
        while True:
            state, position = self._status()
            if state not in ("Run", "Jog", "Hold:1"):
                return state
            if position != last_position:
                last_position, progressed = position, clock.now()
            elif clock.now() - progressed > self._settings.timeout:
                raise DeviceTimeoutError(f"{self._name} is stuck in state {state}. Switch it off and on.")
            clock.sleep(0.02)

    def _resynchronise(self) -> None:
        self._drain()
        state = self._await_rest()
        if state == "Alarm":
            raise self._lost("raised an alarm")
        if state != "Idle":
            raise DeviceError(f"{self._name} is held in state {state}. Release its hold or door switch.")
        self._drain()
        self._check_witness()

    def _check_witness(self) -> None:
        if _WITNESS not in self._find(r"^\[GC:.*\]$", self._ask("$G"))[0]:
            raise self._lost("was reset")

    def _halt(self) -> None:
        self._hold_and_reset(trusting=True)
        self._retrying(self._configure)

    def _hold_and_reset(self, trusting: bool) -> None:
        """A reset empties the queue, and keeps the position if a hold has brought the table to rest."""
        self._link.send(_HOLD)
        trouble = None
        try:
            self._retrying(self._await_rest)
        except DeviceError as error:
            trouble = error
        self._link.send(_RESET)
        if not self._await_banner():
            raise DeviceTimeoutError(
                f"{self._name} does not greet as GRBL 1.1. Check its power, `baud` and `driver`."
            )
        if trouble and trusting:
            raise trouble

    def _raise_on_fault(self, line: str) -> None:
        cause = f"{line} ({_FAULTS[line]})" if line in _FAULTS else line
        if line.startswith("ALARM"):
            raise self._lost(f"raised {cause}")
        if line in _FAULTS:
            raise DeviceError(f"{self._name} answered {cause}.")
        if line.startswith("error"):
            # Our commands are valid, so noise may have changed this one on its way.
            raise GarbledReplyError(
                f"{self._name} refused a command with {line}. Check its cable and firmware."
            )
