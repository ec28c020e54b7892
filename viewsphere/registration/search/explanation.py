"""A scene's views with the instances found so far, against which further poses are refined and scored.

An instance claims the pixels whose depth it accounts for, and the space that it fills. A later pose gains
nothing from those pixels, and is penalised for entering that space.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.masks import Patch, render_patch
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert
from viewsphere.registration.point_to_plane import empty_sums, stepped
from viewsphere.registration.search.correspondences import add_depth_pairs, add_edge_pairs
from viewsphere.registration.search.evidence import (
    EVIDENCE_COLUMNS,
    ON,
    collect_evidence,
    collect_surface_evidence,
)
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.projection import Projection
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scoring import score_of
from viewsphere.registration.search.view_maps import BACKGROUND, CLAIMED, FREE, ViewMaps
from viewsphere.registration.search.viewpoints import SURFACE_POINTS, ViewpointModel

WIDEST_TOLERANCE = 0.016
"""How far a consumer sensor's depth lies from a curved surface at worst, as a share of the distance."""
BLURRING_TOLERANCE = 0.004
"""Sensors with this tolerance or more match windows of pixels, and so lose rims and thin parts."""
EDGE_TOLERANCE_PX = 3.0
"""How many pixels a contour may lie from its edge, allowing for the error of a hand-held camera's pose."""
_EDGE_WEIGHT = 3.0
"""In ICP, all contours weigh this much more than all depth. Edges are sharper by about the root of this."""
_DAMPING = 4e-3
"""The Levenberg-Marquardt damping of ICP, as a share of the correspondences' total weight."""
_RADIUS_DIVISOR = 3
"""The diameter divided by this is a typical point's distance from the centre, at which turns are damped."""
_USUAL_TOLERANCE = 0.0045
"""The tolerance of a usual sensor, as a share of the distance. With a finer one, misfits count for more."""
_SHARP_EDGED_TOLERANCE = BLURRING_TOLERANCE / 1.5
"""A sensor well below the blurring tolerance misplaces depth's edges by one pixel, and any other by two."""
_CLAIM_TOLERANCES = 1.5
"""An instance claims the pixels whose depth lies within this many tolerances of its own."""
_NEW_DIRECTION = np.radians(20)
"""Views closer together than this see the same side of a thing, and make the same mistakes."""
_MANY_VIEWS = 6
"""From this many views on, each needs only half of the surface points."""
_CONTACT_TOLERANCE = 0.025
"""A pose may reach this many diameters into the table or another instance without penalty."""
_OVERLAP_WEIGHT, _SUNK_WEIGHT, _RESTING_WEIGHT = -0.7, -0.3, 0.05
"""The weights of the priors in a score: for sharing volume with other instances, for sinking into the table,
and for resting on it in a stable pose."""
_FULL_OVERLAP = 0.4
"""The penalty for overlap stops growing at this share of the smaller volume."""
_SINKING_RAMP = 4
"""Below the first contact tolerance, the penalty for sinking grows to its full size over this many more."""
_TILT_PRECISION = 300
"""The precision of the prior on the tilt from a stable pose, in 1/rad². Its standard deviation is 3.3°."""
_RESTING_SURFACE_GAIN = 5
"""The bonus for resting is paid in full once depth confirms a fifth of the surface."""


@dataclass(frozen=True, eq=False)
class Found:
    """An instance of an object, with its pose and its score."""

    obj_id: int
    T_world_model: Array
    score: float = 0.0
    """The score is about 1 for a sure pose in full view, and lower for a hidden or doubtful one."""
    drawn: list[Patch] = field(default_factory=list, repr=False)
    """The instance's rendered depth in each view, which is filled in when it first claims its pixels."""


def nearest_depth(points: Array, tolerance: float) -> Array:
    """Returns the least depth round each pixel, as far round as this sensor's depth edges may be off."""
    side = 5 if tolerance > _SHARP_EDGED_TOLERANCE else 3
    return cv2.erode(np.where(points[..., 2] > 0, points[..., 2], np.float32(np.inf)), np.ones((side, side)))


def maps_of(frame: ReducedView, T_camera_world: Array, background: Array) -> ViewMaps:
    """Returns a view's maps with nothing claimed, and with the tolerances of a poor sensor."""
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
    """The views of a scene, with the pixels and the space that the instances found so far have claimed."""

    views: Sequence[ViewMaps]
    """The views, in an order in which any leading part is spread over the directions."""
    sensors: Sequence[str]
    """The name of each view's sensor."""
    table: Array | None = None
    """The plane (a, b, c, d) on which things lie, where there is one."""
    solids: Sequence[tuple[Array, float]] = ()
    """The bounding planes in the world, and the volume in mm³, of each instance."""
    measured: bool = False
    """Whether the views' offsets and tolerances are known. Until then, a third of them may be outliers."""

    @property
    def points_per_view(self) -> int:
        """The number of surface points that gives a score good enough to select by."""
        return SURFACE_POINTS if len(self.views) < _MANY_VIEWS else SURFACE_POINTS // 2

    @property
    def independent_views(self) -> float:
        """The effective number of independent views.

        Views from one direction make the same mistakes, but each has its own noise. So this is the geometric
        mean of the number of distinct directions and the number of images.
        """
        directions = np.array([view.T_camera_world[2, :3] for view in self.views])
        angles = np.arccos((directions @ directions.T).clip(-1, 1))
        return float(np.sqrt(len(directions) / np.exp(-((angles / _NEW_DIRECTION) ** 2)).mean()))

    def some_views(self, count: int, start: int = 0) -> Self:
        """Returns this explanation with only `count` views, taken in a circle from `start` on."""
        chosen = [(start + index) % len(self.views) for index in range(min(count, len(self.views)))]
        return replace(self, views=[self.views[i] for i in chosen], sensors=[self.sensors[i] for i in chosen])

    def claimed_by(self, instances: Iterable[tuple[Model, Found]]) -> Self:
        """Returns a copy in which these instances have claimed their pixels and their space."""
        views = [view._replace(state=view.state.copy(), claimed=view.claimed.copy()) for view in self.views]
        solids = list(self.solids)
        for model, found in instances:
            found.drawn[:] = found.drawn or [
                _drawn(view, model.coarse_mesh, found.T_world_model) for view in views
            ]
            for view, patch in zip(views, found.drawn, strict=True):
                _claim(view, patch)
            walls = model.solid.walls @ invert(found.T_world_model) + [
                0,
                0,
                0,
                _CONTACT_TOLERANCE * model.diameter,
            ]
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
        """Refines poses by projective point-to-plane ICP of the visible surface and the contours.

        The unknowns are each pose's six. The residuals, in all views together, are the distances of surface
        points from the measured depth, under Tukey's loss, and those of contour points from the edges in
        depth and colour. There is no prior, but each step is damped.

        Args:
            model: The object.
            poses: The starting T_world_model, (n, 4, 4).
            points: How many surface points to use in each view.
            reaches: For each step, the largest correspondence distance for depth, in diameters, and for
                edges, in pixels. 0 leaves either out.
            exact: A sample of the model for each view, to use in place of the nearest stored viewpoint.
        """
        poses = np.ascontiguousarray(poses)
        for reach, reach_px in reaches:
            sums = empty_sums(len(poses))
            for view, viewpoints in zip(self.views, exact or repeat(model.viewpoints), strict=False):
                projection = Projection.of(viewpoints, poses, view)
                if reach:
                    add_depth_pairs(projection, points, reach * model.diameter, sums)
                if reach_px:
                    add_edge_pairs(projection, points // 2, reach_px, _EDGE_WEIGHT, sums)
            poses = stepped(poses, sums, model.sampler.centre, model.diameter / _RADIUS_DIVISOR, _DAMPING)
        return poses

    def evidence(
        self,
        model: Model,
        poses: Array,
        points: int,
        tolerance_factor: float = 1.0,
        exact: Sequence[ViewpointModel] = (),
    ) -> Array:
        """Returns an array (views, poses, columns), with the columns that the module `evidence` names."""
        evidence = np.zeros((len(self.views), len(poses), EVIDENCE_COLUMNS))
        for view, rows, viewpoints in zip(
            self.views, evidence, exact or repeat(model.viewpoints), strict=False
        ):
            collect_evidence(Projection.of(viewpoints, poses, view), points, tolerance_factor, rows)
        return evidence

    def score(self, model: Model, poses: Array, points: int, tolerance_factor: float = 1.0) -> Array:
        """Scores poses: about 1 for a right one in full view, and below 0 if the images contradict it."""
        return self.score_from(
            model, poses, self.pooled(self.evidence(model, poses, points, tolerance_factor))
        )

    def screen(self, model: Model, poses: Array, points: int, tolerance_factor: float) -> Array:
        """Scores poses by their surface alone, which is enough to discard most random ones."""
        evidence = np.zeros((len(self.views), len(poses), EVIDENCE_COLUMNS))
        for view, rows in zip(self.views, evidence, strict=True):
            collect_surface_evidence(
                Projection.of(model.viewpoints, poses, view), points, tolerance_factor, rows
            )
        return score_of(self.pooled(evidence), self._sharpness)

    @property
    def _sharpness(self) -> float:
        return max(_USUAL_TOLERANCE / min(view.tolerance for view in self.views), 1.0)

    def pooled(self, evidence: Array) -> Array:
        """Returns each pose's mean evidence over the views, without its worst views until `measured`."""
        if not self.measured and (outliers := len(evidence) // 3):
            evidence = np.take_along_axis(
                evidence, np.argsort(score_of(evidence), axis=0)[outliers:, :, None], 0
            )
        return evidence.mean(0)

    def score_from(self, model: Model, poses: Array, evidence: Array) -> Array:
        """Scores poses from a row of evidence each, and from the priors on overlap and on resting."""
        sharpness = self._sharpness
        overlap = model.solid.overlap(poses, self.solids).clip(0, _FULL_OVERLAP)
        scores = score_of(evidence, sharpness) + _OVERLAP_WEIGHT * overlap
        if self.table is not None:
            lift, upright = model.solid.stance(poses, self.table)
            lift /= _CONTACT_TOLERANCE * model.diameter
            confirmed = (_RESTING_SURFACE_GAIN * evidence[:, ON]).clip(0, 1)
            resting = np.exp(_TILT_PRECISION * (upright - 1) - lift**2) * confirmed
            sunk = ((-lift - 1) / _SINKING_RAMP).clip(0, 1)
            scores += _SUNK_WEIGHT * sunk + _RESTING_WEIGHT * sharpness * resting
        return scores


def drawn_in(view: ViewMaps, model: Model, T_world_model: Array) -> Patch:
    """Renders the depth of one instance in a view."""
    return _drawn(view, model.mesh, T_world_model)


def _drawn(view: ViewMaps, mesh: Mesh, T_world_model: Array) -> Patch:
    height, width = view.state.shape
    return render_patch(mesh, view.T_camera_world @ T_world_model, view.K, (0, 0, width, height))


def _claim(view: ViewMaps, drawn: Patch) -> None:
    """Marks the pixels whose depth agrees with an instance's, and records what it hides."""
    left, top, right, bottom = drawn.window
    window = np.s_[top:bottom, left:right]
    state, depth = view.state[window], np.where(drawn.values > 0, drawn.values, np.float32(np.inf))
    gaps = np.abs(view.points[window][..., 2] - view.depth_shift[2] - depth)
    state[(state == FREE) & (gaps < _CLAIM_TOLERANCES * view.tolerance * drawn.values)] = CLAIMED
    np.minimum(view.claimed[window], depth, out=view.claimed[window])
