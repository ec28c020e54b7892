"""What `import` needs of a source of frames, such as a folder of images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import ImageFile, Size

SourceImage = Path | ImageFile | Array
"""An image file, the bytes of one, or pixels.

A file is stored as it is, under the suffix of its path, but for HEIC and .npy. Pixels are stored without
loss: colour is uint8 RGB or grey, and depth is uint16 or float32.
"""

DEFAULT_VIEWS = 100
"""A video or a bag gives up to so many frames: one for every few degrees of a walk round a scene."""


@dataclass(frozen=True)
class SourceOptions:
    """Which of a source's frames and streams to take. What is left None is chosen by the source."""

    views: int | None = None
    """The most frames to keep. By default a folder keeps all, and a video or a bag up to 100."""
    rgb_topic: str | None = None
    """A bag's topic of colour images."""
    depth_topic: str | None = None
    """A bag's topic of depth images, or "none" to leave depth out."""
    info_topic: str | None = None
    """A bag's `CameraInfo` topic for the colour images, or "none" to leave it out."""
    depth_scale: float | None = None
    """Millimetres per depth unit, where the user knows better than a bag whose depth has to be registered."""

    def __post_init__(self) -> None:
        if self.views is not None and not 1 <= self.views <= limits.MAX_VIEWS:
            raise InputError(f"--views {self.views}: a recording takes 1 to {limits.MAX_VIEWS:,} views.")

    def refuse_topics(self, path: Path) -> None:
        """Raises InputError if a topic is named, for a source that has none."""
        if (self.rgb_topic, self.depth_topic, self.info_topic) != (None, None, None):
            raise InputError(f"{path} is not a bag. Leave out --rgb-topic, --depth-topic and --info-topic.")


@dataclass(frozen=True)
class SourceInfo:
    """What a source knows before its frames are read."""

    name: str
    """What messages call the source, usually its path."""
    size: Size
    """The width and height of the images, in pixels."""
    has_depth: bool
    """Whether frames should have depth. One that lacks it then leaves a gap."""
    camera: CameraModel | None = None
    """The colour camera, if the source states it. A camera file overrides it."""
    depth_scale: float | None = None
    """Millimetres per depth unit, if the source states them. Only `--depth-scale` overrides them."""
    frame_count: int | None = None
    """How many frames the source has, with those that it leaves out, if that is known."""
    notices: list[str] = field(default_factory=list)
    """Sentences that the user should read. The source may add to them until its last frame is read."""


@dataclass(frozen=True, eq=False)
class SourceFrame:
    """The images of one moment. An image that was lost is None, and the frame then leaves a gap."""

    name: str
    """What messages call the frame, such as its file or its index."""
    rgb: SourceImage | None
    depth: SourceImage | None = None
    time: float | None = None
    """Seconds on the source's clock, not negative. Several sensors' frames are matched by it."""
    index: int | None = None
    """Its place among all the source's frames, from 0. It is None if the source leaves no frame out."""


class FrameSource(Protocol):
    """Frames that arrive one after another, with colour and depth already paired."""

    def info(self) -> SourceInfo:
        """Describes the source. Raises InputError if it cannot be read."""

    def frames(self) -> Iterator[SourceFrame]:
        """Yields the frames in the order taken. Raises InputError if the rest cannot be read.

        It is called once, and only a few frames are held at a time. A frame's arrays must not be reused for
        the next. A generator is closed when the import ends, so it can keep its file open in a `with` block.
        """


@runtime_checkable
class ChoosingSource(FrameSource, Protocol):
    """A source whose `frames` are a choice among many, so that a further sensor must follow the first."""

    def frames_at(self, times: Sequence[float]) -> Iterator[SourceFrame]:
        """Yields the frames of these moments, in place of `frames`. The times ascend, and are in seconds."""


class FileSource(FrameSource, Protocol):
    """A source that `import` can open by its path, once `registry.SOURCES` lists it."""

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        """Returns the source at this path, or None if the path is not of this kind."""
