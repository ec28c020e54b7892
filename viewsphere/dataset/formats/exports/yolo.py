"""Ultralytics YOLO's instance segmentation: images, a polygon for each visible instance, and data.yaml."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import yaml

from viewsphere.dataset.formats.exports.images import PNG_OR_JPEG, write_bytes, write_colour
from viewsphere.dataset.formats.exports.polygons import outline_polygon
from viewsphere.dataset.formats.exports.scenes import annotated_sequences, export_names, occlusion_of
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.parallel import parallel_map

_SCENES_PER_HELD_OUT = 5
"""Where the dataset has no validation scenes, one of so many training scenes becomes one."""


class Yolo:
    """Writes images/SPLIT/, labels/SPLIT/ and data.yaml. Classes are the objects, in the order of ids."""

    def write(self, dataset: Dataset, target: ConversionTarget) -> None:
        sequences, names = annotated_sequences(dataset, target), export_names(dataset)
        obj_ids = sorted({*dataset.model_ids(), *(obj_id for each in sequences for obj_id in each.obj_ids)})
        classes = {obj_id: index for index, obj_id in enumerate(obj_ids)}
        splits = _choose_splits(sequences, target.notices)
        for sequence, split in splits.items():
            _write_sequence(dataset, sequence, classes, target.folder, f"{split}/{names[sequence]}")
        # Without `path`, the folders are taken from where the file lies, so the export can be moved.
        folders = {split: f"images/{split}" for split in ("train", "val", "test") if split in splits.values()}
        if "val" not in folders:
            folders["val"] = folders.get("test", "images/val")
            (target.folder / folders["val"]).mkdir(exist_ok=True)
        document = folders | {"names": {index: f"obj_{obj_id:06d}" for obj_id, index in classes.items()}}
        (target.folder / "data.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


def _choose_splits(sequences: list[Sequence], notices: list[str]) -> dict[Sequence, str]:
    """Keeps the dataset's splits, and fills train and val, which Ultralytics needs, with whole scenes.

    Neighbouring views are nearly the same image, so all the views and sensors of a scene stay together.
    """
    splits = {sequence: sequence.id.split for sequence in sequences}
    if "train" not in splits.values():
        spare = "test" if "test" in splits.values() else "val"
        splits = {sequence: "train" if split == spare else split for sequence, split in splits.items()}
        notices.append(
            f"The dataset has no train split, so its {spare} scenes are used. Do not score on them."
        )
    if "val" in splits.values():
        return splits
    scenes = sorted({each.id.number for each, split in splits.items() if split == "train" and each.is_scene})
    if len(scenes) > 1:
        held_out = scenes[::-_SCENES_PER_HELD_OUT][::-1]
        for sequence, split in splits.items():
            if split == "train" and sequence.is_scene and sequence.id.number in held_out:
                splits[sequence] = "val"
        notices.append(f"The dataset has no val split, so scene {', '.join(map(str, held_out))} is held out.")
    elif "test" in splits.values():
        notices.append("data.yaml validates on the test scenes. Add a scene with `build --split val`.")
    else:
        notices.append(
            "No scene is left to validate on, as training needs. Add one with `build --split val`."
        )
    return splits


def _write_sequence(
    dataset: Dataset, sequence: Sequence, classes: Mapping[int, int], root: Path, prefix: str
) -> None:
    occlusion = occlusion_of(dataset, sequence)

    def write(number: int) -> None:
        view, name, lines = sequence[number], f"{prefix}_{number:06d}", []
        write_colour(sequence, view, root / "images" / name, PNG_OR_JPEG)
        for instance, masks in zip(view.instances, occlusion.masks(view), strict=True):
            visible = masks.visible
            if len(polygon := outline_polygon(visible.values)):
                # Labels run from 0 to 1 between the image's outer edges, so pixel centres lie at halves.
                shares = (polygon + np.array([visible.left, visible.top]) + 0.5) / view.size
                lines.append(f"{classes[instance.obj_id]} {' '.join(f'{x:.6f}' for x in shares.ravel())}\n")
        write_bytes(root / "labels" / f"{name}.txt", "".join(lines).encode())

    list(
        parallel_map(write, (n for n in sequence.numbers if n in sequence.truths), f"Writing {sequence.name}")
    )
