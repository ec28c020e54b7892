"""The views of a scene with the instances found so far, which say how likely any further pose is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.masks import Patch, render_patch
from viewsphere.geometry.transforms import invert
from viewsphere.registration.point_to_plane import empty_sums, stepped
from viewsphere.registration.search.correspondences import pull_to_depth, pull_to_edges
from viewsphere.registration.search.evidence import EVIDENCE_COLUMNS, ON, weigh
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scoring import score_of
from viewsphere.registration.search.view_maps import BACKGROUND, CLAIMED, FREE, ViewMaps
from viewsphere.registration.search.viewpoints import SURFACE_POINTS, ViewpointModel

WIDEST_TOLERANCE = 0.016
"""Of the distance: how far the depth of a consumer sensor lies from a curved surface, at worst."""
BLURRING_TOLERANCE = 0.004
"""Sensors with this tolerance or more match windows of pixels, and so lose rims and thin parts."""
EDGE_TOLERANCE_PX = 3.0
"""How far a contour may lie from its edge, allowing for a hand-held camera's pose."""
_USUAL_TOLERANCE = 0.0045
_PLAY = 0.025
"""In diameters: how far a pose may reach into the table or another instance."""
_OVERLAP, _SUNK, _LYING = -0.7, -0.3, 0.05
_DAMPING = 4e-3
_EDGE_WEIGHT = 3.0
"""Of all contours against all depth. Edges are the sharper, by about the root of this."""


@dataclass(frozen=True, eq=False)
class Found:
    obj_id: int
    T_world_model: Array
    score: float = 0.0
    """About 1 for a sure pose in full view; lower when hidden or doubtful."""
    drawn: list[Patch] = field(default_factory=list, repr=False)
    """Its depth in each view, once it has claimed its pixels."""


def nearest_depth(points: Array, tolerance: float) -> Array:
    """The least depth round each pixel, as far round as the edges of a sensor with this tolerance stray."""
    side = 5 if tolerance > BLURRING_TOLERANCE / 1.5 else 3
    return cv2.erode(np.where(points[..., 2] > 0, points[..., 2], np.float32(np.inf)), np.ones((side, side)))


def maps_of(frame: ReducedView, T_camera_world: Array, background: Array) -> ViewMaps:
    """With nothing claimed, and with the tolerances of a poor sensor."""
    return ViewMaps(
        np.array(T_camera_world, float, order="C"),
        np.array(frame.K, float, order="C"),
        frame.points,
        frame.normals,
        nearest_depth(frame.points, WIDEST_TOLERANCE),
        frame.colours(),
        np.where(background, np.uint8(BACKGROUND), np.uint8(FREE)),
        np.full(background.shape, np.inf, np.float32),
        np.zeros(3),
        WIDEST_TOLERANCE,
        np.array(frame.sharp_K, float, order="C"),
        frame.edges(),
        EDGE_TOLERANCE_PX,
    )


@dataclass(frozen=True, eq=False)
class Explanation:
    views: Sequence[ViewMaps]
    """Any leading part is spread over the directions that there are."""
    sensors: Sequence[str]
    table: Array | None = None
    """The plane on which things lie, where there is one."""
    solids: Sequence[tuple[Array, float]] = ()
    """Walls and volume of each instance."""
    measured: bool = False
    """Whether the views' offsets and tolerances are known. Until then, a third of the views may be astray."""

    @property
    def points_per_view(self) -> int:
        """For a score that is good enough to choose by. Many views need fewer points each."""
        return SURFACE_POINTS if len(self.views) < 6 else SURFACE_POINTS // 2

    def some_views(self, count: int, start: int = 0) -> Self:
        chosen = [(start + index) % len(self.views) for index in range(min(count, len(self.views)))]
        return replace(self, views=[self.views[i] for i in chosen], sensors=[self.sensors[i] for i in chosen])

    def claimed_by(self, instances: Iterable[tuple[Model, Found]]) -> Self:
        """Each takes the pixels whose depth it accounts for, and the space that it fills."""
        views = [view._replace(state=view.state.copy(), claimed=view.claimed.copy()) for view in self.views]
        solids = list(self.solids)
        for model, found in instances:
            found.drawn[:] = found.drawn or [drawn_in(view, model, found.T_world_model) for view in views]
            for view, patch in zip(views, found.drawn, strict=True):
                _claim(view, patch)
            walls = model.solid.walls @ invert(found.T_world_model) + [0, 0, 0, _PLAY * model.diameter]
            solids.append((walls, model.solid.volume))
        return replace(self, views=views, solids=solids)

    def refine(
        self,
        model: Model,
        poses: Array,
        points: int,
        reaches: Iterable[tuple[float, float]],
        exact: Sequence[ViewpointModel] = (),
    ) -> Array:
        """ICP of the visible surface and contours, on the model's stored viewpoints or on one for each view.

        Each step has a reach in depth, in diameters, and one for edges, in pixels; 0 leaves the edges out.
        """
        poses = np.ascontiguousarray(poses)
        for reach, reach_px in reaches:
            sums = empty_sums(len(poses))
            for view, viewpoints in zip(self.views, exact or repeat(model.viewpoints), strict=False):
                pull_to_depth(viewpoints, poses, view, points, reach * model.diameter, sums)
                if reach_px:
                    pull_to_edges(viewpoints, poses, view, points // 2, float(reach_px), _EDGE_WEIGHT, sums)
            poses = stepped(poses, sums, model.sampler.centre, model.diameter / 3, _DAMPING)
        return poses

    def evidence(
        self,
        model: Model,
        poses: Array,
        points: int,
        tolerance_factor: float = 1.0,
        exact: Sequence[ViewpointModel] = (),
    ) -> Array:
        """(views, poses, columns), with the columns that `evidence` names."""
        evidence = np.zeros((len(self.views), len(poses), EVIDENCE_COLUMNS))
        for view, rows, viewpoints in zip(
            self.views, evidence, exact or repeat(model.viewpoints), strict=False
        ):
            weigh(viewpoints, np.ascontiguousarray(poses), view, points, float(tolerance_factor), rows)
        return evidence

    def score(self, model: Model, poses: Array, points: int, tolerance_factor: float = 1.0) -> Array:
        """About 1 for a right pose in full view, and below 0 for one that the images contradict."""
        return self.score_from(
            model, poses, self.pooled(self.evidence(model, poses, points, tolerance_factor))
        )

    def pooled(self, evidence: Array) -> Array:
        """The mean over the views, for each pose."""
        if not self.measured and (astray := len(evidence) // 3):
            evidence = np.take_along_axis(
                evidence, np.argsort(score_of(evidence), axis=0)[astray:, :, None], 0
            )
        return evidence.mean(0)

    def score_from(self, model: Model, poses: Array, evidence: Array) -> Array:
        sharpness = max(_USUAL_TOLERANCE / min(view.tolerance for view in self.views), 1.0)
        scores = score_of(evidence, sharpness) + _OVERLAP * model.solid.overlap(poses, self.solids).clip(
            0, 0.4
        )
        if self.table is not None:
            lift, upright = model.solid.stance(poses, self.table)
            lift /= _PLAY * model.diameter
            lying = np.exp(300 * (upright - 1) - lift**2) * (5 * evidence[:, ON]).clip(0, 1)
            scores += _SUNK * (-lift / 4 - 0.25).clip(0, 1) + _LYING * sharpness * lying
        return scores


def drawn_in(view: ViewMaps, model: Model, T_world_model: Array) -> Patch:
    height, width = view.state.shape
    return render_patch(model.mesh, view.T_camera_world @ T_world_model, view.K, (0, 0, width, height))


def _claim(view: ViewMaps, drawn: Patch) -> None:
    left, top, right, bottom = drawn.window
    window = np.s_[top:bottom, left:right]
    state, depth = view.state[window], np.where(drawn.values > 0, drawn.values, np.float32(np.inf))
    gaps = np.abs(view.points[window][..., 2] - view.depth_shift[2] - depth)
    state[(state == FREE) & (gaps < 1.5 * view.tolerance * drawn.values)] = CLAIMED
    np.minimum(view.claimed[window], depth, out=view.claimed[window])
