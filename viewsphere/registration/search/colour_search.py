"""The search without depth: models are swept over a plane, refined on edges, and judged by their contours.

Each round looks for what is still lacking, in one `Stance`. An instance is sure if its contour beats chance,
and plain if it does so by far. Sure instances hide what is behind them, and tell the views' offsets and the
true height of the plane. Only plain ones end the search for their object.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.registration.search.conditions import learn_conditions
from viewsphere.registration.search.contour_support import ContourSupport, PosedContours
from viewsphere.registration.search.explanation import Explanation, Found
from viewsphere.registration.search.hypotheses import (
    best_poses,
    near_symmetric_poses,
    perturbed,
    slid_along_faces,
)
from viewsphere.registration.search.inspection import SAME_POSE
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.print_turns import turned_by_texture
from viewsphere.registration.search.resting_poses import Stance, poses_over_origin
from viewsphere.registration.search.same_place import is_same_place
from viewsphere.registration.search.search import RIVAL_SIZES
from viewsphere.registration.search.sweep_area import SweepArea
from viewsphere.registration.search.template_sweep import TemplateSweep

_ROUGH_ICP = (0, 8), (0, 6), (0, 5), (0, 4), (0, 3), (0, 3)
_FINE_ICP = (0, 3), (0, 2.5), (0, 2), (0, 2)
"""Two schedules of ICP on edges alone. The second number of each step is its reach in pixels."""
_VIEWS, _VIEWS_FOR_MANY_POSES = 12, 8
"""Sweeps and rough ICP use this many views, and fewer for the stances that have thousands of poses."""
_ROUGH_POINTS, _FINE_POINTS = 100, 300
"""ICP and scoring use half of these numbers of contour points in each view."""
_STARTS, _STARTS_PER_INSTANCE, _STARTS_PER_TILE, _RIVAL_STARTS = 50, 20, 3, 30
"""ICP starts from this many of a sweep's best distinct poses."""
_STARTS_AMONG_INSTANCES = 40
"""Things stand together, so a tile that holds a known instance gets this many starts of its own."""
_PEAKS_PER_START = 6
"""Those are taken from this many times as many poses, since neighbouring ones are seldom distinct."""
_STARTS_APART, _SAME_MINIMUM = 0.06, 0.03
"""Starts lie this many diameters apart, and refined poses that are nearer have found the same minimum."""
_RESTARTS, _SLIDES = 16, 20
"""Each promising pose is perturbed this often, and slid this often along its faces."""
_SPARE_POSES, _SPARE_PARENTS = 7, 2
"""A round keeps this many more poses of an object than it lacks instances, and restarts ICP round fewer."""
_RIVAL_POSES = 3
"""An instance is compared with this many poses of its own object, and with one of each other."""
_PROMISING_TILES, _CENTRAL_TILES = 7, 5
"""The rarer stances are tried only in so many tiles: those that the cameras look at, and then those in which
a resting pose scored best."""


class ColourSearch:
    """One search of a still scene in views without depth.

    Args:
        blank: The views, with nothing claimed.
        area: Where to look.
        models: The models by object id. Those without a count are only tried as rivals.
        counts: How many instances of each object to find.
        settled: Instances whose poses are known already. They are not searched for, and not counted.
        spread: A function like `map`, which may use several threads.
    """

    def __init__(
        self,
        blank: Explanation,
        area: SweepArea,
        models: Mapping[int, Model],
        counts: Mapping[int, int],
        settled: Sequence[Found] = (),
        spread: Callable[..., Iterable[Any]] = map,
    ) -> None:
        self._models, self._counts, self._settled, self._spread = models, Counter(counts), settled, spread
        self._blank, self._area, self._conditions = blank, area, replace(blank, measured=True)
        self._hypotheses: list[PosedContours] = []
        self._promising_tiles: dict[int, list[Array]] = {}
        self._found: dict[PosedContours, Found] = {}
        self.places: list[ContourSupport] = []
        """The best pose at each place, the strongest first. There may be more than were asked for."""
        self._learn_conditions()

    def run(self) -> None:
        """Fills `places`. After a round that finds something, the likeliest stance is tried again."""
        stances, most = self._area.stances, [0, 0]
        while stances and (lacking := self._counts - _counted(self._plain())):
            stance, known = stances.pop(0), self._claimed_by(self._known(self._plain()))
            jobs = [(obj_id, count, stance, known) for obj_id, count in sorted(lacking.items())]
            for hypotheses in list(self._spread(lambda job: self._look_for(*job), jobs)):
                self._hypotheses += hypotheses
            self._select()
            found = [(self._counts & _counted(places)).total() for places in (self._plain(), self._sure())]
            if found > most:
                stances, most = list(dict.fromkeys([Stance.RESTING, *stances])), found
                self._learn_conditions()
                self._select()

    def allow_for(self, occluders: Sequence[Model]) -> None:
        """Fills `places` again, given solid things in the world's frame that hide what is behind them."""
        in_world = np.eye(4)
        self._conditions = self._conditions.claimed_by((each, Found(0, in_world)) for each in occluders)
        self._hypotheses = [
            pose
            for pose in self._hypotheses
            if not any(is_same_place(pose.model, pose.T_world_model, each, in_world) for each in occluders)
        ]
        self._select()

    def without(self, place: ContourSupport) -> Explanation:
        """Returns the scene as the settled instances and the sure ones at other places explain it."""
        return self._claimed_by(self._known(other for other in self._sure() if other is not place))

    def is_outvoted(self, place: ContourSupport) -> bool:
        """Tells whether another pose of the object at this place has better support where they differ."""
        own, known = place.contours, self.without(place)
        rivals = [
            each
            for each in self._hypotheses
            if each.obj_id == own.obj_id
            and compete(each, own)
            and own.model.apart(each.T_world_model, own.T_world_model) > SAME_POSE * own.model.diameter
        ]
        support = ContourSupport(own, known)
        return any(ContourSupport(each, known).lead_over(support) > 0 for each in rivals)

    def contenders(self, place: ContourSupport, known: Explanation) -> list[ContourSupport]:
        """Searches a place again, and returns all poses and objects that fit there, its own first."""
        own, poses = place.contours, [place.contours]
        tile = self._on_plane(own.model, own.T_world_model)
        for obj_id, model in self._models.items():
            if RIVAL_SIZES[0] < model.diameter / own.model.diameter < RIVAL_SIZES[1]:
                starts = self._swept(model, Stance.RESTING, [tile], known, _RIVAL_STARTS)[0]
                if model is own.model:
                    starts = np.vstack([near_symmetric_poses(model, own.T_world_model), starts])
                kept, sought = (_RIVAL_POSES, 1) if model is own.model else (1, 0)
                poses += self._refined(obj_id, starts, known, kept, sought)
        poses += [each for each in self._hypotheses if each is not own]
        others = [other.contours for other in self._sure() if other is not place]
        # A neighbour's own pose is no rival, but a whole that spans this place and the neighbour's is.
        here = [
            each
            for each in poses[1:]
            if compete(each, own) and not any(each.obj_id == o.obj_id and compete(each, o) for o in others)
        ]
        return [ContourSupport(each, known) for each in [own, *here]]

    def _sure(self) -> list[ContourSupport]:
        return [place for place in self.places if place.beats_chance]

    def _plain(self) -> list[ContourSupport]:
        return [place for place in self.places if place.is_plain]

    def _known(self, places: Iterable[ContourSupport]) -> list[Found]:
        return [*self._settled, *(self._instance(place.contours) for place in places)]

    def _placed(self) -> list[tuple[Model, Array]]:
        """The (model, T_world_model) of the settled and the sure instances."""
        return [(self._models[found.obj_id], found.T_world_model) for found in self._known(self._sure())]

    def _on_plane(self, model: Model, T_world_model: Array) -> Array:
        return apply(invert(self._area.T_world_plane) @ T_world_model, model.centre)[:2]

    def _instance(self, contours: PosedContours) -> Found:
        """Each pose has one `Found`, which keeps its renderings."""
        return self._found.setdefault(contours, Found(contours.obj_id, contours.T_world_model))

    def _claimed_by(self, instances: Iterable[Found]) -> Explanation:
        return self._conditions.claimed_by((self._models[found.obj_id], found) for found in instances)

    def _look_for(self, obj_id: int, count: int, stance: Stance, known: Explanation) -> list[PosedContours]:
        model = self._models[obj_id]
        if stance is Stance.RESTING:
            wanted = _STARTS + _STARTS_PER_INSTANCE * count
            centres = [self._on_plane(*each) for each in self._placed()]
            starts, tiles = self._swept(model, stance, None, known, wanted, centres)
            self._promising_tiles[obj_id] = tiles[: _PROMISING_TILES + count - 1]
        else:
            starts = self._swept(model, stance, self._promising_tiles.get(obj_id), known, 3 * _STARTS)[0]
        return self._refined(obj_id, starts, known, count + _SPARE_POSES, count)

    def _swept(
        self,
        model: Model,
        stance: Stance,
        tiles: Sequence[Array] | None,
        known: Explanation,
        count: int,
        occupied: Sequence[Array] = (),
    ) -> tuple[Array, list[Array]]:
        """Returns starts for ICP in the tiles, by default in all, and the tiles, the most promising first."""
        area = self._area
        views = known.views[: _VIEWS if stance is Stance.RESTING else _VIEWS_FOR_MANY_POSES]
        sweep = TemplateSweep(model, views, area.T_world_plane, area.focus)
        tiles = area.tiles(sweep.tile_mm, known.views) if tiles is None else tiles
        templates, poses, scores = poses_over_origin(model, stance, area.height), [], []
        for tile in tiles:
            placed, own = sweep.best_positions(templates, tile)
            own = np.where(area.admits(model, placed), own, -np.inf)
            best = np.argsort(-own)[: _PEAKS_PER_START * count]
            poses.append(placed[best])
            scores.append(own[best])
        # Markers and prints attract so many poses that a faint part needs starts that are its tile's own.
        is_occupied = (any(np.abs(at - tile).max() < sweep.tile_mm / 2 for at in occupied) for tile in tiles)
        shares = [_STARTS_AMONG_INSTANCES if each else _STARTS_PER_TILE for each in is_occupied]
        starts = [own[model.distinct(own, _STARTS_APART, n)] for own, n in zip(poses, shares, strict=True)]
        starts.append(np.vstack(poses)[np.argsort(-np.concatenate(scores))[: _PEAKS_PER_START * count]])
        ranked, most = np.vstack(starts), count + sum(shares)
        by_score = np.argsort([-own[0] for own in scores]).tolist()
        by_best = [tiles[i] for i in dict.fromkeys([*range(len(tiles))[:_CENTRAL_TILES], *by_score])]
        return ranked[model.distinct(ranked, _STARTS_APART, most)], by_best

    def _refined(
        self, obj_id: int, starts: Array, known: Explanation, kept: int, sought: int
    ) -> list[PosedContours]:
        """Returns the best `kept` distinct poses that ICP on edges reaches.

        The best `sought` ones are also turned, slid and perturbed, to escape local minima.
        """
        model, random = self._models[obj_id], np.random.default_rng(obj_id)

        def best_of(poses: Array, count: int) -> Array:
            poses = known.some_views(_VIEWS).refine(model, poses, _ROUGH_POINTS, _ROUGH_ICP)
            return best_poses(model, poses, known, _ROUGH_POINTS, count, 1, _SAME_MINIMUM)

        poses = best_of(starts, 3 * kept)
        if sought:
            parents = poses[model.distinct(poses, 2 * SAME_POSE, sought + _SPARE_PARENTS)]
            others = [near_symmetric_poses(model, T) for T in parents[:sought]]
            others += [slid_along_faces(model, T, _SLIDES, random) for T in parents[:sought]]
            others.append(perturbed(model, parents, _RESTARTS * len(parents), random))
            poses = best_of(np.vstack([poses, *others]), 3 * kept)
        poses = known.refine(model, poses, _FINE_POINTS, _FINE_ICP)
        poses = np.array([turned_by_texture(model, T, known) for T in poses])
        poses = best_poses(model, poses, known, _FINE_POINTS, kept, 1, SAME_POSE)
        return [PosedContours(obj_id, model, T, known.views) for T in poses[self._area.admits(model, poses)]]

    def _select(self) -> None:
        """Takes the strongest pose, judges the rest on what it leaves, and repeats."""
        known, self.places = self._claimed_by(self._settled), []
        free = [
            each for each in self._hypotheses if not any(self._is_at(each, found) for found in self._settled)
        ]
        left = [ContourSupport(each, known) for each in free]
        while sure := [each for each in left if each.beats_chance]:
            # Claims change a pose's support little, so within a pass only the leaders' is measured again.
            for stale in sorted(sure, key=_rank):
                if stale in left and (best := ContourSupport(stale.contours, known)).beats_chance:
                    left = self._without_rivals_of(best, left)
                    known = known.claimed_by([(best.contours.model, self._instance(best.contours))])
            left = [ContourSupport(each.contours, known) for each in left]
        while left:
            left = self._without_rivals_of(max(left, key=lambda each: each.strength), left)

    def _without_rivals_of(self, best: ContourSupport, left: list[ContourSupport]) -> list[ContourSupport]:
        """Gives a pose its place, and returns the poses that are elsewhere."""
        self.places.append(best)
        return [each for each in left if not compete(each.contours, best.contours)]

    def _is_at(self, contours: PosedContours, found: Found) -> bool:
        return is_same_place(
            contours.model, contours.T_world_model, self._models[found.obj_id], found.T_world_model
        )

    def _learn_conditions(self) -> None:
        """Estimates the views' offsets, the edges' noise and the plane's height from the known instances."""
        if placed := self._placed():
            self._conditions = learn_conditions(placed, self._blank, ())
            T_plane_world = invert(self._area.T_world_plane)
            lowest = [apply(T_plane_world @ T, model.solid.corners)[:, 2].min() for model, T in placed]
            # Things lie on each other, but never below their support.
            lift = np.sort(lowest)[(len(lowest) - 1) // 3]
            self._area = replace(
                self._area, T_world_plane=self._area.T_world_plane @ rigid(None, (0, 0, lift))
            )


def _rank(support: ContourSupport) -> float:
    """Size counts, so that a whole goes before a model that has the shape of one of its parts."""
    return -support.strength * support.contours.model.diameter**0.5


def _counted(places: Iterable[ContourSupport]) -> Counter[int]:
    return Counter(place.contours.obj_id for place in places)


def compete(a: PosedContours, b: PosedContours) -> bool:
    """Tells whether two poses are at one place, so that only one of them can be right."""
    return is_same_place(a.model, a.T_world_model, b.model, b.T_world_model)
