"""An imitation of Horus 0.2, the firmware of the Ciclop scanner."""

import math

from viewsphere.drivers.mock.grbl.board import ImitationBoard, Waiting
from viewsphere.drivers.mock.grbl.gcode import RefusalError, format_position, parse_words

_STEPS_PER_DEGREE, _TOP_SPEED, _ACCELERATION = 3200 / 360, 180.0, 180.0
_ERRORS = {
    1: "Expected command letter",
    2: "Bad number format",
    3: "Invalid statement",
    5: "Setting disabled",
    9: "Alarm lock",
    20: "Unsupported command",
    22: "Undefined feed rate",
}
_LISTING = [
    f"${number}={value} ({meaning})"
    for number, value, meaning in (
        (0, 10, "step pulse, usec"),
        (1, 25, "step idle delay, msec"),
        (2, 0, "step port invert mask:00000000"),
        (3, 6, "dir port invert mask:00000110"),
        (4, 0, "step enable invert, bool"),
        (5, 0, "limit pins invert, bool"),
        (6, 0, "probe pin invert, bool"),
        (10, 3, "status report mask:00000011"),
        (11, "0.020", "junction deviation, deg"),
        (12, "0.002", "arc tolerance, deg"),
        (13, 0, "report inches, bool"),
        (14, 1, "auto start, bool"),
        (20, 0, "soft limits, bool"),
        (21, 0, "hard limits, bool"),
        (22, 0, "homing pull-off, mm"),
        *(
            (base + index, f"{value:.3f}", axis + meaning)
            for base, value, meaning in (
                (100, _STEPS_PER_DEGREE, ", step/deg"),
                (110, _TOP_SPEED, " max rate, deg/sec"),
                (120, _ACCELERATION, " accel, deg/sec^2"),
                (130, 1080, " max travel, deg"),
            )
            for index, axis in enumerate("xyz")
        ),
    )
]


class ImitationHorus(ImitationBoard):
    blank = False
    """Whether the next start finds a blank EEPROM."""
    motor_on = _held = _locked = False

    def _boot(self) -> Waiting[None]:
        self._locked = False
        yield from self._sleep(0.05)
        if self.blank:
            complaint = "error: EEPROM read fail. Using defaults"
            self._say(complaint, *_LISTING, *[complaint] * 8)
            self.blank = False
        yield from self._serve()

    def _serve(self) -> Waiting[None]:
        self._input, self._speed, self.motor_on, self._held = "", 0.0, False, False
        self._say("", "Horus 0.2 ['$' for help]")
        while True:
            line = yield from self._next_line()
            try:
                yield from self._execute(line)
                self._say("ok")
            except RefusalError as refusal:
                self._say(f"error: {_ERRORS[refusal.code]}")

    def _execute(self, line: str) -> Waiting[None]:
        if line == "$$":
            self._say(*_LISTING)
        elif line == "$X":
            self._locked = False
        elif line.startswith("$"):
            raise RefusalError(5 if line == "$H" else 3)
        elif self._locked:
            raise RefusalError(9)
        elif line:
            yield from self._gcode(parse_words(line))

    def _gcode(self, words: list[tuple[str, float]]) -> Waiting[None]:
        values, command = dict(words), words[0]
        if command in (("M", 17), ("M", 18)):
            self.motor_on = command[1] == 17
        elif command == ("G", 50):
            self.motors.halt(self._time, (0.0, 0.0, 0.0))
        elif command != ("G", 1):
            raise RefusalError(20)
        else:
            self._speed = min(values.get("F", self._speed), _TOP_SPEED)
            if not self._speed:
                raise RefusalError(22)
            if "X" in values:
                target = round(values["X"] * _STEPS_PER_DEGREE) / _STEPS_PER_DEGREE
                self.motors.move(self._time, (target, 0.0, 0.0), self._speed, _ACCELERATION)
                yield from self._finish_motion()
                while self._held:
                    yield math.inf

    def _interrupt(self, character: str) -> bool:
        moving = self.motors.moving(self._time)
        if character == "?":
            state = ("Hold" if moving else "Queue") if self._held else "Run" if moving else "Idle"
            position = format_position(self.motors.counted.at(self._time))
            self._say(f"<{'Alarm' if self._locked else state},MPos:{position},WPos:{position}>")
        elif character == "!" and moving:
            self.motors.brake(self._time)
            self._held = True
        elif character == "\x18":
            if moving:
                self._say("ALARM: Abort during cycle")
                self._locked = True
            self.motors.halt(self._time)
            self._restart(self._serve())
        return character in "?!~\x18"
