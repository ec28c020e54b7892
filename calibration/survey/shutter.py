"""Whether a sensor's shots show a rolling shutter, and how far its camera moves during a readout.

They show one if a motion that is fitted to the other markers of a shot predicts each marker clearly better
than a pose and a zoom alone do. The widths of the motion's prior, and whether rows or columns are read, are
those with the greatest marginal likelihood.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import (
    grams,
    held_out_gain,
    marginalised,
    robust_sigma,
    robust_weights,
)
from viewsphere.calibration.markers.edges import Sightings
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.residuals import (
    LEAST_EDGE_SIGMA_PX,
    LENS,
    MOTION_NUMBERS,
    POSE_COLUMNS,
    POSE_PRECISION,
    RESIDUAL,
    marker_planes,
    sighting_rows,
    thinned,
)
from viewsphere.calibration.pose.shutter import NO_MOTION, RollingShutter, motion_kinds
from viewsphere.calibration.pose.zoom import TYPICAL_ZOOM
from viewsphere.calibration.survey.bundle import Bundle
from viewsphere.calibration.survey.placement import PosedShot
from viewsphere.geometry.camera import CameraModel

_TESTED_SHOTS, _TESTED_EDGES = 16, 600
_LEAST_MARKERS = 4
"""With fewer, the markers that are not held out cannot give both a pose and a motion."""
_LEAST_GAIN = 0.2
"""The share of the held-out cost that the motion has to save."""
_USUAL_WIDTHS = {"shake": 0.003, "orbit": 0.003, "shift": 0.001, "swerve": 0.0005}
"""Of the prior. The first is 6° a second for 30 ms."""
_NARROWEST, _WIDEST = 1e-5, 0.05
_WIDTH_RATIO = 3.0
"""The widths keep their usual proportions to about this factor. No hand is free of any one kind of motion."""
_ODDS_OF_LONG_LINES = 20.0
"""A sensor's lines lie along the image's longer side, unless the image has been cropped."""
_PRECISION = np.r_[POSE_PRECISION, TYPICAL_ZOOM**-2]
_STILL, _MOTION = slice(1, POSE_COLUMNS + 1), slice(POSE_COLUMNS + 1, None)
"""Columns after the residual: the pose, the edges' biases and a zoom; then the motion."""
_Views = Sequence[tuple[PosedShot, Sightings]]


def rolling_sensors(bundle: Bundle) -> list[str]:
    """The sensors whose shots show a rolling shutter. A table that a capture has turned is not tested."""
    return [
        name
        for name in bundle.sensors
        if (views := [(view, seen) for view, seen in bundle.views_of(name) if view.shot.azimuth is None])
        and _shows_shutter(views, bundle.cameras[name], bundle.field, bundle.correlation[name])
    ]


def start_shutters(bundle: Bundle, sensors: Sequence[str]) -> None:
    """Gives these sensors the shutters that suit the markers' corners best, and adjusts to the corners."""
    shutters = {name: _usual_shutters(bundle.cameras[name])[0] for name in sensors}
    _settle(bundle, shutters)
    for name in sensors:
        views, camera = bundle.views_of(name), bundle.cameras[name]
        for view, _ in views:
            view.motion = NO_MOTION
        likelier, other = (
            _learnt(each, views, camera, bundle.field, bundle.correlation[name])
            for each in _usual_shutters(camera)
        )
        shutters[name] = other[0] if likelier[1] - other[1] > 2 * np.log(_ODDS_OF_LONG_LINES) else likelier[0]
    _settle(bundle, shutters)


def _settle(bundle: Bundle, shutters: dict[str, RollingShutter]) -> None:
    bundle.restart(shutters)
    bundle.iterate(4, on_edges=False)


def learn_shutters(bundle: Bundle) -> None:
    """Learns the widths of the bundle's shutters anew, from its latest sightings."""
    for name, shutter in bundle.shutters.items():
        views = bundle.views_of(name)
        bundle.shutters[name] = _learnt(
            shutter, views, bundle.cameras[name], bundle.field, bundle.correlation[name]
        )[0]


def _usual_shutters(camera: CameraModel) -> list[RollingShutter]:
    """One for rows and one for columns, the likelier first."""
    both = [RollingShutter(lines="rows", **_USUAL_WIDTHS), RollingShutter(lines="columns", **_USUAL_WIDTHS)]
    return both if camera.width >= camera.height else both[::-1]


def _shows_shutter(views: _Views, camera: CameraModel, field: MarkerField, correlation: float) -> bool:
    """From one sensor's shots, fitted as if they stood still. Either kind of lines mimics the other here."""
    views = [(view, seen) for view, seen in views if len(np.unique(seen.marker)) >= _LEAST_MARKERS]
    shutter, costs = _usual_shutters(camera)[0], []
    for view, seen in views[:: len(views) // _TESTED_SHOTS + 1]:
        sample, stride = thinned(seen, _TESTED_EDGES)
        root = shutter.prior_root(view.T_camera_world, field)
        own = _marker_grams(shutter, view, sample, camera, field, root)
        own *= stride / correlation
        still = own[:, : _STILL.stop, : _STILL.stop]
        costs.append(
            _held_out_cost(own, np.r_[_PRECISION, np.ones(MOTION_NUMBERS)])
            / _held_out_cost(still, _PRECISION)
        )
    return held_out_gain(np.ones(len(costs)), np.array(costs)) > _LEAST_GAIN


def _marker_grams(
    shutter: RollingShutter,
    view: PosedShot,
    seen: Sightings,
    camera: CameraModel,
    field: MarkerField,
    root: Array,
) -> Array:
    """Each marker's share of the shot's normal equations, at its present motion."""
    lens, T = view.lens(camera), view.T_camera_world
    rows = sighting_rows(seen, marker_planes(field), lens.packed, T, view.edge_bias, LENS.stop)
    rows = np.column_stack([rows[:, :POSE_COLUMNS], rows[:, LENS][:, :2] @ (lens.fx, lens.fy)])
    rows = shutter.with_motion(rows, seen, lens, T, view.motion, root)
    weights = robust_weights(rows[:, RESIDUAL], robust_sigma(rows[:, RESIDUAL], LEAST_EDGE_SIGMA_PX))
    return grams(rows, weights, seen.marker, len(field))[np.unique(seen.marker)]


def _held_out_cost(by_marker: Array, precision: Array) -> float:
    """The sum of each marker's cost under a fit to the others."""
    others = by_marker.sum(0) - by_marker
    steps = -np.linalg.solve(others[:, 1:, 1:] + np.diag(precision), others[:, 1:, :1])
    vectors = np.concatenate([np.ones((len(steps), 1, 1)), steps], 1)
    return float((vectors.mT @ by_marker @ vectors).sum())


def _learnt(
    start: RollingShutter, views: _Views, camera: CameraModel, field: MarkerField, correlation: float
) -> tuple[RollingShutter, float]:
    """The likeliest widths, and twice the negative log likelihood of these lines with them."""
    forms = []
    for view, seen in views:
        total = _marker_grams(start, view, seen, camera, field, np.eye(MOTION_NUMBERS)).sum(0) / correlation
        total[_STILL, _STILL] += np.diag(_PRECISION)
        from_rest = np.eye(1 + MOTION_NUMBERS)
        from_rest[1:, 0] = -view.motion
        forms.append(
            from_rest.T @ marginalised(total, np.r_[RESIDUAL, _MOTION.start : len(total)]) @ from_rest
        )
    stacked, kinds = (
        np.array(forms),
        np.array([motion_kinds(view.T_camera_world, field) for view, _ in views]),
    )
    information, gradient = stacked[:, 1:, 1:], stacked[:, 1:, :1]
    usual = np.log(list(_USUAL_WIDTHS.values()))

    def cost(log_widths: Array) -> float:
        covariance = np.einsum("k,nkij->nij", np.exp(2 * log_widths), kinds)
        widening = np.eye(MOTION_NUMBERS) + covariance @ information
        explained = gradient.mT @ np.linalg.solve(widening, covariance @ gradient)
        of_widths = len(usual) * np.var(log_widths - usual) / np.log(_WIDTH_RATIO) ** 2
        return float(
            np.linalg.slogdet(widening)[1].sum() + (stacked[:, :1, :1] - explained).sum() + of_widths
        )

    bounds = [np.log([_NARROWEST, _WIDEST])] * len(usual)
    best = scipy.optimize.minimize(cost, usual, method="L-BFGS-B", bounds=bounds)
    return start.model_copy(update=dict(zip(_USUAL_WIDTHS, np.exp(best.x).tolist(), strict=True))), best.fun
