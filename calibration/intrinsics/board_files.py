"""A board as users state it: in a short YAML file, in Kalibr's target file, or as a command's options."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from viewsphere.calibration.intrinsics.board import Board, parse_board, parse_size
from viewsphere.calibration.intrinsics.grid_board import grid_board
from viewsphere.calibration.markers.families import APRILGRID
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, parse_yaml, read_text, validate

_LARGEST_METRES = 2
"""No board has a larger tag or square, so a larger number is not in metres."""


def _plausible_metres(length: float) -> float:
    if not 0 < length <= _LARGEST_METRES:
        raise ValueError(f"{length:g} is not a board's length in metres, which is Kalibr's unit")
    return length


_Metres = Annotated[float, AfterValidator(_plausible_metres)]


class _BoardKind(Schema):
    model_config = ConfigDict(extra="ignore")

    board: Literal["charuco", "grid"] | None = None
    target_type: Literal["aprilgrid", "checkerboard"] | None = None


class _MarkerBoardFile(Schema):
    format_version: Literal[1] = 1
    board: str
    dictionary: str
    marker: float
    first_id: int = 0


class _CharucoFile(_MarkerBoardFile):
    squares: str
    square: float
    legacy: bool = False

    def as_board(self, source: str) -> Board:
        across, down = parse_size(self.squares, "squares", source)
        settings = self.model_dump(exclude={"format_version", "board", "squares"})
        return validate(Board, settings | {"columns": across - 1, "rows": down - 1}, source)


class _GridFile(_MarkerBoardFile):
    markers: str
    gap: float

    def as_board(self, source: str) -> Board:
        size = parse_size(self.markers, "markers", source)
        return grid_board(size, self.marker, self.gap, self.dictionary, self.first_id, source)


class _KalibrAprilGrid(Schema):
    target_type: str
    across: int = Field(alias="tagCols")
    down: int = Field(alias="tagRows")
    metres: _Metres = Field(alias="tagSize")
    gap_in_tags: float = Field(alias="tagSpacing", gt=0, le=1)
    first_id: int = Field(alias="codeOffset", default=0)

    def as_board(self, source: str) -> Board:
        tag, size = 1000 * self.metres, (self.across, self.down)
        return grid_board(size, tag, tag * self.gap_in_tags, APRILGRID, self.first_id, source)


class _KalibrCheckerboard(Schema):
    target_type: str
    columns: int = Field(alias="targetCols")
    rows: int = Field(alias="targetRows")
    metres_across: _Metres = Field(alias="colSpacingMeters")
    metres_down: _Metres = Field(alias="rowSpacingMeters")

    def as_board(self, source: str) -> Board:
        if self.metres_across != self.metres_down:
            raise InputError(f"{source}: rowSpacingMeters and colSpacingMeters differ. Squares are needed.")
        settings = {"columns": self.columns, "rows": self.rows, "square": 1000 * self.metres_across}
        return validate(Board, settings, source)


_FORMS: dict[str | None, type[_CharucoFile | _GridFile | _KalibrAprilGrid | _KalibrCheckerboard]] = {
    "charuco": _CharucoFile, "grid": _GridFile,
    "aprilgrid": _KalibrAprilGrid, "checkerboard": _KalibrCheckerboard,
}  # fmt: skip


def states_a_board(text: str) -> bool:
    """Whether this text has keys, as a board file does and a `.cfg` field does not."""
    return bool(re.search(r'":|:\s', re.sub("#.*", "", text)))


def read_board(path: Path | str) -> Board:
    """Reads a board file, or Kalibr's target file for an AprilGrid or a checkerboard.

    A board file is YAML that starts with `board: charuco` or `board: grid`; docs/marker-field.md lists its
    keys. Raises `InputError` for an unknown or missing key, or for numbers that make no board.
    """
    document = parse_yaml(read_text(Path(path)), Path(path))
    kind = validate(_BoardKind, document, path)
    if not (form := _FORMS.get(kind.board or kind.target_type)):
        raise InputError(f"{path}: it names no board. Add `board: charuco`, `board: grid` or `target_type`.")
    return validate(form, document, path).as_board(str(path))


def board_from_options(
    board: str,
    square: float,
    charuco: str | None = None,
    grid: str | None = None,
    marker: float | None = None,
    gap: float | None = None,
    legacy: bool = False,
    first_id: int = 0,
) -> Board:
    """The board that the options of these names state. `board` is its size, or else the name of its file."""
    if _is_file_name(board):
        if charuco or grid or marker or gap or legacy or first_id:
            raise InputError(
                f"{board} states the whole board. Leave out the other options that describe one."
            )
        return read_board(board)
    if grid:
        if marker is None or gap is None or charuco or legacy:
            raise InputError("--grid needs --marker and --gap, and does not go with --charuco or --legacy.")
        return grid_board(parse_size(board, "markers"), marker, gap, grid, first_id)
    if gap is not None or (not charuco and (legacy or first_id)):
        raise InputError("--gap goes with --grid, --legacy with --charuco, and --first-id with either.")
    return parse_board(board, square, charuco, marker, legacy=legacy, first_id=first_id)


def _is_file_name(board: str) -> bool:
    """Whether the value of `--board` names a file, and is not a size such as 9x6."""
    return Path(board).suffix.lower() in (".yaml", ".yml", ".json") or Path(board).is_file()
