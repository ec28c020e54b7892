"""The default segmenter: agglomerative clustering of superpixels, by a learned classifier of pairs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.organised import (
    border_pixels,
    grow_labels,
    linked_groups,
    mean_by,
    split_connected,
    sum_by,
    unique_pairs,
)
from viewsphere.progress import track
from viewsphere.segmentation.feature_names import FEATURE_NAMES
from viewsphere.segmentation.network import Network, train_network
from viewsphere.segmentation.regions import describe_pairs
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.superpixel_graph import SuperpixelGraph
from viewsphere.segmentation.superpixels import superpixels

_FOOT_MM = 2.7
"""Pixels this high join the object beside them, although they lie within the table's noise."""
_FLOOR_MM = 0.4
"""A vessel's floor lies at least this far over the table, on average. The hole in a ring does not."""
_ENCLOSED_SHARE = 0.9
"""A low patch is a vessel's floor if one object makes up this share of its outline."""
_EPOCHS = (2, 12)
"""For the two passes of training. The first network only has to make plausible mistakes."""
_NEAR_LAYERS, _DISTANT_LAYERS = (64, 32), (128, 64, 32)
"""The widths of the hidden layers. The near network judges many more pairs, so it is smaller."""
_LOG_PIXELS = FEATURE_NAMES.index("larger_pixels")
_UNIT_WEIGHT_PIXELS = 100
"""A pair weighs 1 if its smaller region has this many pixels, about one superpixel."""
_EASY_KEPT, _HARD_KEPT = 0.03, 2
"""A pair's chance of being kept for training, and its growth with the error of the guess."""
_FIRST_PASS_KEPT, _NEAR_KEPT = 0.15, 0.5
"""Further thinning: in the first pass every pair looks hard, and near pairs abound."""


class _MergeRound(NamedTuple):
    """One round of merging: pairs whose probability is over `threshold` are joined."""

    threshold: float
    distant: bool
    """Whether regions without a common border are paired too. Each kind of round has its own network."""


_ROUNDS = (
    *(_MergeRound(threshold, False) for threshold in (0.97, 0.97, 0.95, 0.9)),
    *(_MergeRound(threshold, True) for threshold in (0.95, 0.9, 0.8, 0.7, 0.6, 0.6, 0.6)),
)
"""The surest merges come first, since larger regions give better features for the doubtful ones."""
_Classifier = Callable[[_MergeRound, Array, Array, Array, Array], Array]
"""From a round, each superpixel's region, the pairs of regions and their features, to probabilities."""


@dataclass(frozen=True, eq=False)
class MergeModel:
    """The default segmenter's weights: one network for neighbours, and one for rounds with distant pairs."""

    near: Network
    distant: Network

    def classify(
        self, round_: _MergeRound, region_of: Array, first: Array, second: Array, features: Array
    ) -> Array:
        return (self.distant if round_.distant else self.near)(features)


def segment_by_merging(scene: TabletopScene, model: MergeModel) -> Array:
    """int32 labels that line up with `scene.points`, with 0 for no object."""
    labels = superpixels(scene)
    if not labels.any():
        return labels
    labels = (
        np.r_[0, 1 + _merge(SuperpixelGraph.of(scene, labels), model.classify)].astype(np.int32).take(labels)
    )
    return _add_low_pixels(scene, labels)


def _add_low_pixels(scene: TabletopScene, labels: Array) -> Array:
    """Gives objects what lies too low to be told from the table: their feet, and the floors of vessels."""
    height, has_depth = scene.heights, scene.points[..., 2] > 0
    low = has_depth & ~scene.objects
    labels = grow_labels(scene.points, labels, scene.objects | (low & (height > _FOOT_MM)), 2)
    islands = split_connected(scene.points, (low & (labels == 0)).astype(np.int32))
    count, objects = islands.max() + 1, labels.max() + 1
    ends = border_pixels(scene.points, np.where(islands > 0, -islands, labels))[:, :2]
    island, beside = islands.take(ends).max(1), labels.take(ends).max(1)
    island, beside, which = unique_pairs(island[island > 0], beside[island > 0], objects)
    lengths = np.bincount(which)
    enclosed = lengths > _ENCLOSED_SHARE * np.bincount(island, lengths, count)[island]
    owner = np.zeros(count, np.int32)
    owner[island[enclosed]] = beside[enclosed]
    owner[np.r_[islands[0], islands[-1], islands[:, 0], islands[:, -1]]] = 0
    owner[mean_by(islands.ravel(), height.reshape(-1, 1), count)[:, 0] < _FLOOR_MM] = 0
    return labels + owner.take(islands)


def _merge(graph: SuperpixelGraph, classify: _Classifier) -> Array:
    """The region of each superpixel after all rounds.

    In each round a region joins only its likeliest larger partner, so that no scrap bridges two objects.
    """
    region_of = np.arange(len(graph.nodes))
    classified = None
    for round_ in _ROUNDS:
        if classified != round_.distant:
            larger, smaller, features = describe_pairs(graph, region_of, round_.distant)
            if not len(larger):
                continue
            probability = classify(round_, region_of, larger, smaller, features)
        order = np.argsort(-probability, kind="stable")
        best = order[np.unique(smaller[order], return_index=True)[1]]
        best = best[probability[best] > round_.threshold]
        region_of = (
            linked_groups(larger[best], smaller[best], region_of.max() + 1)[region_of]
            if len(best)
            else region_of
        )
        classified = None if len(best) else round_.distant
    return region_of


@dataclass(frozen=True, eq=False)
class MergeExample:
    """One labelled frame, as training needs it."""

    graph: SuperpixelGraph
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
        return cls(SuperpixelGraph.of(scene, labels), shares)


def train_merging(examples: Iterable[MergeExample]) -> MergeModel:
    """Trains both networks, in two passes over the frames.

    The first learns from merges that the truth guides. The second adds the regions that the first networks
    make themselves, so that their own mistakes are in the training set (dataset aggregation).
    """
    examples, random = list(examples), np.random.default_rng(0)
    training_rows: dict[bool, list[Array]] = {False: [], True: []}
    model = None
    for epochs in _EPOCHS:
        for example in track(examples, "Merging the training frames"):
            _merge(example.graph, _recording_classifier(example, model, training_rows, random))
        networks = []
        for distant, hidden in ((False, _NEAR_LAYERS), (True, _DISTANT_LAYERS)):
            rows = np.vstack(training_rows[distant] or training_rows[not distant])
            networks.append(train_network(rows[:, 2:], rows[:, 0], rows[:, 1], hidden, epochs))
        model = MergeModel(*networks)
    assert model is not None
    return model


def _recording_classifier(
    example: MergeExample,
    model: MergeModel | None,
    training_rows: dict[bool, list[Array]],
    random: np.random.Generator,
) -> _Classifier:
    """A classifier that also adds rows of (answer, weight, features) to `training_rows`.

    Without a `model` it answers from the truth, with noise that varies the order of the merges.
    """

    def classify(
        round_: _MergeRound, region_of: Array, first: Array, second: Array, features: Array
    ) -> Array:
        shares = sum_by(region_of, example.shares, region_of.max() + 1)
        pixels = shares.sum(1)
        same = shares[second, shares.argmax(1)[first]] / np.maximum(pixels[second], 1)
        if model is None:
            guess = np.full(len(first), 0.5)
            probability = same * random.uniform(0.85, 1, len(first)) ** (features[:, _LOG_PIXELS] / 16)
        else:
            guess = probability = model.classify(round_, region_of, first, second, features)
        # Easy and small pairs abound. They are thinned out, and those kept weigh more.
        weight = np.sqrt(pixels[second] / _UNIT_WEIGHT_PIXELS)
        chance = np.minimum(
            (_EASY_KEPT + _HARD_KEPT * np.abs(guess - same)) * weight * (1 if model else _FIRST_PASS_KEPT), 1
        )
        chance *= 1 if round_.distant else _NEAR_KEPT
        kept = random.random(len(first)) < chance
        rows = np.column_stack([same[kept], weight[kept] / chance[kept], features[kept]])
        training_rows[round_.distant].append(rows.astype(np.float32))
        return probability

    return classify
