"""Fitting a depth correction: the simplest that held-out views cannot better."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.samples import DepthSamples
from viewsphere.calibration.least_squares import held_out_gain, robust_step
from viewsphere.errors import FitError
from viewsphere.io.documents import Schema

_OFFSET, _SLOPE, _CURVE = [0], [1], [2, 3]
_ROTATION, _TRANSLATION, _SHIFT, _DRIFT = [4, 5, 6], [7, 8], [9, 10], [11]
_PRIOR_SIGMAS = np.array([1e3, 1, 10, 10, 0.02, 0.02, 0.02, 5, 5, 0.02, 0.02, 100])
MIN_SPAN_MM = 100.0
_MIN_VIEWS, _FOLDS = 3, 4
_MIN_GAIN = 0.05
_LARGEST_SLOPE_CHANGE = 0.05
"""Twice the whole error of slope that T-LESS found in its sensors."""
_IMPOSSIBLE_SCALE = 0.25
ON_MARKER_MM = 50.0
"""Where corrected depth is further off, something other than the marker was measured."""
_WORST_SENSOR = 0.015
"""Of the distance. Depth cameras are within 1% once corrected, so a larger median error has another cause."""
_PLOTTED = 400


class DepthFit(Schema):
    correction: DepthCorrection = DepthCorrection()
    before_mm: float | None = None
    """Mean absolute error on the markers, as measured."""
    after_mm: float | None = None
    """The same when corrected, each view by a fit made without it, if there are several."""
    drift_mm: float | None = None
    """How much measured depth grew from the first view to the last."""
    samples: tuple[tuple[float, float, float], ...] = ()
    """A few for plotting: measured depth, its error before and its error after."""
    notices: tuple[str, ...] = ()


def fit_depth(views: Sequence[DepthSamples], *, unit_slope: bool = False) -> DepthFit:
    """`views` are in the order taken. `unit_slope` is for a field whose scale came from this depth."""
    views = [view for view in views if len(view.marker)]
    if sum(len(view.marker) for view in views) < 3:
        return DepthFit(notices=("Too little depth was measured on the markers, so depth is left as it is.",))
    view = np.concatenate([np.full(len(v.marker), i) for i, v in enumerate(views)])
    centres, normals = np.vstack([v.centres for v in views]), np.vstack([v.normals for v in views])
    measured = np.concatenate([v.measured for v in views])
    _check_unit(float(np.median(measured / centres[:, 2])))
    notices = []
    near, far = np.percentile(measured, [2, 98]) + np.array([-1, 1])
    rows, facing = _rows(centres, normals, measured, view / max(view.max(), 1), near, far)

    used, options = list(_OFFSET), [_ROTATION, _TRANSLATION, _SHIFT]
    if unit_slope:
        notices.append("The field's scale comes from this depth, so its slope is kept at 1.")
    elif far - near < MIN_SPAN_MM or len(views) < _MIN_VIEWS:
        notices.append(
            f"The depth range is too narrow for a line ({far - near:.0f} mm in {len(views)} view(s); it takes"
            f" {MIN_SPAN_MM:.0f} mm and {_MIN_VIEWS} views), so only an offset is fitted."
        )
    else:
        used, options = used + _SLOPE, [*options, _CURVE]
    errors = _held_out(rows, used, view)
    while options and len(views) >= 2 * _MIN_VIEWS:
        # The best first: the others could mimic it on the markers, and go astray between them.
        trials = [_held_out(rows, used + extra, view) for extra in options]
        gains = [
            _gain(errors, trial, view) * _is_separable(rows, used, extra)
            for trial, extra in zip(trials, options, strict=True)
        ]
        if max(gains) < _MIN_GAIN:
            break
        used, errors = used + options.pop(int(np.argmax(gains))), trials[np.argmax(gains)]

    drift = None
    if len(views) >= 2 * _MIN_VIEWS:
        drift = float(-_solve(rows, used + _DRIFT)[_DRIFT[0]])
        if abs(drift) > 1 and _gain(errors, _held_out(rows, used + _DRIFT, view), view) > 0:
            notices.append(
                f"Depth drifted by {drift:+.1f} mm during the recording. Let the sensor warm up first."
            )
    before, after = rows[:, 0] / facing, errors / facing
    if np.median(np.abs(after) / centres[:, 2]) > _WORST_SENSOR:
        raise FitError(
            f"depth is {np.median(np.abs(after)):.0f} mm off the markers even when corrected. Check that each"
            " depth image was taken with its colour image, and is registered to it"
        )
    plotted = np.column_stack([measured, before, after])[:: -(-len(measured) // _PLOTTED)].round(2)
    kept = np.abs(after) < ON_MARKER_MM
    return DepthFit(
        correction=_correction(_solve(rows, used), used, near, far),
        before_mm=np.abs(before[kept]).mean() if kept.any() else None,
        after_mm=np.abs(after[kept]).mean() if kept.any() else None,
        drift_mm=drift,
        samples=plotted.tolist(),
        notices=tuple(notices),
    )


def _is_separable(rows: Array, used: list[int], extra: list[int]) -> bool:
    """On one wall seen from one side, a tilt and a slope can cancel on the markers and be wild elsewhere."""
    slope_change = (_solve(rows, used + extra) - _solve(rows, used))[_SLOPE[0]]
    return bool(abs(slope_change) < _LARGEST_SLOPE_CHANGE)


def _gain(before: Array, after: Array, view: Array) -> float:
    return held_out_gain(np.bincount(view, np.abs(before)), np.bincount(view, np.abs(after)))


def _check_unit(ratio: float) -> None:
    if abs(np.log(ratio)) > _IMPOSSIBLE_SCALE:
        raise FitError(
            f"depth reads {ratio:.3g} times what the markers say. Import again with the right --depth-scale"
            " (millimetres per unit), or check the markers' size"
        )


def _rows(
    centres: Array, normals: Array, measured: Array, progress: Array, near: float, far: float
) -> tuple[Array, Array]:
    """Distances from the markers' planes, where noise is about the same at any slant, and each slant."""
    facing = (normals * centres).sum(1) / centres[:, 2]
    s = np.clip((2 * measured - near - far) / (far - near), -1, 1)
    along_ray = np.column_stack(
        [measured - centres[:, 2], np.ones_like(s), measured - (near + far) / 2, s**2, s**3]
    )
    moved = [
        np.cross(centres, normals),
        normals[:, :2],
        normals[:, :2] * centres[:, 2:],
        facing * (progress - 0.5),
    ]
    return np.column_stack([along_ray * facing[:, None], *moved]), facing


def _solve(rows: Array, used: list[int]) -> Array:
    columns = np.array(used)
    values = np.zeros(len(_PRIOR_SIGMAS))
    precision = _PRIOR_SIGMAS[columns] ** -2
    values[columns] = robust_step(rows[:, np.append(0, columns + 1)], precision, 0.02, rounds=6)[0]
    return values


def _held_out(rows: Array, used: list[int], view: Array) -> Array:
    """Each sample's residual under a fit made without its view."""
    errors = np.empty(len(rows))
    for fold in np.unique(view % _FOLDS):
        out = view % _FOLDS == fold
        errors[out] = rows[out, 0] + rows[out, 1:] @ _solve(rows if out.all() else rows[~out], used)
    return errors


def _correction(values: Array, used: list[int], near: float, far: float) -> DepthCorrection:
    model: Any = "cubic" if _CURVE[0] in used else "line" if _SLOPE[0] in used else "offset"
    return DepthCorrection(
        model=model,
        slope=1 + values[1],
        offset=values[0] - values[1] * (near + far) / 2,
        curve=values[_CURVE].tolist(),
        span=(near, far),
        shift=values[_SHIFT].tolist(),
        rotation=np.degrees(values[_ROTATION]).tolist(),
        translation=(values[7], values[8], 0.0),
    )
