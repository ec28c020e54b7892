"""Stepper motors: what the controller counts, and where the axes really are."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

Position = tuple[float, ...]


def shifted(position: Position, direction: Position, distance: float) -> Position:
    return tuple(start + distance * along for start, along in zip(position, direction, strict=True))


@dataclass(frozen=True)
class Motion:
    """A straight move with a trapezoid of speed. Plain data, so it can be sent to another process."""

    start_time: float
    start: Position
    direction: Position = (0.0, 0.0, 0.0)
    length: float = 0.0
    speed: float = 1.0
    acceleration: float = 1.0
    braking: bool = False
    """True: it begins at `speed`, not at rest."""

    @property
    def _peak(self) -> float:
        return self.speed if self.braking else min(self.speed, math.sqrt(self.length * self.acceleration))

    @property
    def end_time(self) -> float:
        if self.length == 0:
            return self.start_time
        cruise = 0 if self.braking else self.length / self._peak
        return self.start_time + cruise + self._peak / self.acceleration

    def speed_at(self, time: float) -> float:
        rising = math.inf if self.braking else time - self.start_time
        return max(min(self._peak, self.acceleration * min(rising, self.end_time - time)), 0)

    def distance_at(self, time: float) -> float:
        elapsed, left = max(time - self.start_time, 0), max(self.end_time - max(time, self.start_time), 0)
        ramp = self._peak / self.acceleration
        if self.braking or left <= ramp:
            return self.length - self.acceleration * left**2 / 2
        return self.acceleration * elapsed**2 / 2 if elapsed <= ramp else self._peak * (elapsed - ramp / 2)

    def at(self, time: float) -> Position:
        return shifted(self.start, self.direction, self.distance_at(time))


class Motors:
    """Three axes, in the controller's units."""

    def __init__(self, start: Position, on_motion: Callable[[Motion], None] | None) -> None:
        self.counted = Motion(0.0, (0.0, 0.0, 0.0))
        self.stalled = False
        self._true = deque([Motion(-math.inf, start)], maxlen=64)
        self._on_motion = on_motion

    def true_position(self, time: float) -> Position:
        return next((m for m in reversed(self._true) if m.start_time <= time), self._true[0]).at(time)

    def moving(self, time: float) -> bool:
        return time < self.counted.end_time

    def move(self, time: float, target: Position, speed: float, acceleration: float) -> None:
        start = self.counted.at(time)
        if length := math.dist(start, target):
            direction = tuple((end - begin) / length for begin, end in zip(start, target, strict=True))
            self._begin(Motion(time, start, direction, length, speed, acceleration))

    def brake(self, time: float) -> None:
        if self.moving(time):
            motion, speed = self.counted, self.counted.speed_at(time)
            length = speed**2 / (2 * motion.acceleration)
            self._begin(
                Motion(time, motion.at(time), motion.direction, length, speed, motion.acceleration, True)
            )

    def halt(self, time: float, count: Position | None = None) -> None:
        """Stops dead, and counts on from `count` if that is given."""
        self._begin(Motion(time, count or self.counted.at(time)))

    def _begin(self, counted: Motion) -> None:
        self.counted = counted
        true = replace(counted, start=self.true_position(counted.start_time))
        self._true.append(Motion(true.start_time, true.start) if self.stalled else true)
        if self._on_motion:
            self._on_motion(self._true[-1])
