"""Finding listed instances in posed views, in rounds that look ever harder at what is still unexplained."""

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
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scene_points import ScenePoints
from viewsphere.registration.search.view_maps import ViewMaps

_CONTEST_VOTERS, _CONTEST_RESTARTS, _CONTEST_ROUNDS = 120, 400, 3
_SURE, _LIKELY, _POSSIBLE = 0.75, 0.5, 0.25
"""Shares of the usual score. A likely instance hides what is behind it, and a possible one is worth
contesting."""
_GOOD_SCORE = 0.7
_TEACHING = 0.3
"""The least score of an instance from which conditions are learnt. Clutter reaches a little less."""
_POINT_SPACING = 0.04
"""In diameters of the smallest model."""
_MOST_SUPPORTS = 3
_RIVAL_SIZES = 0.75, 1.8
"""Of an instance's diameter. A smaller model does not fill its outline, and a larger one may be its whole."""


class Round(NamedTuple):
    voters: int
    """How many of the scene's points vote for each model."""
    restarts: int
    """Of ICP, for each pose that is kept."""
    good_enough: float
    """The share of the usual score above which an instance's pixels are passed over."""


QUICK = Round(120, 0, _SURE), Round(300, 0, _SURE), Round(400, 0, _LIKELY)
THOROUGH = Round(300, 6, _SURE), Round(600, 6, _SURE), Round(800, 6, _SURE), Round(800, 6, _LIKELY)


class PreparedView(NamedTuple):
    maps: ViewMaps
    sensor: str
    planes: list[Array]
    """Its largest planes, in the world."""


def prepare_view(
    frame: ReducedView, T_camera_world: Array, largest_mm: float, sensor: str = ""
) -> PreparedView:
    background, planes = frame.background(largest_mm)
    return PreparedView(
        maps_of(frame, T_camera_world, background), sensor, [p @ T_camera_world for p in planes]
    )


def unexplained(views: Sequence[PreparedView]) -> Explanation:
    return Explanation([view.maps for view in views], [view.sensor for view in views])


class Search:
    """One search of a still scene for `counts[obj_id]` instances of each object, beside `settled` ones.

    Models that are not counted only compete for the places that the counted ones take. `spread` maps a
    function over items, on several threads if it likes.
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
        """With the sensors' noise as last measured, and with the settled instances alone."""
        smallest = min(models[obj_id].diameter for obj_id in self.counts)
        self._points = ScenePoints.of(self._blank, _POINT_SPACING * smallest)
        self.hypotheses = {obj_id: np.zeros((0, 4, 4)) for obj_id in models}
        """All poses that came through sifting, by object. The chosen ones' rivals are among them."""
        self.found: list[Found] = []

    def run(self, rounds: Sequence[Round] = THOROUGH) -> list[Found]:
        """At most the listed number of each object, doubtful poses included."""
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
            self._choose()
            if attempt < 2:
                self._measure()
        return self.found

    def search_rivals(self) -> list[Found]:
        """Searches each instance's own place again, for a better pose of its object or of another one.

        It gives more instances than were asked for, where more are possible. A look-alike may have used up
        an object's count, and how well a spare one fits shows how well clutter can.
        """
        self.counts = Counter({obj_id: count + 1 + count // 2 for obj_id, count in self.counts.items()})
        self._choose()
        contested: list[Found] = []
        for _ in range(_CONTEST_ROUNDS):
            fresh = [
                new
                for new in self._better_than(_POSSIBLE)
                if not any(self._same(new, old) for old in contested)
            ]
            if not fresh:
                break
            for rivals in list(self._spread(self._rivals, fresh)):
                self._add(rivals)
            contested += fresh
            self._choose()
        return self._better_than(_POSSIBLE)

    def without(self, instance: Found) -> Explanation:
        """The scene as the other instances explain it."""
        likely = self._better_than(_LIKELY)
        others = [
            other
            for other in self.found
            if other is not instance and (other in likely or other.score > instance.score)
        ]
        return self.start.claimed_by(self._with_models(others))

    def _same(self, a: Found, b: Found) -> bool:
        model = self.models[a.obj_id]
        return a.obj_id == b.obj_id and model.apart(a.T_world_model, b.T_world_model) < 0.05 * model.diameter

    def _with_models(self, instances: Iterable[Found]) -> list[tuple[Model, Found]]:
        return [(self.models[found.obj_id], found) for found in instances]

    def _better_than(self, share: float) -> list[Found]:
        # A poor sensor lowers every score, but a few low scores do not show that it is poor.
        scores = [_GOOD_SCORE, _GOOD_SCORE, *(found.score for found in self.found)]
        usual = np.clip(np.quantile(scores, 0.75), _GOOD_SCORE / 2, _GOOD_SCORE)
        return [found for found in self.found if found.score > share * usual]

    def _guesses(
        self, model: Model, among: Array, known: Explanation, voters: int, random: np.random.Generator
    ) -> Array:
        supports = self._planes[:_MOST_SUPPORTS] if known.table is None else [known.table]
        return generate_hypotheses(
            model, self._points.for_model(model, among, random), supports, known, voters, random
        )

    def _look_for(self, lacking: Counter[int], known: Explanation, attempt: int, effort: Round) -> None:
        rest = self._points.unexplained(known)
        known = known.some_views(len(known.views), 3 * attempt)

        def look(obj_id: int) -> tuple[int, Array]:
            model, random = self.models[obj_id], np.random.default_rng([obj_id, attempt])
            poses = [self._guesses(model, rest, known, effort.voters, random)]
            for doubtful in [found for found in self.found if found.obj_id == obj_id][-lacking[obj_id] :]:
                poses += [
                    near_symmetric_poses(model, doubtful.T_world_model),
                    slid_along_faces(model, doubtful.T_world_model, 60, random),
                ]
            kept = 4 + 2 * lacking[obj_id] + lacking.total() // 3
            sifted = prune(model, np.vstack(poses), known, kept)
            restarts = effort.restarts * kept * min(len(known.views), 3)
            return obj_id, refine_with_restarts(model, sifted, known, kept, restarts, random)

        self._add(list(self._spread(look, sorted(lacking))))

    def _rivals(self, instance: Found) -> list[tuple[int, Array]]:
        own, T, known = self.models[instance.obj_id], instance.T_world_model, self.without(instance)
        rest = self._points.unexplained(known)
        gaps = np.linalg.norm(self._points.cloud.points[rest] - apply(T, own.centre), axis=1)
        rest, rivals = rest[gaps < 0.55 * own.diameter], []
        for obj_id, model in self.models.items():
            if not _RIVAL_SIZES[0] < model.diameter / own.diameter < _RIVAL_SIZES[1]:
                continue
            random = np.random.default_rng(obj_id)
            poses = self._guesses(model, rest, known, _CONTEST_VOTERS // min(len(known.views), 2), random)
            if model is own:
                poses = np.vstack([poses, slid_along_faces(model, T, 60, random)])
                # Look-alike poses are sifted by themselves, so that the best of them are kept as rivals.
                rivals.append(
                    (
                        obj_id,
                        refine_with_restarts(
                            model,
                            near_symmetric_poses(model, T),
                            known,
                            4,
                            _CONTEST_RESTARTS,
                            random,
                            apart=0.1,
                        ),
                    )
                )
            sifted = prune(model, poses, known, 6, instance.score)
            rivals.append((obj_id, refine_with_restarts(model, sifted, known, 4, _CONTEST_RESTARTS, random)))
        return rivals

    def _add(self, poses: Iterable[tuple[int, Array]]) -> None:
        for obj_id, new in poses:
            self.hypotheses[obj_id] = np.vstack([self.hypotheses[obj_id], new])

    def _choose(self) -> None:
        self.found = select_instances(self.models, self.hypotheses, self.counts, self.start)

    def _measure(self) -> None:
        """Learns the conditions from the best instances, and fits every pose again under them."""
        best = sorted(self.found, key=lambda found: -found.score)
        best = [found for found in best if found.score > max(0.7 * best[0].score, _TEACHING)] + list(
            self.settled
        )
        placed = [(self.models[found.obj_id], found.T_world_model) for found in best]
        self.start = learn_conditions(placed, self._blank, self._planes).claimed_by(
            self._with_models(self.settled)
        )

        def settled_pool(obj_id: int) -> Array:
            return refine_in_all_views(
                self.models[obj_id], self.hypotheses[obj_id], self.start, 8 + 6 * self.counts[obj_id]
            )

        self.hypotheses |= dict(zip(self.counts, self._spread(settled_pool, list(self.counts)), strict=True))
        self._choose()
