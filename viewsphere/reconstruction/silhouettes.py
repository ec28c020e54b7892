"""An object's silhouette in a colour image, from a rough idea of where it is. Nothing here needs depth.

As in GrabCut, the colours of the object and of its surroundings are learnt from the current outline, and
the outline then moves to the cheapest boundary, which is cheap along the image's edges. A prior for each
pixel holds it in place where colour tells nothing.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.reconstruction.total_variation import minimise_total_variation

CERTAIN = 20.0
"""Log odds that neither colour nor smoothness can overturn."""
COLOUR_ODDS = 4.0
"""The log odds that a pixel's colour can give at most, since highlights and shadows have any colour."""
_BIN_WIDTHS = np.array([10, 2, 2], np.uint8)
"""The histograms' bins in 8-bit CIELAB. Shading moves lightness, so its bins are wider than chroma's."""
_CHROMA_WEIGHT = 2.5
"""For the same reason, an edge in chroma counts so much more than one in lightness."""
_UNIFORM_SHARE = 0.02
"""Of either side's pixels, so many are taken to have any colour at all."""
_BOUNDARY_COST = COLOUR_ODDS
"""The cost of one pixel's length of boundary where the image is flat, in log odds."""
_COST_ON_EDGE = 0.1
"""The share of that cost which is left on a strong edge."""
_ROUNDS, _ITERATIONS = 2, 60
"""How often the colours are learnt, and the iterations of total variation each time."""
_HISTOGRAM_BLUR = 0.8
"""The histograms are blurred by this many bins."""
_EDGE_BLUR_PX = 0.7
"""The image is blurred by this many pixels before its edges are measured."""
_INNER_MARGIN_PX = 1
"""The object's colours are learnt from this far inside the outline on."""
_OUTER_MARGIN_PX, _LEAST_SURROUND_PX = 2, 8
"""The surroundings' colours are learnt between these distances outside, the second plus the object's width.
"""


@dataclass(frozen=True, eq=False)
class Silhouette:
    """An object's outline in one view, with that view's projection."""

    distance: Array
    """Each pixel's signed distance to the outline, in float32 pixels, negative inside."""
    P: Array
    """The 3×4 projection matrix from the world to the pixels."""
    focal: float
    occluders: Array
    """The float32 depth of other things, or infinity. The view says nothing of what lies behind them."""

    def covered_by(self, mesh: Mesh) -> Array:
        """Returns the mask of the pixels that a mesh of the world covers."""
        return (
            render([(mesh, np.vstack([self.P, [0, 0, 0, 1]]))], np.eye(3), self.distance.shape[::-1]).depth
            > 0
        )

    def pixels_of(self, points: Array) -> tuple[Array, Array]:
        """Returns the row and the column of the image's nearest pixel to each point of the world."""
        x, y, z = self.P[:, :3] @ points.T + self.P[:, 3:]
        height, width = self.distance.shape
        return np.rint(y / z).clip(0, height - 1).astype(int), np.rint(x / z).clip(0, width - 1).astype(int)


def signed_distance(mask: Array) -> Array:
    """Returns each pixel's distance to a mask's outline, which runs between pixels, negative inside."""
    outside, inside = (
        cv2.distanceTransform(np.uint8(part), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for part in (~mask, mask)
    )
    return np.where(mask, 0.5 - inside, outside - 0.5).clip(-sum(mask.shape), sum(mask.shape))


def disc(radius: float) -> Array:
    """Returns a round structuring element, for dilating and eroding."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)


def segment(rgb: Array, prior: Array, hidden: Array | None = None) -> Array:
    """Returns the mask of the object, given the log odds that each pixel shows it.

    The colours of `hidden` pixels belong to something in front, and are ignored. Regions that do not touch
    the prior's are left out.
    """
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    cells = lab // _BIN_WIDTHS - lab.min((0, 1)) // _BIN_WIDTHS
    shape = tuple(cells.max((0, 1)) + 1)
    bins = np.ravel_multi_index(tuple(np.moveaxis(cells, 2, 0)), shape)
    shown = np.ones(prior.shape, bool) if hidden is None else ~hidden
    boundary, mask = contrast_costs(lab), prior > 0
    for _ in range(_ROUNDS):
        distance = signed_distance(mask)
        # Pixels in doubt teach nothing. The surroundings are about as wide as the object.
        inside = shown & (distance < -_INNER_MARGIN_PX)
        outside = (
            (prior < -COLOUR_ODDS / 2)
            & (distance > _OUTER_MARGIN_PX)
            & (distance < _LEAST_SURROUND_PX - 2 * distance.min())
        )
        odds = np.log(_density(bins[inside], shape) / _density(bins[outside], shape)).clip(
            -COLOUR_ODDS, COLOUR_ODDS
        )
        gain = prior + shown * odds[bins] if inside.any() and outside.any() else prior
        mask = minimise_total_variation(gain / _BOUNDARY_COST, boundary, _ITERATIONS) > 0.5
        regions = cv2.connectedComponents(mask.view(np.uint8))[1]
        mask &= np.isin(regions, np.unique(regions[prior > 0]))
    return mask


def _density(bins: Array, shape: tuple[int, ...]) -> Array:
    """Returns a smoothed histogram, with a little of the uniform one so that no colour is impossible."""
    counts = np.bincount(bins, minlength=np.prod(shape)).reshape(shape).astype(np.float32)
    return (
        scipy.ndimage.gaussian_filter(counts, _HISTOGRAM_BLUR).ravel() / max(len(bins), 1)
        + _UNIFORM_SHARE / counts.size
    )


def contrast_costs(lab: Array) -> Array:
    """Returns 1 where the image is flat, falling with the contrast against the image's own mean."""
    image = cv2.GaussianBlur(
        lab * np.array([1, _CHROMA_WEIGHT, _CHROMA_WEIGHT], np.float32), (0, 0), _EDGE_BLUR_PX
    )
    contrast = sum((np.diff(image, axis=axis, append=image.take([-1], axis)) ** 2).sum(2) for axis in (0, 1))
    return _COST_ON_EDGE + (1 - _COST_ON_EDGE) * np.exp(-contrast / (2 * np.mean(contrast) + 1e-6))
