"""Fitting a depth correction by robust linear regression, with its terms chosen by cross-validation.

Unknowns: an offset, a slope, square and cubic terms, a small rotation and translation against colour, a shift
of the principal point, and a drift over the recording, which is only reported.

Residuals: the distance of each marker's measured point from that marker's plane, under a Cauchy loss
(iteratively reweighted least squares).

Priors: each unknown has a wide zero-mean Gaussian prior.

Beyond T-LESS's line, terms are added by forward selection while they lower the error on held-out views.
"""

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
"""These and the lists above are the indices of each term's unknowns."""
_PRIOR_SIGMAS = np.array([1e3, 1, 10, 10, 0.02, 0.02, 0.02, 5, 5, 0.02, 0.02, 100])
"""The priors' standard deviations: millimetres for lengths, radians or ratios for the rest."""
MIN_SPAN_MM = 100.0
"""A slope is fitted only if the depths span this much."""
_MIN_VIEWS, _FOLDS = 3, 4
"""A slope needs this many views, and further terms twice as many. Views are split into these folds."""
_MIN_GAIN = 0.05
"""A further term must lower the held-out error by this share."""
_LARGEST_SLOPE_CHANGE = 0.05
"""A term may change the slope by this much: twice the error that T-LESS found in its sensors."""
_IMPOSSIBLE_SCALE = 0.25
"""If the logarithm of measured over true depth is larger, the depth's unit is wrong."""
ON_MARKER_MM = 50.0
"""Where corrected depth is further off, something other than the marker was measured."""
_WORST_SENSOR = 0.015
"""The largest median error, as a share of the distance. Corrected depth cameras are within 1%."""
_PLOTTED = 400
"""The most samples that are kept for the report's chart."""
_MIN_SAMPLES = 3
"""Fewer markers with depth would not outvote one outlier."""
_SPAN_PERCENTILES = (2, 98)
"""The fit's range of depths leaves out the extremes, which may be outliers."""
_NOTABLE_DRIFT_MM = 1.0
"""A smaller drift is within one step of a sensor that counts millimetres, and gets no notice."""
_SIGMA_FLOOR_MM, _IRLS_ROUNDS = 0.02, 6
"""The least noise assumed, which keeps weights finite on exact data, and the rounds of reweighting."""


class DepthFit(Schema):
    """A depth correction, with the errors that it was judged by."""

    correction: DepthCorrection = DepthCorrection()
    before_mm: float | None = None
    """The mean absolute error on the markers as measured, in millimetres."""
    after_mm: float | None = None
    """That error once corrected. If there are several views, each is corrected by a fit without it."""
    drift_mm: float | None = None
    """How much measured depth grew from the first view to the last."""
    samples: tuple[tuple[float, float, float], ...] = ()
    """A few samples for plotting, each as measured depth, error before and error after."""
    notices: tuple[str, ...] = ()


def fit_depth(views: Sequence[DepthSamples], *, unit_slope: bool = False) -> DepthFit:
    """Fits a correction to the depth measured on markers, in views that are in the order taken.

    `unit_slope` keeps the slope at 1, for a field whose scale came from this depth. Raises FitError if depth
    has the wrong unit, or is far off the markers even when corrected.
    """
    views = [view for view in views if len(view.marker)]
    if sum(len(view.marker) for view in views) < _MIN_SAMPLES:
        return DepthFit(notices=("Too little depth was measured on the markers, so depth is left as it is.",))
    view = np.concatenate([np.full(len(v.marker), i) for i, v in enumerate(views)])
    centres, normals = np.vstack([v.centres for v in views]), np.vstack([v.normals for v in views])
    measured = np.concatenate([v.measured for v in views])
    _check_unit(float(np.median(measured / centres[:, 2])))
    notices = []
    near, far = np.percentile(measured, _SPAN_PERCENTILES) + np.array([-1, 1])
    rows, facing = _residuals_and_jacobian(centres, normals, measured, view / max(view.max(), 1), near, far)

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
    errors = _held_out_residuals(rows, used, view)
    while options and len(views) >= 2 * _MIN_VIEWS:
        # The best first: the others could mimic it on the markers, and go astray between them.
        trials = [_held_out_residuals(rows, used + extra, view) for extra in options]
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
        if (
            abs(drift) > _NOTABLE_DRIFT_MM
            and _gain(errors, _held_out_residuals(rows, used + _DRIFT, view), view) > 0
        ):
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
    """Whether the extra terms leave the slope nearly as it was.

    On one wall seen from one side, a tilt and a slope can cancel on the markers and be wild elsewhere.
    """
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


def _residuals_and_jacobian(
    centres: Array, normals: Array, measured: Array, progress: Array, near: float, far: float
) -> tuple[Array, Array]:
    """Each sample's row of residual and Jacobian, and the factor from its depth error to its residual.

    A residual is the distance from the marker's plane, whose noise is about the same at any slant.
    """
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
    values[columns] = robust_step(
        rows[:, np.append(0, columns + 1)], precision, _SIGMA_FLOOR_MM, _IRLS_ROUNDS
    )[0]
    return values


def _held_out_residuals(rows: Array, used: list[int], view: Array) -> Array:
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
