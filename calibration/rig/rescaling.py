"""Bringing a solved calibration to the scale that its sources favour. No image has to be read again."""

from collections.abc import Sequence

import numpy as np

from viewsphere.calibration.depth.fit import ON_MARKER_MM, DepthFit
from viewsphere.calibration.markers.field import encode_field, scaled
from viewsphere.calibration.rig.result import RigCalibration, SensorCalibration, pack_draws
from viewsphere.calibration.rig.scale import ModelSize, marker_size, weigh_scale

_UNCHANGED = 1e-6
"""A field's file holds its size to about this share."""


def with_weighed_scale(calibration: RigCalibration, models: Sequence[ModelSize] = ()) -> RigCalibration:
    """Weighs the scale anew. `models` join those that the calibration knows, and replace them by id."""
    known = {model.obj_id: model for model in (*calibration.scale.models, *models)}
    depths = {name: _depth_ratio(own.depth) for name, own in calibration.sensors.items() if own.depth}
    weighed = weigh_scale(
        calibration.field,
        calibration.scale.stated_marker_mm,
        calibration.length,
        {name: ratio for name, ratio in depths.items() if ratio},
        list(known.values()),
    )
    fields = dict(calibration) | {"scale": weighed.scale, "scale_from": weighed.source}
    if abs((factor := weighed.marker_mm / marker_size(calibration.field)) - 1) > _UNCHANGED:
        fields |= _rescaled(calibration, factor)
    return RigCalibration.model_validate({name: fields[name] for name in RigCalibration.model_fields})


def _depth_ratio(fit: DepthFit) -> float | None:
    measured, error, _ = np.reshape(fit.samples, (-1, 3)).T
    usable = (measured > 0) & (measured > error)
    return float(np.median(measured[usable] / (measured - error)[usable])) if usable.any() else None


def _rescaled(calibration: RigCalibration, factor: float) -> dict[str, object]:
    """Every part that holds a length."""
    parts: dict[str, object] = {
        "field_cfg": encode_field(scaled(calibration.field, factor)),
        "sensors": {name: _rescaled_sensor(own, factor) for name, own in calibration.sensors.items()},
    }
    if axis := calibration.axis:
        parts["axis"] = axis.model_copy(update={"point": _times(axis.point, factor)})
    if (draws := calibration.marker_samples) is not None:
        parts["marker_draws"] = pack_draws(draws * np.repeat([1, factor], 3))
    return parts


def _rescaled_sensor(own: SensorCalibration, factor: float) -> SensorCalibration:
    if own.mounting:
        T = np.array(own.mounting.T_sensor_reference)
        T[:3, 3] *= factor
        own = own.model_copy(
            update={"mounting": own.mounting.model_copy(update={"T_sensor_reference": T.tolist()})}
        )
    if own.depth and own.depth.samples:
        own = own.model_copy(update={"depth": _rescaled_depth(own.depth, factor)})
    return own


def _rescaled_depth(fit: DepthFit, factor: float) -> DepthFit:
    """Measured depth stays what it is, and the true depth that it is corrected to changes."""
    old = fit.correction
    lengths = {"slope": old.slope * factor, "offset": old.offset * factor}
    vectors = {"curve": _times(old.curve, factor), "translation": _times(old.translation, factor)}
    model = "cubic" if old.model == "cubic" else "line"
    measured, before, after = np.array(fit.samples).T
    before = measured - factor * (measured - before)
    on_markers = np.abs(after) < ON_MARKER_MM
    changes = {
        "correction": old.model_copy(update=lengths | vectors | {"model": model}),
        "samples": tuple(map(tuple, np.column_stack([measured, before, after]).round(2).tolist())),
        "before_mm": float(np.abs(before[on_markers]).mean()) if on_markers.any() else None,
    }
    return fit.model_copy(update=changes)


def _times(values: Sequence[float], factor: float) -> tuple[float, ...]:
    return tuple(value * factor for value in values)
