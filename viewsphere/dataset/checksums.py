"""checksums.sfv: each file's CRC-32, in the Simple File Verification format that `cksfv` and `rhash` read.

Each sequence has its own, made from the sums that were taken as its files were written. The one at the top of
the dataset lists those, and the files that all sequences share.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from viewsphere.dataset.formats.layout import CHECKSUMS
from viewsphere.dataset.writing.ledger import checksum
from viewsphere.errors import InputError
from viewsphere.io.documents import read_text
from viewsphere.parallel import parallel_map

_HEADER = "; viewsphere checksums, format 1. `viewsphere check` verifies them.\n"
_LINE = re.compile(r"([^\0]{1,255}?) +([0-9A-Fa-f]{8}) *")


def checksums_text(sums: Mapping[str, int]) -> str:
    """Lists the sums by relative name. Hidden files are left out, since copying often drops them."""
    names = (name for name in sorted(sums) if name != CHECKSUMS and name.isprintable() and name[0] != ".")
    return _HEADER + "".join(f"{name} {sums[name]:08X}\n" for name in names)


def read_checksums(folder: Path) -> dict[str, int]:
    """Reads the folder's sums by relative name. Raises InputError if the file is there and is corrupt."""
    path, sums = folder / CHECKSUMS, {}
    for number, line in enumerate(read_text(path).splitlines() if path.is_file() else (), start=1):
        if not line.strip() or line.startswith(";"):
            continue
        match = _LINE.fullmatch(line)
        if not match or Path(match[1]).is_absolute() or ".." in Path(match[1]).parts:
            raise InputError(f"{path}: line {number} is not a file of this folder and its CRC-32. Remove it.")
        sums[match[1]] = int(match[2], 16)
    return sums


def mismatches(folder: Path, sums: Mapping[str, int]) -> tuple[list[str], list[str]]:
    """Reads the listed files. Returns the names of those that have changed, and of those that are missing."""
    found = dict(zip(sums, parallel_map(lambda name: checksum(folder / name), sums), strict=True))
    changed = [name for name, crc in found.items() if crc not in (-1, sums[name])]
    return changed, [name for name, crc in found.items() if crc == -1]


def changed_images_message(folder: Path, names: list[str]) -> str:
    """Says that these images of a sequence no longer match their sums."""
    more = f", like {len(names) - 1} more of the sequence's images" * (len(names) > 1)
    return f"{folder / names[0]}: the image differs from its checksum{more}."
