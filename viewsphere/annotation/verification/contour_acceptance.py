"""The rules by which a pose is accepted or flagged on the colour images alone.

Depth is no evidence here, for or against: it is missing on black parts, and sees through glass and mirrors.
"""

from collections.abc import Collection, Sequence

from viewsphere.annotation.findings import UNCONFIRMED
from viewsphere.annotation.fitting.disambiguation import CLEAR_LEAD
from viewsphere.annotation.verification.acceptance import (
    WHAT_TO_DO,
    contradiction_flags,
    other_object_flag,
    other_pose_flag,
    visibility_flags,
)
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.consistency import SUNK_CLAUSE
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.contour_support import ContourSupport
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.inspection import SAME_POSE, inspect

_SUNK = SAME_POSE
"""A pose that reaches this many diameters below the support cannot be put right by its fit."""


def candidate_of(support: ContourSupport, known: Explanation) -> Candidate:
    """Returns the candidate for a pose, without rivals."""
    contours = support.contours
    best = inspect(contours.obj_id, contours.model, contours.T_world_model, known, refine=False)
    return Candidate(contours.model, best, known)


def contour_flags(candidate: Candidate, support: ContourSupport, plane: Array) -> list[str]:
    """Flags a pose that is hardly seen, has another colour, or whose contour is not there all round.

    The `plane` is where things are thought to lie. A pose that reaches below it says that the plane is wrong,
    so it needs plain support, and on that part of its contour too. Chance matches to a print lie half sunk.
    """
    if flags := visibility_flags(candidate) or contradiction_flags(candidate):
        return flags
    lowest = (apply(candidate.best.T_world_model, candidate.model.solid.corners) @ plane[:3] + plane[3]).min()
    is_sunk = lowest < -_SUNK * candidate.model.diameter
    if is_sunk and not (support.is_plain and support.mean_below(plane) >= support.chance / 2):
        return [f"{UNCONFIRMED}: {SUNK_CLAUSE}. {WHAT_TO_DO}"]
    if support.beats_chance:
        return []
    return [f"{UNCONFIRMED}: the images do not show over a quarter of its contour. {WHAT_TO_DO}"]


def best_contender(contenders: Sequence[ContourSupport], wanted: Collection[int]) -> ContourSupport:
    """Returns the pose of a wanted object that leads the others. The first contender is one."""
    best = contenders[0]
    for other in contenders[1:]:
        if other.contours.obj_id in wanted and other.beats_chance and other.lead_over(best) > 0:
            best = other
    return best


def rival_flags(
    best: ContourSupport, contenders: Sequence[ContourSupport], lacking: Collection[int]
) -> list[str]:
    """Flags another pose that fits about as well, and another object that does so and is lacking or
    better."""
    own, model = best.contours, best.contours.model
    for rival in sorted(contenders, key=lambda each: -each.strength):
        other = rival.contours
        if other.obj_id == own.obj_id:
            gap = model.apart(own.T_world_model, other.T_world_model)
            if gap > SAME_POSE * model.diameter and best.lead_over(rival) < CLEAR_LEAD:
                return [other_pose_flag(gap)]
        elif rival.beats_chance:
            is_lacking = other.obj_id in lacking
            if best.lead_over(rival) < (CLEAR_LEAD if is_lacking else 0):
                return [other_object_flag(other.obj_id, is_lacking)]
    return []
