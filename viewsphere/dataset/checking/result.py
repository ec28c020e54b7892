"""What `check` finds in a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from viewsphere.dataset.tables import Entry
from viewsphere.errors import InputError


@dataclass
class CheckResult:
    format: str
    sequences: dict[str, int] = field(default_factory=dict)
    """The number of views in each."""
    faults: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    depth_by_sensor: list[Entry] = field(default_factory=list)
    """Captured minus rendered depth, for each sensor and kind of model; the worst first."""
    depth_by_instance: list[Entry] = field(default_factory=list)
    """The same for each instance in each sequence, with the view in which it agrees least."""
    wrong_poses: list[Entry] = field(default_factory=list)
    """Each stretch of views in which the images contradict an instance's pose. Each is a fault too."""
    tolerance_mm: dict[str, float] = field(default_factory=dict)
    """By sequence: how far a pose must provably be off to be wrong, given that sensor's noise."""

    @property
    def ok(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "views": sum(self.sequences.values()), **vars(self)}


@contextmanager
def as_fault(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        faults.append(str(error))
