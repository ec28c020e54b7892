"""Calibration boards. A board's frame is OpenCV's: x right, y down, origin at the first inner corner."""

import re
from typing import Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import Family, marker_family
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, validate

DEFAULT_DICTIONARY = "DICT_5X5_1000"
MARKER_SHARE = 0.7
"""A ChArUco marker's side, in squares, unless the board says otherwise."""
MOST_CORNERS_ACROSS = 60


class Board(Schema):
    """A checkerboard or ChArUco board for `calibrate_intrinsics`.

    It has `columns` × `rows` inner corners, where four squares meet, and each `square` is so many millimetres
    wide. With a `dictionary`, such as "DICT_5X5_1000", its white squares carry that OpenCV dictionary's
    markers. Impossible values raise pydantic's `ValidationError`.
    """

    columns: int = Field(default=9, ge=3, le=MOST_CORNERS_ACROSS)
    rows: int = Field(default=6, ge=3, le=MOST_CORNERS_ACROSS)
    square: float = Field(default=25, ge=1e-3, le=1e4)
    dictionary: str | None = None
    marker: float | None = Field(default=None, gt=0)
    """The side of a ChArUco marker in millimetres; by default 0.7 squares."""
    first_id: int = Field(default=0, ge=0)
    legacy: bool = False
    """Before OpenCV 4.6, a ChArUco board with an even number of rows of squares began with a white one."""

    @model_validator(mode="after")
    def _check_markers(self) -> Self:
        if self.marker is not None and self.marker >= self.square:
            raise ValueError("a marker must be smaller than its square")
        if self.dictionary is not None:
            if not self.dictionary.upper().startswith("DICT_"):
                raise ValueError(f"a ChArUco board takes an OpenCV dictionary, such as {DEFAULT_DICTIONARY}")
            self._check_ids()
        return self

    def _check_ids(self) -> None:
        try:
            available = len(self.family.codes) - self.first_id
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from error
        if available < len(self.marker_centres):
            raise ValueError(f"{self.dictionary} has too few markers for a board of this size")

    @property
    def family(self) -> Family:
        return marker_family(self.dictionary or DEFAULT_DICTIONARY)

    @property
    def marker_size(self) -> float:
        return self.marker or MARKER_SHARE * self.square

    @property
    def points(self) -> Array:
        """(rows × columns, 3) inner corners, row by row. A corner's id is its place here."""
        y, x = np.divmod(np.arange(self.rows * self.columns), self.columns)
        return np.column_stack([x, y, 0 * x]) * float(self.square)

    @property
    def extent(self) -> Array:
        """The lowest and the highest (x, y) of the printed squares."""
        return np.array([[-1, -1], [self.columns, self.rows]]) * float(self.square)

    @property
    def marker_centres(self) -> Array:
        """(markers, 2) x and y, in the order of the ids. A checkerboard has none."""
        white = np.argwhere(~self._is_black & bool(self.dictionary))
        return self.extent[0] + (white[:, ::-1] + 0.5) * self.square

    @property
    def marker_ids(self) -> Array:
        return self.first_id + np.arange(len(self.marker_centres))

    @property
    def description(self) -> str:
        """For messages, such as "9x6 inner corners (10x7 squares)"."""
        corners = f"{self.columns}x{self.rows} inner corners ({self.columns + 1}x{self.rows + 1} squares)"
        return corners + f" and {self.family.name} markers" * bool(self.dictionary)

    @property
    def options(self) -> str:
        """The command-line options that state this board."""
        options = f"--board {self.columns}x{self.rows} --square {self.square:g}"
        if self.dictionary:
            options += f" --charuco {self.dictionary} --marker {self.marker_size:g}"
        return options + " --legacy" * self.legacy + f" --first-id {self.first_id}" * bool(self.first_id)

    def black_grids(self) -> list[tuple[Array, float, Array]]:
        """What is printed, as grids of cells: the (x, y) of each grid's top left, its pitch, True for ink."""
        return self._black_squares() + [
            (
                centre - self.marker_size / 2,
                self.marker_size / self.family.side,
                ~self.family.cells(marker_id),
            )
            for marker_id, centre in zip(self.marker_ids, self.marker_centres, strict=True)
        ]

    def _black_squares(self) -> list[tuple[Array, float, Array]]:
        return [(self.extent[0], float(self.square), self._is_black)]

    @property
    def _is_black(self) -> Array:
        begins_white = self.legacy and self.rows % 2 == 1
        return np.indices((self.rows + 1, self.columns + 1)).sum(0) % 2 == begins_white

    def charuco(self) -> "cv2.aruco.CharucoBoard":
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, self.family.name))
        size, ids = (self.columns + 1, self.rows + 1), self.marker_ids.astype(np.int32)
        pattern = cv2.aruco.CharucoBoard(size, self.square, self.marker_size, dictionary, ids)
        pattern.setLegacyPattern(self.legacy)
        return pattern


def parse_size(size: str, counted: str, source: str = "") -> tuple[int, int]:
    """The two numbers in a size as users write it, such as 9x6. Other text raises `InputError`."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*[xX×*,]\s*(\d{1,6})\s*", size)
    if not match:
        raise InputError(
            f"{source}: " * bool(source)
            + f"'{size[:40]}' is not a board size. Give the {counted} across and down, as in 9x6."
        )
    return int(match[1]), int(match[2])


def parse_board(
    size: str, square: float, dictionary: str | None = None, marker: float | None = None, **others: int
) -> Board:
    """A board from its inner corners, such as 9x6, and `Board`'s fields. Bad values raise `InputError`."""
    columns, rows = parse_size(size, "inner corners")
    settings = {
        "columns": columns,
        "rows": rows,
        "square": square,
        "dictionary": dictionary,
        "marker": marker,
    }
    return validate(Board, settings | others, "The board")
