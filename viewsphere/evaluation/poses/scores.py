"""From matches to figures: recalls, average precision, and their intervals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.evaluation.poses.matching import (
    DETECTION_MEASURES,
    Detections,
    ImageOutcome,
    Miss,
    TargetOutcome,
)

_BATCHES, _BATCH = 10, 100
"""The bootstrap draws its 1,000 resamples in batches, since the weights of all would be large."""
_RECALL_STEPS = np.linspace(0, 1, 101)
_FIGURES: dict[str, tuple[str, ...]] = {
    "recall_adi": ("adi",),
    "recall_add": ("add",),
    "ar": ("vsd", "mssd", "mspd"),
    "ar_vsd": ("vsd",),
    "ar_mssd": ("mssd",),
    "ar_mspd": ("mspd",),
}


@dataclass(frozen=True)
class PoseScores:
    """One method's scores, all as fractions.

    `recall_adi` is the T-LESS paper's recall, and `recall_add` the same with ADD. `ar` is BOP's average
    recall for localisation and `ap` its average precision for detection; each is followed by its parts.
    """

    method: str
    split: str
    sensor: str
    targets: int
    estimates: int
    recall_adi: float
    recall_add: float
    ar: float
    ar_vsd: float
    ar_mssd: float
    ar_mspd: float
    ap: float
    ap_mssd: float
    ap_mspd: float
    ap_mssd_mm: float
    seconds_per_image: float | None
    intervals: dict[str, tuple[float, float]]
    """95% bootstrap intervals, from resampling images."""
    by_object: dict[int, dict[str, Any]]
    by_scene: dict[int, dict[str, Any]]
    by_visibility: dict[int, dict[str, Any]]
    """Keyed by the lower end of each 10% of visible fraction."""
    notices: list[str]
    misses: list[Miss] = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "misses"}


def figures(outcomes: Sequence[ImageOutcome]) -> dict[str, Any]:
    """The fields of `PoseScores` that come from the matches."""
    targets = [target for outcome in outcomes for target in outcome.targets]
    means, intervals = _recalls(targets)
    precisions = _average_precisions([found for outcome in outcomes for found in outcome.detections])
    return {
        "targets": len(targets),
        **means,
        "ap": (precisions["ap_mssd"] + precisions["ap_mspd"]) / 2,
        **precisions,
        "intervals": intervals,
        "by_object": _grouped(targets, lambda target: target.obj_id),
        "by_scene": _grouped(targets, lambda target: target.scene_id),
        "by_visibility": _grouped(targets, lambda target: 10 * min(int(10 * target.visible), 9)),
        "misses": [miss for outcome in outcomes for miss in outcome.misses],
    }


def _recalls(targets: list[TargetOutcome]) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """Computes each mean recall, and its 95% percentile interval by a bootstrap over images."""
    by_image: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(len(_FIGURES) + 1))
    for target in targets:
        row = [sum(target.recalls[name] for name in names) / len(names) for names in _FIGURES.values()]
        by_image[target.scene_id, target.im_id] += [*row, 1]
    sums = np.array(list(by_image.values()))
    random = np.random.default_rng(0)
    chances = np.full(len(sums), 1 / len(sums))
    resampled = np.vstack([random.multinomial(len(sums), chances, _BATCH) @ sums for _ in range(_BATCHES)])
    low, high = np.quantile(resampled[:, :-1] / resampled[:, -1:], [0.025, 0.975], axis=0).tolist()
    means = (sums[:, :-1].sum(0) / sums[:, -1].sum()).tolist()
    return dict(zip(_FIGURES, means, strict=True)), dict(
        zip(_FIGURES, zip(low, high, strict=True), strict=True)
    )


def _grouped(targets: list[TargetOutcome], key: Callable[[TargetOutcome], int]) -> dict[int, dict[str, Any]]:
    groups = defaultdict(list)
    for target in targets:
        groups[key(target)].append(target)
    rows = {}
    for name, group in sorted(groups.items()):
        means, intervals = _recalls(group)
        rows[name] = {"targets": len(group), **means, "intervals": intervals}
    return rows


def _average_precisions(detections: list[Detections]) -> dict[str, float]:
    by_object = defaultdict(list)
    for found in detections:
        by_object[found.obj_id].append(found)
    precisions = []
    for group in by_object.values():
        if instances := sum(found.instances for found in group):
            order = np.argsort(-np.concatenate([found.scores for found in group]), kind="stable")
            verdicts = np.concatenate([found.verdicts for found in group], axis=-1)[..., order]
            precisions.append([[average_precision(v[v >= 0], instances) for v in rows] for rows in verdicts])
    means = np.mean(precisions, axis=(0, 2)).tolist() if precisions else [0.0] * len(DETECTION_MEASURES)
    return {f"ap_{name}": mean for name, mean in zip(DETECTION_MEASURES, means, strict=True)}


def average_precision(right: Array, instances: int) -> float:
    """COCO's AP, at 101 recalls. `right` is 1 or 0 for each estimate, the best-scored first."""
    found = np.cumsum(right)
    precision = np.append(found / np.arange(1, len(found) + 1), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_from_here[np.searchsorted(found / instances, _RECALL_STEPS)].mean())
