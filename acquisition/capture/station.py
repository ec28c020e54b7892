"""A rig with its devices open: for a capture, and for a preview or `doctor` without one."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, Self

from viewsphere.acquisition.capture.camera_process import CameraProcess
from viewsphere.acquisition.capture.estimate import frame_files
from viewsphere.acquisition.capture.measuring import Gauge, MeasuredFrame
from viewsphere.acquisition.capture.operators import operator_in
from viewsphere.acquisition.capture.table_connection import TableConnection
from viewsphere.acquisition.rig import Rig, Simulation
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo, TableInfo
from viewsphere.errors import InputError, ViewsphereError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import validate
from viewsphere.io.images import size_of

TABLE = "the table"
"""The table's key among the failures, which no sensor's name can be."""
Exposure = dict[str, Future[MeasuredFrame]]
"""Frames that are exposed, and are being measured in the background."""
_TIMEOUT_MARGIN = 1.25
"""A driver gets its chance to time out by itself, and to tell why, before its process is killed."""


class Station:
    """The open devices of a `rig`. Use it in a `with` block, call `look` for frames, and move `table`.

    `sensors` names some of the rig's, and by default all. Without `table` the table stays closed, and without
    `poses` no markers are sought. `prompt` shows the operator a request, and returns when it is done.

    A device that fails raises `DeviceError` and is closed; `open` opens whatever is closed. An unknown
    sensor, or a rig that another program has open, raises `InputError`.
    """

    def __init__(
        self,
        rig: Rig,
        sensors: Collection[str] | None = None,
        *,
        table: bool = True,
        poses: bool = True,
        prompt: Callable[[str], None] | None = None,
    ) -> None:
        self.rig, self.names = rig, list(sensors or rig.config.sensors)
        if unknown := set(self.names) - set(rig.config.sensors):
            raise InputError(
                f"{rig.path} has no sensor {min(unknown)}, only {', '.join(rig.config.sensors)}."
            )
        self.field = rig.field() if poses else None
        self.infos: dict[str, CameraInfo] = {}
        self.table_info: TableInfo | None = None
        self.latest: dict[str, MeasuredFrame] = {}
        """Each sensor's newest frame, for a live view."""
        self.gauges: dict[str, Gauge] = {}
        self.failures: dict[str, ViewsphereError] = {}
        self._context = replace(rig.context(), prompt=prompt)
        self.clock = self._context.clock
        self.lab: Simulation | None = self._context.simulation
        self._wants_table = table and rig.config.table is not None
        self.table = TableConnection(rig, self._context)
        self.operator = operator_in(self._context)
        self._cameras: dict[str, CameraProcess] = {}
        self._exposure: Exposure = {}
        self._held = ExitStack()
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reserve(self) -> None:
        """Locks the rig until `close`. Raises `InputError` if another program has it."""
        if self._pool is None:
            self._held.enter_context(self.rig.reserved())
            self._pool = ThreadPoolExecutor(len(self.names))

    def open(self, *, tolerant: bool = False) -> None:
        """Opens what is closed. One error names all that fail; `tolerant` leaves them in `failures`."""
        self.reserve()
        self.finish_exposure()
        self.failures = {}
        closed = [name for name in self.names if name not in self._cameras]
        self._cameras |= {name: CameraProcess(self.rig, name, self.clock) for name in closed}
        for name in closed:
            self._cameras[name].ask_to_open()
        if self._wants_table and not self.table.is_open:
            self._open_table()
        for name, info in self._answers(closed).items():
            try:
                self._adopt(name, info)
            except ViewsphereError as error:
                self._drop(name, error)
        if not tolerant:
            self._raise_failures()

    def close(self) -> None:
        """Stops the table, then closes every device and unlocks the rig."""
        try:
            self.table.close()
        finally:
            for camera in self._cameras.values():
                camera.hang_up()
            if self._pool:
                self._pool.shutdown()
            while self._cameras:
                self._cameras.popitem()[1].close()
            self._pool = None
            self._held.close()

    def camera_model(self, name: str) -> CameraModel:
        """An open sensor's intrinsics: from its camera file, or else from the device."""
        info = self.infos[name]
        if stated := self.rig.stated_camera(name, info.size):
            return stated
        if "colour" not in info.factory:
            raise InputError(
                f"{self.rig.path}: {name} reports no intrinsics. Make a camera file with"
                " `viewsphere calibrate intrinsics`, and name it as the sensor's `camera`."
            )
        return validate(CameraModel, info.factory["colour"], f"the factory intrinsics of {name}")

    def lens_is_guess(self, name: str) -> bool:
        """Whether an open sensor's `camera_model` is only typical of its kind."""
        return self.infos[name].lens_is_guess and self.rig.config.sensors[name].camera is None

    @property
    def table_is_open(self) -> bool:
        return self.table.is_open

    @property
    def turned_by_hand(self) -> bool:
        return self.table_info is not None and self.table_info.model == "manual"

    def jog(self, degrees: float) -> None:
        """Turns the table by so many degrees from where it stands."""
        self.table.move_to(self.table.angle() + degrees)

    def tilt(self, elevation: float) -> None:
        """Tilts the jig to `elevation` degrees with no request: by its motor, or in a simulated lab."""
        if self.lab and not (self.table_info and self.table_info.can_tilt):
            self.lab.tilt(elevation)
        else:
            self.table.tilt_to(elevation)

    def look(self, after: float = 0.0, only: Collection[str] | None = None) -> dict[str, MeasuredFrame]:
        """A frame from each open camera, or `only` from some, that is exposed now or `after` a time."""
        return self.collect(self.expose(max(after, self.clock.now()), only=only))

    def require_cameras(self) -> None:
        """Raises `DeviceError` if a camera is closed, as after a failed `look` during a prompt."""
        if closed := [name for name in self.names if name not in self._cameras]:
            raise combined({name: DeviceError("It has failed. Check its cable.") for name in closed})

    def expose(
        self,
        moment: float,
        then: Callable[[str, MeasuredFrame], None] | None = None,
        *,
        nearest: bool = False,
        only: Collection[str] | None = None,
    ) -> Exposure:
        """Returns once every camera has exposed after `moment`, or `nearest` to it: the table may move on.

        `then` gets each frame in the background.
        """
        assert self._pool is not None, "the station is not open"
        self.finish_exposure()
        self.failures = {}
        switched = self._switched()
        wanted = [name for name in self._cameras if only is None or name in only]
        flashed = [] if nearest else [name for name in switched if name in wanted]
        for name in switched:
            self._cameras[name].ask("set_emitter", nearest, patience=self._patience(moment))
        self._answers(switched)
        together = [name for name in wanted if name in self._cameras and name not in flashed]
        depth_first = [name for name in together if self.infos[name].has_depth]
        method = "expose_nearest" if nearest else "expose_after"
        for name in together:
            self._cameras[name].ask(method, moment, patience=self._patience(moment))
        times = self._answers(depth_first)
        for name in flashed:
            if name in self._cameras:
                self._cameras[name].ask(method, moment, True, patience=self._patience(moment))
                times |= self._answers([name])
        times |= self._answers([name for name in together if name not in depth_first])
        self._raise_failures()
        self._exposure = {
            name: self._pool.submit(self._develop, name, times[name], then)
            for name in self.names
            if name in times
        }
        return self._exposure

    def latest_sizes(self) -> dict[str, int]:
        """The bytes that each sensor's newest frame would take in a recording."""
        scales = {name: sensor.depth_scale for name, sensor in self.rig.config.sensors.items()}
        files = {name: frame_files(measured.frame, scales[name]) for name, measured in self.latest.items()}
        return {name: sum(map(len, own.values())) for name, own in files.items()}

    def finish_exposure(self) -> None:
        wait(self._exposure.values())

    def collect(self, exposure: Exposure) -> dict[str, MeasuredFrame]:
        """Waits for an exposure's frames, by sensor. Raises the failures of any camera."""
        wait(exposure.values())
        self._raise_failures()
        return {name: future.result() for name, future in exposure.items()}

    def _switched(self) -> list[str]:
        """The open sensors whose emitters take turns. They go on doing so when another of them has failed."""
        emitters = [name for name, info in self.infos.items() if info.has_depth]
        switches = [name for name in emitters if self.infos[name].emitter_switch and len(emitters) > 1]
        return [name for name in switches if name in self._cameras]

    def _patience(self, moment: float) -> float:
        """The seconds to wait for a camera that exposes at `moment`."""
        return max(moment - self.clock.now(), 0) + _TIMEOUT_MARGIN * self.rig.config.checks.timeout

    def _open_table(self) -> None:
        try:
            self.table_info = self.table.open()
        except DeviceError as error:
            self.failures[TABLE] = error

    def _adopt(self, name: str, info: CameraInfo) -> None:
        first = self.infos.setdefault(name, info)
        if (info.serial, info.size) != (first.serial, first.size):
            raise DeviceError(f"Another device answered than before. Set its `serial` to {first.serial}.")
        if name not in self.gauges:
            self.gauges[name] = Gauge(self.field, self.camera_model(name) if self.field else None)

    def _answers(self, names: list[str]) -> dict[str, Any]:
        answers = {}
        for name in names:
            try:
                answers[name] = self._cameras[name].answer()
            except ViewsphereError as error:
                self._drop(name, error)
        return answers

    def _drop(self, name: str, error: ViewsphereError) -> None:
        self.failures[name] = error
        with suppress(KeyError):
            self._cameras.pop(name).close()

    def restart(self, name: str) -> None:
        """Closes a camera that answers but whose frames are wrong, for `open` to start it afresh."""
        self._drop(name, DeviceError("Its frames were wrong."))

    def _develop(
        self, name: str, time: float, then: Callable[[str, MeasuredFrame], None] | None
    ) -> MeasuredFrame:
        self._cameras[name].ask("pixels")
        frame = self._answers([name]).get(name)
        if frame and size_of(frame.rgb) != self.infos[name].size:
            self._drop(name, DeviceError("Its pictures changed size. Set the device back as it was."))
        if name in self.failures:
            raise self.failures[name]
        assert frame is not None
        self.latest[name] = measured = self.gauges[name].measure(frame, time)
        if then:
            then(name, measured)
        return measured

    def _raise_failures(self) -> None:
        if self.failures:
            raise combined(self.failures)


def combined(failures: Mapping[str, ViewsphereError]) -> ViewsphereError:
    """One error that lists all failures. It is a `DeviceError` only if each of them is."""
    lines = [f"{error}" if name == TABLE else f"{name}: {error}" for name, error in failures.items()]
    kind = DeviceError if all(isinstance(error, DeviceError) for error in failures.values()) else InputError
    return kind("\n".join(lines))
