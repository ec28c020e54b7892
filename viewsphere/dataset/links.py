"""Links that lead out of a dataset. Copying through them could publish files that are no part of it."""

from pathlib import Path

from viewsphere.dataset.formats.layout import INFO_TABLE, MODEL_KINDS
from viewsphere.dataset.reader import Dataset
from viewsphere.errors import InputError


def lies_outside(path: Path, root: Path) -> bool:
    """Whether `path` is outside `root` once all links are resolved."""
    try:
        return not path.resolve().is_relative_to(root.resolve())
    except (OSError, RuntimeError):  # a loop of links leads nowhere
        return False


def check_no_data_outside(dataset: Dataset) -> None:
    """Raises InputError for the first table, image or file of a models folder that lies elsewhere."""
    layout = dataset.layout
    folders = (layout.models_folder(dataset.root, kind) for kind in MODEL_KINDS)
    paths = [path for folder in folders for path in sorted(folder.glob("*")) if path.is_file()]
    for sequence in dataset.sequences:
        paths += map(sequence.path, (layout.camera_table, layout.truth_table, INFO_TABLE))
        paths += [*sequence.colour_files.values(), *sequence.depth_files.values()]
    for path in paths:
        if lies_outside(path, dataset.root):
            raise InputError(
                f"{path} leads out of the dataset, to {path.resolve()}. If what the links lead to belongs in"
                " the copy, pass --follow-links."
            )
