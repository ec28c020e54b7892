"""Controllers that answer each line of G-code with `ok`, and greet after a reset."""

import re
from abc import abstractmethod
from typing import Literal, Self

from pydantic import Field, model_validator

from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.turntables.axis import MotorAxis, TiltSettings
from viewsphere.drivers.turntables.link import Port
from viewsphere.drivers.turntables.serial_table import SerialSettings, SerialTable

NUMBER = r"-?\d+(?:\.\d+)?"
_SPIN_DEGREES = 3600
"""A spin ends by itself, in case the host is killed."""


class TwoAxisSettings(SerialSettings):
    axis: Literal["X", "Y", "Z"] = "X"
    home: bool = False
    """Seek the limit switches on opening."""
    home_timeout: float = Field(120.0, gt=0, le=3600)
    tilt: TiltSettings | None = None

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if self.tilt and self.tilt.axis == self.axis:
            raise ValueError(f"the table and the tilt cannot both use axis {self.axis}")
        return self


class GcodeTable(SerialTable):
    banner: re.Pattern[str]
    information: re.Pattern[str]
    """The lines that may come before an `ok`."""

    @abstractmethod
    def _raise_on_fault(self, line: str) -> None:
        """Knows the firmware's alarms. Other errors count as noise, which may have changed our command."""

    def _await_banner(self) -> bool:
        return any(self.banner.search(line) for line in self._link.lines(self._settings.timeout))

    def _ask(self, command: str, seconds: float = 0.0) -> list[str]:
        """The lines that come before the command's `ok`."""
        self._link.send(command + "\n")
        replies = []
        for line in self._link.expect(seconds + self._settings.timeout, f"answer to `{command}`"):
            if line == "ok" or line.startswith("ok "):
                break
            replies.append(self._understood(line))
        return replies

    def _find(self, pattern: str, replies: list[str]) -> re.Match[str]:
        if match := re.search(pattern, "\n".join(replies), re.MULTILINE):
            return match
        raise self._garbled(" ".join(replies))

    def _understood(self, line: str) -> str:
        self._raise_on_reset(line)
        self._raise_on_fault(line)
        if not self.information.fullmatch(line) or "\ufffd" in line:
            raise self._garbled(line)
        return line

    def _raise_on_reset(self, line: str) -> None:
        if self.banner.search(line):
            raise self._lost("was reset")


class TwoAxisTable(GcodeTable):
    """A motion controller with axes to spare, one of which may tilt the jig."""

    Settings = TwoAxisSettings
    _settings: TwoAxisSettings
    can_spin = True

    def __init__(self, settings: TwoAxisSettings, context: Context, port: Port | None = None) -> None:
        super().__init__(settings, context, port)
        self._turn.letter = settings.axis
        self._tilt = MotorAxis(settings.tilt.axis, settings.tilt) if settings.tilt else None

    @abstractmethod
    def _home(self) -> None: ...

    @abstractmethod
    def _queue(self, axis: MotorAxis, units: float, rate: float) -> None:
        """Starts a move and returns at once."""

    def _spin(self, rate: float) -> None:
        target = self._turn.to_units(self._turn.degrees + _SPIN_DEGREES)
        self._retrying(lambda: self._queue(self._turn, target, rate))

    def _find_reference(self) -> None:
        tilt = self._settings.tilt
        if self._settings.home:
            self._home()
        elif tilt:
            # Guessing the elevation could drive the jig into its end stop.
            if self._context.prompt is None:
                raise DeviceError(
                    f"{self._name} does not know the jig's elevation. "
                    "Fit a switch and set `home: true`, or run in a terminal."
                )
            self._context.prompt(f"Set the jig to an elevation of {tilt.reference:g}°.")
        if tilt and self._tilt:
            self._zero(self._tilt, tilt.reference)
