"""Which pose of a trajectory belongs to each imported frame: by name, by time, by number or by order."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from viewsphere.acquisition.sources.copying import CopiedFrame
from viewsphere.acquisition.sources.frame_names import Stamps, read_stamps
from viewsphere.acquisition.sources.trajectory_files import TrajectoryFile
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import from_vector, invert, to_vector
from viewsphere.io.files import natural_key
from viewsphere.io.images import IMAGE_SUFFIXES

_LONGEST_STEP, _SAME_MOMENT = 0.15, 0.005
"""Seconds. A hand's path is straight enough for the first, and the second covers times that were rounded."""
_LARGEST_COUNT = 1e8
"""A larger whole number is a time."""


class PosePlace(NamedTuple):
    """Where a frame lies in a trajectory: at one pose, or a share of the way to another."""

    before: int
    after: int
    share: float = 0.0

    def matrix(self, matrices: Array) -> Array:
        """The pose there. It is NaN beside one that was lost."""
        start, end = matrices[self.before], matrices[self.after]
        return start @ from_vector(self.share * to_vector(invert(start) @ end)) if self.share else start


def place_frames(
    trajectory: TrajectoryFile, frames: Sequence[CopiedFrame], frame_count: int
) -> list[PosePlace | None]:
    """Each frame's place, or None. `frame_count` includes the source's frames that were not chosen.

    Raises InputError if nothing tells which pose is whose.
    """
    stamps, count = trajectory.stamps, len(trajectory.matrices)
    are_counts = stamps is not None and bool((stamps % 1 == 0).all() and stamps.max() < _LARGEST_COUNT)
    order: Sequence[int] = range(count)
    places: list[PosePlace | None] = []
    if trajectory.names is not None:
        places = _by_name(trajectory, trajectory.names, frames)
        order = sorted(order, key=[natural_key(Path(name)) for name in trajectory.names].__getitem__)
    elif stamps is not None:
        order = np.argsort(stamps, kind="stable").tolist()
        if not are_counts:
            places = _by_time(stamps, order, frames)
        elif count != frame_count:
            places = _by_key(stamps.tolist(), _numbers_of(frames) or [frame.index for frame in frames])
    if any(places):
        return places
    if count != frame_count:
        raise InputError(
            f"{trajectory.path} has {count:,} poses for {frame_count:,} frames, and no names or times in"
            " common with them. Import the pictures that it was made from, or give one pose for each frame."
        )
    return [PosePlace(order[frame.index], order[frame.index]) for frame in frames]


def _stem(name: str) -> str:
    """The name without its folder, in either kind of path, and without an image's or a pose file's suffix."""
    path = PureWindowsPath(name.casefold())
    return path.stem if path.suffix in (*IMAGE_SUFFIXES, ".txt", ".npy", ".json", ".csv") else path.name


def _numbers(stems: Sequence[str]) -> list[float]:
    """The time or the count in each name, or an empty list if they have none."""
    return [float(value) for value in stamps.values] if (stamps := read_stamps(stems)) else []


def _by_key(of_poses: Sequence[object], of_frames: Sequence[object]) -> list[PosePlace | None]:
    index = {key: place for place, key in enumerate(of_poses)}
    return [PosePlace(index[key], index[key]) if key in index else None for key in of_frames]


def _by_name(
    trajectory: TrajectoryFile, names: Sequence[str], frames: Sequence[CopiedFrame]
) -> list[PosePlace | None]:
    """By the same name, or else by the same number in it, as in frame-7.color.png and frame-7.pose.txt."""
    stems, of_frames = [_stem(name) for name in names], [_stem(frame.name) for frame in frames]
    if repeated := [stem for stem, times in Counter(stems).items() if times > 1]:
        raise InputError(f"{trajectory.path} has several poses for {repeated[0][:80]!r}. Keep one camera's.")
    if any(places := _by_key(stems, of_frames)):
        return places
    # Other names may count from another start, so one set of numbers must lie within the other.
    of_poses, numbers = _numbers(stems), _numbers_of(frames)
    is_one_count = set(of_poses) <= set(numbers) or set(numbers) <= set(of_poses)
    return _by_key(of_poses, numbers) if is_one_count else []


def _numbers_of(frames: Sequence[CopiedFrame]) -> list[float]:
    """The numbers in the names of the frames' files. A stream's frames have none."""
    are_files = all(Path(frame.name).suffix.lower() in IMAGE_SUFFIXES for frame in frames)
    return _numbers([_stem(frame.name) for frame in frames]) if are_files else []


def _by_time(stamps: Array, order: Sequence[int], frames: Sequence[CopiedFrame]) -> list[PosePlace | None]:
    times = np.array(Stamps([Fraction(stamps[index]) for index in order], are_times=True).seconds())

    def place(time: float) -> PosePlace | None:
        after = int(np.searchsorted(times, time))
        before, after = max(after - 1, 0), min(after, len(times) - 1)
        if 0 < (step := times[after] - times[before]) <= _LONGEST_STEP:
            return PosePlace(order[before], order[after], float((time - times[before]) / step))
        nearest = min(before, after, key=lambda index: abs(times[index] - time))
        return (
            PosePlace(order[nearest], order[nearest]) if abs(times[nearest] - time) <= _SAME_MOMENT else None
        )

    return [None if frame.time is None else place(frame.time) for frame in frames]
