"""A table that the operator turns by hand."""

from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context, TableInfo
from viewsphere.io.documents import Schema

_LEAST_TURN = 0.05
"""Degrees. A smaller turn would be shown as 0°."""


class ManualTableSettings(Schema):
    """A table that is turned by hand has no settings."""


class ManualTable:
    Settings = ManualTableSettings

    def __init__(self, settings: ManualTableSettings, context: Context) -> None:
        self._prompt = context.prompt
        self._angle: float | None = None

    def open(self) -> TableInfo:
        if self._prompt is None:
            raise DeviceError("A manual table needs an operator. Run in a terminal, or in `viewsphere ui`.")
        self._angle = 0.0
        return TableInfo(model="manual")

    def move_to(self, angle: float) -> None:
        turn = (angle - self.angle()) % 360
        if self._prompt and _LEAST_TURN < turn < 360 - _LEAST_TURN:
            way, degrees = ("clockwise", turn) if turn <= 180 else ("anticlockwise", 360 - turn)
            self._prompt(f"Turn the table {way} by {round(degrees, 1):g}°, and let go.")
        self._angle = angle

    def angle(self) -> float:
        if self._angle is None:
            raise DeviceError("The manual table is not open.")
        return self._angle

    def spin(self, degrees_per_second: float) -> None:
        raise DeviceError("A manual table cannot spin. Capture in stepped mode.")

    def tilt_to(self, elevation: float) -> None:
        raise DeviceError("A manual table has no tilt axis. Tilt the jig by hand.")

    def stop(self) -> None:
        pass

    def close(self) -> None:
        self._angle = None
