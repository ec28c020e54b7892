"""What the ground looks like without the things on it: an orthophoto of the markers' plane, z = 0.

A point of the ground has one colour in all views that show it, so the median of the views finds that colour
wherever most of them do. The ground under a plain object seems to agree too, since every view shows the
object there. But it is cut off from the open ground by a ring in which the views disagree.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.silhouettes import disc
from viewsphere.reconstruction.windows import pixel_size, projection_of, scaled

_DARK_LEVEL = 30
"""These grey levels are added before the logarithm is taken, since dark colours are mostly noise."""
_LOGARITHMS = np.log(np.arange(256, dtype=np.float32) + _DARK_LEVEL)
_OPPONENT_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], np.float32)
TOLERANCE = np.array([0.15, 0.1, 0.1], np.float32)
"""Two views agree on a log colour within this. It allows for vignetting, sheen and faint shadows."""
_MOST_CELLS = 560
"""The orthophoto has at most this many cells along a side."""
_OPEN_SHARE = 0.75
"""So many views agree on open ground. Beside a wall, only half of them can."""
_LEAST_VIEWS = 3
"""The colour of a cell is known if at least this many views agree on it."""
_BORDER_CELLS = 6
"""Hidden ground is taken to look like what lies within this many cells of it."""
_EXPOSURE_STRIDE = 6
"""Exposures are compared at one in this many rows and columns."""
_LEAST_PATTERN_CELLS = 200
"""The views must agree on this many cells at an edge, about one marker's, for the plane to be the ground."""


def log_levels(image: Array) -> Array:
    """Returns the logarithms of an 8-bit image's values."""
    return cv2.LUT(image, _LOGARITHMS)


def log_colours(rgb: Array) -> Array:
    """Returns lightness, red against green, and yellow against blue, from the logarithms of the channels.

    A change of exposure or white balance adds a constant to each, and a shadow lowers only the first.
    """
    return cv2.transform(log_levels(rgb), _OPPONENT_AXES)


def colour_range(colours: Array) -> tuple[Array, Array]:
    """Returns the lowest and the highest log colour round each pixel, which allows for a pixel's shift."""
    return cv2.erode(colours, None), cv2.dilate(colours, None)


class Ground:
    """The orthophoto of a square of the plane z = 0, which reaches `reach` millimetres from `centre`.

    Raises FitError if the views agree on no pattern in that plane.
    """

    def __init__(self, views: Sequence[PosedView], centre: Array, reach: float) -> None:
        cell = max(2 * reach / _MOST_CELLS, float(np.median([pixel_size(view, centre) for view in views])))
        self._size = (int(2 * reach / cell),) * 2
        x, y = centre[:2] - reach
        self._to_world = np.array([[cell, 0, x], [0, cell, y], [0, 0, 0], [0, 0, 1]])
        self._samples = np.empty((len(views), *self._size, 3), np.float32)

        def sample(index: int) -> None:
            view = scaled(views[index], pixel_size(views[index], centre) / cell)
            self._samples[index] = self._onto_ground(view, log_colours(view.rgb()), np.nan)

        list(parallel_map(sample, range(len(views)), "Mapping the ground"))
        sparse = self._samples[:, ::_EXPOSURE_STRIDE, ::_EXPOSURE_STRIDE]
        offsets = (sparse - _median(sparse)).reshape(len(views), -1, 3)
        self.exposures = np.nan_to_num(_median(offsets.swapaxes(0, 1)))
        """What each view's exposure and white balance add to a log colour."""
        self._samples -= self.exposures[:, None, None]
        self._colours = np.nan_to_num(_median(self._samples))
        self._known = self._open = self._open_ground()
        self._hidden = np.zeros_like(self._known)

    def seen_from(self, view: PosedView) -> tuple[Array, Array, Array]:
        """Returns the bare ground's log colours in a view, where they are known, and where hidden."""
        H = projection_of(view) @ self._to_world
        known, hidden = (
            cv2.warpPerspective(np.float32(m), H, view.size) for m in (self._known, self._hidden)
        )
        return cv2.warpPerspective(self._colours, H, view.size), known > 0.99, hidden > 0

    def bordering_colours(self) -> Array:
        """Returns the log colours of the known cells beside the hidden ones, which are likely to be alike."""
        return self._colours[self._known & (cv2.dilate(np.uint8(self._hidden), disc(_BORDER_CELLS)) > 0)]

    def look_past(self, views: Sequence[PosedView], masks: Sequence[Array]) -> None:
        """Learns the ground near the things, from the views in which their masks leave it uncovered."""
        pairs = zip(views, masks, strict=True)
        covered = np.array([self._onto_ground(v, cv2.dilate(np.uint8(m), disc(1)), 0) > 0 for v, m in pairs])
        mostly_covered = covered.mean(0) > 1 - _OPEN_SHARE
        doubtful = ~self._open | mostly_covered
        samples = self._samples[:, doubtful]
        samples[covered[:, doubtful]] = np.nan
        self._colours[doubtful] = np.nan_to_num(_median(samples))
        low, high = (bound[doubtful] for bound in colour_range(self._colours))
        self._known = ~doubtful
        self._known[doubtful] = _agree(samples, low, high)
        self._open, self._hidden = ~doubtful, mostly_covered & ~self._known

    def _open_ground(self) -> Array:
        """Marks the connected cells on which the views agree, choosing the region with the most pattern."""
        low, high = colour_range(self._colours)
        agreed = cv2.morphologyEx(np.uint8(_agree(self._samples, low, high)), cv2.MORPH_OPEN, disc(1))
        regions = cv2.connectedComponents(agreed, connectivity=4)[1]
        edges = (high - low > 2 * TOLERANCE).any(2) & (agreed > 0)
        pattern = np.bincount(regions[edges], minlength=1)
        if pattern.max() < _LEAST_PATTERN_CELLS:
            raise FitError(
                "The views agree on no pattern in the plane z = 0. Without depth, the object must stand on"
                " the flat surface that carries the markers."
            )
        return regions == pattern.argmax()

    def _onto_ground(self, view: PosedView, image: Array, outside: float) -> Array:
        """Resamples an image of a view at the cells. Those that it does not show get the value `outside`."""
        H, flags = projection_of(view) @ self._to_world, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(image, H, self._size, flags=flags, borderValue=(outside,) * 3)


def _median(samples: Array) -> Array:
    """Returns the median along the first axis without the NaNs. NumPy's `nanmedian` is many times slower."""
    ordered = np.moveaxis(samples, 0, -1).copy()
    ordered.sort()
    middle = (~np.isnan(ordered)).sum(-1, keepdims=True) // 2
    return np.take_along_axis(ordered, middle, -1)[..., 0]


def _agree(samples: Array, low: Array, high: Array) -> Array:
    """Marks the cells at which enough of the views' samples lie within a range of colours."""
    low, high = low - TOLERANCE, high + TOLERANCE
    agreeing, showing = np.zeros((2, *low.shape[:-1]), np.int16)
    for sample in samples:
        within = (sample > low) & (sample < high)
        agreeing += within[..., 0] & within[..., 1] & within[..., 2]
        showing += ~np.isnan(sample[..., 0])
    return agreeing >= np.maximum(_OPEN_SHARE * showing, _LEAST_VIEWS)
