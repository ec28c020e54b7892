"""The numbers of a file of poses as one table, from text, a JSON list or NumPy's array."""

import io
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.documents import read_json, read_text
from viewsphere.io.files import read_bytes

MAX_POSES = 2_000_000
"""A tracker at 1 kHz writes so many in half an hour."""
_TUM_COLUMNS = ("time|timestamp|stamp|t", "[tp]?_?x", "[tp]?_?y", "[tp]?_?z", "q_?x", "q_?y", "q_?z", "q_?w")
"""What a heading may call each column of a TUM line."""
_FEWEST_NUMBERS = 4
"""A line with fewer numbers, before the first row, is a title or a heading."""
_OPEN3D_WIDTHS = [3, 4, 4, 4, 4]
"""Open3D's log puts a line of three counts before each matrix."""


def read_table(path: Path) -> Array:
    """A row for each line or each entry. Raises InputError unless all rows are numbers, and equally many."""
    return _array(path) if path.suffix.lower() in (".json", ".npy") else _text_table(path)


def _array(path: Path) -> Array:
    try:
        if path.suffix.lower() == ".json":
            values = np.array(read_json(path), float)
        else:
            values = np.load(io.BytesIO(read_bytes(path, limits.MAX_TEXT_BYTES)), allow_pickle=False).astype(
                float
            )
        return values.reshape(len(values), -1) if values.ndim > 1 else values[None]
    except Exception as error:  # NumPy's parser of headers raises nearly anything
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: not an array of poses: {str(error)[:100]}.") from error


def _text_table(path: Path) -> Array:
    rows: dict[int, list[float]] = {}
    heading: list[str] = []
    columns: list[int] = []
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        words = _words(line.partition("#")[0])
        if not rows and (named := _tum_columns(words)):
            heading, columns = words, named
        if columns and words:
            if len(words) != len(heading):
                raise InputError(f"{path}, line {number}: {len(words)} cells under {len(heading)} headings.")
            words = [words[column] for column in columns]
        values = _numbers_among(words)
        if len(values) < len(words) and (rows or len(values) >= _FEWEST_NUMBERS):
            raise InputError(f"{path}, line {number}: expected numbers, not {line.strip()[:80]!r}.")
        if words and len(values) == len(words):
            rows[number] = values
        if len(rows) > len(_OPEN3D_WIDTHS) * MAX_POSES:
            raise InputError(f"{path}: more than the limit of {MAX_POSES:,} poses.")
    if [len(row) for row in rows.values()] == _OPEN3D_WIDTHS * (len(rows) // len(_OPEN3D_WIDTHS)):
        rows = {number: row for number, row in rows.items() if len(row) == 4}
    width = len(next(iter(rows.values()), ()))
    for number, row in rows.items():
        if len(row) != width:
            raise InputError(f"{path}, line {number}: {len(row)} numbers, where the first row has {width}.")
    return np.array(list(rows.values()))


def _words(line: str) -> list[str]:
    """Where semicolons part the cells, a comma is a decimal point."""
    return re.findall(r"[^\s,;\[\]\"']+", line.replace(",", ".") if ";" in line else line)


def _numbers_among(words: list[str]) -> list[float]:
    values = []
    for word in words:
        with suppress(ValueError):
            values.append(float(word))
    return values


def _tum_columns(names: list[str]) -> list[int]:
    """Where a heading has the columns of a TUM line, of which the time may lack. Else an empty list."""
    found = [
        next((index for index, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)), -1)
        for pattern in _TUM_COLUMNS
    ]
    return [index for index in found if index >= 0] if min(found[1:]) >= 0 else []
