"""The kinds of source that `import` opens."""

from pathlib import Path
from pkgutil import resolve_name

from viewsphere.acquisition.sources.protocol import FileSource, FrameSource, SourceOptions
from viewsphere.errors import InputError
from viewsphere.io.files import list_files, subfolder
from viewsphere.io.images import IMAGE_SUFFIXES

SOURCES = [
    "viewsphere.acquisition.sources.image_folders:ImageFolder",
    "viewsphere.acquisition.sources.ros.source:RosBag",
    "viewsphere.acquisition.sources.kinect_recordings:KinectRecording",
    "viewsphere.acquisition.sources.videos:VideoFile",
]
"""Each `FileSource`, as `module:class`. They are imported and tried in this order."""

COLOUR_FOLDERS = ("rgb", "color", "colour", "images")
BAG_SUFFIXES = (".bag", ".mcap", ".db3")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg"),
    *(".wmv", ".flv", ".ogv", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)


def open_source(path: Path, options: SourceOptions | None = None) -> FrameSource:
    """Opens the path as the first kind of source that takes it. Raises InputError if none does."""
    for name in SOURCES:
        kind: type[FileSource] = resolve_name(name)
        if (source := kind.open(path, options or SourceOptions())) is not None:
            return source
    if not path.exists():
        raise InputError(f"{path}: no such folder or file.")
    raise InputError(
        f"{path} is not a folder of pictures, a video such as .mp4, or a bag ({', '.join(BAG_SUFFIXES)})."
        + " Give the folder that holds it." * (path.suffix.lower() in (*IMAGE_SUFFIXES, ".yaml"))
    )


def is_bag_folder(path: Path) -> bool:
    """Whether this is the folder of a ROS 2 bag."""
    return (path / "metadata.yaml").is_file() and bool(list_files(path, (*BAG_SUFFIXES, ".zstd")))


def looks_like_source(path: Path) -> bool:
    """Whether the names at this path are those of a source. No file is opened."""
    if not path.is_dir():
        return path.suffix.lower() in (*VIDEO_SUFFIXES, *BAG_SUFFIXES)
    return is_bag_folder(path) or bool(list_files(subfolder(path, COLOUR_FOLDERS) or path, IMAGE_SUFFIXES))
