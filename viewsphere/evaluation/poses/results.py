"""BOP results files: scene_id,im_id,obj_id,score,R,t,time."""

import csv
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import is_rotation, rigid
from viewsphere.io.documents import read_text
from viewsphere.io.outputs import CSV, Output

_COUNTS = {"scene_id": 1, "im_id": 1, "obj_id": 1, "score": 1, "r": 9, "t": 3, "time": 1}
_HEADER = "scene_id,im_id,obj_id,score,R,t,time"
_LARGEST_MM = 1e9


@dataclass(frozen=True, eq=False)
class Estimate:
    """One estimated object pose, which is one row of a BOP results file."""

    scene_id: int
    """The number of the scene."""
    im_id: int
    """The number of the image in that scene."""
    obj_id: int
    """The id of the object."""
    score: float
    """The method's confidence. Estimates with higher scores are matched first."""
    T_camera_model: Array
    """The 4×4 transform from the model's frame to the camera's, in millimetres."""
    seconds: float = -1.0
    """The time that the method took for the whole image, or -1 if it is unknown."""
    line: int = 0
    """The number of the line from which it was read, or 0 if it comes from no file."""


def read_results(path: Path | str) -> list[Estimate]:
    """Reads a BOP results file, also as a spreadsheet saves it: with quotes, semicolons or decimal commas.

    Args:
        path: A CSV file with the columns scene_id, im_id, obj_id, score, R, t in millimetres, and time.

    Returns:
        The estimates in the file's order.

    Raises:
        InputError: If the file is missing or empty, or a row is malformed. The message names the line.
    """
    path = Path(path)
    columns, estimates = None, []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            cells = _cells(line)
            if not cells or cells[0].lower().startswith("sep="):
                continue
            if columns is None and "scene_id" in (names := [cell.lower() for cell in cells]):
                columns = _checked_header(names)
            else:
                estimates.append(_estimate(columns or list(_COUNTS), cells, number))
                columns = columns or list(_COUNTS)
        except (ValueError, csv.Error) as error:
            hint = "" if columns else f" The file should start with {_HEADER}."
            raise InputError(f"{path}, line {number}: {error}.{hint}") from error
    if columns is None:
        raise InputError(f"{path}: the file is empty. Expected the header {_HEADER} and a row per estimate.")
    return estimates


def _cells(line: str) -> list[str]:
    delimiter = next((mark for mark in ";\t" if line.count(mark) >= 5), ",")
    cells = [cell.strip().lstrip("'") for cell in next(csv.reader([line], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    if len(cells) == 1 and cells[0] != line and cells[0].count(",") >= 5:
        return _cells(cells[0])  # the spreadsheet had taken the whole row for one cell
    return cells


def _checked_header(names: list[str]) -> list[str]:
    for name in _COUNTS:
        if names.count(name) != 1 and (name in names or name != "time"):
            raise ValueError(f"the header needs one column '{name}', as in {_HEADER}")
    return names


def _estimate(columns: list[str], cells: list[str], line: int) -> Estimate:
    needed = max(index for index, name in enumerate(columns) if name in _COUNTS) + 1
    if not needed <= len(cells) <= len(columns):
        raise ValueError(f"{len(cells)} cells, where {len(columns)} are expected")
    row = {name: _numbers(name, cell) for name, cell in zip(columns, cells, strict=False) if name in _COUNTS}
    for name in ("scene_id", "im_id", "obj_id"):
        if not (row[name][0].is_integer() and 0 <= row[name][0] < 1e9):
            raise ValueError(f"{name} must be a whole number, not {row[name][0]:g}")
    if not is_rotation(row["r"]):
        raise ValueError("R is not a rotation matrix")
    if max(map(abs, row["t"])) > _LARGEST_MM:
        raise ValueError("t is too large to be millimetres")
    scene_id, im_id, obj_id = (int(row[name][0]) for name in ("scene_id", "im_id", "obj_id"))
    pose = rigid(row["r"], row["t"])
    return Estimate(scene_id, im_id, obj_id, row["score"][0], pose, row.get("time", [-1.0])[0], line)


def _numbers(name: str, cell: str) -> list[float]:
    shown = "R" if name == "r" else name
    try:
        numbers = [float(word) for word in re.sub(r"(?<=\d),(?=\d)", ".", cell.replace("−", "-")).split()]
    except ValueError:
        raise ValueError(f"{shown} holds something that is not a number: {cell[:40]!r}") from None
    if len(numbers) != _COUNTS[name]:
        raise ValueError(f"{shown} has {len(numbers)} numbers, not {_COUNTS[name]}")
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{shown} is not finite")
    return numbers


def results_output(path: Path | str, command: str) -> Output:
    # A file without rows has no room for a seal, and nothing to lose.
    return Output(Path(path), command, CSV, lambda content: content.strip() == _HEADER.encode())


def write_results(path: Path | str, estimates: Iterable[Estimate]) -> None:
    """Writes a BOP results file, whole or not at all.

    Args:
        path: The CSV file.
        estimates: Its rows.

    Raises:
        InputError: If that would replace a file that this function did not write, or one edited since.
    """
    results_output(path, "write_results").write(encode_results(estimates))


def encode_results(estimates: Iterable[Estimate]) -> str:
    lines = [_HEADER]
    for e in estimates:
        R = " ".join(f"{x:.10g}" for x in e.T_camera_model[:3, :3].flat)
        t = " ".join(f"{x:.9f}" for x in e.T_camera_model[:3, 3])  # the seal continues the last decimals
        lines.append(f"{e.scene_id},{e.im_id},{e.obj_id},{e.score:.10g},{R},{t},{e.seconds:.6g}")
    return "\n".join(lines) + "\n"
