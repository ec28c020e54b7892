"""The checksums of the files that we wrote into a sequence, which tell them from the user's."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from isal.isal_zlib import crc32

from viewsphere.errors import InputError
from viewsphere.io.files import write_file
from viewsphere.io.images import IMAGE_SUFFIXES, read_rgb, read_values

LEDGER = ".fingerprints.jsonl"
"""Each sequence that we wrote has this file: a header, then [key, {file: CRC-32}] for each piece of work."""
_LEDGER_VERSION = 1
CONVERTED = "converted"
"""The key of all that `convert` wrote."""


def is_as_written(folder: Path, name: str) -> bool:
    """Whether we wrote this file of the sequence, and nobody has changed it."""
    return any(
        name in files and files[name] == checksum(folder / name) for files in read_ledger(folder).values()
    )


def check_unedited(folder: Path, *, images: bool = False) -> set[str]:
    """Raises InputError for a file that was changed after we wrote it, and gives the intact ones.

    Without `images`, only tables are read. An image that no longer decodes is damaged, not edited.
    """
    intact = set()
    for files in read_ledger(folder).values():
        for name, written in files.items():
            path = folder / name
            if (is_image := path.suffix in IMAGE_SUFFIXES) and not images:
                continue
            if (present := checksum(path)) == written:
                intact.add(name)
            elif present >= 0 and not name.startswith(".") and (not is_image or _decodes(path)):
                raise InputError(
                    f"{path} was changed after `build` wrote it, and is kept. Move it away first. Poses are"
                    " corrected for good in the recording, with `viewsphere edit`."
                )
    return intact


def _decodes(image: Path) -> bool:
    for read in (read_rgb, read_values):
        with suppress(InputError):
            return read(image).size > 0
    return False


def claim(folder: Path, files: dict[str, int]) -> None:
    """Marks a sequence as ours, so that a later build may replace it, and these files with it."""
    write_ledger(folder, {CONVERTED: files})


def checksums(folder: Path, paths: Iterable[Path]) -> dict[str, int]:
    """The CRC-32 of each file, by its name relative to `folder`."""
    start = len(folder.parts)
    return {"/".join(path.parts[start:]): checksum(path) for path in paths}


def write_ledger(folder: Path, done: dict[str, dict[str, int]]) -> None:
    lines = [{"format_version": _LEDGER_VERSION}, *sorted(done.items())]
    write_file(folder / LEDGER, "".join(f"{json.dumps(line)}\n" for line in lines))


def file_names(folder: Path) -> set[str]:
    found: set[str] = set()
    for parent, _, names in os.walk(folder):
        prefix = f"{Path(parent).relative_to(folder).as_posix()}/".removeprefix("./")
        found.update(prefix + name for name in names)
    return found


def read_ledger(folder: Path) -> dict[str, dict[str, int]]:
    """Reads each piece of work's checksums by its key.

    A line that a kill cut short, or that a later version wrote, is skipped, and only costs the work again.
    """
    ledger = {}
    path = folder / LEDGER
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            key, files = json.loads(line)
            if all(not Path(name).is_absolute() and ".." not in Path(name).parts for name in files):
                ledger[key] = dict(files.items())
    return ledger


def checksum(path: Path) -> int:
    """The file's CRC-32, or -1 if there is no file. It reads in blocks, since tables can be large."""
    if not path.is_file():
        return -1
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = crc32(block, crc)
    return crc
