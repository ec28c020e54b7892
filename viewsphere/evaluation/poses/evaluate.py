"""Scoring results files against a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.errors import InputError
from viewsphere.evaluation.poses.matching import ImageMatcher, ImageOutcome, ScoringModel
from viewsphere.evaluation.poses.results import Estimate, read_results
from viewsphere.evaluation.poses.scores import PoseScores, figures
from viewsphere.evaluation.poses.task import ImageKey, Task, TaskImage, find_task
from viewsphere.geometry.masks import VISIBILITY_TOLERANCE_MM
from viewsphere.parallel import parallel_map

Results = Path | str | Sequence[Estimate]
"""A BOP results file, or its estimates."""

_ITODD_TOLERANCE_MM = 5.0
"""BOP's visibility tolerance for the one dataset that has its own."""
_METRES_BELOW = 100
"""A translation this many times shorter than the usual distance looks like one in metres."""


def evaluate_poses(
    dataset: Dataset | Path | str, results: Results, *, split: str | None = None, sensor: str | None = None
) -> PoseScores:
    """Scores pose estimates by the protocols of BOP and of the T-LESS paper.

    Visibility, targets, diameters and symmetries are computed where the dataset lacks them.

    Args:
        dataset: A `Dataset`, or its folder.
        results: A BOP results file, or a list of `Estimate`s.
        split: The split to score. By default it is the one in the file's name, or else the test split.
        sensor: The sensor to score. By default it is the one in the file's name, or else the main one.

    Returns:
        The scores as fractions: T-LESS's `recall_adi`, BOP's average recall `ar` and average precision `ap`,
        their parts, and 95% bootstrap `intervals`.

    Raises:
        InputError: If the results cannot be read, or the split has no ground truth or no visible instance.
    """
    name = Path(results).stem if isinstance(results, Path | str) else "estimates"
    return compare_poses(dataset, {name: results}, split=split, sensor=sensor)[0]


def compare_poses(
    dataset: Dataset | Path | str,
    methods: Mapping[str, Results],
    *,
    split: str | None = None,
    sensor: str | None = None,
) -> list[PoseScores]:
    """Scores several methods in one pass over the images.

    Args:
        dataset: A `Dataset`, or its folder.
        methods: Each method's results file or list of `Estimate`s, by the method's name.
        split: The split to score, with the default of `evaluate_poses`.
        sensor: The sensor to score, with the default of `evaluate_poses`.

    Returns:
        What `evaluate_poses` returns, for each method in order.

    Raises:
        InputError: Where `evaluate_poses` does, or if the files are named for different splits or sensors.
    """
    data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    estimates = [read_results(r) if isinstance(r, Path | str) else r for r in methods.values()]
    files = [Path(r) if isinstance(r, Path | str) else None for r in methods.values()]
    task, *others = (find_task(data, split, sensor, file) for file in files)
    if any(other.name != task.name for other in others):
        raise InputError("The results files are named for different splits or sensors. Score them apart.")
    models = _prepare(data, task)
    tolerance = _ITODD_TOLERANCE_MM if data.root.resolve().name == "itodd" else VISIBILITY_TOLERANCE_MM
    by_image = [_by_image(each) for each in estimates]

    def judge(image: TaskImage) -> list[ImageOutcome]:
        shared = ImageMatcher(data, image, models, tolerance)
        return [shared.judge(method.get(image.key, ())) for method in by_image]

    outcomes = list(zip(*parallel_map(judge, task.images, "Scoring"), strict=True))
    if not any(outcome.targets for outcome in outcomes[0]):
        raise InputError(f"{data.root}: no instance of {task.name} is visible enough to be a target.")
    return [
        PoseScores(
            name,
            task.split,
            task.sensor,
            estimates=sum(map(len, images.values())),
            seconds_per_image=_mean_seconds(images),
            notices=task.notices + _misreadings(task, images),
            **figures(outcome),
        )
        for name, images, outcome in zip(methods, by_image, outcomes, strict=True)
    ]


def _prepare(dataset: Dataset, task: Task) -> dict[int, ScoringModel]:
    """Loads beforehand what the threads will share."""
    scenes = list(dict.fromkeys(image.sequence for image in task.images))
    models = {}
    for obj_id in sorted({obj_id for scene in scenes for obj_id in scene.obj_ids}):
        mesh = dataset.model(obj_id, "eval" if dataset.model_file(obj_id, "eval") else None)
        info = dataset.model_info(obj_id)
        models[obj_id] = ScoringModel(mesh, info, info.transforms())
    for scene in scenes:
        if not (scene.visible_fractions and scene.depth_files):
            dataset.occlusion(scene)
    if without := sum(image.number not in image.sequence.depth_files for image in task.images):
        task.notices.append(
            f"{without} images have no depth; VSD uses depth rendered from the scene instead."
        )
    return models


def _by_image(estimates: Iterable[Estimate]) -> dict[ImageKey, list[Estimate]]:
    grouped = defaultdict(list)
    for estimate in estimates:
        grouped[estimate.scene_id, estimate.im_id].append(estimate)
    return dict(grouped)


def _mean_seconds(images: dict[ImageKey, list[Estimate]]) -> float | None:
    seconds = [estimates[0].seconds for estimates in images.values()]
    return float(np.mean(seconds)) if seconds and min(seconds) >= 0 else None


def _misreadings(task: Task, images: dict[ImageKey, list[Estimate]]) -> list[str]:
    """Notices of whatever suggests that the file was not meant as it is read."""
    tested = {image.key: image for image in task.images}
    truths = [truth for image in task.images for truth in image.sequence.truths[image.number]]
    usual_mm = np.median([truth["cam_t_m2c"][2] for truth in truths])
    objects = {truth["obj_id"] for truth in truths}
    estimates = [estimate for each in images.values() for estimate in each]
    misreadings = {
        f"are for images that are not among the targets of {task.name}, and are left out": [
            e for e in estimates if (e.scene_id, e.im_id) not in tested
        ],
        "are for objects that no tested image holds": [e for e in estimates if e.obj_id not in objects],
        "have translations that look like metres, and are scored as millimetres": [
            e for e in estimates if 0 < np.abs(e.T_camera_model[:3, 3]).max() < usual_mm / _METRES_BELOW
        ],
    }
    notices = [
        f"{len(found)} estimates {what}: {_named(found)}." for what, found in misreadings.items() if found
    ]
    if silent := len(tested.keys() - images.keys()):
        notices.append(f"{silent} of {len(tested)} images have no estimate; their instances count as missed.")
    return notices


def _named(estimates: list[Estimate], most: int = 3) -> str:
    rows = [
        f"line {e.line} (scene {e.scene_id}, image {e.im_id}, object {e.obj_id})" for e in estimates[:most]
    ]
    return ", ".join(rows + ["..."] * (len(estimates) > most))
