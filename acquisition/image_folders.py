"""A user's folder of colour and depth images: which files are the views, and which go together."""

import re
from collections import Counter
from pathlib import Path

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.files import list_files, natural_key, subfolder
from viewsphere.images import IMAGE_SUFFIXES, Size, image_size

_COLOUR_FOLDERS = ("rgb", "color", "colour")
_UNREADABLE_SUFFIXES = (
    ".npy",
    ".npz",
    ".exr",
    ".raw",
    ".bin",
    ".pfm",
    ".heic",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
)


def paired_files(folder: Path) -> tuple[list[tuple[Path, Path | None]], bool]:
    """Each view's colour and depth file, and whether there is depth at all."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder.")
    if (colour_folder := subfolder(folder, _COLOUR_FOLDERS)) is None:
        raise InputError(f"{folder / 'rgb'}: no such folder. Put the colour images there.")
    depth_folder = subfolder(folder, ["depth"])
    colours, depths = _images(colour_folder), _images(depth_folder) if depth_folder else []
    if not 0 < len(colours) <= limits.MAX_VIEWS:
        raise InputError(
            f"{colour_folder}: {len(colours)} images; a recording takes 1 to {limits.MAX_VIEWS:,}."
        )
    if not depths:
        return [(path, None) for path in colours], False
    # They go together by name, or by the numbers in their names, or else by order.
    for key in (_name, _numbers):
        colour_of, depth_of = {key(path): path for path in colours}, {key(path): path for path in depths}
        distinct = len(colour_of) == len(colours) and len(depth_of) == len(depths)
        if distinct and 2 * len(colour_of.keys() & depth_of.keys()) >= min(len(colours), len(depths)):
            # A depth image whose colour is missing keeps its place, so that later views keep their numbers.
            lost = [colour_folder / path.name for name, path in depth_of.items() if name not in colour_of]
            ordered = sorted(colours + lost, key=_numbers if lost and key is _numbers else natural_key)
            return [(path, depth_of.get(key(path))) for path in ordered], True
    if len(colours) != len(depths):
        raise InputError(
            f"{folder}: {len(colours)} colour and {len(depths)} depth images, and their names do not tell"
            " which go together. Give each pair the same name."
        )
    return list(zip(colours, depths, strict=True)), True


def _name(path: Path) -> tuple[str | int, ...]:
    return (path.stem.casefold(),)


def _numbers(path: Path) -> tuple[str | int, ...]:
    return tuple(map(int, re.findall("[0-9]+", path.stem)))


def _images(folder: Path) -> list[Path]:
    images, first_of = list_files(folder, IMAGE_SUFFIXES), dict[str, Path]()
    if not images and (others := list_files(folder, _UNREADABLE_SUFFIXES)):
        raise InputError(f"{others[0]}: this kind of file cannot be read. Save the images as PNG or TIFF.")
    for path in images:
        if first_of.setdefault(path.stem, path) != path:
            raise InputError(f"{first_of[path.stem]} and {path.name} are one view's images. Remove one.")
    return images


def commonest_size(paths: list[Path]) -> Size:
    sizes, problems = Counter[Size](), []
    for path in paths:
        try:
            sizes[image_size(path)] += 1
        except InputError as error:
            problems.append(error)
    if not sizes:
        raise problems[0]
    return sizes.most_common(1)[0][0]
