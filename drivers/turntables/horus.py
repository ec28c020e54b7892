"""The table of the Ciclop scanner, with its Horus firmware."""

import re
from contextlib import suppress

from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.turntables.axis import MotorAxis
from viewsphere.drivers.turntables.grbl_family import GrblFamilyTable
from viewsphere.drivers.turntables.serial_table import SerialSettings


class HorusTable(GrblFamilyTable):
    Settings = SerialSettings
    model = "Horus"
    banner = re.compile(r"Horus \d")
    seconds_per_feed = 1

    def close(self) -> None:
        with suppress(DeviceError):
            self.stop()
            with self._guarded():
                self._ask("M18")  # The motor runs hot while it holds.
        super().close()

    def _set_modes(self) -> None:
        self._ask("M17")

    def _move(self, axis: MotorAxis, units: float) -> None:
        # `ok` comes after the motion. Naming no feed rate makes a table that was reset refuse.
        self._ask(f"G1 X{units:.4f}", axis.seconds_to(units))

    def _raise_on_fault(self, line: str) -> None:
        if line.startswith("ALARM"):
            raise self._lost(f"raised {line}")
        if line == "error: Undefined feed rate":
            raise self._lost("was reset")
