"""What all motor tables share: the approach from one side, retries, and what follows a failure."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from drivers.errors import DeviceError, DeviceTimeoutError, GarbledReplyError, PositionLostError
from drivers.protocols import Context, TableInfo
from drivers.turntables.link import Link, Port, SerialPort
from viewsphere.documents import Schema

_ATTEMPTS = 3
_Result = TypeVar("_Result")


class AxisSettings(Schema):
    speed: float = Field(20.0, ge=0.01, le=360)
    """Degrees per second."""
    backlash: float = Field(3.0, ge=0, le=45)
    """Degrees by which a backward move overshoots, so that it ends turning forwards."""
    degrees_per_unit: float = 1.0
    """Degrees turned per unit of the controller; negative reverses the direction."""

    @field_validator("degrees_per_unit")
    @classmethod
    def _check_scale(cls, scale: float) -> float:
        if not 1e-3 <= abs(scale) <= 360:
            raise ValueError("must lie between 0.001 and 360, with either sign")
        return scale


class TiltSettings(AxisSettings):
    axis: Literal["X", "Y", "Z"] = "Y"
    speed: float = Field(5.0, ge=0.01, le=360)
    reference: float
    """The elevation after homing or, without `home`, the one that the operator sets at the start."""
    lowest: float = Field(0.0, ge=-90)
    highest: float = Field(90.0, le=90)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if not self.lowest <= self.reference <= self.highest:
            raise ValueError("`reference` must lie between `lowest` and `highest`")
        return self


class SerialSettings(AxisSettings):
    port: str = "/dev/ttyUSB0"
    baud: int = Field(115200, gt=0, le=4_000_000)
    timeout: float = Field(3.0, gt=0, le=600)
    """Seconds that the controller may take to answer, beyond the time of the motion."""


@dataclass
class Axis:
    """One motor. Degrees are the user's, units the controller's."""

    letter: str
    settings: AxisSettings
    zero: float = 0.0
    """Units at 0°."""
    step: float = 0.0
    """Units of one motor step, 0 if unknown."""
    top_speed: float = float("inf")
    """Units per second."""
    acceleration: float = 10.0
    """Units per second squared; a low guess unless the controller tells."""
    units: float = 0.0
    """Where it last stood."""
    slack_taken_up: bool = False

    def to_units(self, degrees: float) -> float:
        return self.zero + degrees / self.settings.degrees_per_unit

    @property
    def degrees(self) -> float:
        return (self.units - self.zero) * self.settings.degrees_per_unit

    @property
    def tolerance(self) -> float:
        """Units by which a finished move may miss, given whole steps and replies with two decimals."""
        return (self.step or 0.25) * 0.51 + 0.011

    def rate(self, degrees_per_second: float) -> float:
        return min(degrees_per_second / abs(self.settings.degrees_per_unit), self.top_speed)

    def seconds_to(self, units: float) -> float:
        """A generous bound on the time of a move."""
        rate = self.rate(self.settings.speed)
        return 1.5 * (abs(units - self.units) / rate + rate / self.acceleration)


class SerialTable(ABC):
    """Every target is absolute, so rounding never accumulates and a doubtful move can be sent again."""

    model: str
    terminator = b"\n"
    can_spin = False

    def __init__(self, settings: SerialSettings, context: Context, port: Port | None = None) -> None:
        self._settings, self._context = settings, context
        self._name = f"The {self.model} table on {settings.port}"
        port = port or SerialPort(str(context.folder / settings.port), settings.baud)
        self._link = Link(port, context.clock, self._name, self.terminator)
        self._turn = Axis("X", settings)
        self._tilt: Axis | None = None
        self._unusable: DeviceError | None = DeviceError(f"{self._name} is not open.")
        self._moving = False

    @abstractmethod
    def _start(self) -> None:
        """Wakes the controller and fills in the axes."""

    @abstractmethod
    def _move(self, axis: Axis, units: float) -> None:
        """Returns when the motion has ended."""

    @abstractmethod
    def _position(self, axis: Axis) -> float: ...

    @abstractmethod
    def _resynchronise(self) -> None:
        """After a lost or garbled reply: leaves the table at rest and no reply outstanding."""

    @abstractmethod
    def _halt(self) -> None:
        """Ends a spin or an interrupted move."""

    @abstractmethod
    def _drain(self) -> None:
        """Discards the replies that are on their way, unless they tell of a reset."""

    def _spin(self, rate: float) -> None:
        raise NotImplementedError

    def open(self) -> TableInfo:
        self.close()
        self._link.open()
        try:
            self._start()
            self._zero(self._turn, 0)
        except BaseException:
            self._link.close()
            raise
        self._unusable = None
        scale = abs(self._settings.degrees_per_unit)
        return TableInfo(
            model=self.model,
            can_spin=self.can_spin,
            can_tilt=self._tilt is not None,
            degrees_per_second=self._turn.rate(self._settings.speed) * scale,
            resolution=self._turn.step * scale,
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
            self._moving = True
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
                self._moving = self._turn.slack_taken_up = False

    def close(self) -> None:
        with suppress(DeviceError):
            self.stop()
        self._link.close()
        self._unusable = DeviceError(f"{self._name} is not open.")

    def _approach(self, axis: Axis, degrees: float, floor: float = float("-inf")) -> None:
        if not abs(degrees) < 1e6:
            raise DeviceError(f"{self._name} cannot turn to {degrees:g}°. The limit is a million degrees.")
        if self._moving:
            self.stop()
            with self._guarded():
                self._read_back(axis)
        with self._guarded():
            self._retrying(partial(self._arrive, axis, degrees, floor))

    def _arrive(self, axis: Axis, degrees: float, floor: float) -> None:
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

    def _zero(self, axis: Axis, degrees: float) -> None:
        """Declares that the axis stands at `degrees`."""
        self._read_back(axis)
        axis.zero = axis.units - degrees / axis.settings.degrees_per_unit
        axis.slack_taken_up = False

    def _read_back(self, axis: Axis) -> None:
        axis.units = self._retrying(partial(self._position, axis))

    def _retrying(self, action: Callable[[], _Result]) -> _Result:
        for _ in range(_ATTEMPTS - 1):
            try:
                return action()
            except GarbledReplyError:
                self._drain()
        return action()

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
