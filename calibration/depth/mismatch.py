"""Finding views whose depth image is not their own, where no lag within reach explains it.

`lag` can only choose the best of the depth images round a view. Here a view is held against the other views
instead, which also finds one whose own depth image is stored far away, or was lost.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.edges import ColourEdges, DepthEdges
from viewsphere.calibration.depth.lag import CLEAR_MARGIN, NOISE_FLOOR
from viewsphere.geometry.robust import MAD_TO_SIGMA
from viewsphere.parallel import parallel_map

_LEAST_CONTRAST = 1.15
"""Right pairs must have this many times the support of wrong ones, or the views look too much alike."""
_PLAIN_LEAD = 2.0
"""A pair with this many times its rival's support stands, even in an image too small for a clear margin."""
_CHANCE_SHARE = 1 / 3
"""A pair with less than this share of a confirmed pair's support has no more than unrelated images have."""
_OUTLIER_SIGMAS, _FEWEST_REFERENCES = 3.0, 3
"""The usual three-sigma rule, with sigma from the median absolute deviation of at least three views."""
_SIGNIFICANT_LAG = 4.0
"""The standard deviations by which a far lag must win. Chance gives that to one in 30,000 lags."""


def _z_score(cells: Array, other: Array) -> float:
    """By how many standard deviations the first support exceeds the second, paired cell by cell."""
    difference = cells - other
    return float(difference.sum() / np.sqrt(difference @ difference + NOISE_FLOOR**2))


@dataclass(frozen=True)
class PairEvidence:
    """How a colour image supports the depth image that it is paired with, and those of the views round it."""

    own: float
    """The mean support of the paired depth image's edges."""
    rival: float
    """The same for the best of the other depth images."""
    margin: float
    """The standard deviations by which the paired depth image beats its closest rival."""

    @classmethod
    def of(cls, colour: ColourEdges, own: DepthEdges, rivals: Sequence[DepthEdges]) -> Self:
        """No depth image may be without edges, and there must be a rival."""
        cells, others = colour.support_by_cell(own), [colour.support_by_cell(rival) for rival in rivals]
        best = max(other.sum() / len(rival) for other, rival in zip(others, rivals, strict=True))
        return cls(cells.sum() / len(own), best, min(_z_score(cells, other) for other in others))

    @property
    def confirmed(self) -> bool:
        """Whether the view shows by itself that this depth image is its own."""
        return self.margin > CLEAR_MARGIN

    def is_mismatch(self, references: Sequence["PairEvidence"]) -> bool:
        """Whether a rival fits clearly better, or the pair is more like the references' wrong pairs.

        That must hold both for its support and for its lead over the rival, since blur lowers only the first
        and a camera at rest only the second.
        """
        if self.margin < -CLEAR_MARGIN:
            return True
        if self.confirmed or self.own > _PLAIN_LEAD * self.rival > 0 or not _can_tell(references):
            return False
        right, wrong = np.median([(each.own, each.rival) for each in references], axis=0)
        half_gap = (right - wrong) / 2
        is_weak = self.own < right - half_gap and self.own - self.rival < half_gap
        return bool(right > _LEAST_CONTRAST * wrong and is_weak)

    def is_outlier(self, references: Sequence["PairEvidence"]) -> bool:
        """Whether the support is far below the references', and nearer to that of their wrong pairs.

        This is for the very first or last view, which has rivals on one side only. Where views resemble each
        other, as on a turntable, a depth image from beyond the end may beat all of those. Elsewhere it has
        only chance support, which the other tests find.
        """
        if len(references) < _FEWEST_REFERENCES or not _can_tell(references):
            return False
        right, wrong = np.median([(each.own, each.rival) for each in references], axis=0)
        sigma = MAD_TO_SIGMA * np.median([abs(each.own - right) for each in references])
        least = right - max((right - wrong) / 2, _OUTLIER_SIGMAS * sigma)
        return bool(_CHANCE_SHARE * right < wrong < right / _LEAST_CONTRAST and self.own < least)

    def is_unrelated(self, confirmed: Sequence["PairEvidence"]) -> bool:
        """Whether the pair has only chance support, going by confirmed pairs however far away."""
        if self.confirmed or not confirmed:
            return False
        return bool(self.own < _CHANCE_SHARE * np.median([each.own for each in confirmed]))


def _can_tell(references: Sequence[PairEvidence]) -> bool:
    """Whether these views lead their rivals by enough that one view's lack of a lead is more than noise."""
    return bool(references) and bool(np.median([each.margin for each in references]) > CLEAR_MARGIN / 2)


def far_lag(views: Sequence[tuple[ColourEdges, Mapping[int, DepthEdges]]]) -> int:
    """The lag at which depth fits these colour images clearly better than it does at lag 0, or else 0.

    Each colour image comes with some depth images by lag, 0 among them. A lag's z-scores are combined by
    Stouffer's method, over the two or more views that favour it most, because it may last for only a part of
    the recording.
    """

    def z_by_lag(view: tuple[ColourEdges, Mapping[int, DepthEdges]]) -> dict[int, float]:
        colour, by_lag = view
        cells = {lag: colour.support_by_cell(edges) for lag, edges in by_lag.items()}
        return {lag: _z_score(of_lag, cells[0]) for lag, of_lag in cells.items()}

    z_scores = defaultdict(list)
    for of_view in parallel_map(z_by_lag, views):
        for lag, z_score in of_view.items():
            z_scores[lag].append(z_score)

    def combined(scores: list[float]) -> float:
        of_best = np.cumsum(sorted(scores, reverse=True)) / np.sqrt(np.arange(len(scores)) + 1)
        return float(of_best[1:].max(initial=0.0))

    best = max(z_scores, key=lambda lag: combined(z_scores[lag]), default=0)
    return best if best and combined(z_scores[best]) > _SIGNIFICANT_LAG else 0
