"""Which frames of two streams were taken together, by their names or times. Either may have lost frames."""

import math
import re
from collections.abc import Hashable, Sequence
from fractions import Fraction
from pathlib import Path

import numpy as np

from viewsphere.acquisition.sources.frame_names import Stamps, integers_in_name, read_stamps, varying_numbers
from viewsphere.arrays import Array
from viewsphere.errors import InputError

Pair = tuple[Path | None, Path | None]
_Partners = dict[int, int]
"""For a colour frame's index, that of its depth frame."""

_MOST_APART = 1 / 3
"""Partners are at most this share of the frame interval apart, so twice as near as the next frame."""
_LEAST_JITTER, _JITTER_IN_MEDIANS = 0.1, 8
"""A pair's delay may be off the usual one by this share of the interval, or so many median deviations."""
_FASTER = 0.75
"""A stream whose interval is under this share of the other's runs at a higher rate."""
_STREAM_WORDS = re.compile(r"(?<![a-z])(rgb|colou?r|depth)(?![a-z])")


def in_order_taken(files: Sequence[Path]) -> list[Path]:
    """Sorts files by the times in their names. Without times they keep their order."""
    stamps = read_stamps([file.stem for file in files]) if files else None
    return [file for _, file in sorted(zip(stamps.values, files, strict=True))] if stamps else list(files)


def pair_frames(colours: Sequence[Path], depths: Sequence[Path]) -> list[Pair]:
    """The views in the order taken, each with its colour and depth file, or None for one that was lost.

    Both lists are in natural order. Raises InputError if the names leave the pairs in doubt.
    """
    colours, depths = in_order_taken(colours), in_order_taken(depths)
    names = [file.stem for file in colours], [file.stem for file in depths]
    of_colour, of_depth = read_stamps(names[0]), read_stamps(names[1])
    both_are_times = of_colour and of_depth and of_colour.are_times and of_depth.are_times
    partners = None if both_are_times else _by_name(*names)
    if partners is None and of_colour and of_depth:
        partners = _by_stamps(of_colour, of_depth)
    has_numbers = any(any(varying_numbers(own)) for own in names)
    if partners is None and len(colours) == len(depths) and not has_numbers:
        partners = dict(enumerate(range(len(depths))))
    if partners is None:
        raise InputError(
            f"{colours[0].parent}: {len(colours)} colour and {len(depths)} depth images, and their names"
            f" do not tell which go together ({colours[0].name}, {depths[0].name}, ...). Give each pair the"
            " same name."
        )
    has_spares = False
    if both_are_times and of_colour and of_depth:
        has_spares = depth_is_faster(*_on_one_scale(of_colour, of_depth))
    return _merged(colours, depths, partners, has_spares)


def _by_name(colours: Sequence[str], depths: Sequence[str]) -> _Partners | None:
    """Equal names, or equal numbers in them, if that pairs at least half of the shorter stream."""
    keys: list[list[Sequence[Hashable]]] = [
        [[_STREAM_WORDS.sub("", name.casefold()) for name in own] for own in (colours, depths)],
        [[integers_in_name(name) for name in own] for own in (colours, depths)],
        [varying_numbers(own) for own in (colours, depths)],
    ]
    for of_colour, of_depth in keys:
        index_of = {key: index for index, key in enumerate(of_depth)}
        if len(set(of_colour)) == len(colours) and len(index_of) == len(depths):
            partners = {index: index_of[key] for index, key in enumerate(of_colour) if key in index_of}
            if 2 * len(partners) >= min(len(colours), len(depths)):
                return partners
    return None


def _by_stamps(of_colour: Stamps, of_depth: Stamps) -> _Partners | None:
    colour, depth = _on_one_scale(of_colour, of_depth)
    if partners := _nearest(colour, depth):
        return partners
    one_clock = of_colour.are_times and of_depth.are_times and colour[0] < depth[-1] and depth[0] < colour[-1]
    return None if one_clock else _by_order(colour, depth)


def match_times(times: Sequence[float], others: Sequence[float]) -> _Partners | None:
    """For the index of each of one sensor's times, that of the other sensor's frame of the same moment.

    Both lists ascend. The sensors may share a clock or not. None means that the times fit neither reading, or
    that they fit both with different results, as when the clocks differ by a whole number of frames.
    """
    own, other = _on_one_scale(*(Stamps(list(map(Fraction, each)), True) for each in (times, others)))
    if not (np.ptp(own) and np.ptp(other)):
        return None
    nearest, in_order = _nearest(own, other), _by_order(own, other)
    if nearest and in_order:
        return in_order if nearest.items() <= in_order.items() else None
    return nearest or in_order


def nearest_in_time(times: Sequence[float], others: Sequence[float]) -> _Partners:
    """For the index of each time, that of the other stream's frame of the same moment, if it has one.

    Both streams are on one clock, in any order. They need not be in step, so partners may be up to half a
    frame interval apart. The neighbour of a lost frame is further away than that.
    """
    own, own_index = np.unique(times, return_index=True)
    other, other_index = np.unique(others, return_index=True)
    if not (len(own) and len(other)):
        return {}
    partner, mutual = _mutually_nearest(own, other)
    near = mutual & (np.abs(other[partner] - own) < min(_interval(own), _interval(other)) / 2)
    return dict(sorted(zip(own_index[near].tolist(), other_index[partner[near]].tolist(), strict=True)))


def _mutually_nearest(colour: Array, depth: Array) -> tuple[Array, Array]:
    """Each colour frame's nearest depth frame, and whether it is that frame's nearest too."""
    partner = np.searchsorted((depth[1:] + depth[:-1]) / 2, colour)
    return partner, np.searchsorted((colour[1:] + colour[:-1]) / 2, depth)[partner] == np.arange(len(colour))


def _by_order(colour: Array, depth: Array) -> _Partners | None:
    """Pairs the frames of separate clocks or counters in turn, if neither has a gap that the other lacks."""
    if len(colour) != len(depth) or len(colour) < 2:
        return None
    colour, depth = ((own - own[0]) / np.ptp(own) for own in (colour, depth))
    in_step = np.abs(colour - depth).max() < _MOST_APART * min(_interval(colour), _interval(depth))
    return dict(enumerate(range(len(depth)))) if in_step else None


def _on_one_scale(of_colour: Stamps, of_depth: Stamps) -> tuple[Array, Array]:
    """Both streams' stamps in colour's unit and from its first frame, since a double cannot hold nanoseconds
    since 1970.
    """
    colour, depth = of_colour.values, of_depth.values
    if of_colour.are_times and of_depth.are_times and colour[-1] and depth[-1]:
        thousands = round(math.log(colour[-1] / depth[-1], 1000))
        depth = [value * 1000 ** max(thousands, 0) / 1000 ** max(-thousands, 0) for value in depth]
    start = colour[0]
    return np.array([float(v - start) for v in colour]), np.array([float(v - start) for v in depth])


def _interval(stamps: Array) -> float:
    """The usual time from frame to frame. Losses and pauses only lengthen steps, hence a low quantile."""
    return float(np.quantile(np.diff(stamps), 0.25, method="lower")) if len(stamps) > 1 else math.inf


def _nearest(colour: Array, depth: Array) -> _Partners | None:
    """Frames that are each other's nearest, and as far apart as the other pairs. None if too few are."""
    interval = min(_interval(colour), _interval(depth))
    partner, mutual = _mutually_nearest(colour, depth)
    delay = depth[partner] - colour
    near = mutual & (np.abs(delay) < _MOST_APART * interval)
    # Streams that have nothing to do with each other are this near by chance, in two cases of three.
    if not near.any() or np.median(np.abs(delay[mutual])) >= _MOST_APART * interval:
        return None
    deviation = np.abs(delay - np.median(delay[near]))
    near &= deviation <= max(_LEAST_JITTER * interval, _JITTER_IN_MEDIANS * np.median(deviation[near]))
    if 2 * near.sum() < min(len(colour), len(depth)):
        return None
    return {int(index): int(partner[index]) for index in np.flatnonzero(near)}


def depth_is_faster(colour: Array, depth: Array) -> bool:
    """Whether depth runs at a higher rate, so that a lone depth frame is no sign of a lost colour frame."""
    return len(colour) > 3 and _interval(depth) < _FASTER * _interval(colour)


def _merged(
    colours: Sequence[Path], depths: Sequence[Path], partners: _Partners, has_spares: bool
) -> list[Pair]:
    """All views in order. A depth frame whose colour was lost keeps its place, so later views keep their
    numbers.
    """
    pairs: list[Pair] = []
    paired, next_depth = set(partners.values()), 0

    def add_lone_depths(before: int) -> None:
        lone = (index for index in range(next_depth, before) if index not in paired)
        pairs.extend((None, depths[index]) for index in lone if not has_spares)

    for index, colour in enumerate(colours):
        if (partner := partners.get(index)) is not None:
            add_lone_depths(partner)
            next_depth = max(next_depth, partner + 1)
        pairs.append((colour, None if partner is None else depths[partner]))
    add_lone_depths(len(depths))
    return pairs
