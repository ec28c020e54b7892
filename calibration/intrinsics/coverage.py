"""Which parts of the image and which tilts the views cover, and which views are still missing."""

from typing import Any

import numpy as np

from viewsphere.arrays import Array

ENOUGH_VIEWS = 12
_GRID = 5
_ZONES: dict[str, Any] = {
    "top left corner": np.s_[0, 0],
    "top edge": np.s_[0, 1:-1],
    "top right corner": np.s_[0, -1],
    "left edge": np.s_[1:-1, 0],
    "centre": np.s_[2, 2],
    "right edge": np.s_[1:-1, -1],
    "bottom left corner": np.s_[-1, 0],
    "bottom edge": np.s_[-1, 1:-1],
    "bottom right corner": np.s_[-1, -1],
}
_TILTS = {"left": (-1, 0), "right": (1, 0), "top": (0, -1), "bottom": (0, 1)}
_WANTED_TILT_DEGREES = 15.0


def corner_counts(observed: Array, size: tuple[int, int]) -> Array:
    """How many corners fell in each cell of a 5×5 grid over the image."""
    x, y = observed[np.isfinite(observed[..., 0])].T
    return np.histogram2d(y, x, _GRID, [(0, size[1]), (0, size[0])])[0].astype(int)


def tilts(T_camera_board: Array) -> Array:
    """(views, 2) degrees by which each board's right and bottom sides are turned away from the camera."""
    normals = T_camera_board[:, :3, 2] * np.sign(T_camera_board[:, 2:3, 2])
    return -np.degrees(np.arctan2(normals[:, :2], normals[:, 2:]))


def missing_views(observed: Array, T_camera_board: Array, size: tuple[int, int]) -> list[str]:
    """Advice, in sentences, on the places, tilts and number of views that are still lacking."""
    counts, advice = corner_counts(observed, size), []
    if empty := [name for name, cells in _ZONES.items() if not counts[cells].any()]:
        advice.append(f"Hold the board in the image's {', '.join(empty)}.")
    reached = (tilts(T_camera_board) @ np.transpose(list(_TILTS.values()))).max(0, initial=0)
    if sides := [side for side, angle in zip(_TILTS, reached, strict=True) if angle < _WANTED_TILT_DEGREES]:
        advice.append(f"Tilt the board about 30°, with each of these sides away in turn: {', '.join(sides)}.")
    if len(observed) < ENOUGH_VIEWS:
        advice.append(f"Take {ENOUGH_VIEWS - len(observed)} more, for at least {ENOUGH_VIEWS} views in all.")
    return advice
