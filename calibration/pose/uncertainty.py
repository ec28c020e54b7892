"""The 95% error bar of a camera pose.

The edges' noise gives a covariance, by a jackknife over the markers where there are enough of them. The
errors of the field and the lens are propagated to first order, as samples from the calibration's covariance.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import grams, robust_sigma, robust_weights
from viewsphere.calibration.pose.residuals import (
    LEAST_EDGE_SIGMA_PX,
    LENS,
    POSE_COLUMNS,
    RESIDUAL,
    SIZE,
    TWIST,
    thinned,
)
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker
from viewsphere.calibration.pose.zoom import LEAST_ZOOM_INFORMATION, MeasuredZoom
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, apply, cross_matrix

REFERENCE_POINTS = 50.0 * np.array(list(itertools.product((-1, 1), (-1, 1), (0, 2))))
"""An error is how far a pose moves these on average: the corners of a 100 mm cube on the table's centre."""
SIGMAS_IN_BAR = 1.96
"""A normal error in one dimension stays within this many standard deviations 95% of the time."""
DRAW_COUNT = 128
LENS_NUMBERS = LENS.stop - LENS.start
_MOVEMENT = np.concatenate([-cross_matrix(REFERENCE_POINTS), np.tile(np.eye(3), (8, 1, 1))], 2).reshape(24, 6)
_UNSURVEYED_CORRELATION = 30.0
"""Without a survey, a marker's own misplacement is in all of its edges."""
_MARKERS_FOR_JACKKNIFE = 5
_ENOUGH_EDGES = 1200
"""Past this many, a sample stands for them all."""
_SYSTEMATIC_SHARE = 6e-4
"""Of the edges' squared residuals: how much typically mimics a change of the lens in one direction."""


def systematic_inflation(cost: float) -> float:
    """How many times its formal variance an estimate of the lens has, from edges with this sum of squares."""
    return 1 + _SYSTEMATIC_SHARE * cost


def reference_distance(T_camera_world: Array) -> float:
    """Millimetres to the reference points. An error of scale or of focal length is a share of this."""
    return float(np.linalg.norm(apply(T_camera_world, REFERENCE_POINTS), axis=1).mean())


def typical_lens_errors(camera: CameraModel) -> Array:
    """Columns of independent errors of a careful calibration, in the first nine of `camera.packed`."""
    distortion = (
        [0.002, 0.005, 0.002, 0.002, 1e-6] if camera.lens == "fisheye" else [0.002, 0.005, 2e-4, 2e-4, 0.005]
    )
    errors = np.diag(
        [0.001 * camera.fx, 0.0002 * camera.fy, 0.001 * camera.fx, 0.001 * camera.fy, *distortion]
    )
    errors[1, 0] = 0.001 * camera.fy  # the focal lengths err together
    return errors


def normal_draws(covariance: Array, count: int = DRAW_COUNT) -> Array:
    """(count, n) seeded draws. Where n allows, their own covariance is exactly the one asked for."""
    sigmas = np.sqrt(np.maximum(np.diag(covariance), 1e-30))
    variances, axes = np.linalg.eigh(covariance / np.outer(sigmas, sigmas))
    noise = np.random.default_rng(0).standard_normal((count, len(covariance)))
    # The largest axes come last, and are the ones worth making exact.
    noise[:, -count:] = np.linalg.qr(noise[:, -count:])[0] * np.sqrt(count)
    return (noise * np.sqrt(np.maximum(variances, 0))) @ axes.T * sigmas


_STANDARD_DRAWS = normal_draws(np.eye(6), 400)


def error_bar(covariance: Array) -> float:
    """The error in millimetres that a twist with this covariance stays under 95% of the time."""
    variances, axes = np.linalg.eigh(covariance)
    shifts = _STANDARD_DRAWS @ (_MOVEMENT @ (axes * np.sqrt(np.maximum(variances, 0)))).T
    errors = np.sqrt((shifts.reshape(-1, 8, 3) ** 2).sum(2)).mean(1)
    return float(np.sort(errors)[int(0.95 * len(errors))])


@dataclass(frozen=True)
class CalibrationSamples:
    """Samples from the covariance of a calibration, for one sensor: marker size, lens and marker poses."""

    size_and_lens: Array
    """(draws, 10)"""
    markers: Array | None = None
    """(draws, markers, 6), each in the marker's own frame."""
    correlation: float = _UNSURVEYED_CORRELATION
    """How much more the edges of one marker err together than independent ones would."""

    @classmethod
    def without_survey(cls, camera: CameraModel) -> "CalibrationSamples":
        """The field's faults then show in the scatter of the markers alone."""
        return cls(np.pad(normal_draws(np.eye(9)) @ typical_lens_errors(camera).T, ((0, 0), (1, 0))))


class ErrorModel:
    def __init__(self, tracker: PoseTracker, samples: CalibrationSamples) -> None:
        self._tracker, self._samples = tracker, samples
        self._own, self._prior = tracker.own_columns, np.diag(tracker.precision)
        self._marker_twists = None
        if samples.markers is not None:
            self._marker_twists = adjoint(tracker.field.T_world_marker) @ samples.markers.transpose(1, 2, 0)

    def marker_grams(self, pose: CameraPose) -> tuple[Array, Array]:
        """The markers that a pose stands on, and each one's share of its normal equations."""
        tracker, (seen, stride) = self._tracker, thinned(pose.sightings, _ENOUGH_EDGES)
        rows = tracker.rows(seen, pose.T_camera_world, pose.edge_bias_px, pose.motion, LENS.stop)
        weights = (
            stride
            * robust_weights(rows[:, 0], robust_sigma(rows[:, 0], LEAST_EDGE_SIGMA_PX))
            / self._samples.correlation
        )
        markers = np.flatnonzero(np.bincount(seen.marker))
        return markers, grams(rows, weights, seen.marker, len(tracker.field))[markers]

    def information(self, marker_grams: Array) -> Array:
        """The normal matrix of the image's own unknowns, with their prior."""
        return marker_grams.sum(0)[np.ix_(self._own, self._own)] + self._prior

    def error_mm(self, markers: Array, marker_grams: Array, further: Array | None = None) -> float:
        """`further` is the information that other measurements gave the pose."""
        own, information = (
            marker_grams[:, self._own],
            self.information(marker_grams) + (0 if further is None else further),
        )
        covariance = inverse = np.linalg.inv(information)
        if len(markers) >= _MARKERS_FOR_JACKKNIFE and further is None:
            without_each = np.linalg.solve(information - own[..., self._own], own[..., :1])[..., 0]
            # No marker's absence shows the part of a motion that only its prior decides.
            by_motion = inverse[:, POSE_COLUMNS - 1 :]
            covariance = without_each.T @ without_each + by_motion @ by_motion.T
        shifts = inverse @ self._calibration_gradients(markers, own)
        return error_bar((covariance + shifts @ shifts.T / shifts.shape[1])[:6, :6])

    def zoom(self, markers: Array, marker_grams: Array) -> MeasuredZoom:
        """The change of focal length that suits the edges best, if the pose is free to follow."""
        total, camera = marker_grams.sum(0), self._tracker.camera
        change = np.zeros(len(total))
        change[LENS][:2] = camera.fx, camera.fy
        change[self._own] = -np.linalg.solve(self.information(marker_grams), total[self._own] @ change)
        rows = change @ marker_grams
        # At the fitted pose, the edges pull on the motion as hard as its prior pulls back.
        of_motion = self._own[POSE_COLUMNS - 1 :]
        information = rows.sum(0) @ change + change[of_motion] @ change[of_motion] + LEAST_ZOOM_INFORMATION
        zoom = (total[RESIDUAL, of_motion] @ change[of_motion] - rows[:, RESIDUAL].sum()) / information
        between_markers = np.linalg.norm(rows[:, RESIDUAL] + zoom * rows @ change) / information
        of_calibration = self._calibration_gradients(markers, rows[:, None]) / information
        of_edges = (systematic_inflation(total[RESIDUAL, RESIDUAL]) - 1) / information
        bias = np.sqrt(np.mean(of_calibration**2) + of_edges)
        return MeasuredZoom(float(zoom), float(max(information**-0.5, between_markers)), float(bias))

    def _calibration_gradients(self, markers: Array, rows: Array) -> Array:
        """(k, draws): what each draw of the calibration's errors adds to these (markers, k, columns) rows."""
        gradients = rows.sum(0)[:, SIZE : LENS.stop] @ self._samples.size_and_lens.T
        if self._marker_twists is not None:
            gradients += np.tensordot(rows[..., TWIST], self._marker_twists[markers], ([0, 2], [0, 1]))
        return gradients
