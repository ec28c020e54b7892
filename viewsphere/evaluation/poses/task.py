"""Which images of a dataset are tested, and which instances are asked for in each."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from viewsphere.dataset.formats.bop.index import DETECTION, LOCALIZATION, read_targets, targets_file
from viewsphere.dataset.formats.bop.sitecustomize import plain
from viewsphere.dataset.formats.layout import split_name
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence, main_sensor
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.views import PosedView, SequenceId
from viewsphere.errors import InputError

ImageKey = tuple[int, int]
"""An image is known by its scene's number and its own."""


@dataclass(frozen=True)
class TaskImage:
    """One test image, and what is asked for in it."""

    sequence: Sequence
    number: int
    counts: dict[int, int] | None
    """How many of each object must be localised. None where the dataset has no targets file."""
    detection: bool
    """Whether the image also counts for detection."""

    @property
    def key(self) -> ImageKey:
        return self.sequence.id.number, self.number

    @property
    def view(self) -> PosedView:
        return self.sequence[self.number]

    @property
    def announced(self) -> dict[int, int]:
        """The number of instances of each object, as a localiser is told it."""
        listed = Counter(truth["obj_id"] for truth in self.sequence.truths[self.number])
        return dict(listed) if self.counts is None else self.counts


@dataclass(frozen=True)
class Task:
    """The images of one split and sensor that are tested."""

    split: str
    sensor: str
    images: list[TaskImage]
    notices: list[str]

    @property
    def name(self) -> str:
        return split_name(SequenceId(self.split, self.sensor, 0))


def find_task(
    dataset: Dataset, split: str | None = None, sensor: str | None = None, results: Path | None = None
) -> Task:
    """The test images of a split and a sensor. Raises `InputError` if there are none.

    What is not given comes from the name of a `results` file, METHOD_DATASET-SPLIT-SENSOR, and else is the
    test split and its main sensor.
    """
    named = results.stem.split("_")[1].split("-")[1:] if results and "_" in results.stem else []
    splits = {sequence.id.split for sequence in dataset.sequences}
    split = split or next((name for name in [*named[:1], "test", "val"] if name in splits), "test")
    sensors = {sequence.id.sensor for sequence in dataset.select(split)}
    if not sensors:
        raise InputError(f"{dataset.root} has no {split} split. Choose one of: {', '.join(sorted(splits))}.")
    main = main_sensor(dataset.select(split))
    if sensor is None:
        sensor = next(
            (name for name in sensors if named[1:] and plain(name) == plain("".join(named[1:]))), main
        )
    if sensor not in sensors:
        raise InputError(
            f"{dataset.root} has no sensor '{sensor}'. Choose one of: {', '.join(sorted(sensors))}."
        )
    scenes = {scene.id.number: scene for scene in dataset.select(split, sensor)}
    annotated = {(id, number) for id, scene in scenes.items() for number in scene.truths}
    targets, detect = (_targets(dataset, task, split, sensor, main) for task in (LOCALIZATION, DETECTION))
    counts: dict[ImageKey, dict[int, int]] = defaultdict(dict)
    for target in targets:
        counts[target["scene_id"], target["im_id"]][target.get("obj_id", 0)] = target.get("inst_count", 1)
    detected = {(target["scene_id"], target["im_id"]) for target in detect} or set(counts) or annotated
    wanted = detected | set(counts or annotated)
    images = [
        TaskImage(
            scenes[id], number, counts.get((id, number), {}) if targets else None, (id, number) in detected
        )
        for id, number in sorted(wanted & annotated)
        if number in scenes[id]
    ]
    task = Task(split, sensor, images, [])
    if not images:
        raise InputError(
            f"{dataset.root}: {task.name} has no image with ground truth. Annotate and build first."
        )
    if len(images) < len(wanted):
        task.notices.append(
            f"{len(wanted) - len(images)} images of {task.name} are missing, and are left out."
        )
    return task


def _targets(dataset: Dataset, task: str, split: str, sensor: str, main: str) -> list[Entry]:
    if split != "test":
        return []
    general = targets_file(dataset.root, task)
    return read_targets(
        general if sensor == main and general.exists() else targets_file(dataset.root, task, sensor)
    )
