"""An imitation of Marlin 2 with its default soft limits, written from its source and manual."""

from viewsphere.drivers.mock.grbl.board import ImitationBoard, Waiting
from viewsphere.drivers.mock.grbl.gcode import RefusalError, parse_words

_STEPS_PER_UNIT, _TOP_SPEED, _ACCELERATION, _TRAVEL = 80, 60.0, 500.0, 200.0
_KEEP_ALIVE_SECONDS, _QUICK_STOP_SECONDS = 2.0, 1.0


class ImitationMarlin(ImitationBoard):
    """Its switches are at the true position 0. At another rate than `own_baud`, both sides get noise."""

    line_end = "\n"

    def __init__(self, clock, own_baud=None, boot_screen=0.0, **board):
        super().__init__(clock, **board)
        self._own_baud, self._boot_screen = own_baud, boot_screen

    def write(self, data):
        super().write(data if self._own_baud in (None, self.baud) else b"\xf8" * (len(data) // 2))

    def read(self, timeout):
        data = super().read(timeout)
        return data if self._own_baud in (None, self.baud) else b"\xfe\x80\n" * (len(data) // 20)

    def _boot(self) -> Waiting[None]:
        self._limited, self._speed, self._offset = True, 25.0, [0.0, 0.0, 0.0]
        self._planned = [0.0, 0.0, 0.0]
        yield from self._sleep(0.05)
        self._input = ""
        self._say("start", "echo: External Reset", "Marlin 2.1.2", "echo:SD card ok")
        yield from self._sleep(self._boot_screen)
        while True:
            if line := (yield from self._next_line()):
                yield from self._execute(line)
                self._say("ok")

    def _interrupt(self, character: str) -> bool:
        # A quick stop acts as it arrives, and again when its turn comes.
        if character == "\n" and self._input.endswith("M410"):
            self.motors.halt(self._time)
        return False

    def _execute(self, line: str) -> Waiting[None]:
        command, _, arguments = line.partition(" ")
        try:
            values = dict(parse_words(arguments)) if command != "G28" else {}
        except RefusalError:
            command, values = "", {}
        given = {"XYZ".index(letter): value for letter, value in values.items() if letter in "XYZ"}
        if command in ("G1", "G28", "G92", "M400"):
            yield from self._synchronise()
        if command == "G1":
            self._speed = values["F"] / 60 if "F" in values else self._speed
            for axis, value in given.items():
                target = value - self._offset[axis]
                self._planned[axis] = min(max(target, 0), _TRAVEL) if self._limited else target
            self._go()
        elif command == "G28":
            yield from self._home("XYZ".index(arguments))
        elif command == "G92":
            for axis, value in given.items():
                self._offset[axis] = value - self._planned[axis]
        elif command == "M114":
            logical = (f"{a}:{self._planned[i] + self._offset[i]:.2f}" for i, a in enumerate("XYZ"))
            steps = (f"{a}:{round(self._planned[i] * _STEPS_PER_UNIT)}" for i, a in enumerate("XYZ"))
            self._say(f"{' '.join(logical)} E:0.00 Count {' '.join(steps)}")
        elif command == "M211":
            self._limited = bool(values.get("S", self._limited))
        elif command == "M410":
            yield from self._sleep(_QUICK_STOP_SECONDS)
            self._planned = list(self.motors.counted.at(self._time))
        elif command == "M503":
            for code, value in (("M92", _STEPS_PER_UNIT), ("M203", _TOP_SPEED), ("M201", _ACCELERATION)):
                self._say(f"echo:  {code} X{value:.2f} Y{value:.2f} Z{value:.2f} E{value:.2f}")
        elif command not in ("G21", "G90", "M17", "M84", "M400"):
            self._say(f'echo:Unknown command: "{line}"')

    def _go(self) -> None:
        target = tuple(round(value * _STEPS_PER_UNIT) / _STEPS_PER_UNIT for value in self._planned)
        self.motors.move(self._time, target, min(self._speed, _TOP_SPEED), _ACCELERATION)

    def _home(self, axis: int) -> Waiting[None]:
        self._planned[axis] -= self.motors.true_position(self._time)[axis]
        self._go()
        yield from self._synchronise()
        self._planned[axis] = self._offset[axis] = 0.0
        self.motors.halt(self._time, tuple(self._planned))

    def _synchronise(self) -> Waiting[None]:
        next_sign = self._time + _KEEP_ALIVE_SECONDS
        while self.motors.moving(self._time):
            if self._time >= next_sign:
                self._say("echo:busy: processing")
                next_sign += _KEEP_ALIVE_SECONDS
            yield min(self.motors.counted.end_time, next_sign)
