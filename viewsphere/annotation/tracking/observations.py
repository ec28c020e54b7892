"""What one picture says of one instance at one pose. `check` and `annotate` both judge poses by this.

The pose is fitted to that picture alone: a search for the model's contour, then robust least squares on
contours and depth. The result is where the picture shows the instance, and how firmly it holds each
direction. Whether that is too far off is for `stretches` to say, which knows the sensor's noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.pictures import Picture, picture_of
from viewsphere.annotation.fitting.refine import refine_in_view
from viewsphere.annotation.fitting.sightings import Sighting
from viewsphere.annotation.tracking.contour_search import REACH_MM, ContourSearch
from viewsphere.annotation.tracking.offsets import Offsets, offsets_of
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.masks import enclosing, projected_window
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.model import Model

_DRAWN_POINTS, _USED_POINTS, _LEAST_POINTS = 500, 160, 20
"""Of the contour. Most of a CAD model's edges can be inside it, so more are drawn than used."""
_LEAST_UNHIDDEN, _IN_PLAIN_VIEW = 0.25, 0.5
"""Shares of the contour: the least that can show an instance, and the least that can be missed."""
_CHANCE_SUPPORT, _CHANCE_SUPPORT_OF_SEARCH = 0.25, 0.7
"""The most that clutter gives a contour at one pose (five times its scatter), and at the best of a search."""
_PLAINLY_THERE = 0.8
"""The support from which no search could find a better pose."""
_LEAST_GAIN, _SURE_GAIN = 0.04, 0.25
"""In support: what makes another pose worth fitting, and what proves it the better."""
_GAIN_OF_DETAILS = 0.08
"""Details that make up less of a nearly round part's contour cannot tell its turn."""
_NEAR_REACHES_MM, _FAR_REACHES_MM = (1.5, 1.0), (3.0, 1.5, 1.0)
_DEPTH_TOLERANCE = 0.006
"""Of the distance: three times the noise of a consumer sensor."""
_LEAST_SURFACE, _MUCH_SURFACE = 0.1, 0.4
"""Shares of the surface that faces the camera: the least that says anything, and what is proof."""
_LEAST_RELIEF = 0.04
"""The variance of the normals. A flatter surface fits anywhere on a table."""


class Shown(Enum):
    THERE = auto()
    """Depth or contours show the instance at the pose, or within `REACH_MM` of it."""
    ABSENT = auto()
    """Depth sees through the place, and the contour is not there."""
    UNCLEAR = auto()
    """The place seems in plain view and does not show the instance, but no depth rules it out."""
    HIDDEN = auto()
    """The place is behind something, or outside the picture."""
    BLANK = auto()
    """The colour image is featureless, and depth does not settle the matter."""


@dataclass(frozen=True, eq=False)
class Observation:
    """All but `shown` and `is_firm` is for an instance that is `THERE`."""

    shown: Shown
    is_firm: bool = False
    """Whether this picture alone proves what it shows, as by a fit that is better than clutter gives."""
    offset: Array = field(default_factory=lambda: np.zeros(6))
    """From the stated pose to the one that the picture shows, in the coordinates of `Offsets`."""
    information: Array = field(default_factory=lambda: np.zeros((6, 6)))
    """The inverse covariance of `offset`, for a sensor without systematic errors."""
    contour_support: float = 0.0
    """As `ContourSearch.support`, for the best contour that was found."""
    depth_residual_mm: float | None = None
    contour_residual_px: float | None = None
    """Robust standard deviations after the fit, so they are the sensor's noise whatever the pose's error."""
    mm_per_px: float = 0.0

    @property
    def shows_contour(self) -> bool:
        return self.contour_support > _CHANCE_SUPPORT


class _DepthShares(NamedTuple):
    on: float = 0.0
    through: float = 0.0
    """The shares of the model's surface that depth agrees with, and that it sees through."""
    has_relief: bool = False

    @property
    def agrees(self) -> bool:
        return self.on > max(2 * self.through, _LEAST_SURFACE)


class _Look(NamedTuple):
    """The model drawn at one pose, and how well the picture supports it there."""

    T_world_model: Array
    sighting: Sighting
    search: ContourSearch | None
    support: float
    depth: _DepthShares


def observe_view(
    view: PosedView, placed: Sequence[tuple[Model, Array]], others: Sequence[tuple[Model, Array]] = ()
) -> list[Observation]:
    """An observation for each (model, T_camera_model). The view's pixels are read once, and not kept.

    In a view without depth, only these and the `others` are known to hide anything.
    """
    margin = np.array([[-1], [1]]) * 2 * REACH_MM
    boxes = ((Mesh(model.mesh.bounds + margin, np.empty(0)), T) for model, T in placed)
    window = enclosing(projected_window(box, T, view.K, (0, 0, *view.size)) for box, T in boxes)
    picture = picture_of(view, np.eye(4), window, [(model.mesh, T) for model, T in [*placed, *others]])
    return [observe_instance(picture, *each) if picture else Observation(Shown.HIDDEN) for each in placed]


def observe_instance(picture: Picture, model: Model, T_world_model: Array) -> Observation:
    """Holds the model at this pose against one picture's colour contours, and its depth if it has any."""
    if picture.is_blank and not picture.measured:
        return Observation(Shown.BLANK)
    # The question is where this picture shows the instance, however doubtful its camera pose is.
    picture, offsets = replace(picture, error_mm=0.0), offsets_of(model)
    stated = _look(picture, model, T_world_model, offsets)
    if stated is None:
        return Observation(Shown.HIDDEN)
    best = _best_turn(_best_nearby(stated, model, offsets), model, offsets)
    contour_is_firm = best.support > (_CHANCE_SUPPORT if best is stated else _CHANCE_SUPPORT_OF_SEARCH)
    by_depth = best.depth.agrees and best.depth.has_relief
    seems_empty = stated.depth.through > _LEAST_SURFACE and not (contour_is_firm or by_depth)
    is_empty = seems_empty and stated.depth.through > 2 * stated.depth.on
    if is_empty or (seems_empty and best.support < _CHANCE_SUPPORT):
        return Observation(Shown.ABSENT, is_firm=is_empty)
    if best.support < _CHANCE_SUPPORT and not by_depth:
        if picture.is_blank and best.depth.agrees:
            return Observation(Shown.BLANK)
        return Observation(Shown.UNCLEAR if stated.sighting.unhidden > _IN_PLAIN_VIEW else Shown.HIDDEN)

    fit, information = _fitted(best, model, offsets)
    return Observation(
        Shown.THERE,
        contour_is_firm or (by_depth and best.depth.on > _MUCH_SURFACE),
        offsets.between(T_world_model, fit.T_world_model),
        offsets.to_twist.T @ information @ offsets.to_twist,
        best.support,
        fit.depth_residual_mm,
        fit.contour_residual_px,
        best.sighting.mm_per_px,
    )


def _fitted(look: _Look, model: Model, offsets: Offsets) -> tuple[Fit, Array]:
    """Without depth, a fit can drift to a highlight or a shadow. So it counts only if it gains support."""
    is_near = look.support > _PLAINLY_THERE or not look.depth.agrees
    reaches = _NEAR_REACHES_MM if is_near else _FAR_REACHES_MM
    fit, information = refine_in_view(model, look.T_world_model, look.sighting, reaches, look.depth.agrees)
    if look.search and not look.depth.agrees:
        offset = offsets.between(look.T_world_model, fit.T_world_model)
        if look.search.support(offset[None])[0] < look.support + _LEAST_GAIN:
            fit = replace(fit, T_world_model=look.T_world_model)
    return fit, information


def _look(picture: Picture, model: Model, T_world_model: Array, offsets: Offsets) -> _Look | None:
    """None if next to nothing of the model would be seen."""
    sighting = Sighting(picture, model.mesh, model.edges, T_world_model, _DRAWN_POINTS, REACH_MM / 2)
    if not sighting.in_view or len(sighting.contour) < _LEAST_POINTS:
        return None
    sighting.thin_out(_USED_POINTS)
    depth = _depth_shares(sighting, T_world_model)
    if picture.is_blank or sighting.unhidden < _LEAST_UNHIDDEN:
        return _Look(T_world_model, sighting, None, 0.0, depth)
    search = ContourSearch(sighting, model, T_world_model, offsets)
    return _Look(T_world_model, sighting, search, search.support_here, depth)


def _best_nearby(stated: _Look, model: Model, offsets: Offsets) -> _Look:
    """The stated pose, unless the contour fits clearly better at another. That is fitted and drawn anew."""
    best = stated
    # The search is linear in the offset, so a turn takes a second round.
    for _ in range(2):
        if best.search is None or best.support > _PLAINLY_THERE:
            break
        offset, support = best.search.best()
        if support < max(best.support + _LEAST_GAIN, _CHANCE_SUPPORT):
            break
        T = offsets.moved(best.T_world_model, offset)
        fit, _ = refine_in_view(
            model, T, best.sighting, _FAR_REACHES_MM, _depth_shares(best.sighting, T).agrees
        )
        moved = _look(stated.sighting.picture, model, fit.T_world_model, offsets)
        if moved is None or moved.support < best.support + _LEAST_GAIN:
            break
        best = moved
    depth_prefers_stated = stated.depth.agrees and best.depth.on < stated.depth.on - _LEAST_SURFACE
    # Glass and shadows give a contour several places that fit about as well.
    fits_about_as_well = stated.support > max(best.support - _SURE_GAIN, _CHANCE_SUPPORT)
    return stated if depth_prefers_stated or (fits_about_as_well and best.support < _PLAINLY_THERE) else best


def _best_turn(look: _Look, model: Model, offsets: Offsets) -> _Look:
    """A nearly round part shows its turn only in small details, such as holes, which a fit cannot follow."""
    if look.search is None or look.support < _CHANCE_SUPPORT or not len(offsets.trial_turns):
        return look
    poses = look.T_world_model @ offsets.trial_turns
    supports = [ContourSearch(look.sighting, model, T, offsets).support_here for T in poses]
    if max(supports) < look.support + _GAIN_OF_DETAILS:
        return look
    turned = _look(look.sighting.picture, model, poses[np.argmax(supports)], offsets)
    return turned if turned and turned.support > look.support + _GAIN_OF_DETAILS else look


def _depth_shares(sighting: Sighting, T_world_model: Array) -> _DepthShares:
    """The model may be nearer or farther than stated by up to the reach: the fit will say how much."""
    if not sighting.picture.measured or not len(sighting.surface):
        return _DepthShares()
    gaps = sighting.picture.measured.behind(apply(T_world_model, sighting.surface))
    tolerance = _DEPTH_TOLERANCE * sighting.mm_per_px * sighting.K[0, 0]
    near = gaps[np.abs(gaps) < REACH_MM]
    gaps = gaps - (np.median(near) if len(near) else 0)
    on = np.abs(gaps) < tolerance
    has_relief = bool(on.any() and sighting.normals[on].var(0).sum() > _LEAST_RELIEF)
    return _DepthShares(float(on.mean()), float(np.mean(gaps > tolerance)), has_relief)
