"""The segmentation score of Ikkala et al. (2016), its confidence intervals, and the F-score of features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.segmentation.data.labels import IGNORED

_RESAMPLES = 10_000


@dataclass(frozen=True)
class FrameScore:
    """One frame's objects, and its pixels that are annotated as objects and assigned to objects."""

    objects: int
    annotated: int
    assigned: int
    correct: int
    """Pixels that are assigned to the object on which they are annotated."""

    @property
    def tp(self) -> float:
        """The true positive rate: the share of the annotated pixels that are assigned correctly."""
        return self.correct / self.annotated if self.annotated else 1.0

    @property
    def fp(self) -> float:
        """The false positive rate: the share of the assigned pixels that are assigned wrongly."""
        return 1 - self.correct / self.assigned if self.assigned else 0.0


def judge_pixels(truth: Array, segments: Array) -> tuple[Array, Array]:
    """Masks of the true and the false positives. In both images 0 is no object.

    An object takes the segment that is most frequent on it, if over half of that segment lies on it.
    """
    if truth.shape != segments.shape:
        (height, width), (rows, columns) = truth.shape, segments.shape
        raise InputError(f"the labels are {columns}×{rows}, but the ground truth is {width}×{height}.")
    counted = (segments > 0) & (truth != IGNORED)
    objects, on_object = np.unique(truth[counted], return_inverse=True)
    _, in_segment, sizes = np.unique(segments[counted], return_inverse=True, return_counts=True)
    pairs, overlaps = np.unique(on_object * len(sizes) + in_segment, return_counts=True)
    pair_object, pair_segment = np.divmod(pairs, max(len(sizes), 1))
    # Of equally frequent segments the smallest goes first, so that their numbering does not matter.
    order = np.lexsort((sizes[pair_segment], -overlaps, pair_object))
    best = order[np.unique(pair_object[order], return_index=True)[1]]
    best = best[(2 * overlaps[best] > sizes[pair_segment[best]]) & (objects[pair_object[best]] > 0)]
    owner = np.full(len(sizes), -1)
    owner[pair_segment[best]] = pair_object[best]
    right, wrong = np.zeros((2, *truth.shape), bool)
    right[counted] = owner[in_segment] == on_object
    wrong[counted] = (owner[in_segment] >= 0) & ~right[counted]
    return right, wrong


def score_frame(truth: Array, segments: Array) -> FrameScore:
    right, wrong = judge_pixels(truth, segments)
    annotated = truth[truth > 0]
    return FrameScore(len(np.unique(annotated)), len(annotated), int((right | wrong).sum()), int(right.sum()))


class MeanWithInterval(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.4f} ({self.low:.4f}, {self.high:.4f})"


def bootstrap(values: ArrayLike) -> MeanWithInterval:
    """The mean, with the 95% percentile interval of the means of seeded resamples."""
    values, random = np.sort(np.asarray(values, float)), np.random.default_rng(0)
    means = [random.choice(values, (100, len(values))).mean(1) for _ in range(_RESAMPLES // 100)]
    return MeanWithInterval(float(values.mean()), *np.percentile(means, (2.5, 97.5)).tolist())


def f_scores(features: Array, positive: Array) -> Array:
    """Chen and Lin's F-score of each column: how well it alone tells the two classes apart.

    It is 0 where it is undefined: for a constant feature, or with under two examples of a class.
    """
    classes = features[positive], features[~positive]
    if min(map(len, classes)) < 2:
        return np.zeros(features.shape[1])
    between = sum((members.mean(0) - features.mean(0)) ** 2 for members in classes)
    within = sum(members.var(0, ddof=1) for members in classes)
    return np.divide(between, within, out=np.zeros(features.shape[1]), where=within > 0)
