"""What all motor tables share: the approach from one side, retries, and what follows a failure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from pydantic import Field

from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError, GarbledReplyError, PositionLostError
from viewsphere.drivers.protocols import Context, TableInfo
from viewsphere.drivers.turntables.axis import AxisSettings, MotorAxis, TiltSettings
from viewsphere.drivers.turntables.link import Link, Port, SerialPort

_ATTEMPTS = 3
_QUIET_SECONDS = 0.1
"""Long enough for the replies that are already on their way."""
_Result = TypeVar("_Result")


class SerialSettings(AxisSettings):
    port: str = "/dev/ttyUSB0"
    baud: int = Field(115200, gt=0, le=4_000_000)
    timeout: float = Field(3.0, gt=0, le=600)
    """Seconds that the controller may take to answer, beyond the time of the motion."""


class SerialTable(ABC):
    """A `Turntable` on a serial line. A subclass speaks one controller's language.

    Every target is absolute, so rounding never accumulates and a doubtful move can be sent again.
    """

    model: str
    terminator = b"\n"
    can_spin = False

    def __init__(self, settings: SerialSettings, context: Context, port: Port | None = None) -> None:
        self._settings, self._context = settings, context
        self._name = f"The {self.model} table on {settings.port}"
        port = port or SerialPort(settings.port, settings.baud)
        self._link = Link(port, context.clock, self._name, self.terminator)
        self._turn = MotorAxis("X", settings)
        self._tilt: MotorAxis | None = None
        self._unusable: DeviceError | None = DeviceError(f"{self._name} is not open.")
        self._moving = False

    @abstractmethod
    def _start(self) -> None:
        """Wakes the controller and fills in the axes."""

    @abstractmethod
    def _move(self, axis: MotorAxis, units: float) -> None:
        """Returns when the motion has ended."""

    @abstractmethod
    def _position(self, axis: MotorAxis) -> float: ...

    @abstractmethod
    def _resynchronise(self) -> None:
        """After a lost or garbled reply: leaves the table at rest and no reply outstanding."""

    @abstractmethod
    def _halt(self) -> None:
        """Ends a spin or an interrupted move."""

    def _raise_on_reset(self, line: str) -> None:  # noqa: B027
        """Raises `PositionLostError` if the line announces a reset, on controllers that do."""

    def _spin(self, rate: float) -> None:
        raise NotImplementedError

    def open(self) -> TableInfo:
        self.close()
        self._link.open(self._settings.baud)
        try:
            self._start()
            self._zero(self._turn, 0)
        except BaseException:
            self._link.close()
            raise
        self._unusable = None
        return self._describe()

    def _describe(self) -> TableInfo:
        scale = abs(self._settings.degrees_per_unit)
        return TableInfo(
            model=self.model,
            can_spin=self.can_spin,
            can_tilt=self._tilt is not None,
            degrees_per_second=self._turn.rate(self._settings.speed) * scale,
            resolution=self._turn.step * scale,
            acceleration=self._turn.acceleration and self._turn.acceleration * scale,
        )

    def move_to(self, angle: float) -> None:
        self._approach(self._turn, angle)

    def angle(self) -> float:
        with self._guarded():
            self._read_back(self._turn)
        return self._turn.degrees

    def spin(self, degrees_per_second: float) -> None:
        if not self.can_spin:
            raise DeviceError(f"{self._name} cannot spin. Capture in stepped mode.")
        fastest = min(self._turn.top_speed * abs(self._settings.degrees_per_unit), 360)
        if not 0.01 <= degrees_per_second <= fastest:
            raise DeviceError(
                f"{self._name} cannot spin at {degrees_per_second:g}°/s. Choose from 0.01 to {fastest:g}°/s."
            )
        self.stop()
        with self._guarded():
            self._moving, self._turn.slack_taken_up = True, False
            self._spin(self._turn.rate(degrees_per_second))

    def tilt_to(self, elevation: float) -> None:
        if self._tilt is None or not isinstance(tilt := self._tilt.settings, TiltSettings):
            raise DeviceError(f"{self._name} has no tilt axis. Tilt the jig by hand.")
        if not tilt.lowest <= elevation <= tilt.highest:
            raise DeviceError(
                f"{self._name} tilts from {tilt.lowest:g}° to {tilt.highest:g}°, not to {elevation:g}°. "
                "Change the plan, or `lowest` and `highest`."
            )
        self._approach(self._tilt, elevation, tilt.lowest)

    def stop(self) -> None:
        if self._moving:
            with self._guarded():
                self._halt()
                self._moving = False
                for axis in self._axes:
                    self._read_back(axis)

    def close(self) -> None:
        with suppress(DeviceError):
            self.stop()
        self._link.close()
        self._unusable = DeviceError(f"{self._name} is not open.")

    def _approach(self, axis: MotorAxis, degrees: float, floor: float = float("-inf")) -> None:
        if not abs(degrees) < 1e6:
            raise DeviceError(f"{self._name} cannot turn to {degrees:g}°. The limit is a million degrees.")
        self.stop()
        with self._guarded():
            self._retrying(partial(self._arrive, axis, degrees, floor))

    def _arrive(self, axis: MotorAxis, degrees: float, floor: float) -> None:
        """Moves to `degrees`, ending forwards to take up the backlash, but never going below `floor`."""
        ahead = degrees - axis.degrees
        there = abs(axis.to_units(degrees) - axis.units) <= axis.tolerance
        forwards = ahead >= axis.settings.backlash or (axis.slack_taken_up and (there or ahead > 0))
        targets = [degrees] if forwards else [max(degrees - axis.settings.backlash, floor), degrees]
        self._moving, axis.slack_taken_up = True, False
        for units in map(axis.to_units, targets):
            try:
                self._move(axis, units)
            except (GarbledReplyError, DeviceTimeoutError):
                self._retrying(self._resynchronise)
            self._read_back(axis)
            if abs(axis.units - units) > axis.tolerance:
                raise GarbledReplyError(
                    f"{self._name} stopped at {axis.units:.3f} instead of {units:.3f}. "
                    "Check its cable, and that the firmware sets no limits on this axis."
                )
        self._moving, axis.slack_taken_up = False, True

    @property
    def _axes(self) -> list[MotorAxis]:
        return [axis for axis in (self._turn, self._tilt) if axis]

    def _zero(self, axis: MotorAxis, degrees: float) -> None:
        """Declares that the axis stands at `degrees`."""
        self._read_back(axis)
        axis.zero = axis.units - degrees / axis.settings.degrees_per_unit
        axis.slack_taken_up = False

    def _read_back(self, axis: MotorAxis) -> None:
        axis.units = self._retrying(partial(self._position, axis))

    def _retrying(self, action: Callable[[], _Result]) -> _Result:
        for _ in range(_ATTEMPTS - 1):
            try:
                return action()
            except GarbledReplyError:
                self._drain()
        return action()

    def _drain(self) -> None:
        for line in self._link.lines(_QUIET_SECONDS):
            self._raise_on_reset(line)

    def _garbled(self, line: str) -> GarbledReplyError:
        return GarbledReplyError(
            f"{self._name} sent {line[:60]!a}, which makes no sense. Check `baud`, `driver` and the cable."
        )

    def _lost(self, cause: str) -> PositionLostError:
        return PositionLostError(
            f"{self._name} {cause}, so its angle is lost. Run the command again to resume."
        )

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """After a failure the table is halted, and refuses everything until it is opened again."""
        if self._unusable:
            raise self._unusable
        try:
            yield
        except DeviceError as error:
            self._unusable = error
            with suppress(DeviceError):
                self._halt()
            self._moving = False
            raise
