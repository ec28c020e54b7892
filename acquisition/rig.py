"""A rig file: the sensors, the table and the field, and how strictly a capture checks its frames."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Protocol

from filelock import FileLock, Timeout
from pydantic import Field

from viewsphere import configs
from viewsphere.acquisition.recording.store import SensorName
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.field import MarkerField, read_field
from viewsphere.calibration.rig.scale import MeasuredLength
from viewsphere.drivers.clock import Clock
from viewsphere.drivers.protocols import Context
from viewsphere.drivers.registry import Kind, driver_class
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_yaml, validate
from viewsphere.io.files import write_file

_FIELD_FILE = "field.cfg"
_driver_class = cache(driver_class)
"""Each look-up reads the metadata of every installed package."""


class Device(Schema):
    """A device in a rig file: its driver's name and settings."""

    driver: str
    settings: dict[str, Any] = {}
    """These are checked against the driver's own schema when the rig is loaded."""


class SensorConfig(Device):
    """A sensor in a rig file."""

    camera: str | None = None
    """The camera file; without one, the device's factory intrinsics are used."""
    depth_scale: float = Field(default=0.1, gt=0)
    """Millimetres per stored unit. Depth beyond 65,535 units is stored as none."""


class TableConfig(Device):
    """The turntable in a rig file."""

    settle: float = Field(default=0.3, ge=0, le=600)
    """Seconds from the end of a move until the parts are still."""
    direction: Literal["anticlockwise", "clockwise"] | None = None
    """The direction of a forward move, seen from above. By default the first move shows it."""


class Checks(Schema):
    """How strictly a capture checks its frames. None switches a check off."""

    attempts: int = Field(default=4, ge=1, le=100)
    timeout: float = Field(default=20.0, gt=0, le=3600)
    """Seconds without a fresh frame after which a camera is restarted."""
    min_markers: int = Field(default=3, ge=1)
    angle_tolerance: float = Field(default=1.0, gt=0, le=45)
    elevation_tolerance: float | None = Field(default=4.0, gt=0)
    parts_tolerance: float | None = Field(default=0.7, gt=0, le=50)
    max_blur: float | None = Field(default=3.0, gt=0)
    exposure: bool = True


class RigConfig(Schema):
    """The contents of a rig file, which docs/capture-files.md describes."""

    format_version: Literal[1] = 1
    sensors: dict[SensorName, SensorConfig] = Field(min_length=1, max_length=32)
    table: TableConfig | None = None
    field: str | None = None
    family: str | None = None
    """The marker family, for a field file that does not name it."""
    length: MeasuredLength | None = None
    """A length measured on the printed field, to check its scale. `doctor` names two markers for it."""
    calibration: str | None = None
    """A stored result of `calibrate rig`, which each recording gets a copy of."""
    warm_up: float | None = Field(default=None, ge=0, le=86_400)
    """Seconds for which the sensors stream before the first view; by default what their drivers ask for."""
    processes: bool = True
    """False runs the cameras in threads: they start sooner and suit a debugger, but cannot be killed."""
    checks: Checks = Checks()
    simulation: Device | None = None


class Simulation(Protocol):
    """A simulated lab, which is also its own operator. Built as `Lab(settings, context)`."""

    clock: Clock
    asks: bool
    """Whether a person must confirm the operator's steps all the same."""

    def equip(self, cameras: dict[Path, Any]) -> None:
        """Writes the camera file of each mock camera, and what else a lab would have beside its rig."""

    def place(self, kind: str, number: int, fresh: bool) -> None:
        """Sets up a scene or an object. Unless `fresh`, parts that are there already stay as they are."""

    def tilt(self, elevation: float) -> None: ...

    def flip(self, flipped: bool) -> None: ...

    def arrange(self, snapshot: int) -> None: ...

    def hold_up(self, board: Any, snapshot: int) -> None:
        """Shows the cameras a calibration board, or takes it away."""


@dataclass(frozen=True)
class Rig:
    """A rig file that has been read and checked."""

    path: Path
    config: RigConfig

    @property
    def folder(self) -> Path:
        """Where the file's relative paths start."""
        return self.path.absolute().parent

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Locks the rig. Opening a port resets its table, so a rig serves one program at a time.

        Raises `InputError` if another program holds the lock.
        """
        file = self.path.resolve()
        try:
            lock = FileLock(file.with_name(f".{file.name}.lock"), thread_local=False).acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"{self.path} is in use by another capture, calibration or preview. End that one first."
            ) from error
        with lock:
            yield

    def in_threads(self) -> "Rig":
        """Returns the same rig with its cameras in threads, as with `processes: false`."""
        return Rig(self.path, self.config.model_copy(update={"processes": False}))

    def file(self, name: str) -> Path:
        """Resolves a path that the rig file names."""
        return self.path.parent / Path(name).expanduser()

    def field(self) -> MarkerField | None:
        """Reads the marker field as drawn, or returns None if the rig names none."""
        return read_field(self.file(self.config.field), self.config.family) if self.config.field else None

    def length(self) -> MeasuredLength | None:
        """The measured length, if there is one. Raises `InputError` unless it suits the field."""
        length, field = self.config.length, self.field()
        try:
            if length and field:
                length.check(field)
        except FitError as error:
            raise InputError(f"{self.path}: {error}.") from error
        return length

    def stated_camera(self, sensor: str, size: tuple[int, int] | None = None) -> CameraModel | None:
        """Reads the sensor's camera file, or returns None if it names none.

        Raises `InputError` if the file is missing, or is not for pictures of this `size`.
        """
        if (name := self.config.sensors[sensor].camera) is None:
            return None
        if not (file := self.file(name)).exists():
            raise InputError(f"{file}: no such camera file. Make it with {self.calibration_command(sensor)}.")
        camera = read_camera_file(file, size=size, sensor=sensor).camera
        if size and camera.size != tuple(size):
            raise InputError(
                f"{file} is for {camera.width}×{camera.height}, and {sensor} gives {size[0]}×{size[1]}."
                f" Name its own camera file, give it that size, or run {self.calibration_command(sensor)}."
            )
        return camera

    def calibration_command(self, sensor: str) -> str:
        """The command that makes a sensor's camera file, in backticks."""
        file = self.file(self.config.sensors[sensor].camera or f"{sensor}.yaml")
        return f"`viewsphere calibrate intrinsics --rig {self.path} --sensor {sensor} -o {file}`"

    def build(self, kind: Kind, device: Device, context: Context) -> Any:
        """The driver of one of the rig's devices, not yet opened."""
        driver = _driver_class(kind, device.driver)
        return driver(driver.Settings.model_validate(device.settings), context)

    def context(self) -> Context:
        """What this process's drivers work in."""
        if self.config.simulation is None:
            return Context(folder=self.folder)
        lab: Simulation = self.build("simulators", self.config.simulation, Context(folder=self.folder))
        return Context(clock=lab.clock, folder=self.folder, simulation=lab)


def load_rig(path: Path | str) -> Rig:
    """Reads a rig file and checks each device's settings. No device is opened.

    Args:
        path: The file, or a folder that holds `rig.yaml`.

    Returns:
        The rig.

    Raises:
        InputError: If the file is missing or invalid, names an unknown driver, or has a setting that its
            driver does not take.
    """
    file = Path(path) / "rig.yaml" if Path(path).is_dir() else Path(path)
    config = validate(RigConfig, read_yaml(file), file)
    if len({name.casefold() for name in config.sensors}) < len(config.sensors):
        raise InputError(f"{file}: two sensor names differ only in case, and would share a folder.")
    devices: list[tuple[Kind, str, Device | None]] = [
        *(("cameras", f"sensors.{name}", sensor) for name, sensor in config.sensors.items()),
        ("turntables", "table", config.table),
        ("simulators", "simulation", config.simulation),
    ]
    for kind, key, device in devices:
        if device is not None:
            try:
                driver = _driver_class(kind, device.driver)
            except InputError as error:
                raise InputError(f"{file}: {key}: {error}") from error
            validate(driver.Settings, device.settings, f"{file}: {key}.settings")
    return Rig(file, config)


def init_rig(folder: Path | str, name: str = "simulated", scale: float | None = None) -> Rig:
    """Writes `folder/rig.yaml` from a ready-made rig, with the files that it needs.

    Args:
        folder: Where to write. A field file that is there already is kept.
        name: The name of a ready-made rig.
        scale: The simulated sensors' resolution as a share of the full one, from 0.1 to 2.

    Returns:
        The new rig.

    Raises:
        InputError: If the name is unknown, the scale does not suit the rig, or another file is in the way.
    """
    folder, text = Path(folder), configs.ready_file("rigs", name).read_text(encoding="utf-8")
    if scale is not None:
        if "scale: 1\n" not in text or not 0.1 <= scale <= 2:
            raise InputError("Only a simulated rig's sensors can be scaled, by 0.1 to 2.")
        text = text.replace("scale: 1\n", f"scale: {scale:g}\n")
    if (folder / "rig.yaml").exists():
        raise InputError(f"{folder / 'rig.yaml'} already exists. Choose a new folder, or remove that file.")
    with TemporaryDirectory() as scratch:
        draft = Path(scratch)
        write_file(draft / "rig.yaml", text)
        _furnish(load_rig(draft), folder / _FIELD_FILE)
        names = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
        if taken := [name for name in names if (folder / name).exists() and name.name != _FIELD_FILE]:
            raise InputError(f"{folder / taken[0]} already exists. Choose a new folder, or remove that file.")
        for file in sorted(names, key=lambda file: file.name == "rig.yaml"):
            write_file(folder / file, (draft / file).read_bytes())
    return load_rig(folder)


def _furnish(rig: Rig, own_field: Path) -> None:
    """Writes the field file that a new rig names, and a simulated rig's camera files and models."""
    if rig.config.field:
        ready = Path(configs.__file__).parent / "fields" / "table-400.cfg"
        shutil.copyfile(own_field if own_field.exists() else ready, rig.file(rig.config.field))
    context = rig.context()
    if context.simulation:
        sensors = (sensor for sensor in rig.config.sensors.values() if sensor.camera)
        cameras = {rig.file(sensor.camera or ""): rig.build("cameras", sensor, context) for sensor in sensors}
        context.simulation.equip(cameras)
