"""Replacing one sequence whole, beside other writers, and keeping the images that are still right."""

import ctypes
import json
import os
import shutil
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from isal.isal_zlib import crc32

from viewsphere.dataset.checksums import checksums_text
from viewsphere.dataset.formats.layout import CHECKSUMS, POSE_ERRORS
from viewsphere.dataset.writing.ledger import (
    CONVERTED,
    LEDGER,
    check_unedited,
    checksum,
    file_names,
    read_ledger,
    write_ledger,
)
from viewsphere.errors import InputError
from viewsphere.io.files import digest

WORK_FOLDER = ".viewsphere"


def dataset_lock(root: Path) -> FileLock:
    """The lock that a writer holds while it changes the files that all sequences share."""
    return FileLock(root / WORK_FOLDER / "dataset.lock")


def restore_retired(root: Path) -> None:
    """Puts back a sequence that was left moved aside.

    That happens where folders cannot be swapped in one step, and a kill falls between the two renames.
    """
    for retired in root.glob(f"{WORK_FOLDER}/*/retired"):
        target = root.joinpath(*retired.parent.name.rsplit("-", 1))
        if not target.exists():
            with dataset_lock(root):  # a writer that is still alive holds it through both steps
                if not target.exists():
                    retired.rename(target)


class Stage:
    """A hidden folder in which the next state of the sequence at `target` is put together.

    Files that an interrupted run left there, and those of the present sequence, can be reused.
    """

    def __init__(self, root: Path, target: Path) -> None:
        self._root, self._target = root, target
        self._work = root / WORK_FOLDER / f"{target.parent.name}-{target.name}"
        self.folder, self._retired = self._work / "next", self._work / "retired"
        self._lock = FileLock(f"{self._work}.lock", thread_local=False)
        self._made_root = not root.exists()
        self._ledger_lock = threading.Lock()
        self._done: dict[str, dict[str, int]] = {}
        self._made_by: dict[str, str] = {}
        """The key of the work that each staged file comes from."""

    def open(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self._target}: another process is writing it. Wait for that one.") from None
        self._settle_retired()
        if self._target.exists() and any(self._target.iterdir()) and not (self._target / LEDGER).exists():
            raise InputError(
                f"{self._target} was not built by viewsphere, so it is not replaced."
                " Use another number or dataset, or remove it."
            )
        self._intact = check_unedited(self._target, images=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._sources = {folder: read_ledger(folder) for folder in (self.folder, self._target)}

    def reuse(self, key: str) -> bool:
        """Takes over the files that were made under this key, if they are still as they were written."""
        for folder, ledger in self._sources.items():
            files = ledger.get(key)
            if files and (
                self._intact.issuperset(files)
                if folder == self._target
                else all(checksum(folder / name) == crc for name, crc in files.items())
            ):
                if folder != self.folder:
                    for name in files:
                        link_or_copy(folder / name, self._vacated(name))
                self.record(key, files)
                return True
        return False

    def take_over_all_but(self, *names: str) -> None:
        """Keeps what we wrote into the present sequence, except for these files and folders."""
        for key, files in self._sources[self._target].items():
            kept = {name: crc for name, crc in files.items() if name.split("/")[0] not in names}
            for name in kept:
                if (self._target / name).exists():
                    link_or_copy(self._target / name, self._vacated(name))
            if kept:
                self.record(key, kept)

    def write(self, key: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            self._vacated(name).write_bytes(content)
        self.record(key, {name: crc32(content) for name, content in files.items()})

    def record(self, key: str, files: dict[str, int]) -> None:
        """Enters a piece of work in the ledger. `files` are the checksums of what it wrote into `folder`.

        Earlier work loses its claim to these files, or its checksums would make them seem edited.
        """
        with self._ledger_lock, (self.folder / LEDGER).open("a") as ledger:
            for earlier in {self._made_by[name] for name in files if name in self._made_by}:
                claimed = self._done.pop(earlier, {})
                if left := {name: crc for name, crc in claimed.items() if name not in files}:
                    self._done[earlier] = left
            self._made_by.update(dict.fromkeys(files, key))
            self._done[key] = files
            ledger.write(f"\n{json.dumps([key, files])}")

    @property
    def fingerprint(self) -> str:
        """A hash of all the files that have been staged so far."""
        return digest(sorted(item for files in self._done.values() for item in files.items()))

    def forget(self, *kinds: str) -> None:
        """Takes back the work whose keys start with one of these words."""
        self._done = {key: files for key, files in self._done.items() if key.split(" ")[0] not in kinds}

    def forget_unrecorded(self) -> None:
        """Removes what an interrupted run left and this one did not reuse."""
        kept = {name for files in self._done.values() for name in files} | {LEDGER}
        for name in file_names(self.folder) - kept:
            (self.folder / name).unlink()
        for folder in self.folder.glob("*/"):
            with suppress(OSError):
                folder.rmdir()

    def seal(self) -> None:
        """Completes the folder: all that could fail for want of space happens here."""
        sums = {name: crc for files in self._done.values() for name, crc in files.items()}
        self.write(CHECKSUMS, {CHECKSUMS: checksums_text(sums).encode()})
        self.forget_unrecorded()
        ours = {name for files in self._sources[self._target].values() for name in files}
        if CONVERTED in self._sources[self._target]:
            ours.add(POSE_ERRORS)  # which `convert` once copied along like any other file
        check_unedited(self._target)  # a build can take long
        additions, staged = file_names(self._target) - ours, file_names(self.folder)
        for name in sorted(additions & staged):
            if not name.startswith(".") and checksum(self._target / name) != checksum(self.folder / name):
                raise InputError(
                    f"{self._target / name} was not written by `build`, and is kept. Move it away first."
                )
        for name in additions - staged:
            link_or_copy(self._target / name, self._vacated(name))  # somebody's own additions
        write_ledger(self.folder, self._done)

    def publish(self) -> None:
        """Puts the sealed folder in the sequence's place."""
        self._target.parent.mkdir(exist_ok=True)
        if not _exchange(self.folder, self._target):
            if self._target.exists():
                self._target.rename(self._retired)
            self.folder.rename(self._target)

    def close(self, *, keep_for_resuming: bool) -> None:
        tidy = self._lock.is_locked and not keep_for_resuming
        try:
            if tidy:
                self._settle_retired()
                shutil.rmtree(self._work, ignore_errors=True)
        finally:
            self._lock.release()
        if tidy and self._made_root and not any(self._root.glob("[!.]*")):
            self._remove_unused_root()

    def _remove_unused_root(self) -> None:
        """Anything but our own locks shows that another writer has started here."""
        locks = {Path(lock.lock_file) for lock in (self._lock, dataset_lock(self._root))}
        with suppress(OSError):
            if set(self._work.parent.iterdir()) <= locks:
                for path in locks:
                    path.unlink(missing_ok=True)
                self._work.parent.rmdir()
                self._root.rmdir()

    def _settle_retired(self) -> None:
        restore_retired(self._root)
        shutil.rmtree(self._retired, ignore_errors=True)

    def _vacated(self, name: str) -> Path:
        """A staged file may be a hard link into the published sequence, so it is never written over."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path


def link_or_copy(source: Path, target: Path) -> None:
    """Gives a file a second name, in a staged folder. Makes that name's parents."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # exFAT and some network shares have no hard links
        shutil.copyfile(source, target)


def _exchange(a: Path, b: Path) -> bool:
    """Swaps two folders in one step, where Linux and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    current_folder, exchange = -100, 2
    return bool(rename and rename(current_folder, bytes(a), current_folder, bytes(b), exchange) == 0)
