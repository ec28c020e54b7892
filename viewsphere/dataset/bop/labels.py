"""The masks, scene_gt_info.json and scene_gt_coco.json of one sequence."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.annotation.masks import LEAST_VISIBLE, InstanceMasks, Patch
from viewsphere.dataset.layout import COCO_FILE, INFO_TABLE, MASK_FOLDERS, mask_name
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, write_table
from viewsphere.dataset.views import PosedView
from viewsphere.images import Size
from viewsphere.png import encode_png
from viewsphere.progress import parallel_map


def write_labels(sequence: Sequence, masks_of: Callable[[PosedView], list[InstanceMasks]]) -> list[Path]:
    """Writes into the sequence's folder, which must be a staged one, and lists the new files."""
    views = [view for view in sequence if view.number in sequence.truths]
    files = [sequence.path(INFO_TABLE), sequence.path(COCO_FILE)]
    folders = [sequence.path(name) for name in MASK_FOLDERS]
    for folder in folders:
        folder.mkdir(exist_ok=True)

    def label(view: PosedView) -> tuple[list[Path], list[Entry], list[Entry]]:
        paths, infos, annotations = [], [], []
        for index, (instance, masks) in enumerate(zip(view.instances, masks_of(view), strict=True)):
            for folder, mask in zip(folders, (masks.in_image, masks.visible), strict=True):
                paths.append(folder / mask_name(view.number, index))
                white = Patch(mask.left, mask.top, mask.values * np.uint8(255))
                paths[-1].write_bytes(encode_png(white.within((0, 0, *view.size))))
            infos.append(_info(masks))
            if infos[-1]["px_count_visib"]:
                annotations.append(_coco_annotation(view, instance.obj_id, masks))
        return paths, infos, annotations

    table = {}

    def annotations() -> Iterator[Entry]:
        labelled = parallel_map(label, views, f"Masks of {sequence.name}")
        for view, (paths, infos, found) in zip(views, labelled, strict=True):
            table[view.number] = infos
            files.extend(paths)
            yield from found

    # The run lengths of a sequence are many, so they go to the file as they come.
    with sequence.path(COCO_FILE).open("w") as file:
        file.write(json.dumps(_coco_head(sequence, views))[:-1] + ', "annotations": [')
        for index, annotation in enumerate(annotations()):
            file.write(f"{',' if index else ''}\n{json.dumps({'id': index + 1} | annotation)}")
        file.write("\n]}\n")
    write_table(sequence.path(INFO_TABLE), table)
    return files


def _info(masks: InstanceMasks) -> Entry:
    visible = int(np.count_nonzero(masks.visible.values))

    def box(mask: Patch) -> list[int]:
        x, y, width, height = mask.box()
        return [x, y, width - 1, height - 1] if visible else [-1, -1, -1, -1]

    return {
        "bbox_obj": box(masks.whole),
        "bbox_visib": box(masks.visible),
        "px_count_all": int(np.count_nonzero(masks.whole.values)),
        "px_count_valid": int(masks.pixels_with_depth),
        "px_count_visib": visible,
        "visib_fract": masks.visible_fraction,
    }


def _coco_head(sequence: Sequence, views: list[PosedView]) -> dict[str, Any]:
    objects = sorted({instance.obj_id for view in views for instance in view.instances})
    return {
        "info": {"description": f"{sequence.id.split} {sequence.id.sensor} {sequence.id.number}"},
        "licenses": [],
        "categories": [{"id": i, "name": str(i), "supercategory": "object"} for i in objects],
        "images": [
            {
                "id": view.number,
                "file_name": sequence.colour_files[view.number].relative_to(sequence.folder).as_posix(),
                "width": view.size[0],
                "height": view.size[1],
            }
            for view in views
        ],
    }


def _coco_annotation(view: PosedView, obj_id: int, masks: InstanceMasks) -> Entry:
    width, height = view.size
    return {
        "image_id": view.number,
        "category_id": obj_id,
        "iscrowd": 0,
        "area": int(np.count_nonzero(masks.visible.values)),
        "bbox": masks.in_image.box(),
        "segmentation": {"counts": run_lengths(masks.visible, view.size), "size": [height, width]},
        "width": width,
        "height": height,
        "ignore": bool(masks.visible_fraction < LEAST_VISIBLE),
    }


def run_lengths(mask: Patch, size: Size) -> list[int]:
    """COCO's code: down the columns of the whole image, zeros first."""
    width, height = size
    columns = mask.within((mask.left, 0, mask.window[2], height)).T.ravel()
    changes = np.flatnonzero(np.diff(columns, prepend=False, append=False)) + mask.left * height
    return np.diff(changes[changes < width * height], prepend=0, append=width * height).tolist()
