"""Bundle adjustment of markers, shots and lenses, on corners or on cell edges."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from calibration.depth.samples import sample_markers
from calibration.least_squares import grams, held_out_gain, robust_sigma, robust_weights
from calibration.markers.edges import Sightings
from calibration.markers.field import MarkerField
from calibration.pose.residuals import ALL_COLUMNS, DEPTH, marker_planes, sighting_rows, surface_rows
from calibration.pose.tracker import PoseTracker, moved_by
from calibration.pose.uncertainty import lens_sigmas
from calibration.survey.equations import ShotEquations, Unknowns, correlation_factor, summed
from calibration.survey.placement import PosedShot, scaled
from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, cross_matrix, from_vector, invert, to_vector
from viewsphere.progress import parallel_map

_KIND = np.array([0, 0, 1, 2, 2, 3])
"""Tilt, turn, slide and lift: the ways in which a glued marker strays, each by its own typical amount."""
_WIDEST_STRAY = np.array([0.05, 0.05, 3.0, 3.0])
_NARROWEST_STRAY = _WIDEST_STRAY / 1500
_TAIL = 4.0
"""Degrees of freedom of the drawing's Student-t prior, which lets go of a marker that is far off."""
_LOOSE_STEP = np.array([0.3] * 3 + [50.0] * 3)
_SIZE_BIAS_PER_RESIDUAL = 0.05
"""How far blur can bias a marker's apparent width, as a share of the edges' scatter."""
_DEPTH_SIGMAS = np.array([0.1, 10.0, 0.01, 0.01, 0.01])
_FREE_LENS = 20.0
"""A lens that is being refined may move this many times further than a calibration typically errs."""
_FOLDS = 3


class Bundle:
    """With a drawing, that fixes the world frame. Without, depth joins in and the frame stays as it starts."""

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
        self.free_lenses: set[str] = set()
        self.stray = _WIDEST_STRAY.copy()
        self.depth_errors = np.zeros((len(cameras), 5))
        self.residual_px = dict.fromkeys(cameras, 0.0)
        self.correlation = dict.fromkeys(cameras, 1.0)
        self.sightings: list[Sightings] = []
        self._size_change, self._size_sigma = 0.0, 1e-4
        self._marker_sigmas = np.tile(_WIDEST_STRAY[_KIND], (len(field), 1))
        self._equations: list[ShotEquations] = []

    def rescale(self, factor: float) -> None:
        self.field = scaled(self.field, factor)
        self.drawing = self.drawing and scaled(self.drawing, factor)
        self.depth_errors[:, :2] = (self.depth_errors[:, :2] + [1, 0]) * factor - [1, 0]
        for view in self.posed:
            view.T_camera_world[:3, 3] *= factor

    def observe(self, on_edges: bool) -> None:
        """Takes new sightings at the present poses. A marker whose edges are not found keeps its corners."""
        trackers = {name: PoseTracker(self.field, camera) for name, camera in self.cameras.items()}

        def sight(view: PosedShot) -> Sightings:
            tracker = trackers[view.shot.sensor]
            corners = tracker.corner_sightings(view.agreeing)
            if not on_edges:
                return corners
            edges = tracker.measure(view.shot.grey, view.T_camera_world)
            rest = corners.subset(~np.isin(corners.marker, edges.marker))
            return Sightings(np.append(edges.marker, rest.marker), np.vstack([edges.lines, rest.lines]))

        self.sightings = [sight(view) for view in self.posed]

    def linearise(self) -> None:
        planes, adjoints = marker_planes(self.field), adjoint(self.field.T_world_marker)
        seen = [np.flatnonzero(np.bincount(sightings.marker)) for sightings in self.sightings]

        def edge_grams(i: int) -> tuple[Array, float]:
            view, sightings = self.posed[i], self.sightings[i]
            lens = self.cameras[view.shot.sensor].packed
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
            depth = self._depth_grams(index, own, seen)
            for i in own:
                total = blocks[i] / self.correlation[name] + depth.get(i, 0)
                equations[i] = ShotEquations.of(self.unknowns, index, seen[i], total, adjoints[seen[i]])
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
            view, camera = self.posed[i], self.cameras[self.sensors[sensor]]
            if self.drawing is None and view.shot.depth is not None:
                found = sample_markers(view.shot.depth, camera, self.field, view.T_camera_world, seen[i])
                points = replace(found, measured=found.measured * (1 + scale) + offset).points @ R.T
                T, markers[i] = self.field.T_world_marker[found.marker], found.marker
                rows[i] = surface_rows(points, T[:, :3, 3], T[:, :3, 2], invert(view.T_camera_world))
                rows[i][:, DEPTH.start] /= 1 + scale
        if not sum(map(len, rows.values())):
            return {}
        sigma = robust_sigma(np.concatenate([r[:, 0] for r in rows.values()]), 0.5)
        return {
            i: grams(r, robust_weights(r[:, 0], sigma), markers[i], len(self.field))[seen[i]]
            for i, r in rows.items()
        }

    @property
    def deviations(self) -> Array:
        """(n, 6) of each marker from the drawing, in the drawn marker's frame."""
        if self.drawing is None:
            return np.zeros((len(self.field), 6))
        return to_vector(invert(self.drawing.T_world_marker) @ self.field.T_world_marker)

    def _with_priors(self, form: Array, lens_freedom: Mapping[str, float]) -> tuple[Array, Array]:
        """The normal matrix and the gradient."""
        values, sigmas, at = np.zeros(len(self.unknowns)), np.zeros(len(self.unknowns)), self.unknowns
        values[at.size], sigmas[at.size] = self._size_change, self._size_sigma
        for index, name in enumerate(self.sensors):
            values[at.lens(index)] = (self.cameras[name].packed - self.given[name].packed)[:9]
            sigmas[at.lens(index)] = lens_sigmas(self.given[name]) * lens_freedom.get(name, 1e-6)
            values[at.depth(index)], sigmas[at.depth(index)] = self.depth_errors[index], _DEPTH_SIGMAS
        values[at.markers] = self.deviations.ravel()
        sigmas[at.markers] = (
            self._marker_sigmas.ravel() if self.drawing else np.tile(_LOOSE_STEP, len(self.field))
        )
        normal = form[1:, 1:] + np.diag(sigmas**-2)
        if self.drawing is None:
            # Nothing else says where the world is: forbid all markers to move together.
            R, centres = self.field.T_world_marker[:, :3, :3], self.field.T_world_marker[:, :3, 3]
            moment = np.concatenate(
                [R * self.field.sizes[0] ** 2, cross_matrix(centres - centres.mean(0)) @ R], 2
            )
            together = np.hstack(list(np.concatenate([moment / 100, np.concatenate([0 * R, R], 2)], 1)))
            normal[at.markers, at.markers] += 1e4 * together.T @ together
        return normal, form[1:, 0] + values / sigmas**2

    def _solve(self, form: Array, free: set[str]) -> Array:
        normal, gradient = self._with_priors(form, dict.fromkeys(free, _FREE_LENS))
        return -cho_solve(cho_factor(normal), gradient)

    def learn_stray(self, free: set[str]) -> None:
        """Sets the drawing's weight by the evidence: an exact field keeps its drawing, a crooked one not."""
        for _ in range(5):
            normal, gradient = self._with_priors(self._form, dict.fromkeys(free, _FREE_LENS))
            covariance = cho_solve(cho_factor(normal), np.eye(len(normal)))
            after = self.deviations - (covariance @ gradient)[self.unknowns.markers].reshape(-1, 6)
            variances = np.diag(covariance)[self.unknowns.markers].reshape(-1, 6)
            measured = np.bincount(_KIND, (1 - variances / self._marker_sigmas**2).sum(0))
            squares = np.bincount(_KIND, ((after * self.stray[_KIND] / self._marker_sigmas) ** 2).sum(0))
            self.stray = np.clip(
                np.sqrt(squares / np.maximum(measured, 1e-3)), _NARROWEST_STRAY, _WIDEST_STRAY
            )
            self._marker_sigmas = np.sqrt(
                (_TAIL * self.stray[_KIND] ** 2 + after**2 + variances) / (_TAIL + 1)
            )

    def lens_gains(self) -> dict[str, float]:
        """For each sensor, the share of its held-out cost that refining the lenses saves."""
        costs = np.zeros((2, len(self.posed)))
        for fold in range(_FOLDS):
            out = self._equations[fold::_FOLDS]
            rest = self._form - summed(out, self.unknowns)
            for model, free in enumerate((set(), set(self.sensors))):
                step = self._solve(rest, free)
                costs[model, fold::_FOLDS] = [shot.cost(step) for shot in out]
        sensor = np.array([shot.sensor for shot in self._equations])
        return {name: held_out_gain(*costs[:, sensor == index]) for index, name in enumerate(self.sensors)}

    def advance(self) -> None:
        """One Gauss-Newton step from the last linearisation."""
        step, at = self._solve(self._form, self.free_lenses), self.unknowns
        for view, equations in zip(self.posed, self._equations, strict=True):
            own = equations.pose_step(step)
            view.T_camera_world, view.edge_bias = moved_by(view.T_camera_world, own), view.edge_bias + own[6]
        moved = self.field.T_world_marker @ from_vector(step[at.markers].reshape(-1, 6))
        self.field = replace(self.field, T_world_marker=moved, sizes=self.field.sizes * (1 + step[at.size]))
        self._size_change += step[at.size]
        for index, name in enumerate(self.sensors):
            self.depth_errors[index] += step[at.depth(index)]
            if name in self.free_lenses:
                self.cameras[name] = _changed(self.cameras[name], step[at.lens(index)])

    def iterate(self, rounds: int, on_edges: bool) -> None:
        self.observe(on_edges)
        for _ in range(rounds):
            self.linearise()
            self.advance()

    def covariance(self) -> Array:
        """Of the unknowns. A lens that was kept counts as known as well as a calibration typically is."""
        freedom = {name: _FREE_LENS if name in self.free_lenses else 1.0 for name in self.sensors}
        normal, _ = self._with_priors(self._form, freedom)
        return cho_solve(cho_factor(normal), np.eye(len(normal)))


def _changed(camera: CameraModel, step: Array) -> CameraModel:
    packed = camera.packed
    packed[:9] += step
    count = 4 if camera.lens == "fisheye" else max(len(camera.distortion), 5)
    numbers = dict(zip(("fx", "fy", "cx", "cy"), packed.tolist(), strict=False))
    return camera.model_copy(update=numbers | {"distortion": tuple(packed[4 : 4 + count].tolist())})
