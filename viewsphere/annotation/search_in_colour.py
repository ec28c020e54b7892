"""Pose estimation without a start, for parts that depth cannot see and for cameras that have none.

`ColourSearch` proposes poses, `contour_acceptance` flags those that cannot be trusted, and `final_fit`
refines each on all views, with whatever depth is sound.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from viewsphere.annotation.findings import Finding, Fit, Placed
from viewsphere.annotation.fitting.depth_soundness import with_sound_depth
from viewsphere.annotation.fitting.final_fit import final_fit
from viewsphere.annotation.scene import Scene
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
from viewsphere.registration.search.colour_search import ColourSearch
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

    def contested(place: ContourSupport) -> tuple[ContourSupport, list[ContourSupport], Candidate]:
        known = search.without(place)
        contenders = search.contenders(place, known) if place.beats_chance else [place]
        best = best_contender(contenders, counts)
        return best, contenders, candidate_of(best, known)

    places = [place for place in search.places if place.weakest >= _WORTH_SHOWING * place.chance]
    flagged = _flagged(list(parallel_map(contested, places, "Checking poses")), counts, plane)
    placed = [(each.model, each.best.T_world_model) for each, _, is_there in flagged if is_there]
    crops = scene.crops([*placed, *((models[obj_id], T) for obj_id, T in settled)]) if placed else []

    def fitted(job: tuple[Candidate, list[str], bool]) -> Finding:
        candidate, flags, is_there = job
        model, T = candidate.model, candidate.best.T_world_model
        if not is_there:
            return Finding(
                candidate.best.obj_id, Fit(T, SAME_POSE * model.diameter, None, None), flags=tuple(flags)
            )
        return final_fit(candidate, flags, colour, with_sound_depth(crops, model, T))

    return list(parallel_map(fitted, flagged, "Fitting poses"))


def _flagged(
    places: Sequence[tuple[ContourSupport, list[ContourSupport], Candidate]],
    counts: Counter[int],
    plane: Array,
) -> list[tuple[Candidate, list[str], bool]]:
    """Returns the listed number of candidates for each object, their flags, and whether something is
    there."""
    misfits = {best: contour_flags(candidate, best, plane) for best, _, candidate in places}
    ranked = sorted(places, key=lambda place: (bool(misfits[place[0]]), -place[0].strength))
    lacking = counts - Counter(best.contours.obj_id for best in misfits if not misfits[best])
    flagged = []
    for obj_id, count in counts.items():
        own = [place for place in ranked if place[0].contours.obj_id == obj_id]
        spares = [best.strength for best, _, _ in own[count:] if not misfits[best]]
        for best, contenders, candidate in own[:count]:
            flags = misfits[best] or rival_flags(best, contenders, lacking)
            if not flags and max(spares, default=0) > _SPARE_SHARE * best.strength:
                flags = [OTHER_PLACE_FLAG]
            flagged.append((candidate, flags, not misfits[best]))
    return flagged
