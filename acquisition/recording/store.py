"""A recording: raw frames that are never rewritten, a journal of them, and what they were made with."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import AfterValidator, Field, StringConstraints

from viewsphere import limits
from viewsphere.calibration.depth.registration import Registration
from viewsphere.calibration.markers.families import DEFAULT_FAMILY
from viewsphere.calibration.markers.field import MarkerField, encode_field, read_field
from viewsphere.calibration.rig.scale import MeasuredLength
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import digest, naming_failures, read_bytes, write_file

# Sensor names become folder names, and parts of BOP result names, which cannot hold "_", "." or "-".
SensorName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9]{1,40}$")]


def _inside_recording(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts or "\0" in path:
        raise ValueError("a frame must lie inside the recording")
    return path


FramePath = Annotated[str, AfterValidator(_inside_recording)]


def frame_checksum(rgb: bytes, depth: bytes | None = None) -> str:
    """The checksum of a frame's files. It is stored in journals, so it must not change."""
    return digest(rgb, depth)


class Sensor(Schema):
    """A sensor as a recording describes it."""

    camera: CameraModel
    camera_is_guess: bool = False
    """Whether `camera` is right only in its image size, as nothing stated the lens. Calibration finds it."""
    depth_scale: float | None = Field(default=None, gt=0)
    """Millimetres per stored depth unit; None for a sensor without depth."""
    device: dict[str, Any] = {}
    """What the driver told of itself, factory calibration included."""


class Manifest(Schema):
    """The contents of `recording.json`: what was recorded, and with which sensors and markers."""

    format_version: Literal[1] = 1
    kind: Literal["object", "scene", "snapshots"]
    number: int = Field(ge=0, le=999_999)
    sensors: dict[SensorName, Sensor]
    family: str = DEFAULT_FAMILY
    marker_size: float | None = Field(default=None, gt=0)
    """The width of loose markers, in millimetres. A field states its own sizes."""
    length: MeasuredLength | None = None
    """A length that the user measured on the printed field."""


class StoredFrame(Schema):
    """One sensor's files for one view, as paths inside the recording."""

    rgb: FramePath
    depth: FramePath | None = None
    native_depth: FramePath | None = None
    checksum: str
    time: float | None = None
    """The exposure's time in seconds: by the host's clock in a capture, by the source's in an import."""
    skew: float | None = None
    """Seconds from the view's nominal moment to the exposure, in a spinning capture."""
    quality: dict[str, float] = {}
    registration: Registration | None = None
    """How to register the depth image to colour, if it is not stored so."""


class StoredView(Schema):
    """One line of the journal. A later line for the same view replaces the frames of the sensors it names."""

    event: Literal["view"] = "view"
    number: int = Field(ge=0, lt=limits.MAX_VIEWS)
    elevation: float | None = None
    """The planned elevation above the table in degrees, which is positive for a flipped object too."""
    azimuth: float | None = None
    flipped: bool = False
    frames: dict[SensorName, StoredFrame]


class Discard(Schema):
    """A line of the journal: these views are not to be used, unless a later line stores them again."""

    event: Literal["discard"] = "discard"
    views: frozenset[int]
    reason: str


class SkippedFrame(Schema):
    """A line of the journal: why a sensor has no frame for a view."""

    event: Literal["unusable"] = "unusable"
    sensor: str
    number: int = Field(ge=0, lt=limits.MAX_VIEWS)
    flipped: bool = False
    cause: str


class DepthRepair(Schema):
    """A line of the journal: one sensor's frames, with their own depth image or a registration for it."""

    event: Literal["depth_repair"] = "depth_repair"
    sensor: str
    changes: dict[int, StoredFrame | None]
    """The new frames by view. None is for one whose depth was not found, which the sensor loses."""
    reason: str

    def applied_to(self, views: Mapping[int, StoredView]) -> dict[int, StoredView]:
        """Returns the views as they are after this repair."""
        repaired = dict(views)
        for number, frame in self.changes.items():
            if number in views and self.sensor in views[number].frames:
                frames = {
                    name: own for name, own in {**views[number].frames, self.sensor: frame}.items() if own
                }
                repaired[number] = views[number].model_copy(update={"frames": frames})
        return {number: view for number, view in repaired.items() if view.frames}


@dataclass(frozen=True)
class Recording:
    """A folder of raw frames, which are never rewritten, with a journal that lists them.

    A capture or `import_folder` makes one, and `Recording.open` opens it.
    """

    path: Path
    """The recording's folder."""
    manifest: Manifest
    """What was recorded, and with which sensors and markers."""

    @classmethod
    def open(cls, path: "Recording | Path | str") -> "Recording":
        """Opens a recording, and reads only its manifest.

        Args:
            path: The recording's folder. A `Recording` is returned as it is.

        Returns:
            The recording.

        Raises:
            InputError: If the folder is no recording, or its manifest is damaged or from a newer release.
        """
        if isinstance(path, Recording):
            return path
        file = Path(path) / "recording.json"
        if not file.is_file():
            raise InputError(f"{path} is not a recording. Make one with `viewsphere capture` or `import`.")
        return cls(Path(path), validate(Manifest, read_json(file), file))

    @classmethod
    def create(cls, path: Path, manifest: Manifest, field: MarkerField | None) -> Self:
        """Writes a recording's field and then its manifest. Until then the folder is not a recording.

        Args:
            path: The folder. A manifest that is there already is replaced.
            manifest: What is to be recorded.
            field: The marker field as drawn, or None to write none.

        Returns:
            The recording.
        """
        if field is not None:
            write_file(path / "field.cfg", encode_field(field), durable=True)
        write_file(path / "recording.json", manifest.model_dump_json(indent=1), durable=True)
        return cls(path, manifest)

    @property
    def derived(self) -> Path:
        """The folder of caches, which holds only what can be computed again."""
        return self.path / "derived"

    @contextmanager
    def unless_read_only(self) -> Iterator[None]:
        """Ends the block quietly if it may not write, so that an archived recording can be used uncached."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise

    def field(self) -> MarkerField | None:
        """Returns the marker field as drawn, or None for loose markers."""
        file = self.path / "field.cfg"
        return read_field(file, self.manifest.family) if file.exists() else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the lock for adding frames. The system releases it if the process dies.

        Raises:
            InputError: If another capture or import holds it.
        """
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(f"{self.path} is being written by another capture or import.") from error
        with lock:
            yield

    def events(self) -> Iterator[dict[str, Any]]:
        """Yields the journal's lines. A last line that a crash cut short is passed over.

        Raises:
            InputError: If a line is damaged.
        """
        file = self.path / "journal.jsonl"
        lines = read_bytes(file, limits.MAX_TEXT_BYTES).split(b"\n")[:-1] if file.exists() else []
        for number, line in enumerate(lines, 1):
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{file}, line {number}: the journal is damaged.") from error

    def views(self, repaired: bool = True) -> dict[int, StoredView]:
        """Reads the views from the journal.

        Args:
            repaired: Whether repairs of depth are applied. If not, the views are as they were taken.

        Returns:
            The views by number, in ascending order.

        Raises:
            InputError: If the journal is damaged.
        """
        views: dict[int, StoredView] = {}
        for event in self.events():
            if event.get("event") == "discard":
                discarded = validate(Discard, event, self.path / "journal.jsonl").views
                views = {number: view for number, view in views.items() if number not in discarded}
            elif event.get("event") == "depth_repair" and repaired:
                views = validate(DepthRepair, event, self.path / "journal.jsonl").applied_to(views)
            elif event.get("event") == "view":
                view = validate(StoredView, event, self.path / "journal.jsonl")
                if unknown := view.frames.keys() - self.manifest.sensors.keys():
                    raise InputError(
                        f"{self.path}: the journal names a sensor '{min(unknown)}' that it lacks."
                    )
                earlier = views[view.number].frames if view.number in views else {}
                views[view.number] = view.model_copy(update={"frames": earlier | view.frames})
        return dict(sorted(views.items()))

    def skipped(self) -> list[SkippedFrame]:
        """Returns the frames that could not be used or that a repair left out, each with its cause."""
        found = (event for event in self.events() if event.get("event") == "unusable")
        skipped = [validate(SkippedFrame, event, self.path / "journal.jsonl") for event in found]
        cause = "depth is out of step with colour, and this view's was not found."
        for repair in self.repairs():
            taken = self.views(repaired=False)
            skipped += [
                SkippedFrame(sensor=repair.sensor, number=number, flipped=taken[number].flipped, cause=cause)
                for number, frame in repair.changes.items()
                if frame is None and number in taken
            ]
        return skipped

    def repairs(self) -> list[DepthRepair]:
        """Returns the repairs of depth in the journal, the earliest first."""
        found = (event for event in self.events() if event.get("event") == "depth_repair")
        return [validate(DepthRepair, event, self.path / "journal.jsonl") for event in found]

    def log(self, *events: Schema | Mapping[str, Any]) -> None:
        """Appends events to the journal, and forces them to the disk.

        Args:
            *events: One for each line. A view's files must be stored first.
        """
        records = (e.model_dump(exclude_none=True) if isinstance(e, Schema) else dict(e) for e in events)
        journal = self.path / "journal.jsonl"
        with naming_failures(journal), journal.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
            file.write("".join(json.dumps(record) + "\n" for record in records).encode())
            file.flush()
            os.fsync(file.fileno())

    def store(self, sensor: str, kind: str, view: int, suffix: str, data: bytes, durable: bool = True) -> str:
        """Stores one raw file under a name that was not used before.

        Args:
            sensor: The sensor's name.
            kind: The file's subfolder, such as "rgb" or "depth".
            view: The number to name the file by.
            suffix: The file's suffix, with its dot.
            data: The file's bytes.
            durable: Whether the file is forced to the disk.

        Returns:
            The file's path inside the recording.
        """
        name, take = f"frames/{sensor}/{kind}/{view:04d}{suffix}", 1
        while (self.path / name).exists():
            take += 1
            name = f"frames/{sensor}/{kind}/{view:04d}-{take}{suffix}"
        write_file(self.path / name, data, durable=durable)
        return name
