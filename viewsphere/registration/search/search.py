"""The rounds of the search, each of which spends more effort on what the earlier ones left unexplained."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.conditions import learn_conditions
from viewsphere.registration.search.explanation import Explanation, Found, maps_of
from viewsphere.registration.search.greedy_selection import select_instances
from viewsphere.registration.search.hypotheses import (
    generate_hypotheses,
    near_symmetric_poses,
    prune,
    refine_in_all_views,
    refine_with_restarts,
    slid_along_faces,
)
from viewsphere.registration.search.look_alikes import LookAlikes
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scene_points import ScenePoints
from viewsphere.registration.search.view_maps import ViewMaps

_SURE, _LIKELY, _POSSIBLE = 0.75, 0.5, 0.25
"""These grade an instance by its share of the scene's usual score. A sure one is not searched for again, a
likely one hides what is behind it, and a possible one is worth comparing with rivals."""
_POINT_SPACING = 0.04
"""The side of the voxels in which the scene's points are averaged, in diameters of the smallest model."""
_MOST_SUPPORTS = 3
"""Until the table is known, models are laid on this many of the largest planes."""
RIVAL_SIZES = 0.75, 1.8
"""The range of a rival's diameter, as a multiple of the instance's. A smaller model does not fill its
outline, and a larger one may be the whole of which it is a part."""
_GOOD_SCORE = 0.7
"""The score of a right pose with a good sensor. A scene's usual score lies between half of this and this."""
_USUAL_QUANTILE = 0.75
"""The usual score is this quantile of the instances' scores, since the lower ones are hidden or wrong."""
_LEAST_TRUSTED_SCORE = 0.3
"""The least score of an instance from which conditions are estimated. Clutter reaches a little less."""
_LEAST_TRUSTED_SHARE = 0.7
"""Such an instance also needs this share of the best instance's score."""
_MEASURING_ROUNDS = 2
"""The conditions are estimated after each of this many first rounds."""
_SAME_INSTANCE = 0.05
"""Two rounds have found the same instance if their poses lie within this many diameters."""
_SLIDES = 60
"""This many poses are tried by sliding a found one along its faces."""
_RIVAL_REFERENCE_POINTS, _RIVAL_RESTARTS, _RIVAL_ROUNDS = 120, 400, 3
"""The effort spent on rivals: the points that vote, the restarts of ICP, and the most rounds."""
_RIVAL_RADIUS = 0.55
"""Points within this many diameters of an instance's centre vote for rivals: a little over its radius."""
_RIVALS_APART = 0.1
"""Near-symmetric poses are different rivals if they lie this many diameters apart."""
_RIVALS_PRUNED, _RIVALS_KEPT = 6, 4
"""The numbers of an object's rival poses that pruning aims at, and that are kept after refinement."""


class Round(NamedTuple):
    """The effort of one round of the search."""

    reference_points: int
    """How many of the scene's points vote for each model."""
    restarts: int
    """How often ICP is restarted for each pose that is kept."""
    good_enough: float
    """The share of the usual score above which an instance's pixels are passed over."""


QUICK = Round(120, 0, _SURE), Round(300, 0, _SURE), Round(400, 0, _LIKELY)
"""The rounds for estimating poses in one image, where time counts."""
THOROUGH = Round(300, 6, _SURE), Round(600, 6, _SURE), Round(800, 6, _SURE), Round(800, 6, _LIKELY)
"""The rounds for making ground truth."""


class PreparedView(NamedTuple):
    """One view, ready to be searched."""

    maps: ViewMaps
    sensor: str
    planes: list[Array]
    """The view's largest planes, each as (a, b, c, d) in the world frame."""


def prepare_view(
    frame: ReducedView, T_camera_world: Array, largest_mm: float, sensor: str = ""
) -> PreparedView:
    """Prepares a view, and marks as background the surfaces that are wider than the largest model."""
    background, planes = frame.background(largest_mm)
    return PreparedView(
        maps_of(frame, T_camera_world, background), sensor, [p @ T_camera_world for p in planes]
    )


def unexplained(views: Sequence[PreparedView]) -> Explanation:
    """Returns an explanation of the views that holds no instance yet."""
    return Explanation([view.maps for view in views], [view.sensor for view in views])


class Search:
    """One search of a still scene.

    Args:
        views: The scene's views, in an order in which any leading part is spread over the directions.
        models: The models by object id. Those without a count are only tried as rivals of found instances.
        counts: How many instances of each object to find.
        settled: Instances whose poses are known already. They are not searched for, and not counted.
        spread: A function like `map`, which may use several threads.
    """

    def __init__(
        self,
        views: Sequence[PreparedView],
        models: Mapping[int, Model],
        counts: Mapping[int, int],
        settled: Sequence[Found] = (),
        spread: Callable[..., Iterable[Any]] = map,
    ) -> None:
        self.models, self.counts, self.settled, self._spread = models, +Counter(counts), settled, spread
        self._planes, self._blank = views[0].planes, unexplained(views)
        self.start = self._blank.claimed_by(self._with_models(settled))
        """The explanation by the settled instances alone, with the sensors' noise as last estimated."""
        smallest = min(models[obj_id].diameter for obj_id in self.counts)
        self._points = ScenePoints.of(self._blank, _POINT_SPACING * smallest)
        self.hypotheses = {obj_id: np.zeros((0, 4, 4)) for obj_id in models}
        """All refined poses (n, 4, 4), by object id. The found instances' rivals are among them."""
        self.found: list[Found] = []

    def run(self, rounds: Sequence[Round] = THOROUGH, look_alikes: LookAlikes | None = None) -> list[Found]:
        """Returns at most the listed number of instances of each object, doubtful ones included.

        With `look_alikes`, instances are also tried as other objects, as a quick form of `search_rivals`.
        """
        before: list[Found] = []
        for attempt, effort in enumerate(rounds):
            # What several views agree on, and a harder search could not better, is as good as it gets.
            stable = [
                new for new in self._better_than(_POSSIBLE) if any(self._same(new, old) for old in before)
            ]
            sure = list(dict.fromkeys(self._better_than(effort.good_enough) + stable))
            before = self.found if len(self.start.views) > 2 else []
            if not (lacking := self.counts - Counter(found.obj_id for found in sure)):
                break
            self._look_for(lacking, self.start.claimed_by(self._with_models(sure)), attempt, effort)
            self._select()
            if attempt < _MEASURING_ROUNDS:
                self._estimate_conditions()
                if look_alikes and attempt == _MEASURING_ROUNDS - 1:
                    self._try_as_other_objects(look_alikes)
                self._select()
        return self.found

    def search_rivals(self) -> list[Found]:
        """Searches each instance's own place again, for a better pose of its object or of another one.

        It gives more instances than were asked for, where more are possible. A look-alike may have used up
        an object's count, and how well a spare one fits shows how well clutter can.
        """
        self.counts = Counter({obj_id: count + 1 + count // 2 for obj_id, count in self.counts.items()})
        self._select()
        searched: list[Found] = []
        for _ in range(_RIVAL_ROUNDS):
            fresh = [
                new
                for new in self._better_than(_POSSIBLE)
                if not any(self._same(new, old) for old in searched)
            ]
            if not fresh:
                break
            for rivals in list(self._spread(self._rivals, fresh)):
                self._add(rivals)
            searched += fresh
            self._select()
        return self._better_than(_POSSIBLE)

    def without(self, instance: Found) -> Explanation:
        """Returns the scene as the other instances explain it, for judging this one."""
        likely = self._better_than(_LIKELY)
        others = [
            other
            for other in self.found
            if other is not instance and (other in likely or other.score > instance.score)
        ]
        return self.start.claimed_by(self._with_models(others))

    def _same(self, a: Found, b: Found) -> bool:
        model = self.models[a.obj_id]
        return (
            a.obj_id == b.obj_id
            and model.apart(a.T_world_model, b.T_world_model) < _SAME_INSTANCE * model.diameter
        )

    def _with_models(self, instances: Iterable[Found]) -> list[tuple[Model, Found]]:
        return [(self.models[found.obj_id], found) for found in instances]

    def _better_than(self, share: float) -> list[Found]:
        """Returns the found instances that score above a share of the scene's usual score."""
        # A poor sensor lowers every score, but a few low scores do not show that it is poor.
        scores = [_GOOD_SCORE, _GOOD_SCORE, *(found.score for found in self.found)]
        usual = np.clip(np.quantile(scores, _USUAL_QUANTILE), _GOOD_SCORE / 2, _GOOD_SCORE)
        return [found for found in self.found if found.score > share * usual]

    def _generate(
        self,
        model: Model,
        among: Array,
        known: Explanation,
        reference_points: int,
        random: np.random.Generator,
    ) -> Array:
        supports = self._planes[:_MOST_SUPPORTS] if known.table is None else [known.table]
        return generate_hypotheses(
            model, self._points.for_model(model, among, random), supports, known, reference_points, random
        )

    def _look_for(self, lacking: Counter[int], known: Explanation, attempt: int, effort: Round) -> None:
        """Adds hypotheses for the objects that lack instances, from the points that `known` leaves."""
        rest = self._points.unexplained(known)
        # The early stages read only the first three views, so each round puts others first.
        known = known.some_views(len(known.views), 3 * attempt)

        def look(obj_id: int) -> tuple[int, Array]:
            model, random = self.models[obj_id], np.random.default_rng([obj_id, attempt])
            poses = [self._generate(model, rest, known, effort.reference_points, random)]
            for doubtful in [found for found in self.found if found.obj_id == obj_id][-lacking[obj_id] :]:
                poses += [
                    near_symmetric_poses(model, doubtful.T_world_model),
                    slid_along_faces(model, doubtful.T_world_model, _SLIDES, random),
                ]
            # A crowded scene needs more hypotheses, since other objects' instances attract some.
            kept = 4 + 2 * lacking[obj_id] + lacking.total() // 3
            pruned = prune(model, np.vstack(poses), known, kept)
            restarts = effort.restarts * kept * min(len(known.views), 3)
            return obj_id, refine_with_restarts(model, pruned, known, kept, restarts, random)

        self._add(list(self._spread(look, sorted(lacking))))

    def _try_as_other_objects(self, look_alikes: LookAlikes) -> None:
        """Adds hypotheses that lay each object over the instances of the objects that resemble it."""
        possible = self._better_than(_POSSIBLE)
        for obj_id, count in self.counts.items():
            model = self.models[obj_id]
            if len(poses := look_alikes.poses(obj_id, possible)):
                poses = prune(model, poses, self.start, count + 2)
                self._add([(obj_id, refine_in_all_views(model, poses, self.start, count + 2))])

    def _rivals(self, instance: Found) -> list[tuple[int, Array]]:
        """Returns other poses, of any object of a like size, that could explain an instance's pixels."""
        own, T, known = self.models[instance.obj_id], instance.T_world_model, self.without(instance)
        rest = self._points.unexplained(known)
        gaps = np.linalg.norm(self._points.cloud.points[rest] - apply(T, own.centre), axis=1)
        rest, rivals = rest[gaps < _RIVAL_RADIUS * own.diameter], []
        for obj_id, model in self.models.items():
            if not RIVAL_SIZES[0] < model.diameter / own.diameter < RIVAL_SIZES[1]:
                continue
            random = np.random.default_rng(obj_id)
            poses = self._generate(
                model, rest, known, _RIVAL_REFERENCE_POINTS // min(len(known.views), 2), random
            )
            if model is own:
                poses = np.vstack([poses, slid_along_faces(model, T, _SLIDES, random)])
                # Near-symmetric poses are refined by themselves, so that the best of them are kept as rivals.
                similar = near_symmetric_poses(model, T)
                similar = refine_with_restarts(
                    model, similar, known, _RIVALS_KEPT, _RIVAL_RESTARTS, random, _RIVALS_APART
                )
                rivals.append((obj_id, similar))
            poses = prune(model, poses, known, _RIVALS_PRUNED, instance.score)
            poses = refine_with_restarts(model, poses, known, _RIVALS_KEPT, _RIVAL_RESTARTS, random)
            rivals.append((obj_id, poses))
        return rivals

    def _add(self, poses: Iterable[tuple[int, Array]]) -> None:
        for obj_id, new in poses:
            self.hypotheses[obj_id] = np.vstack([self.hypotheses[obj_id], new])

    def _select(self) -> None:
        self.found = select_instances(self.models, self.hypotheses, self.counts, self.start, self.found)

    def _estimate_conditions(self) -> None:
        """Estimates the conditions from the best instances, and refines every pose again under them."""
        best = sorted(self.found, key=lambda found: -found.score)
        best = [
            found
            for found in best
            if found.score > max(_LEAST_TRUSTED_SHARE * best[0].score, _LEAST_TRUSTED_SCORE)
        ] + list(self.settled)
        placed = [(self.models[found.obj_id], found.T_world_model) for found in best]
        self.start = learn_conditions(placed, self._blank, self._planes).claimed_by(
            self._with_models(self.settled)
        )

        def refined_again(obj_id: int) -> Array:
            return refine_in_all_views(
                self.models[obj_id], self.hypotheses[obj_id], self.start, 8 + 6 * self.counts[obj_id]
            )

        self.hypotheses |= dict(zip(self.counts, self._spread(refined_again, list(self.counts)), strict=True))
