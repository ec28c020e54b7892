"""From board images to a lens: which views count, and when the data is too weak to give one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.adjustment import BoardFit, adjust
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.corners import BoardDetection, find_board
from viewsphere.calibration.intrinsics.result import IntrinsicCalibration
from viewsphere.calibration.intrinsics.selection import ModelChoice, choose_models, fixed_shape
from viewsphere.calibration.intrinsics.start import first_fit
from viewsphere.errors import FitError, InputError
from viewsphere.io.files import list_files
from viewsphere.io.images import IMAGE_SUFFIXES, Size, image_size, read_grey
from viewsphere.parallel import parallel_map

MIN_VIEWS, MAX_IMAGES = 4, 2000
_REPEAT_PX = 1.0
"""Two views whose corners lie about this near, on average, are one view taken twice."""
_OUTLIER_MEDIANS, _OUTLIER_FLOOR_PX = 4.0, 0.5
"""A view is an outlier if its RMS is past both this many medians and the floor."""
_MIN_TILT_SPREAD_DEGREES = 8.0
"""Parallel boards cannot tell the focal length from their distance."""
_MAX_FOCAL_DEVIATION = 0.02
"""The largest standard deviation of fx, fy, cx or cy, as a share of the focal length."""
_MAX_ERROR_IN_SQUARES = 0.06
"""A larger median error is no noise of the corners: the images fit no single lens."""
_VARY_VIEWS = "Tilt the board about 30° in different directions, and move it over the whole image."


def calibrate_intrinsics(images: Iterable[Path | str], board: Board) -> IntrinsicCalibration:
    """Calibrates one camera's lens from its pictures of `board`.

    `images` are files or folders, with at least 4 different views; 20 are plenty. An image that cannot be
    used is left out, and named in the result's `skipped`. The lens model and the board's own shape are chosen
    by cross-validation.

    The result holds the `camera`, its errors in pixels and advice, and can `write` a camera file. Raises
    `InputError` for a missing file or a board of another size, and `FitError` if the views are too few or too
    similar, or if no lens model fits them.
    """
    paths: list[Path] = []
    for path in map(Path, images):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        paths += list_files(path, IMAGE_SUFFIXES) if path.is_dir() else [path]
    paths = list(dict.fromkeys(paths))
    if not 0 < len(paths) <= MAX_IMAGES:
        raise InputError(f"{len(paths)} images were given. Give {MIN_VIEWS} to {MAX_IMAGES}; 20 are plenty.")
    sizes: Counter[Size] = Counter()
    skipped = {}
    for path in paths:
        try:
            sizes[image_size(path)] += 1
        except InputError as error:
            skipped[str(path)] = _reason(error, path)
    if not sizes:
        raise InputError(f"{paths[0]}: {skipped[str(paths[0])]}.")
    size = sizes.most_common(1)[0][0]

    def look(path: Path) -> BoardDetection | str:
        try:
            return find_board(read_grey(path, size), board)
        except InputError as error:
            return _reason(error, path)

    views, other_sizes = {}, []
    for path, seen in zip(paths, parallel_map(look, paths, "Finding the board"), strict=True):
        if isinstance(seen, str):
            skipped[str(path)] = seen
        elif seen.corners is None:
            skipped[str(path)] = "no board found" if board.dictionary else "no whole board found"
            other_sizes += [seen.other_size] if seen.other_size else []
        else:
            views[str(path)] = seen.corners
    _check_board_size(board, len(views), other_sizes)
    return calibrate_corners(views, size, board, skipped)


def _reason(error: InputError, path: Path) -> str:
    return str(error).removeprefix(f"{path}: ").removesuffix(".")


def _check_board_size(board: Board, found: int, other_sizes: list[tuple[int, int]]) -> None:
    for (columns, rows), count in Counter(other_sizes).most_common(1):
        stated = sorted((board.columns, board.rows), reverse=True)
        # A board cut off by the image's edge looks smaller, so a smaller one counts only if ours is rare.
        mistaken = found < MIN_VIEWS or columns * rows > board.columns * board.rows
        if count > found and mistaken and [columns, rows] != stated:
            raise InputError(
                f"The board in the images has {columns}x{rows} inner corners,"
                f" not {board.columns}x{board.rows}. Count the points where four squares meet,"
                f" and give --board {columns}x{rows}."
            )


def _require_views(count: int, board: Board, skipped: Mapping[str, str]) -> None:
    if count >= MIN_VIEWS:
        return
    example = next((f" ({name}: {reason})" for name, reason in skipped.items()), "")
    remedy = _VARY_VIEWS
    if not count:
        remedy = f"Check that the board has {board.description}."
        remedy += "" if board.dictionary else " For a board with markers, add --charuco or --grid."
    raise FitError(
        f"Too few views: {count} of {count + len(skipped)} images are usable{example}, and at least"
        f" {MIN_VIEWS} are needed. {remedy}"
    )


def _distinct(views: Mapping[str, Array], skipped: dict[str, str]) -> list[str]:
    """A repeat adds nothing, yet would shrink the error bars and leak into the held-out views."""
    kept: list[str] = []
    corners = np.nan_to_num(list(views.values()), nan=-1e3)
    fresh = np.ones(len(views), bool)
    for index, name in enumerate(views):
        gaps = np.abs(corners[:index][fresh[:index]] - corners[index]).mean((1, 2))
        fresh[index] = gaps.min(initial=np.inf) > _REPEAT_PX / 2
        if fresh[index]:
            kept.append(name)
        else:
            skipped[name] = f"the same view as {kept[gaps.argmin()]}"
    return kept


def _require_fit(fit: BoardFit, board: Board) -> None:
    normals = fit.T_camera_board[:, :3, 2]
    spread = np.degrees(np.arccos(np.abs(normals @ normals.T).min().clip(0, 1)))
    if not spread >= _MIN_TILT_SPREAD_DEGREES:
        raise FitError(f"The views are too similar: the board's tilt varies by {spread:.0f}°. {_VARY_VIEWS}")
    grid = fit.observed.reshape(-1, board.rows, board.columns, 2)
    square_px = np.nanmedian(np.linalg.norm(np.diff(grid, axis=2), axis=-1))
    if not (error := np.median(fit.view_rms)) < _MAX_ERROR_IN_SQUARES * square_px:
        raise FitError(
            f"No lens model fits: the corners stay {error:.1f} px off. Use the images of one camera at one"
            " zoom, uncropped, and a stiff board."
        )


def _fit_without_outliers(
    fit: BoardFit, board: Board, names: list[str], skipped: dict[str, str]
) -> tuple[ModelChoice, list[str]]:
    while True:
        choice = choose_models(fit, board)
        fit = choice.system.fit
        usual = float(np.median(fit.view_rms))
        wrong = fit.view_rms > max(_OUTLIER_MEDIANS * usual, _OUTLIER_FLOOR_PX)
        if not wrong.any():
            return choice, names
        for index in np.flatnonzero(wrong):
            past_sideways = (fit.in_camera[index, fit.seen[index], 2] <= 0).any()
            outlier = f"an outlier: {fit.view_rms[index]:.2f} px, where most views have {usual:.2f}"
            skipped[names[index]] = "the board lies 90° or more off the axis" if past_sideways else outlier
        names, fit = [name for name in names if name not in skipped], fit.of_views(~wrong)
        _require_views(len(names), board, skipped)


def calibrate_corners(
    views: Mapping[str, Array], size: Size, board: Board, skipped: Mapping[str, str] | None = None
) -> IntrinsicCalibration:
    """As `calibrate_intrinsics`, from the corners that `find_board` gave for each named view.

    `size` is the images' width and height. `skipped` holds earlier reasons for leaving images out.
    """
    skipped = dict(skipped or {})
    names = _distinct(views, skipped) if views else []
    _require_views(len(names), board, skipped)
    flat = fixed_shape(board.points)
    try:
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            start = first_fit(np.array([views[name] for name in names], float), size, flat)
            choice, names = _fit_without_outliers(start, board, names, skipped)
            fit, covariance = choice.system.fit, choice.system.covariance
    except np.linalg.LinAlgError as error:
        raise FitError(f"The views are too similar to determine a lens. {_VARY_VIEWS}") from error
    _require_fit(fit, board)
    deviation = np.max(np.sqrt(np.diag(covariance)[:4]) / np.abs(fit.lens.parameters[0]))
    if not (deviation < _MAX_FOCAL_DEVIATION and (fit.lens.parameters[:2] > 0).all()):
        raise FitError(
            f"The views are too few or too similar: they leave the lens uncertain by {deviation:.0%} of its"
            f" focal length. {_VARY_VIEWS}"
        )
    flat_rms = adjust(fit.with_shape(flat), poses_only=True).fit.rms
    held_out, scores = choice.system.held_out_rms, (choice.lens_scores, choice.shape_scores)
    return IntrinsicCalibration(board, fit, names, skipped, covariance, held_out, flat_rms, *scores)
