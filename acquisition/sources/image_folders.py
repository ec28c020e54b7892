"""A user's folder of colour and depth images: which files are the views, and which go together."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from viewsphere import limits
from viewsphere.acquisition.sources.frame_names import read_stamps
from viewsphere.acquisition.sources.frame_pairs import Pair, in_order_taken, pair_frames
from viewsphere.acquisition.sources.protocol import SourceFrame, SourceInfo, SourceOptions
from viewsphere.errors import InputError
from viewsphere.io.files import list_files, subfolder
from viewsphere.io.images import IMAGE_SUFFIXES, Size, image_size

_COLOUR_FOLDERS = ("rgb", "color", "colour")
_UNREADABLE_SUFFIXES = (
    *(".npy", ".npz", ".exr", ".raw", ".bin", ".pfm"),
    *(".heic", ".dng", ".cr2", ".cr3", ".nef"),
)
_SIZE_SAMPLES = 9
"""The images' size is the commonest among this many, so that a few stray files do not decide it."""


class ImageFolder:
    """The `FileSource` for a folder that holds `rgb/` and, if there is depth, `depth/`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pairs, self._has_depth = paired_files(folder)
        self._colours = [colour for colour, _ in self._pairs if colour]

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        return cls(path) if path.is_dir() else None

    def info(self) -> SourceInfo:
        size = _commonest_size(self._colours[:_SIZE_SAMPLES])
        return SourceInfo(str(self._folder), size, self._has_depth, frame_count=len(self._pairs))

    def frames(self) -> Iterator[SourceFrame]:
        stamps = read_stamps([colour.stem for colour in self._colours])
        times = dict(zip(self._colours, stamps.seconds(), strict=True)) if stamps and stamps.are_times else {}
        for colour, depth in self._pairs:
            yield SourceFrame(str(colour or depth), colour, depth, times.get(colour) if colour else None)


def paired_files(folder: Path) -> tuple[list[Pair], bool]:
    """Each view's colour and depth file in the order taken, and whether there is depth at all."""
    if (colour_folder := subfolder(folder, _COLOUR_FOLDERS)) is None:
        raise InputError(f"{folder / 'rgb'}: no such folder. Put the colour images there.")
    depth_folder = subfolder(folder, ["depth"])
    colours, depths = _images(colour_folder), _images(depth_folder) if depth_folder else []
    if not 0 < len(colours) <= limits.MAX_VIEWS:
        raise InputError(
            f"{colour_folder}: {len(colours)} images; a recording takes 1 to {limits.MAX_VIEWS:,}."
        )
    if not depths:
        return [(path, None) for path in in_order_taken(colours)], False
    pairs = pair_frames(colours, depths)
    if len(pairs) > limits.MAX_VIEWS:
        raise InputError(f"{folder}: {len(pairs)} views; a recording takes up to {limits.MAX_VIEWS:,}.")
    return pairs, True


def _images(folder: Path) -> list[Path]:
    images, first_of = list_files(folder, IMAGE_SUFFIXES), dict[str, Path]()
    if not images and (others := list_files(folder, _UNREADABLE_SUFFIXES)):
        raise InputError(f"{others[0]}: this kind of file cannot be read. Save the images as PNG or TIFF.")
    for path in images:
        if first_of.setdefault(path.stem, path) != path:
            raise InputError(f"{first_of[path.stem]} and {path.name} are one view's images. Remove one.")
    return images


def _commonest_size(paths: list[Path]) -> Size:
    sizes, problems = Counter[Size](), []
    for path in paths:
        try:
            sizes[image_size(path)] += 1
        except InputError as error:
            problems.append(error)
    if not sizes:
        raise problems[0]
    return sizes.most_common(1)[0][0]
