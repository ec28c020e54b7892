"""Picks calibration views from a live stream: those in which the board is still and adds something new."""

from typing import Literal, NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.calibrate import calibrate_corners
from viewsphere.calibration.intrinsics.corners import find_board
from viewsphere.calibration.intrinsics.coverage import corner_counts, missing_views, tilts
from viewsphere.calibration.intrinsics.result import IntrinsicCalibration
from viewsphere.calibration.intrinsics.start import poses_from_rays
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import Size, size_of

_STILL = 0.0015
"""The most that the corners may move between two frames, in image widths."""
_NEW_PLACE, _NEW_TILT_DEGREES, _NEW_DISTANCE = 0.15, 15.0, 0.3
"""Each alone makes a view new: a shift in image widths, a tilt, or this share of the distance."""
_MOST_EXTRA_VIEWS = 1.5
"""While advice remains, picking goes on to this many times the wanted views."""


class Verdict(NamedTuple):
    """What became of a frame that was offered to a `ViewPicker`."""

    state: Literal["no board", "moving", "seen before", "kept"]
    corners: Array | None
    """The corners as `find_board` gives them, for drawing."""


class ViewPicker:
    """Offer it frames until it is `done`, then `calibrate`. It keeps corners, not images."""

    def __init__(self, board: Board, wanted: int = 20) -> None:
        self.board, self.wanted = board, wanted
        self.size: Size = (1, 1)
        self.observed = np.zeros((0, len(board.points), 2))
        self._poses = np.zeros((0, 4, 4))
        self._traits = np.zeros((0, 5))
        self._previous: Array | None = None

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def coverage(self) -> Array:
        """Corners kept so far in each cell of a 5×5 grid over the image."""
        return corner_counts(self.observed, self.size)

    @property
    def advice(self) -> list[str]:
        return missing_views(self.observed, self._poses, self.size)

    @property
    def done(self) -> bool:
        """Whether there are enough views. Some advice cannot be followed, as with a circular fisheye."""
        return len(self) >= self.wanted * (_MOST_EXTRA_VIEWS if self.advice else 1)

    def offer(self, image: Array) -> Verdict:
        """Keeps the frame's corners if the board is still, and its place, tilt or distance is new."""
        if len(self) and size_of(image) != self.size:
            raise InputError("The camera's resolution changed during the calibration. Start again.")
        self.size = size_of(image)
        corners = find_board(image, self.board).corners
        previous, self._previous = self._previous, corners
        if corners is None:
            return Verdict("no board", None)
        moves = np.linalg.norm(corners - (np.nan if previous is None else previous), axis=1)
        if np.isnan(moves).all() or np.nanmean(moves) > _STILL * self.size[0]:
            return Verdict("moving", corners)
        pose, traits = self._describe(corners)
        fills_a_cell = corner_counts(corners, self.size)[self.coverage == 0].any()
        if not fills_a_cell and (np.linalg.norm(self._traits - traits, axis=1) < 1).any():
            return Verdict("seen before", corners)
        self.observed = np.concatenate([self.observed, corners[None]])
        self._poses, self._traits = np.concatenate([self._poses, pose]), np.vstack([self._traits, traits])
        return Verdict("kept", corners)

    def calibrate(self) -> IntrinsicCalibration:
        views = {f"view {number}": corners for number, corners in enumerate(self.observed)}
        return calibrate_corners(views, self.size, self.board)

    def _describe(self, corners: Array) -> tuple[Array, Array]:
        """The board's pose under a guessed ordinary lens, and traits in which a distance of 1 is new."""
        width, height = self.size
        guess = CameraModel(width=width, height=height, fx=width, fy=width, cx=width / 2, cy=height / 2)
        pose = poses_from_rays(guess.rays(corners)[None], self.board.points)
        distance = np.linalg.norm(pose[0, :3] @ [*self.board.points.mean(0), 1])
        place = np.nanmean(corners, axis=0) / width / _NEW_PLACE
        return pose, np.array([*place, *tilts(pose)[0] / _NEW_TILT_DEGREES, np.log(distance) / _NEW_DISTANCE])
