"""A ComXim photography table."""

from pydantic import Field

from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.turntables.axis import MotorAxis
from viewsphere.drivers.turntables.serial_table import SerialSettings, SerialTable

_STOP = "CT+SETSTOP();"


class ComximSettings(SerialSettings):
    speed: float = Field(4.0, ge=0.01, le=360)
    """The table keeps its own speed; this one only says how long to wait."""
    resolution: float = Field(0.1, ge=0.01, le=10)
    """The smallest turn that the model takes."""


class ComximTable(SerialTable):
    """Its moves are relative, so the driver keeps the count, and never sends a doubtful move again."""

    Settings = ComximSettings
    _settings: ComximSettings
    model = "ComXim"
    terminator = b";"

    def _start(self) -> None:
        self._turn.step = self._settings.resolution
        self._steps: int | None = 0
        self._retrying(self._resynchronise)

    def _resynchronise(self) -> None:
        self._link.send(_STOP)
        for line in self._link.expect(self._settings.timeout, f"answer to `{_STOP}`"):
            if line.endswith("CR+OK"):
                break
            if "\ufffd" in line:
                raise self._garbled(line)
        self._drain()

    def _move(self, axis: MotorAxis, units: float) -> None:
        target = round(units / axis.step)
        turn = target * axis.step - self._position(axis)
        if target == self._steps:
            return
        self._steps = None
        self._link.send(f"CT+TRUNSINGLE({int(turn < 0)},{abs(turn):.2f});")
        try:
            # A heartbeat, `#`, may come before any reply.
            for line in self._link.expect(axis.seconds_to(units) + self._settings.timeout, "end of move"):
                if "CR+ERR" in line:
                    raise DeviceError(f"{self._name} refused a move with {line!a}. Check `resolution`.")
                if line.endswith("CR+EVENT=TB_END"):
                    break
        except DeviceTimeoutError as error:
            raise self._lost("did not report the end of a move") from error
        self._steps = target

    def _position(self, axis: MotorAxis) -> float:
        if self._steps is None:
            raise self._lost("was stopped in mid-move")
        return self._steps * axis.step

    def _halt(self) -> None:
        self._link.send(_STOP)
