"""Finding the datasets that a recording was built into, and whether they have its present ground truth."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from viewsphere.acquisition.export.pose_errors import made_from_frames, made_from_truth
from viewsphere.acquisition.ground_truth.store import Annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.dataset.formats.layout import POSE_ERRORS, sequence_folders
from viewsphere.errors import InputError


class BuiltCopy(NamedTuple):
    dataset: Path
    is_current: bool
    """Whether each of the recording's sequences in it has the ground truth as it is now."""
    time: float
    """When it was last built."""


def built_copies(
    recording: Recording, annotations: Annotations | None, datasets: Iterable[Path]
) -> list[BuiltCopy]:
    """Those of the `datasets` that hold the recording's frames, the most recently built first."""
    frames = [frame for view in recording.views().values() for frame in view.frames.values()]
    copies = []
    for dataset in datasets:
        with suppress(InputError, OSError):  # a faulty dataset says so when it is opened
            numbered = (
                f for id, f in sequence_folders(dataset).items() if id.number == recording.manifest.number
            )
            if own := [folder for folder in numbered if made_from_frames(folder, frames)]:
                is_current = all(made_from_truth(folder, annotations) for folder in own)
                copies.append(
                    BuiltCopy(dataset, is_current, max((f / POSE_ERRORS).stat().st_mtime for f in own))
                )
    return sorted(copies, key=lambda copy: -copy.time)
