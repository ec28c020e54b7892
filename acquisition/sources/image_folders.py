"""A user's folder of colour and depth images: which files are the views, and which go together."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from viewsphere import limits
from viewsphere.acquisition.sources.choosing import choose_frames
from viewsphere.acquisition.sources.depth_arrays import is_in_metres, read_depth_array
from viewsphere.acquisition.sources.frame_names import read_stamps
from viewsphere.acquisition.sources.frame_pairs import Pair, in_order_taken, nearest_in_time, pair_frames
from viewsphere.acquisition.sources.protocol import SourceFrame, SourceInfo, SourceOptions
from viewsphere.acquisition.sources.registry import (
    BAG_SUFFIXES,
    COLOUR_FOLDERS,
    VIDEO_SUFFIXES,
    is_bag_folder,
)
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.files import list_files, subfolder
from viewsphere.io.images import IMAGE_SUFFIXES, Size, image_size, read_grey, read_raw_depth

_DEPTH_SUFFIXES = (*IMAGE_SUFFIXES, ".npy")
_UNREADABLE_SUFFIXES = (".npy", ".npz", ".exr", ".raw", ".bin", ".pfm", ".dng", ".cr2", ".cr3", ".nef")
_DEPTH_WORD = re.compile(r"(?<![a-z])depth(?![a-z])", re.IGNORECASE)
_SAMPLES = 9
"""The images' size is the commonest among this many, so that a few stray files do not decide it."""


class ImageFolder:
    """The source for a folder of pictures, or for one that holds `rgb/` and perhaps `depth/`."""

    def __init__(self, folder: Path, views: int | None = None) -> None:
        pairs, has_depth = paired_files(folder)
        colours, depths = ([path for path in own if path] for own in zip(*pairs, strict=True))
        stamps = read_stamps([colour.stem for colour in colours])
        times = dict(zip(colours, stamps.seconds(), strict=True)) if stamps and stamps.are_times else {}
        self._frames = [
            SourceFrame(str(colour or depth), colour, depth, times.get(colour) if colour else None)
            for colour, depth in pairs
        ]
        self._complete = {
            i: colour for i, (colour, depth) in enumerate(pairs) if colour and (depth or not has_depth)
        }
        self._views = views if views and views < len(self._complete) else None
        size, depth_scale = _commonest_size(colours[:_SAMPLES]), _depth_scale(depths[:_SAMPLES])
        self._info = SourceInfo(str(folder), size, has_depth, None, depth_scale, len(pairs))

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        if not path.is_dir() or is_bag_folder(path):
            return None
        options.refuse_topics(path)
        return cls(path, options.views)

    def info(self) -> SourceInfo:
        return self._info

    def frames(self) -> Iterator[SourceFrame]:
        if self._views is None:
            yield from self._frames
        else:
            chosen = choose_frames(
                self._pictures(), len(self._complete), self._views, self._info.notices, int
            )
            yield from (replace(self._frames[index], index=index) for index in chosen)

    def frames_at(self, times: Sequence[float]) -> Iterator[SourceFrame]:
        timed = {index: frame.time for index, frame in enumerate(self._frames) if frame.time is not None}
        indices, wanted = list(timed), nearest_in_time(times, list(timed.values())).values()
        if self._views is None or not wanted:
            yield from self.frames()
        else:
            yield from (replace(self._frames[indices[place]], index=indices[place]) for place in wanted)

    def _pictures(self) -> Iterator[tuple[Array, int]]:
        for index, path in self._complete.items():
            try:
                yield read_grey(path, self._info.size), index
            except InputError as error:
                self._info.notices.append(f"{error} It is left out.")


def paired_files(folder: Path) -> tuple[list[Pair], bool]:
    """Each view's colour and depth file in the order taken, and whether there is depth at all."""
    colour_folder, depth_folder = subfolder(folder, COLOUR_FOLDERS) or folder, subfolder(folder, ["depth"])
    colours = list_files(colour_folder, IMAGE_SUFFIXES)
    depths = list_files(depth_folder or colour_folder, _DEPTH_SUFFIXES)
    if not depth_folder:
        depths = [path for path in depths if _DEPTH_WORD.search(path.stem)]
        colours = [path for path in colours if not _DEPTH_WORD.search(path.stem)]
    _check_files(colours, colour_folder)
    if depth_folder or depths:
        _check_files(depths, depth_folder or colour_folder)
    if not colours and (streams := list_files(folder, (*VIDEO_SUFFIXES, *BAG_SUFFIXES))):
        raise InputError(f"{folder} holds no pictures. To import a video or a bag, name it: {streams[0]}")
    if not colours and colour_folder == folder:
        raise InputError(f"{folder / 'rgb'}: no such folder, and {folder} itself holds no pictures.")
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


def _check_files(images: list[Path], folder: Path) -> None:
    if not images and (others := list_files(folder, _UNREADABLE_SUFFIXES)):
        raise InputError(f"{others[0]}: this kind of file cannot be read. Save the images as PNG or TIFF.")
    first_of = dict[str, Path]()
    for path in images:
        if first_of.setdefault(path.stem, path) != path:
            raise InputError(f"{first_of[path.stem]} and {path.name} are one view's images. Remove one.")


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


def _depth_scale(paths: list[Path]) -> float | None:
    """Millimetres per unit if the depth is in metres. For any other unit the camera file knows better."""
    for path in paths:
        with suppress(InputError):
            if path.suffix.lower() == ".png":  # holds no floats, and is slow to start decoding
                return None
            depth = read_depth_array(path) if path.suffix.lower() == ".npy" else read_raw_depth(path)
            if (in_metres := is_in_metres(depth)) is not None:
                return 1000.0 if in_metres else None
    return None
