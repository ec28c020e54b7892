"""The one rule for a file that the user names: it replaces only what the same command wrote earlier.

Each output carries a seal inside itself, where its format allows a comment. The seal names the command and
holds a checksum of the rest of the file. So it needs no side file, it survives copying, and it tells a
file that was edited from one that can simply be made again.
"""

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from viewsphere.errors import InputError
from viewsphere.io.files import staged_file, write_file

_JSON_KEY = "written_by"
_DIGITS = 16
_SEAL = re.compile(rb"viewsphere (?P<command>[a-z_ ]{1,40}), checksum (?P<checksum>\d{%d})" % _DIGITS)
_LARGEST_OUTPUT = 2 << 30
"""A file of more bytes is none of ours, and is not read to find that out."""
_PNG_END_BYTES = 12


@dataclass(frozen=True)
class Format:
    """Where a file format has room for the seal."""

    position: Callable[[bytes], int | None]
    """The offset in the unsealed content, or None if that has no room."""
    wrap: Callable[[bytes], bytes]
    """Makes the seal's text into what readers of the format pass over."""
    displaced: bytes = b""
    """What stands at that offset in the unsealed content, and gives way."""
    pattern: re.Pattern[bytes] = _SEAL
    """Finds the seal's text in a file."""


def _png_text_chunk(seal: bytes) -> bytes:
    body = b"tEXtSoftware\0" + seal
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


HTML = Format(len, lambda seal: b"\n<!-- %s -->\n" % seal)
TEXT = Format(len, lambda seal: b"# %s\n" % seal)
"""YAML, field files and whatever else ends in a newline and takes comments after a `#`."""
JSON = Format(lambda _: 1, lambda seal: b'\n "%s": "%s",' % (_JSON_KEY.encode(), seal))
"""An object with at least one key. Its reader calls `without_seal`."""
PLY = Format(lambda data: data.index(b"\nelement") + 1, lambda seal: b"comment %s\n" % seal)
PCD = Format(lambda _: 0, TEXT.wrap)
PDF = Format(lambda data: data.rindex(b"startxref"), lambda seal: b"%% %s\n" % seal)
PNG = Format(lambda data: len(data) - _PNG_END_BYTES, _png_text_chunk)
ZIP = Format(lambda data: len(data) - 2, lambda seal: struct.pack("<H", len(seal)) + seal, b"\0\0")
"""The archive's comment, whose length is the last field of an archive without one."""
UNSEALED = Format(lambda _: None, bytes)
"""For a file that is replaced only where `Output.expendable` says so."""
CSV = Format(
    lambda data: data.rindex(b",") if data.count(b"\n") > 1 else None,
    lambda seal: b"0" * _DIGITS + seal[-_DIGITS:],
    pattern=re.compile(rb"(?P<checksum>\d{%d})(?=,[^,]*\Z)" % _DIGITS),
)
"""A table takes no comments, so the checksum alone becomes further decimals of the last cell but one.

That cell must end in a number with a decimal point and no exponent. Zeros put the checksum beyond what a
double holds, so readers get the same number. A table with only its header stays unsealed.
"""


@dataclass(frozen=True)
class Output:
    """A file that a command is to write. Call `check` before the work, and `write` after it.

    Attributes:
        path: Where the user wants it.
        command: The command or function that writes it, in lower case, as "calibrate rig".
        format: One of this module's formats.
        expendable: Says of the content of a file without a valid seal whether it may be replaced even so.
    """

    path: Path
    command: str
    format: Format
    expendable: Callable[[bytes], bool] = lambda _: False

    def check(self) -> None:
        """Raises InputError, which names the file, if it cannot be written or something would be lost."""
        if obstacle := self._obstacle():
            raise InputError(f"{self.path} {obstacle}")

    def write(self, content: bytes | str) -> None:
        """Checks again, and writes the sealed file whole or not at all."""
        write_together({self: content})

    def sealed(self, content: bytes | str) -> bytes:
        """The content as it is written."""
        data = content.encode() if isinstance(content, str) else content
        if (at := self.format.position(data)) is None:
            return data
        seal = b"viewsphere %s, checksum %s" % (self.command.encode(), self._checksum(data))
        return data[:at] + self.format.wrap(seal) + data[at + len(self.format.displaced) :]

    def _checksum(self, data: bytes) -> bytes:
        state = hashlib.sha256(self.command.encode() + b"\0")
        state.update(data)
        return b"%0*d" % (_DIGITS, int(state.hexdigest(), 16) % 10**_DIGITS)

    def _is_intact(self, data: bytes) -> bool:
        for seal in self.format.pattern.finditer(data):
            before, _, after = data.rpartition(self.format.wrap(seal[0]))
            if self._checksum(before + self.format.displaced + after) == seal["checksum"]:
                return True
        return False

    def _obstacle(self) -> str | None:
        path, remedy = self.path, "Choose another name, or remove it."
        if path.is_dir():
            return "is a folder. Name a file."
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not folder.is_dir():
            return f"cannot be written, because {folder} is not a folder."
        if not os.access(folder, os.W_OK | os.X_OK):
            return f"cannot be written, because {folder} is read-only. Choose another place."
        if not os.path.lexists(path):
            return None
        if path.is_symlink() or not path.is_file():
            return f"is a link or a device, and is kept. {remedy}"
        if path.stat().st_size <= _LARGEST_OUTPUT:
            data = path.read_bytes()
            if not data or self._is_intact(data) or self.expendable(data):
                return None
            if (seal := _SEAL.search(data)) and seal["command"].decode() == self.command:
                return f"was changed after `{self.command}` wrote it, and is kept. {remedy}"
        return f"exists, and is not as `{self.command}` wrote it, so it is kept. {remedy}"


def without_seal(document: Any) -> Any:
    """A parsed JSON output, as it was before it was sealed."""
    return {k: v for k, v in document.items() if k != _JSON_KEY} if isinstance(document, dict) else document


def check_outputs(*outputs: Output | None) -> None:
    """Checks all of a command's outputs, and that no two are one file. None stands for one not asked for."""
    seen = set()
    for output in filter(None, outputs):
        output.check()
        if (place := output.path.resolve()) in seen:
            raise InputError(f"{output.path} is named for two outputs. Give each a name of its own.")
        seen.add(place)


def write_together(contents: Mapping[Output, bytes | str]) -> None:
    """Writes files that belong together. All are checked and on disk before any of them appears."""
    check_outputs(*contents)
    with ExitStack() as staging:
        for output, content in contents.items():
            write_file(staging.enter_context(staged_file(output.path)), output.sealed(content))
