"""Pose estimation without a start, for parts that depth cannot see and for cameras that have none.

`ColourSearch` proposes poses, `contour_acceptance` flags those that cannot be trusted, and `final_fit`
refines each on all views, with whatever depth is sound.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from viewsphere.annotation.findings import Finding, Fit, Placed
from viewsphere.annotation.fitting.depth_soundness import with_sound_depth
from viewsphere.annotation.fitting.final_fit import final_fit
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.unmodelled_things import PosedModel, unmodelled_things
from viewsphere.annotation.verification.acceptance import OTHER_PLACE_FLAG
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.contour_acceptance import (
    best_contender,
    candidate_of,
    contour_flags,
    rival_flags,
)
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.windows import eye_of
from viewsphere.registration.search.colour_search import ColourSearch, compete
from viewsphere.registration.search.contour_support import ContourSupport
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.inspection import SAME_POSE
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained
from viewsphere.registration.search.sweep_area import SweepArea

LEAST_VIEWS, LEAST_ARC_DEGREES = 3, 20
"""From fewer directions, a print on the ground or a smaller thing nearby can have a model's outline."""
_WORTH_SHOWING = 0.5
"""With less than this share of the support that it needs, a pose is dropped and its object is missing."""
_SPARE_SHARE = 0.7
"""A place for which the list has no room is a rival if it has this share of an instance's strength."""


@dataclass(frozen=True, eq=False)
class _ContestedPlace:
    """What fits best at one place, and all that competed there."""

    best: ContourSupport
    contenders: Sequence[ContourSupport]
    candidate: Candidate
    misfits: list[str]
    """The flags for what speaks against the best pose, apart from its rivals."""


def has_parallax(scene: Scene) -> bool:
    """Tells whether the views look from enough directions for a search without depth."""
    if len(views := scene.without_depth.search_views) < LEAST_VIEWS:
        return False
    directions = unit(np.array([eye_of(view) for view in views]) - scene.focus)
    return bool((directions @ directions.T).min() < np.cos(np.radians(LEAST_ARC_DEGREES)))


def search_in_colour(
    scene: Scene,
    models: Mapping[int, Model],
    counts: Counter[int],
    settled: Sequence[Placed],
    point: Array | None = None,
) -> list[Finding]:
    """Returns at most `counts` findings of each object, the best first. The models must be prepared.

    The `settled` instances are known to be there. With a `point` of the world, only poses that hold it count.
    """
    colour, listed = scene.without_depth, [models[obj_id] for obj_id in {*counts, *(i for i, _ in settled)}]
    focus = scene.focus if point is None else point
    blank = unexplained(colour.prepared(listed, focus))
    plane = scene.support(listed)
    area = SweepArea.of(plane, focus, is_at_focus=point is not None)
    spread = partial(parallel_map, description="Searching in colour")
    search = ColourSearch(blank, area, models, counts, [Found(*placed) for placed in settled], spread)
    search.run()
    settled_models = [(models[obj_id], T) for obj_id, T in settled]
    if occluders := _occluders(search, colour, counts, settled_models):
        search.allow_for(occluders)

    def contested(place: ContourSupport) -> _ContestedPlace:
        known = search.without(place)
        contenders = search.contenders(place, known) if place.beats_chance else [place]
        best = best_contender(contenders, counts)
        candidate = candidate_of(best, known)
        return _ContestedPlace(best, contenders, candidate, contour_flags(candidate, best, plane))

    worth_showing = [place for place in search.places if place.weakest >= _WORTH_SHOWING * place.chance]
    places = list(parallel_map(contested, worth_showing, "Checking poses"))
    flags = _listed_with_flags(places, counts)
    placed = [
        (place.candidate.model, place.candidate.best.T_world_model) for place in flags if not place.misfits
    ]
    others = [*settled_models, *((thing, np.eye(4)) for thing in occluders)]
    crops = scene.crops([*placed, *others]) if placed else []

    def fitted(place: _ContestedPlace) -> Finding:
        model, best = place.candidate.model, place.candidate.best
        if place.misfits:
            rough = Fit(best.T_world_model, SAME_POSE * model.diameter, None, None)
            return Finding(best.obj_id, rough, flags=tuple(flags[place]))
        return final_fit(
            place.candidate, flags[place], colour, with_sound_depth(crops, model, best.T_world_model)
        )

    return list(parallel_map(fitted, flags, "Fitting poses"))


def _occluders(
    search: ColourSearch, scene: Scene, counts: Counter[int], settled: Sequence[PosedModel]
) -> list[Model]:
    """Returns the things without a model that may be why an object's best poses lack support.

    Weaker poses are ignored. They often lie on such a thing, and would be taken to explain its edges.
    """
    ranked = sorted(search.places, key=lambda place: (not place.beats_chance, -place.strength))
    # A wrong pose can take the place of the right one, if an unknown thing hides part of the right one.
    certain = [place for place in ranked if place.is_plain and not search.is_outvoted(place)]
    doubtful = [
        place
        for obj_id, count in counts.items()
        for place in [each for each in ranked if each.contours.obj_id == obj_id][:count]
        if place not in certain and place.mean >= place.chance
    ]

    def posed(places: Sequence[ContourSupport]) -> list[PosedModel]:
        return [(place.contours.model, place.contours.T_world_model) for place in places]

    if not doubtful:
        return []
    return unmodelled_things(scene.views_in_order, posed(doubtful), [*settled, *posed(certain)])


def _listed_with_flags(
    places: Sequence[_ContestedPlace], counts: Counter[int]
) -> dict[_ContestedPlace, list[str]]:
    """Returns the flags of at most the listed number of places for each object, the best first."""
    ranked = sorted(places, key=lambda place: (bool(place.misfits), -place.best.strength))
    # The contests of two places can have the same winner.
    ranked = [
        place
        for index, place in enumerate(ranked)
        if not any(compete(place.best.contours, better.best.contours) for better in ranked[:index])
    ]
    lacking = counts - Counter(place.candidate.best.obj_id for place in ranked if not place.misfits)
    flags = {}
    for obj_id, count in counts.items():
        own = [place for place in ranked if place.candidate.best.obj_id == obj_id]
        best_spare = max((place.best.strength for place in own[count:] if not place.misfits), default=0)
        for place in own[:count]:
            elsewhere = [OTHER_PLACE_FLAG] if best_spare > _SPARE_SHARE * place.best.strength else []
            flags[place] = place.misfits or rival_flags(place.best, place.contenders, lacking) or elsewhere
    return flags
