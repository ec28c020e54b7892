"""Where the T-LESS and BOP layouts keep each file."""

import re
from dataclasses import dataclass
from pathlib import Path

from viewsphere.dataset.views import DatasetFormat, SequenceId
from viewsphere.errors import InputError

DEPTH_UNIT_MM = 0.1
MODELS_INFO = "models_info.json"
INFO_TABLE, COCO_FILE = "scene_gt_info.json", "scene_gt_coco.json"
POSE_ERRORS = "pose_errors.yml"
MASK_FOLDERS = ("mask", "mask_visib")
_SPLIT = re.compile(r"(train|val|test)(?:_(.+))?")


@dataclass(frozen=True)
class Layout:
    format: DatasetFormat
    title: str
    camera_table: str
    truth_table: str
    id_digits: int
    image_digits: int
    default_depth_scale: float

    def sequence_folder(self, root: Path, sequence: SequenceId) -> Path:
        return root / split_name(sequence) / f"{sequence.number:0{self.id_digits}d}"

    def image_name(self, number: int, suffix: str) -> str:
        return f"{number:0{self.image_digits}d}{suffix}"

    def models_folder(self, root: Path, kind: str) -> Path:
        """`kind` is "cad", "reconst" or "eval". BOP calls the first "models", except in its own T-LESS."""
        folder = root / f"models_{kind}"
        return root / "models" if (self.format, kind) == ("bop", "cad") and not folder.is_dir() else folder

    def model_file(self, root: Path, kind: str, obj_id: int) -> Path:
        return self.models_folder(root, kind) / f"obj_{obj_id:0{self.id_digits}d}.ply"


TLESS = Layout("tless", "T-LESS", "info.yml", "gt.yml", 2, 4, DEPTH_UNIT_MM)
BOP = Layout("bop", "BOP", "scene_camera.json", "scene_gt.json", 6, 6, 1.0)


def layout_named(format: str) -> Layout:
    for layout in (TLESS, BOP):
        if layout.format == format:
            return layout
    raise InputError(f"'{format}' is not a dataset format. Use tless or bop.")


def split_name(sequence: SequenceId) -> str:
    return f"{sequence.split}_{sequence.sensor}" if sequence.sensor else sequence.split


def mask_name(number: int, index: int) -> str:
    return f"{number:06d}_{index:06d}.png"


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def sequence_folders(root: Path) -> dict[SequenceId, Path]:
    found: dict[SequenceId, Path] = {}
    for folder in root.glob("*/*/"):
        if (split := _SPLIT.fullmatch(folder.parent.name)) and is_number(folder.name):
            sequence = SequenceId(split[1], split[2] or "", int(folder.name))
            if sequence in found:
                raise InputError(f"{folder} and {found[sequence]} have one number. Remove or rename one.")
            found[sequence] = folder
    return dict(sorted(found.items()))


def find_layout(root: Path) -> Layout | None:
    """None where `root` holds no sequence with a table."""
    for folder in sequence_folders(root).values():
        if (folder / TLESS.camera_table).exists() or (folder / TLESS.truth_table).exists():
            return TLESS
        if any(folder.glob("scene_camera*.json")) or (folder / BOP.truth_table).exists():
            return BOP
    return None
