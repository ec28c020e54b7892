"""Running a pose estimator over the test images of a dataset."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from viewsphere.arrays import Array
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.evaluation.poses.results import Estimate, encode_results, results_output
from viewsphere.evaluation.poses.task import Task, TaskImage, find_task
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.outputs import check_outputs
from viewsphere.localization.methods import METHODS
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.explanation import Found

_DIAMETERS_MM = 5.0, 5000.0
"""A model with a diameter outside this range is taken to be in another unit."""


class Localizer(Protocol):
    """What a pose estimator provides. `methods` lists those that there are."""

    notices: Sequence[str]
    """Sentences that tell the user about the learning. There may be none."""

    def __init__(self, meshes: Mapping[int, Mesh], training: Iterable[PosedView]) -> None:
        """Learns the models, which are in millimetres and given by object id.

        `training` yields the sensor's training views with their true poses, once. It may be empty.
        """

    def find(self, rgb: Array, depth: Array, K: Array, counts: Mapping[int, int]) -> list[Found]:
        """Returns at most `counts[obj_id]` instances of each object. Several threads call it at once.

        `rgb` is uint8, and `depth` is in millimetres with 0 for none. The camera's frame is the world, so an
        instance is `Found(obj_id, T_camera_model, score)`. A higher score means a surer pose.
        """


@dataclass(frozen=True)
class Localization:
    """The result of `localize`."""

    name: str
    """The name of the split and the sensor that were searched."""
    images: int
    """The number of images that were searched."""
    estimates: list[Estimate]
    """The poses, image by image. `evaluate_poses` and `write_results` take them as they are."""
    notices: list[str]
    """Sentences for the user, such as which images had no depth."""


def localize(
    dataset: Dataset | Path | str,
    out: Path | str | None = None,
    *,
    method: str = "pairs",
    split: str | None = None,
    sensor: str | None = None,
    scenes: Collection[int] | None = None,
) -> Localization:
    """Estimates the 6D pose of each object in a dataset's test images, as a baseline.

    The method sees each image's colour, depth and K, and how many instances of which objects it holds. It
    never sees their true poses. The same input gives the same poses.

    Args:
        dataset: A T-LESS or BOP dataset with depth and models, or its folder.
        out: A BOP results file to write, if one is wanted. A name such as `pairs_tless-test-kinect.csv` gives
            the split and the sensor, as it does for scoring. An existing file is replaced only if `localize`
            wrote it.
        method: "pairs" for point-pair features with ICP, or "templates" for the T-LESS paper's baseline.
        split: "test", "val" or "train". By default it is the one in the file's name, else "test".
        sensor: The sensor's name. By default it is the one in the file's name, else the main sensor.
        scenes: The ids of the scenes to search. By default all are searched.

    Returns:
        The estimates, each with T_camera_model in millimetres and a score, and the notices for the user.

    Raises:
        InputError: The method, split, sensor or a scene does not exist; no image has both objects and depth;
            a model is missing or is not in millimetres; a file cannot be read; or `out` may not be replaced.
            The last is checked before the search.
    """
    if method not in METHODS:
        raise InputError(f"'{method}' is not a method. Use {' or '.join(METHODS)}.")
    output = None if out is None else results_output(out, "localize")
    check_outputs(output)
    data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    task = find_task(data, split, sensor, output.path if output else None)
    images = _images(data, task, scenes)
    obj_ids = sorted({obj_id for image in images for obj_id in image.announced})
    meshes = {obj_id: _model(data, obj_id) for obj_id in obj_ids}
    done = _run(data, task, images, meshes, method)
    if output:
        output.write(encode_results(done.estimates))
    return done


def _run(
    data: Dataset, task: Task, images: list[TaskImage], meshes: dict[int, Mesh], method: str
) -> Localization:
    localizer = _learn(data, task, meshes, method)

    def search(image: TaskImage) -> list[Estimate]:
        view = image.view
        assert view.depth
        counts = dict(sorted(image.announced.items()))  # not even the order of the ground truth
        rgb, depth, start = view.rgb(), view.depth(), time.perf_counter()
        found = localizer.find(rgb, depth, view.K, counts)
        seconds = time.perf_counter() - start
        return [Estimate(*image.key, each.obj_id, each.score, each.T_world_model, seconds) for each in found]

    by_image = list(parallel_map(search, images, "Localising"))
    if empty := [image.key for image, found in zip(images, by_image, strict=True) if not found]:
        task.notices.append(
            f"Nothing was found in {len(empty)} images, the first being scene {empty[0][0]}, image"
            f" {empty[0][1]}. Check their depth and its scale."
        )
    return Localization(task.name, len(images), [each for found in by_image for each in found], task.notices)


def _learn(data: Dataset, task: Task, meshes: dict[int, Mesh], method: str) -> Localizer:
    """Makes the estimator, and passes its notices on."""
    make: type[Localizer] = getattr(import_module(f"{__package__}.{method}"), METHODS[method].class_name)
    # Learning from the very images that are searched would give away their true poses.
    localizer = make(meshes, data.views("train", task.sensor) if task.split != "train" else ())
    task.notices.extend(localizer.notices)
    return localizer


def _images(data: Dataset, task: Task, scenes: Collection[int] | None) -> list[TaskImage]:
    """Returns the task's images in the chosen scenes that have both objects and depth."""
    present = sorted({image.key[0] for image in task.images})
    if unknown := sorted(set(scenes or ()) - set(present)):
        raise InputError(
            f"{data.root}: {task.name} has no scene {unknown[0]} to localise in."
            f" Choose from: {', '.join(map(str, present))}."
        )
    asked = [image for image in task.images if image.announced and image.key[0] in (scenes or present)]
    images = [image for image in asked if image.number in image.sequence.depth_files]
    if not images:
        raise InputError(
            f"{data.root}: {task.name} has no image with both objects and depth, which the methods need."
            " Choose a depth sensor with --sensor."
        )
    if len(images) < len(asked):
        task.notices.append(f"{len(asked) - len(images)} images have no depth, and get no estimates.")
    return images


def _model(data: Dataset, obj_id: int) -> Mesh:
    """Reads the model that scoring uses, and checks its unit."""
    kind = "eval" if data.model_file(obj_id, "eval") else None
    mesh = data.model(obj_id, kind)
    if not _DIAMETERS_MM[0] <= mesh.diameter <= _DIAMETERS_MM[1]:
        raise InputError(
            f"{data.model_file(obj_id, kind)}: the model is {mesh.diameter:.3g} mm across, where"
            f" {_DIAMETERS_MM[0]:g} to {_DIAMETERS_MM[1]:g} is expected. Save it in millimetres."
        )
    return mesh
