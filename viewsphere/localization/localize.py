"""Running a localiser over the test images of a dataset."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.errors import InputError
from viewsphere.evaluation.poses.results import Estimate, encode_results, results_output
from viewsphere.evaluation.poses.task import Task, TaskImage, find_task
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.outputs import check_outputs
from viewsphere.localization.pairs import PairLocalizer
from viewsphere.localization.templates import TemplateLocalizer
from viewsphere.parallel import parallel_map

Method = Literal["pairs", "templates"]

_DIAMETERS_MM = 5.0, 5000.0


@dataclass(frozen=True)
class Localization:
    name: str
    """Of the split and sensor."""
    images: int
    estimates: list[Estimate]
    notices: list[str]


def localize(
    dataset: Dataset | Path | str,
    out: Path | str | None = None,
    *,
    method: Method = "pairs",
    split: str | None = None,
    sensor: str | None = None,
    scenes: Collection[int] | None = None,
) -> Localization:
    """The method sees each image, its K, and how many of which objects it holds; nothing else.

    `out` is a BOP results file to write. Its name may give split and sensor, as it does for scoring. An
    existing file is replaced only if `localize` wrote it; otherwise InputError is raised before the search.
    """
    if method not in get_args(Method):
        raise InputError(f"'{method}' is not a method. Use pairs or templates.")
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
    data: Dataset, task: Task, images: list[TaskImage], meshes: dict[int, Mesh], method: Method
) -> Localization:
    localizer = PairLocalizer(meshes) if method == "pairs" else _with_templates(data, task, meshes)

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


def _with_templates(data: Dataset, task: Task, meshes: dict[int, Mesh]) -> TemplateLocalizer:
    # Templates cut from the very images that are searched would carry their true poses.
    training = data.views("train", task.sensor) if task.split != "train" else ()
    localizer = TemplateLocalizer(meshes, training)
    for obj_id, templates in localizer.objects.items():
        if rendered := templates.views - templates.captured:
            task.notices.append(
                f"Object {obj_id}: {rendered} of {templates.views} template views are rendered from the"
                " model, for lack of training images."
            )
    return localizer


def _images(data: Dataset, task: Task, scenes: Collection[int] | None) -> list[TaskImage]:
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
    """The model that scoring uses."""
    kind = "eval" if data.model_file(obj_id, "eval") else None
    mesh = data.model(obj_id, kind)
    if not _DIAMETERS_MM[0] <= mesh.diameter <= _DIAMETERS_MM[1]:
        raise InputError(
            f"{data.model_file(obj_id, kind)}: the model is {mesh.diameter:.3g} mm across, where"
            f" {_DIAMETERS_MM[0]:g} to {_DIAMETERS_MM[1]:g} is expected. Save it in millimetres."
        )
    return mesh
