"""Folders that repeat some views of a sequence, numbered from 0, as BOP's onboarding sequences do.

Their images are hard links to the sequence's, so they take no room and are not read again.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

from viewsphere.dataset.checksums import read_checksums
from viewsphere.dataset.formats.layout import CHECKSUMS, INFO_TABLE, MASK_FOLDERS, mask_name
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import read_visibility, write_table
from viewsphere.dataset.writing.ledger import LEDGER, checksum, checksums, file_names
from viewsphere.dataset.writing.staging import link_or_copy


def planned_excerpts(
    root: Path, fresh: list[Sequence], sequences: list[Sequence]
) -> Iterator[tuple[Path, Sequence, list[int]]]:
    """Yields each folder that follows from a fresh sequence, with that sequence and its views' numbers.

    A folder that came with the dataset is passed over. One of ours may be left with no view.
    """
    for sequence in fresh:
        for name, numbers in sequence.layout.excerpts(sequence, sequences).items():
            if (root / name / LEDGER).exists() if (root / name).exists() else numbers:
                yield root / name, sequence, numbers


def write_excerpt(sequence: Sequence, numbers: list[int], folder: Path) -> dict[str, int]:
    """Writes these views of a labelled sequence into a staged folder. Returns each file's CRC-32 by name."""
    if not numbers:
        return {}
    layout, known, sums = sequence.layout, read_checksums(sequence.folder), {}
    for new, old in enumerate(numbers):
        images = filter(None, (sequence.colour_files[old], sequence.depth_files.get(old)))
        names = {(path.parent.name, path.name): layout.image_name(new, path.suffix) for path in images}
        for index in range(len(sequence.truths[old])):
            names |= {(kind, mask_name(old, index)): mask_name(new, index) for kind in MASK_FOLDERS}
        for (kind, name), renamed in names.items():
            link_or_copy(sequence.folder / kind / name, folder / kind / renamed)
            sums[f"{kind}/{renamed}"] = known.get(f"{kind}/{name}") or checksum(folder / kind / renamed)
    tables = {
        folder / layout.camera_table: sequence.cameras,
        folder / layout.truth_table: sequence.truths,
        folder / INFO_TABLE: read_visibility(sequence.path(INFO_TABLE)),
    }
    for path, table in tables.items():
        write_table(path, {new: table[old] for new, old in enumerate(numbers)})
    return sums | checksums(folder, tables)


def remove_if_empty(folder: Path) -> None:
    """Removes an excerpt that has lost all its views, unless the user has put files into it."""
    if file_names(folder) <= {LEDGER, CHECKSUMS}:
        shutil.rmtree(folder, ignore_errors=True)
