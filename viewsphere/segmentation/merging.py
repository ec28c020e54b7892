"""The default segmenter: superpixels merged, round by round, where a network finds them to be one object."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.progress import track
from viewsphere.segmentation.network import Network, train_network
from viewsphere.segmentation.pixels import (
    border_pixels,
    grow,
    joined,
    mean_by,
    split_connected,
    sum_by,
    unique_pairs,
)
from viewsphere.segmentation.regions import Pieces, describe_pairs
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.superpixels import superpixels

_FOOT_MM = 2.7
_FLOOR_MM = 0.4


class _Round(NamedTuple):
    threshold: float
    distant: bool
    """Whether regions without a common border are judged too. Each kind of round has its own network."""


_ROUNDS = (
    *(_Round(threshold, False) for threshold in (0.97, 0.97, 0.95, 0.9)),
    *(_Round(threshold, True) for threshold in (0.95, 0.9, 0.8, 0.7, 0.6, 0.6, 0.6)),
)
_Judge = Callable[[_Round, Array, Array, Array, Array], Array]
"""From a round, each superpixel's region, the pairs of regions and their features, to probabilities."""


@dataclass(frozen=True, eq=False)
class MergeModel:
    near: Network
    distant: Network

    def judge(self, this: _Round, region_of: Array, first: Array, second: Array, features: Array) -> Array:
        return (self.distant if this.distant else self.near)(features)


def segment_by_merging(scene: TabletopScene, model: MergeModel) -> Array:
    labels = superpixels(scene)
    if not labels.any():
        return labels
    labels = np.r_[0, 1 + _merge(Pieces.of(scene, labels), model.judge)].astype(np.int32).take(labels)
    return _down_to_the_table(scene, labels)


def _down_to_the_table(scene: TabletopScene, labels: Array) -> Array:
    """Gives objects what lies too low to be told from the table: their feet, and the floors of vessels."""
    height, has_depth = scene.table.height[scene.window], scene.points[..., 2] > 0
    low = has_depth & ~scene.objects
    labels = grow(scene.points, labels, scene.objects | (low & (height > _FOOT_MM)), 2)
    islands = split_connected(scene.points, (low & (labels == 0)).astype(np.int32))
    count, objects = islands.max() + 1, labels.max() + 1
    ends = border_pixels(scene.points, np.where(islands > 0, -islands, labels))[:, :2]
    island, beside = islands.take(ends).max(1), labels.take(ends).max(1)
    island, beside, which = unique_pairs(island[island > 0], beside[island > 0], objects)
    lengths = np.bincount(which)
    enclosed = lengths > 0.9 * np.bincount(island, lengths, count)[island]
    owner = np.zeros(count, np.int32)
    owner[island[enclosed]] = beside[enclosed]
    owner[np.r_[islands[0], islands[-1], islands[:, 0], islands[:, -1]]] = 0
    owner[mean_by(islands.ravel(), height.reshape(-1, 1), count)[:, 0] < _FLOOR_MM] = 0
    return labels + owner.take(islands)


def _merge(pieces: Pieces, judge: _Judge) -> Array:
    """In each round a region joins its likeliest larger partner, so that no scrap bridges two objects."""
    region_of = np.arange(len(pieces.sites))
    judged = None
    for this in _ROUNDS:
        if judged != this.distant:
            larger, smaller, features = describe_pairs(pieces, region_of, this.distant)
            if not len(larger):
                continue
            likelihood = judge(this, region_of, larger, smaller, features)
        order = np.argsort(-likelihood, kind="stable")
        best = order[np.unique(smaller[order], return_index=True)[1]]
        best = best[likelihood[best] > this.threshold]
        region_of = (
            joined(larger[best], smaller[best], region_of.max() + 1)[region_of] if len(best) else region_of
        )
        judged = None if len(best) else this.distant
    return region_of


@dataclass(frozen=True, eq=False)
class MergeExample:
    pieces: Pieces
    shares: Array
    """(superpixels, objects): the pixels of each superpixel on each true object."""

    @classmethod
    def of(cls, scene: TabletopScene, truth: Array) -> "MergeExample | None":
        labels, truth = superpixels(scene), scene.cut(truth)
        known = (labels > 0) & (truth > 0)
        if not known.any():
            return None
        objects, owner = np.unique(truth[known], return_inverse=True)
        shares = np.zeros((labels.max(), len(objects)))
        np.add.at(shares, (labels[known] - 1, owner), 1)
        return cls(Pieces.of(scene, labels), shares)


def train_merging(examples: Iterable[MergeExample]) -> MergeModel:
    """Learns first from merges that the truth guides, then also from the regions that it makes itself."""
    examples, random = list(examples), np.random.default_rng(0)
    lessons: dict[bool, list[Array]] = {False: [], True: []}
    model = None
    for epochs in (2, 12):
        for example in track(examples, "Merging the training frames"):
            _merge(example.pieces, _teacher(example, model, lessons, random))
        networks = []
        for distant, hidden in ((False, (64, 32)), (True, (128, 64, 32))):
            rows = np.vstack(lessons[distant] or lessons[not distant])
            networks.append(train_network(rows[:, 2:], rows[:, 0], rows[:, 1], hidden, epochs))
        model = MergeModel(*networks)
    assert model is not None
    return model


def _teacher(
    example: MergeExample,
    model: MergeModel | None,
    lessons: dict[bool, list[Array]],
    random: np.random.Generator,
) -> _Judge:
    """A judge that also notes the right answers in `lessons`, as rows of answer, weight and features."""

    def judge(this: _Round, region_of: Array, first: Array, second: Array, features: Array) -> Array:
        shares = sum_by(region_of, example.shares, region_of.max() + 1)
        pixels = shares.sum(1)
        same = shares[second, shares.argmax(1)[first]] / np.maximum(pixels[second], 1)
        if model is None:
            guess = np.full(len(first), 0.5)
            likelihood = same * random.uniform(0.85, 1, len(first)) ** (features[:, 0] / 16)
        else:
            guess = likelihood = model.judge(this, region_of, first, second, features)
        # Easy and small pairs abound. They are thinned out, and those kept weigh more.
        weight = np.sqrt(pixels[second] / 100)
        chance = np.minimum((0.03 + 2 * np.abs(guess - same)) * weight * (1 if model else 0.15), 1)
        chance *= 1 if this.distant else 0.5
        kept = random.random(len(first)) < chance
        rows = np.column_stack([same[kept], weight[kept] / chance[kept], features[kept]])
        lessons[this.distant].append(rows.astype(np.float32))
        return likelihood

    return judge
