"""The live view: the rig's devices held open for as long as a page is watching."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from viewsphere.acquisition.capture import MeasuredFrame, Station
from viewsphere.acquisition.capture.measuring import Gauge
from viewsphere.acquisition.capture.station import TABLE
from viewsphere.acquisition.rig import Rig
from viewsphere.cli.console.bench import Activity, Bench, settings_of
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.errors import InputError, ViewsphereError

UNWATCHED_SECONDS, UNWATCHED_MOTION_SECONDS = 15.0, 3.0
"""When no page has asked for so long, the rig is let go, and the table is stopped."""
_RETRY_SECONDS, _RETRY_SHARE = 2.0, 0.2
"""Failed cameras are tried again this often, but for at most this share of the time: pictures wait."""
_JIG_MOVED_DEGREES = 0.5
_FRAME_SECONDS, _ANGLE_SECONDS = 0.1, 0.25
_JOG_PIECE = 5.0
"""Degrees. A move cannot be interrupted, so a stop acts between pieces."""


class Still(NamedTuple):
    """When a still camera last fired, and the elevations that the streaming cameras saw then."""

    time: float
    elevations: dict[str, float]


class Preview(Activity):
    title, gives_way = "Live view", True

    def __init__(self, rig: Rig, bench: Bench) -> None:
        super().__init__(rig)
        self.station = Station(rig, poses=False, prompt=lambda _: None)
        self.watched = time.monotonic()
        self.problems: dict[str, str] = {}
        """Why a sensor's frames cannot be posed."""
        self.failures: dict[str, str] = {}
        """Why a sensor, or the `TABLE`, does not work."""
        self.stills: dict[str, Still] = {}
        self.angle: float | None = None
        self.spinning, self.to_turn = False, 0.0
        self._bench = bench
        self._orders: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._wants_stills, self._table_is_ready = True, False
        self._fired: set[str] = set()
        """A still camera that fails at each picture must not fire again whenever it is reopened."""

    @property
    def shots(self) -> dict[str, MeasuredFrame]:
        return dict(self.station.latest)

    @property
    def infos(self) -> dict[str, CameraInfo]:
        return self.station.infos

    @property
    def has_motor(self) -> bool:
        return self._table_is_ready and self.station.table_is_open and not self.station.turned_by_hand

    @property
    def turns_table(self) -> bool:
        return self.spinning or bool(self.to_turn)

    def is_outdated(self, name: str) -> bool:
        """Whether a streaming camera has seen the jig move since this still camera fired."""
        then, now = self.stills[name].elevations if name in self.stills else {}, self._elevations()
        return any(abs(then[other] - now[other]) > _JIG_MOVED_DEGREES for other in then.keys() & now.keys())

    def jog(self, degrees: float) -> None:
        self._order(lambda: self._set_motion(to_turn=self.to_turn + degrees))

    def spin(self) -> None:
        self._order(partial(self._set_motion, spinning=True))

    def halt(self) -> None:
        self._forget_orders()
        self._orders.put(self._set_motion)

    def tilt(self, elevation: float) -> None:
        self._order(self._set_motion)
        self._order(partial(self.station.tilt, elevation))
        self._order(self.photograph)

    def photograph(self) -> None:
        """A still camera's shutter wears, so it fires only at the start, after a tilt and when asked."""
        self._wants_stills = True

    def run(self) -> None:
        with closing(self.station):
            next_retry = self._open()
            # The table has a thread of its own, so that a stop never waits for a camera.
            driver = threading.Thread(target=self._drive, daemon=True)
            driver.start()
            try:
                while self._is_wanted():
                    start = time.monotonic()
                    if start > next_retry and self.failures.keys() - {TABLE}:
                        next_retry = self._open()
                    self._look()
                    self.stopping.wait(_FRAME_SECONDS - (time.monotonic() - start))
            finally:
                self.stop()
                driver.join()

    def _is_wanted(self) -> bool:
        is_watched = time.monotonic() - self.watched < UNWATCHED_SECONDS
        return is_watched and not self.stopping.is_set() and settings_of(self.rig) == self.settings

    def _open(self) -> float:
        """Opens the devices that are closed, and returns the time at which to try again."""
        start, failed, station = time.monotonic(), set(self.failures), self.station
        self._table_is_ready = station.table_is_open
        station.open(tolerant=True)
        self._table_is_ready = True
        self.failures = {name: str(error) for name, error in station.failures.items()}
        if recovered := failed - self.failures.keys():
            self._bench.device_changes += 1
            self._wants_stills |= bool(recovered & self._still_names() - self._fired)
        if not self.failures:
            self._bench.devices[self.settings] = dict(station.infos), station.table_info
        self._measure_poses()
        return time.monotonic() + max(_RETRY_SECONDS, (time.monotonic() - start) / _RETRY_SHARE)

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
        self.failures.pop(TABLE, None)

    def _drive(self) -> None:
        while not self.stopping.is_set():
            try:
                if self.has_motor:
                    self._follow_orders()
                else:
                    self.stopping.wait(_ANGLE_SECONDS)
            except ViewsphereError as error:
                self._fail(TABLE, error)
                self.spinning, self.to_turn = False, 0.0
                self._forget_orders()
        with suppress(ViewsphereError):  # closing stops it too, but may first wait for a silent camera
            self._set_motion()

    def _follow_orders(self) -> None:
        self.angle = self.station.table.angle()
        if self.turns_table and time.monotonic() - self.watched > UNWATCHED_MOTION_SECONDS:
            self.halt()
        with suppress(queue.Empty):
            self._orders.get(timeout=0 if self.to_turn else _ANGLE_SECONDS)()
            return
        if piece := max(-_JOG_PIECE, min(self.to_turn, _JOG_PIECE)):
            self.station.jog(piece)
            self.to_turn -= piece

    def _forget_orders(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._orders.get_nowait()

    def _look(self) -> None:
        stills, self._wants_stills = self._wants_stills, False
        if stills:
            self._fired |= self._still_names() - self.failures.keys()
        try:
            shots = self.station.look(
                only=[name for name, info in self.infos.items() if info.streams or stills]
            )
        except ViewsphereError:
            if not self.station.failures:
                raise
            for name, error in self.station.failures.items():
                self._fail(name, error)
            self._wants_stills |= stills and not self.station.failures.keys() & self._still_names()
        else:
            for name in shots.keys() & self._still_names():
                self.stills[name] = Still(time.monotonic(), self._elevations())

    def _still_names(self) -> set[str]:
        return {name for name, info in self.infos.items() if not info.streams}

    def _elevations(self) -> dict[str, float]:
        """As the streaming cameras that work see them."""
        live = ((name, shot) for name, shot in self.shots.items() if self.infos[name].streams)
        posed = ((name, shot) for name, shot in live if "elevation" in shot.quality)
        return {name: shot.quality["elevation"] for name, shot in posed if name not in self.failures}

    def _fail(self, name: str, error: ViewsphereError) -> None:
        self.failures = self.failures | {name: str(error)}
        self._bench.device_changes += 1
