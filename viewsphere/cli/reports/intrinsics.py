"""The report of `calibrate intrinsics`."""

from pathlib import Path

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.coverage import tilts
from viewsphere.calibration.intrinsics.result import IntrinsicCalibration
from viewsphere.cli.reports.charts import PALETTE, Chart, ChartAxis, shade
from viewsphere.cli.reports.page import write_page

_UNCERTAINTY_LEVELS_PX = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_MOST_DOTS = 4000
"""More corners would hide each other, and swell the page."""
_LEAST_TILT_SHOWN = 50
"""Degrees, so that timid tilts look as small as they are."""


def _image_chart(result: IntrinsicCalibration) -> Chart:
    width, height = result.camera.size
    return Chart.to_scale(ChartAxis.between("column", 0, width), ChartAxis.between("row", height, 0))


def _shown_corners(result: IntrinsicCalibration) -> tuple[Array, Array]:
    """The pixels and the errors of all corners, or of an even sample."""
    fit = result.fit
    step = 1 + int(fit.seen.sum()) // _MOST_DOTS
    return fit.observed[fit.seen][::step], fit.errors[fit.seen][::step]


def _coverage(result: IntrinsicCalibration) -> Chart:
    chart, reddest = _image_chart(result), max(3 * result.fit.rms, 1e-6)
    chart.legend += [(f"{share * reddest:.2f} px", shade(share)) for share in np.linspace(0, 1, 4)]
    for (x, y), error in zip(*_shown_corners(result), strict=True):
        chart.dot(x, y, shade(error / reddest))
    return chart


def _uncertainty(result: IntrinsicCalibration) -> Chart:
    def colour(pixels: float) -> str:
        return shade(float(np.interp(np.log(pixels), np.log(_UNCERTAINTY_LEVELS_PX)[[0, -1]], (0, 1))))

    chart, cells = _image_chart(result), result.uncertainty_map
    chart.legend += [(f"{level:g} px", colour(level)) for level in _UNCERTAINTY_LEVELS_PX]
    width, height = np.divide(result.camera.size, cells.shape[::-1])
    for row, column in np.argwhere(np.isfinite(cells) & (cells > 0)):
        left, top = column * width, row * height
        chart.box(left, top, left + width, top + height, colour(cells[row, column]))
    for x, y in _shown_corners(result)[0]:
        chart.dot(x, y, "#000", radius=0.6)
    return chart


def _tilts(result: IntrinsicCalibration) -> Chart:
    angles = tilts(result.fit.T_camera_board)
    limit = max(_LEAST_TILT_SHOWN, np.abs(angles).max() + 5)
    chart = Chart.to_scale(
        ChartAxis.between("right side away, degrees", -limit, limit),
        ChartAxis.between("bottom away, degrees", limit, -limit),
    )
    chart.line([(0, -limit), (0, limit)], "#8893a3")
    for (x, y), view in zip(angles, result.views, strict=True):
        chart.dot(x, y, PALETTE[0], view, radius=4)
    return chart


def _board_shape(result: IntrinsicCalibration) -> Chart:
    board = result.board
    chart = Chart.to_scale(
        ChartAxis.between("corner across", -0.5, board.columns - 0.5),
        ChartAxis.between("corner down", board.rows - 0.5, -0.5),
    )
    towards_camera = -result.fit.board_points[:, 2].reshape(board.rows, board.columns)
    limit = max(np.abs(towards_camera).max(), 1e-3 * board.square)
    chart.legend += [(f"{(2 * share - 1) * limit:.2g} mm", shade(share)) for share in np.linspace(0, 1, 5)]
    for (y, x), height in np.ndenumerate(towards_camera):
        chart.box(x - 0.5, y - 0.5, x + 0.5, y + 0.5, shade((height / limit + 1) / 2), f"{height:.2f} mm")
    return chart


def write_intrinsics_report(path: Path, result: IntrinsicCalibration, camera_file: str) -> None:
    fit = result.fit
    figures = {
        "Coverage: the corners used, coloured by their error.": _coverage(result),
        "Projection uncertainty (RMS), apart from a turn of the camera. White: no ray.": _uncertainty(result),
        "The board's tilt in each view. They should surround the centre.": _tilts(result),
        f"The board's shape ({fit.shape.name}): height towards the camera.": _board_shape(result),
    }
    write_page(
        path,
        "intrinsics.html",
        f"Intrinsics: {camera_file}",
        result=result,
        figures=figures,
        parameters=list(zip(fit.lens.names, fit.lens.parameters, result.deviations.values(), strict=True)),
        views=sorted(zip(fit.view_rms.tolist(), result.views, fit.seen.sum(1), strict=True), reverse=True),
    )
