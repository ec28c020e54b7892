"""Matching one image's estimates to its instances, at every threshold of every measure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.models import ModelInfo
from viewsphere.dataset.reader import Dataset
from viewsphere.evaluation.poses import errors
from viewsphere.evaluation.poses.results import Estimate
from viewsphere.evaluation.poses.task import TaskImage
from viewsphere.geometry.masks import LEAST_VISIBLE
from viewsphere.geometry.mesh import Mesh

_STEPS = np.arange(1, 11)
_DIAMETER_THRESHOLDS, _PIXEL_THRESHOLDS, _MM_THRESHOLDS = 0.05 * _STEPS, 5.0 * _STEPS, 2.0 * _STEPS
"""BOP's ten thresholds of correctness, in each unit."""
_ADI_THRESHOLD = np.array([0.1])
"""The T-LESS paper's threshold, in diameters."""
_MSPD_WIDTH = 640
"""BOP states MSPD as for an image of this width."""
_MOST_DETECTIONS = 100
"""BOP counts only so many of an image's best-scored estimates."""
DETECTION_MEASURES = ("mssd", "mspd", "mssd_mm")
_CAP_MARGIN = 1.01
"""An error is computed exactly up to just past the last threshold."""


@dataclass(frozen=True)
class ScoringModel:
    """An object's evaluation mesh, its entry in models_info.json, and its (n, 4, 4) symmetry transforms."""

    mesh: Mesh
    info: ModelInfo
    symmetries: Array


@dataclass(frozen=True, eq=False)
class TargetOutcome:
    """An instance that had to be localised."""

    scene_id: int
    im_id: int
    instance: int
    obj_id: int
    visible: float
    recalls: dict[str, float]
    """For each measure, the share of its thresholds at which the instance was found."""


@dataclass(frozen=True, eq=False)
class Miss:
    """An estimate that counted, and that the paper's protocol matched to nothing."""

    estimate: Estimate
    nearest_instance: int
    distance: float
    """The distance between the two origins, in diameters."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The detections of one object in one image.

    `verdicts` has the axes (measure, threshold, estimate), with 1 for a true positive, 0 for a false positive
    and -1 for one that is ignored.
    """

    obj_id: int
    instances: int
    scores: Array
    verdicts: Array


@dataclass
class ImageOutcome:
    """How one method fared in one image."""

    targets: list[TargetOutcome] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    detections: list[Detections] = field(default_factory=list)


def match(pair_errors: Array, thresholds: Array) -> Array:
    """Greedy matching: from (..., estimate, truth) errors to the truth of each (..., threshold, estimate).

    Each estimate in turn takes the nearest free truth that is strictly under the threshold, or gets -1.
    """
    shape = (*pair_errors.shape[:-2], len(thresholds))
    matched, taken = (
        np.full((*shape, pair_errors.shape[-2]), -1),
        np.zeros((*shape, pair_errors.shape[-1]), bool),
    )
    for index in range(pair_errors.shape[-2] if pair_errors.size else 0):
        free = np.where(taken, np.inf, pair_errors[..., None, index, :])
        matched[..., index] = np.where(free.min(-1) < thresholds, free.argmin(-1), -1)
        taken |= matched[..., index, None] == np.arange(pair_errors.shape[-1])
    return matched


class ImageMatcher:
    """Holds what all methods share in one image: its depth, visibility, targets and drawn truths."""

    def __init__(
        self, dataset: Dataset, image: TaskImage, models: Mapping[int, ScoringModel], vsd_tolerance: float
    ) -> None:
        self._image, self._view, self._models = image, image.view, models
        self._vsd_tolerance = vsd_tolerance
        self._dataset = dataset
        self._depth: Array | None = None
        self._true_surfaces: dict[int, errors.VisibleSurface] = {}
        self._visible = image.sequence.visible_fractions.get(image.number) or [
            masks.visible_fraction
            for masks in dataset.occlusion(image.sequence).masks(self._view, self.depth)
        ]
        pairs = zip(self._view.instances, self._visible, strict=True)
        seen = Counter(instance.obj_id for instance, visible in pairs if visible >= LEAST_VISIBLE)
        self._counts = seen if image.counts is None else image.counts

    @property
    def depth(self) -> Array:
        if self._depth is None:  # cached_property would make the threads queue on Python 3.11
            view = self._view
            self._depth = (
                view.depth() if view.depth else self._dataset.occlusion(self._image.sequence).depth(view)
            )
        return self._depth

    def judge(self, estimates: Sequence[Estimate]) -> ImageOutcome:
        """Matches one method's estimates. As in bop_toolkit, those of an absent object are passed over."""
        outcome = ImageOutcome()
        ranked = sorted(estimates, key=lambda estimate: -estimate.score)
        detecting = ranked[:_MOST_DETECTIONS] if self._image.detection else []
        for obj_id in sorted({instance.obj_id for instance in self._view.instances}):
            truths = [i for i, instance in enumerate(self._view.instances) if instance.obj_id == obj_id]
            count, detected = self._counts.get(obj_id, 0), sum(e.obj_id == obj_id for e in detecting)
            own = [estimate for estimate in ranked if estimate.obj_id == obj_id][: max(count, detected)]
            mssd, mspd = self._symmetric_errors(own, truths, self._models[obj_id])
            if count:
                asked = sorted(np.argsort([-self._visible[i] for i in truths], kind="stable")[:count])
                pair_errors = mssd[:count, asked], mspd[:count, asked]
                self._localize(obj_id, own[:count], [truths[i] for i in asked], *pair_errors, outcome)
            if self._image.detection:
                pair_errors = mssd[:detected], mspd[:detected]
                outcome.detections.append(self._detect(obj_id, own[:detected], truths, *pair_errors))
        return outcome

    def _distances(self, estimates: list[Estimate], truths: list[int], model: ScoringModel) -> Array:
        estimated = np.reshape([estimate.T_camera_model[:3, 3] for estimate in estimates], (-1, 1, 3))
        true = np.array([self._pose(index)[:3, 3] for index in truths])
        return np.linalg.norm(estimated - true, axis=2) / model.info.diameter

    def _pose(self, index: int) -> Array:
        return self._view.instances[index].T_camera_model

    def _symmetric_errors(
        self, estimates: list[Estimate], truths: list[int], model: ScoringModel
    ) -> tuple[Array, Array]:
        """MSSD in millimetres, and MSPD at BOP's image width."""
        mssd, mspd = np.full((2, len(estimates), len(truths)), np.inf)
        near, scale = self._distances(estimates, truths, model) < 1, _MSPD_WIDTH / self._view.size[0]
        cap_mm = _CAP_MARGIN * max(_DIAMETER_THRESHOLDS[-1] * model.info.diameter, _MM_THRESHOLDS[-1])
        cap_px = _CAP_MARGIN * _PIXEL_THRESHOLDS[-1] / scale
        for e, t in np.ndindex(near.shape):
            pair = estimates[e].T_camera_model, self._pose(truths[t]), model.mesh
            mspd[e, t] = scale * errors.mspd(*pair, self._view.K, model.symmetries, cap=cap_px)
            if near[e, t]:
                mssd[e, t] = errors.mssd(*pair, model.symmetries, cap=cap_mm)
        return mssd, mspd

    def _mean_errors(self, estimates: list[Estimate], truths: list[int], model: ScoringModel) -> Array:
        """ADI and ADD in diameters. ADI is exact wherever its rough value could change the matching."""
        adi, add = pair_errors = np.full((2, len(estimates), len(truths)), np.inf)
        limit = _ADI_THRESHOLD[0] * model.info.diameter
        for e, distances in enumerate(self._distances(estimates, truths, model)):
            near = np.flatnonzero(distances < 1)
            pairs = {t: (estimates[e].T_camera_model, self._pose(truths[t]), model.mesh) for t in near}
            rough = {t: errors.rough_adi(*pair) for t, pair in pairs.items()}
            possible = [t for t, (value, bound) in rough.items() if value - bound < limit]
            for t in possible:
                add[e, t] = errors.add(*pairs[t])
                certain = len(possible) == 1 and min(add[e, t], sum(rough[t])) < limit
                adi[e, t] = min(add[e, t], rough[t][0]) if certain else errors.adi(*pairs[t])
        return pair_errors / model.info.diameter

    def _vsd(self, estimates: list[Estimate], truths: list[int], model: ScoringModel) -> Array:
        def surface(T: Array) -> errors.VisibleSurface:
            return errors.VisibleSurface(T, model.mesh, self._view.K, self.depth, self._vsd_tolerance)

        pair_errors = np.ones((len(errors.VSD_TAUS), len(estimates), len(truths)))
        for e, estimate in enumerate(estimates):
            drawn = surface(estimate.T_camera_model)
            for t, index in enumerate(truths):
                if index not in self._true_surfaces:
                    self._true_surfaces[index] = surface(self._pose(index))
                pair_errors[:, e, t] = drawn.discrepancy(
                    self._true_surfaces[index], errors.VSD_TAUS * model.info.diameter
                )
        return pair_errors

    def _localize(
        self,
        obj_id: int,
        estimates: list[Estimate],
        truths: list[int],
        mssd: Array,
        mspd: Array,
        outcome: ImageOutcome,
    ) -> None:
        model = self._models[obj_id]
        adi, add = self._mean_errors(estimates, truths, model)
        matches = {
            "adi": match(adi, _ADI_THRESHOLD),
            "add": match(add, _ADI_THRESHOLD),
            "vsd": match(self._vsd(estimates, truths, model), _DIAMETER_THRESHOLDS),
            "mssd": match(mssd / model.info.diameter, _DIAMETER_THRESHOLDS),
            "mspd": match(mspd, _PIXEL_THRESHOLDS),
        }
        for t, index in enumerate(truths):
            recalls = {name: float((found == t).any(-1).mean()) for name, found in matches.items()}
            outcome.targets.append(
                TargetOutcome(*self._image.key, index, obj_id, self._visible[index], recalls)
            )
        distances = self._distances(estimates, truths, model)
        distances[:, matches["adi"][matches["adi"] >= 0]] = np.inf
        for e in np.flatnonzero(matches["adi"][0] < 0):
            if np.isfinite(distance := distances[e].min()):
                outcome.misses.append(Miss(estimates[e], truths[distances[e].argmin()], float(distance)))

    def _detect(
        self, obj_id: int, estimates: list[Estimate], truths: list[int], mssd: Array, mspd: Array
    ) -> Detections:
        shares = mssd / self._models[obj_id].info.diameter
        matched = np.array(
            [match(shares, _DIAMETER_THRESHOLDS), match(mspd, _PIXEL_THRESHOLDS), match(mssd, _MM_THRESHOLDS)]
        )
        verdict_of = np.array(
            [1 if self._visible[index] >= LEAST_VISIBLE else -1 for index in truths] + [0], np.int8
        )
        scores = np.array([estimate.score for estimate in estimates])
        return Detections(obj_id, int((verdict_of == 1).sum()), scores, verdict_of[matched])
