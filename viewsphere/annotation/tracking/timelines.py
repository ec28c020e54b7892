"""One instance through a scene's views, in the order taken: where it stands still, and at which pose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from viewsphere.annotation.findings import Placed
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.observations import Observation, Shown, observe_instance, observe_view
from viewsphere.annotation.tracking.sensor_noise import SensorNoise
from viewsphere.annotation.tracking.stretches import Stretch, find_stretches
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
    """For each of `placed`, an observation in each view. `others` are instances that can hide them."""

    def observed(view: PosedView) -> list[Observation]:
        if view.depth and (picture := scene.picture_in_memory(view)):
            return [observe_instance(picture, models[obj_id], T) for obj_id, T in placed]
        in_camera = [(models[obj_id], pose_of(view) @ T) for obj_id, T in [*placed, *others]]
        return observe_view(view, in_camera[: len(placed)], in_camera[len(placed) :])

    return [list(own) for own in zip(*parallel_map(observed, views, "Checking each view"), strict=True)]


@dataclass(frozen=True, eq=False)
class Timeline:
    """What some views say of one instance at one pose."""

    views: Sequence[PosedView]
    observations: Sequence[Observation]
    stretches: Sequence[Stretch]
    noise: SensorNoise

    @classmethod
    def of(
        cls, views: Sequence[PosedView], observations: Sequence[Observation], noise: SensorNoise
    ) -> "Timeline":
        return cls(views, observations, find_stretches(observations, noise), noise)

    def views_of(self, stretches: Sequence[Stretch]) -> list[PosedView]:
        return [self.views[index] for stretch in stretches for index in stretch.views]

    @cached_property
    def places(self) -> list[list[Stretch]]:
        """The stretches that show the instance, grouped by pose. The pose with most views comes first.

        Views at either end in which it is hidden go with their neighbour, as nothing says that it moved.
        """
        groups: list[list[Stretch]] = []
        for stretch in sorted(self.stretches, key=lambda each: -len(each.views)):
            if stretch.shown is Shown.THERE:
                group = next((g for g in groups if g[0].same_pose(stretch, self.noise)), None)
                if group is None:
                    groups.append(group := [])
                group.append(stretch)
        for end, neighbour in (self.stretches[:2], self.stretches[:-3:-1]) if len(self.stretches) > 1 else ():
            for group in groups:
                if end.shown in (Shown.HIDDEN, Shown.BLANK) and neighbour in group:
                    group.append(end)
        return sorted(groups, key=lambda group: -len(self.views_of(group)))

    @property
    def places_at_pose(self) -> list[list[Stretch]]:
        """The place that is nearest to the stated pose, if it confirms that pose, and any as good as it."""
        proven = [self.noise.proven_mm(group[0].offset, group[0].information) for group in self.places]
        limit = min(max(min(proven, default=0), self.noise.step_mm / 2), self.noise.tolerance_mm)
        return [group for group, offset in zip(self.places, proven, strict=True) if offset <= limit]

    @property
    def views_at_pose(self) -> list[PosedView]:
        """The views of `places_at_pose`, in order."""
        views = self.views_of([stretch for group in self.places_at_pose for stretch in group])
        return sorted(views, key=lambda view: view.number)

    @property
    def views_against_pose(self) -> list[PosedView]:
        """The other views, but for those between two places that would fit the stated pose as well."""
        at_pose = set(self.views_at_pose)
        between = set(self.views_of(self.gaps))

        def is_undecided(view: PosedView, seen: Observation) -> bool:
            if view not in between or seen.shown is not Shown.THERE or not seen.is_firm:
                return False
            return bool(self.noise.proven_mm(seen.offset, seen.information) < self.noise.step_mm)

        pairs = zip(self.views, self.observations, strict=True)
        return [view for view, seen in pairs if view not in at_pose and not is_undecided(view, seen)]

    @property
    def gaps(self) -> list[Stretch]:
        """The stretches that belong to none of the `places`."""
        placed = [stretch for group in self.places for stretch in group]
        return [stretch for stretch in self.stretches if stretch not in placed]

    @property
    def is_still(self) -> bool:
        """Whether all views show the instance at one place, which need not be the stated pose."""
        return len(self.places) == 1 and not self.gaps


def timelines_of(
    scene: Scene,
    views: Sequence[PosedView],
    models: Mapping[int, Model],
    placed: Sequence[Placed],
    settled: Sequence[Placed],
) -> list[Timeline]:
    """One for each of `placed`, all with the noise that they measure together."""
    if not placed:
        return []
    observed = observe_all(scene, views, models, placed, settled)
    noise = SensorNoise.of([dict(enumerate(own)) for own in observed])
    return [Timeline.of(views, own, noise) for own in observed]
