"""A capture's account with its recording: its files, and the lines of its journal."""

import errno
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from viewsphere.acquisition.capture import setup
from viewsphere.acquisition.capture.bearing import Anchor, Direction
from viewsphere.acquisition.capture.estimate import frame_files
from viewsphere.acquisition.capture.measuring import MeasuredFrame
from viewsphere.acquisition.capture.standing import CaptureProgress
from viewsphere.acquisition.plan import Plan, View
from viewsphere.acquisition.recording.journal import (
    Confirmation,
    Discard,
    RetakeWish,
    StoredFrame,
    StoredView,
    frame_checksum,
)
from viewsphere.acquisition.recording.store import Manifest, Recording
from viewsphere.acquisition.rig import Rig
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, validate

_FIRST_LINE = {"event": "capture"}


class Ledger:
    """Writes the recording's journal, and keeps `progress` in step with it.

    `wish` may be called from any thread, and all else from the capture's.
    """

    def __init__(self, out: Path, rig: Rig, plan: Plan) -> None:
        self._rig, self._plan = rig, plan
        self.recording = Recording(out, Manifest(kind=plan.kind, number=plan.number, sensors={}))
        self.progress = CaptureProgress(self.recording, plan, read=False)
        self.anchors: list[Anchor] = []
        self.direction: str | None = None
        self._checksums: set[str] = set()
        self._names: set[str] = set()
        """The files that the journal named at the start. A retake must not take a lost one's name."""
        self._writing = threading.RLock()
        self._early_wishes: list[RetakeWish] = []
        self._takes_wishes = self._flip_asked = False

    @property
    def begun(self) -> bool:
        """Whether any view was ever stored."""
        return bool(self._checksums)

    @contextmanager
    def held(self, dry: bool = False) -> Iterator[None]:
        """Locks and reads the recording. A capture that stored no view leaves nothing behind.

        Earlier wishes go into the journal now or, if `dry`, only into `progress`.
        """
        out = self.recording.path
        existed = out.exists()
        if existed and not self._is_ours():
            raise InputError(f"{out} holds something other than a capture. Choose a new folder.")
        out.mkdir(parents=True, exist_ok=True)
        with self.recording.locked():
            self._read()
            try:
                self._grant_early_wishes(dry)
                yield
            finally:
                with self._writing:
                    self._takes_wishes = self._flip_asked = False
                with suppress(OSError, InputError):
                    self.sweep()
                    if not self.begun and not any(e.get("event") == "view" for e in self.recording.events()):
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
            if self._plan.snapshots > max(self.progress.counted, default=0):
                setup.write_plan(self.recording.path, self._plan)
        else:
            self.recording.log(_FIRST_LINE)
            self.recording = setup.write_setup(self.recording.path, self._rig, self._plan, manifest)

    def wish(self, event: Literal["retake", "keep"], number: int) -> None:
        """Queues a view's retake, or withdraws that. Raises `InputError` if it cannot be taken any more."""
        with self._writing:
            wish = RetakeWish(event=event, views=(number,))
            if not self._takes_wishes:
                self._early_wishes.append(wish)
            elif self._matters(wish):
                self._log(wish)

    def begin_flip(self) -> bool:
        """Ends the time for upright views, unless one is still wanted. Tells whether it has."""
        with self._writing:
            self._flip_asked = not any(self.progress.unfinished(r) for r in self._plan.rings if not r.flipped)
            return self._flip_asked

    def write(self, view: View, sensor: str, measured: MeasuredFrame) -> StoredFrame:
        """Stores a frame's files, which belong to the recording once `commit` has named them."""
        frame, scale = measured.frame, self.recording.manifest.sensors[sensor].depth_scale
        files = frame_files(frame, scale)
        names = {}
        for kind, data in files.items():
            suffix = ".jpg" if kind == "rgb" and frame.jpeg else ".png"
            names[kind] = self.recording.store(sensor, kind, view.number, suffix, data, avoid=self._names)
        checksum = frame_checksum(files["rgb"], files.get("depth"))
        stated = {"checksum": checksum, "time": round(measured.time, 4)}
        return StoredFrame.model_validate(
            {**names, **stated, "depth_version": 2 if "native_depth" in names else None}
        )

    def repeats(self, frame: StoredFrame) -> bool:
        """Whether the recording holds these very files already."""
        return frame.checksum in self._checksums

    def commit(
        self, view: View, frames: Mapping[str, StoredFrame], records: list[Schema], provisional: bool
    ) -> None:
        """Adds a view to the journal, after the `records` that it needs and in one write with them."""
        self._log(*records, StoredView(frames=dict(frames), provisional=provisional, **vars(view)))
        self._checksums.update(frame.checksum for frame in frames.values())

    def confirm(self, takes: Iterable[StoredView]) -> None:
        """Lets these takes count."""
        if numbers := tuple(take.number for take in takes):
            self._log(Confirmation(views=numbers))

    def discard(self, takes: Iterable[StoredView], reason: str) -> None:
        """Withdraws those of these takes that are still unconfirmed."""
        with self._writing:
            unconfirmed = self.progress.account.unconfirmed
            if numbers := tuple(take.number for take in takes if take.number in unconfirmed):
                self._log(Discard(views=numbers, reason=reason))

    def note(self, event: str, message: str) -> None:
        with self._writing, suppress(OSError):
            self.recording.log({"event": event, "message": message})

    def sweep(self) -> None:
        """Removes the files of a view that was never committed. Any more than that is not our doing."""
        named = self._named_files()
        out = self.recording.path
        ours = (p for p in out.glob("frames/*/*/*") if p.name.lstrip(".")[:4].isdigit())
        strays = [path for path in ours if path.relative_to(out).as_posix() not in named]
        if len({path.name.lstrip(".").replace("-", ".").partition(".")[0] for path in strays}) == 1:
            for path in strays:
                path.unlink()

    def _named_files(self) -> set[str]:
        return {
            name
            for event in self.recording.events()
            for frame in (*event.get("frames", {}).values(), *event.get("changes", {}).values())
            if frame
            for name in (frame.get("rgb"), frame.get("depth"), frame.get("native_depth"))
        }

    def _log(self, *lines: Schema) -> None:
        with self._writing:
            self.recording.log(*lines)
            for line in lines:
                self.progress.account.add(line.model_dump())

    def _grant_early_wishes(self, dry: bool) -> None:
        with self._writing:
            wishes = [wish for wish in self._early_wishes if self._matters(wish)]
            if dry:
                for wish in wishes:
                    self.progress.account.add(wish.model_dump())
            elif wishes:
                self._log(*wishes)
            self._takes_wishes, self._early_wishes = not dry, self._early_wishes if dry else []

    def _matters(self, wish: RetakeWish) -> bool:
        """Whether the view is stored. Raises `InputError` for an upright retake after the flip."""
        [number] = wish.views
        if wish.event == "retake" and not self._plan.views[number].flipped:
            view = f"View {number} of {self.recording.path}"
            if self.progress.turned:
                raise InputError(
                    f"{view} cannot be taken any more, since the object has been turned over."
                    " Build without it, or start a new recording."
                )
            if self._flip_asked:
                raise InputError(
                    f"{view} shows the object upright, and it is being turned over. If you have not touched"
                    " it yet, stop the capture, and resume it with this retake."
                )
        return self.progress.newest(number) is not None or number in self.progress.account.to_retake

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
        self.progress, journal = CaptureProgress(self.recording, self._plan), out / "journal.jsonl"
        self.anchors = [
            validate(Anchor, event, journal) for event in events if event.get("event") == "anchor"
        ]
        for event in events:
            if event.get("event") == "direction":
                self.direction = validate(Direction, event, journal).forwards
            elif event.get("event") == "view":
                self._checksums.update(frame["checksum"] for frame in event["frames"].values())
        self._names = self._named_files()
        self.sweep()

    def _remove(self, keep_folder: bool) -> None:
        out = self.recording.path
        for name in (*setup.FILES, "journal.jsonl", ".lock"):
            (out / name).unlink(missing_ok=True)
        if not any(path.is_file() for path in out.glob("frames/**/*")):
            shutil.rmtree(out / "frames", ignore_errors=True)
        if not keep_folder:
            out.rmdir()
