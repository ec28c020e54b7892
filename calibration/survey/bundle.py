"""Bundle adjustment of markers, shots and lenses, on corners or on cell edges."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve

from calibration.least_squares import (
    grams,
    held_out_gain,
    marginalised,
    robust_sigma,
    robust_step,
    robust_weights,
)
from calibration.markers.edges import Sightings
from calibration.markers.field import MarkerField, scaled
from calibration.pose.residuals import (
    ALL_COLUMNS,
    DEPTH,
    RESIDUAL,
    marker_planes,
    sighting_rows,
    surface_rows,
)
from calibration.pose.tracker import PoseTracker, moved_by
from calibration.pose.uncertainty import LENS_NUMBERS
from calibration.survey.equations import ShotEquations, Unknowns, correlation_factor, summed
from calibration.survey.lens import LensFreedom, supported_freedom
from calibration.survey.placement import PosedShot
from calibration.survey.straying import Straying
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, cross_matrix, from_vector, invert, to_vector
from viewsphere.progress import parallel_map

_LOOSE_STEP = np.array([0.3] * 3 + [50.0] * 3)
_SIZE_BIAS_PER_RESIDUAL = 0.05
"""How far blur can bias a marker's apparent width, as a share of the edges' scatter."""
_DEPTH_SIGMAS = np.array([0.1, 10.0, 0.01, 0.01, 0.01])
_LEAST_DEPTH_SIGMA_MM = 0.5
_FOLDS = 3
_MIN_LENS_GAIN = 0.003
_Lenses = dict[str, LensFreedom]


class Bundle:
    """A drawing fixes the world frame. Without one, depth joins in and the frame stays as it starts."""

    def __init__(
        self,
        posed: list[PosedShot],
        field: MarkerField,
        cameras: Mapping[str, CameraModel],
        drawing: MarkerField | None,
    ) -> None:
        self.posed, self.field, self.drawing = posed, field, drawing
        self.given, self.cameras = dict(cameras), dict(cameras)
        self.sensors = list(cameras)
        self.unknowns = Unknowns(len(cameras), len(field))
        self.lenses = self._all_lenses(free=False)
        self.straying = Straying(drawing) if drawing else None
        self.depth_errors = np.zeros((len(cameras), 5))
        self.residual_px = dict.fromkeys(cameras, 0.0)
        self.correlation = dict.fromkeys(cameras, 1.0)
        self.sightings: list[Sightings] = []
        self._size_change, self._size_sigma = 0.0, 1e-4
        self._equations: list[ShotEquations] = []

    def _all_lenses(self, free: bool) -> _Lenses:
        return {name: LensFreedom.of(camera, free) for name, camera in self.given.items()}

    @property
    def free_lenses(self) -> set[str]:
        return {name for name, lens in self.lenses.items() if lens.is_free}

    def camera_of(self, view: PosedShot) -> CameraModel:
        return self.cameras[view.shot.sensor].zoomed(view.zoom or 0.0)

    def rescale(self, factor: float) -> None:
        """For loose markers, whose size is not known beforehand."""
        self.field = scaled(self.field, factor)
        self.depth_errors[:, :2] = (self.depth_errors[:, :2] + [1, 0]) * factor - [1, 0]
        for view in self.posed:
            view.T_camera_world[:3, 3] *= factor

    def observe(self, on_edges: bool) -> None:
        """Takes new sightings at the present poses. A marker whose edges are not found keeps its corners."""
        tracker_for = cache(partial(PoseTracker, self.field))

        def sight(view: PosedShot) -> Sightings:
            tracker = tracker_for(self.camera_of(view))
            corners = tracker.corner_sightings(view.agreeing)
            if not on_edges:
                return corners
            edges = tracker.measure(view.shot.grey, view.T_camera_world)
            rest = corners.subset(~np.isin(corners.marker, edges.marker))
            return Sightings(np.append(edges.marker, rest.marker), np.vstack([edges.lines, rest.lines]))

        self.sightings = list(parallel_map(sight, self.posed))

    def linearise(self, with_depth: bool = False) -> None:
        """Depth always joins in for loose markers. With a drawing it could only blur what the edges fix."""
        planes, adjoints = marker_planes(self.field), adjoint(self.field.T_world_marker)
        seen = [np.flatnonzero(np.bincount(sightings.marker)) for sightings in self.sightings]

        def edge_grams(i: int) -> tuple[Array, float]:
            view, sightings = self.posed[i], self.sightings[i]
            lens = self.camera_of(view).packed
            rows = sighting_rows(sightings, planes, lens, view.T_camera_world, view.edge_bias, ALL_COLUMNS)
            sigma = robust_sigma(rows[:, 0], 0.01)
            return grams(rows, robust_weights(rows[:, 0], sigma), sightings.marker, len(planes))[
                seen[i]
            ], sigma

        blocks, sigmas = zip(*parallel_map(edge_grams, range(len(self.posed))), strict=True)
        self._equations, size_sigmas = [], []
        equations = {}
        for index, name in enumerate(self.sensors):
            own = [i for i, view in enumerate(self.posed) if view.shot.sensor == name]
            if not own:
                continue
            factors = np.concatenate([correlation_factor(blocks[i], adjoints[seen[i]]) for i in own])
            self.correlation[name] = max(float(np.median(factors)) / np.log(2), 1.0)
            self.residual_px[name] = float(np.median([sigmas[i] for i in own]))
            distance = np.median([np.linalg.norm(self._centres(i, seen[i]).mean(0)) for i in own])
            width_px = self.cameras[name].fx * np.median(self.field.sizes) / distance
            size_sigmas.append(_SIZE_BIAS_PER_RESIDUAL * self.residual_px[name] / width_px)
            depth = self._depth_grams(index, own, seen) if with_depth or self.drawing is None else {}
            for i in own:
                total = blocks[i] / self.correlation[name] + depth.get(i, 0)
                shot = ShotEquations.of(
                    self.unknowns, index, self.cameras[name], seen[i], total, adjoints[seen[i]]
                )
                equations[i] = shot if self.posed[i].zoom is None else shot.with_free_zoom()
        self._size_sigma = min(size_sigmas)
        self._equations = [equations[i] for i in range(len(self.posed))]
        self._form = summed(self._equations, self.unknowns)

    def _centres(self, shot: int, markers: Array) -> Array:
        return (self.posed[shot].T_camera_world @ self.field.T_world_marker[markers])[:, :3, 3]

    def _depth_grams(self, sensor: int, shots: list[int], seen: list[Array]) -> dict[int, Array]:
        rows, markers = {}, {}
        scale, offset, *rotation = self.depth_errors[sensor]
        R = from_vector([*rotation, 0, 0, 0])[:3, :3]
        for i in shots:
            view, camera = self.posed[i], self.camera_of(self.posed[i])
            if view.shot.depth is not None:
                found = view.shot.depth_samples(camera, self.field, view.T_camera_world, seen[i])
                points = replace(found, measured=found.measured * (1 + scale) + offset).points @ R.T
                T, markers[i] = self.field.T_world_marker[found.marker], found.marker
                rows[i] = surface_rows(points, T[:, :3, 3], T[:, :3, 2], invert(view.T_camera_world))
                rows[i][:, DEPTH.start] /= 1 + scale
        if not sum(map(len, rows.values())):
            return {}
        # The sensor's own line and tilt are unknowns, so they are no part of its noise.
        own_columns = np.vstack(list(rows.values()))[:, np.r_[RESIDUAL, DEPTH]]
        step, residuals, _ = robust_step(own_columns, _DEPTH_SIGMAS**-2, _LEAST_DEPTH_SIGMA_MM)
        sigma = robust_sigma(residuals, _LEAST_DEPTH_SIGMA_MM)
        return {
            i: grams(r, robust_weights(r[:, 0] + r[:, DEPTH] @ step, sigma), markers[i], len(self.field))[
                seen[i]
            ]
            for i, r in rows.items()
        }

    @property
    def shot_counts(self) -> Array:
        """In how many shots each marker is measured."""
        return np.sum([np.bincount(seen.marker, minlength=len(self.field)) > 0 for seen in self.sightings], 0)

    @property
    def deviations(self) -> Array:
        """(n, 6) of each marker from the drawing, in the drawn marker's frame."""
        if self.drawing is None:
            return np.zeros((len(self.field), 6))
        return to_vector(invert(self.drawing.T_world_marker) @ self.field.T_world_marker)

    def _with_priors(self, form: Array, lenses: _Lenses) -> tuple[Array, Array]:
        """The normal matrix and the gradient."""
        values, sigmas, at = np.zeros(len(self.unknowns)), np.ones(len(self.unknowns)), self.unknowns
        values[at.size], sigmas[at.size] = self._size_change, self._size_sigma
        for index, name in enumerate(self.sensors):
            values[at.lens(index)] = (self.cameras[name].packed - self.given[name].packed)[:9]
            values[at.depth(index)], sigmas[at.depth(index)] = self.depth_errors[index], _DEPTH_SIGMAS
        values[at.markers] = self.deviations.ravel()
        sigmas[at.markers] = np.tile(_LOOSE_STEP, len(self.field))
        precision = np.diag(sigmas**-2)
        for index, name in enumerate(self.sensors):
            precision[at.lens(index), at.lens(index)] = lenses[name].precision
        if self.straying:
            precision[at.markers, at.markers] = self.straying.precision
        normal = form[1:, 1:] + precision
        if self.drawing is None:
            # Nothing else says where the world is: forbid all markers to move together.
            R, centres = self.field.T_world_marker[:, :3, :3], self.field.T_world_marker[:, :3, 3]
            moment = np.concatenate(
                [R * self.field.sizes[0] ** 2, cross_matrix(centres - centres.mean(0)) @ R], 2
            )
            together = np.hstack(list(np.concatenate([moment / 100, np.concatenate([0 * R, R], 2)], 1)))
            normal[at.markers, at.markers] += 1e4 * together.T @ together
        return normal, form[1:, 0] + precision @ values

    def _solve(self, form: Array, lenses: _Lenses) -> Array:
        normal, gradient = self._with_priors(form, lenses)
        return -cho_solve(cho_factor(normal), gradient)

    def _fit_with_free_lenses(self) -> tuple[Array, Array]:
        """The step and its covariance."""
        normal, gradient = self._with_priors(self._form, self._all_lenses(free=True))
        covariance = cho_solve(cho_factor(normal), np.eye(len(normal)))
        return -covariance @ gradient, covariance

    def learn_straying(self) -> None:
        at = self.unknowns.markers
        for _ in range(5):
            if self.straying:
                step, covariance = self._fit_with_free_lenses()
                self.straying.learn(
                    self.deviations + step[at].reshape(-1, 6), covariance[at, at], self.shot_counts
                )

    def zoom_form(self, sensor: int) -> tuple[Array, float]:
        """The cost as a quadratic form in (1, the sensor's change from its given lens, its shots' zooms).

        All other unknowns are marginalised. With it comes the sum of squares of the sensor's edges.
        """
        name, lens = self.sensors[sensor], self.unknowns.lens(sensor)
        shots, lenses = (
            [shot for shot in self._equations if shot.sensor == sensor],
            self._all_lenses(free=True),
        )
        lenses[name] = replace(lenses[name], reach=np.full(LENS_NUMBERS, np.inf))
        normal, gradient = self._with_priors(self._form, lenses)
        form = np.zeros((1 + len(normal) + len(shots),) * 2)
        shared = slice(1, 1 + len(normal))
        form[shared, shared], form[0, shared], form[shared, 0] = normal, gradient, gradient
        for own, shot in enumerate(shots, shared.stop):
            places, coupling = np.append(0, shot.touched + 1), shot.form @ shot.zoom
            form[own, places] = form[places, own] = coupling
            form[own, own] = coupling @ shot.zoom
        form = marginalised(form, np.r_[0, lens.start + 1 : lens.stop + 1, shared.stop : len(form)])
        from_given = np.eye(len(form))
        from_given[1 : 1 + LENS_NUMBERS, 0] = (self.given[name].packed - self.cameras[name].packed)[
            :LENS_NUMBERS
        ]
        step = self._solve(self._form, self._all_lenses(free=True))
        return from_given.T @ form @ from_given, sum(shot.cost(step) for shot in shots)

    def choose_lenses(self, refinable: set[str]) -> dict[str, float]:
        """Frees what the images support. Returns the share of each sensor's held-out cost that this saves."""
        self.lenses = self._supported_lenses(refinable)
        gains = self._held_out_gains() if self.free_lenses else {}
        if rejected := {name for name in self.free_lenses if gains[name] < _MIN_LENS_GAIN}:
            self.lenses = self._supported_lenses(self.free_lenses - rejected)
        return gains

    def _supported_lenses(self, refinable: set[str]) -> _Lenses:
        (step, covariance), lenses = self._fit_with_free_lenses(), {}
        for index, name in enumerate(self.sensors):
            at, given = self.unknowns.lens(index), self.given[name]
            change = (self.cameras[name].packed - given.packed)[:9] + step[at]
            cost = sum(shot.cost(step) for shot in self._equations if shot.sensor == index)
            lenses[name] = supported_freedom(given, change, covariance[at, at], cost, name in refinable)
        return lenses

    def _held_out_gains(self) -> dict[str, float]:
        costs = np.zeros((2, len(self.posed)))
        for fold in range(_FOLDS):
            out = self._equations[fold::_FOLDS]
            rest = self._form - summed(out, self.unknowns)
            for model, lenses in enumerate((self._all_lenses(free=False), self.lenses)):
                step = self._solve(rest, lenses)
                costs[model, fold::_FOLDS] = [shot.cost(step) for shot in out]
        sensor = np.array([shot.sensor for shot in self._equations])
        return {name: held_out_gain(*costs[:, sensor == index]) for index, name in enumerate(self.sensors)}

    def advance(self) -> None:
        """One Gauss-Newton step from the last linearisation."""
        step, at = self._solve(self._form, self.lenses), self.unknowns
        for view, equations in zip(self.posed, self._equations, strict=True):
            own = equations.pose_step(step)
            view.T_camera_world = moved_by(view.T_camera_world, own)
            view.edge_bias = view.edge_bias + own[6:-1]
            view.zoom = None if view.zoom is None else view.zoom + own[-1]
        moved = self.field.T_world_marker @ from_vector(step[at.markers].reshape(-1, 6))
        self.field = replace(self.field, T_world_marker=moved, sizes=self.field.sizes * (1 + step[at.size]))
        self._size_change += step[at.size]
        for index, name in enumerate(self.sensors):
            self.depth_errors[index] += step[at.depth(index)]
            refined = _changed(self.cameras[name], step[at.lens(index)])
            self.cameras[name] = refined if name in self.free_lenses else self.given[name]

    def iterate(self, rounds: int, on_edges: bool) -> None:
        self.observe(on_edges)
        for _ in range(rounds):
            self.linearise()
            self.advance()

    def covariance(self) -> Array:
        """Of the unknowns, with each lens as doubtful as `choose_lenses` found it."""
        _, covariance = self._fit_with_free_lenses()
        at = np.r_[tuple(self.unknowns.lens(index) for index in range(len(self.sensors)))]
        formal = covariance[np.ix_(at, at)]
        follows = np.linalg.solve(formal, covariance[at])
        doubt = block_diag(*(self.lenses[name].covariance for name in self.sensors))
        return covariance + follows.T @ (doubt - formal) @ follows


def _changed(camera: CameraModel, step: Array) -> CameraModel:
    packed = camera.packed
    packed[:9] += step
    count = 4 if camera.lens == "fisheye" else max(len(camera.distortion), 5)
    numbers = dict(zip(("fx", "fy", "cx", "cy"), packed.tolist(), strict=False))
    return camera.model_copy(update=numbers | {"distortion": tuple(packed[4 : 4 + count].tolist())})
