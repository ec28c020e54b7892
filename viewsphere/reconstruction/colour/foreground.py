"""The log odds that each pixel shows a thing, and not the ground or the room.

They are the ratio of two densities of the pixel's colour. That of the things is a histogram. That of the
background is the ground's own colour at the pixel, lit or in shadow, and where that is unknown, a histogram
of what surrounds the things. So a white part before white paper gets even odds, and is not cut away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.ground import TOLERANCE, Ground, colour_range, log_colours
from viewsphere.reconstruction.silhouettes import COLOUR_ODDS, disc, signed_distance

_BIN_WIDTHS = np.array([0.06, 0.03, 0.03], np.float32)
_LOWEST_COLOUR = np.array([3.2, -1.2, -1.2], np.float32)
_BINS = (44, 100, 100)
"""The histograms span all log colours but the most saturated, which share the outermost bins."""
_HISTOGRAM_BLUR = 0.8
"""The histograms are blurred by this many bins."""
_LEAST_DENSITY, _AMPLE_DENSITY = 0.05, 100.0
"""Densities are kept within these. A colour then gets even odds if neither side has it, and also if both
have plenty of it: a twentieth of their pixels or more."""
_UNKNOWN_ODDS = np.float32(1)
"""Before any colours are learnt, a thing is likely wherever the views disagree about the ground."""
_LEAST_SIGMAS = np.array([0.025, 0.02, 0.02], np.float32)
"""The ground's colour is never predicted better than the histograms resolve, or it would always win."""
_SHADOW_SHARE, _DEEPEST_SHADOW = 0.15, 0.6
"""This share of the ground is in shadow, which lowers its lightness by up to this: to a fifth of the
light."""
_SHADOW_TINT = 0.3
"""A shadow is lit by other things, so its chroma strays by this share of the lightness that it loses."""
_STRAY_SHARE = 0.05
"""This share of the known ground shows a glint, a reflection or something else of the surroundings."""
_LIGHT_CELLS = 8
"""The light on the ground is taken as even over one in this many parts of an image's side."""
_LEAST_SURROUND_PX = 8
"""The surroundings are half as wide as the things, and at least this."""
_ENCLOSED_ODDS = 0.5
"""A pixel among edge points has at least these log odds, so white print is not taken for white paper."""
_MARGIN_PX = 1.5
"""Pixels this near to an outline mix both sides' colours, and teach nothing."""


@dataclass(frozen=True, eq=False)
class _Comparison:
    """One view beside the bare ground."""

    bins: Array
    """Each pixel's flat index in the histograms."""
    known: Array
    """The pixels at which the ground's colour is known."""
    hidden: Array
    """The pixels at which it is unknown because the things hide it from most views."""
    density: Array
    """The density of each pixel's colour if it shows the ground."""


def foreground_odds(
    views: Sequence[PosedView], ground: Ground, masks: Sequence[Array] | None, enclosed: Sequence[Array]
) -> list[Array]:
    """Returns an image of log odds for each of the ground's views, which may be cropped or scaled.

    Colours are learnt inside and round the `masks` of the things so far. Without those, a thing may be
    wherever the pixel does not match known ground. The pixels of `enclosed` surely show a thing.
    """
    compared = list(
        parallel_map(lambda i: _compare(views[i], ground, ground.exposures[i]), range(len(views)))
    )
    if masks is None:
        return [np.where(view.known, _log_ratio(1, view.density), _UNKNOWN_ODDS) for view in compared]
    distances = list(parallel_map(signed_distance, masks))
    around = [(away > _MARGIN_PX) & (away < max(-away.min(), _LEAST_SURROUND_PX)) for away in distances]
    of_room = _density([view.bins[near & ~view.hidden] for view, near in zip(compared, around, strict=True)])
    of_hidden = _with_shadows(_density([_bins(ground.bordering_colours())]))
    behind, things = [], []
    for view, away, sure in zip(compared, distances, enclosed, strict=True):
        unknown = np.where(view.hidden, of_hidden[view.bins], of_room[view.bins])
        behind.append(np.where(view.known, view.density + _STRAY_SHARE * unknown, unknown))
        # The masks are too large at first. So a pixel that may be background counts only deep inside them.
        unlike = (behind[-1] < _AMPLE_DENSITY / 10) & (away < -_MARGIN_PX)
        deep = ~view.hidden & (away < away.min() / 2)
        things.append(view.bins[unlike | deep | sure])
    of_things = _density(things)
    odds = (_log_ratio(of_things[view.bins], each) for view, each in zip(compared, behind, strict=True))
    return [
        np.where(sure, each.clip(_ENCLOSED_ODDS), each) for each, sure in zip(odds, enclosed, strict=True)
    ]


def may_be_rim(view: PosedView, ground: Ground, odds: Array) -> Array:
    """Marks the pixels at which an edge would be a thing's, and not one of the background.

    Where the odds are even, a silhouette runs on past the thing to the next edge behind it.
    """
    expected, known, hidden = ground.seen_from(view)
    low, high = colour_range(expected)
    patterned = cv2.dilate(np.uint8(~hidden & (high - low > TOLERANCE).any(2)), disc(1)) > 0
    return ~patterned & (known | hidden | (cv2.dilate(odds, disc(2)) > _UNKNOWN_ODDS))


def _log_ratio(thing: Array | float, background: Array) -> Array:
    thing, background = (np.clip(each, _LEAST_DENSITY, _AMPLE_DENSITY) for each in (thing, background))
    return np.log(thing / background, dtype=np.float32).clip(-COLOUR_ODDS, COLOUR_ODDS)


def _compare(view: PosedView, ground: Ground, exposure: Array) -> _Comparison:
    colours = log_colours(view.rgb()) - exposure
    expected, known, hidden = ground.seen_from(view)
    residuals = colours - expected
    alike = known & (cv2.inRange(residuals, -np.float64(TOLERANCE), np.float64(TOLERANCE)) > 0)
    light, sigmas = _smooth_part(residuals, alike), _LEAST_SIGMAS
    if len(sample := (residuals - light)[::3, ::3][alike[::3, ::3]]):
        sigmas = np.maximum(sigmas, [sigma_from_mad(np.abs(each)) for each in sample.T])
    density = _ground_density(colours - light, *colour_range(expected), known, sigmas.astype(float))
    return _Comparison(_bins(colours), known, hidden, density)


def _smooth_part(residuals: Array, valid: Array) -> Array:
    """Returns the local mean of the valid residuals, which is due to vignetting and uneven light."""

    def blurred(image: Array) -> Array:
        return cv2.GaussianBlur(
            cv2.resize(image, (_LIGHT_CELLS,) * 2, interpolation=cv2.INTER_AREA), (3, 3), 0
        )

    means = blurred(residuals * valid[..., None]) / (
        blurred(valid.astype(np.float32))[..., None] + np.float32(1e-2)
    )
    return cv2.resize(means, valid.shape[::-1])


def _bins(colours: Array) -> Array:
    """Returns the flat index in the histograms of each log colour."""
    cells = ((colours - _LOWEST_COLOUR) / _BIN_WIDTHS).astype(np.int32)
    return np.ravel_multi_index(tuple(np.moveaxis(cells, -1, 0)), _BINS, mode="clip")


def _with_shadows(density: Array) -> Array:
    """Returns a histogram of the ground with a share of it spread over darker bins."""
    span = round(_DEEPEST_SHADOW / _BIN_WIDTHS[0])
    shadows = scipy.ndimage.uniform_filter1d(density.reshape(_BINS), span, axis=0, origin=-(span // 2))
    return (1 - _SHADOW_SHARE) * density + _SHADOW_SHARE * shadows.ravel()


def _density(bins: Sequence[Array]) -> Array:
    """Returns the smoothed histogram of some pixels' bins, as a flat array of densities."""
    counts = np.bincount(np.concatenate(bins), minlength=np.prod(_BINS)).astype(np.float32)
    smooth = scipy.ndimage.gaussian_filter(counts.reshape(_BINS), _HISTOGRAM_BLUR).ravel()
    return smooth / (max(counts.sum(), 1) * _BIN_WIDTHS.prod())


@kernel
def _ground_density(colours: Array, low: Array, high: Array, known: Array, sigmas: Array) -> Array:
    """Returns each known pixel's density under a mixture of lit and shadowed ground.

    Both parts are flat over the range of colours that is expected, and fall off as a Gaussian beyond it.
    """
    density, root = np.zeros(known.shape, np.float32), np.sqrt(2 * np.pi)
    for i in range(known.shape[0]):
        for j in range(known.shape[1]):
            if not known[i, j]:
                continue
            darkening = min(max(low[i, j, 0] - colours[i, j, 0], 0.0), _DEEPEST_SHADOW)
            for share, depth, tint in (
                (1 - _SHADOW_SHARE, 0.0, 0.0),
                (_SHADOW_SHARE, _DEEPEST_SHADOW, _SHADOW_TINT * darkening),
            ):
                squares, volume = 0.0, 1.0
                for k in range(3):
                    lowest = low[i, j, k] - (depth if k == 0 else 0.0)
                    sigma = sigmas[k] + (0.0 if k == 0 else tint)
                    beyond = max(lowest - colours[i, j, k], colours[i, j, k] - high[i, j, k], 0.0)
                    squares += (beyond / sigma) ** 2
                    volume *= high[i, j, k] - lowest + root * sigma
                density[i, j] += share * np.exp(-squares / 2) / volume
    return density
