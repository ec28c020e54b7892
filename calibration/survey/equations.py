"""The normal equations of the survey, with each shot's own pose eliminated by a Schur complement.

The unknowns that remain are, in order: the markers' apparent size; for each sensor nine numbers of its lens
and five of its depth; for each marker a rotation and a translation in its own frame.
"""

from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.pose.residuals import (
    ALL_COLUMNS,
    LENS,
    POSE_COLUMNS,
    RESIDUAL,
    TWIST,
    own_unknowns,
)
from viewsphere.geometry.camera import CameraModel
from viewsphere.jit import kernel

_SHARED = np.array([RESIDUAL, *range(POSE_COLUMNS, ALL_COLUMNS)])
_FOCAL_LENGTHS = np.searchsorted(_SHARED, [LENS.start, LENS.start + 1])
_PER_SENSOR = 14
_WIDEST_ZOOM = 0.05
"""A prior on one step of a shot's zoom, for a shot that does not measure it."""


@dataclass(frozen=True)
class Unknowns:
    sensor_count: int
    marker_count: int
    size = 0

    def lens(self, sensor: int) -> slice:
        return slice(1 + _PER_SENSOR * sensor, 10 + _PER_SENSOR * sensor)

    def depth(self, sensor: int) -> slice:
        return slice(10 + _PER_SENSOR * sensor, 15 + _PER_SENSOR * sensor)

    @property
    def markers(self) -> slice:
        return slice(1 + _PER_SENSOR * self.sensor_count, len(self))

    def __len__(self) -> int:
        return 1 + _PER_SENSOR * self.sensor_count + 6 * self.marker_count


@dataclass(frozen=True)
class ShotEquations:
    """A shot's cost, at its best pose, as a quadratic form in (1, the unknowns that it touches)."""

    sensor: int
    touched: Array
    form: Array
    own_step: Array
    """Takes the same vector to the step of the shot's pose, its edge biases, any motion, and its zoom."""
    zoom: Array
    """The value of that vector which lengthens the focal length by its own amount."""

    @classmethod
    def of(
        cls,
        unknowns: Unknowns,
        sensor: int,
        camera: CameraModel,
        markers: Array,
        grams: Array,
        adjoints: Array,
        prior_values: Array,
    ) -> "ShotEquations":
        """`grams` has one entry for each of the `markers` seen, `adjoints` likewise.

        `prior_values` are those of the shot's own unknowns, as `PoseTracker.prior_values` gives them.
        """
        count, shared = len(markers), len(_SHARED)
        total, (own, precision) = grams.sum(0), own_unknowns(grams.shape[1] > ALL_COLUMNS)
        total[own, RESIDUAL] += precision * prior_values
        total[RESIDUAL, RESIDUAL] += precision @ prior_values**2
        by_marker = grams[:, :, TWIST] @ adjoints
        with_markers = by_marker.transpose(1, 0, 2).reshape(len(total), -1)
        form = np.zeros((shared + 6 * count,) * 2)
        form[:shared] = np.hstack([total[np.ix_(_SHARED, _SHARED)], with_markers[_SHARED]])
        form[:, :shared] = form[:shared].T
        block = shared + np.arange(6 * count).reshape(count, 6)
        form[block[:, :, None], block[:, None]] = adjoints.transpose(0, 2, 1) @ by_marker[:, TWIST]
        coupling = np.hstack([total[np.ix_(own, _SHARED)], with_markers[own]])
        own_step = -np.linalg.solve(total[np.ix_(own, own)] + np.diag(precision), coupling)
        of_markers = unknowns.markers.start + (6 * markers[:, None] + np.arange(6)).ravel()
        touched = np.r_[unknowns.size, unknowns.lens(sensor), unknowns.depth(sensor), of_markers]
        zoom = np.zeros(len(form))
        zoom[_FOCAL_LENGTHS] = camera.fx, camera.fy
        return cls(sensor, touched, form + coupling.T @ own_step, np.vstack([own_step, 0 * zoom]), zoom)

    def with_free_zoom(self) -> "ShotEquations":
        """The same with the shot's own zoom eliminated too, so that it says nothing of the focal length."""
        coupling = self.form @ self.zoom
        zoom_step = -coupling / (coupling @ self.zoom + _WIDEST_ZOOM**-2)
        own_step = self.own_step + np.outer(self.own_step @ self.zoom, zoom_step)
        own_step[-1] = zoom_step
        return replace(self, form=self.form + np.outer(coupling, zoom_step), own_step=own_step)

    def _vector(self, step: Array) -> Array:
        return np.append(1, step[self.touched])

    def cost(self, step: Array) -> float:
        return float(self._vector(step) @ self.form @ self._vector(step))

    def pose_step(self, step: Array) -> Array:
        return self.own_step @ self._vector(step)


def summed(shots: list[ShotEquations], unknowns: Unknowns) -> Array:
    """The quadratic form of several shots, in (1, all unknowns)."""
    form = np.zeros((len(unknowns) + 1,) * 2)
    for shot in shots:
        places = np.append(0, shot.touched + 1)
        _add_at(form, places, shot.form)
    return form


@kernel
def _add_at(total: Array, places: Array, part: Array) -> None:
    for i in range(len(places)):
        for j in range(len(places)):
            total[places[i], places[j]] += part[i, j]


def correlation_factor(grams: Array, adjoints: Array) -> Array:
    """Per marker, the variance of its edges' common shift over that which independent edges would have.

    Edges of one marker share its flaws, so without this the survey would understate its covariance.
    """
    slide = adjoints[:, :, 3:5]
    information = slide.transpose(0, 2, 1) @ grams[:, TWIST, TWIST] @ slide
    pull = slide.transpose(0, 2, 1) @ grams[:, TWIST, :1]
    return (pull * np.linalg.solve(information + 1e-6 * np.eye(2), pull)).sum((1, 2)) / 2
