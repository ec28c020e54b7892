"""Checking the files that only BOP defines: masks, visibility, COCO annotations and test targets."""

from itertools import product
from pathlib import Path

from viewsphere.dataset.checking.result import CheckResult, as_fault
from viewsphere.dataset.formats.bop.index import read_targets
from viewsphere.dataset.formats.bop.multiview import read_multiview_targets
from viewsphere.dataset.formats.layout import COCO_FILE, INFO_TABLE, LABEL_FILES, MASK_FOLDERS, mask_name
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence, main_sensor, spans
from viewsphere.errors import InputError
from viewsphere.io.documents import read_json
from viewsphere.io.images import read_values
from viewsphere.parallel import parallel_map


def check_labels(dataset: Dataset, sequence: Sequence, result: CheckResult) -> None:
    """Labels that were never computed are a notice, since BOP's own datasets lack some; gaps are a fault."""
    counts = {n: len(sequence.truths[n]) for n in sequence.numbers if n in sequence.truths}
    absent = [name for name in LABEL_FILES if not sequence.path(name).exists()]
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
            with as_fault(faults):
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


def check_targets(dataset: Dataset, path: Path) -> None:
    """Raises InputError if a targets file names an image that the dataset does not have."""
    sensor = path.stem[len("test_targets_bop19_") :] or main_sensor(dataset.sequences)
    scenes = {scene.id.number: scene for scene in dataset.select("test", sensor)}
    for target in read_targets(path) if scenes else ():
        scene = scenes.get(target["scene_id"])
        if not scene or target["im_id"] not in scene.cameras:
            raise InputError(f"{path}: there is no image {target['im_id']} in scene {target['scene_id']}.")


def check_multiview_targets(dataset: Dataset, path: Path) -> None:
    """Does as `check_targets`. A sensor of which the dataset has no test scene is passed over."""
    scenes = {(scene.id.sensor, scene.id.number): scene for scene in dataset.select("test")}
    sensors = {sensor for sensor, _ in scenes}
    for target in read_multiview_targets(path):
        for sensor, number in target["im_id"]:
            scene = scenes.get((sensor, target["scene_id"]))
            if sensor in sensors and (not scene or number not in scene.cameras):
                raise InputError(f"{path}: {sensor} has no image {number} in scene {target['scene_id']}.")
