"""Checking a dataset's files against its checksums, and that its drawn depth is whole."""

from pathlib import Path

from viewsphere.dataset.checking.result import CheckResult, as_fault
from viewsphere.dataset.checksums import changed_images_message, mismatches, read_checksums
from viewsphere.dataset.formats.layout import CHECKSUMS, DEPTH_GT_FOLDERS
from viewsphere.dataset.sequence import Sequence, numbered_images, spans
from viewsphere.io.images import IMAGE_SUFFIXES, read_values
from viewsphere.parallel import parallel_map

_NAMED_FILES = 5


def check_checksums(root: Path, result: CheckResult) -> None:
    """A changed image of a sequence is a fault. Tables and models may be edited, so theirs is a notice.

    It comes last, and does not repeat a file that is among the faults already.
    """
    named = {Path(fault.partition(": ")[0]) for fault in result.faults}
    for folder in [root, *(path.parent for path in sorted(root.glob(f"[!.]*/*/{CHECKSUMS}")))]:
        with as_fault(result.faults):
            sums = {name: crc for name, crc in read_checksums(folder).items() if folder / name not in named}
            changed, missing = mismatches(folder, sums)
            result.checksums_verified += len(sums) - len(changed) - len(missing)
            images = [name for name in changed if folder != root and Path(name).suffix in IMAGE_SUFFIXES]
            if images:
                remedy = f"Restore it or, if you changed it on purpose, remove {folder / CHECKSUMS}."
                result.faults.append(f"{changed_images_message(folder, images)} {remedy}")
            edited = sorted(set(changed) - set(images))
            for names, what in ((edited, "edited or damaged since"), (missing, "missing")):
                if names:
                    more = f" and {len(names) - _NAMED_FILES} more" * (len(names) > _NAMED_FILES)
                    listed = ", ".join(names[:_NAMED_FILES]) + more
                    result.notices.append(f"{folder / CHECKSUMS} lists files that are {what}: {listed}.")


def check_depth_gt(sequence: Sequence, result: CheckResult) -> None:
    """Reads each image of the drawn depth. Whether it is for the present poses is a matter of staleness."""
    if not sequence.has_depth_gt:
        return
    for folder in DEPTH_GT_FOLDERS:
        paths = numbered_images(sequence.path(folder))
        if lacking := (set(sequence.numbers) & sequence.truths.keys()) - paths.keys():
            result.faults.append(f"{sequence.name}: {folder} is incomplete for {spans(lacking)}.")

        def read(path: Path) -> list[str]:
            faults: list[str] = []
            with as_fault(faults):
                read_values(path, sequence.size)
            return faults

        for faults in parallel_map(read, paths.values()):
            result.faults += faults
