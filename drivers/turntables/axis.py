"""One motor: its settings, its units and where it stands."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from viewsphere.io.documents import Schema

_ASSUMED_STEP, _HALF_STEP, _REPLY_ROUNDING = 0.25, 0.51, 0.011
"""A coarse motor's step in units; and, each with a little to spare, half a step and a reply's last decimal.
"""
_TIME_MARGIN = 1.5
_LOW_ACCELERATION = 10.0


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


@dataclass
class MotorAxis:
    """One motor. Degrees are the user's, units the controller's."""

    letter: str
    settings: AxisSettings
    zero: float = 0.0
    """The controller's units at 0°."""
    step: float = 0.0
    """Units of one motor step, 0 if unknown."""
    top_speed: float = float("inf")
    """Units per second."""
    acceleration: float | None = None
    """Units per second squared, if the controller tells."""
    units: float = 0.0
    """Where the axis last stood, in the controller's units."""
    slack_taken_up: bool = False
    """Whether the last move ended forwards, so that no backlash is left in that direction."""

    def to_units(self, degrees: float) -> float:
        return self.zero + degrees / self.settings.degrees_per_unit

    @property
    def degrees(self) -> float:
        return (self.units - self.zero) * self.settings.degrees_per_unit

    @property
    def tolerance(self) -> float:
        """Units by which a finished move may miss, given whole steps and replies with two decimals."""
        return (self.step or _ASSUMED_STEP) * _HALF_STEP + _REPLY_ROUNDING

    def rate(self, degrees_per_second: float) -> float:
        """A speed in the controller's units per second, held to its top speed."""
        return min(degrees_per_second / abs(self.settings.degrees_per_unit), self.top_speed)

    def seconds_to(self, units: float) -> float:
        """A generous bound on the time of a move."""
        rate = self.rate(self.settings.speed)
        return _TIME_MARGIN * (
            abs(units - self.units) / rate + rate / (self.acceleration or _LOW_ACCELERATION)
        )
