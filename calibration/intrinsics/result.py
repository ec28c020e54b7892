"""A calibrated lens with its evidence, and its ROS `camera_info` file."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.adjustment import BoardFit
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.coverage import missing_views
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import cross_matrix
from viewsphere.io.outputs import TEXT, Output

FORMAT_VERSION = 1
_POOR_RMS_PX, _AT_WIDTH_PX, _LEAST_WIDTH_SHARE = 1.0, 1600, 0.5
"""An RMS above this, at this image width, gets advice. The limit scales with the width, down to half."""
_MAP_CELLS = 48
_ROUND_TRIP_PX = 1e-3
"""A pixel has a ray if unprojecting and projecting it again moves it by less than this."""


@dataclass(frozen=True, eq=False)
class IntrinsicCalibration:
    """A camera's intrinsics as calibrated from a board, with their covariance and reprojection errors."""

    board: Board
    fit: BoardFit
    views: list[str]
    """The names of the views used, in the fit's order."""
    skipped: dict[str, str]
    """Why each other image was left out."""
    covariance: Array
    """The covariance of `fit.lens.parameters`."""
    held_out_rms_px: float
    """The RMS reprojection error on views that were left out of the fit, in pixels."""
    flat_rms_px: float
    """The RMS with this lens and the board as drawn, which is what `solvePnP` would show."""
    lens_scores: dict[str, float]
    shape_scores: dict[str, float]

    @cached_property
    def camera(self) -> CameraModel:
        """The calibrated camera."""
        return CameraModel.model_validate(dict(self.fit.lens.camera))

    @property
    def rms_px(self) -> float:
        """The unweighted RMS reprojection error of all corners used, with the board's fitted shape."""
        return self.fit.rms

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each of the lens's parameters, by name."""
        return dict(zip(self.fit.lens.names, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    @property
    def advice(self) -> list[str]:
        """Sentences on what would improve the calibration."""
        advice = missing_views(self.fit.observed, self.fit.T_camera_board, self.camera.size)
        if self.fit.lens.folds_in_image:
            advice.append("The lens model does not reach the image's corners. Add views there.")
        if self.rms_px > _POOR_RMS_PX * max(self.camera.width / _AT_WIDTH_PX, _LEAST_WIDTH_SHARE):
            advice.append(
                "The error is high. Use one camera with focus and zoom locked, and a stiff board held still."
            )
        return advice

    def uncertainty(self, pixels: Array) -> Array:
        """RMS pixels by which the projection at (..., 2) pixels may be off; NaN where no ray lands.

        What a small turn of the camera would undo is taken out, since every pose estimate undoes it.
        """
        lens = self.fit.lens

        def derivatives(rays: Array) -> tuple[Array, Array]:
            by_lens, by_point = lens.derivatives(rays)
            return by_lens, by_point @ cross_matrix(rays)

        by_lens, by_turn = derivatives(self.fit.in_camera[self.fit.seen])
        undone = np.linalg.lstsq(by_turn.reshape(-1, 3), by_lens.reshape(-1, len(lens.parameters)))[0]
        rays = lens.camera.rays(pixels)
        lands = np.abs(lens.camera.project(rays) - pixels).max(-1) < _ROUND_TRIP_PX
        lands &= np.linalg.norm(pixels - lens.parameters[2:4], axis=-1) < lens.fold_radius()
        by_lens, by_turn = derivatives(np.where(lands[..., None], rays, (0, 0, 1)))
        left = by_lens - by_turn @ undone
        return np.where(lands, np.sqrt(np.abs((left @ self.covariance * left).sum((-1, -2)))), np.nan)

    @cached_property
    def uncertainty_map(self) -> Array:
        """`uncertainty` at the centres of a 48×48 grid of cells over the image."""
        shares = (np.arange(_MAP_CELLS) + 0.5) / _MAP_CELLS
        return self.uncertainty(np.dstack(np.meshgrid(shares, shares)) * self.camera.size - 0.5)

    @property
    def distortion_model(self) -> str:
        """The name that ROS gives to the lens model."""
        if self.camera.lens == "fisheye":
            return "equidistant"
        return "rational_polynomial" if len(self.camera.distortion) == 8 else "plumb_bob"

    def as_json(self) -> dict[str, Any]:
        """Returns the camera and its evidence as plain data."""
        return {
            "rms_px": self.rms_px,
            "views_used": len(self.views),
            **self.camera.model_dump(mode="json"),
            "distortion_model": self.distortion_model,
            "lens_model": self.fit.lens.model.name,
            "board_shape": self.fit.shape.name,
            "held_out_rms_px": self.held_out_rms_px,
            "flat_rms_px": self.flat_rms_px,
            "standard_deviations": self.deviations,
            "median_uncertainty_px": float(np.nanmedian(self.uncertainty_map)),
            "view_rms_px": dict(zip(self.views, self.fit.view_rms.tolist(), strict=True)),
            "skipped": self.skipped,
            "advice": self.advice,
        }

    @staticmethod
    def output(path: Path | str) -> Output:
        """Returns the `Output` for a camera file, which knows whether it may be replaced."""
        return Output(Path(path), "calibrate intrinsics", TEXT)

    def write(self, path: Path | str) -> None:
        """Writes ROS `camera_info` YAML. ROS ignores the last key, which holds the evidence.

        Raises InputError rather than replace a file that was written otherwise, or edited since.
        """

        def matrix(values: Array) -> dict[str, Any]:
            return {"rows": values.shape[0], "cols": values.shape[1], "data": values.ravel().tolist()}

        path, camera = Path(path), self.camera
        document = {
            "image_width": camera.width,
            "image_height": camera.height,
            "camera_name": re.sub(r"\W", "_", path.stem, flags=re.ASCII),
            "camera_matrix": matrix(camera.K),
            "distortion_model": self.distortion_model,
            "distortion_coefficients": matrix(np.array([camera.distortion])),
            "rectification_matrix": matrix(np.eye(3)),
            "projection_matrix": matrix(camera.K @ np.eye(3, 4)),
            "viewsphere": {
                "format_version": FORMAT_VERSION,
                "rms_px": self.rms_px,
                "views_used": len(self.views),
                "parameters": list(self.fit.lens.names),
                "standard_deviations": list(self.deviations.values()),
                "covariance": matrix(self.covariance),
            },
        }
        self.output(path).write(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=110))
