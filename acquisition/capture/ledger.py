"""A capture's account with its recording: which views are stored, and which rings are checked."""

import errno
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from viewsphere.acquisition.capture import setup
from viewsphere.acquisition.capture.bearing import Anchor, Direction
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.plan import Plan, Ring, View
from viewsphere.acquisition.recording.store import (
    Discard,
    Manifest,
    Recording,
    StoredFrame,
    StoredView,
    frame_checksum,
)
from viewsphere.acquisition.rig import Rig
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, validate
from viewsphere.io.images import encode_image, quantise_depth, read_rgb

_FIRST_LINE = {"event": "capture"}


class RingChecked(Schema):
    """A line of the journal: after this ring the parts stood where its first view shows them."""

    event: Literal["ring"] = "ring"
    ring: int


class Ledger:
    """Writes the recording's journal, and on resuming replays it."""

    def __init__(self, out: Path, rig: Rig, plan: Plan) -> None:
        self._rig, self._plan = rig, plan
        self.recording = Recording(out, Manifest(kind=plan.kind, number=plan.number, sensors={}))
        self.stored: set[int] = set()
        self.wanted_again: set[int] = set()
        self.last: View | None = None
        """The view that was stored most recently."""
        self.anchors: list[Anchor] = []
        self.direction: str | None = None
        self._checked: set[int] = set()
        self._checksums: set[str] = set()
        self._unconfirmed: set[int] = set()
        """The views that were stored since their ring was last checked."""
        self._colour_files: dict[int, dict[str, str]] = {}

    @property
    def begun(self) -> bool:
        """Whether any view was ever stored."""
        return bool(self._checksums)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Locks and reads the recording. A capture that stored no view leaves nothing behind."""
        out = self.recording.path
        existed = out.exists()
        if existed and not self._is_ours():
            raise InputError(f"{out} holds something other than a capture. Choose a new folder.")
        out.mkdir(parents=True, exist_ok=True)
        with self.recording.locked():
            self._read()
            try:
                yield
            finally:
                with suppress(OSError, InputError):
                    self.sweep()
                    if not self.begun and not self.recording.views():
                        self._remove(keep_folder=existed)

    @contextmanager
    def when_full(self, tell: Callable[[str], None]) -> Iterator[None]:
        """A full disk ends the block, and goes to `tell` as a message for the operator."""
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            tell(f"The disk of {self.recording.path} is full. Make room on it.")

    def begin(self, manifest: Manifest) -> None:
        """Writes a new recording's set-up, or checks that a resumed one has the same devices."""
        if self.begun:
            setup.check_same_devices(self.recording, manifest)
            if self._plan.snapshots > max(self.stored, default=0):
                setup.write_plan(self.recording.path, self._plan)
        else:
            self.recording.log(_FIRST_LINE)
            self.recording = setup.write_setup(self.recording.path, self._rig, self._plan, manifest)

    def missing(self, views: tuple[View, ...]) -> list[View]:
        return [v for v in views if v.number not in self.stored or v.number in self.wanted_again]

    def unfinished(self, ring: Ring) -> bool:
        return ring.index not in self._checked or bool(self.missing(ring.views))

    def write(self, view: View, sensor: str, measured: MeasuredFrame) -> StoredFrame:
        """Stores a frame's files, which belong to the recording once `commit` has named them."""
        frame, scale = measured.frame, self.recording.manifest.sensors[sensor].depth_scale
        files = {"rgb": frame.jpeg or encode_image(frame.rgb, ".png")}
        for kind, depth in (("depth", frame.depth), ("native_depth", frame.native_depth)):
            if depth is not None and scale:
                files[kind] = encode_image(quantise_depth(depth, scale), ".png")
        names = {}
        for kind, data in files.items():
            suffix = ".jpg" if kind == "rgb" and frame.jpeg else ".png"
            names[kind] = self.recording.store(sensor, kind, view.number, suffix, data)
        checksum = frame_checksum(files["rgb"], files.get("depth"))
        return StoredFrame.model_validate({**names, "checksum": checksum, "time": round(measured.time, 4)})

    def colour(self, view: View, sensor: str) -> Array:
        size = self.recording.manifest.sensors[sensor].camera.size
        return read_rgb(self.recording.path / self._colour_files[view.number][sensor], size)

    def repeats(self, frame: StoredFrame) -> bool:
        """Whether the recording holds these very files already."""
        return frame.checksum in self._checksums

    def commit(self, view: View, frames: Mapping[str, StoredFrame], records: list[Schema]) -> None:
        """Adds a view to the journal, after the `records` that it needs and in one write with them."""
        stored = StoredView(frames=dict(frames), **vars(view))
        self.recording.log(*records, stored)
        self._count(stored)
        self.wanted_again.discard(view.number)

    def close(self, ring: Ring) -> None:
        """Notes that the ring is complete, and that its parts have not moved."""
        self.recording.log(RingChecked(ring=ring.index))
        self._confirm(ring.index)

    def discard(self, suspects: tuple[View, ...], reason: str) -> None:
        """Withdraws the suspect views, but for those that an earlier check has borne out."""
        views = [view.number for view in suspects if view.number in self._unconfirmed]
        self.recording.log({"event": "discard", "views": views, "reason": reason})
        self._forget(views)

    def note(self, event: str, message: str) -> None:
        with suppress(OSError):
            self.recording.log({"event": event, "message": message})

    def sweep(self) -> None:
        """Removes the files of a view that was never committed. Any more than that is not our doing."""
        named = {
            name
            for event in self.recording.events()
            for frame in event.get("frames", {}).values()
            for name in (frame.get("rgb"), frame.get("depth"), frame.get("native_depth"))
        }
        out = self.recording.path
        ours = (p for p in out.glob("frames/*/*/*") if p.name.lstrip(".")[:4].isdigit())
        strays = [path for path in ours if path.relative_to(out).as_posix() not in named]
        if len({path.name.lstrip(".").replace("-", ".").partition(".")[0] for path in strays}) == 1:
            for path in strays:
                path.unlink()

    def _is_ours(self) -> bool:
        out = self.recording.path
        if not out.is_dir():
            return False
        first = next(self.recording.events(), None)
        visible = (path for path in out.iterdir() if not path.name.startswith("."))
        return first == _FIRST_LINE if first else all(path.name == "journal.jsonl" for path in visible)

    def _read(self) -> None:
        out, events = self.recording.path, list(self.recording.events())
        if not any(event.get("event") == "view" for event in events):
            return
        self.recording = Recording.open(out)
        setup.check_same_setup(self.recording, self._rig, self._plan)
        for event in events:
            self._replay(event, out / "journal.jsonl")
        self._forget([number for number, view in self.recording.views().items() if not self._on_disk(view)])
        self.sweep()

    def _replay(self, event: dict[str, Any], journal: Path) -> None:
        match event.get("event"):
            case "view":
                self._count(validate(StoredView, event, journal))
            case "discard":
                self._forget(validate(Discard, event, journal).views)
            case "ring":
                self._confirm(validate(RingChecked, event, journal).ring)
            case "anchor":
                self.anchors.append(validate(Anchor, event, journal))
            case "direction":
                self.direction = validate(Direction, event, journal).forwards

    def _count(self, view: StoredView) -> None:
        self._checksums.update(frame.checksum for frame in view.frames.values())
        if view.number < len(self._plan.views):
            self.stored.add(view.number)
            self.last = self._plan.views[view.number]
            self._unconfirmed.add(view.number)
            self._colour_files[view.number] = {name: frame.rgb for name, frame in view.frames.items()}
            if self._plan.rings:
                self._checked.discard(self._plan.ring_of(view.number).index)

    def _confirm(self, ring: int) -> None:
        self._checked.add(ring)
        self._unconfirmed = {n for n in self._unconfirmed if self._plan.ring_of(n).index != ring}

    def _forget(self, views: Collection[int]) -> None:
        self.stored.difference_update(views)
        if self.last and self.last.number in views:
            self.last = self._plan.views[max(self.stored)] if self.stored else None

    def _on_disk(self, view: StoredView) -> bool:
        names = (name for f in view.frames.values() for name in (f.rgb, f.depth, f.native_depth) if name)
        return all((self.recording.path / name).is_file() for name in names)

    def _remove(self, keep_folder: bool) -> None:
        out = self.recording.path
        for name in (*setup.FILES, "journal.jsonl", ".lock"):
            (out / name).unlink(missing_ok=True)
        if not any(path.is_file() for path in out.glob("frames/**/*")):
            shutil.rmtree(out / "frames", ignore_errors=True)
        if not keep_folder:
            out.rmdir()
