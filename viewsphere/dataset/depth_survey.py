"""Telling where measured depth cannot be trusted: on glass, bare metal and black parts.

Their depth is missing, lies behind them, or lies a little before them. The last looks like an occluder in one
image. But a real occluder is a surface that other views measure too, whereas they see through false depth.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.masks import VISIBILITY_TOLERANCE_MM, Patch, render_together, visible_part
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert

_SURVEYED_VIEWS, _WITNESS_VIEWS = 6, 16
"""So many views are searched for parts without sound depth, and so many are asked about an occluder."""
_MOST_UNSOUND = 1 / 3
"""Depth does not see a part if it fails on a larger share of it. Matte parts lose only their steep sides."""
_LEAST_PIXELS = 200
"""An instance with fewer pixels in all the surveyed views is not judged."""
_RIM_PX = 2
"""Depth fails this near to any part's outline, whatever its material."""
_FALSE_DEPTH_REACH_MM, _SWELLING_MM = 50.0, 5.0
"""False depth lies at most so far before a part, and spills so far over its outline. Anything else hides,
even if only one view shows it, as a hand does.
"""
_RING_SAMPLES = 8
_SAME_SURFACE_MM = VISIBILITY_TOLERANCE_MM / 3
"""Two views of one surface agree within this, since BOP's tolerance is some three times a sensor's error."""
_CONFIRMATIONS_PER_DENIAL = 2
"""A real surface is measured by this many times as many views as see through it, or more."""


class _Witness(NamedTuple):
    """A depth image that is kept to be asked about points which other views have measured."""

    view: PosedView
    depth: Array


class DepthSurvey:
    """Finds, from a few views, the instances of a sequence that its depth does not see.

    Its methods can be called from several threads. It keeps a bounded number of depth images, and none if
    every part has sound depth.

    Attributes:
        unseen: The ids of the objects with an instance whose depth is largely missing or false.
    """

    def __init__(self, sequence: Sequence, models: Mapping[int, Mesh]) -> None:
        self._models, self._witnesses = models, list[_Witness]()
        numbers = [n for n in sequence.numbers if n in sequence.depth_files and n in sequence.truths]
        surveyed = self._witnesses = _read(sequence, evenly_spaced(numbers, _SURVEYED_VIEWS))
        self.unseen = self._unseen_objects(surveyed)
        self._witnesses = _read(sequence, evenly_spaced(numbers, _WITNESS_VIEWS)) if self.unseen else []

    def hidden(self, view: PosedView, drawn: Patch, depth: Array) -> Array:
        """Returns the mask of the `drawn` depth's pixels that a real surface in `depth` hides.

        Depth is no such surface where it only widens a part, or lies near one and other views see through it.
        """
        hidden = (drawn.values > 0) & ~visible_part(drawn, depth, view.K, VISIBILITY_TOLERANCE_MM).values
        rows, columns = np.nonzero(hidden)
        measured = depth[rows + drawn.top, columns + drawn.left]
        gaps = _depths_around(drawn.values, rows, columns, _SWELLING_MM * view.K[0, 0] / measured) - measured
        is_swelling = (np.abs(gaps) < _SAME_SURFACE_MM).any(0)
        hidden[rows[is_swelling], columns[is_swelling]] = False
        if view.T_camera_world is not None:
            doubtful = ~is_swelling & (gaps.min(0) < _FALSE_DEPTH_REACH_MM)
            rows, columns, measured = rows[doubtful], columns[doubtful], measured[doubtful]
            pixels = np.column_stack([columns + drawn.left, rows + drawn.top, np.ones(len(rows))])
            points = apply(invert(view.T_camera_world), pixels @ np.linalg.inv(view.K).T * measured[:, None])
            hidden[rows, columns] = ~self._are_seen_through(view, points)
        return hidden

    def _are_seen_through(self, view: PosedView, points: Array) -> Array:
        """Tells for each of a view's points in the world whether the other views deny it."""
        confirmations, denials = np.zeros((2, len(points)), int)
        for other, depth in self._witnesses:
            if (other.sensor, other.number) == (view.sensor, view.number) or not nothing_moved(view, other):
                continue
            assert other.T_camera_world is not None
            local = apply(other.T_camera_world, points)
            ahead = np.flatnonzero(local[:, 2] > 0)
            pixels = np.rint(project_pinhole(other.K, local[ahead]))
            inside = ((pixels >= 0) & (pixels < other.size)).all(1)
            asked, (u, v) = ahead[inside], pixels[inside].astype(int).T
            beyond = np.where(depth[v, u] > 0, depth[v, u] - local[asked, 2], -np.inf)
            confirmations[asked] += np.abs(beyond) < _SAME_SURFACE_MM
            denials[asked] += beyond > VISIBILITY_TOLERANCE_MM
        return _CONFIRMATIONS_PER_DENIAL * denials > confirmations

    def _unseen_objects(self, surveyed: Iterable[_Witness]) -> list[int]:
        shown, unsound = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        for view, depth in surveyed:
            instances = [each for each in view.instances if each.obj_id in self._models]
            placed = [(self._models[each.obj_id], each.T_camera_model) for each in instances]
            drawn, owner = render_together(placed, view.K, view.size)
            if not owner.size:
                continue
            gap = np.abs(Patch(0, 0, depth).within(drawn.window) - drawn.values)
            labels, ring = owner.astype(np.float32), np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
            is_inner = (owner >= 0) & (cv2.erode(labels, ring) == cv2.dilate(labels, ring))
            judged = is_inner & ~self.hidden(view, drawn, depth)
            for counter, pixels in ((shown, judged), (unsound, judged & (gap > VISIBILITY_TOLERANCE_MM))):
                for index, count in enumerate(np.bincount(owner[pixels])):
                    counter[instances[index].obj_id, index] += int(count)
        failed = (key for key, n in shown.items() if n >= _LEAST_PIXELS and unsound[key] > _MOST_UNSOUND * n)
        return sorted({obj_id for obj_id, _ in failed})


def _depths_around(drawn: Array, rows: Array, columns: Array, radii: Array) -> Array:
    """Samples drawn depth at each pixel and on two rings round it, as (samples, pixels); inf for none."""
    directions = np.exp(2j * np.pi * np.arange(_RING_SAMPLES) / _RING_SAMPLES)
    offsets = np.outer([0, *directions / 2, *directions], radii)
    v = np.clip(np.rint(rows + offsets.imag), 0, drawn.shape[0] - 1).astype(int)
    u = np.clip(np.rint(columns + offsets.real), 0, drawn.shape[1] - 1).astype(int)
    return np.where(drawn[v, u] > 0, drawn[v, u], np.inf)


def _read(sequence: Sequence, numbers: Iterable[int]) -> list[_Witness]:
    """A depth image that is corrupt or empty says nothing of the parts, and is for `check` to name."""
    witnesses = []
    for number in numbers:
        with suppress(InputError):
            if (view := sequence[number]).depth and (depth := view.depth()).any():
                witnesses.append(_Witness(view, depth))
    return witnesses


def evenly_spaced(numbers: list[int], count: int) -> list[int]:
    """Picks at most `count` of the numbers, from the middles of equal stretches."""
    count = min(count, len(numbers))
    return [numbers[int((index + 0.5) * len(numbers) / count)] for index in range(count)]


def nothing_moved(a: PosedView, b: PosedView) -> bool:
    """Whether two views have camera poses, and state the same places in the world for the same objects."""
    if a.T_camera_world is None or b.T_camera_world is None or a.flipped != b.flipped:
        return False
    T_a_b = a.T_camera_world @ invert(b.T_camera_world)
    places = [(each.obj_id, (T_a_b @ each.T_camera_model)[:3, 3]) for each in b.instances]

    def has_stayed(obj_id: int, place: Array) -> bool:
        distances = [np.linalg.norm(place - other) for same, other in places if same == obj_id]
        return bool(min(distances, default=0) < VISIBILITY_TOLERANCE_MM)

    return all(has_stayed(each.obj_id, each.T_camera_model[:3, 3]) for each in a.instances)
