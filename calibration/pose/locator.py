"""A calibrated sensor's pose for an image: markers first, depth where they are few, and an error bar."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.resampler import DepthResampler
from viewsphere.calibration.depth.samples import sample_markers
from viewsphere.calibration.least_squares import robust_weights
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.residuals import (
    LEAST_DEPTH_SIGMA_MM,
    POSE_COLUMNS,
    POSE_PRECISION,
    surface_rows,
)
from viewsphere.calibration.pose.surface import Patches, SceneSurface
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker, moved_by
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS, CalibrationSamples, ErrorModel
from viewsphere.calibration.pose.zoom import MeasuredZoom
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import invert, mean_shift

FEW_MARKERS = 16
"""With more, depth adds nothing to a pose."""
_Evidence = tuple[Array, Array | float, float]
"""Rows, their noise, and the share of an independent measurement that each is."""


class Located(NamedTuple):
    pose: CameraPose
    error_mm: float
    """The 95% error bar, at the field's scale."""
    zoom: MeasuredZoom


class Locator:
    def __init__(
        self,
        field: MarkerField,
        camera: CameraModel,
        samples: CalibrationSamples,
        correction: DepthCorrection | None = None,
        depth_sigma_mm: float = 1.0,
    ) -> None:
        """Without a `correction`, depth is not used."""
        self.tracker, self.correction = PoseTracker(field, camera), correction
        self._samples, self._errors = samples, ErrorModel(self.tracker, samples)
        self._depth_sigma = max(depth_sigma_mm, LEAST_DEPTH_SIGMA_MM)
        self._surface: SceneSurface | None = None

    def locate(
        self, image: Array, depth: Callable[[], Array | None], predicted: Array | None = None
    ) -> Located | None:
        """None if the markers give no pose. `depth` gives measured millimetres, if needed."""
        pose = self._from_markers(image, predicted)
        if pose is None:
            return None
        markers, grams = self._errors.marker_grams(pose)
        zoom = self._errors.zoom(markers, grams)
        if self.correction is None or len(markers) >= FEW_MARKERS or (measured := depth()) is None:
            return Located(pose, self._errors.error_mm(markers, grams), zoom)
        evidence = [self._on_markers(self.correction, measured, pose.T_camera_world, markers)]
        T, information = _with_depth(pose.T_camera_world, grams, evidence)
        error_mm = self._errors.error_mm(markers, grams, information)
        if self._surface:
            evidence.append(self._surface.rows(self._patches(measured), pose.T_camera_world))
            on_markers, T = T, _with_depth(pose.T_camera_world, grams, evidence)[0]
            # The scene's depth has faults that no residual shows, so it may move a pose but not vouch for it.
            error_mm = float(np.hypot(error_mm, mean_shift(on_markers, T, REFERENCE_POINTS)))
        return Located(replace(pose, T_camera_world=T), error_mm, zoom)

    def zoomed(self, zoom: float) -> "Locator":
        """For the frames whose focal length has changed by this share."""
        camera = self.tracker.camera.zoomed(zoom)
        return Locator(self.tracker.field, camera, self._samples, self.correction, self._depth_sigma)

    def learn_scene(self, frames: Iterable[tuple[Array, Array]]) -> None:
        """From (image, depth) of a scene that stands still, so that all of its depth helps later poses."""
        found = ((self._from_markers(image, None), depth) for image, depth in frames)
        views = [(p.T_camera_world, self._errors.marker_grams(p)[1], self._patches(d)) for p, d in found if p]
        poses = [T for T, _, _ in views]
        for _ in range(3 if len(views) >= 3 else 0):
            self._surface = SceneSurface.of([(view[2], T) for view, T in zip(views, poses, strict=True)])
            poses = [
                _with_depth(T, grams, [self._surface.rows(patches, T)])[0] for T, grams, patches in views
            ]

    def _from_markers(self, image: Array, predicted: Array | None) -> CameraPose | None:
        pose = self.tracker.locate(image, predicted)
        # One marker alone could be a misread or a stray one, and nothing would tell.
        return pose if pose and len(pose.marker_ids) >= min(2, len(self.tracker.field)) else None

    @cached_property
    def _resample(self) -> DepthResampler:
        return DepthResampler(self.tracker.camera, self.correction or DepthCorrection())

    def _patches(self, depth: Array) -> Patches:
        camera = self.tracker.camera
        return Patches.of(self._resample(depth, 1.0, (0, 0, *camera.size)), camera.K)

    def _on_markers(self, correction: DepthCorrection, depth: Array, T: Array, markers: Array) -> _Evidence:
        field = self.tracker.field
        found = sample_markers(depth, self.tracker.camera, field, T, markers)
        planes = field.T_world_marker[found.marker]
        rows = surface_rows(correction.points(found), planes[:, :3, 3], planes[:, :3, 2], invert(T))
        return rows[:, :POSE_COLUMNS], self._depth_sigma, 1.0


def _with_depth(T_camera_world: Array, marker_grams: Array, evidence: list[_Evidence]) -> tuple[Array, Array]:
    """The pose that suits both the edges, whose optimum it starts at, and depth; and depth's information."""
    of_edges = marker_grams.sum(0)[1:POSE_COLUMNS, 1:POSE_COLUMNS] + np.diag(POSE_PRECISION)
    step = np.zeros(POSE_COLUMNS - 1)
    for _ in range(4):
        of_depth = np.zeros((POSE_COLUMNS, POSE_COLUMNS))
        for rows, sigma, share in evidence:
            of_depth += share * (rows.T * robust_weights(rows[:, 0] + rows[:, 1:] @ step, sigma)) @ rows
        step = -np.linalg.solve(of_edges + of_depth[1:, 1:], of_depth[1:, 0])
    return moved_by(T_camera_world, step), of_depth[1:, 1:]
