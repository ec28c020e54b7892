"""An instance's track: its observations in the order taken, and the segments in which it stands still."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from viewsphere.annotation.findings import Placed
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.depth_weighing import with_depth_weighed
from viewsphere.annotation.tracking.observations import (
    Observation,
    Presence,
    observe_instance,
    observe_view,
    with_covered_as_hidden,
)
from viewsphere.annotation.tracking.outliers import without_outliers
from viewsphere.annotation.tracking.segments import TrackSegment, beats_chance, segment_track
from viewsphere.annotation.tracking.sensor_noise import SensorNoise
from viewsphere.dataset.views import PosedView
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.registration.search.model import Model


def observe_all(
    scene: Scene,
    views: Sequence[PosedView],
    models: Mapping[int, Model],
    placed: Sequence[Placed],
    others: Sequence[Placed] = (),
) -> list[list[Observation]]:
    """Returns, for each of `placed`, an observation in each view. The `others` can hide them."""

    def observed(view: PosedView) -> list[Observation]:
        own, rest = ([(models[i], pose_of(view) @ T) for i, T in each] for each in (placed, others))
        if view.depth and (crop := scene.crop_in_memory(view)):
            seen = [observe_instance(crop, models[obj_id], T) for obj_id, T in placed]
            return with_covered_as_hidden(view, own, rest, seen)
        return observe_view(view, own, rest)

    by_view = parallel_map(observed, views, "Checking each view")
    return [with_depth_weighed(own) for own in zip(*by_view, strict=True)]


@dataclass(frozen=True, eq=False)
class InstanceTrack:
    """What some views say of one instance at one stated pose."""

    views: Sequence[PosedView]
    observations: Sequence[Observation]
    segments: Sequence[TrackSegment]
    noise: SensorNoise

    @classmethod
    def of(
        cls, views: Sequence[PosedView], observations: Sequence[Observation], noise: SensorNoise
    ) -> "InstanceTrack":
        """Makes a track by segmenting the observations, of which there is one for each view."""
        return cls(views, observations, segment_track(observations, noise), noise)

    def views_of(self, segments: Sequence[TrackSegment]) -> list[PosedView]:
        """Returns the views of these segments."""
        return [self.views[index] for segment in segments for index in segment.views]

    @cached_property
    def pose_groups(self) -> list[list[TrackSegment]]:
        """The segments that show the instance, grouped by pose. The pose with most views comes first.

        Views at either end in which it is hidden go with their neighbour, as nothing says that it moved.
        """
        groups: list[list[TrackSegment]] = []
        for segment in sorted(self.segments, key=lambda each: -len(each.views)):
            if segment.presence is Presence.PRESENT:
                group = next((g for g in groups if g[0].same_pose(segment, self.noise)), None)
                if group is None:
                    groups.append(group := [])
                group.append(segment)
        for end, neighbour in (self.segments[:2], self.segments[:-3:-1]) if len(self.segments) > 1 else ():
            for group in groups:
                if end.presence in (Presence.HIDDEN, Presence.BLANK) and neighbour in group:
                    group.append(end)
        return sorted(groups, key=lambda group: -len(self.views_of(group)))

    @property
    def groups_at_pose(self) -> list[list[TrackSegment]]:
        """The pose group nearest to the stated pose, if it confirms that pose, and any as good as it."""
        significant = [
            self.noise.significant_mm(group[0].offset, group[0].information) for group in self.pose_groups
        ]
        limit = min(max(min(significant, default=0), self.noise.step_mm / 2), self.noise.tolerance_mm)
        return [group for group, offset in zip(self.pose_groups, significant, strict=True) if offset <= limit]

    @property
    def views_at_pose(self) -> list[PosedView]:
        """The views of `groups_at_pose`, in order."""
        views = self.views_of([segment for group in self.groups_at_pose for segment in group])
        return sorted(views, key=lambda view: view.number)

    @property
    def proves_pose(self) -> bool:
        """Whether `views_at_pose` show more than chance would."""
        return beats_chance(self._observations_at_pose, self.observations)

    @property
    def depth_confirms_pose(self) -> bool:
        """Whether depth agrees with the model in any of `views_at_pose`."""
        return any(seen.depth_residual_mm is not None for seen in self._observations_at_pose)

    @property
    def _observations_at_pose(self) -> list[Observation]:
        at_pose = set(self.views_at_pose)
        return [seen for view, seen in zip(self.views, self.observations, strict=True) if view in at_pose]

    @property
    def views_against_pose(self) -> list[PosedView]:
        """The views outside `views_at_pose`, but for those in a gap that fit the stated pose as well."""
        at_pose = set(self.views_at_pose)
        between = set(self.views_of(self.gaps))

        def is_undecided(view: PosedView, seen: Observation) -> bool:
            if view not in between or seen.presence is not Presence.PRESENT or not seen.is_conclusive:
                return False
            return bool(self.noise.significant_mm(seen.offset, seen.information) < self.noise.step_mm)

        pairs = zip(self.views, self.observations, strict=True)
        return [view for view, seen in pairs if view not in at_pose and not is_undecided(view, seen)]

    @property
    def gaps(self) -> list[TrackSegment]:
        """The segments that belong to none of the `pose_groups`."""
        placed = [segment for group in self.pose_groups for segment in group]
        return [segment for segment in self.segments if segment not in placed]

    @property
    def is_still(self) -> bool:
        """Whether all views show the instance at one place, which need not be the stated pose."""
        return len(self.pose_groups) == 1 and not self.gaps


def tracks_of(
    scene: Scene,
    views: Sequence[PosedView],
    models: Mapping[int, Model],
    placed: Sequence[Placed],
    settled: Sequence[Placed],
) -> list[InstanceTrack]:
    """Returns a track for each of `placed`, all with the sensor noise that they measure together."""
    if not placed:
        return []
    observed = [dict(enumerate(own)) for own in observe_all(scene, views, models, placed, settled)]
    noise = SensorNoise.of(observed)
    return [InstanceTrack.of(views, list(own.values()), noise) for own in without_outliers(observed, noise)]
