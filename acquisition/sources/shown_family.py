"""Which marker family the frames of an import show, where nothing names it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredFrame
from viewsphere.arrays import Array
from viewsphere.calibration.markers.guessing import guess_family
from viewsphere.dataset.depth_survey import evenly_spaced
from viewsphere.errors import InputError

_FRAMES_TRIED = (3, 16)
"""A few frames usually tell. If they do not, the markers may be in view only for a part of the time."""


def shown_family(recording: Recording, sensor: str, frames: Sequence[StoredFrame]) -> str | None:
    """The family of the markers in a spread of these frames, or None if they show none."""

    def images(count: int) -> Iterator[Array]:
        for index in evenly_spaced(list(range(len(frames))), count):
            with suppress(InputError):  # a damaged frame is reported when it is posed
                yield LoadedFrame(recording, sensor, frames[index]).rgb()

    for count in _FRAMES_TRIED:
        if (family := guess_family(images(count))) or count >= len(frames):
            break
    return family
