"""BOP's static onboarding sequences, from which model-free methods learn an object: one for each side."""

from pathlib import Path

from viewsphere.dataset.formats.layout import INFO_TABLE, MASK_FOLDERS, ONBOARDING_FOLDER, mask_name
from viewsphere.dataset.sequence import Sequence, main_sensor


def onboarding_views(sequence: Sequence, sequences: list[Sequence]) -> dict[str, list[int]]:
    """Lists the numbers of the views that make each side of an object, by the side's folder.

    BOP has room for one sensor, so the result is empty unless `sequence` is the main one of its object.
    """
    obj_id = sequence.id.number
    alike = [each for each in sequences if (each.id.split, each.id.number) == ("train", obj_id)]
    if sequence.id.split != "train" or sequence.id.sensor != main_sensor(alike):
        return {}
    sides: dict[str, list[int]] = {"up": [], "down": []}
    if not sequence.is_scene and sequence.obj_ids == [obj_id] and sequence.path(INFO_TABLE).exists():
        for view in sequence:
            masks = (sequence.path(kind) / mask_name(view.number, 0) for kind in MASK_FOLDERS)
            is_shown = any(sequence.visible_fractions.get(view.number, ())) and all(map(Path.exists, masks))
            if len(view.instances) == 1 and is_shown:
                sides["down" if view.flipped else "up"].append(view.number)
    return {f"{ONBOARDING_FOLDER}/obj_{obj_id:06d}_{side}": numbers for side, numbers in sides.items()}
