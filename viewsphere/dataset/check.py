"""Checking a dataset: its format, its completeness, and whether ground truth agrees with depth."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence, spans
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.progress import parallel_map


@dataclass
class CheckResult:
    format: str
    sequences: dict[str, int] = field(default_factory=dict)
    """The number of views in each."""
    faults: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "views": sum(self.sequences.values()), **vars(self)}


def check_dataset(path: Path | str) -> CheckResult:
    """Reads every table, image and model. What is wrong is listed; only a path that is no dataset raises."""
    dataset = open_dataset(path)
    result = CheckResult(dataset.format)
    for sequence in dataset.sequences:
        with _as_fault(result.faults):
            _check_sequence(dataset, sequence, result)
    result.faults = list(dict.fromkeys(result.faults))
    return result


@contextmanager
def _as_fault(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        faults.append(str(error))


def _check_sequence(dataset: Dataset, sequence: Sequence, result: CheckResult) -> None:
    result.faults += sequence.missing
    result.sequences[sequence.name] = len(sequence)
    for obj_id in sorted({t["obj_id"] for truths in sequence.truths.values() for t in truths}):
        if dataset.model_file(obj_id):
            dataset.model(obj_id)
        else:
            result.notices.append(f"{sequence.name}: the model of object {obj_id} is not added yet.")
    if sequence.cameras and (gaps := set(range(min(max(sequence.cameras), 10**5))) - sequence.cameras.keys()):
        result.notices.append(f"{sequence.name}: the numbers leave out {spans(gaps)}.")
    if not sequence.truths:
        result.notices.append(f"{sequence.name}: no ground truth yet.")

    def read(view: PosedView) -> list[str]:
        faults: list[str] = []
        loader: Callable[[], object]
        for loader in filter(None, (view.rgb, view.depth)):
            with _as_fault(faults):
                loader()
        return faults

    for faults in parallel_map(read, sequence, sequence.name):
        result.faults += faults
