"""Finds a board's corners in an image."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.grid_board import GridBoard
from viewsphere.calibration.intrinsics.saddles import linked_saddles
from viewsphere.calibration.intrinsics.subpixel import refine_corners, unbent_corners
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.io.images import to_grey

MIN_CORNERS = 8
_FIRST_SEARCH_PIXELS, _LAST_SEARCH_PIXELS = 160_000, 3_000_000
"""The image pyramid is searched from about the first size to the second, coarse to fine."""
_CHARUCO_PIXELS = 4_000_000
_STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))
"""(row, column) to each neighbour, clockwise."""
_LEAST_SEARCH_SIDE = 24
"""Pixels. A smaller image cannot hold the smallest board."""
_FULL_LINE_SHARE = 0.6
"""A row or column of a lattice counts towards its size if this share of its corners was found."""
_LEAST_VARIANCE_ACROSS = 0.2
"""In squares squared. Two full rows of corners have 0.25, and one row has none."""


@dataclass(frozen=True, eq=False)
class BoardDetection:
    corners: Array | None
    """(board's corners, 2) pixels, NaN for those not seen. None if the board was not found."""
    other_size: tuple[int, int] | None = None
    """The inner corners of a different checkerboard that was found instead."""


def find_board(image: Array, board: Board) -> BoardDetection:
    """Finds the board in an RGB or grey image. A checkerboard must be whole; others may be cut off."""
    grey = to_grey(image)
    if isinstance(board, GridBoard):
        return _find_grid(grey, board)
    return _find_charuco(grey, board) if board.dictionary else _find_checkerboard(grey, board)


def _resized(grey: Array, halvings: int) -> Array:
    if halvings < 0:
        return cv2.resize(grey, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    for _ in range(halvings):
        even = grey[: len(grey) // 2 * 2, : grey.shape[1] // 2 * 2]
        grey = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return grey


def _halvings_to(pixels: int, grey: Array) -> int:
    return max(int(np.ceil(np.log2(grey.size / pixels) / 2)), 0)


def _lattices(links: Array) -> Iterator[tuple[Array, Array]]:
    """Each connected set of squares, as a grid of point numbers (-1 for none) and one of dark squares."""
    neighbours = links.tolist()

    def turned(point: int, arm: int) -> tuple[int, int]:
        """The neighbour along an arm, and its arm that points back."""
        other = neighbours[point][arm] if point >= 0 else -1
        mutual = other >= 0 and point in neighbours[other]
        return (other, neighbours[other].index(point)) if mutual else (-1, 0)

    def closes_square(point: int, arm: int, side: int) -> bool:
        at = point
        for _ in range(4):
            at, back = turned(at, arm)
            arm = (back + side) % 4
        return at == point

    placed: dict[int, tuple[int, int, int]] = {}
    for seed in np.flatnonzero((links >= 0).all(1)).tolist():
        if seed in placed:
            continue
        placed[seed], members = (0, 0, 0), [seed]
        for point in members:
            row, column, turn = placed[point]
            for arm in range(4):
                other, back = turned(point, arm)
                if other < 0 or other in placed:
                    continue
                if closes_square(point, arm, 1) or closes_square(point, arm, -1):
                    down, right = _STEPS[(arm + turn) % 4]
                    placed[other] = (row + down, column + right, (arm + turn + 2 - back) % 4)
                    members.append(other)
        if len(members) >= 9:
            places = np.array([placed[point][:2] for point in members])
            origin = places.min(0)
            grid = np.full(np.ptp(places, axis=0) + 1, -1)
            grid[tuple((places - origin).T)] = members
            yield grid, (np.indices(grid.shape).sum(0) + origin.sum()) % 2 == 0


def _whole_board(points: Array, grid: Array, dark: Array, board: Board) -> Array | None:
    """The one place where the board fits in the lattice, turned so that its first square is dark."""
    shape, fits = (board.rows, board.columns), []
    squares = np.pad(dark[:-1, :-1], 1, mode="reflect")
    for quarter in range(4):
        turned, first_dark = np.rot90(grid, quarter), np.rot90(squares, quarter)
        if (np.array(turned.shape) >= shape).all():
            windows = sliding_window_view(turned, shape)
            for row, column in np.argwhere((windows >= 0).all((2, 3))):
                fits.append((bool(first_dark[row, column]), windows[row, column].ravel()))
    if len({frozenset(numbers.tolist()) for _, numbers in fits}) != 1:
        return None
    # Where colour leaves a choice, take the most upright.
    _, numbers = max(fits, key=lambda fit: (fit[0], (points[fit[1][-1]] - points[fit[1][0]]).sum()))
    return points[numbers]


def _find_checkerboard(grey: Array, board: Board) -> BoardDetection:
    first = _halvings_to(_FIRST_SEARCH_PIXELS, grey)
    finest = -1 if grey.size < _LAST_SEARCH_PIXELS / 8 else _halvings_to(_LAST_SEARCH_PIXELS, grey)
    other = (0, 0)
    for halvings in (*range(first, finest - 1, -1), first + 1):
        if min(grey.shape) < _LEAST_SEARCH_SIDE * 2.0**halvings:
            continue
        points, links = linked_saddles(_resized(grey, halvings))
        points = (points + 0.5) * 2.0**halvings - 0.5
        for grid, dark in _lattices(links):
            rough = _whole_board(points, grid, dark, board)
            if rough is not None and np.isfinite(corners := refine_corners(grey, rough, board)).all():
                return BoardDetection(corners)
            rows, columns = (int(((grid >= 0).mean(axis) > _FULL_LINE_SHARE).sum()) for axis in (1, 0))
            if rough is None and rows * columns > other[0] * other[1] and min(rows, columns) >= 3:
                other = max(rows, columns), min(rows, columns)
    return BoardDetection(None, other if other[0] else None)


def _find_charuco(grey: Array, board: Board) -> BoardDetection:
    halvings = _halvings_to(_CHARUCO_PIXELS, grey)
    small, pattern = _resized(grey, halvings), board.charuco()
    settings = cv2.aruco.CharucoParameters()
    settings.minMarkers = 1
    # Before OpenCV 4.6, boards with an even number of rows of squares began with a white one.
    for legacy in (False, True) if board.rows % 2 else (False,):
        pattern.setLegacyPattern(legacy)
        pixels, ids, _, _ = cv2.aruco.CharucoDetector(pattern, settings).detectBoard(small)
        if ids is None or len(ids) < MIN_CORNERS:
            continue
        rough = np.full((len(board.points), 2), np.nan)
        rough[ids.ravel()] = (pixels.reshape(-1, 2) + 0.5) * 2**halvings - 0.5
        if _gives_a_pose(corners := refine_corners(grey, rough, board), board, len(ids)):
            return BoardDetection(corners)
    return BoardDetection(None)


def _find_grid(grey: Array, board: GridBoard) -> BoardDetection:
    found = detect_markers(grey, board.family, board.marker_ids)
    sightings, places = Counter(marker.id for marker in found), board.marker_corner_ids
    corners = np.full((len(board.points), 2), np.nan)
    for marker in found:
        if sightings[marker.id] == 1:  # else one of them is not on the board
            corners[places[marker.id - board.first_id]] = marker.corners
    count = int(np.isfinite(corners[:, 0]).sum())
    if count >= MIN_CORNERS:
        # Only an AprilGrid has corners at which two black squares meet.
        corners = (
            refine_corners(grey, corners, board) if board.is_aprilgrid else unbent_corners(corners, board)
        )
    return BoardDetection(corners if _gives_a_pose(corners, board, count) else None)


def _gives_a_pose(corners: Array, board: Board, tried: int) -> bool:
    """Whether enough of the `tried` corners of a partly seen board remain, and in more than one line."""
    seen = board.points[np.isfinite(corners[:, 0]), :2] / board.square
    if len(seen) < max(MIN_CORNERS, tried / 2):
        return False
    return bool(np.linalg.eigvalsh(np.cov(seen.T))[0] > _LEAST_VARIANCE_ACROSS)
