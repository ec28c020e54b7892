"""The folder that the console was given: what it holds, and the refusal of everything outside it."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from viewsphere.acquisition.sources.registry import (
    BAG_SUFFIXES,
    COLOUR_FOLDERS,
    VIDEO_SUFFIXES,
    looks_like_source,
)
from viewsphere.dataset.formats.layout import find_layout
from viewsphere.errors import InputError
from viewsphere.io.cad import STEP_SUFFIXES
from viewsphere.io.files import digest, natural_key
from viewsphere.io.mesh_files import MESH_SUFFIXES

SEARCH_DEPTH, SEARCHED_FOLDERS = 3, 2000
_KINDS = ("rigs", "recordings", "datasets", "models", "plans", "poses", "sources", "files")
_RIG_NAME = re.compile(r"rig(?![a-z]).*\.ya?ml")
_SMALL_FILES = (".yaml", ".yml", ".json", ".xml", ".cfg", ".txt", ".csv", ".log", ".npy", ".npz")
"""What may be a camera file, a field or a trajectory."""
_LISTED_FILES = 200
_FRAME_FOLDERS = (*COLOUR_FOLDERS, "depth")


class OutsideError(InputError):
    """A path, or a link on the way to it, leaves the console's folder."""


def stamp(*files: Path) -> str:
    """Changes when one of the files does."""
    states = []
    for file in files:
        with suppress(OSError):
            state = file.stat()
            states.append((file, state.st_ino, state.st_size, state.st_mtime_ns))
    return digest(states)[:12]


class Folder:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        self.root = path.resolve() if path.is_dir() else path.absolute().parent.resolve()
        self._rig = None if path.is_dir() else path.name

    def inside(self, name: Path | str) -> Path:
        """The real path of what the page, or a file, names."""
        if "\0" not in str(name) and (path := Path(os.path.realpath(self.root / name))).is_relative_to(
            self.root
        ):
            return path
        raise OutsideError(
            f"{name} lies outside the console's folder. Start `viewsphere ui` in a folder that holds it."
        )

    def sealed(self, name: Path | str) -> Path:
        """As `inside`, for a folder whose files the library will pick: no link in it may lead out."""
        top = self.inside(name)
        todo, seen = [top], {top}
        while todo:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(todo.pop()) as entries:
                for entry in entries:
                    if entry.is_symlink() or entry.is_dir():
                        path = self.inside(entry.path)
                        if path not in seen and path.is_dir():
                            seen.add(path)
                            todo.append(path)
        return top

    def output(self, name: str, kind: str) -> Path:
        """As `sealed`, for a recording or a dataset that is to be written."""
        if self.inside(name) == self.root:
            raise InputError(f"Give the {kind} a name of its own.")
        return self.sealed(name)

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def contents(self) -> dict[str, list[str]]:
        """Names by kind. Recordings and datasets are not searched further, nor are hidden folders."""
        found: dict[str, list[str]] = {kind: [] for kind in _KINDS}
        found["rigs"] += [self._rig] if self._rig else []
        todo = deque([(self.root, 0)])
        for _ in range(SEARCHED_FOLDERS):
            if not todo:
                break
            folder, depth = todo.popleft()
            with suppress(OSError):
                paths = sorted(self._visible(folder), key=natural_key)
                things = list(_things(folder, paths))
                for kind, path in things:
                    if self.name(path) not in found[kind] and (
                        kind != "files" or len(found[kind]) < _LISTED_FILES
                    ):
                        found[kind].append(self.name(path))
                if depth < SEARCH_DEPTH and not {kind for kind, _ in things} & {"recordings", "datasets"}:
                    frames = _FRAME_FOLDERS if ("sources", folder) in things else ()
                    todo.extend((p, depth + 1) for p in paths if p.name.lower() not in frames and p.is_dir())
        return found

    def _visible(self, folder: Path) -> Iterator[Path]:
        for path in folder.iterdir():
            with suppress(OutsideError):
                if not path.name.startswith(".") and (not path.is_symlink() or self.inside(path)):
                    yield path


def _things(folder: Path, paths: list[Path]) -> Iterator[tuple[str, Path]]:
    names = {path.name for path in paths}
    if "recording.json" in names:
        yield "recordings", folder
    elif any(name.startswith(("train", "val", "test")) for name in names) and _is_dataset(folder):
        yield "datasets", folder
        yield from (("models", path) for path in paths if path.name.startswith("models") and path.is_dir())
    else:
        with suppress(InputError, OSError):
            if looks_like_source(folder):
                yield "sources", folder
        if any(path.suffix.lower() in MESH_SUFFIXES + STEP_SUFFIXES for path in paths):
            yield "models", folder
        yield from (
            ("rigs", path) for path in sorted(paths, key=_plain_first) if _RIG_NAME.fullmatch(path.name)
        )
        for path in paths:
            if path.suffix.lower() in _SMALL_FILES:
                yield "files", path
            elif path.suffix.lower() in (*VIDEO_SUFFIXES, *BAG_SUFFIXES):
                yield "sources", path
            if path.suffix.lower() in (".yaml", ".yml", ".json"):
                place = f"{folder.name}/{path.stem}".lower()
                yield from ((kind, path) for kind in ("plans", "poses") if kind[:-1] in place)


def _plain_first(path: Path) -> bool:
    return path.stem != "rig"


def _is_dataset(folder: Path) -> bool:
    try:
        return find_layout(folder) is not None
    except InputError:  # a faulty one, which says so when it is opened
        return True
