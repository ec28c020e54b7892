"""Frames with ground truth, in the forms in which segmentation datasets come."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.files import subfolder
from viewsphere.io.point_clouds import CLOUD_SUFFIXES
from viewsphere.segmentation.data.frames import (
    CLOUD_FOLDERS,
    CameraSource,
    CompanionFiles,
    Split,
    TabletopFrame,
    cloud_frame,
    files_by_stem,
)
from viewsphere.segmentation.data.labels import (
    LABEL_SUFFIXES,
    Convention,
    as_truth,
    find_convention,
    read_labels,
)

_LABEL_FOLDERS = ("label", "labels")
_FRAMES_FOR_CONVENTION = 12
"""So many label images, spread over the set, are read to tell its convention."""


@dataclass(frozen=True, eq=False)
class LabelledSet:
    frames: list[TabletopFrame]
    convention: Convention

    def of_split(self, split: Split) -> list[TabletopFrame]:
        return [frame for frame in self.frames if frame.split == split]


def label_folder(root: Path) -> Path | None:
    return subfolder(root, _LABEL_FOLDERS)


def open_labelled_set(
    path: Path | str, camera: CameraSource | None = None, convention: Convention | None = None
) -> LabelledSet:
    """Opens an exported set, a folder with label/ in it, or label images or labelled clouds.

    Without a `convention`, it is inferred from the labels.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    if path.is_file():
        folder, files = path.parent, {path.stem: path}
    else:
        folder = label_folder(path) or subfolder(path, CLOUD_FOLDERS) or path
        files = _label_files(folder)
    # Depth beside the labels tells which pixels to ignore, so a set and its label/ folder score alike.
    root = folder.absolute().parent
    companions = CompanionFiles(root, camera) if folder.absolute().name.lower() in _LABEL_FOLDERS else None
    sources = companions.frame_files(root) if companions else {}
    entries = (
        {entry.name: entry for entry in companions.index.frames} if companions and companions.index else {}
    )
    convention = convention or ("plain" if entries else _convention_of(list(files.values()), path))
    frames = []
    for name, file in files.items():
        if file.suffix.lower() in CLOUD_SUFFIXES:
            frame = cloud_frame(file)
        else:
            frame = (
                companions.frame(sources[name])
                if companions and name in sources
                else TabletopFrame(name, file)
            )
        split, group = (
            (entries[name].split, entries[name].group) if name in entries else (_split_by_name(name), None)
        )
        frames.append(replace(frame, labels=partial(_read_truth, file, convention), split=split, group=group))
    return LabelledSet(frames, convention)


def attach_labels(
    frames: Sequence[TabletopFrame], folder: Path, convention: Convention | None = None
) -> list[TabletopFrame]:
    """Gives each frame the label file of its name. 7.png serves frame 0007 too."""
    files = _label_files(folder)
    convention = convention or _convention_of(list(files.values()), folder)
    unpadded = {name.lstrip("0"): file for name, file in files.items()}

    def labels(name: str) -> Array:
        if not (file := files.get(name) or unpadded.get(name.lstrip("0"))):
            raise InputError(f"{folder} has no labels for frame {name}.")
        return _read_truth(file, convention)

    return [replace(frame, labels=partial(labels, frame.name)) for frame in frames]


def _label_files(folder: Path) -> dict[str, Path]:
    files = files_by_stem(folder, LABEL_SUFFIXES) or files_by_stem(folder, CLOUD_SUFFIXES)
    if not files:
        raise InputError(
            f"{folder} holds no label images (PNG, TIFF), no label/ folder and no labelled clouds."
        )
    return files


def _convention_of(files: list[Path], source: Path) -> Convention:
    def some_labels() -> Iterator[Array]:
        for file in files[:: -(-len(files) // _FRAMES_FOR_CONVENTION)]:
            with suppress(InputError):  # reported when the frame is used
                yield read_labels(file)

    return find_convention(some_labels(), source)


def _read_truth(path: Path, convention: Convention) -> Array:
    return as_truth(read_labels(path), convention)


def _split_by_name(name: str) -> Split | None:
    """OSD names its frames learn0 and test0."""
    if name.lower().startswith(("learn", "train")):
        return "train"
    return "test" if name.lower().startswith("test") else None
