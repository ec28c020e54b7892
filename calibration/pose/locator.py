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
    surface_rows,
)
from viewsphere.calibration.pose.shutter import RollingShutter
from viewsphere.calibration.pose.surface import Patches, SceneSurface
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker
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
        shutter: RollingShutter | None = None,
    ) -> None:
        """Without a `correction`, depth is not used."""
        self.tracker, self.correction = PoseTracker(field, camera, shutter), correction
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
        moved, information = self._with_depth(pose, grams, evidence)
        error_mm = self._errors.error_mm(markers, grams, information)
        if self._surface:
            evidence.append(self._surface.rows(self._patches(measured), pose.T_camera_world))
            on_markers, moved = moved.T_camera_world, self._with_depth(pose, grams, evidence)[0]
            # The scene's depth has faults that no residual shows, so it may move a pose but not vouch for it.
            error_mm = float(
                np.hypot(error_mm, mean_shift(on_markers, moved.T_camera_world, REFERENCE_POINTS))
            )
        return Located(moved, error_mm, zoom)

    def zoomed(self, zoom: float) -> "Locator":
        """For the frames whose focal length has changed by this share."""
        camera = self.tracker.camera.zoomed(zoom)
        return Locator(
            self.tracker.field,
            camera,
            self._samples,
            self.correction,
            self._depth_sigma,
            self.tracker.shutter,
        )

    def learn_scene(self, frames: Iterable[tuple[Array, Array]]) -> None:
        """From (image, depth) of a scene that stands still, so that all of its depth helps later poses."""
        found = ((self._from_markers(image, None), depth) for image, depth in frames)
        views = [(p, self._errors.marker_grams(p)[1], self._patches(d)) for p, d in found if p]
        poses = [pose.T_camera_world for pose, _, _ in views]
        for _ in range(3 if len(views) >= 3 else 0):
            self._surface = SceneSurface.of([(view[2], T) for view, T in zip(views, poses, strict=True)])
            poses = [
                self._with_depth(pose, grams, [self._surface.rows(patches, pose.T_camera_world)])[
                    0
                ].T_camera_world
                for pose, grams, patches in views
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

    def _with_depth(
        self, pose: CameraPose, marker_grams: Array, evidence: list[_Evidence]
    ) -> tuple[CameraPose, Array]:
        """The pose that suits the edges, whose optimum it starts at, and depth; and depth's information."""
        of_edges = self._errors.information(marker_grams)
        step: Array = np.zeros(len(of_edges))
        for _ in range(4):
            of_depth = np.zeros((len(step) + 1,) * 2)
            for rows, sigma, share in evidence:
                weights = robust_weights(rows[:, 0] + rows[:, 1:] @ step[: POSE_COLUMNS - 1], sigma)
                of_depth[:POSE_COLUMNS, :POSE_COLUMNS] += share * (rows.T * weights) @ rows
            step = -np.linalg.solve(of_edges + of_depth[1:, 1:], of_depth[1:, 0])
        T, _, motion = self.tracker.stepped(pose.T_camera_world, pose.edge_bias_px, pose.motion, step)
        return replace(pose, T_camera_world=T, motion=motion), of_depth[1:, 1:]
