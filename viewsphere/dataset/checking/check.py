"""Checking a dataset: its format, its completeness, and whether the images show its ground truth."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from viewsphere.annotation.tracking.observations import Observation
from viewsphere.dataset.checking.agreement import OUTLIER_MM, Differences, differences_by_instance
from viewsphere.dataset.checking.pose_check import PoseCheck
from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.formats.bop.index import read_targets
from viewsphere.dataset.formats.layout import BOP, COCO_FILE, INFO_TABLE, MASK_FOLDERS, MODELS_INFO, mask_name
from viewsphere.dataset.models import read_models_info
from viewsphere.dataset.occlusion import depth_donor
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence, main_sensor, spans
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.documents import read_json
from viewsphere.io.images import read_values
from viewsphere.limits import MAX_VIEWS
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.model import Model

_KINDS = ("cad", "reconst")
_ENOUGH_PIXELS = 200
_SMALLEST_MM = 1.0


@dataclass
class CheckResult:
    format: str
    sequences: dict[str, int] = field(default_factory=dict)
    """The number of views in each."""
    faults: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    depth_by_sensor: list[Entry] = field(default_factory=list)
    """Captured minus rendered depth, for each sensor and kind of model; the worst first."""
    depth_by_instance: list[Entry] = field(default_factory=list)
    """The same for each instance in each sequence, with the view in which it agrees least."""
    wrong_poses: list[Entry] = field(default_factory=list)
    """Each stretch of views in which the images contradict an instance's pose. Each is a fault too."""
    tolerance_mm: dict[str, float] = field(default_factory=dict)
    """By sequence: how far a pose must provably be off to be wrong, given that sensor's noise."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "views": sum(self.sequences.values()), **vars(self)}


def check_dataset(path: Path | str | Dataset) -> CheckResult:
    """Reads every table, image and model. What is wrong is listed; only a path that is no dataset raises."""
    dataset = path if isinstance(path, Dataset) else open_dataset(path)
    result = CheckResult(dataset.format)
    pooled: dict[tuple[str, str], Differences] = defaultdict(Differences)
    shape_of = cache(partial(_shape_of, dataset))
    for sequence in dataset.sequences:
        with _as_fault(result.faults):
            _check_tables(sequence, result)
            models = _read_models(dataset, sequence, result)
            modelled = {obj_id for meshes in models.values() for obj_id in meshes}
            poses = PoseCheck(sequence, {obj_id: shape_of(obj_id) for obj_id in modelled})
            for kind, differences in _check_images(sequence, models, poses, result).items():
                pooled[sequence.id.sensor, kind] += differences
            _report_poses(poses, depth_donor(sequence, dataset.sequences) is not None, result)
            if dataset.layout is BOP and dataset.has_models(sequence):
                _check_labels(dataset, sequence, result)
    for kind in (*_KINDS, "eval"):
        with _as_fault(result.faults):
            read_models_info(dataset.layout.models_folder(dataset.root, kind))
    for targets in sorted(dataset.root.glob("test_targets_bop[0-9][0-9]*.json")):
        with _as_fault(result.faults):
            _check_targets(dataset, targets)
    with _as_fault(result.faults):
        result.faults += stale_faults(dataset)
    result.depth_by_sensor = [{"sensor": s, "model": k, **d.summary()} for (s, k), d in pooled.items()]
    for rows in (result.depth_by_sensor, result.depth_by_instance):
        rows.sort(key=lambda row: -row["median_abs_mm"] if row["pixels"] else -OUTLIER_MM)
    result.faults = list(dict.fromkeys(result.faults))
    return result


@contextmanager
def _as_fault(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        faults.append(str(error))


def _shape_of(dataset: Dataset, obj_id: int) -> Model:
    symmetries = None
    with suppress(InputError):  # a faulty models_info.json is named elsewhere
        symmetries = dataset.stated_symmetries(obj_id)
    return Model(dataset.model(obj_id), symmetries)


def _check_tables(sequence: Sequence, result: CheckResult) -> None:
    result.faults += sequence.missing
    result.sequences[sequence.name] = len(sequence)
    if gaps := set(range(min(max(sequence.cameras, default=0), MAX_VIEWS))) - sequence.cameras.keys():
        first = " The T-LESS toolkit's own checker needs view 0." * (0 in gaps and sequence.layout is not BOP)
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
        for kind in _KINDS:
            with _as_fault(result.faults):
                if dataset.model_file(obj_id, kind):
                    _check_size(dataset, obj_id, kind)
                    models[kind][obj_id] = dataset.model(obj_id, kind)
        with _as_fault(result.faults):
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
    if abs(stated - diameter) > 0.1 * diameter:
        raise InputError(f"{path}: the diameter is {diameter:.1f} mm, but {MODELS_INFO} says {stated:g}.")


class _Examined(NamedTuple):
    faults: list[str]
    has_empty_depth: bool
    differences: dict[str, dict[int, Differences]]
    """By kind of model and instance."""
    observations: dict[int, Observation]


def _examine(view: PosedView, models: dict[str, dict[int, Mesh]], poses: PoseCheck) -> _Examined:
    faults: list[str] = []
    rgb = depth = None
    with _as_fault(faults):
        rgb = view.rgb()
    with _as_fault(faults):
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
        place = {"sequence": sequence.name, "sensor": sequence.id.sensor, "model": kind, "instance": index}
        row = place | {"obj_id": obj_id, "worst_view": worst[kind, index, obj_id][1]}
        result.depth_by_instance.append(row | found.summary())
    if empty:
        lines = result.faults if len(empty) == len(sequence) else result.notices
        lines.append(f"{sequence.name}: the depth image is empty in {spans(empty)}.")
    if any(total.pixels < total.compared / 10 for total in totals.values()):
        result.faults.append(
            f"{sequence.name}: depth and ground truth are over {OUTLIER_MM:g} mm apart nearly everywhere."
            " Check depth_scale, and that models and poses are in millimetres."
        )
    return totals


def _report_poses(poses: PoseCheck, has_depth_donor: bool, result: CheckResult) -> None:
    name = poses.sequence.name
    if poses.tracks:
        result.tolerance_mm[name] = round(poses.noise.tolerance_mm, 2)
    for doubt in poses.doubts(has_depth_donor):
        if doubt.is_fault:
            result.faults.append(f"{name}: {doubt}")
            result.wrong_poses.append({"sequence": name} | doubt.as_entry())
        else:
            result.notices.append(f"{name}: {doubt}")


def _check_labels(dataset: Dataset, sequence: Sequence, result: CheckResult) -> None:
    """Labels that were never computed are a notice, since BOP's own datasets lack some; gaps are a fault."""
    counts = {n: len(sequence.truths[n]) for n in sequence.numbers if n in sequence.truths}
    absent = [name for name in (INFO_TABLE, COCO_FILE, *MASK_FOLDERS) if not sequence.path(name).exists()]
    lacking = {INFO_TABLE: counts.keys() - sequence.visible_fractions.keys()}
    for name in MASK_FOLDERS:
        files = {path.name for path in sequence.path(name).glob("*.png")}
        lacking[name] = {n for n in counts if any(mask_name(n, i) not in files for i in range(counts[n]))}
    for name, numbers in lacking.items():
        if numbers and name not in absent:
            result.faults.append(f"{sequence.name}: {name} is incomplete for {spans(numbers)}.")

    def read_masks(number: int) -> list[str]:
        faults: list[str] = []
        for name, index in product(MASK_FOLDERS, range(counts[number])):
            with _as_fault(faults):
                if number not in lacking[name]:
                    read_values(sequence.path(name) / mask_name(number, index), sequence.size)
        return faults

    for faults in parallel_map(read_masks, counts, f"Masks of {sequence.name}"):
        result.faults += faults
    if COCO_FILE not in absent:
        read_json(sequence.path(COCO_FILE))
    absent += [f"models_eval for object {i}" for i in sequence.obj_ids if not dataset.model_file(i, "eval")]
    if absent:
        result.notices.append(f"{sequence.name}: no {', '.join(absent)}. `convert --format bop` makes them.")


def _check_targets(dataset: Dataset, path: Path) -> None:
    sensor = path.stem[len("test_targets_bop19_") :] or main_sensor(dataset.sequences)
    scenes = {scene.id.number: scene for scene in dataset.select("test", sensor)}
    for target in read_targets(path) if scenes else ():
        scene = scenes.get(target["scene_id"])
        if not scene or target["im_id"] not in scene.cameras:
            raise InputError(f"{path}: there is no image {target['im_id']} in scene {target['scene_id']}.")
