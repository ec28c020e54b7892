"""Finding files, and writing them so that they appear whole or not at all."""

import errno
import glob
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from viewsphere.errors import InputError

DISK_FULL = errno.ENOSPC, errno.EDQUOT


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sorts 2.png before 10.png."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The visible files with one of these lower-case suffixes, in natural order."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder.")
    with os.scandir(folder) as entries:
        visible = [folder / e.name for e in entries if not e.name.startswith(".") and not e.is_dir()]
    return sorted((path for path in visible if path.suffix.lower() in suffixes), key=natural_key)


def subfolder(root: Path, names: Sequence[str]) -> Path | None:
    """The first folder in `root` with one of these lower-case names, in any case."""
    folders = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_dir()}
    return next((folders[name] for name in names if name in folders), None)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: larger than the limit of {limit >> 20} MB for such a file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{str(path)!r} cannot be a file's name.") from error


def copy_file(source: Path, target: Path) -> Path:
    """Copies a file's bytes and returns `target`, which belongs in a staged folder. Makes its parents."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        return shutil.copyfile(source, target)
    except OSError as error:
        if error.errno in DISK_FULL:  # copyfile blames the source
            raise OSError(error.errno, error.strerror) from error
        raise


def digest(*parts: object) -> str:
    """A short fingerprint of bytes, arrays and plain values, to tell whether derived work is out of date."""
    state = hashlib.sha256()
    for part in parts:
        raw = part.tobytes() if hasattr(part, "tobytes") else part
        state.update(raw if isinstance(raw, bytes) else repr(raw).encode())
        state.update(b"\0")
    return state.hexdigest()[:24]


def _hidden_sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.parent / (f".{path.stem[:40]}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")


def describe_failure(error: OSError) -> str:
    """One sentence for the user, with the path where the error has one."""
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    return cause + " Make room on that disk, and run the command again." * (error.errno in DISK_FULL)


@contextmanager
def naming_failures(path: Path, scratch: Path | None = None) -> Iterator[None]:
    """Puts `path` into an OSError that names no file, as a full disk's does, or only the scratch copy."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL and error.filename2:  # a copy names its source first
            error.filename, error.filename2 = error.filename2, None
        if error.strerror and not isinstance(error.filename, str | Path):
            error.filename = str(path)
        elif error.strerror and scratch and Path(error.filename).is_relative_to(scratch):
            error.filename = str(path / Path(error.filename).relative_to(scratch))
        raise


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which becomes `path` if the block succeeds."""
    scratch = _hidden_sibling(path)
    try:
        with naming_failures(path, scratch):
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """`durable` also survives a power cut, for what cannot be computed again."""
    with staged_file(path) as scratch, scratch.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    if durable and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder, which becomes `path` if the block succeeds. `path` must be new or empty."""
    from filelock import FileLock, Timeout  # slow to import

    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose a new folder, or remove this one.")
    path = path.resolve()
    # What a killed run left can be as large as a dataset. A living run holds its lock.
    for left in list(path.parent.glob(f".*.partial*/staged/{glob.escape(path.name)}")):
        with suppress(Timeout, OSError), FileLock(left.parents[1] / "lock", timeout=0):
            shutil.rmtree(left.parents[1], ignore_errors=True)
    holder = _hidden_sibling(path)
    scratch = holder / "staged" / path.name
    with naming_failures(path, holder):
        holder.mkdir()
    try:
        with naming_failures(path, scratch), FileLock(holder / "lock"):
            scratch.mkdir(parents=True)
            yield scratch
            scratch.replace(path)
    finally:
        shutil.rmtree(holder, ignore_errors=True)
