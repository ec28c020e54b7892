"""Copying a stream of frames into a recording, a few at a time."""

from collections.abc import Collection, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from viewsphere import limits
from viewsphere.acquisition.recording.store import Recording, Sensor, StoredFrame, frame_checksum
from viewsphere.acquisition.sources.depth_arrays import read_depth_array
from viewsphere.acquisition.sources.protocol import (
    ChoosingSource,
    FrameSource,
    SourceFrame,
    SourceImage,
    SourceInfo,
)
from viewsphere.errors import InputError
from viewsphere.io.heif import HEIF_SUFFIXES
from viewsphere.io.images import ImageFile, Size, encode_image, read_image_bytes, read_rgb, size_of
from viewsphere.parallel import parallel_map
from viewsphere.progress import report

FRAMES_AT_A_TIME = 16
"""Enough to keep the cores busy, and about 160 MB of decoded 1080p colour and depth."""
_SAME_CLOCK = 1.0
"""Seconds. A frame that was taken for a view's moment is much nearer to it than this."""


@dataclass(frozen=True)
class CopiedFrame:
    """What became of one frame of a source."""

    outcome: StoredFrame | str
    """The stored frame, or why it cannot be used."""
    time: float | None
    """Seconds on the source's clock."""
    name: str
    """What the source calls the frame. For a folder it is the colour file's path."""
    index: int
    """Its place among all the source's frames, from 0, counting those that were not chosen."""


def copy_frames(
    source: FrameSource,
    info: SourceInfo,
    recording: Recording,
    name: str,
    sensor: Sensor,
    first: int,
    times: Collection[float] = (),
) -> list[CopiedFrame]:
    """Stores the frames' files under numbers from `first` on. Nothing is written to the journal.

    `times` are those of the views that other sensors have given the recording, in seconds.
    """

    def copy(numbered: tuple[int, SourceFrame]) -> CopiedFrame:
        number, frame = numbered
        index = number - first if frame.index is None else frame.index
        try:
            files = _checked_files(frame, sensor)
        except InputError as error:
            return CopiedFrame(str(error), frame.time, frame.name, index)
        # The originals still exist, so these copies need not be forced to the disk one by one.
        stored = {
            kind: recording.store(name, kind, number, file.path.suffix.lower(), file.data, durable=False)
            for kind, file in files.items()
        }
        checksum = frame_checksum(*(file.data for file in files.values()))
        fields = {**stored, "checksum": checksum, "time": frame.time}
        return CopiedFrame(StoredFrame.model_validate(fields), frame.time, frame.name, index)

    copied: list[CopiedFrame] = []
    is_further_sensor = any(number >= first for number in recording.views(repaired=False))
    with ExitStack() as stack:
        if times and isinstance(source, ChoosingSource):
            frames = source.frames_at(sorted(times))
        else:
            frames = source.frames()
        if isinstance(frames, Generator):
            stack.callback(frames.close)
        numbered = enumerate(frames, first)
        while batch := list(islice(numbered, FRAMES_AT_A_TIME)):
            if batch[-1][0] >= limits.MAX_VIEWS:
                raise InputError(f"{info.name}: a recording takes up to {limits.MAX_VIEWS:,} views.")
            if is_further_sensor:
                _check_can_be_matched(batch[-1][1], batch[-1][0] - first, times, info)
            done = batch[0][1].index or len(copied)
            report("Importing", done, max(info.frame_count or 0, done + len(batch)))
            copied += parallel_map(copy, batch)
    report("Importing", len(copied), len(copied))
    return copied


def _check_can_be_matched(frame: SourceFrame, place: int, times: Collection[float], info: SourceInfo) -> None:
    """Once a further sensor has left frames out, only a shared clock tells which views its frames are of."""
    is_on_their_clock = frame.time is not None and any(abs(frame.time - t) < _SAME_CLOCK for t in times)
    if frame.index not in (None, place) and not is_on_their_clock:
        raise InputError(
            f"{info.name}: the frames that were chosen cannot be matched to the other sensors' views, since"
            " they have no times on one clock. Import every frame of each sensor, or into a new folder."
        )


def _checked_files(frame: SourceFrame, sensor: Sensor) -> dict[str, ImageFile]:
    """The frame's files by kind. Raises InputError if one is missing, cut short or of another size."""
    if frame.rgb is None:
        raise InputError(f"{frame.name}: its colour image is missing.")
    files = {"rgb": _checked_file(frame.rgb, frame.name, sensor.camera.size, depth=False)}
    if sensor.depth_scale is not None:
        if frame.depth is None:
            raise InputError(f"{frame.name}: its depth image is missing.")
        files["depth"] = _checked_file(frame.depth, frame.name, sensor.camera.size, depth=True)
    return files


def _checked_file(image: SourceImage, name: str, size: Size, depth: bool) -> ImageFile:
    if isinstance(image, Path):
        # HEIC is slow to decode, and few tools read it or .npy, so a recording holds their pixels instead.
        if image.suffix.lower() == ".npy":
            name, image = str(image), read_depth_array(image)
        elif image.suffix.lower() in HEIF_SUFFIXES and not depth:
            image = read_rgb(image, size)
        else:
            return ImageFile(image, read_image_bytes(image, size, depth=depth))
    if isinstance(image, ImageFile):
        image.check(size, depth=depth)
        return image
    if size_of(image) != size:
        raise InputError(f"{name}: the image is {image.shape[1]}×{image.shape[0]}, not {size[0]}×{size[1]}.")
    suffix = ".tif" if image.dtype.kind == "f" else ".png"
    return ImageFile(Path(name + suffix), encode_image(image, suffix))
