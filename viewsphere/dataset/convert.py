"""Converting a dataset to any registered format."""

from dataclasses import dataclass
from pathlib import Path

from viewsphere.dataset.checking.staleness import stale_faults
from viewsphere.dataset.formats.protocol import ConversionTarget, format_named
from viewsphere.dataset.links import check_no_data_outside
from viewsphere.dataset.reader import open_dataset
from viewsphere.errors import InputError
from viewsphere.io.files import staged_folder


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


def convert_dataset(
    source: Path | str, out: Path | str, format: str, *, follow_links: bool = False
) -> Conversion:
    """Writes a copy of a dataset in another format, whole or not at all.

    Between T-LESS and BOP nothing is lost: files that neither layout knows are copied along.

    Args:
        source: The folder of a T-LESS or BOP dataset. It is only read.
        out: A new or empty folder outside `source`.
        format: The name of the format to write, such as "tless" or "bop".
        follow_links: Whether to read through links that lead out of `source`. Without it, an image, table or
            model behind such a link is refused, and any other file is left out.

    Returns:
        The numbers of sequences and views, and what is missing or was left out.

    Raises:
        InputError: If the format is unknown, `out` is in use, a file is corrupt or behind a link, or a
            sequence's poses were made for another model than the dataset now has.
    """
    dataset, writer, out = open_dataset(source), format_named(format), Path(out)
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(f"{out} lies inside the dataset that is being converted. Choose a folder outside.")
    if not follow_links:
        check_no_data_outside(dataset)
    missing = dataset.missing
    if stale := stale_faults(dataset, masks=False):
        raise InputError(stale[0])
    with staged_folder(out) as folder:
        target = ConversionTarget(folder, out.resolve(), follow_links)
        writer.write(dataset, target)
    views = sum(map(len, dataset.sequences))
    return Conversion(len(dataset.sequences), views, missing, target.links_left_out)
