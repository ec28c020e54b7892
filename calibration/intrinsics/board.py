"""Calibration boards. A board's frame is OpenCV's: x right, y down, origin at the first inner corner."""

import re
from typing import Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import marker_family
from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, validate

DEFAULT_DICTIONARY = "DICT_5X5_1000"
MARKER_SHARE = 0.7
"""A ChArUco marker's side, in squares, unless the board says otherwise."""


class Board(Schema):
    """A checkerboard or ChArUco board for `calibrate_intrinsics`.

    It has `columns` × `rows` inner corners, where four squares meet, and each `square` is so many millimetres
    wide. With a `dictionary`, such as "DICT_5X5_1000", its white squares carry that OpenCV dictionary's
    markers. Impossible values raise pydantic's `ValidationError`.
    """

    columns: int = Field(default=9, ge=3, le=60)
    rows: int = Field(default=6, ge=3, le=60)
    square: float = Field(default=25, ge=1e-3, le=1e4)
    dictionary: str | None = None
    marker: float | None = Field(default=None, gt=0)
    """The side of a ChArUco marker in millimetres; by default 0.7 squares."""

    @model_validator(mode="after")
    def _check_markers(self) -> Self:
        if self.marker is not None and self.marker >= self.square:
            raise ValueError("a marker must be smaller than its square")
        if self.dictionary is not None:
            if not self.dictionary.upper().startswith("DICT_"):
                raise ValueError(f"a ChArUco board takes an OpenCV dictionary, such as {DEFAULT_DICTIONARY}")
            if len(marker_family(self.dictionary).codes) < (self.columns + 1) * (self.rows + 1) // 2:
                raise ValueError(f"{self.dictionary} has too few markers for a board of this size")
        return self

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

    def black_grids(self) -> list[tuple[Array, float, Array]]:
        """What is printed, as grids of cells: the (x, y) of each grid's top left, its pitch, True for ink."""
        row, column = np.indices((self.rows + 1, self.columns + 1))
        black = (row + column) % 2 == 0
        grids = [(self.extent[0], float(self.square), black)]
        if self.dictionary is not None:
            family = marker_family(self.dictionary)
            inset = self.extent[0] + (self.square - self.marker_size) / 2
            for marker_id, place in enumerate(np.argwhere(~black)):
                corner = inset + place[::-1] * self.square
                grids.append((corner, self.marker_size / family.side, ~family.cells(marker_id)))
        return grids

    def charuco(self) -> "cv2.aruco.CharucoBoard":
        name = marker_family(self.dictionary or DEFAULT_DICTIONARY).name
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, name))
        return cv2.aruco.CharucoBoard(
            (self.columns + 1, self.rows + 1), self.square, self.marker_size, dictionary
        )


def parse_board(
    size: str, square: float, dictionary: str | None = None, marker: float | None = None
) -> Board:
    """A board from its size as users write it, such as 9x6. Bad values raise `InputError`."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*[xX×*,]\s*(\d{1,6})\s*", size)
    if not match:
        raise InputError(f"'{size}' is not a board size. Give the inner corners across and down, as in 9x6.")
    settings = {"columns": int(match[1]), "rows": int(match[2]), "square": square}
    return validate(Board, {**settings, "dictionary": dictionary, "marker": marker}, "The board")
