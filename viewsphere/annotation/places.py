"""For each place at which the search put an instance: what fits best there, and what fits next best."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.annotation.findings import Fit
from viewsphere.annotation.pictures import Picture
from viewsphere.annotation.refine import refine_pose
from viewsphere.arrays import Array
from viewsphere.search.aspects import SURFACE_POINTS
from viewsphere.search.choosing import are_near
from viewsphere.search.explanation import Explanation, Found
from viewsphere.search.inspection import Inspection, inspect
from viewsphere.search.model import Model

SAME_POSE = 0.08
"""In diameters. Poses closer than this are one answer: benchmarks forgive a tenth."""
_OUT_OF_REACH = 0.3
"""A pose whose merit is this far below the best one's cannot catch up on inspection."""
_MOST_INSPECTIONS = 36
"""Times the number of views. Few views need more contenders inspected, and leave the time for it."""
_SAME_PLACE = 0.25
"""Of the sum of two diameters."""


@dataclass(frozen=True, eq=False)
class Place:
    best: Inspection
    rivals: list[Inspection]
    """Other poses and other objects, the best first."""
    known: Explanation
    """The scene with the other places' instances."""


def inspect_place(
    found: Found,
    pools: Mapping[int, Array],
    models: Mapping[int, Model],
    known: Explanation,
    wanted: Collection[int],
) -> Place:
    """The best pose is of a `wanted` object; the rivals are of any."""
    own, contenders = models[found.obj_id], []
    for obj_id, poses in pools.items():
        model = models[obj_id]
        if not len(poses) or not len(
            poses := poses[are_near(model, poses, own, found.T_world_model, _SAME_PLACE)]
        ):
            continue
        merits = known.merit(model, poses, SURFACE_POINTS)
        order = np.argsort(-merits)
        contenders += [
            (merits[i], obj_id, poses[i]) for i in order[model.distinct(poses[order], SAME_POSE / 2, 8)]
        ]
    contenders.sort(key=lambda contender: -contender[0])
    first = next(each for each in contenders if each[1] in wanted)
    contenders = [
        first,
        *(each for each in contenders if each is not first and each[0] > first[0] - _OUT_OF_REACH),
    ]
    contenders = contenders[: int(np.clip(_MOST_INSPECTIONS // len(known.views), 4, 10))]
    inspected = [inspect(obj_id, models[obj_id], T, known) for _, obj_id, T in contenders]
    inspected = sorted(inspected, key=lambda each: inspected[0].lead_over(each).mean())
    best = next(each for each in inspected if each.obj_id in wanted)
    return Place(best, [other for other in inspected if not is_same(other, best, models[best.obj_id])], known)


def final_fit(place: Place, model: Model, pictures: Sequence[Picture]) -> Fit:
    """The best pose, fitted to all views at their full resolution.

    What was judged must be what is stored. So a fit that leaves its own error bar and scores worse for it,
    as when it follows a screw's thread or poor depth, gives way to the judged pose, with a bar that holds both.
    """
    best = place.best
    fit = refine_pose(model, best.T_world_model, pictures)
    moved = model.apart(fit.T_world_model, best.T_world_model)
    if moved > max(fit.error_mm, SAME_POSE / 4 * model.diameter):
        after = inspect(best.obj_id, model, fit.T_world_model, place.known, refine=False)
        if after.score < best.score or moved > SAME_POSE * model.diameter:
            return replace(
                fit, T_world_model=best.T_world_model, error_mm=float(np.hypot(fit.error_mm, moved))
            )
    return fit


def is_same(a: Inspection, b: Inspection, model: Model) -> bool:
    return a.obj_id == b.obj_id and model.apart(a.T_world_model, b.T_world_model) < SAME_POSE * model.diameter
