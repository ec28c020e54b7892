"""How far the colour images bear out a pose without any depth, piece by piece of the model's contour.

A contour point gains by the edge at its pixel, less the edges that lie a few pixels to either side. So chance
gives 0 on any ground, and a clear edge on plain ground gives 1. A wrong pose can follow another thing's edges
for half of its length. A right one has support all round, so a pose is judged by its weakest regions.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply, invert
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.projection import edge_matches
from viewsphere.registration.search.view_maps import ViewMaps
from viewsphere.registration.search.viewpoints import KIND, OUTWARDS, POINT, SILHOUETTE

_CHANCE_IN_ONE_VIEW = 0.36
"""The search finds wrong poses in clutter whose weakest regions gain up to this, divided by the square root
of the number of independent views."""
_CHANCE_IN_MANY_VIEWS = 0.1
"""A wrong pose that follows another thing's edges keeps this much, however many views there are."""
_MEAN_IN_CHANCES = 2
"""The mean gain of a right pose is at least this many times what chance gives the weakest regions."""
_FLAT, _CHANCE_OF_FLAT_PARTS = 0.1, 2
"""A model is flat if its thickness is this share of its length. It can then lie on a print of the ground,
which misleads all views alike, so chance gives it this many times as much."""
_PLAIN_IN_CHANCES = 2
"""With less than this many times what chance gives, a pose may still have a better place elsewhere."""
_WEAKEST_SHARE = 0.25
"""This share of a contour may lack support, since things without a model hide it, or it has no contrast."""
_OUTLINE_WEIGHT = 2
"""Black and glass hide their inner lines. So the silhouette weighs at least this many times as much."""
_DETAIL = 2
"""Each view is sampled with this many times the points of a stored viewpoint."""
_OFFSETS_PX = np.array([0, -9, -6.5, -4, 4, 6.5, 9])
"""The contour itself, and the places beside it that measure chance. They lie beyond any edge tolerance."""
_CONTRAST_PX, _CONTRAST_WEIGHT = 1.5, 0.5
"""Colours are read this many of the reduced image's pixels to each side, and count half as much as an
edge."""
_LEAST_COLOUR, _BIN, _BINS, _BIN_BLUR = np.array([-0.45, -0.5, 0.6]), 0.03, 30, 0.7
"""The histograms of opponent colours start here. A bin is about the noise of a dark pixel's hue."""
_VOTE_PX = 4.0
"""Blur ties the points of a contour together over this length, so it casts one vote."""
_GAIN_SIGMA = 0.35
"""The standard deviation of one vote's gain."""
_INDEPENDENT_VIEWS = 4
"""A highlight or a neighbour's edge misleads several views alike, so no more than this many count."""


class _ViewGains(NamedTuple):
    """The unhidden contour points of one view."""

    points: Array
    pixels: Array
    gains: Array
    is_silhouette: Array
    colours: Array
    """The image's (2, n, 3) opponent colours just inside and just outside each point."""


class PosedContours:
    """A model's exact contours at one pose, in each of some views. Rendering them is the slow part."""

    def __init__(self, obj_id: int, model: Model, T_world_model: Array, views: Sequence[ViewMaps]) -> None:
        self.obj_id, self.model, self.T_world_model = obj_id, model, T_world_model
        eyes = (invert(view.T_camera_world @ T_world_model)[:3, 3] for view in views)
        self.rows = [model.sampler.seen_from(eye, _DETAIL).contours[0] for eye in eyes]


class ContourSupport:
    """The gains of posed contours in the same views, in which other instances may have claimed pixels."""

    def __init__(self, contours: PosedContours, known: Explanation) -> None:
        self.contours, self._tolerance_px = contours, max(view.edge_tolerance for view in known.views)
        self.chance = max(_CHANCE_IN_ONE_VIEW / known.independent_views**0.5, _CHANCE_IN_MANY_VIEWS)
        """The value of `weakest` that a wrong pose can reach in these views."""
        spreads = np.linalg.svd(contours.model.landmarks - contours.model.landmarks.mean(0), compute_uv=False)
        if spreads[2] < _FLAT * spreads[0]:
            self.chance *= _CHANCE_OF_FLAT_PARTS
        self._views = [_gains(contours, *each) for each in zip(contours.rows, known.views, strict=True)]
        if contours.model.viewpoints.coloured:
            self._views = _with_colour_contrast(self._views)
        self._gains = np.concatenate([view.gains for view in self._views])
        outer = np.concatenate([view.is_silhouette for view in self._views])
        self._weights = np.where(outer, max(_OUTLINE_WEIGHT * (~outer).sum() / max(outer.sum(), 1), 1.0), 1.0)

    @property
    def mean(self) -> float:
        """The mean gain of the unhidden contour."""
        return float(np.average(self._gains, weights=self._weights)) if len(self._gains) else 0.0

    @cached_property
    def weakest(self) -> float:
        """The mean gain that the regions of the model exceed, but for a quarter of the contour."""
        if not len(self._gains):
            return 0.0
        points = np.vstack([view.points for view in self._views])
        regions = scipy.spatial.distance.cdist(points, self.contours.model.landmarks).argmin(1)
        weights = np.bincount(regions, self._weights)
        means = np.bincount(regions, self._weights * self._gains) / np.maximum(weights, 1)
        return float(np.quantile(means, _WEAKEST_SHARE, method="inverted_cdf", weights=weights))

    @property
    def beats_chance(self) -> bool:
        """Whether the contour is there all round, and plain as a whole."""
        return self.weakest >= self.chance and self.mean >= _MEAN_IN_CHANCES * self.chance

    @property
    def is_plain(self) -> bool:
        """Whether it beats chance by so much that no better place need be sought for it."""
        return self.beats_chance and self.weakest >= _PLAIN_IN_CHANCES * self.chance

    @property
    def strength(self) -> float:
        """What poses at different places are ranked by."""
        return self.mean + self.weakest

    def mean_below(self, plane: Array) -> float:
        """Returns the mean gain of the contour below a plane of the world, or 0 if none is there."""
        points = apply(self.contours.T_world_model, np.vstack([view.points for view in self._views]))
        below = self._gains[points @ plane[:3] + plane[3] < 0]
        return float(below.mean()) if len(below) else 0.0

    def lead_over(self, rival: "ContourSupport") -> float:
        """Returns by how many standard deviations the contours that only one of two poses has favour this.

        Such a contour would gain as much as the rest if its pose were right, and nothing if not. So it votes
        by its gain less half of the usual one: the log-likelihood ratio of two normal distributions.
        """
        usual = max(self.mean, rival.mean)
        (ours, our_gain), (theirs, their_gain) = self._own_votes(rival), rival._own_votes(self)
        lead = our_gain - their_gain - usual / 2 * (ours - theirs)
        dependence = max(len(self._views) / _INDEPENDENT_VIEWS, 1.0)
        return float(lead / (_GAIN_SIGMA * np.sqrt(dependence * (ours + theirs + 1))))

    def _own_votes(self, other: "ContourSupport") -> Array:
        """Returns the votes of the contour that the other pose lacks, and the sum of their gains."""
        sums = np.zeros(2)
        for ours, theirs in zip(self._views, other._views, strict=True):
            if len(ours.gains):
                votes = len(np.unique(np.floor(ours.pixels / _VOTE_PX), axis=0)) / len(ours.gains)
                apart = (self._tolerance_px + _VOTE_PX * votes) / 2
                is_own = scipy.spatial.KDTree(theirs.pixels).query(ours.pixels)[0] > apart
                sums += votes * np.array([is_own.sum(), ours.gains[is_own].sum()])
        return sums


def _gains(contours: PosedContours, rows: Array, view: ViewMaps) -> _ViewGains:
    T = view.T_camera_world @ contours.T_world_model
    mm_per_px = abs(apply(T, contours.model.centre)[2]) / view.edge_K[0, 0]
    beside = np.repeat(rows[None], len(_OFFSETS_PX), axis=0)
    beside[..., POINT : POINT + 3] += (
        mm_per_px * _OFFSETS_PX[:, None, None] * rows[:, OUTWARDS : OUTWARDS + 3]
    )
    matches = edge_matches(beside, T, view)
    chance = matches[1:].clip(0).sum(0) / np.maximum((matches[1:] >= 0).sum(0), 1)
    shown = matches[0] >= 0
    points, outwards = rows[shown, POINT : POINT + 3], rows[shown, OUTWARDS : OUTWARDS + 3]
    step = _CONTRAST_PX * mm_per_px * view.edge_K[0, 0] / view.K[0, 0]
    sides = project_pinhole(view.K, apply(T, np.vstack([points - step * outwards, points + step * outwards])))
    u, v = np.rint(sides).clip(0, np.subtract(view.state.shape[::-1], 1)).astype(int).T
    return _ViewGains(
        points,
        project_pinhole(view.edge_K, apply(T, points)),
        (matches[0] - chance)[shown],
        rows[shown, KIND] == SILHOUETTE,
        view.colours[v, u].reshape(2, -1, 3),
    )


def _with_colour_contrast(views: Sequence[_ViewGains]) -> list[_ViewGains]:
    """Lets a silhouette gain where it parts the colours that are seen inside it from those seen outside.

    These are the colour histograms of region-based tracking, pooled over all views. They find the outline of
    a dark blue part on dark ground, which has next to no gradient.
    """
    bins = [np.clip((view.colours - _LEAST_COLOUR) / _BIN, 0, _BINS - 1).astype(int) for view in views]
    pooled = np.concatenate(
        [own[:, view.is_silhouette] for own, view in zip(bins, views, strict=True)], axis=1
    )
    counts = np.zeros((2, _BINS, _BINS, _BINS), np.float32)
    np.add.at(counts, ([[0], [1]], *np.moveaxis(pooled, 2, 0)), 1)
    inside, outside = scipy.ndimage.gaussian_filter(counts, _BIN_BLUR, axes=(1, 2, 3))
    posterior = (inside + 1) / (inside + outside + 2)
    contrasts = (np.subtract(*posterior[*np.moveaxis(own, 2, 0)]) for own in bins)
    return [
        view._replace(gains=view.gains + _CONTRAST_WEIGHT * contrast * view.is_silhouette)
        for view, contrast in zip(views, contrasts, strict=True)
    ]
