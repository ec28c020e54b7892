"""A recording: raw frames that are never rewritten, a journal of them, and what they were made with."""

import errno
import json
import os
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import Field, model_validator

from viewsphere import limits
from viewsphere.acquisition.recording.journal import DepthRepair, SkippedFrame, ViewAccount
from viewsphere.acquisition.recording.journal import SensorName as SensorName
from viewsphere.acquisition.recording.journal import StoredFrame as StoredFrame
from viewsphere.acquisition.recording.journal import StoredView as StoredView
from viewsphere.acquisition.recording.journal import frame_checksum as frame_checksum
from viewsphere.calibration.markers.families import DEFAULT_FAMILY
from viewsphere.calibration.markers.field import MarkerField, encode_field, read_field
from viewsphere.calibration.rig.scale import MeasuredLength
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import naming_failures, read_bytes, write_file

_DISCARDED = "the parts may have moved before it was taken. Resume the capture."
_UNCONFIRMED = "the capture stopped before it had checked that the parts stayed put. Resume it."


class Sensor(Schema):
    """A sensor as a recording describes it."""

    camera: CameraModel
    camera_is_guess: bool = False
    """Whether `camera` is right only in its image size, as nothing stated the lens. Calibration finds it."""
    depth_scale: float | None = Field(default=None, gt=0)
    """Millimetres per stored depth unit; None for a sensor without depth."""
    device: dict[str, Any] = {}
    """What the driver told of itself, factory calibration included."""

    @model_validator(mode="before")
    @classmethod
    def _doubt_an_old_carmines_lens(cls, stated: Any) -> Any:
        """Without a camera file, the first releases gave a Carmine's colour its depth lens's focal length."""
        with suppress(LookupError, TypeError, AttributeError):
            device = stated["device"]
            if device["model"] == "PS1080" and device["factory"]["colour"]["fx"] == stated["camera"]["fx"]:
                return stated | {"camera_is_guess": True}
        return stated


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
        return _parsed_lines(*self._journal())

    def _journal(self) -> tuple[Path, bytes]:
        file = self.path / "journal.jsonl"
        return file, read_bytes(file, limits.MAX_TEXT_BYTES) if file.exists() else b""

    def views(self, repaired: bool = True) -> dict[int, StoredView]:
        """Reads the views that count. A captured one does once a later picture shows the parts unmoved.

        Args:
            repaired: Whether repairs of depth are applied. If not, the views are as they were taken.

        Returns:
            The views by number, in ascending order.

        Raises:
            InputError: If the journal is damaged.
        """
        return dict(sorted(_shared_account(*self._journal(), self._sensors, repaired).views.items()))

    def account(self, repaired: bool = True) -> ViewAccount:
        """Reads which views count, and which wait for a check or a retake. See `views` for the rest."""
        return _account(*self._journal(), self._sensors, repaired)

    @property
    def _sensors(self) -> frozenset[str]:
        return frozenset(self.manifest.sensors)

    def skipped(self) -> list[SkippedFrame]:
        """Returns the frames that could not be used or that do not count, each with its cause."""
        found = (event for event in self.events() if event.get("event") == "unusable")
        skipped = [validate(SkippedFrame, event, self.path / "journal.jsonl") for event in found]
        taken = _shared_account(*self._journal(), self._sensors, False)
        for takes, cause in ((taken.discarded, _DISCARDED), (taken.unconfirmed, _UNCONFIRMED)):
            skipped += [
                SkippedFrame(sensor=sensor, number=number, flipped=take.flipped, cause=cause)
                for number, take in takes.items()
                if number not in taken.views
                for sensor in take.frames
            ]
        for repair in self.repairs():
            skipped += [
                SkippedFrame(
                    sensor=repair.sensor, number=n, flipped=taken.views[n].flipped, cause=repair.cause
                )
                for n, frame in repair.changes.items()
                if frame is None and n in taken.views
            ]
        return skipped

    def repairs(self) -> list[DepthRepair]:
        """Returns the repairs of depth in the journal, the earliest first."""
        found = (event for event in self.events() if event.get("event") == "depth_repair")
        return [validate(DepthRepair, event, self.path / "journal.jsonl") for event in found]

    def log(self, *events: Schema | Mapping[str, Any]) -> None:
        """Appends events to the journal, and forces them to the disk. If that fails, none is added.

        Args:
            *events: One for each line. A view's files must be stored first.
        """
        records = (e.model_dump(exclude_none=True) if isinstance(e, Schema) else dict(e) for e in events)
        journal = self.path / "journal.jsonl"
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        with naming_failures(journal), journal.open("a+b", buffering=0) as file:
            end = file.tell()
            file.seek(max(end - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                end = file.truncate(file.read().rfind(b"\n") + 1)
            try:
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(end)
                raise

    def store(
        self,
        sensor: str,
        kind: str,
        view: int,
        suffix: str,
        data: bytes,
        durable: bool = True,
        avoid: Container[str] = (),
    ) -> str:
        """Stores one raw file under a name that was not used before.

        Args:
            sensor: The sensor's name.
            kind: The file's subfolder, such as "rgb" or "depth".
            view: The number to name the file by.
            suffix: The file's suffix, with its dot.
            data: The file's bytes.
            durable: Whether the file is forced to the disk.
            avoid: Names that are in use, though their files may be lost.

        Returns:
            The file's path inside the recording.
        """
        name, take = f"frames/{sensor}/{kind}/{view:04d}{suffix}", 1
        while name in avoid or (self.path / name).exists():
            take += 1
            name = f"frames/{sensor}/{kind}/{view:04d}-{take}{suffix}"
        write_file(self.path / name, data, durable=durable)
        return name


def _parsed_lines(journal: Path, content: bytes) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(content.split(b"\n")[:-1], 1):
        try:
            yield dict(json.loads(line))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"{journal}, line {number}: the journal is damaged.") from error


def _account(journal: Path, content: bytes, sensors: frozenset[str], repaired: bool) -> ViewAccount:
    account = ViewAccount(journal, repaired)
    for event in _parsed_lines(journal, content):
        account.add(event)
    for view in (*account.views.values(), *account.unconfirmed.values()):
        if unknown := view.frames.keys() - sensors:
            raise InputError(f"{journal.parent}: the journal names a sensor '{min(unknown)}' that it lacks.")
    return account


_shared_account = lru_cache(2)(_account)
"""For readers that change nothing. The journal's content is the key, so the account cannot be stale."""
