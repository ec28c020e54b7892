"""The live view: the rig's devices held open for as long as a page is watching."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from viewsphere.acquisition.capture import MeasuredFrame, Station
from viewsphere.acquisition.capture.measuring import Gauge
from viewsphere.acquisition.rig import Rig
from viewsphere.cli.console.bench import Activity, Bench, settings_of
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.errors import InputError, ViewsphereError

UNWATCHED_SECONDS = 15.0
_FRAME_SECONDS, _ANGLE_SECONDS = 0.1, 0.25
_JOG_PIECE = 5.0
"""Degrees. A move cannot be interrupted, so a stop acts between pieces."""


class Preview(Activity):
    title, gives_way = "Live view", True

    def __init__(self, rig: Rig, bench: Bench) -> None:
        super().__init__(rig)
        self.station = Station(rig, poses=False, prompt=lambda _: None)
        self.watched = time.monotonic()
        self.problems: dict[str, str] = {}
        """By sensor, or another of the rig's parts."""
        self.angle: float | None = None
        self.spinning, self.to_turn = False, 0.0
        self._bench = bench
        self._orders: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._wants_stills = True

    @property
    def shots(self) -> dict[str, MeasuredFrame]:
        return dict(self.station.latest)

    @property
    def infos(self) -> dict[str, CameraInfo]:
        return self.station.infos

    @property
    def has_motor(self) -> bool:
        return self.station.table_is_open and not self.station.turned_by_hand

    def jog(self, degrees: float) -> None:
        self._order(lambda: self._set_motion(to_turn=self.to_turn + degrees))

    def spin(self) -> None:
        self._order(partial(self._set_motion, spinning=True))

    def halt(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._orders.get_nowait()
        self._orders.put(self._set_motion)

    def tilt(self, elevation: float) -> None:
        self._order(self._set_motion)
        self._order(partial(self.station.tilt, elevation))

    def photograph(self) -> None:
        """A still camera's shutter wears, so it fires only at the start and when asked."""
        self._wants_stills = True

    def run(self) -> None:
        with closing(self.station) as station:
            station.open(tolerant=True)
            self._note_failures()
            self._bench.devices[settings_of(self.rig)] = dict(station.infos), station.table_info
            self._measure_poses()
            # The table has a thread of its own, so that a stop never waits for a camera.
            driver = threading.Thread(target=self._drive, daemon=True)
            driver.start()
            try:
                while not self.stopping.is_set() and time.monotonic() - self.watched < UNWATCHED_SECONDS:
                    start = time.monotonic()
                    self._look()
                    self.stopping.wait(_FRAME_SECONDS - (time.monotonic() - start))
            finally:
                self.stop()
                driver.join()

    def _measure_poses(self) -> None:
        """Sensor by sensor, since one that is not calibrated yet must still be aimed."""
        for name in self.station.infos:
            try:
                if field := self.rig.field():
                    self.station.gauges[name] = Gauge(field, self.station.camera_model(name))
            except InputError as error:
                self.problems[name] = str(error)

    def _order(self, action: Callable[[], None]) -> None:
        if not self.has_motor:
            raise InputError("No motor table is open. See what the check of the rig says.")
        self._orders.put(action)

    def _set_motion(self, *, to_turn: float = 0.0, spinning: bool = False) -> None:
        info = self.station.table_info
        self.to_turn = to_turn
        if spinning and info:
            self.station.table.spin(info.degrees_per_second / 2)
        elif self.spinning:
            self.station.table.stop()
        self.spinning = spinning
        self.problems.pop("table", None)

    def _drive(self) -> None:
        while self.has_motor and not self.stopping.is_set():
            try:
                self.angle = self.station.table.angle()
                with suppress(queue.Empty):
                    self._orders.get(timeout=0 if self.to_turn else _ANGLE_SECONDS)()
                    continue
                if piece := max(-_JOG_PIECE, min(self.to_turn, _JOG_PIECE)):
                    self.station.jog(piece)
                    self.to_turn -= piece
            except ViewsphereError as error:
                self.problems["table"] = str(error)
                self.spinning, self.to_turn = False, 0.0

    def _look(self) -> None:
        stills, self._wants_stills = self._wants_stills, False
        try:
            self.station.look(only=[n for n, info in self.station.infos.items() if info.streams or stills])
        except ViewsphereError:
            if not self.station.failures:
                raise
            self._note_failures()

    def _note_failures(self) -> None:
        for name, error in self.station.failures.items():
            self.problems[name if name in self.station.names else "table"] = str(error)
            self.station.latest.pop(name, None)
