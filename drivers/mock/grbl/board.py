"""What all imitation controllers share: a main loop on an injected clock, a port, and faults."""

import errno
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import TypeVar

from viewsphere.drivers.clock import Clock
from viewsphere.drivers.mock.grbl.motors import Motion, Motors, Position

_Result = TypeVar("_Result")
Waiting = Generator[float, None, _Result]
"""Firmware code. It yields the time at which it wants to go on, and is also woken by any input."""


class ImitationBoard(ABC):
    """A controller that is also the `Port` to itself: `GrblTable(settings, context, port=board)`.

    `start` is where the axes truly stand; `on_motion` hears of every change in their true motion.
    """

    line_end = "\r\n"
    terminators = "\r\n"
    baud = 115_200
    """The rate at which the host has opened the port."""

    def __init__(
        self,
        clock: Clock,
        start: Position = (0.0, 0.0, 0.0),
        on_motion: Callable[[Motion], None] | None = None,
        resets_on_open: bool = True,
    ) -> None:
        self._clock, self._resets_on_open = clock, resets_on_open
        self.motors = Motors(start, on_motion)
        self.commands: list[str] = []
        """The latest lines that it has received."""
        self._time = clock.now()
        self._input = self._output = ""
        self._program: Waiting[None] | None = None
        self._wake = math.inf
        self._garbling: list[bool] = []
        self._plugged, self._frozen = True, False

    @abstractmethod
    def _boot(self) -> Waiting[None]:
        """Runs from power-on, for ever."""

    def _interrupt(self, character: str) -> bool:
        """Whether the character was taken as a real-time command."""
        return False

    def position(self, time: float | None = None) -> Position:
        """Where the axes truly are, or recently were."""
        self._advance()
        return self.motors.true_position(self._time if time is None else time)

    def garble(self, lines: int = 1, after: int = 0) -> None:
        """Corrupts `lines` reply lines, once `after` more have passed."""
        self._advance()
        self._garbling = [False] * after + [True] * lines

    def stall(self, stalled: bool = True) -> None:
        """From the next move on, steps are counted but the axes stay where they are."""
        self.motors.stalled = stalled

    def freeze(self) -> None:
        """Answers nothing more until it is reset."""
        self._advance()
        self._frozen = True

    def reset(self) -> None:
        """As after a dip in the power: the axes stop dead and the count starts at zero."""
        self._advance()
        self.motors.halt(self._time, (0.0, 0.0, 0.0))
        self._frozen = False
        self._restart(self._boot())

    def unplug(self) -> None:
        self._advance()
        self.motors.halt(self._time)
        self._plugged, self._program, self._wake = False, None, math.inf

    def plug_in(self) -> None:
        self._plugged = True

    def open(self) -> None:
        self._check_cable()
        self._advance()
        self._output = ""
        if self._resets_on_open or self._program is None:
            self.reset()

    def write(self, data: bytes) -> None:
        self._check_cable()
        self._advance()
        if self._frozen:
            return
        for character in data.decode("latin-1"):
            if self._interrupt(character):
                self._resume()
            else:
                self._input += character
                if character in self.terminators:
                    self._resume()

    def read(self, timeout: float) -> bytes:
        self._check_cable()
        self._advance()
        if not self._output and timeout > 0:
            self._clock.sleep(min(max(self._wake - self._time, 1e-6), timeout))
            self._advance()
        output, self._output = self._output, ""
        return output.encode("latin-1")

    def close(self) -> None:
        self._advance()

    def _check_cable(self) -> None:
        if not self._plugged:
            raise OSError(errno.ENOENT, "no such device")

    def _advance(self) -> None:
        now = self._clock.now()
        while self._wake <= now:
            self._time = max(self._time, self._wake)
            self._resume()
        self._time = now

    def _resume(self) -> None:
        wake = next(self._program, None) if self._program and not self._frozen else math.inf
        if wake is None:  # it shares the host's thread, so Ctrl-C can end it; it then boots again
            self._restart(self._boot())
        else:
            self._wake = wake

    def _restart(self, program: Waiting[None]) -> None:
        self._input, self._program = "", program
        self._resume()

    def _say(self, *lines: str) -> None:
        for line in lines:
            if line and self._garbling and self._garbling.pop(0):
                middle = len(line) // 2
                line = line[:middle] + "\xf8" + line[middle + 1 :]
            self._output += line + self.line_end

    def _take_line(self) -> str | None:
        end = next((i for i, character in enumerate(self._input) if character in self.terminators), None)
        if end is None:
            return None
        line, self._input = self._input[:end], self._input[end + 1 :]
        self.commands = [*self.commands[-199:], line]
        return line

    def _next_line(self) -> Waiting[str]:
        while (line := self._take_line()) is None:
            yield math.inf
        return line

    def _sleep(self, seconds: float) -> Waiting[None]:
        until = self._time + seconds
        while self._time < until:
            yield until

    def _finish_motion(self) -> Waiting[None]:
        while self.motors.moving(self._time):
            yield self.motors.counted.end_time
