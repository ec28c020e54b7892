"""What GRBL has handed down to its descendants: `?`, `$$`, the hold and the soft reset."""

import re
from abc import abstractmethod
from dataclasses import replace

from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.protocols import TableInfo
from viewsphere.drivers.turntables.axis import MotorAxis
from viewsphere.drivers.turntables.gcode import NUMBER, GcodeTable

_HOLD, _RESET = "!", "\x18"
_STATE = r"^<(Idle|Run|Hold(?::\d)?|Queue|Jog|Alarm|Door:\d|Check|Home|Sleep)[|,].*>$"
_TRIPLE = rf"({NUMBER}),({NUMBER}),({NUMBER})[|,>]"
_REPORT_INCHES, _AXIS_SETTINGS = 13, (100, 110, 120)
"""GRBL's `$` numbers. The three are X's steps per unit, top speed and acceleration; Y and Z follow each."""
_POLL_SECONDS = 0.02
_LONGEST_RAMP_SECONDS, _USUAL_RAMP_SECONDS = 0.5, 0.2
"""A table that takes the first to reach its `speed` spends most of a small step speeding up and braking."""


def _numbers_of(axis: MotorAxis) -> list[int]:
    return [base + "XYZ".index(axis.letter) for base in _AXIS_SETTINGS]


class GrblFamilyTable(GcodeTable):
    information = re.compile(r"<.*>|\[.*\]|\$\d+=.*|>.*")
    seconds_per_feed: int
    """The time unit of the firmware's feed rates: 60 where they are per minute."""
    _work_offset: tuple[float, ...] | None = None

    @abstractmethod
    def _set_modes(self) -> None:
        """Sends the firmware's modal settings, which each reset wipes."""

    def _start(self) -> None:
        # Opening the port resets an Arduino. Other boards go on with whatever they were last told.
        if not self._await_banner():
            self._hold_and_reset()
        self._retrying(self._configure)

    def _configure(self) -> None:
        self._work_offset = None
        if self._status()[0] == "Alarm":
            self._ask("$X")
        self._listing = self._ask("$$")
        if self._setting(_REPORT_INCHES):
            raise DeviceError(f"{self._name} reports in inches. Set $13=0.")
        for axis in self._axes:
            steps, feed, acceleration = map(self._setting, _numbers_of(axis))
            if min(steps, feed, acceleration) <= 0:
                raise DeviceError(f"{self._name} has zero steps or speed on {axis.letter}. Set $100 to $122.")
            axis.step, axis.top_speed, axis.acceleration = (
                1 / steps,
                feed / self.seconds_per_feed,
                acceleration,
            )
        self._set_modes()
        self._ask(f"G1 F{self._turn.rate(self._settings.speed) * self.seconds_per_feed:.3f}")

    def _setting(self, number: int) -> float:
        return float(self._find(rf"^\${number}=({NUMBER})( \(.*\))?$", self._listing)[1])

    def _describe(self) -> TableInfo:
        info, gaps, (steps, feed, acceleration) = super()._describe(), [], _numbers_of(self._turn)
        speed = self._settings.speed
        rate = speed / abs(self._settings.degrees_per_unit)
        if rate > self._turn.top_speed:
            gaps.append(
                f"${feed}={self._setting(feed):g} holds it to {info.degrees_per_second:.1f}°/s. For the"
                f" `speed` of {speed:g}°/s, set ${feed}={rate * self.seconds_per_feed:g}."
            )
        if (ramp := rate / self._setting(acceleration)) > _LONGEST_RAMP_SECONDS:
            gaps.append(
                f"At ${acceleration}={self._setting(acceleration):g} it takes {ramp:.1f} s to reach"
                f" {speed:g}°/s. If the parts stay put, set ${acceleration}={rate / _USUAL_RAMP_SECONDS:g}."
            )
        return replace(info, steps_setting=(f"${steps}={{}}", self._setting(steps)), gaps=tuple(gaps))

    def _check_for_reset(self) -> None:
        """A reset wipes the feed rate, and `G1` is then refused. That holds even if we miss the banner."""
        self._ask("G1")

    def _position(self, axis: MotorAxis) -> float:
        return self._status()[1]["XYZ".index(axis.letter)]

    def _status(self) -> tuple[str, list[float]]:
        """The state, and the position in the coordinates of `G1`."""
        self._link.send("?")
        for line in self._link.expect(self._settings.timeout, "status"):
            if line != "ok" and self._understood(line).startswith("<"):
                break
        if "WCO:" in line:
            self._work_offset = tuple(map(float, self._find(f"WCO:{_TRIPLE}", [line]).groups()))
        frame, *position = self._find(f"([MW])Pos:{_TRIPLE}", [line]).groups()
        offsets = self._work_offset if frame == "M" and self._work_offset else (0, 0, 0)
        work = [float(value) - offset for value, offset in zip(position, offsets, strict=True)]
        return self._find(_STATE, [line])[1], work

    def _await_rest(self) -> str:
        """The state in which the table comes to rest. Polls for as long as it makes progress."""
        clock, last_position, progressed = self._context.clock, None, self._context.clock.now()
        while True:
            state, position = self._status()
            if state not in ("Run", "Jog", "Hold", "Hold:1"):
                return state
            if position != last_position:
                last_position, progressed = position, clock.now()
            elif clock.now() - progressed > self._settings.timeout:
                raise DeviceTimeoutError(f"{self._name} is stuck in state {state}. Switch it off and on.")
            clock.sleep(_POLL_SECONDS)

    def _resynchronise(self) -> None:
        self._drain()
        state = self._await_rest()
        if state == "Alarm":
            raise self._lost("raised an alarm")
        if state != "Idle":
            raise DeviceError(f"{self._name} is held in state {state}. Release its hold or door switch.")
        self._drain()
        self._check_for_reset()

    def _halt(self) -> None:
        if trouble := self._hold_and_reset():
            raise trouble
        self._retrying(self._configure)

    def _hold_and_reset(self) -> DeviceError | None:
        """A reset empties the queue. It keeps the position only at rest; otherwise this returns why not."""
        self._link.send(_HOLD)
        trouble: DeviceError | None
        try:
            trouble = self._lost("raised an alarm") if self._retrying(self._await_rest) == "Alarm" else None
        except DeviceError as error:
            trouble = error
        for _ in range(2):
            self._link.send(_RESET)
            if self._await_banner():
                return trouble
        raise DeviceTimeoutError(
            f"{self._name} does not greet as {self.model}. Check its power, `baud` and `driver`."
        )
