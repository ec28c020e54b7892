"""A file with a stream of colour images and one of depth: pairing them by time, and choosing among the pairs.

The file is read three times, so that few images are held: for the times, to choose, and for what was chosen.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from viewsphere.acquisition.sources.choosing import choose_frames
from viewsphere.acquisition.sources.frame_pairs import depth_is_faster, nearest_in_time
from viewsphere.acquisition.sources.protocol import SourceFrame, SourceInfo
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile, to_grey

_Moment = tuple[int | None, int | None]
"""The indices of a colour image and a depth image, with None for one that is missing."""
_LEAST_FORWARD_STEPS = 0.9
"""The share of a working clock's stamps that are later than the one before. A few may be repeated."""
_LONGEST_STEP_BACK = 1.0
"""Seconds. Images may arrive a little out of order, but a longer step back means that the clock was reset."""
_NOTABLE_DELAY = 0.02
"""Seconds between colour and depth, in which a hand-held camera moves by about two millimetres."""


@dataclass(frozen=True)
class StreamImage:
    """One image of either stream, not yet decoded."""

    is_depth: bool
    taken: float
    """Seconds on the camera's clock."""
    recorded: float
    """Seconds on the recorder's clock, which is later by a delay that varies."""
    load: Callable[[], ImageFile | Array]
    """Gives the image, with depth registered to colour. Raises InputError if it is damaged."""


@dataclass(frozen=True)
class _Timetable:
    colour: list[float]
    depth: list[float]
    partners: dict[int, int | None]
    """For each colour image that can be used, its depth image if the source has depth."""


class PairedStreams(ABC):
    """The base of a `ChoosingSource` that reads such a file."""

    def __init__(self, info: SourceInfo, views: int) -> None:
        self._info, self._views = info, views

    @abstractmethod
    def _images(self, with_depth: bool) -> Generator[StreamImage, None, None]:
        """Yields the images in the order recorded. Raises InputError if the rest cannot be read."""

    def info(self) -> SourceInfo:
        return self._info

    def frames(self) -> Iterator[SourceFrame]:
        partners, damaged = self._timetable.partners, list[str]()
        with closing(self._pictures(partners, damaged)) as pictures:
            chosen = choose_frames(pictures, len(partners), self._views, self._info.notices, int)
        if damaged and not chosen:
            raise InputError(damaged[0])
        if len(chosen) + len(damaged) == len(partners) and len(moments := self._all_moments()) <= self._views:
            # Nothing is left out by choice, so lost frames leave gaps as they do in a folder.
            yield from self._frames_of(moments)
            return
        if damaged:
            self._info.notices.append(f"{len(damaged)} colour images are left out. {damaged[0]}")
        if lone := len(self._timetable.colour) - len(partners):
            self._info.notices.append(
                f"{lone} colour images have no depth of their moment, and are left out."
            )
        yield from self._frames_of([(index, partners[index]) for index in chosen])

    def frames_at(self, times: Sequence[float]) -> Iterator[SourceFrame]:
        wanted = sorted(nearest_in_time(times, self._timetable.colour).values())
        moments: list[_Moment] = [(index, self._timetable.partners.get(index)) for index in wanted]
        yield from self._frames_of(moments) if moments else self.frames()

    @cached_property
    def _timetable(self) -> _Timetable:
        taken, recorded = (list[float](), list[float]()), (list[float](), list[float]())
        for image in self._images(self._info.has_depth):
            taken[image.is_depth].append(image.taken)
            recorded[image.is_depth].append(image.recorded)
        colour, depth = clock = taken if all(map(_runs_forward, taken)) else recorded
        if not self._info.has_depth:
            return _Timetable(colour, depth, dict.fromkeys(range(len(colour))))
        partners = nearest_in_time(colour, depth)
        if not partners or clock is recorded:
            partners, clock = nearest_in_time(*recorded), recorded
            self._info.notices.append(
                "colour and depth are paired by when they were recorded, since their own time stamps do not"
                " tell. Views in which anything moves may have the depth of another moment."
            )
        if not partners:
            raise InputError(f"{self._info.name}: no depth image is of the same moment as a colour image.")
        delay = np.median([abs(clock[0][i] - clock[1][j]) for i, j in partners.items()])
        if delay > _NOTABLE_DELAY:
            self._info.notices.append(f"colour and depth were taken about {1000 * delay:.0f} ms apart.")
        # Separate clocks are brought together, so that all images can be put in one order.
        offset = np.median([colour[i] - depth[j] for i, j in partners.items()])
        return _Timetable(colour, [time + offset for time in depth], dict(partners))

    def _all_moments(self) -> list[_Moment]:
        """Each colour image, and each place where only the depth image shows that one was lost."""
        colour, depth, partners = self._timetable.colour, self._timetable.depth, self._timetable.partners
        timed: list[tuple[float, _Moment]] = [(time, (i, partners.get(i))) for i, time in enumerate(colour)]
        if not depth_is_faster(np.sort(colour), np.sort(depth)):
            timed += [(depth[j], (None, j)) for j in set(range(len(depth))) - set(partners.values())]
        return [moment for _, moment in sorted(timed, key=lambda each: each[0])]

    def _pictures(
        self, wanted: Collection[int], damaged: list[str]
    ) -> Generator[tuple[Array, int], None, None]:
        with closing(self._images(with_depth=False)) as images:
            for index, image in enumerate(images):
                if index not in wanted:
                    continue
                try:
                    loaded = image.load()
                    grey = loaded.grey(self._info.size) if isinstance(loaded, ImageFile) else to_grey(loaded)
                except InputError as error:
                    damaged.append(str(error))
                else:
                    yield grey, index

    def _frames_of(self, moments: list[_Moment]) -> Iterator[SourceFrame]:
        waiting, counters = deque(moments), (count(), count())
        wanted = {(kind, index) for moment in moments for kind, index in enumerate(moment)}
        arrived: dict[tuple[int, int | None], StreamImage] = {}
        with closing(self._images(self._info.has_depth)) as images:
            for image in images:
                if (key := (int(image.is_depth), next(counters[image.is_depth]))) in wanted:
                    arrived[key] = image
                while waiting and all(own[1] is None or own in arrived for own in enumerate(waiting[0])):
                    colour, depth = moment = waiting.popleft()
                    rgb, distances = (self._loaded(arrived.pop(own, None)) for own in enumerate(moment))
                    if colour is None:
                        yield SourceFrame(f"{self._info.name}, depth frame {depth}", None, distances)
                    else:
                        name, time = f"{self._info.name}, frame {colour}", self._timetable.colour[colour]
                        yield SourceFrame(name, rgb, distances, time, colour)
                if not waiting:
                    return

    def _loaded(self, image: StreamImage | None) -> ImageFile | Array | None:
        try:
            return image.load() if image else None
        except InputError as error:
            if str(error) not in self._info.notices:
                self._info.notices.append(str(error))
            return None


def _runs_forward(times: list[float]) -> bool:
    """Whether these can be a camera's times. Some drivers leave them 0, or repeat one."""
    steps = np.diff(times)
    if not len(steps):
        return min(times, default=0) >= 0
    is_mostly_forward = np.mean(steps > 0) >= _LEAST_FORWARD_STEPS
    return bool(min(times) >= 0 and is_mostly_forward and steps.min() > -_LONGEST_STEP_BACK)
