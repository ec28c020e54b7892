"""Finding out whether depth is registered to colour, and the registration if it is not, by edge alignment.

Neither markers nor poses are needed, so a wrongly printed field cannot mislead it. A search over zoom and
shift, by FFT cross-correlation, finds where the edges agree best. L-BFGS then refines that.

Unknowns: those of `Registration`, and how far the sensor fattens outlines.

Objective: the mean support that colour's edges give to the moved depth edges (see `edges`).

Priors: weak zero-mean Gaussians on the roll, the shift and the fattening.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.calibration.depth.edges import SLACK, ColourEdges, DepthEdges, working_step
from viewsphere.calibration.depth.registration import Registration
from viewsphere.geometry.camera import CameraModel
from viewsphere.parallel import parallel_map

EdgePair = tuple[ColourEdges, DepthEdges]

# Lengths are working pixels, as in `edges`.
_ZOOMS = 1.02 ** np.arange(-12, 19)
"""The zooms searched, from 0.79 to 1.43. Half a step moves the image's corner by about one coarse pixel."""
_COARSE, _FARTHEST_SHIFT = 3, 84
"""The search's pixel, and its reach: a baseline of 60 mm at a distance of 400 mm."""
_CARMINE_SIZE, _CARMINE_STRETCH = (1280, 1024), 1024 / 960
"""A Carmine's depth has 960 rows at this size, and OpenNI2 leaves open whether they span all 1024."""
_MIN_EDGES = 200
"""With fewer depth edge pixels than this, about one small outline, nothing is fitted."""
_MIN_GAIN = 1.05
"""The search must raise the support by this factor for a fit to be worth its time."""
_SIGNIFICANT = 4.5
"""The z-score that the gain in support must reach, summed over the images' cells."""
_REPEATABLE = 1.5
"""How far the fits to two halves of the views may differ: less than the slack that markers correct."""
_TYPICAL_RADIUS = 200.0
"""This radius makes zoom and roll into lengths, so that the optimiser's unknowns have one scale."""
_PRIOR_SIGMAS, _PRIOR_WEIGHT = np.array([3.0, 12.0, 12.0, 1.0]), 0.002
"""The priors' sigmas for roll, shift and fattening, and the share of the support that one sigma costs."""


@dataclass(frozen=True)
class RegistrationFit:
    """What the edges say about a stream's registration."""

    support: float
    """The depth edges' mean support, once they are registered."""
    registration: Registration | None = None
    """None if depth is registered already, or too few edges tell."""
    off_px: float = 0.0
    """How far it moves depth, in image pixels."""
    repeatable: bool = True
    """Whether two halves of the views agree on it."""


def fit_registration(pairs: Sequence[EdgePair], camera: CameraModel) -> RegistrationFit:
    """Fits a registration to the edges of a few views, each of which must have depth edges."""
    if (count := sum(len(edges) for _, edges in pairs)) < _MIN_EDGES:
        return RegistrationFit(0.0)
    before = np.concatenate([colour.support_by_cell(edges) for colour, edges in pairs])
    step = working_step(camera)
    K = np.array([[1, 0, (1 - step) / 2], [0, 1, (1 - step) / 2], [0, 0, step]]) / step @ camera.K
    problem = _Alignment(pairs, K, float(np.median(np.concatenate([edges.depths for _, edges in pairs]))))
    if (start := _search(problem)) is None:
        return RegistrationFit(before.sum() / count)
    best = problem.fit_from_shift(*start)
    as_it_lies = problem
    if camera.size == _CARMINE_SIZE and (
        start := _search(stretched := replace(problem, stretch=_CARMINE_STRETCH))
    ):
        rival = stretched.fit_from_shift(*start)
        if stretched.support(rival) > problem.support(best):
            problem, best = stretched, rival
    moved = list(zip(pairs, problem.moved(best, fatten=False), strict=True))
    after = np.concatenate([colour.support_by_cell(edges, points) for (colour, edges), points in moved])
    # The slack lets each view take up much of an offset of a few pixels, so the test is made without too.
    strict_gain = np.concatenate(
        [
            colour.support_by_cell(edges, points, slack=False) - colour.support_by_cell(edges, slack=False)
            for (colour, edges), points in moved
        ]
    )
    offset = problem.distance(best, np.zeros_like(best), as_it_lies)
    if offset <= SLACK or not (_is_significant(after - before) or _is_significant(strict_gain)):
        return RegistrationFit(before.sum() / count)
    halves = [replace(problem, pairs=pairs[half::2]).fit(best) for half in range(min(len(pairs), 2))]
    repeatable = len(halves) == 2 and problem.distance(halves[0], halves[1]) < _REPEATABLE
    return RegistrationFit(after.sum() / count, problem.registration(best), offset * step, repeatable)


def _is_significant(gain_by_cell: Array) -> bool:
    return bool(gain_by_cell.sum() > _SIGNIFICANT * np.linalg.norm(gain_by_cell))


@dataclass(frozen=True)
class _Alignment:
    """Unknowns: zoom, roll, the shift (2) at `usual_mm`, the parallax (2) in that shift, and fattening."""

    pairs: Sequence[EdgePair]
    K: Array
    usual_mm: float
    stretch: float = 1.0

    def registration(self, x: Array) -> Registration:
        focal = np.diag(self.K)[:2]
        return Registration.model_construct(
            zoom=float(1 + x[0] / _TYPICAL_RADIUS),
            roll=float(np.degrees(x[1] / _TYPICAL_RADIUS)),
            shift=tuple(((x[2:4] - x[4:6]) / focal).tolist()),
            baseline=tuple((x[4:6] * self.usual_mm / focal).tolist()),
            stretch=self.stretch,
        )

    def moved(self, x: Array, fatten: bool = True) -> list[Array]:
        A, b = self.registration(x).in_pixels(self.K)
        return [
            edges.points @ A[:, :2].T + A[:, 2] + b / edges.depths[:, None] - fatten * x[6] * edges.normals
            for _, edges in self.pairs
        ]

    def distance(self, x: Array, other: Array, its_problem: "_Alignment | None" = None) -> float:
        """How far apart the two put the edges that colour confirms, on average."""
        theirs = (its_problem or self).moved(other, fatten=False)
        apart = np.vstack(self.moved(x, fatten=False)) - np.vstack(theirs)
        return float(np.average(np.linalg.norm(apart, axis=1), weights=np.maximum(self._supports(x), 1e-6)))

    def _supports(self, x: Array) -> Array:
        moved = zip(self.pairs, self.moved(x), strict=True)
        return np.concatenate([colour.support(edges, points) for (colour, edges), points in moved])

    def support(self, x: Array) -> float:
        """The mean over all edges, less the priors."""
        sigmas = np.array([x[1], *(x[2:4] - x[4:6]), x[6]]) / _PRIOR_SIGMAS
        mean = float(self._supports(x).mean())
        return mean - abs(mean) * _PRIOR_WEIGHT * float(sigmas @ sigmas)

    def fit(self, start: Array) -> Array:
        # Differences over a third of a pixel pass over the kinks of bilinear interpolation.
        steps = np.eye(len(start)) / 3
        scale = max(self.support(start), 1e-3)

        def slopes(x: Array) -> Array:
            return np.array([self.support(x - step) - self.support(x + step) for step in steps]) * 1.5 / scale

        options = {"maxiter": 30, "maxls": 5}
        found = scipy.optimize.minimize(
            lambda x: -self.support(x) / scale, start, jac=slopes, method="L-BFGS-B", options=options
        )
        return found.x

    def fit_from_shift(self, zoom: float, shift: Array) -> Array:
        """Fits from the search's result, taking its shift once as constant and once as parallax."""
        start = np.array([(zoom - 1) * _TYPICAL_RADIUS, 0, *shift, 0, 0, 0])
        starts = [start]
        depths = np.concatenate([edges.depths for _, edges in self.pairs])
        found_at = np.average(1 / depths, weights=np.maximum(self._supports(start), 1e-6) ** 2)
        parallax = shift / (found_at * self.usual_mm)
        starts.append(np.array([start[0], 0, *parallax, *parallax, 0]))
        return max(map(self.fit, starts), key=self.support)


def _search(problem: _Alignment) -> tuple[float, Array] | None:
    """The zoom and shift with the most support, unless depth does nearly as well where it lies."""
    height, width = (side // _COARSE for side in problem.pairs[0][0].map.shape[:2])
    if min(height, width) < 2:
        return None
    reach, centre = _FARTHEST_SHIFT // _COARSE, problem.K[:2, 2]
    shape = [scipy.fft.next_fast_len(max(side, reach + 1) + reach) for side in (height, width)]
    shifts = np.arange(-reach, reach + 1)
    # An orientation is a complex number, so one correlation covers both of its parts.
    spectra, orientations = [], []
    for colour, edges in problem.pairs:
        whole = colour.map[: height * _COARSE, : width * _COARSE]
        coarse = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA).view(np.complex64)[..., 0]
        spectra.append(scipy.fft.fft2(coarse, shape))
        orientations.append(edges.orientations @ np.array([1, 1j], np.complex64))

    def support_by_shift(zoom: float) -> Array:
        correlation = np.zeros(shape, np.complex64)
        for (_, edges), spectrum, oriented in zip(problem.pairs, spectra, orientations, strict=True):
            zoomed = (edges.points - centre) * (zoom, zoom * problem.stretch) + centre
            columns, rows = np.floor((zoomed.T + 0.5) / _COARSE).astype(int)
            inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
            drawn = np.zeros(shape, np.complex64)
            np.add.at(drawn.ravel(), (rows * shape[1] + columns)[inside], oriented[inside])
            correlation += spectrum * scipy.fft.fft2(drawn, overwrite_x=True).conj()
        return scipy.fft.ifft2(correlation).real[np.ix_(shifts, shifts)]

    support = np.array(list(parallel_map(support_by_shift, _ZOOMS)))
    within_slack = np.abs(shifts) * _COARSE <= SLACK
    as_it_lies = support[np.argmin(np.abs(_ZOOMS - 1))][within_slack][:, within_slack].max()
    index, row, column = np.unravel_index(support.argmax(), support.shape)
    if problem.stretch == 1 and support.max() < _MIN_GAIN * as_it_lies:
        return None
    return float(_ZOOMS[index]), shifts[[column, row]] * float(_COARSE)
