"""What `import` needs of a source of frames, such as a folder of images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.images import ImageFile, Size

SourceImage = Path | ImageFile | Array
"""An image file, the bytes of one, or pixels.

A file is stored as it is, under the suffix of its path. Pixels are stored without loss: colour is uint8 RGB,
and depth is uint16 or float32.
"""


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
    """About how many frames there are, if that is known. It is only for reporting progress."""


@dataclass(frozen=True, eq=False)
class SourceFrame:
    """The images of one moment. An image that was lost is None, and the frame then leaves a gap."""

    name: str
    """What messages call the frame, such as its file or its index."""
    rgb: SourceImage | None
    depth: SourceImage | None = None
    time: float | None = None
    """Seconds on the source's clock, not negative. Several sensors' frames are matched by it."""


class FrameSource(Protocol):
    """Frames that arrive one after another, with colour and depth already paired."""

    def info(self) -> SourceInfo:
        """Describes the source. Raises InputError if it cannot be read."""

    def frames(self) -> Iterator[SourceFrame]:
        """Yields the frames in the order taken. Raises InputError if the rest cannot be read.

        It is called once, and only a few frames are held at a time. A frame's arrays must not be reused for
        the next. A generator is closed when the import ends, so it can keep its file open in a `with` block.
        """


class FileSource(FrameSource, Protocol):
    """A source that `import` can open by its path, once `registry.SOURCES` lists it."""

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Returns the source at this path, or None if the path is not of this kind."""
