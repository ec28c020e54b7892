"""Turning a model by the symmetries of its shape, until its print lies where the images show it.

The body stays in place under such a turn, so each view is filtered once, into a pattern without its light.
The model's texture is drawn at each turn and filtered in the same way. Two turns are compared patch by patch:
each patch votes by how much nearer it is to one of them, and the lead is the z-score of the votes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCONFIRMED, Fit
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.disambiguation import CLEAR_LEAD, SMALL_TURN_DEGREES, distinct_peaks
from viewsphere.annotation.fitting.pose_refinement import SIGMAS_IN_POSE_BAR, refine_pose
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.arrays import Array
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render, render_colours, surface_points
from viewsphere.geometry.transforms import angle_between, apply, invert, turn
from viewsphere.io.images import size_of
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Axis, Symmetries
from viewsphere.symmetry.print_patterns import PRINT_PIXELS, STEPS, PatternFilter, peak_degrees, smooth_pixels

_MOST_VIEWS = 12
"""The print is compared in at most this many views."""
_MOST_PEAKS = 3
"""This many peaks of each scan about an axis are compared."""
_PATCH_PX = 8
"""Blur and the filter tie the pixels of a patch of this side together, so it casts one vote."""
_HIDDEN_BEYOND_MM = 6.0
"""A point is occluded if depth shows a surface this far in front of it."""
_LEAST_CORRELATION = 0.5
"""The print is seen if it correlates this well with the images. Another print reaches about 0.3."""
_ROUNDING = 0.004
"""A grey level changes a pattern by about this, so less is no evidence even in an image without noise."""
_DISSENTING_VIEWS = 2
"""If this many views clearly favour another turn, the object was turned between the views."""
_LEAST_ERROR_PX = 0.15
"""All views together place a print no better than this."""


class _PrintView:
    """The pattern that one view shows on the unhidden, smooth part of a body."""

    def __init__(self, crop: ViewCrop, mesh: Mesh, T_world_model: Array) -> None:
        self._mesh, self._T_camera_world = mesh, crop.T_camera_world
        T = crop.T_camera_world @ T_world_model
        left, top, right, bottom = projected_window(mesh, T, crop.K, (0, 0, *size_of(crop.rgb)))
        mm_per_px = max(apply(T, mesh.bounds.mean(0))[2], 1) / crop.K[0, 0]
        scale = min(1.0, PRINT_PIXELS * mm_per_px / mesh.diameter)
        self.mm_per_px = mm_per_px / scale
        self.is_usable = scale * min(right - left, bottom - top) > _PATCH_PX and not crop.is_blank
        if not self.is_usable:
            return
        rgb = cv2.resize(
            crop.rgb[top:bottom, left:right], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
        )
        self._K, self._size = windowed(crop.K, left, top, scale), size_of(rgb)
        drawn = render([(mesh, T)], self._K, self._size)
        mask = smooth_pixels(mesh, drawn, T)
        points = surface_points(drawn, mask, self._K, T)
        unhidden = ~(crop.front.behind(apply(T_world_model, points)) < -_HIDDEN_BEYOND_MM)
        mask[mask], self.points = unhidden, points[unhidden]
        self.is_usable = len(self.points) > _PATCH_PX**2
        if self.is_usable:
            self._filter = PatternFilter(mask)
            self.observed = self._filter(rgb)
            rows, columns = np.array(np.nonzero(mask)) // _PATCH_PX
            self._patches = np.unique(rows * len(mask[0]) + columns, return_inverse=True)[1]

    def predicted(self, T_world_model: Array) -> Array:
        """Returns the pattern of the model's texture, at a pose that leaves its body in place."""
        T = self._T_camera_world @ T_world_model
        return self._filter(render_colours(self._mesh, T, self._K, self._size)[0])

    def dots(self, first: Array, second: Array) -> Array:
        """Returns the scalar product of two patterns in each patch."""
        return np.bincount(self._patches, np.einsum("nk,nk->n", first, second))


class _Turn:
    """A pose, with the pattern that it predicts in each view and how well that fits."""

    def __init__(self, T: Array, views: Sequence[_PrintView]) -> None:
        self.T, self.views, self.patterns = T, views, [view.predicted(T) for view in views]
        pairs = list(zip(views, self.patterns, strict=True))
        product = np.concatenate([view.dots(view.observed, pattern) for view, pattern in pairs])
        own = np.concatenate([view.dots(pattern, pattern) for view, pattern in pairs])
        seen = np.concatenate([view.dots(view.observed, view.observed) for view in views])
        self.gain = max(product.sum() / (own.sum() + _ROUNDING**2 * _PATCH_PX**2 * len(own)), 0.0)
        """The share of the texture's contrast that the images have."""
        self.explained = self.gain * product.sum()
        """The sum of squares of the images' pattern that the texture accounts for."""
        # Patches count by the print in them, so that plain surface round a small print does not dilute it.
        self.correlation = float(own @ product / np.sqrt((own @ own) * (own @ seen) + 1e-30))

    def leads_over(self, other: "_Turn") -> tuple[float, Array]:
        """Returns by how many standard deviations all views favour this turn, and each view does."""
        gain = max(self.gain, other.gain)
        votes = [
            view.dots(view.observed - gain * (ours + theirs) / 2, ours - theirs)
            for view, ours, theirs in zip(self.views, self.patterns, other.patterns, strict=True)
        ]
        floor = (_ROUNDING * _PATCH_PX) ** 4
        sums, variances = np.array([(each.sum(), each @ each + floor * len(each)) for each in votes]).T
        return float(sums.sum() / np.sqrt(variances.sum())), sums / np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class _Match:
    """The turn that fits best."""

    T_world_model: Array
    error_mm: float = 0.0
    """The error bar of the angle about the axis, as travel of the surface."""
    flags: tuple[str, ...] = ()
    """Why the images do not confirm this turn."""


def with_print(model: Model, fit: Fit, crops: Sequence[ViewCrop], turns: bool) -> tuple[Fit, list[str]]:
    """Returns the fit with the model's print in place, and a flag if the views do not show where that is.

    The body must be fitted already. Without `turns` the pose is somebody's choice: it turns by a few degrees
    at most, and is flagged only if the print clearly lies elsewhere.
    """
    if model.printed is None:
        return fit, []
    match = _best_turn(model, fit.T_world_model, crops)
    if not turns and (
        match.flags or angle_between(fit.T_world_model, match.T_world_model) > SMALL_TURN_DEGREES
    ):
        return _as_chosen(model, fit, match)
    if not model.shape_symmetries.symmetries_continuous and not np.allclose(
        match.T_world_model, fit.T_world_model
    ):
        # A scan's turned copy lies a little beside it.
        match = replace(match, T_world_model=refine_pose(model, match.T_world_model, crops).T_world_model)
    error_mm = float(np.hypot(fit.error_mm, match.error_mm))
    return replace(fit, T_world_model=match.T_world_model, error_mm=error_mm), list(match.flags)


def _as_chosen(model: Model, fit: Fit, match: _Match) -> tuple[Fit, list[str]]:
    """Keeps a pose that somebody chose, or takes the equivalent of a clear match that is nearest to it."""
    if match.flags:
        return fit, []
    equals = match.T_world_model @ model.symmetries.transforms()
    degrees, nearest = min((angle_between(fit.T_world_model, T), i) for i, T in enumerate(equals))
    if degrees <= SMALL_TURN_DEGREES:
        return replace(fit, T_world_model=equals[nearest]), []
    return fit, [
        f"{AMBIGUOUS}: its print fits better when it is turned by {degrees:.0f}°. Try `viewsphere edit step`"
    ]


def _best_turn(model: Model, T_world_model: Array, crops: Sequence[ViewCrop]) -> _Match:
    assert model.printed
    views = [_PrintView(crop, model.mesh, T_world_model) for crop in subsample(crops, _MOST_VIEWS)]
    views, axes = [view for view in views if view.is_usable], model.shape_symmetries.symmetries_continuous
    # With the symmetries that the user states, any turn may be right.
    matters = len(model.symmetries.transforms()) < len(model.shape_symmetries.transforms())
    unseen_flag = (
        f"{AMBIGUOUS}: the views do not show where its print lies. Add views that show it, state the"
        " symmetry, or choose with `viewsphere edit step` and accept it"
    )
    unseen = (unseen_flag,) if matters else ()
    if not views or len(axes) > 1:
        return _Match(T_world_model, flags=unseen)
    axis = axes[0] if axes and not model.printed.turns_freely(*_line(axes[0])) else None
    starts = Symmetries(symmetries_discrete=model.shape_symmetries.symmetries_discrete).transforms()
    motions = [each for start in starts for each in (_peaks(model, axis, start, views) if axis else [start])]
    best, *others = sorted(
        (_Turn(T_world_model @ each, views) for each in motions), key=lambda t: -t.explained
    )
    rivals = [other for other in others if len(distinct_peaks(model.symmetries, [best.T, other.T], 2)) == 2]
    leads = [best.leads_over(rival) for rival in rivals]
    if best.correlation < _LEAST_CORRELATION or any(lead < CLEAR_LEAD for lead, _ in leads):
        return _Match(best.T, flags=unseen)
    if any(np.count_nonzero(each < -CLEAR_LEAD) >= _DISSENTING_VIEWS for _, each in leads):
        flag = f"{UNCONFIRMED}: its print shows that it was turned between the views. Record the scene again"
        return _Match(best.T, flags=(flag,))
    return _refined(model, axis, best) if axis and matters else _Match(best.T)


def _line(axis: Axis) -> tuple[Array, Array]:
    return unit(np.array(axis.axis)), np.array(axis.offset)


def _peaks(model: Model, axis: Axis, start: Array, views: Sequence[_PrintView]) -> list[Array]:
    """Returns the best few of the motions that turn about the axis and then apply `start`."""
    assert model.printed
    points = apply(invert(start), np.vstack([view.points for view in views]))
    scores = model.printed.unrolled(*_line(axis)).correlations(points, np.vstack([v.observed for v in views]))
    steps = np.flatnonzero((scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1)))
    ranked = (
        start @ turn(axis.axis, peak_degrees(scores, i), axis.offset)
        for i in steps[np.argsort(-scores[steps])]
    )
    return distinct_peaks(model.symmetries, ranked, _MOST_PEAKS)


def _refined(model: Model, axis: Axis, best: _Turn) -> _Match:
    """Refines the angle about the axis by a Gauss-Newton step.

    The unknown is the angle, and the residuals are the images' pattern less the texture's. The variance is
    the sandwich estimate, with the patches or the whole views as independent groups, whichever gives more.
    """
    step, views = 360 / STEPS, best.views
    before, after = (_Turn(best.T @ turn(axis.axis, sign * step, axis.offset), views) for sign in (-1, 1))
    slopes = [best.gain * (b - a) / (2 * step) for a, b in zip(before.patterns, after.patterns, strict=True)]
    rows = list(zip(views, slopes, best.patterns, strict=True))
    gradients = [view.dots(slope, view.observed - best.gain * pattern) for view, slope, pattern in rows]
    curvatures = np.array([np.sum(slope**2) for slope in slopes]) + 1e-12
    by_view = np.array([each.sum() for each in gradients])
    degrees = by_view.sum() / curvatures.sum()
    spread = max(np.linalg.norm(np.concatenate(gradients)), np.linalg.norm(by_view - degrees * curvatures))
    direction, origin = _line(axis)
    radius = np.linalg.norm(np.cross(direction, model.landmarks - origin), axis=1).mean()
    sigma_mm = np.hypot(
        np.radians(spread / curvatures.sum()) * radius,
        _LEAST_ERROR_PX * min(view.mm_per_px for view in views),
    )
    return _Match(best.T @ turn(axis.axis, degrees, axis.offset), float(SIGMAS_IN_POSE_BAR * sigma_mm))
