"""The report of `calibrate intrinsics`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from calibration.intrinsics.coverage import tilts
from calibration.intrinsics.result import IntrinsicCalibration
from viewsphere_cli.reports.page import figure_url, new_figure, write_page

_UNCERTAINTY_LEVELS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10]


def _image_axes(result: IntrinsicCalibration) -> tuple[Figure, Axes]:
    figure = new_figure()
    width, height = result.camera.size
    return figure, figure.add_subplot(xlim=(0, width), ylim=(height, 0), aspect="equal")


def _coverage(result: IntrinsicCalibration) -> Figure:
    (figure, axes), fit = _image_axes(result), result.fit
    x, y = fit.observed[fit.seen].T
    dots = axes.scatter(x, y, s=7, c=fit.errors[fit.seen], vmin=0, vmax=3 * fit.rms, linewidths=0)
    figure.colorbar(dots, label="error, px", extend="max")
    return figure


def _uncertainty(result: IntrinsicCalibration) -> Figure:
    figure, axes = _image_axes(result)
    width, height = result.camera.size
    scale = LogNorm(_UNCERTAINTY_LEVELS[0], _UNCERTAINTY_LEVELS[-1])
    shown = axes.imshow(result.uncertainty_map, "RdYlGn_r", scale, extent=(0, width, height, 0))
    axes.plot(*result.fit.observed[result.fit.seen].T, ".", color="k", alpha=0.3, markersize=1)
    figure.colorbar(shown, label="px", ticks=_UNCERTAINTY_LEVELS, format="%g", extend="both")
    return figure


def _tilts(result: IntrinsicCalibration) -> Figure:
    figure, angles = new_figure(), tilts(result.fit.T_camera_board)
    limit = max(50, np.abs(angles).max() + 5)
    axes = figure.add_subplot(xlim=(-limit, limit), ylim=(limit, -limit), aspect="equal")
    axes.set(xlabel="right side away, degrees", ylabel="bottom away, degrees")
    axes.grid(color="0.9")
    axes.plot(*angles.T, "o")
    return figure


def _board_shape(result: IntrinsicCalibration) -> Figure:
    figure, board = new_figure(), result.board
    axes = figure.add_subplot(xlabel="corner across", ylabel="corner down")
    towards_camera = -result.fit.board_points[:, 2].reshape(board.rows, board.columns)
    limit = max(np.abs(towards_camera).max(), 1e-3 * board.square)
    figure.colorbar(axes.imshow(towards_camera, "RdBu_r", vmin=-limit, vmax=limit), label="mm")
    return figure


def write_intrinsics_report(path: Path, result: IntrinsicCalibration, camera_file: str) -> None:
    fit = result.fit
    figures = {
        "Coverage: every corner used, coloured by its error.": _coverage(result),
        "Projection uncertainty (RMS), apart from a turn of the camera. White: no ray.": _uncertainty(result),
        "The board's tilt in each view. They should surround the centre.": _tilts(result),
        f"The board's shape ({fit.shape.name}): height towards the camera.": _board_shape(result),
    }
    write_page(
        path,
        "intrinsics.html",
        f"Intrinsics: {camera_file}",
        result=result,
        figures={caption: figure_url(figure) for caption, figure in figures.items()},
        parameters=list(zip(fit.lens.names, fit.lens.parameters, result.deviations.values(), strict=True)),
        views=sorted(zip(fit.view_rms.tolist(), result.views, fit.seen.sum(1), strict=True), reverse=True),
    )
