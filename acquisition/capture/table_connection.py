"""A station's turntable, which is closed as soon as it fails, so that the next attempt opens it afresh."""

from collections.abc import Iterator
from contextlib import contextmanager

from viewsphere.acquisition.rig import Rig
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context, TableInfo, Turntable


class TableConnection:
    """A `Turntable`, whose methods that protocol describes. While closed, it raises `DeviceError`."""

    def __init__(self, rig: Rig, context: Context) -> None:
        self._rig, self._context = rig, context
        self._driver: Turntable | None = None

    @property
    def is_open(self) -> bool:
        return self._driver is not None

    def open(self) -> TableInfo:
        assert self._rig.config.table is not None
        self._driver = self._rig.build("turntables", self._rig.config.table, self._context)
        with self._closing_on_failure() as driver:
            return driver.open()

    def move_to(self, angle: float) -> None:
        with self._closing_on_failure() as driver:
            driver.move_to(angle)

    def angle(self) -> float:
        with self._closing_on_failure() as driver:
            return driver.angle()

    def spin(self, degrees_per_second: float) -> None:
        with self._closing_on_failure() as driver:
            driver.spin(degrees_per_second)

    def tilt_to(self, elevation: float) -> None:
        with self._closing_on_failure() as driver:
            driver.tilt_to(elevation)

    def stop(self) -> None:
        with self._closing_on_failure() as driver:
            driver.stop()

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.close()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[Turntable]:
        if self._driver is None:
            raise DeviceError(f"{self._rig.path}: no table is open.")
        try:
            yield self._driver
        except DeviceError:
            self.close()
            raise
