"""What one view says of one instance at a stated pose. `check` and `annotate` both judge poses by this.

The pose is fitted to that view alone: a search for the model's contour, then robust least squares on contours
and depth. The result is where the view shows the instance, with an information matrix. Whether that is too
far off is for `segments` to say, which knows the sensor's noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.fitting.crops import ViewCrop, crop_view, padded_box
from viewsphere.annotation.fitting.pose_refinement import ViewFit, refine_in_view
from viewsphere.annotation.fitting.projected_model import DEPTH_TOLERANCE, ProjectedModel
from viewsphere.annotation.tracking.contour_search import REACH_MM, ContourSearch
from viewsphere.annotation.tracking.pose_offsets import OffsetBasis, offset_basis
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.masks import enclosing, projected_window
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.model import Model

_DRAWN_POINTS, _USED_POINTS, _LEAST_POINTS = 500, 160, 20
"""These count contour points. Most of a CAD model's edges can be inside it, so more are drawn than used."""
_LEAST_UNHIDDEN, _IN_PLAIN_VIEW = 0.25, 0.5
"""The first share of the contour must be visible to show an instance, and the second to miss it."""
_CHANCE_SUPPORT, _CHANCE_SUPPORT_OF_SEARCH = 0.25, 0.7
"""Clutter gives at most the first support at one pose (five sigma), and the second at a search's best."""
_FAINT_SUPPORT = 0.1
"""At the stated pose this is two sigma: no proof of the instance, but no sign that it has gone."""
_PLAINLY_THERE = 0.8
"""From this support on, no search could find a better pose."""
_LEAST_GAIN, _SURE_GAIN = 0.04, 0.25
"""The first gain in support makes another pose worth fitting, and the second proves it the better."""
_GAIN_OF_A_FIT = 0.15
"""A fit to one view's edges alone gains up to this by chance, which is three sigma."""
_GAIN_OF_DETAILS = 0.08
"""Details that make up less of a nearly round part's contour cannot tell its turn."""
_NEAR_REACHES_MM, _FAR_REACHES_MM = (1.5, 1.0), (3.0, 1.5, 1.0)
"""The fit matches within each of these distances in turn, from a start that is near or far."""
_LEAST_SURFACE, _MUCH_SURFACE = 0.1, 0.4
"""The first share of the surface that faces the camera is the least evidence, and the second is proof."""
_LEAST_RELIEF = 0.04
"""A surface whose normals have less variance than this fits anywhere on a table."""
_CLEAR_MAJORITY = 2
"""Depth speaks for or against a pose if one side has this many times the points of the other."""


class Presence(Enum):
    """Whether a view shows an instance near its stated pose."""

    PRESENT = auto()
    """Depth or contours show the instance at the pose, or within `REACH_MM` of it."""
    ABSENT = auto()
    """Depth sees through the place, and the contour is not there."""
    UNCLEAR = auto()
    """The place seems in plain view and does not show the instance, but no depth rules it out."""
    HIDDEN = auto()
    """The place is behind something, or outside the image."""
    BLANK = auto()
    """The colour image is featureless, and depth does not settle the matter."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The measurement of one instance in one view. All after `is_conclusive` is for a `PRESENT` one."""

    presence: Presence
    is_conclusive: bool = False
    """Whether this view alone proves its `presence`, as by a fit that is better than clutter gives."""
    offset: Array = field(default_factory=lambda: np.zeros(6))
    """The offset from the stated pose to the one that the view shows, in the `OffsetBasis`."""
    information: Array = field(default_factory=lambda: np.zeros((6, 6)))
    """The inverse covariance of `offset`, for a sensor without systematic errors."""
    contour_support: float = 0.0
    """The support of the best contour that was found, as `ContourSearch` scores it. An instance that is
    not `PRESENT` has some if a part of its contour is glimpsed."""
    depth_residual_mm: float | None = None
    contour_residual_px: float | None = None
    """Both are robust standard deviations after the fit: the sensor's noise, whatever the pose's error."""
    mm_per_px: float = 0.0
    contour_is_in_place: bool = False
    """Whether the contour is seen at the stated pose, and not clearly better nearby, whatever depth says."""

    @property
    def shows_contour(self) -> bool:
        """Whether the contour has more support than clutter gives."""
        return self.contour_support > _CHANCE_SUPPORT


class _DepthShares(NamedTuple):
    """How measured depth compares with the model's visible surface."""

    on: float = 0.0
    """Depth agrees with this share of the surface."""
    through: float = 0.0
    """Depth sees through this share of the surface."""
    has_relief: bool = False

    @property
    def agrees(self) -> bool:
        return self.on > max(_CLEAR_MAJORITY * self.through, _LEAST_SURFACE)


class _Hypothesis(NamedTuple):
    """The model projected at one pose, and how well the view supports it there."""

    T_world_model: Array
    projection: ProjectedModel
    search: ContourSearch | None
    support: float
    depth: _DepthShares


def observe_view(
    view: PosedView, placed: Sequence[tuple[Model, Array]], others: Sequence[tuple[Model, Array]] = ()
) -> list[Observation]:
    """Returns an observation for each (model, T_camera_model). The view's pixels are read once, and not kept.

    In a view without depth, only these and the `others` are known to hide anything.
    """
    crop = _crop_round(view, placed, others)
    seen = [observe_instance(crop, *each) if crop else Observation(Presence.HIDDEN) for each in placed]
    return with_covered_as_hidden(view, placed, others, seen)


def with_covered_as_hidden(
    view: PosedView,
    placed: Sequence[tuple[Model, Array]],
    others: Sequence[tuple[Model, Array]],
    observations: Sequence[Observation],
) -> list[Observation]:
    """Returns `HIDDEN` for each missed instance that the `others` or present instances all but cover.

    Depth does not show such an occluder if it is black, glass or a mirror.
    """
    pairs = list(zip(placed, observations, strict=True))
    occluders = [*others, *(each for each, seen in pairs if seen.presence is Presence.PRESENT)]

    def is_covered(model: Model, T: Array) -> bool:
        crop = _crop_round(replace(view, depth=None), [(model, T)], occluders)
        projection = crop and ProjectedModel(crop, model.mesh, model.edges, T, _DRAWN_POINTS)
        return bool(projection and projection.in_view and projection.unhidden < _LEAST_SURFACE)

    missed = (Presence.ABSENT, Presence.UNCLEAR) if view.depth and occluders else ()
    return [
        Observation(Presence.HIDDEN) if seen.presence in missed and is_covered(*each) else seen
        for each, seen in pairs
    ]


def _crop_round(
    view: PosedView, placed: Sequence[tuple[Model, Array]], others: Sequence[tuple[Model, Array]]
) -> ViewCrop | None:
    boxes = ((padded_box(model.mesh, 2 * REACH_MM), T) for model, T in placed)
    window = enclosing(projected_window(box, T, view.K, (0, 0, *view.size)) for box, T in boxes)
    return crop_view(view, np.eye(4), window, [(model.mesh, T) for model, T in [*placed, *others]])


def observe_instance(crop: ViewCrop, model: Model, T_world_model: Array) -> Observation:
    """Compares the model at this pose with one view's colour contours, and with its depth if it has any."""
    if crop.is_blank and not crop.measured:
        return Observation(Presence.BLANK)
    # The question is where this view shows the instance, however doubtful its camera pose is.
    crop, basis = replace(crop, error_mm=0.0), offset_basis(model)
    stated = _hypothesis(crop, model, T_world_model, basis)
    if stated is None:
        return Observation(Presence.HIDDEN)
    best = _best_turn(_best_nearby(stated, model, basis), model, basis)
    contour_is_conclusive = best.support > (_CHANCE_SUPPORT if best is stated else _CHANCE_SUPPORT_OF_SEARCH)
    by_depth = best.depth.agrees and best.depth.has_relief
    seems_empty = stated.depth.through > _LEAST_SURFACE and not (contour_is_conclusive or by_depth)
    is_empty = seems_empty and stated.depth.through > _CLEAR_MAJORITY * stated.depth.on
    glimpse = stated.support if stated.support > _FAINT_SUPPORT else 0.0
    if is_empty or (seems_empty and best.support < _CHANCE_SUPPORT):
        return Observation(Presence.ABSENT, is_conclusive=is_empty, contour_support=glimpse)
    if best.support < _CHANCE_SUPPORT and not by_depth:
        if crop.is_blank and best.depth.agrees:
            return Observation(Presence.BLANK)
        # Without depth, nothing tells of a thing without a model that hides most of the contour.
        is_missed = stated.projection.unhidden > _IN_PLAIN_VIEW and bool(crop.measured or not glimpse)
        return Observation(Presence.UNCLEAR if is_missed else Presence.HIDDEN, contour_support=glimpse)

    fit = _fitted(best, model, basis)
    return Observation(
        Presence.PRESENT,
        contour_is_conclusive or (by_depth and best.depth.on > _MUCH_SURFACE),
        basis.between(T_world_model, fit.T_world_model),
        basis.to_twist.T @ fit.information @ basis.to_twist,
        best.support,
        fit.depth_residual_mm,
        fit.contour_residual_px,
        best.projection.mm_per_px,
        stated.support > max(_CHANCE_SUPPORT, best.support - _SURE_GAIN),
    )


def _fitted(hypothesis: _Hypothesis, model: Model, basis: OffsetBasis) -> ViewFit:
    """Refines a hypothesis on its view.

    Without depth, a fit can drift to a highlight or a shadow. So it then counts only if it gains support.
    """
    is_near = hypothesis.support > _PLAINLY_THERE or not hypothesis.depth.agrees
    reaches = _NEAR_REACHES_MM if is_near else _FAR_REACHES_MM
    fit = refine_in_view(
        model, hypothesis.T_world_model, hypothesis.projection, reaches, hypothesis.depth.agrees
    )
    if hypothesis.search and not hypothesis.depth.agrees:
        offset = basis.between(hypothesis.T_world_model, fit.T_world_model)
        if hypothesis.search.support(offset[None])[0] < hypothesis.support + _GAIN_OF_A_FIT:
            fit = fit._replace(T_world_model=hypothesis.T_world_model)
    return fit


def _hypothesis(crop: ViewCrop, model: Model, T_world_model: Array, basis: OffsetBasis) -> _Hypothesis | None:
    """Projects and scores the model at a pose. Returns None if next to nothing of it would be seen."""
    projection = ProjectedModel(crop, model.mesh, model.edges, T_world_model, _DRAWN_POINTS, REACH_MM / 2)
    if not projection.in_view or len(projection.contour) < _LEAST_POINTS:
        return None
    projection.thin_out(_USED_POINTS)
    depth = _depth_shares(projection, T_world_model)
    if crop.is_blank or projection.unhidden < _LEAST_UNHIDDEN:
        return _Hypothesis(T_world_model, projection, None, 0.0, depth)
    search = ContourSearch(projection, model, T_world_model, basis)
    return _Hypothesis(T_world_model, projection, search, search.support_here, depth)


def _best_nearby(stated: _Hypothesis, model: Model, basis: OffsetBasis) -> _Hypothesis:
    """Returns the stated hypothesis, unless the contour fits clearly better at another pose nearby."""
    best = stated
    # The search is linear in the offset, so a turn takes a second round.
    for _ in range(2):
        if best.search is None or best.support > _PLAINLY_THERE:
            break
        offset, support = best.search.best()
        if support < max(best.support + _LEAST_GAIN, _CHANCE_SUPPORT):
            break
        T = basis.moved(best.T_world_model, offset)
        fit = refine_in_view(
            model, T, best.projection, _FAR_REACHES_MM, _depth_shares(best.projection, T).agrees
        )
        moved = _hypothesis(stated.projection.crop, model, fit.T_world_model, basis)
        if moved is None or moved.support < best.support + _LEAST_GAIN:
            break
        best = moved
    depth_prefers_stated = stated.depth.agrees and best.depth.on < stated.depth.on - _LEAST_SURFACE
    # Glass and shadows give a contour several places that fit about as well.
    fits_about_as_well = stated.support > max(best.support - _SURE_GAIN, _CHANCE_SUPPORT)
    return stated if depth_prefers_stated or (fits_about_as_well and best.support < _PLAINLY_THERE) else best


def _best_turn(hypothesis: _Hypothesis, model: Model, basis: OffsetBasis) -> _Hypothesis:
    """Tries turns of a nearly round part, which show only in details that a fit cannot follow."""
    if hypothesis.search is None or hypothesis.support < _CHANCE_SUPPORT or not len(basis.trial_turns):
        return hypothesis
    poses = hypothesis.T_world_model @ basis.trial_turns
    supports = [ContourSearch(hypothesis.projection, model, T, basis).support_here for T in poses]
    if max(supports) < hypothesis.support + _GAIN_OF_DETAILS:
        return hypothesis
    turned = _hypothesis(hypothesis.projection.crop, model, poses[np.argmax(supports)], basis)
    return turned if turned and turned.support > hypothesis.support + _GAIN_OF_DETAILS else hypothesis


def _depth_shares(projection: ProjectedModel, T_world_model: Array) -> _DepthShares:
    """Compares depth with the surface, less their median distance, which is for the fit to measure."""
    if not projection.crop.measured or not len(projection.surface):
        return _DepthShares()
    gaps = projection.crop.measured.behind(apply(T_world_model, projection.surface))
    tolerance = DEPTH_TOLERANCE * projection.mm_per_px * projection.K[0, 0]
    near = gaps[np.abs(gaps) < REACH_MM]
    gaps = gaps - (np.median(near) if len(near) else 0)
    on = np.abs(gaps) < tolerance
    has_relief = bool(on.any() and projection.normals[on].var(0).sum() > _LEAST_RELIEF)
    return _DepthShares(float(on.mean()), float(np.mean(gaps > tolerance)), has_relief)
