"""A marker field: square markers placed in 3D, and its ARToolKit `.cfg` file."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.board_files import read_board, states_a_board
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, Family, marker_family
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import apply, is_rotation, nearest_rotation, rigid
from viewsphere.io.documents import read_text
from viewsphere.io.files import digest

UNIT_CORNERS = np.array([[-0.5, 0.5, 0], [0.5, 0.5, 0], [0.5, -0.5, 0], [-0.5, -0.5, 0]])
"""Clockwise from the top left. A marker's frame has x right, y up and z out of the print."""
_FORMAT_VERSION = 1
_NUMBERS_PER_MARKER = 16
"""An id, a width, a centre and a 3×4 matrix."""
_LEAST_MM, _MAX_MM = 1, 1e6
"""A smaller marker is one stated in metres, and no field is a kilometre wide."""
_ROTATION_TOLERANCE = 0.03
"""A rotation matrix that was rounded to two decimals still passes."""


@dataclass(frozen=True, eq=False)
class MarkerField:
    """Markers of one family, each with its id, its size and its pose in the world."""

    family: Family
    ids: Array
    sizes: Array
    """Millimetres across each marker's black square."""
    T_world_marker: Array
    """(n, 4, 4); the origin of each is the marker's centre."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def corners(self) -> Array:
        """Each marker's corners in the world, as (n, 4, 3) millimetres in the order of `UNIT_CORNERS`."""
        return apply(self.T_world_marker, UNIT_CORNERS * self.sizes[:, None, None])

    @cached_property
    def index_of(self) -> dict[int, int]:
        """Each marker's index in the arrays, by its id."""
        return {marker_id: index for index, marker_id in enumerate(self.ids.tolist())}

    def subset(self, keep: Array) -> "MarkerField":
        """Returns the field of the markers that this mask or these indices select."""
        return MarkerField(self.family, self.ids[keep], self.sizes[keep], self.T_world_marker[keep])


def encode_field(field: MarkerField) -> str:
    """The `.cfg` text. The family goes in a comment, since the format has no place for it."""
    lines = [
        f"# viewsphere field, format {_FORMAT_VERSION}",
        f"# family: {field.family.name}",
        str(len(field)),
    ]
    for marker_id, size, T in zip(field.ids, field.sizes, field.T_world_marker, strict=True):
        lines += ["", str(marker_id), f"{size:.6f}", "0.0 0.0"]
        lines += [" ".join(f"{round(value, 9) + 0.0:.9f}" for value in row) for row in T[:3]]
    return "\n".join(lines) + "\n"


def stated_family(text: str) -> str | None:
    """The family that a `.cfg` text names in its comment, if any."""
    match = re.search(r"^[ \t]*#[ \t]*family:[^\S\n]*(\S+)", text, re.MULTILINE | re.IGNORECASE)
    return match[1] if match else None


def _numbers(text: str, path: Path) -> Iterator[float]:
    for line_number, line in enumerate(io.StringIO(text), 1):
        for word in line.partition("#")[0].split():
            try:
                value = float(word)
            except ValueError:
                value = np.nan
            if not abs(value) < _MAX_MM:
                raise InputError(f"{path}, line {line_number}: {word[:40]!r} is not a usable number.")
            yield value


def parse_field(text: str, path: Path, family: str | None = None) -> MarkerField:
    """Parses the text of a `.cfg` file, as `read_field` does. `path` is for messages."""
    version = re.search(r"^# viewsphere field, format (\d{1,9})", text, re.MULTILINE)
    if version and int(version[1]) > _FORMAT_VERSION:
        raise InputError(f"{path}: format version {version[1]} is newer than this viewsphere. Upgrade it.")
    try:
        codes = marker_family(family or stated_family(text) or DEFAULT_FAMILY)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    numbers = _numbers(text, path)
    count = next(numbers, 0)
    if not 1 <= count <= limits.MAX_MARKERS or count % 1:
        raise InputError(f"{path}: the file must start with a marker count from 1 to {limits.MAX_MARKERS}.")
    values = list(islice(numbers, 2 * limits.MAX_MARKERS * _NUMBERS_PER_MARKER))
    if len(values) != count * _NUMBERS_PER_MARKER:
        raise InputError(
            f"{path}: {count:.0f} markers are announced but {len(values) / _NUMBERS_PER_MARKER:.4g} follow."
            " Each needs an id, a width, a centre and a 3×4 matrix."
        )
    rows = np.reshape(values, (-1, _NUMBERS_PER_MARKER))
    transforms, seen = [], set()
    for marker_id, size, x, y, *entries in rows.tolist():
        matrix, name = np.reshape(entries, (3, 4)), f"{path}: marker {marker_id:g}"
        if marker_id % 1 or not 0 <= marker_id < len(codes.codes):
            raise InputError(f"{name} is not in family {codes.name} (ids 0 to {len(codes.codes) - 1}).")
        if marker_id in seen:
            raise InputError(f"{name} is listed twice. Each marker of a field needs its own id.")
        if size < _LEAST_MM:
            raise InputError(f"{name} is {size:g} wide. Give widths and positions in millimetres.")
        if not is_rotation(matrix[:, :3], tolerance=_ROTATION_TOLERANCE):
            raise InputError(f"{name} has a matrix that is not a rotation.")
        seen.add(marker_id)
        transforms.append(rigid(nearest_rotation(matrix[:, :3]), matrix @ [x, y, 0, 1]))
    return MarkerField(codes, rows[:, 0].astype(int), rows[:, 1].copy(), np.array(transforms))


def read_field(path: Path | str, family: str | None = None) -> MarkerField:
    """Reads an ARToolKit multi-marker `.cfg` file, or a board's file. Their lengths are millimetres.

    Args:
        path: A `.cfg` file, or the YAML of a ChArUco board, a grid board or Kalibr's AprilGrid.
        family: The markers' family. By default it is the one that the file's comment names, else "bch".
            A board's file always names its own.

    Returns:
        The markers with their ids, sizes and poses in the world.

    Raises:
        InputError: If the file is malformed or of a newer format, or if an id is repeated or not in the
            family.
    """
    if not states_a_board(text := read_text(Path(path))):
        return parse_field(text, Path(path), family)
    field = board_field(read_board(path), path)
    if family and marker_family(family).name != field.family.name:
        raise InputError(f"{path} is a board of {field.family.name} markers, not {family}. Give no family.")
    return field


def board_field(board: Board, source: Path | str = "The board") -> MarkerField:
    """A board's markers as a field. The world's origin is the board's centre, with x right and y up."""
    if not board.dictionary:
        raise InputError(f"{source}: a checkerboard has no markers, so it cannot be a field.")
    if board.marker_size < _LEAST_MM:
        raise InputError(
            f"{source}: its markers are {board.marker_size:g} wide. Give lengths in millimetres."
        )
    T_world_marker = np.tile(np.eye(4), (len(board.marker_ids), 1, 1))
    T_world_marker[:, :2, 3] = (board.marker_centres - board.extent.mean(0)) * [1, -1]
    sizes = np.full(len(T_world_marker), float(board.marker_size))
    return MarkerField(board.family, board.marker_ids, sizes, T_world_marker)


def scaled(field: MarkerField, factor: float) -> MarkerField:
    """The field as if it were printed larger by this factor."""
    T = field.T_world_marker.copy()
    T[:, :3, 3] *= factor
    return replace(field, sizes=field.sizes * factor, T_world_marker=T)


def drawing_digest(drawing: MarkerField | None) -> str | None:
    """A digest of the family, the ids and the corners to 0.01 mm. None stands for loose markers."""
    if drawing is None:
        return None
    return digest(
        drawing.family.name, drawing.ids.tolist(), np.rint(drawing.corners * 100).astype(int).tolist()
    )
