"""Converting a dataset to any registered format."""

from dataclasses import dataclass
from pathlib import Path

from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.checksums import changed_images_message, mismatches, read_checksums
from viewsphere.dataset.formats import LAYOUT_NAMES
from viewsphere.dataset.formats.protocol import ConversionTarget, format_named
from viewsphere.dataset.links import check_no_data_outside
from viewsphere.dataset.reader import open_dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.errors import InputError
from viewsphere.io.files import staged_folder
from viewsphere.io.images import read_grey


@dataclass(frozen=True)
class Conversion:
    """What `convert_dataset` has written."""

    sequences: int
    """The number of sequences."""
    views: int
    """The number of views in all of them."""
    missing: list[str]
    """A sentence for each thing that the source lacks, and so the result too."""
    links_left_out: list[Path]
    """The further files and folders that were not copied, because they are links out of the dataset."""
    notices: list[str]
    """A sentence for each thing that the format could not hold, or had to choose."""


def convert_dataset(
    source: Path | str, out: Path | str, format: str, *, follow_links: bool = False
) -> Conversion:
    """Writes a copy of a dataset in another format, whole or not at all.

    Between T-LESS and BOP nothing is lost: files that neither layout knows are copied along.

    Args:
        source: The folder of a T-LESS or BOP dataset. It is only read.
        out: A new or empty folder outside `source`.
        format: "tless", "bop", "foundationpose", "yolo", "colmap" or "nerfstudio".
        follow_links: Whether to read through links that lead out of `source`. Without it, an image, table or
            model behind such a link is refused, and any other file is left out.

    Returns:
        The numbers of sequences and views, and what is missing or was left out.

    Raises:
        InputError: If the format is unknown, `out` is in use, a file is corrupt or behind a link, a
            sequence's poses were made for another model than the dataset now has, or no sequence has what the
            format needs.
    """
    dataset, writer, out = open_dataset(source), format_named(format), Path(out)
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(f"{out} lies inside the dataset that is being converted. Choose a folder outside.")
    if not follow_links:
        check_no_data_outside(dataset)
    missing = dataset.missing
    if stale := stale_faults(dataset, masks=False):
        raise InputError(stale[0])
    notices = [line for sequence in dataset.sequences for line in _changed_images(sequence)]
    with staged_folder(out) as folder:
        target = ConversionTarget(folder, out.resolve(), follow_links, notices=notices)
        writer.write(dataset, target)
    counts = {each: len(each) - len(target.left_out.get(each, ())) for each in dataset.sequences}
    sequences = len(counts) if format in LAYOUT_NAMES else sum(map(bool, counts.values()))
    return Conversion(sequences, sum(counts.values()), missing, target.links_left_out, notices)


def _changed_images(sequence: Sequence) -> list[str]:
    """Names the images that differ from their checksums, since the copy gets new ones that would hide this.

    Raises InputError for one that no longer decodes: that was damaged, and not edited.
    """
    listed = read_checksums(sequence.folder)
    images = {name: crc for name, crc in listed.items() if name.startswith(("rgb/", "depth/"))}
    changed = mismatches(sequence.folder, images)[0]
    for name in changed:
        read_grey(sequence.folder / name)
    return (
        [f"{changed_images_message(sequence.folder, changed)} It is converted as it is."] if changed else []
    )
