"""Bundle adjustment of markers, camera poses and lenses, by Gauss-Newton steps.

Unknowns: each shot's pose, edge biases and, under a rolling shutter, motion, which a Schur complement
eliminates (`equations.py`); each marker's pose; the markers' apparent size; and for each sensor nine numbers
of its lens and five of its depth.
Residuals: the distance in pixels of each cell edge or corner from its projection, under a Cauchy loss. For
loose markers, also the distance of the measured depth from each marker's plane.
Priors: the drawing (`marker_prior.py`), the camera file (`lens.py`), and a small bias of the apparent size.
A drawing fixes the world frame. Without one, a gauge constraint keeps the frame where it starts.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import held_out_gain
from viewsphere.calibration.markers.edges import Sightings
from viewsphere.calibration.markers.field import MarkerField, scaled
from viewsphere.calibration.pose.shutter import NO_MOTION, RollingShutter
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.calibration.pose.uncertainty import LENS_NUMBERS
from viewsphere.calibration.survey.equations import ShotEquations, Unknowns, summed
from viewsphere.calibration.survey.lens import LensPrior, measured_prior, supported_prior
from viewsphere.calibration.survey.linearisation import DEPTH_SIGMAS, linearise_sensor
from viewsphere.calibration.survey.marker_prior import LOOSE_STEP_SIGMAS, MarkerPrior, gauge_precision
from viewsphere.calibration.survey.placement import PosedShot
from viewsphere.calibration.survey.unknown_lens import unfixed_lens
from viewsphere.calibration.survey.zoom import zoom_form
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import from_vector, invert, to_vector
from viewsphere.parallel import parallel_map

_FOLDS = 3
_JACKKNIFE_RUNS = 6
"""Consecutive shots share their focus and much of their viewpoint, so they are left out together."""
_MIN_LENS_GAIN = 0.003
"""The share of the held-out cost that a refined lens has to save."""
_PRIOR_ROUNDS = 5
"""Of re-estimating the marker prior's widths, which settle in about three."""
_Lenses = dict[str, LensPrior]


class Bundle:
    """The survey's present estimate. A step is `observe`, then `linearise`, then `advance`.

    The lenses of the sensors named as `unknown` are always free, and `cameras` holds only a first one.
    """

    def __init__(
        self,
        posed: list[PosedShot],
        field: MarkerField,
        cameras: Mapping[str, CameraModel],
        drawing: MarkerField | None,
        unknown: Set[str] = frozenset(),
    ) -> None:
        self.posed, self.field, self.drawing, self.unknown = posed, field, drawing, unknown
        self.given, self.cameras = dict(cameras), dict(cameras)
        self.sensors = list(cameras)
        self.unknowns = Unknowns(len(cameras), len(field))
        self.shutters: dict[str, RollingShutter] = {}
        self.duplicated: set[int] = set()
        self._reset_priors()
        self.depth_errors = np.zeros((len(cameras), len(DEPTH_SIGMAS)))
        self.correlation, self.residual_px = dict.fromkeys(cameras, 1.0), dict.fromkeys(cameras, np.inf)
        self.sightings: list[Sightings] = []
        self._size_change, self._size_sigma = 0.0, np.inf
        self._equations: list[ShotEquations] = []

    def _reset_priors(self) -> None:
        self.lenses = self._all_lenses(free=False)
        self.marker_prior = MarkerPrior(self.drawing) if self.drawing else None

    def restart(self, shutters: Mapping[str, RollingShutter]) -> None:
        """Takes on these rolling shutters, and forgets the priors, lenses and zooms learnt without them."""
        self.shutters = dict(shutters)
        self._reset_priors()
        self.cameras = self.given | {name: self.cameras[name] for name in self.unknown}
        for view in self.posed:
            view.zoom, view.motion = None, NO_MOTION

    def views_of(self, name: str) -> list[tuple[PosedShot, Sightings]]:
        """One sensor's shots, each with its latest sightings."""
        return [each for each in zip(self.posed, self.sightings, strict=True) if each[0].shot.sensor == name]

    def _trackers(self) -> Callable[[PosedShot], PoseTracker]:
        """Gives each shot's tracker, for the field and the lenses as they are now."""
        tracker_for, cameras = cache(partial(PoseTracker, self.field)), dict(self.cameras)
        return lambda view: tracker_for(
            view.lens(cameras[view.shot.sensor]), self.shutters.get(view.shot.sensor)
        )

    def _all_lenses(self, free: bool) -> _Lenses:
        return {
            name: LensPrior.of_unknown(camera) if name in self.unknown else LensPrior.of(camera, free)
            for name, camera in self.given.items()
        }

    @property
    def free_lenses(self) -> set[str]:
        return {name for name, lens in self.lenses.items() if lens.is_free}

    @property
    def shot_counts(self) -> Array:
        """In how many shots each marker is measured."""
        return np.sum([np.bincount(seen.marker, minlength=len(self.field)) > 0 for seen in self.sightings], 0)

    @property
    def deviations(self) -> Array:
        """(n, 6): each marker's twist from the drawing, in the drawn marker's frame."""
        if self.drawing is None:
            return np.zeros((len(self.field), 6))
        return to_vector(invert(self.drawing.T_world_marker) @ self.field.T_world_marker)

    def _lens_change(self, name: str) -> Array:
        return (self.cameras[name].packed - self.given[name].packed)[:LENS_NUMBERS]

    def rescale(self, factor: float) -> None:
        """For loose markers, whose size is not known beforehand."""
        self.field = scaled(self.field, factor)
        self.depth_errors[:, :2] = (self.depth_errors[:, :2] + [1, 0]) * factor - [1, 0]
        for view in self.posed:
            view.T_camera_world[:3, 3] *= factor
            view.motion = view.motion * np.repeat([1, factor, 1, factor], 3)

    def observe(self, on_edges: bool) -> None:
        """Takes new sightings at the present poses. A marker whose edges are not found keeps its corners."""
        tracker_of = self._trackers()

        def sight(view: PosedShot) -> Sightings:
            tracker = tracker_of(view)
            corners = tracker.corner_sightings(view.agreeing)
            if not on_edges:
                return corners
            edges = tracker.measure(view.shot.grey, view.T_camera_world, motion=view.motion)
            rest = corners.subset(~np.isin(corners.marker, edges.marker))
            return Sightings(np.append(edges.marker, rest.marker), np.vstack([edges.lines, rest.lines]))

        self.sightings = list(parallel_map(sight, self.posed))

    def linearise(self, with_depth: bool | None = None, hold_zooms: bool = False) -> None:
        """By default depth joins in for loose markers. With a drawing it could only blur what the edges
        fix."""
        with_depth = self.drawing is None if with_depth is None else with_depth
        equations: dict[int, ShotEquations] = {}
        self._size_sigma, tracker_of = np.inf, self._trackers()
        for sensor, name in enumerate(self.sensors):
            if own := [i for i, view in enumerate(self.posed) if view.shot.sensor == name]:
                depth = self.depth_errors[sensor] if with_depth else None
                found = linearise_sensor(
                    self.unknowns,
                    sensor,
                    self.cameras[name],
                    self.field,
                    self.views_of(name),
                    tracker_of,
                    depth,
                )
                equations.update(zip(own, found.shots, strict=True))
                self.correlation[name], self.residual_px[name] = found.correlation, found.residual_px
                self._size_sigma = min(self._size_sigma, found.size_sigma)
        self._equations = [
            equations[i] if view.zoom is None or hold_zooms else equations[i].with_free_zoom()
            for i, view in enumerate(self.posed)
        ]
        self._form = summed(self._equations, self.unknowns)

    def advance(self) -> None:
        """One Gauss-Newton step from the last linearisation."""
        step, at, tracker_of = self._solve(self._form, self.lenses), self.unknowns, self._trackers()
        for view, equations in zip(self.posed, self._equations, strict=True):
            own = equations.pose_step(step)
            stepped = tracker_of(view).stepped(view.T_camera_world, view.edge_bias, view.motion, own[:-1])
            view.T_camera_world, view.edge_bias, view.motion = stepped
            view.zoom = None if view.zoom is None else view.zoom + own[-1]
        moved = self.field.T_world_marker @ from_vector(step[at.markers].reshape(-1, 6))
        self.field = replace(self.field, T_world_marker=moved, sizes=self.field.sizes * (1 + step[at.size]))
        self._size_change += step[at.size]
        for sensor, name in enumerate(self.sensors):
            self.depth_errors[sensor] += step[at.depth(sensor)]
            refined = _changed(self.cameras[name], step[at.lens(sensor)])
            if name in self.unknown and not min(refined.fx, refined.fy) > 0:
                raise unfixed_lens(name, "the fit does not settle")
            self.cameras[name] = refined if name in self.free_lenses else self.given[name]

    def iterate(self, rounds: int, on_edges: bool) -> None:
        self.observe(on_edges)
        for _ in range(rounds):
            self.linearise()
            self.advance()

    def _with_priors(self, form: Array, lenses: _Lenses) -> tuple[Array, Array]:
        """The normal matrix and the gradient."""
        values, sigmas, at = np.zeros(len(self.unknowns)), np.ones(len(self.unknowns)), self.unknowns
        values[at.size], sigmas[at.size] = self._size_change, self._size_sigma
        for sensor, name in enumerate(self.sensors):
            values[at.lens(sensor)] = self._lens_change(name)
            values[at.depth(sensor)], sigmas[at.depth(sensor)] = self.depth_errors[sensor], DEPTH_SIGMAS
        values[at.markers] = self.deviations.ravel()
        sigmas[at.markers] = np.tile(LOOSE_STEP_SIGMAS, len(self.field))
        precision = np.diag(sigmas**-2)
        for sensor, name in enumerate(self.sensors):
            precision[at.lens(sensor), at.lens(sensor)] = lenses[name].precision
        if self.marker_prior:
            precision[at.markers, at.markers] = self.marker_prior.precision
        else:
            precision[at.markers, at.markers] += gauge_precision(self.field)
        return form[1:, 1:] + precision, form[1:, 0] + precision @ values

    def _solve(self, form: Array, lenses: _Lenses) -> Array:
        normal, gradient = self._with_priors(form, lenses)
        return -cho_solve(cho_factor(normal), gradient)

    def _fit_with_free_lenses(self) -> tuple[Array, Array]:
        """The step and its covariance."""
        normal, gradient = self._with_priors(self._form, self._all_lenses(free=True))
        covariance = cho_solve(cho_factor(normal), np.eye(len(normal)))
        return -covariance @ gradient, covariance

    def _cost(self, sensor: int, step: Array) -> float:
        return sum(shot.cost(step) for shot in self._equations if shot.sensor == sensor)

    def learn_marker_prior(self) -> None:
        at = self.unknowns.markers
        for _ in range(_PRIOR_ROUNDS):
            if self.marker_prior:
                step, covariance = self._fit_with_free_lenses()
                deviations = self.deviations + step[at].reshape(-1, 6)
                self.marker_prior.learn(deviations, covariance[at, at], self.shot_counts)

    def zoom_evidence(self, name: str) -> tuple[Array, float]:
        """What `zoomed_shots` needs of a sensor: its `zoom_form`, and its edges' sum of squares."""
        sensor, free = self.sensors.index(name), self._all_lenses(free=True)
        normal, gradient = self._with_priors(self._form, free | {name: free[name].flat()})
        shots = [shot for shot in self._equations if shot.sensor == sensor]
        zooms = [view.zoom or 0.0 for view in self.posed if view.shot.sensor == name]
        # With no camera file to go by, the lens that most shots share stands for one.
        present = np.append(self._lens_change(name) * (name not in self.unknown), zooms)
        form = zoom_form(normal, gradient, shots, self.unknowns.lens(sensor), present)
        return form, self._cost(sensor, self._solve(self._form, free))

    def choose_lenses(self, refinable: set[str]) -> dict[str, float]:
        """Frees what the images support. Returns the share of each sensor's held-out cost that this saves."""
        self.lenses = self._supported_lenses(refinable)
        refined = self.free_lenses - self.unknown
        gains = self._held_out_gains() if refined else {}
        if rejected := {name for name in refined if gains[name] < _MIN_LENS_GAIN}:
            self.lenses = self._supported_lenses(self.free_lenses - rejected)
        return gains

    def _supported_lenses(self, refinable: set[str]) -> _Lenses:
        (step, covariance), lenses = self._fit_with_free_lenses(), {}
        for sensor, name in enumerate(self.sensors):
            at = self.unknowns.lens(sensor)
            change, cost = self._lens_change(name) + step[at], self._cost(sensor, step)
            given, own = self.given[name], covariance[at, at]
            if name in self.unknown:
                lenses[name] = measured_prior(given, own, cost, self._jackknife(sensor))
            else:
                lenses[name] = supported_prior(given, change, own, cost, name in refinable)
        return lenses

    def _jackknife(self, sensor: int) -> Array:
        """The covariance of a sensor's lens, from fits that each leave out one run of its shots."""
        shots = [shot for shot in self._equations if shot.sensor == sensor]
        free, lens, count = self._all_lenses(free=True), self.unknowns.lens(sensor), _JACKKNIFE_RUNS
        runs = (shots[i * len(shots) // count : (i + 1) * len(shots) // count] for i in range(count))
        steps = [self._solve(self._form - summed(run, self.unknowns), free)[lens] for run in runs]
        return (count - 1) * np.cov(steps, rowvar=False, bias=True)

    def _held_out_gains(self) -> dict[str, float]:
        """By cross-validation over the shots, between the lenses as given and as they would be refined."""
        costs = np.zeros((2, len(self.posed)))
        for fold in range(_FOLDS):
            out = self._equations[fold::_FOLDS]
            rest = self._form - summed(out, self.unknowns)
            for model, lenses in enumerate((self._all_lenses(free=False), self.lenses)):
                step = self._solve(rest, lenses)
                costs[model, fold::_FOLDS] = [shot.cost(step) for shot in out]
        sensors = np.array([shot.sensor for shot in self._equations])
        return {name: held_out_gain(*costs[:, sensors == sensor]) for sensor, name in enumerate(self.sensors)}

    def covariance(self) -> Array:
        """The covariance of the unknowns, with each lens as uncertain as `choose_lenses` found it."""
        _, covariance = self._fit_with_free_lenses()
        at = np.r_[tuple(self.unknowns.lens(sensor) for sensor in range(len(self.sensors)))]
        formal = covariance[np.ix_(at, at)]
        regression = np.linalg.solve(formal, covariance[at])
        judged = block_diag(*(self.lenses[name].covariance for name in self.sensors))
        return covariance + regression.T @ (judged - formal) @ regression


def _changed(camera: CameraModel, step: Array) -> CameraModel:
    packed = camera.packed
    packed[:LENS_NUMBERS] += step
    count = 4 if camera.lens == "fisheye" else max(len(camera.distortion), 5)
    numbers = dict(zip(("fx", "fy", "cx", "cy"), packed.tolist(), strict=False))
    return camera.model_copy(update=numbers | {"distortion": tuple(packed[4 : 4 + count].tolist())})
