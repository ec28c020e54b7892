"""An imitation of GRBL 1.1h: straight moves, jogs, holds, homing, limits and alarms."""

import math
from collections import deque
from typing import Any

from drivers.clock import Clock
from drivers.mock.firmware.board import ImitationBoard, Waiting
from drivers.mock.firmware.gcode import NUMBER, RefusalError, format_position, parse_words
from drivers.mock.firmware.motors import Position, shifted

_ORIGIN: Position = (0.0, 0.0, 0.0)
_DEFAULTS = {
    **{0: 10, 1: 25, 2: 0, 3: 0, 4: 0, 5: 0, 6: 0, 10: 1, 11: 0.01, 12: 0.002, 13: 0, 20: 0, 21: 0, 22: 0},
    **{23: 0, 24: 25.0, 25: 500.0, 26: 250, 27: 1.0, 30: 1000, 31: 0, 32: 0},
    **{base + axis: value for base, value in ((100, 250.0), (110, 500.0)) for axis in range(3)},
    **{base + axis: value for base, value in ((120, 10.0), (130, 200.0)) for axis in range(3)},
}
TURNTABLE = {
    base + axis: value for base, value in ((100, 80.0), (110, 3600.0), (120, 120.0)) for axis in range(3)
}
"""Settings for geared axes whose unit is the degree."""
_MODAL_GROUPS = {0: "motion", 1: "motion", 17: "plane", 18: "plane", 19: "plane", 21: "units"}
_MODAL_GROUPS |= {54: "frame", 90: "distance", 91: "distance", 94: "feed"}
_CYCLE_START_DELAY, _SWITCH_POLL = 1e-4, 3e-4


class ImitationGrbl(ImitationBoard):
    """`settings` are GRBL's `$` numbers; None is a blank EEPROM. `switches` are true positions."""

    work_offset = _ORIGIN
    """G54's, which outlives a reset."""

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

    def _clear(self, state: str) -> None:
        self._state = state
        self._queue: deque[tuple[Position, float]] = deque()
        self._modes = {"motion": 0, "frame": 54, "plane": 17, "units": 21, "distance": 90, "feed": 94}
        self._feed, self._offset, self._target = 0.0, self.work_offset, self._count()
        self._reports_until = {"WCO": 0, "Ov": 0}
        self._deaf = self._status_wanted = self._executing = self._under_way = False

    def _boot(self) -> Waiting[None]:
        self._clear("Alarm" if self.settings[22] else "Idle")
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
        if self.settings[21] and self._pressed():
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
                    raise RefusalError(11)
                if line.startswith("$"):
                    yield from self._system_command(line[1:])
                elif line and self._state in ("Alarm", "Jog"):
                    raise RefusalError(9)
                else:
                    yield from self._gcode(line)
                self._say("ok")
            except RefusalError as refusal:
                self._say(f"error:{refusal.code}")
            self._executing = False

    def _next_step(self) -> float:
        if self.motors.moving(self._time):
            end = self.motors.counted.end_time
            return min(end, self._time + _SWITCH_POLL) if self.settings[21] and self._state != "Home" else end
        return self._time + _CYCLE_START_DELAY if self._queue and self._state != "Hold" else math.inf

    def _step(self) -> None:
        """Starts the next queued move, and watches the switches."""
        if self.settings[21] and self._state in ("Run", "Jog") and self._pressed():
            self._critical_alarm(1)
        if self.motors.moving(self._time) or self._state not in ("Idle", "Run", "Jog"):
            return
        if self._under_way:
            self._queue.popleft()
        self._under_way = bool(self._queue)
        if self._queue:
            self._state = "Jog" if self._state == "Jog" else "Run"
            while len(self._queue) > 1 and self._runs_on(*self._queue[0], *self._queue[1]):
                self._queue.popleft()
            self._start_move(*self._queue[0])
        elif self._state != "Idle":
            self._target = self._count() if self._state == "Jog" else self._target
            self._state = "Idle"

    def _runs_on(self, first: Position, feed: float, second: Position, next_feed: float) -> bool:
        """The planner does not stop between moves along one line."""
        here = self._count()
        detour = math.dist(here, first) + math.dist(first, second) - math.dist(here, second)
        return feed == next_feed and detour < 1e-9

    def _start_move(self, target: Position, feed: float) -> None:
        axes = [axis for axis in range(3) if target[axis] != self._count()[axis]] or [0]
        per_minute = min(feed, *(self.settings[110 + axis] for axis in axes))
        acceleration = min(self.settings[120 + axis] for axis in axes)
        self.motors.move(self._time, self._whole_steps(target), per_minute / 60, acceleration)

    def _whole_steps(self, position: Position) -> Position:
        return tuple(
            round(x * self.settings[100 + i]) / self.settings[100 + i] for i, x in enumerate(position)
        )

    def _count(self) -> Position:
        return self._whole_steps(self.motors.counted.at(self._time))

    def _pressed(self) -> str:
        true = self.motors.true_position(self._time)
        return "".join("XYZ"[i] for i, switch in enumerate(self._switches or ()) if true[i] >= switch)

    def _critical_alarm(self, number: int) -> None:
        self.motors.halt(self._time)
        self._queue.clear()
        self._state, self._deaf = "Alarm", True
        self._say(f"ALARM:{number}", "[MSG:Reset to continue]")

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

    def _report(self) -> None:
        moving, mask = self.motors.moving(self._time), int(self.settings[10])
        position = self._count() if mask & 1 else shifted(self._count(), self._offset, -1)
        fields = [f"Hold:{moving:d}" if self._state == "Hold" else self._state]
        fields.append(f"{'M' if mask & 1 else 'W'}Pos:{format_position(position)}")
        if mask & 2:
            fields.append(f"Bf:{15 - len(self._queue)},{128 - len(self._input)}")
        fields.append(f"FS:{self.motors.counted.speed_at(self._time) * 60:.0f},0")
        if self._pressed():
            fields.append(f"Pn:{self._pressed()}")
        busy, until = self._state not in ("Idle", "Alarm"), self._reports_until
        if until["WCO"] == 0:
            fields.append(f"WCO:{format_position(self._offset)}")
            until.update(WCO=30 if busy else 10, Ov=until["Ov"] or 1)
        if until["Ov"] == 0:
            fields.append("Ov:100,100,100")
            until["Ov"] = 20 if busy else 10
        self._reports_until = {name: count - 1 for name, count in until.items()}
        self._status_wanted = False
        self._say(f"<{'|'.join(fields)}>")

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
            raise RefusalError(8)
        elif command == "$":
            self._say(*self._listing())
        elif command == "I":
            self._say("[VER:1.1h.20190830:]", "[OPT:V,15,128]")
        elif command == "N":
            self._say("$N0=", "$N1=")
        elif command == "#":
            zero = format_position(_ORIGIN)
            self._say(*(f"[G{number}:{zero}]" for number in (*range(54, 60), 28, 30)))
            self._say(f"[G92:{format_position(self._offset)}]", "[TLO:0.000]", f"[PRB:{zero}:0]")
        elif command.startswith("H"):
            yield from self._home(command)
        else:
            self._store(*command.partition("=")[::2])

    def _store(self, key: str, value: str) -> None:
        if not key.isdigit() or not NUMBER.fullmatch(value):
            raise RefusalError(2)
        if int(key) not in self.settings:
            raise RefusalError(3)
        if float(value) < 0:
            raise RefusalError(4)
        if key == "20" and float(value) and not self.settings[22]:
            raise RefusalError(10)
        self.settings[int(key)] = float(value)

    def _home(self, command: str) -> Waiting[None]:
        if not self.settings[22]:
            raise RefusalError(5)
        self._state = "Home"
        if command != "H":
            raise RefusalError(3)
        self._deaf = True
        if self._switches is None:
            self._start_move(shifted(self._count(), (0, 0, 1.5), self.settings[132]), self.settings[25])
            yield from self._finish_motion()
            self._say("ALARM:9", "ok")
            self._clear("Alarm")
            self._program = self._serve()
            yield self._time
        else:
            pull_off = (-self.settings[27],) * 3
            way = shifted(shifted(self._switches, pull_off, 1), self.motors.true_position(self._time), -1)
            self._start_move(shifted(self._count(), way, 1), self.settings[25])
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
                    raise RefusalError(24)
                codes.add(value)
            elif letter not in "XYZFP":
                raise RefusalError(20)
            elif letter in values:
                raise RefusalError(25)
            else:
                values[letter] = value
        return codes, values

    def _destination(self, codes: set[float], values: dict[str, float]) -> Position:
        relative = 91 in codes or (self._modes["distance"] == 91 and 90 not in codes)
        base = self._target if relative else self._offset
        return tuple(base[i] + values[a] if a in values else self._target[i] for i, a in enumerate("XYZ"))

    def _beyond_travel(self, target: Position) -> bool:
        inside = all(-self.settings[130 + axis] <= value <= 0 for axis, value in enumerate(target))
        return bool(self.settings[20]) and not inside

    def _jog(self, line: str) -> None:
        codes, values = self._parse(line)
        if "F" not in values:
            raise RefusalError(22)
        target = self._destination(codes, values)
        if self._beyond_travel(target):
            raise RefusalError(15)
        self._state, self._target = "Jog", target
        self._queue.append((target, values["F"]))

    def _gcode(self, line: str) -> Waiting[None]:
        codes, values = self._parse(line)
        modes = self._modes | {_MODAL_GROUPS[int(c)]: int(c) for c in codes if c in _MODAL_GROUPS}
        moves = 92 not in codes and bool(values.keys() & set("XYZ"))
        if 4 in codes and "P" not in values:
            raise RefusalError(28)
        if (moves or 1 in codes) and modes["motion"] == 1 and not values.get("F", self._feed):
            raise RefusalError(22)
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
