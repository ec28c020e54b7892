"""What `check` finds in a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from viewsphere.dataset.tables import Entry
from viewsphere.errors import InputError


@dataclass
class CheckResult:
    """The faults, notices and depth statistics that `check_dataset` has found."""

    format: str
    """The name of the dataset's layout."""
    sequences: dict[str, int] = field(default_factory=dict)
    """The number of views in each sequence, by its name."""
    faults: list[str] = field(default_factory=list)
    """A sentence for each thing that is wrong."""
    notices: list[str] = field(default_factory=list)
    """A sentence for each thing that is unusual or not added yet."""
    depth_by_sensor: list[Entry] = field(default_factory=list)
    """Captured minus rendered depth in millimetres, for each sensor and kind of model. The worst comes first.
    """
    depth_by_instance: list[Entry] = field(default_factory=list)
    """The same for each instance in each sequence, with the view in which it agrees least."""
    wrong_poses: list[Entry] = field(default_factory=list)
    """Each stretch of views in which the images contradict an instance's pose. Each is a fault too."""
    tolerance_mm: dict[str, float] = field(default_factory=dict)
    """For each sequence, how far a pose must be off to count as wrong, given its sensor's noise."""
    unseen_by_depth: dict[str, list[int]] = field(default_factory=dict)
    """For each sequence that has any, the ids of the objects whose depth is largely missing or false."""
    checksums_verified: int = 0
    """The number of files that match their checksums."""

    @property
    def ok(self) -> bool:
        """Whether there is no fault."""
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "views": sum(self.sequences.values()), **vars(self)}


@contextmanager
def as_fault(faults: list[str]) -> Iterator[None]:
    """Adds the message of an InputError in the block to `faults`, and goes on after the block."""
    try:
        yield
    except InputError as error:
        faults.append(str(error))
