"""An imitation of GRBL 1.1h: straight moves, jogs, holds, homing, limits and alarms."""

import math
from enum import IntEnum
from typing import Any

from viewsphere.drivers.clock import Clock
from viewsphere.drivers.mock.grbl.board import Waiting
from viewsphere.drivers.mock.grbl.gcode import NUMBER, RefusalError, format_position, parse_words
from viewsphere.drivers.mock.grbl.motors import Position, shifted
from viewsphere.drivers.mock.grbl.planner import ORIGIN, GrblPlanner, GrblSetting

_DEFAULTS = {
    **{0: 10, 1: 25, 2: 0, 3: 0, 4: 0, 5: 0, 6: 0, 10: 1, 11: 0.01, 12: 0.002, 13: 0, 20: 0, 21: 0, 22: 0},
    **{23: 0, 24: 25.0, 25: 500.0, 26: 250, 27: 1.0, 30: 1000, 31: 0, 32: 0},
    **{base + axis: value for base, value in ((100, 250.0), (110, 500.0)) for axis in range(3)},
    **{base + axis: value for base, value in ((120, 10.0), (130, 200.0)) for axis in range(3)},
}
TURNTABLE = {1: 255.0} | {
    base + axis: value for base, value in ((100, 80.0), (110, 3600.0), (120, 120.0)) for axis in range(3)
}
"""Settings for geared axes whose unit is the degree, and whose motors hold between moves."""
_MODAL_GROUPS = {0: "motion", 1: "motion", 17: "plane", 18: "plane", 19: "plane", 21: "units"}
_MODAL_GROUPS |= {54: "frame", 90: "distance", 91: "distance", 94: "feed"}


class _Status(IntEnum):
    """The numbers with which GRBL refuses a line."""

    BAD_NUMBER = 2
    INVALID_STATEMENT = 3
    NEGATIVE_VALUE = 4
    SETTING_DISABLED = 5
    NOT_IDLE = 8
    LOCKED = 9
    SOFT_LIMITS_WITHOUT_HOMING = 10
    LINE_TOO_LONG = 11
    TRAVEL_EXCEEDED = 15
    UNSUPPORTED_COMMAND = 20
    UNDEFINED_FEED_RATE = 22
    AXIS_COMMAND_CONFLICT = 24
    WORD_REPEATED = 25
    VALUE_MISSING = 28


class ImitationGrbl(GrblPlanner):
    """`settings` are GRBL's `$` numbers; None is a blank EEPROM. `switches` are true positions."""

    def __init__(
        self,
        clock: Clock,
        settings: dict[int, float] | None = TURNTABLE,
        switches: Position | None = None,
        **board: Any,
    ) -> None:
        super().__init__(clock, **board)
        self.settings = _DEFAULTS | (settings or {})
        self._blank, self._switches = settings is None, switches
        self._clear("Idle")

    def _boot(self) -> Waiting[None]:
        self._clear("Alarm" if self.settings[GrblSetting.HOMING] else "Idle")
        yield from self._sleep(0.05)
        if self._blank:
            self._say("error:7", *self._listing())
        yield from self._serve()

    def _serve(self) -> Waiting[None]:
        self._input = ""
        self._say("", "Grbl 1.1h ['$' for help]")
        if self._blank:
            self._say(">:error:7", ">:error:7")
            self._blank = False
        if self.settings[GrblSetting.HARD_LIMITS] and self._pressed():
            self._state = "Alarm"
            self._say("[MSG:Check Limits]")
        if self._state == "Alarm":
            self._say("[MSG:'$H'|'$X' to unlock]")
        interpreter = self._interpret()
        while True:
            self._step()
            wake = math.inf if self._deaf and self._state == "Alarm" else next(interpreter)
            yield min(wake, self._next_step())

    def _interpret(self) -> Waiting[None]:
        while True:
            line = (yield from self._next_line()).replace(" ", "").upper()
            self._executing = True
            try:
                if len(line) >= 80:
                    raise RefusalError(_Status.LINE_TOO_LONG)
                if line.startswith("$"):
                    yield from self._system_command(line[1:])
                elif line and self._state in ("Alarm", "Jog"):
                    raise RefusalError(_Status.LOCKED)
                else:
                    yield from self._gcode(line)
                self._say("ok")
            except RefusalError as refusal:
                self._say(f"error:{refusal.code}")
            self._executing = False

    def _interrupt(self, character: str) -> bool:
        if character == "\x18":
            self._soft_reset()
        elif character == "?":
            self._status_wanted = True
            if not self._deaf:
                self._report()
        elif character in "!\x85" and self._state == "Jog":
            self.motors.brake(self._time)
            self._queue.clear()
            self._under_way = False
        elif character == "!" and self._state in ("Idle", "Run"):
            self.motors.brake(self._time)
            self._state, self._under_way = "Hold", False
        elif character == "~" and self._state == "Hold" and not self.motors.moving(self._time):
            self._state = "Idle"
        return character in "\x18?!~" or character > "\x7f"

    def _soft_reset(self) -> None:
        if self._state == "Home" or self.motors.moving(self._time):
            self._say("ALARM:6" if self._state == "Home" else "ALARM:3")
            self._state = "Alarm"
        if self._executing:
            self._say("ok")
        self.motors.halt(self._time)
        self._clear("Alarm" if self._state == "Alarm" else "Idle")
        self._restart(self._serve())

    def _listing(self) -> list[str]:
        return [
            f"${key}={value:.3f}" if isinstance(_DEFAULTS[key], float) else f"${key}={value:.0f}"
            for key, value in self.settings.items()
        ]

    def _system_command(self, command: str) -> Waiting[None]:
        if command == "":
            self._say("[HLP:$$ $# $G $I $N $x=val $Nx=line $J=line $SLP $C $X $H ~ ! ? ctrl-x]")
        elif command == "G":
            modes = " ".join(f"G{number}" for number in self._modes.values())
            self._say(f"[GC:{modes} M5 M9 T0 F{self._feed:.0f} S0]")
        elif command == "X":
            if self._state == "Alarm":
                self._say("[MSG:Caution: Unlocked]")
                self._state = "Idle"
        elif command.startswith("J=") and self._state in ("Idle", "Jog"):
            self._jog(command[2:])
        elif self._state not in ("Idle", "Alarm") or command.startswith("J="):
            raise RefusalError(_Status.NOT_IDLE)
        elif command == "$":
            self._say(*self._listing())
        elif command == "I":
            self._say("[VER:1.1h.20190830:]", "[OPT:V,15,128]")
        elif command == "N":
            self._say("$N0=", "$N1=")
        elif command == "#":
            zero = format_position(ORIGIN)
            self._say(*(f"[G{number}:{zero}]" for number in (*range(54, 60), 28, 30)))
            self._say(f"[G92:{format_position(self._offset)}]", "[TLO:0.000]", f"[PRB:{zero}:0]")
        elif command.startswith("H"):
            yield from self._home(command)
        else:
            self._store(*command.partition("=")[::2])

    def _store(self, key: str, value: str) -> None:
        if not key.isdigit() or not NUMBER.fullmatch(value):
            raise RefusalError(_Status.BAD_NUMBER)
        if int(key) not in self.settings:
            raise RefusalError(_Status.INVALID_STATEMENT)
        if float(value) < 0:
            raise RefusalError(_Status.NEGATIVE_VALUE)
        if key == "20" and float(value) and not self.settings[GrblSetting.HOMING]:
            raise RefusalError(_Status.SOFT_LIMITS_WITHOUT_HOMING)
        self.settings[int(key)] = float(value)

    def _home(self, command: str) -> Waiting[None]:
        if not self.settings[GrblSetting.HOMING]:
            raise RefusalError(_Status.SETTING_DISABLED)
        self._state = "Home"
        if command != "H":
            raise RefusalError(_Status.INVALID_STATEMENT)
        self._deaf = True
        if self._switches is None:
            self._start_move(
                shifted(self._count(), (0, 0, 1.5), self.settings[GrblSetting.MAX_TRAVEL + 2]),
                self.settings[GrblSetting.HOMING_SEEK_RATE],
            )
            yield from self._finish_motion()
            self._say("ALARM:9", "ok")
            self._clear("Alarm")
            self._program = self._serve()
            yield self._time
        else:
            pull_off = (-self.settings[GrblSetting.HOMING_PULL_OFF],) * 3
            way = shifted(shifted(self._switches, pull_off, 1), self.motors.true_position(self._time), -1)
            self._start_move(shifted(self._count(), way, 1), self.settings[GrblSetting.HOMING_SEEK_RATE])
            yield from self._finish_motion()
            self.motors.halt(self._time, pull_off)
            if self._status_wanted:
                self._report()
            self._state, self._deaf, self._target = "Idle", False, pull_off

    def _parse(self, line: str) -> tuple[set[float], dict[str, float]]:
        codes: set[float] = set()
        values: dict[str, float] = {}
        for letter, value in parse_words(line):
            if letter == "G" and value in (*_MODAL_GROUPS, 4, 92):
                if value in (0, 1, 92) and codes & {0, 1, 92}:
                    raise RefusalError(_Status.AXIS_COMMAND_CONFLICT)
                codes.add(value)
            elif letter not in "XYZFP":
                raise RefusalError(_Status.UNSUPPORTED_COMMAND)
            elif letter in values:
                raise RefusalError(_Status.WORD_REPEATED)
            else:
                values[letter] = value
        return codes, values

    def _destination(self, codes: set[float], values: dict[str, float]) -> Position:
        relative = 91 in codes or (self._modes["distance"] == 91 and 90 not in codes)
        base = self._target if relative else self._offset
        return tuple(base[i] + values[a] if a in values else self._target[i] for i, a in enumerate("XYZ"))

    def _beyond_travel(self, target: Position) -> bool:
        inside = all(
            -self.settings[GrblSetting.MAX_TRAVEL + axis] <= value <= 0 for axis, value in enumerate(target)
        )
        return bool(self.settings[GrblSetting.SOFT_LIMITS]) and not inside

    def _jog(self, line: str) -> None:
        codes, values = self._parse(line)
        if "F" not in values:
            raise RefusalError(_Status.UNDEFINED_FEED_RATE)
        target = self._destination(codes, values)
        if self._beyond_travel(target):
            raise RefusalError(_Status.TRAVEL_EXCEEDED)
        self._state, self._target = "Jog", target
        self._queue.append((target, values["F"]))

    def _gcode(self, line: str) -> Waiting[None]:
        codes, values = self._parse(line)
        modes = self._modes | {_MODAL_GROUPS[int(c)]: int(c) for c in codes if c in _MODAL_GROUPS}
        moves = 92 not in codes and bool(values.keys() & set("XYZ"))
        if 4 in codes and "P" not in values:
            raise RefusalError(_Status.VALUE_MISSING)
        if (moves or 1 in codes) and modes["motion"] == 1 and not values.get("F", self._feed):
            raise RefusalError(_Status.UNDEFINED_FEED_RATE)
        self._modes, self._feed = modes, values.get("F", self._feed)
        if 4 in codes:
            while self._queue or self._state == "Hold":
                yield math.inf
            yield from self._sleep(values["P"])
        if 92 in codes:
            self._offset = tuple(
                self._target[i] - values[a] if a in values else self._offset[i] for i, a in enumerate("XYZ")
            )
            self._reports_until["WCO"] = 0
        elif moves:
            target = self._destination(codes, values)
            if self._beyond_travel(target):
                self._critical_alarm(2)
                yield math.inf
            self._target = target
            self._queue.append((target, self._feed if modes["motion"] else math.inf))
