"""The masks, scene_gt_info.json and scene_gt_coco.json of one sequence."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from viewsphere.dataset.formats.layout import COCO_FILE, INFO_TABLE, MASK_FOLDERS, MasksOfView, mask_name
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, Table, write_table
from viewsphere.dataset.views import PosedView
from viewsphere.dataset.writing.ledger import checksums
from viewsphere.geometry.masks import LEAST_VISIBLE, InstanceMasks, Patch, encode_mask
from viewsphere.io.images import Size
from viewsphere.parallel import parallel_map


def write_labels(sequence: Sequence, masks_of: MasksOfView) -> dict[str, int]:
    """Writes into the sequence's folder, which must be a staged one. Gives the new files' checksums."""
    numbers = [number for number in sequence.numbers if number in sequence.truths]
    folders = [sequence.path(name) for name in MASK_FOLDERS]
    for folder in folders:
        folder.mkdir(exist_ok=True)

    def label(number: int) -> tuple[dict[str, int], list[Entry], list[Entry]]:
        view, written, infos, annotations = sequence[number], {}, [], []
        for index, (instance, masks) in enumerate(zip(view.instances, masks_of(view), strict=True)):
            for folder, mask in zip(folders, (masks.in_image, masks.visible), strict=True):
                name = f"{folder.name}/{mask_name(number, index)}"
                content = encode_mask(mask, view.size)
                (sequence.folder / name).write_bytes(content)
                written[name] = crc32(content)
            infos.append(_info(masks))
            if infos[-1]["px_count_visib"]:
                annotations.append(_coco_annotation(view, instance.obj_id, masks))
        return written, infos, annotations

    table: Table[list[Entry]] = Table()
    files: dict[str, int] = {}

    def annotations() -> Iterator[Entry]:
        labelled = parallel_map(label, numbers, f"Masks of {sequence.name}")
        for number, (written, infos, found) in zip(numbers, labelled, strict=True):
            table[number] = infos
            files.update(written)
            yield from found

    # The run lengths of a sequence are many, so they go to the file as they come.
    with sequence.path(COCO_FILE).open("w") as file:
        file.write(json.dumps(_coco_head(sequence, numbers))[:-1] + ', "annotations": [')
        for index, annotation in enumerate(annotations()):
            file.write(f"{',' if index else ''}\n{json.dumps({'id': index + 1} | annotation)}")
        file.write("\n]}\n")
    write_table(sequence.path(INFO_TABLE), table)
    return files | checksums(sequence.folder, [sequence.path(INFO_TABLE), sequence.path(COCO_FILE)])


def _info(masks: InstanceMasks) -> Entry:
    """Makes an instance's entry for scene_gt_info.json."""
    visible = masks.visible.count

    def box(mask: Patch) -> list[int]:
        x, y, width, height = mask.box()
        return [x, y, width - 1, height - 1] if visible else [-1, -1, -1, -1]

    return {
        "bbox_obj": box(masks.whole),
        "bbox_visib": box(masks.visible),
        "px_count_all": masks.whole.count,
        "px_count_valid": masks.pixels_with_depth,
        "px_count_visib": visible,
        "visib_fract": masks.visible_fraction,
    }


def _coco_head(sequence: Sequence, numbers: list[int]) -> dict[str, Any]:
    return {
        "info": {"description": f"{sequence.id.split} {sequence.id.sensor} {sequence.id.number}"},
        "licenses": [],
        "categories": [{"id": i, "name": str(i), "supercategory": "object"} for i in sequence.obj_ids],
        "images": [
            {
                "id": number,
                "file_name": sequence.colour_files[number].relative_to(sequence.folder).as_posix(),
                "width": sequence.size[0],
                "height": sequence.size[1],
            }
            for number in numbers
        ],
    }


def _coco_annotation(view: PosedView, obj_id: int, masks: InstanceMasks) -> Entry:
    width, height = view.size
    return {
        "image_id": view.number,
        "category_id": obj_id,
        "iscrowd": 0,
        "area": masks.visible.count,
        "bbox": masks.in_image.box(),
        "segmentation": {"counts": run_lengths(masks.visible, view.size), "size": [height, width]},
        "width": width,
        "height": height,
        "ignore": bool(masks.visible_fraction < LEAST_VISIBLE),
    }


def run_lengths(mask: Patch, size: Size) -> list[int]:
    """Encodes a mask as COCO's uncompressed RLE: down the columns of the whole image, zeros first."""
    width, height = size
    left, top, right, bottom = mask.window
    padded = mask.within((left, top - 1, right, bottom + 1)).T
    columns, rows = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), bottom - top + 1)
    # A run that goes on at the top of the next column ends and starts at one place.
    offsets, counts = np.unique((columns + left) * height + rows + top, return_counts=True)
    changes = offsets[counts == 1]
    return np.diff(changes[changes < width * height], prepend=0, append=width * height).tolist()
