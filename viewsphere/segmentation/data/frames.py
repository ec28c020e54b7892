"""Single RGB-D frames on disk: clouds, or depth images with a camera."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import Field, StringConstraints

from viewsphere.arrays import Array
from viewsphere.errors import FitError, InputError, ViewsphereError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import list_files, subfolder
from viewsphere.io.images import IMAGE_SUFFIXES, Size, read_raw_depth, read_rgb, size_of
from viewsphere.io.point_clouds import CLOUD_SUFFIXES, Cloud, read_cloud
from viewsphere.parallel import parallel_map
from viewsphere.segmentation.data.labels import IGNORED

INDEX_FILE = "tabletop.json"
Split = Literal["train", "test"]
CameraSource = Callable[[Size], tuple[CameraModel, float]]
"""From a depth image's size to its camera and its millimetres per unit."""
_Result = TypeVar("_Result")
_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm")
_COLOUR_FOLDERS = ("rgb", "color", "colour")
CLOUD_FOLDERS = ("cloud_filtered", "pcd")


class IndexEntry(Schema):
    """One frame of an exported set, with the number of objects that it shows."""

    name: Annotated[str, StringConstraints(pattern=r"^[^/\\\x00]+$")]
    objects: int = Field(ge=0)
    group: str
    split: Split


class Index(Schema):
    """tabletop.json, which describes an exported set."""

    format_version: Literal[1] = 1
    camera: CameraModel | None
    depth_scale: float = Field(gt=0)
    seed: int
    frames: tuple[IndexEntry, ...]


@dataclass(frozen=True, eq=False)
class TabletopFrame:
    """One RGB-D frame of a table-top scene. Pixels are read when asked for, and are not kept."""

    name: str
    source: Path
    """The path that a message about the frame names."""
    read: Callable[[bool], Cloud] | None = None
    """Reads the cloud. Its argument says whether colour is wanted."""
    labels: Callable[[], Array] | None = None
    """Gives 0 for the background, `IGNORED`, and one positive value for each object."""
    has_depth: Callable[[], Array] | None = None
    colour: Callable[[], Array] | None = None
    split: Split | None = None
    group: str | None = None

    def cloud(self, colour: bool = True) -> Cloud:
        if self.read is None:
            raise InputError(
                f"{self.source}: the frame has no cloud, nor a depth image with a --camera file."
            )
        return self.read(colour)

    def truth(self, has_depth: Array | None = None) -> Array:
        """The labels, with pixels that are known to have no depth ignored: no segmenter can reach them."""
        if self.labels is None:
            raise InputError(f"{self.source}: the frame has no labels.")
        labels = self.labels()
        has_depth = self.has_depth() if has_depth is None and self.has_depth else has_depth
        if has_depth is None:
            return labels
        if labels.shape != has_depth.shape:
            stated = "{}×{}, but the depth is {}×{}".format(*size_of(labels), *size_of(has_depth))
            raise InputError(f"{self.source}: the labels are {stated}. Save them at the same size.")
        return np.where(has_depth, labels, IGNORED)


def for_each_frame(
    function: Callable[[TabletopFrame], _Result],
    frames: Sequence[TabletopFrame],
    problems: list[str],
    description: str,
) -> Iterator[tuple[str, _Result]]:
    """Each frame's name and result, on all cores. One that cannot be used adds a message to `problems`."""

    def attempt(frame: TabletopFrame) -> _Result | ViewsphereError:
        try:
            return function(frame)
        except FitError as error:
            return FitError(f"{frame.source}: {error}")
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds the pixels

    for result, frame in zip(parallel_map(attempt, frames, description), frames, strict=True):
        if isinstance(result, ViewsphereError):
            problems.append(str(result))
        else:
            yield frame.name, result


def files_by_stem(folder: Path | None, suffixes: Collection[str]) -> dict[str, Path]:
    return by_stem(list_files(folder, suffixes) if folder else [])


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(
                f"{found[path.stem]} and {path} are both frame '{path.stem}'. Use one at a time."
            )
    return found


def read_index(root: Path) -> Index | None:
    file = root / INDEX_FILE
    return validate(Index, read_json(file), file) if file.is_file() else None


class CompanionFiles:
    """What lies beside a folder of depth images or labels: colour images, and an exported set's index."""

    def __init__(self, root: Path, camera: CameraSource | None, rgb: Path | None = None) -> None:
        self.colours = files_by_stem(rgb or subfolder(root, _COLOUR_FOLDERS), IMAGE_SUFFIXES)
        self.index = index = read_index(root)
        self.camera = camera
        if camera is None and index and (stated := index.camera):
            self.camera = lambda size: (stated, index.depth_scale)

    def frame(self, path: Path) -> TabletopFrame:
        if path.suffix.lower() in CLOUD_SUFFIXES:
            frame = cloud_frame(path)
        else:
            read = partial(self._read_depth, path, self.camera) if self.camera else None
            frame = TabletopFrame(path.stem, path, read, has_depth=lambda: read_raw_depth(path) > 0)
        return replace(
            frame, colour=partial(read_rgb, self.colours[path.stem]) if path.stem in self.colours else None
        )

    def _read_depth(self, path: Path, source: CameraSource, colour: bool) -> Cloud:
        depth = read_raw_depth(path)
        camera, mm_per_unit = source(size_of(depth))
        if camera.size != size_of(depth):
            sizes = "{}×{}, but the camera's are {}×{}".format(*size_of(depth), *camera.size)
            raise InputError(f"{path}: the image is {sizes}.")
        rgb = read_rgb(self.colours[path.stem], camera.size) if colour and path.stem in self.colours else None
        return Cloud.from_depth(depth * np.float32(mm_per_unit), camera, rgb)

    def frame_files(self, root: Path) -> dict[str, Path]:
        """Finds a set's files by frame name. Depth images are quicker than clouds, but need a camera."""
        depths = files_by_stem(subfolder(root, ["depth"]), _DEPTH_SUFFIXES)
        clouds = files_by_stem(subfolder(root, CLOUD_FOLDERS), CLOUD_SUFFIXES)
        return clouds | depths if self.camera else depths | clouds


def find_frames(
    inputs: Sequence[Path], camera: CameraSource | None = None, rgb: Path | None = None
) -> list[TabletopFrame]:
    """Finds the frames in clouds, depth images, folders of either, and exported sets.

    The colour image of depth/NAME.png is rgb/NAME with any suffix. Raises InputError if an input holds no
    frame, or a depth image has no camera.
    """
    companions: dict[Path, CompanionFiles] = {}

    def beside(root: Path) -> CompanionFiles:
        return (
            companions[root]
            if root in companions
            else companions.setdefault(root, CompanionFiles(root, camera, rgb))
        )

    paths: list[Path] = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder.")
        found = [path] if path.is_file() else list(beside(path).frame_files(path).values())
        found = found or list_files(path, CLOUD_SUFFIXES) or list_files(path, _DEPTH_SUFFIXES)
        if not found:
            raise InputError(f"{path} holds no point clouds (.pcd, .ply) and no depth images.")
        paths += found
    frames = [beside(path.absolute().parent.parent).frame(path) for path in by_stem(paths).values()]
    if lacking := next((frame for frame in frames if frame.read is None), None):
        raise InputError(f"{lacking.source} is not a point cloud. A depth image needs --camera FILE.")
    return frames


def cloud_frame(path: Path) -> TabletopFrame:
    return TabletopFrame(
        path.stem, path, lambda _: read_cloud(path), has_depth=lambda: read_cloud(path).depth > 0
    )
