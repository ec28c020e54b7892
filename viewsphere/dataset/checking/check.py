"""Checking a dataset: its format, its completeness, and whether the images show its ground truth."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from viewsphere.annotation.tracking.observations import Observation
from viewsphere.dataset.checking.agreement import (
    OUTLIER_MM,
    Differences,
    differences_by_instance,
    suggests_another_unit,
)
from viewsphere.dataset.checking.integrity import check_checksums, check_depth_gt
from viewsphere.dataset.checking.pose_check import PoseCheck
from viewsphere.dataset.checking.result import CheckResult, as_fault
from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.depth_survey import DepthSurvey, evenly_spaced
from viewsphere.dataset.formats.bop.checks import check_multiview_targets, check_targets
from viewsphere.dataset.formats.bop.multiview import MULTIVIEW_TARGETS
from viewsphere.dataset.formats.layout import (
    MODEL_KINDS,
    MODELS_INFO,
    POSE_SOURCES,
)
from viewsphere.dataset.models import leading_models, read_models_info
from viewsphere.dataset.occlusion import depth_donor
from viewsphere.dataset.pose_sources import read_pose_sources
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence, spans
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.limits import MAX_VIEWS
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.model import Model

_COMPARED_KINDS = ("cad", "reconst")
_ENOUGH_PIXELS = 200
"""A view with fewer pixels of an instance is named as its worst only if no view has more."""
_SMALLEST_MM = 1.0
"""A model that is smaller than this was saved in metres."""
_DIAMETER_TOLERANCE = 0.1
"""A stated diameter may be off by this share, since it may be that of another kind of model."""
_LEAST_INLIER_SHARE = 0.1
"""If a smaller share of the pixels is within `OUTLIER_MM`, a unit is wrong or the parts are glass."""
_VIEWS_ASKED_FOR_UNIT = 9


def check_dataset(path: Path | str | Dataset) -> CheckResult:
    """Reads every table, image and model of a dataset, and compares each pose with the images.

    Args:
        path: A T-LESS or BOP dataset, or its folder.

    Returns:
        The result. Its `faults` and `notices` are lists of sentences, `ok` says that there is no fault, and
        `depth_by_sensor` and `depth_by_instance` give captured minus rendered depth in millimetres.

    Raises:
        InputError: Only if `path` is no dataset. Whatever is wrong inside one is listed as a fault.
    """
    dataset = path if isinstance(path, Dataset) else open_dataset(path)
    result = CheckResult(dataset.format)
    pooled: dict[tuple[str, str], Differences] = defaultdict(Differences)
    shape_of = cache(partial(_shape_of, dataset))
    for sequence in dataset.sequences:
        with as_fault(result.faults):
            _check_tables(sequence, result)
            models = _read_models(dataset, sequence, result)
            modelled = {obj_id for meshes in models.values() for obj_id in meshes}
            poses = PoseCheck(sequence, {obj_id: shape_of(obj_id) for obj_id in modelled})
            _report_unseen(sequence, leading_models(models), result)
            for kind, differences in _check_images(sequence, models, poses, result).items():
                pooled[sequence.id.sensor, kind] += differences
            _report_poses(poses, depth_donor(sequence, dataset.sequences) is not None, result)
            if dataset.has_models(sequence):
                dataset.layout.check_labels(dataset, sequence, result)
            check_depth_gt(sequence, result)
    for kind in MODEL_KINDS:
        with as_fault(result.faults):
            read_models_info(dataset.layout.models_folder(dataset.root, kind))
    for targets in sorted(dataset.root.glob("test_targets_bop[0-9][0-9]*.json")):
        with as_fault(result.faults):
            check_targets(dataset, targets)
    with as_fault(result.faults):
        check_multiview_targets(dataset, dataset.root / MULTIVIEW_TARGETS)
    with as_fault(result.faults):
        result.faults += stale_faults(dataset)
    check_checksums(dataset.root, result)
    result.depth_by_sensor = [{"sensor": s, "model": k, **d.summary()} for (s, k), d in pooled.items()]
    for rows in (result.depth_by_sensor, result.depth_by_instance):
        rows.sort(key=lambda row: -row["median_abs_mm"] if row["pixels"] else -OUTLIER_MM)
    result.faults = list(dict.fromkeys(result.faults))
    return result


def _shape_of(dataset: Dataset, obj_id: int) -> Model:
    symmetries = None
    with suppress(InputError):  # a faulty models_info.json is named elsewhere
        symmetries = dataset.stated_symmetries(obj_id)
    return Model(dataset.model(obj_id), symmetries)


def _check_tables(sequence: Sequence, result: CheckResult) -> None:
    result.faults += sequence.missing
    result.sequences[sequence.name] = len(sequence)
    with as_fault(result.faults):
        read_pose_sources(sequence.path(POSE_SOURCES))
    if gaps := set(range(min(max(sequence.cameras, default=0), MAX_VIEWS))) - sequence.cameras.keys():
        first = sequence.layout.without_view_zero if 0 in gaps else ""
        result.notices.append(f"{sequence.name}: the numbers leave out {spans(gaps)}.{first}")
    if not sequence.truths:
        result.notices.append(f"{sequence.name}: no ground truth yet.")
    if behind := {n for n, truths in sequence.truths.items() if any(t["cam_t_m2c"][2] <= 0 for t in truths)}:
        result.notices.append(f"{sequence.name}: an object lies behind the camera in {spans(behind)}.")


def _read_models(dataset: Dataset, sequence: Sequence, result: CheckResult) -> dict[str, dict[int, Mesh]]:
    models: dict[str, dict[int, Mesh]] = defaultdict(dict)
    for obj_id in sequence.obj_ids:
        if not dataset.model_file(obj_id):
            result.notices.append(f"{sequence.name}: the model of object {obj_id} is not added yet.")
        for kind in _COMPARED_KINDS:
            with as_fault(result.faults):
                if dataset.model_file(obj_id, kind):
                    _check_size(dataset, obj_id, kind)
                    models[kind][obj_id] = dataset.model(obj_id, kind)
        with as_fault(result.faults):
            if dataset.model_file(obj_id, "eval"):
                dataset.model(obj_id, "eval")
    return {kind: meshes for kind, meshes in models.items() if meshes}


def _check_size(dataset: Dataset, obj_id: int, kind: str) -> None:
    """A model in metres covers no pixel, so depth cannot contradict it; and diameters scale every score."""
    path, diameter = (
        dataset.layout.model_file(dataset.root, kind, obj_id),
        dataset.model(obj_id, kind).diameter,
    )
    if diameter < _SMALLEST_MM:
        raise InputError(f"{path}: the model is {diameter:.3g} across. Save it in millimetres.")
    stated = read_models_info(path.parent).get(obj_id, {}).get("diameter", diameter)
    if abs(stated - diameter) > _DIAMETER_TOLERANCE * diameter:
        raise InputError(f"{path}: the diameter is {diameter:.1f} mm, but {MODELS_INFO} says {stated:g}.")


def _report_unseen(sequence: Sequence, models: dict[int, Mesh], result: CheckResult) -> None:
    if unseen := DepthSurvey(sequence, models).unseen:
        result.unseen_by_depth[sequence.name] = unseen
        result.notices.append(
            f"{sequence.name}: the depth of object {', '.join(map(str, unseen))} is largely missing or false,"
            " as on glass, bare metal or black. If a pose passes, its row of the depth table says nothing."
        )


class _Examined(NamedTuple):
    """What one view's images show."""

    faults: list[str]
    has_empty_depth: bool
    differences: dict[str, dict[int, Differences]]
    """The depth statistics, by kind of model and index of the instance."""
    observations: dict[int, Observation]


def _examine(view: PosedView, models: dict[str, dict[int, Mesh]], poses: PoseCheck) -> _Examined:
    faults: list[str] = []
    rgb = depth = None
    with as_fault(faults):
        rgb = view.rgb()
    with as_fault(faults):
        depth = view.depth() if view.depth else None
    is_empty = depth is not None and not depth.any()
    differences = (
        {} if depth is None else {k: differences_by_instance(view, depth, models[k]) for k in models}
    )
    if rgb is None:
        return _Examined(faults, is_empty, differences, {})
    decoded = replace(view, rgb=rgb.view, depth=None if depth is None or is_empty else depth.view)
    return _Examined(faults, is_empty, differences, poses.observe(decoded))


def _check_images(
    sequence: Sequence, models: dict[str, dict[int, Mesh]], poses: PoseCheck, result: CheckResult
) -> dict[str, Differences]:
    empty: set[int] = set()
    pooled: dict[tuple[str, int, int], Differences] = defaultdict(Differences)
    worst: dict[tuple[str, int, int], tuple[tuple[bool, float], int]] = {}
    examined = parallel_map(lambda view: _examine(view, models, poses), sequence, f"Checking {sequence.name}")
    for number, seen in zip(sequence.numbers, examined, strict=True):
        result.faults += seen.faults
        poses.add(sequence[number], seen.observations)
        if seen.has_empty_depth:
            empty.add(number)
        for kind, instances in seen.differences.items():
            for index, found in instances.items():
                key = kind, index, sequence.truths[number][index]["obj_id"]
                pooled[key] += found
                badness = (found.pixels >= _ENOUGH_PIXELS, found.median_absolute), number
                worst[key] = max(badness, worst.get(key, badness))
    totals: dict[str, Differences] = defaultdict(Differences)
    for (kind, index, obj_id), found in pooled.items():
        totals[kind] += found
        where = {"sequence": sequence.name, "sensor": sequence.id.sensor, "model": kind, "instance": index}
        row = where | {"obj_id": obj_id, "worst_view": worst[kind, index, obj_id][1]}
        result.depth_by_instance.append(row | found.summary())
    if empty:
        lines = result.faults if len(empty) == len(sequence) else result.notices
        lines.append(f"{sequence.name}: the depth image is empty in {spans(empty)}.")
    apart = (kind for kind, total in totals.items() if total.pixels < _LEAST_INLIER_SHARE * total.compared)
    if any(_is_in_another_unit(sequence, models[kind]) for kind in apart):
        result.faults.append(
            f"{sequence.name}: depth and ground truth are over {OUTLIER_MM:g} mm apart nearly everywhere."
            " Check depth_scale, and that models and poses are in millimetres."
        )
    return totals


def _is_in_another_unit(sequence: Sequence, models: dict[int, Mesh]) -> bool:
    verdicts = []
    for number in evenly_spaced(sequence.numbers, _VIEWS_ASKED_FOR_UNIT):
        with suppress(InputError):  # a corrupt image is among the faults already
            verdicts.append(suggests_another_unit(sequence[number], models))
    return verdicts.count(True) >= verdicts.count(False)


def _report_poses(poses: PoseCheck, has_depth_donor: bool, result: CheckResult) -> None:
    name = poses.sequence.name
    if poses.tracks:
        result.tolerance_mm[name] = round(poses.noise.tolerance_mm, 2)
    for unconfirmed in poses.unconfirmed_poses(has_depth_donor):
        if unconfirmed.is_fault:
            result.faults.append(f"{name}: {unconfirmed}")
            result.wrong_poses.append({"sequence": name} | unconfirmed.as_entry())
        else:
            result.notices.append(f"{name}: {unconfirmed}")
