"""Boards that are a grid of markers: OpenCV's `GridBoard`, and Kalibr's AprilGrid."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import MOST_CORNERS_ACROSS, Board
from viewsphere.calibration.markers.families import APRILGRID
from viewsphere.errors import InputError
from viewsphere.io.documents import validate


class GridBoard(Board):
    """Markers in rows, as `grid_board` makes them. Its corners are those of the markers.

    So `columns` and `rows` are twice the numbers of markers, and `square` is a marker's side. OpenCV numbers
    the markers from the top row. An AprilGrid starts at the bottom row, and has a black square in each
    crossing of its gaps.
    """

    gap: float = Field(gt=0, le=1e4)
    """The millimetres between two markers."""

    @model_validator(mode="after")
    def _check_markers(self) -> Self:
        if self.dictionary is None or self.columns % 2 or self.rows % 2:
            raise ValueError("a grid needs a marker family, and an even number of corners each way")
        self._check_ids()
        return self

    @property
    def is_aprilgrid(self) -> bool:
        return self.family.name == APRILGRID

    @property
    def marker_size(self) -> float:
        return self.square

    @property
    def points(self) -> Array:
        marker, side = np.divmod(np.indices((self.rows, self.columns)).reshape(2, -1), 2)
        y, x = marker * (self.square + self.gap) + side * self.square
        return np.column_stack([x, y, 0 * x])

    @property
    def extent(self) -> Array:
        margin = self.gap if self.is_aprilgrid else 0.0
        return self.points[[0, -1], :2] + [[-margin], [margin]]

    @property
    def marker_corner_ids(self) -> Array:
        """(markers, 4) places in `points`, in the order of the ids, and clockwise from each top left."""
        top_left = np.arange(self.rows * self.columns).reshape(self.rows, self.columns)[::2, ::2]
        top_left = top_left[::-1] if self.is_aprilgrid else top_left
        return top_left.reshape(-1, 1) + np.array([0, 1, self.columns + 1, self.columns])

    @property
    def marker_centres(self) -> Array:
        return self.points[self.marker_corner_ids, :2].mean(1)

    @property
    def description(self) -> str:
        return f"{self.columns // 2}x{self.rows // 2} {self.family.name} markers"

    @property
    def options(self) -> str:
        return (
            f"--grid {self.family.name} --board {self.columns // 2}x{self.rows // 2}"
            f" --marker {self.square:g} --gap {self.gap:g}"
        ) + f" --first-id {self.first_id}" * bool(self.first_id)

    def _black_squares(self) -> list[tuple[Array, float, Array]]:
        crossings = np.ndindex(self.columns // 2 + 1, self.rows // 2 + 1) if self.is_aprilgrid else ()
        pitch, ink = self.square + self.gap, np.ones((1, 1), bool)
        return [(np.multiply(place, pitch) - self.gap, self.gap, ink) for place in crossings]


def grid_board(
    size: tuple[int, int],
    marker: float,
    gap: float,
    family: str,
    first_id: int = 0,
    source: str = "The board",
) -> GridBoard:
    """A grid of markers, for `calibrate_intrinsics`.

    Args:
        size: The numbers of markers across and down.
        marker: The side of a marker's black square, in millimetres.
        gap: The millimetres between two markers. Kalibr's `tagSpacing` is this divided by `marker`.
        family: One of OpenCV's dictionaries, such as "DICT_6X6_250", or "aprilgrid" for Kalibr's board.
        first_id: The id of the first marker.
        source: Where the numbers come from, for messages.

    Raises:
        InputError: If there can be no such board.
    """
    if not all(2 <= count <= MOST_CORNERS_ACROSS // 2 for count in size):
        raise InputError(f"{source}: a grid has 2 to {MOST_CORNERS_ACROSS // 2} markers across and down.")
    if not marker > 0:
        raise InputError(f"{source}: a marker's side must be greater than 0.")
    settings = {"columns": 2 * size[0], "rows": 2 * size[1], "square": marker, "gap": gap}
    return validate(GridBoard, settings | {"dictionary": family, "first_id": first_id}, source)
