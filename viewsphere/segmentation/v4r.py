"""After Richtsfeld et al. (2012, 2014): SVMs judge pairs of surface patches, and a graph cut groups them.

It follows the outline in Ikkala et al. (2016). `v4r` classifies touching patches, and `v4r2` also classifies
separate patches.

Differences from the papers: patches are smooth regions between edges, instead of planes and NURBS chosen by
minimum description length. Collinearity and closure come from convex hulls instead of fitted lines. Each SVM
trains on at most 5,000 pairs, and has a second version for frames without colour.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.segmentation.relations import (
    FEATURES,
    NEED_COLOUR,
    Relations,
    assembly_relations,
    compare_appearance,
    structural_relations,
)
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.surfaces import Surfaces
from viewsphere.segmentation.svm import Svm, train_svm

_EDGE_DEGREES = 18
"""Normals that differ by more than this, across four pixels, end a patch."""
_CUT_CONSTANT = 0.5
"""Felzenszwalb and Huttenlocher's k. Two lone patches join if they are likelier one object than two."""
_LEAST_EXAMPLES = 3
_RELATIONS = {"structural": structural_relations, "assembly": assembly_relations}


@dataclass(frozen=True, eq=False)
class V4rModel:
    svms: dict[str, Svm]
    """By level, for any frame; and by level with "_colour", if the training frames had colour."""

    def svm(self, level: str, colour: bool) -> Svm:
        return self.svms.get(f"{level}_colour", self.svms[level]) if colour else self.svms[level]


def segment_v4r(scene: TabletopScene, model: V4rModel, levels: int) -> Array:
    """int32 labels, from the structural level alone if `levels` is 1, and from both if it is 2."""
    surfaces = Surfaces.of(scene, _EDGE_DEGREES)
    if not surfaces.count:
        return surfaces.labels
    appearance, pairs, costs = compare_appearance(surfaces), [], []
    for level in list(_RELATIONS)[:levels]:
        relations = _RELATIONS[level](surfaces, appearance)
        pairs.append(relations.pairs)
        costs.append(1 - model.svm(level, scene.cloud.rgb is not None)(relations.features))
    return surfaces.grouped(_felzenszwalb_groups(np.vstack(pairs), np.concatenate(costs), surfaces.count))


def _felzenszwalb_groups(pairs: Array, costs: Array, count: int) -> Array:
    """Felzenszwalb and Huttenlocher's graph segmentation: each patch's group, from 0.

    An edge joins two groups if it costs hardly more than the dearest edge inside each.
    """
    groups, limit = np.arange(count), np.full(count, _CUT_CONSTANT)
    for edge in np.argsort(costs, kind="stable"):
        a, b = groups[pairs[edge]]
        if a != b and costs[edge] <= min(limit[a], limit[b]):
            groups[groups == b] = a
            limit[a] = costs[edge] + _CUT_CONSTANT / (groups == a).sum()
    return np.unique(groups, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class V4rExample:
    relations: dict[str, Relations]
    owners: Array
    """The true object of each patch; 0 for none."""
    colour: bool

    @classmethod
    def of(cls, scene: TabletopScene, truth: Array) -> "V4rExample | None":
        surfaces = Surfaces.of(scene, _EDGE_DEGREES)
        if not surfaces.count:
            return None
        appearance, truth = compare_appearance(surfaces), np.maximum(scene.cut(truth), 0).ravel()
        votes = (np.unique(truth[at], return_counts=True) for at in surfaces.samples)
        owners = np.array([values[counts.argmax()] for values, counts in votes])
        relations = {level: relate(surfaces, appearance) for level, relate in _RELATIONS.items()}
        return cls(relations, owners, scene.cloud.rgb is not None)


def labelled_pairs(examples: Iterable[V4rExample], level: str) -> tuple[Array, Array]:
    """The features of all pairs at one level, and whether each pair lies on one object."""
    features, same = [np.zeros((0, len(FEATURES[level])))], [np.zeros(0, bool)]
    for example in examples:
        a, b = example.owners[example.relations[level].pairs].T
        known = (a > 0) & (b > 0)
        features.append(example.relations[level].features[known])
        same.append((a == b)[known])
    return np.vstack(features), np.concatenate(same)


def train_v4r(examples: Iterable[V4rExample]) -> V4rModel:
    """Trains each level's SVM, and one with colour if it can. Raises `FitError` for too few pairs."""
    examples, svms = list(examples), {}
    for level, names in FEATURES.items():
        features, same = labelled_pairs(examples, level)
        if min(same.sum(), (~same).sum()) < _LEAST_EXAMPLES:
            raise FitError(
                f"The training frames give the {level} SVM {same.sum()} pairs of patches on one object and"
                f" {(~same).sum()} on two; it needs {_LEAST_EXAMPLES} of each."
                " Add frames in which objects touch and hide each other."
            )
        svms[level] = train_svm(features, same, ~np.isin(list(names), NEED_COLOUR))
        features, same = labelled_pairs((example for example in examples if example.colour), level)
        if min(same.sum(), (~same).sum()) >= _LEAST_EXAMPLES:
            svms[f"{level}_colour"] = train_svm(features, same, np.ones(len(names)))
    return V4rModel(svms)
