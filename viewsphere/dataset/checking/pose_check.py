"""Verifying each ground-truth pose of a sequence against its images, for `check`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.tracking.depth_weighing import with_depth_weighed
from viewsphere.annotation.tracking.observations import Observation, Presence, observe_view
from viewsphere.annotation.tracking.occlusion import is_hidden_by_unmodelled_things
from viewsphere.annotation.tracking.outliers import without_outliers
from viewsphere.annotation.tracking.segments import (
    CLEAR_SUPPORT,
    TrackSegment,
    beats_chance,
    segment_track,
    usual_support,
    what_is_wrong,
)
from viewsphere.annotation.tracking.sensor_noise import SensorNoise
from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence, spans
from viewsphere.dataset.tables import Entry
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.registration.search.model import Model

_SAME_POSE_MM = 0.3
"""Poses in the world that differ by less are one pose, rounded in the tables."""
_REMEMBERED_POSES = 100
"""So many of an object's latest poses are compared with a new one. That is enough for its instances, and
avoids comparing all pairs in a sequence of moving things.
"""
_LEAST_UNCLEAR_VIEWS = 3
"""Something without a model can hide an instance from fewer views than this."""
_NEIGHBOURING = 1.5
"""A view's neighbours look from directions at most so many times as far from its own as the nearest does."""


class _ViewObservation(NamedTuple):
    """What one view shows of one instance."""

    view: PosedView
    position: int
    """The instance's index in that view's list."""
    observation: Observation
    direction: Array
    """The unit vector from the model's origin towards the camera, in the model's frame."""

    @property
    def number(self) -> int:
        return self.view.number


class _Track(NamedTuple):
    """The views of one instance. It is `is_static` if they all state the same pose in the world."""

    obj_id: int
    seen: list[_ViewObservation]
    is_static: bool


@dataclass(frozen=True)
class UnconfirmedPose:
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
        where = {"instance": self.index, "obj_id": self.obj_id, "views": self.numbers}
        return where | {"offset_mm": offset_mm, "cause": what_is_wrong(self.segment)}


class PoseCheck:
    """Groups a sequence's instances into tracks, and finds the views in which the images contradict one.

    Call `observe` for each view on any thread, `add` the results in order, and then `unconfirmed_poses`.
    No pixels are kept: only a few hundred bytes for each instance in each view.
    """

    def __init__(self, sequence: Sequence, models: Mapping[int, Model]) -> None:
        self.sequence, self._models = sequence, models
        self._world_poses: dict[int, list[tuple[Array, list[_ViewObservation]]]] = defaultdict(list)
        """By object: where its landmarks lie in the world, and the views that say so."""

    def observe(self, view: PosedView) -> dict[int, Observation]:
        """Measures each instance that has a model against the view, by its index in that view."""
        shown = {i: each for i, each in enumerate(view.instances) if each.obj_id in self._models}
        placed = [(self._models[each.obj_id], each.T_camera_model) for each in shown.values()]
        return dict(zip(shown, observe_view(view, placed), strict=True))

    def add(self, view: PosedView, observations: Mapping[int, Observation]) -> None:
        for index, observation in observations.items():
            instance = view.instances[index]
            direction = unit(invert(instance.T_camera_model)[:3, 3])
            one = _ViewObservation(view, index, observation, direction)
            poses, points = self._world_poses[instance.obj_id], np.full(3, np.nan)
            if view.T_camera_world is not None:
                T_world_model = invert(view.T_camera_world) @ instance.T_camera_model
                points = apply(T_world_model, self._models[instance.obj_id].landmarks)
            recent = poses[-_REMEMBERED_POSES:] if view.T_camera_world is not None else []
            same = (seen for at, seen in recent if np.abs(at - points).max() < _SAME_POSE_MM)
            if (seen := next(same, None)) is None:
                poses.append((points, [one]))
            else:
                seen.append(one)

    @cached_property
    def tracks(self) -> list[_Track]:
        """An instance is known by its pose in the world, or else by its index in the views' lists."""
        tracks = []
        moving: dict[tuple[int, int], list[_ViewObservation]] = defaultdict(list)
        for obj_id, poses in self._world_poses.items():
            for _, seen in poses:
                if len(seen) > 1:
                    tracks.append(_Track(obj_id, _with_depth_weighed(seen), True))
                else:
                    moving[obj_id, seen[0].position] += seen
        return tracks + [_Track(obj_id, seen, False) for (obj_id, _), seen in moving.items()]

    @cached_property
    def noise(self) -> SensorNoise:
        return SensorNoise.of([{s.number: s.observation for s in track.seen} for track in self.tracks])

    @cached_property
    def _scene_is_static(self) -> bool:
        return sum(len(track.seen) * (1 if track.is_static else -1) for track in self.tracks) > 0

    def unconfirmed_poses(self, has_depth_donor: bool) -> Iterator[UnconfirmedPose]:
        """Yields each run of views in which the images do not confirm an instance's pose.

        `has_depth_donor` says that a depth sensor saw the same scene, and would show a move better.
        """
        segmented = [(track, self._segments(track)) for track in self._without_outliers()]
        well_posed = {
            track.seen[i].number
            for track, segments in segmented
            for segment in segments
            if segment.confirms_pose(self.noise)
            for i in segment.views
        }
        for track, segments in segmented:
            observations = [one.observation for one in track.seen]
            for segment in segments:
                if segment.confirms_pose(self.noise) or segment.presence is Presence.BLANK:
                    continue
                seen = track.seen[segment.views.start : segment.views.stop]
                if segment.presence is Presence.PRESENT and self._is_excursion(track, segment, segments):
                    # A part does not return to the very place that it left, so the camera pose is in doubt.
                    is_fault = not well_posed.issuperset(one.number for one in seen)
                elif segment.presence in (Presence.PRESENT, Presence.ABSENT):
                    is_fault = True
                elif len(segments) == 1:
                    is_fault = self._should_be_seen(track)
                elif segment.presence is Presence.HIDDEN and (track.is_static or not self._scene_is_static):
                    continue
                else:
                    is_missed = len(segment.views) >= _LEAST_UNCLEAR_VIEWS and not has_depth_donor
                    is_missed = is_missed and usual_support(observations) > CLEAR_SUPPORT
                    has_jumped = self._scene_is_static and not track.is_static
                    is_fault = has_jumped or (is_missed and not self._is_hidden(track, segment, segments))
                yield UnconfirmedPose(
                    seen[0].position, track.obj_id, [s.number for s in seen], segment, is_fault
                )

    def _without_outliers(self) -> list[_Track]:
        """The tracks, less the single views that mislead the fit of an instance that stands still."""
        static = [track for track in self.tracks if track.is_static]
        cleaned = without_outliers(
            [{s.number: s.observation for s in track.seen} for track in static], self.noise
        )
        return [
            track._replace(seen=[one._replace(observation=own[one.number]) for one in track.seen])
            for track, own in zip(static, cleaned, strict=True)
        ] + [track for track in self.tracks if not track.is_static]

    def _segments(self, track: _Track) -> list[TrackSegment]:
        observations = [one.observation for one in track.seen]
        segments = segment_track(observations, self.noise, track.is_static)
        at_pose = [observations[i] for s in segments if s.confirms_pose(self.noise) for i in s.views]
        is_long = track.is_static and len(observations) >= _LEAST_UNCLEAR_VIEWS
        if at_pose and is_long and not beats_chance(at_pose, observations):
            return [TrackSegment(range(len(observations)), Presence.UNCLEAR)]
        return segments

    def _is_excursion(self, track: _Track, segment: TrackSegment, segments: list[TrackSegment]) -> bool:
        """Whether these few views lie between others that confirm the same pose in the world."""
        starts = [each.views.start for each in segments if each.confirms_pose(self.noise)]
        is_between = bool(starts) and starts[0] < segment.views.start < starts[-1]
        return track.is_static and is_between and len(segment.views) < _LEAST_UNCLEAR_VIEWS

    def _is_hidden(self, track: _Track, gap: TrackSegment, segments: list[TrackSegment]) -> bool:
        """Whether a thing without a model explains why these views miss the instance."""
        if _is_hidden_from_there(track, gap):
            return True
        if not track.is_static:
            return False
        confirming = [i for each in segments if each.confirms_pose(self.noise) for i in each.views]
        shown_in, missed_in = ([track.seen[i].view for i in own] for own in (confirming, gap.views))
        view, position = missed_in[0], track.seen[gap.views.start].position
        placed = {
            index: (self._models[each.obj_id], invert(pose_of(view)) @ each.T_camera_model)
            for index, each in enumerate(view.instances)
            if each.obj_id in self._models
        }
        instance = placed.pop(position)
        return is_hidden_by_unmodelled_things(instance, list(placed.values()), shown_in, missed_in)

    def _should_be_seen(self, track: _Track) -> bool:
        """Whether it is a fault that no view shows this instance. A lone image can hide one rightly."""
        is_in_most_views = len(track.seen) > max(len(self.sequence) / 2, 1)
        return track.is_static or self._scene_is_static or is_in_most_views


def _with_depth_weighed(seen: list[_ViewObservation]) -> list[_ViewObservation]:
    weighed = with_depth_weighed([one.observation for one in seen])
    return [one._replace(observation=new) for one, new in zip(seen, weighed, strict=True)]


def _is_hidden_from_there(track: _Track, segment: TrackSegment) -> bool:
    """Whether the first or last views look from where the instance is missed at another time too.

    That happens where a ring of views closes behind a thing without a model. A part that was taken away, or
    put down late, is seen from there while it stands.
    """
    outermost = track.seen[0 if segment.views.start == 0 else segment.views[-1]]
    others = [one for index, one in enumerate(track.seen) if index not in segment.views]
    gaps = np.linalg.norm([one.direction - outermost.direction for one in others], axis=1)
    neighbours = (one for one, gap in zip(others, gaps, strict=True) if gap <= _NEIGHBOURING * gaps.min())
    is_at_an_end = segment.views.start == 0 or segment.views.stop == len(track.seen)
    return is_at_an_end and any(one.observation.presence is Presence.UNCLEAR for one in neighbours)
