"""The formats that are read as well as written: a folder for each sequence, with two tables and images.

`Layout` holds what T-LESS and BOP share. Each of its attributes and methods is a point in which they differ.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from viewsphere.dataset.formats import FORMATS, LAYOUT_NAMES, LayoutName
from viewsphere.dataset.formats.protocol import ConversionTarget, DatasetFormat, format_named
from viewsphere.dataset.views import PosedView, SequenceId
from viewsphere.errors import InputError

if TYPE_CHECKING:
    from viewsphere.dataset.checking.result import CheckResult
    from viewsphere.dataset.reader import Dataset
    from viewsphere.dataset.sequence import Sequence
    from viewsphere.dataset.tables import Entry
    from viewsphere.dataset.writing.manifest import SharedFiles
    from viewsphere.geometry.masks import InstanceMasks
    from viewsphere.geometry.mesh import Mesh

DEPTH_UNIT_MM = 0.1
"""The unit of the depth images that we write, which is that of T-LESS."""
MODEL_KINDS = ("cad", "reconst", "eval")
"""An object may have a CAD model, a reconstruction, and an evenly meshed model for scoring."""
MODELS_INFO = "models_info.json"
POSE_ERRORS, POSE_SOURCES = "pose_errors.yml", "pose_sources.json"
INFO_TABLE, COCO_FILE = "scene_gt_info.json", "scene_gt_coco.json"
MASK_FOLDERS = ("mask", "mask_visib")
LABEL_FILES = (INFO_TABLE, COCO_FILE, *MASK_FOLDERS)
"""BOP's labels, which follow from poses and models. They are read from any layout that carries them."""
DEPTH_GT_FOLDERS = ("depth_gt", "depth_gt_mask")
"""The depth that the sensor should have measured, and the mask of its pixels that are drawn from models."""
CHECKSUMS, SUMMARY = "checksums.sfv", ".summary.json"
ONBOARDING_FOLDER = "onboarding_static"
_SPLIT = re.compile(r"(train|val|test)(?:_(.+))?")

MasksOfView = Callable[[PosedView], "list[InstanceMasks]"]
"""Renders the masks of a view's instances."""


class Layout(DatasetFormat):
    """A format that can be opened, checked and extended. The defaults store nothing beyond the tables."""

    name: LayoutName
    title: str
    """The name as a message shows it."""
    camera_table: str
    truth_table: str
    id_digits: int
    """The width to which the numbers of sequences and objects are padded."""
    image_digits: int
    default_depth_scale: float
    """The millimetres per unit of a depth image whose camera entry states none."""
    stores_labels = False
    """Whether sequences hold masks and visibility, which `write_labels` then writes."""
    derives_models = False
    """Whether each object needs an evaluation model, and a reconstruction stands in for missing CAD."""
    without_view_zero = ""
    """What `check` adds to its notice when a sequence has no view 0."""

    # Where the files are

    def sequence_folder(self, root: Path, sequence: SequenceId) -> Path:
        return root / split_name(sequence) / f"{sequence.number:0{self.id_digits}d}"

    def image_name(self, number: int, suffix: str) -> str:
        return f"{number:0{self.image_digits}d}{suffix}"

    def models_folder(self, root: Path, kind: str) -> Path:
        """The folder of one of the `MODEL_KINDS`."""
        return root / f"models_{kind}"

    def model_file(self, root: Path, kind: str, obj_id: int) -> Path:
        return self.models_folder(root, kind) / f"obj_{obj_id:0{self.id_digits}d}.ply"

    # Reading and checking

    def sensor_suffixes(self, folder: Path) -> list[str]:
        """What each sensor with a camera table in this sequence's folder appends to its file names."""
        return [""] if (folder / self.camera_table).exists() else []

    def announces_depth(self, cameras: "Mapping[int, Entry]") -> bool:
        """Whether this camera table shows that the sequence should have depth images."""
        return False

    def check_labels(self, dataset: "Dataset", sequence: "Sequence", result: "CheckResult") -> None:
        """Adds what is wrong with the sequence's labels to `result`."""

    # Writing

    def write(self, dataset: "Dataset", target: ConversionTarget) -> None:
        """Copies the dataset into this layout, with nothing lost."""
        # Copying builds on the reader, which builds on this module.
        from viewsphere.dataset.writing.copying import copy_dataset

        copy_dataset(dataset, self, target)

    def adapt_model(self, copy: Path, read: "Callable[[], Mesh]") -> None:
        """Rewrites a copied model if the layout's toolkit cannot read it. `read` gives its mesh."""

    def adapt_depth(self, source: Path, copy: Path, camera: "Entry") -> Path:
        """Returns the copied depth image, or what replaces it. A new scale is entered into `camera`."""
        return copy

    def adapt_truths(self, dataset: "Dataset", sequence: "Sequence") -> "Mapping[int, list[Entry]]":
        """The ground truth of a sequence that is being copied, with the keys that the layout needs."""
        return sequence.truths

    def write_labels(self, sequence: "Sequence", masks_of: MasksOfView) -> dict[str, int]:
        """Writes the labels into a staged sequence, and returns each new file's CRC-32 by its name."""
        return {}

    def put_index(
        self,
        files: "SharedFiles",
        sequences: "list[Sequence]",
        fresh: "list[Sequence]",
        *,
        extend: bool,
    ) -> None:
        """Updates the layout's own files that describe the whole dataset.

        Args:
            files: Gathers the changes.
            sequences: All of the dataset's sequences.
            fresh: Those that have just been written.
            extend: Whether lists that came with the dataset take in the fresh sequences, or stay as they are.
        """

    def excerpts(self, sequence: "Sequence", sequences: "list[Sequence]") -> dict[str, list[int]]:
        """The folders that repeat views of this one of the dataset's sequences, with those views' numbers."""
        return {}

    def how_to_score(self, title: str, main_sensor: str) -> str:
        """The last section of the card, for a dataset whose folder has this title."""
        return "\n## Scoring\n\n    viewsphere evaluate poses THIS_FOLDER RESULTS.csv\n"


def layout_named(name: str) -> Layout:
    """The layout of this name. Raises InputError for any other, also for a format that is only written."""
    if name not in LAYOUT_NAMES:
        problem = "is only written by `convert`" if name in FORMATS else "is not a dataset format"
        raise InputError(f"'{name}' {problem}. Use {' or '.join(LAYOUT_NAMES)}.")
    return cast(Layout, format_named(name))


def has_camera_table(folder: Path) -> bool:
    """Whether this is the folder of a sequence, in any layout."""
    return any(layout_named(name).sensor_suffixes(folder) for name in LAYOUT_NAMES)


def find_layout(root: Path) -> Layout | None:
    """The layout of the dataset at `root`, or None if that holds no sequence with a table."""
    for folder in sequence_folders(root).values():
        for layout in map(layout_named, LAYOUT_NAMES):
            if layout.sensor_suffixes(folder) or (folder / layout.truth_table).exists():
                return layout
    return None


def split_name(sequence: SequenceId) -> str:
    """The name of the folder that holds the sequence's split and sensor, such as "test_primesense"."""
    return f"{sequence.split}_{sequence.sensor}" if sequence.sensor else sequence.split


def mask_name(number: int, index: int) -> str:
    """The name of the mask file of a view's instance at this index."""
    return f"{number:06d}_{index:06d}.png"


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def sequence_folders(root: Path) -> dict[SequenceId, Path]:
    """Finds the folder of each sequence. Raises InputError if two have one number."""
    found: dict[SequenceId, Path] = {}
    for folder in root.glob("*/*/"):
        if (split := _SPLIT.fullmatch(folder.parent.name)) and is_number(folder.name):
            sequence = SequenceId(split[1], split[2] or "", int(folder.name))
            if sequence in found:
                raise InputError(f"{folder} and {found[sequence]} have one number. Remove or rename one.")
            found[sequence] = folder
    return dict(sorted(found.items()))
