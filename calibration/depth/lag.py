"""Finding depth images that are stored with the wrong view, because one stream runs behind the other.

A view's lag is how many views later its own depth image is stored: 1 where depth is one view late. Each
colour image scores the depth images round it by their edges. The lags are then the sequence with the
highest total score, where every change of lag has a cost (Viterbi's algorithm).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.edges import ColourEdges, DepthEdges

# Scores and costs are in standard deviations of a score.
_CHANGE_COST = 4.0
"""The cost of a change of lag. A lag that ends pays twice, more than chance gives in a thousand views."""
_LAG_COST = 0.5
"""Each view with a lag costs this, so that a slight bias cannot add up over a long recording."""
_UNSEEN_COST = 1.0
"""An absent depth image costs this, so that a lag which can be seen wins over one that cannot."""
CLEAR_MARGIN = 2.5
"""The lead that a view's lag needs over any other."""
_MOST_CONTRADICTED = 0.25
"""Where the depth images differ only by noise, about a tenth of the views contradict any lag."""
NOISE_FLOOR = 1.0
"""The support of a few edge pixels. Depth images that differ by less are the same."""


def lag_scores(colour: ColourEdges, candidates: Sequence[DepthEdges | None]) -> Array:
    """How well each depth image fits this colour image, against the others. At least one must be given.

    What they share, such as a turntable's outline, cancels. One that is None may be the right one, and
    gets nearly the best score.
    """
    given = np.array([edges is not None for edges in candidates])
    cells = np.array([colour.support_by_cell(edges) for edges in candidates if edges is not None])
    cells -= np.median(cells, axis=0)
    scores = np.zeros(len(candidates))
    scores[given] = cells.sum(1) / np.sqrt((cells**2).sum(1).mean() + NOISE_FLOOR**2)
    return np.where(given, scores, scores[given].max() - _UNSEEN_COST)


@dataclass(frozen=True)
class Lags:
    """The result of the Viterbi search, with an entry for each view."""

    lags: Array
    """(views,) the likeliest lags."""
    clear: Array
    """(views,) whether no other sequence of lags comes near that differs in this view."""
    leads: Array
    """(views,) by how much the view itself prefers its lag to any other."""

    @property
    def contradicted(self) -> Array:
        """(views,) whether the view by itself clearly prefers another lag."""
        return self.leads < -CLEAR_MARGIN

    @property
    def in_doubt(self) -> bool:
        """Whether there is a lag, or so many views contradict that there may be one beyond the reach."""
        return bool(self.lags.any() or self.contradicted.sum() > _MOST_CONTRADICTED * len(self.lags) + 1)

    def partners(self, numbers: Sequence[int]) -> dict[int, int]:
        """For each of these views that can be trusted, the view that its depth is stored with."""
        wanted, evident = np.array(numbers) + self.lags, self.leads > CLEAR_MARGIN
        # Of views that want the same depth, only one can have it, and that one must show it by itself.
        claims, evident_claims = Counter(wanted.tolist()), Counter(wanted[evident].tolist())
        return {
            number: partner
            for index, (number, partner) in enumerate(zip(numbers, wanted.tolist(), strict=True))
            if self.clear[index] and not self.contradicted[index]
            if claims[partner] == 1 or (evident[index] and evident_claims[partner] == 1)
        }


def likeliest_lags(scores: Array, change_cost: float = _CHANGE_COST) -> Lags:
    """Finds the best sequence of lags. `scores` is (views, 2 reach + 1), for lags from -reach to reach."""
    lags = np.arange(scores.shape[1]) - scores.shape[1] // 2
    gains = scores - _LAG_COST * (lags != 0)

    def best_before(rows: Array, start: Array) -> Array:
        totals = [start]
        for row in rows[:-1]:
            reached = totals[-1] + row
            totals.append(np.maximum(reached, reached.max() - change_cost))
        return np.array(totals)

    # The total of the best sequence that gives this view this lag.
    before = best_before(gains, -change_cost * (lags != 0))
    through = before + gains + best_before(gains[::-1], np.zeros(len(lags)))[::-1]
    best, ranked = through.argmax(1), np.sort(through, axis=1)
    chosen = lags == lags[best, None]
    leads = scores[chosen] - np.where(chosen, -np.inf, scores).max(1)
    return Lags(lags[best], ranked[:, -1] - ranked[:, -2] > CLEAR_MARGIN, leads)
