"""What `convert` asks of a dataset format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

from viewsphere.dataset.formats import FORMATS
from viewsphere.errors import InputError

if TYPE_CHECKING:
    from viewsphere.dataset.reader import Dataset
    from viewsphere.dataset.sequence import Sequence


@dataclass(frozen=True)
class ConversionTarget:
    """Where a format writes its copy of a dataset."""

    folder: Path
    """The empty folder to write into. It is renamed to `final_path` on success, and else removed."""
    final_path: Path
    """The absolute path that the copy will have, for files that must name it."""
    follow_links: bool = False
    """Whether files may be read through links that lead out of the dataset.

    Images, tables and models have been checked already. It concerns only a format that copies further files.
    """
    links_left_out: list[Path] = field(default_factory=list)
    """Such a format adds the links that it did not follow, and the user is told of them."""
    notices: list[str] = field(default_factory=list)
    """A sentence for each thing about the copy that the user should know."""
    left_out: "dict[Sequence, set[int]]" = field(default_factory=dict)
    """The numbers of the views that the format cannot hold, as `leave_out` enters them."""

    def leave_out(self, sequence: "Sequence", numbers: Iterable[int], cause: str) -> None:
        """Notes that these views of a sequence, if there are any, are not in the copy."""
        from viewsphere.dataset.sequence import spans  # which builds on this module

        if views := set(numbers):
            self.left_out.setdefault(sequence, set()).update(views)
            self.notices.append(f"{sequence.name}: left out {spans(views)}: {cause}.")


class DatasetFormat(Protocol):
    """A format that a dataset can be converted to. Its class is called without arguments."""

    def write(self, dataset: "Dataset", target: ConversionTarget) -> None:
        """Writes the whole dataset into `target.folder`.

        Args:
            dataset: The source, which must not be changed. Its lengths are millimetres.
            target: Where to write.

        Raises:
            InputError: If the format cannot hold this dataset. Nothing is then left behind.
        """


def format_named(name: str) -> DatasetFormat:
    """Imports the registered format of this name. Raises InputError if there is none."""
    if name not in FORMATS:
        *others, last = FORMATS
        raise InputError(f"'{name}' is not a dataset format. Use {', '.join(others)} or {last}.")
    return resolve_name(FORMATS[name])()
