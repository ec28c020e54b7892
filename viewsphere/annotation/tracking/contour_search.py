"""Edge-based search for a model's contour near a pose, from image gradients along the contour's normals.

The image is sampled once, on a search line across each contour point. A small change of pose slides each
point along its line, so that hundreds of poses are scored by looking values up. The score is called support:
it is about 1 if the whole contour lies on edges, and 0 for chance.
"""

from itertools import product

import cv2
import numpy as np

from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.annotation.tracking.pose_offsets import OffsetBasis
from viewsphere.arrays import Array
from viewsphere.registration.search.model import Model

REACH_MM = 12.0
"""The search lines reach this far to each side of the contour."""
_MOST_STEPS = 20
"""A line has at most this many steps to each side. A step is a pixel, or more on a sharp sensor."""
_FAINTEST_SLOPE = 0.01
"""Noise and compression alone give this change over two steps, in the square root of linear light."""
_COST_PER_MM = 0.004
"""Each millimetre of offset costs this much support, so the nearer of two equal poses is taken."""
_SIDEWAYS_STARTS, _MOST_MOVES = 2, 6
"""Coordinate ascent starts from this many of the best grid points, and makes at most this many moves."""
_ALIASING_STEP_PX = 1.5
"""With longer steps the image is blurred first, so that no edge falls between two samples."""
_PEAK_STEPS, _PEAK_POWER = 5, 3
"""Each slope is divided by the steepest of this many steps, and this power suppresses all but peaks."""


class ContourSearch:
    """Scores offsets of up to `REACH_MM` from the pose at which it is made."""

    def __init__(
        self, projection: ProjectedModel, model: Model, T_world_model: Array, basis: OffsetBasis
    ) -> None:
        step_px = max(REACH_MM / projection.mm_per_px / _MOST_STEPS, 1.0)
        self._step_mm = step_px * projection.mm_per_px
        self._half = int(np.ceil(REACH_MM / self._step_mm))
        pixels, lines = projection.projected_contour(T_world_model)
        self._edge_strengths = _edge_strengths(projection.light, pixels, lines[:, :2], step_px, self._half)

        R_camera_model = (projection.crop.T_camera_world @ T_world_model)[:3, :3]
        # The normal of the plane through the camera and each tangent, in the model's frame.
        normals = lines @ projection.K / projection.K[0, 0] @ R_camera_model
        rows = np.hstack([np.cross(projection.contour - model.centre, normals), normals])
        self._steps_per_mm = (rows @ basis.to_twist / self._step_mm).astype(np.float32)
        twists = np.hstack([np.zeros((2, 3)), R_camera_model[:2]])
        self._sideways = np.linalg.solve(basis.to_twist, twists.T).T

    def support(self, offsets: Array) -> Array:
        """Returns the support for each of (n, 6) offsets."""
        columns = offsets.astype(np.float32) @ self._steps_per_mm.T + np.float32(self._half)
        rows = np.tile(np.arange(columns.shape[1], dtype=np.float32), (len(columns), 1))
        return cv2.remap(self._edge_strengths, columns, rows, cv2.INTER_LINEAR).mean(1)

    @property
    def support_here(self) -> float:
        """The support without any offset."""
        return float(self._edge_strengths[:, self._half].mean())

    def best(self) -> tuple[Array, float]:
        """Returns the best offset and its support, from a grid across the view and coordinate ascent."""
        distances = np.arange(-self._half, self._half + 1) * self._step_mm
        grid = np.array(list(product(distances[::2], repeat=2))) @ self._sideways
        # The weakest direction is the line of sight or a round part's turn, which contours hardly show.
        directions = np.linalg.eigh(self._steps_per_mm.T @ self._steps_per_mm)[1].T[1:]
        moves = (distances[np.abs(distances) < REACH_MM / 2, None, None] * directions).reshape(-1, 6)
        starts = [np.zeros(6), *grid[np.argsort(-self.support(grid))[:_SIDEWAYS_STARTS]]]
        reached = np.array([self._ascend(start, moves) for start in starts])
        best = reached[self._scores(reached).argmax()]
        return best, float(self.support(best[None])[0])

    def _scores(self, offsets: Array) -> Array:
        return self.support(offsets) - _COST_PER_MM * np.linalg.norm(offsets, axis=1)

    def _ascend(self, offset: Array, moves: Array) -> Array:
        for _ in range(_MOST_MOVES):
            move = moves[self._scores(offset + moves).argmax()]
            if not move.any():
                break
            offset = offset + move
        return offset


def _edge_strengths(light: Array, pixels: Array, normals: Array, step_px: float, half: int) -> Array:
    """Returns (points, steps): how much each place on a search line looks like an edge, less its mean."""
    if step_px > _ALIASING_STEP_PX:
        light = cv2.GaussianBlur(light, (0, 0), step_px / 2)
    steps = np.arange(-half - 1, half + 2) * step_px
    places = (pixels[:, None] + steps[:, None] * normals[:, None]).astype(np.float32)
    values = np.sqrt(cv2.remap(light, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    changes = values[:, 2:] - values[:, :-2]
    slopes = np.sqrt(np.einsum("nsc,nsc->ns", changes, changes) / 3)
    # An edge is the steepest place nearby, and steeper than the texture round it. Its contrast is no guide.
    is_peak = (
        slopes / (cv2.dilate(slopes, np.ones((1, _PEAK_STEPS), np.uint8)) + _FAINTEST_SLOPE)
    ) ** _PEAK_POWER
    strengths = 2 * is_peak * slopes / (slopes + np.median(slopes, 1)[:, None] + 1e-6)
    return strengths - strengths.mean(1, keepdims=True)
