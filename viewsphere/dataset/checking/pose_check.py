"""Holding each pose of a sequence's ground truth against its images, for `check`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.tracking.observations import Observation, Presence, observe_view
from viewsphere.annotation.tracking.segments import (
    CLEAR_SUPPORT,
    TrackSegment,
    segment_track,
    usual_support,
    what_is_wrong,
)
from viewsphere.annotation.tracking.sensor_noise import SensorNoise
from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence, spans
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.transforms import apply, invert
from viewsphere.registration.search.model import Model

_SAME_PLACE_MM = 0.3
"""Poses in the world that differ by less are one pose, rounded in the tables."""
_REMEMBERED_PLACES = 100
"""For each object: enough for its instances, without comparing all pairs in a sequence of moving things."""
_LEAST_UNCLEAR_VIEWS = 3
"""Something without a model can hide an instance from fewer views than this."""


class _Sight(NamedTuple):
    number: int
    position: int
    """The instance's place in that view's list."""
    observation: Observation


class _Track(NamedTuple):
    """The views of one instance. It is `still` if they all state the same pose in the world."""

    obj_id: int
    sights: list[_Sight]
    still: bool


@dataclass(frozen=True)
class Doubt:
    """Views in which the images do not confirm an instance's pose."""

    index: int
    obj_id: int
    numbers: list[int]
    segment: TrackSegment
    is_fault: bool

    def __str__(self) -> str:
        verdict = "is not at its pose" if self.is_fault else "cannot be confirmed"
        where, why = spans(set(self.numbers)), what_is_wrong(self.segment)
        return f"instance {self.index} (object {self.obj_id}) {verdict} in {where}: {why}."

    def as_entry(self) -> Entry:
        is_located = self.segment.presence is Presence.PRESENT
        offset_mm = round(float(np.linalg.norm(self.segment.offset)), 2) if is_located else None
        place = {"instance": self.index, "obj_id": self.obj_id, "views": self.numbers}
        return place | {"offset_mm": offset_mm, "cause": what_is_wrong(self.segment)}


class PoseCheck:
    """Call `observe` for each view on any thread, `add` the results in order, and then ask for `doubts`.

    No pixels are kept: only a few hundred bytes for each instance in each view.
    """

    def __init__(self, sequence: Sequence, models: Mapping[int, Model]) -> None:
        self.sequence, self._models = sequence, models
        self._places: dict[int, list[tuple[Array, list[_Sight]]]] = defaultdict(list)
        """By object: where its landmarks lie in the world, and the views that say so."""

    def observe(self, view: PosedView) -> dict[int, Observation]:
        """By the place in the view's list, for the instances that have a model."""
        shown = {i: each for i, each in enumerate(view.instances) if each.obj_id in self._models}
        placed = [(self._models[each.obj_id], each.T_camera_model) for each in shown.values()]
        return dict(zip(shown, observe_view(view, placed), strict=True))

    def add(self, view: PosedView, observations: Mapping[int, Observation]) -> None:
        for index, observation in observations.items():
            instance, sight = view.instances[index], _Sight(view.number, index, observation)
            places, points = self._places[instance.obj_id], np.full(3, np.nan)
            if view.T_camera_world is not None:
                T_world_model = invert(view.T_camera_world) @ instance.T_camera_model
                points = apply(T_world_model, self._models[instance.obj_id].landmarks)
            recent = places[-_REMEMBERED_PLACES:] if view.T_camera_world is not None else []
            same = (sights for at, sights in recent if np.abs(at - points).max() < _SAME_PLACE_MM)
            if (sights := next(same, None)) is None:
                places.append((points, [sight]))
            else:
                sights.append(sight)

    @cached_property
    def tracks(self) -> list[_Track]:
        """An instance is known by its pose in the world, or else by its place in the views' lists."""
        tracks = []
        moving: dict[tuple[int, int], list[_Sight]] = defaultdict(list)
        for obj_id, places in self._places.items():
            for _, sights in places:
                if len(sights) > 1:
                    tracks.append(_Track(obj_id, sights, True))
                else:
                    moving[obj_id, sights[0].position] += sights
        return tracks + [_Track(obj_id, sights, False) for (obj_id, _), sights in moving.items()]

    @cached_property
    def noise(self) -> SensorNoise:
        return SensorNoise.of([{s.number: s.observation for s in track.sights} for track in self.tracks])

    @cached_property
    def _scene_is_still(self) -> bool:
        return sum(len(track.sights) * (1 if track.still else -1) for track in self.tracks) > 0

    def doubts(self, has_depth_donor: bool) -> Iterator[Doubt]:
        """`has_depth_donor` says that a depth sensor saw the same scene, and would show a move better."""
        for track in self.tracks:
            observations = [sight.observation for sight in track.sights]
            segments = segment_track(observations, self.noise, track.still)
            for segment in segments:
                if segment.confirms_pose(self.noise) or segment.presence is Presence.BLANK:
                    continue
                if segment.presence in (Presence.PRESENT, Presence.ABSENT):
                    is_fault = True
                elif len(segments) == 1:
                    is_fault = self._should_be_seen(track)
                elif segment.presence is Presence.HIDDEN and (track.still or not self._scene_is_still):
                    continue
                else:
                    is_missed = len(segment.views) >= _LEAST_UNCLEAR_VIEWS and not has_depth_donor
                    has_jumped = self._scene_is_still and not track.still
                    is_fault = has_jumped or (is_missed and usual_support(observations) > CLEAR_SUPPORT)
                sights = track.sights[segment.views.start : segment.views.stop]
                yield Doubt(sights[0].position, track.obj_id, [s.number for s in sights], segment, is_fault)

    def _should_be_seen(self, track: _Track) -> bool:
        """Whether it is a fault that no view shows this instance. A lone image can hide one rightly."""
        is_in_most_views = len(track.sights) > max(len(self.sequence) / 2, 1)
        return track.still or self._scene_is_still or is_in_most_views
