"""The moving half of the imitation of GRBL: its queue of moves, its switches and its status report."""

import math
from collections import deque
from enum import IntEnum

from viewsphere.drivers.mock.grbl.board import ImitationBoard
from viewsphere.drivers.mock.grbl.gcode import format_position
from viewsphere.drivers.mock.grbl.motors import Position, shifted

ORIGIN: Position = (0.0, 0.0, 0.0)
_CYCLE_START_DELAY, _SWITCH_POLL = 1e-4, 3e-4
"""Seconds for which a queued move still shows as Idle, and between two looks at the switches."""


class GrblSetting(IntEnum):
    """GRBL's `$` numbers. Those from 100 on are for X, and Y and Z follow each."""

    STATUS_MASK = 10
    SOFT_LIMITS = 20
    HARD_LIMITS = 21
    HOMING = 22
    HOMING_SEEK_RATE = 25
    HOMING_PULL_OFF = 27
    STEPS_PER_UNIT = 100
    MAX_RATE = 110
    ACCELERATION = 120
    MAX_TRAVEL = 130


class GrblPlanner(ImitationBoard):
    settings: dict[int, float]
    _switches: Position | None
    work_offset = ORIGIN
    """G54's, which outlives a reset."""

    def _clear(self, state: str) -> None:
        self._state = state
        self._queue: deque[tuple[Position, float]] = deque()
        self._modes = {"motion": 0, "frame": 54, "plane": 17, "units": 21, "distance": 90, "feed": 94}
        self._feed, self._offset, self._target = 0.0, self.work_offset, self._count()
        self._reports_until = {"WCO": 0, "Ov": 0}
        self._deaf = self._status_wanted = self._executing = self._under_way = False

    def _next_step(self) -> float:
        if self.motors.moving(self._time):
            end = self.motors.counted.end_time
            return (
                min(end, self._time + _SWITCH_POLL)
                if self.settings[GrblSetting.HARD_LIMITS] and self._state != "Home"
                else end
            )
        return self._time + _CYCLE_START_DELAY if self._queue and self._state != "Hold" else math.inf

    def _step(self) -> None:
        """Starts the next queued move, and watches the switches."""
        if self.settings[GrblSetting.HARD_LIMITS] and self._state in ("Run", "Jog") and self._pressed():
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
        per_minute = min(feed, *(self.settings[GrblSetting.MAX_RATE + axis] for axis in axes))
        acceleration = min(self.settings[GrblSetting.ACCELERATION + axis] for axis in axes)
        self.motors.move(self._time, self._whole_steps(target), per_minute / 60, acceleration)

    def _whole_steps(self, position: Position) -> Position:
        return tuple(
            round(x * self.settings[GrblSetting.STEPS_PER_UNIT + i])
            / self.settings[GrblSetting.STEPS_PER_UNIT + i]
            for i, x in enumerate(position)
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

    def _report(self) -> None:
        moving, mask = self.motors.moving(self._time), int(self.settings[GrblSetting.STATUS_MASK])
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
