"""Choosing the frames of a stream that are sharp and add a new viewpoint.

The stream is read once. It is cut into short runs, and the sharpest frame of each run is a candidate, so
memory does not grow with the stream's length. Then the blurred and the repeated candidates are dropped, and
the rest are thinned to even steps of the camera's movement.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from viewsphere.acquisition.sources.appearance import SHARP_EDGE, blur, change, thumbnail
from viewsphere.acquisition.sources.protocol import DEFAULT_VIEWS
from viewsphere.arrays import Array
from viewsphere.progress import report

_Frame = TypeVar("_Frame")
_Kept = TypeVar("_Kept")

_SAME_VIEW, _SIMILAR_VIEW, _OTHER_VIEW = 0.3, 0.75, 1.0
"""Values of `change`. Noise and compression stay under the first, and a smear of 20 px under the second."""
_BLURRIER_THAN_SIMILAR, _BLURRIER_THAN_USUAL = 1.2, 1.6
"""A frame is blurred if its `blur` is so many times that of a similar picture, or of the stream's sharp ones.

Content alone changes `blur` by up to a half between the sharp pictures of one camera.
"""
_RUNS_PER_VIEW = 2
_FEW_REPEATS = 0.1
"""Pictures that were taken one by one repeat a viewpoint at most this often."""
_OFF_STEP_COST = 0.2
"""A frame half a step from its even place must be this much sharper to be preferred."""


@dataclass(frozen=True)
class _ViewCandidate(Generic[_Frame]):
    frame: _Frame
    number: int
    blur: float
    thumbnail: Array
    travelled: float
    """The sum of the changes from the stream's start to this frame."""


def choose_frames(
    pictures: Iterable[tuple[Array, _Frame]],
    count: int,
    views: int,
    notices: list[str],
    set_aside: Callable[[_Frame], _Kept],
) -> list[_Kept]:
    """Chooses sharp frames from different viewpoints, spread over the whole stream.

    Args:
        pictures: Each frame's uint8 brightness, and the frame in any form.
        count: About how many frames there are.
        views: The most frames to keep.
        notices: It gets a sentence on what was left out.
        set_aside: Turns a frame into something small. It is called for a few times `views` frames.

    Returns:
        What `set_aside` gave for the chosen frames, in their order.
    """
    candidates: list[_ViewCandidate[_Kept]] = [
        _ViewCandidate(set_aside(best.frame), best.number, best.blur, best.thumbnail, best.travelled)
        for best in _sharpest_of_runs(pictures, count, max(views, DEFAULT_VIEWS))
    ]
    if not candidates:
        return []
    if shown := [candidate for candidate in candidates if candidate.blur < np.inf]:
        sharp = _without_blurred(shown)
        distinct = _without_repeats(sharp)
    else:
        # Pictures without any edge do not show whether the camera moved, so they are spread by their order.
        sharp = distinct = [replace(candidate, travelled=candidate.number) for candidate in candidates]
    is_set_of_pictures = len(sharp) <= views and len(distinct) >= (1 - _FEW_REPEATS) * len(sharp)
    chosen = sharp if is_set_of_pictures else _evenly_spread(distinct, views)
    if len(chosen) < count:
        rest = (
            "Give a higher --views for more."
            if len(chosen) < len(distinct)
            else "The others are blurred, or too near to one of these."
        )
        notices.append(f"kept {len(chosen)} of {count} frames. {rest}")
    return [candidate.frame for candidate in sorted(chosen, key=lambda candidate: candidate.number)]


def _sharpest_of_runs(
    pictures: Iterable[tuple[Array, _Frame]], count: int, views: int
) -> Iterator[_ViewCandidate[_Frame]]:
    """A run ends once the camera has moved and the run has its share of the frames that are left.

    A jump to another view ends it early, for up to `views` jumps, and in a short stream each frame is a run.
    """
    runs_left, jumps_left = _RUNS_PER_VIEW * views, views
    is_short = count <= runs_left
    best: _ViewCandidate[_Frame] | None = None
    last_view, travelled, start, has_moved = None, 0.0, 0, False
    for number, (grey, frame) in enumerate(pictures):
        report("Choosing frames", number, max(count, number + 1))
        small = thumbnail(grey)
        step = 0.0 if last_view is None else float(change(last_view, small))
        if last_view is None or step > _SAME_VIEW:
            last_view, travelled, has_moved = small, travelled + step, step > 0
        is_due = is_short or (has_moved and (number - start) * runs_left >= count - start)
        if best and (is_due or (step > _OTHER_VIEW and jumps_left)):
            yield best
            runs_left, jumps_left = runs_left - is_due, jumps_left - (not is_due)
            best, start, has_moved = None, number, False
        candidate = _ViewCandidate(frame, number, blur(grey), small, travelled)
        best = candidate if best is None or candidate.blur < best.blur else best
    report("Choosing frames", count, count)
    if best:
        yield best


def _without_blurred(candidates: list[_ViewCandidate[_Kept]]) -> list[_ViewCandidate[_Kept]]:
    """Blur is judged against the stream itself, since lenses and codecs differ in how sharp they can be."""
    thumbnails = np.array([candidate.thumbnail for candidate in candidates])
    blurs = np.maximum([candidate.blur for candidate in candidates], SHARP_EDGE)
    is_sharp = np.ones(len(candidates), bool)
    for index, candidate in enumerate(candidates):
        excess = blurs[index] / blurs / _BLURRIER_THAN_SIMILAR
        sharper = excess > 1
        # The longer a smear, the more it changes the picture.
        is_similar = change(thumbnails[sharper], candidate.thumbnail) < _SIMILAR_VIEW * excess[sharper]
        is_sharp[index] = not is_similar.any()
    is_sharp &= blurs <= _BLURRIER_THAN_USUAL * np.quantile(blurs[is_sharp], 0.25, method="lower")
    return [candidates[index] for index in np.flatnonzero(is_sharp)]


def _without_repeats(candidates: list[_ViewCandidate[_Kept]]) -> list[_ViewCandidate[_Kept]]:
    """The sharpest frame of each viewpoint, placed where the camera first came there."""
    distinct: list[_ViewCandidate[_Kept]] = []
    seen = np.empty((len(candidates), *candidates[0].thumbnail.shape), np.float32)
    for candidate in candidates:
        changes = change(seen[: len(distinct)], candidate.thumbnail)
        if not distinct or changes.min() > _SAME_VIEW:
            seen[len(distinct)] = candidate.thumbnail
            distinct.append(candidate)
        elif candidate.blur < distinct[nearest := int(changes.argmin())].blur:
            distinct[nearest] = replace(candidate, travelled=distinct[nearest].travelled)
    return distinct


def _evenly_spread(candidates: list[_ViewCandidate[_Kept]], views: int) -> list[_ViewCandidate[_Kept]]:
    """Cuts the camera's way into equal steps, and takes a sharp frame near the middle of each."""
    if len(candidates) <= views:
        return candidates
    travelled = np.array([candidate.travelled for candidate in candidates])
    bounds = np.linspace(travelled[0], travelled[-1], views + 1)
    # A step without a candidate borrows one from its neighbours.
    spare = np.searchsorted(travelled, bounds[:-1]) - np.arange(views)
    starts = np.minimum(np.maximum.accumulate(spare), len(candidates) - views) + np.arange(views)
    chosen = []
    for own in np.split(np.arange(len(candidates)), starts[1:]):
        off_step = np.linspace(-1, 1, len(own))
        costs = [candidates[index].blur for index in own] * (1 + _OFF_STEP_COST * off_step**2)
        chosen.append(candidates[own[costs.argmin()]])
    return chosen
