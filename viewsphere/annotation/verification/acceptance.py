"""The rules by which a candidate is accepted or flagged.

The images must not contradict its pose, its score must be above what clutter can reach, and it must lead its
best rival. Scores are those of `Inspection`. In one view of clutter the search finds chance scores of up to
about 0.9, and the lead of one look-alike pose over another scatters by 0.04. Both shrink as views are added.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCONFIRMED
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.consistency import (
    has_depth,
    inconsistencies,
    rim_share,
    visible_shares,
)
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.evidence import BEHIND_CLUTTER, BEHIND_INSTANCE, OUTLINE, OUTLINE_FOUND
from viewsphere.registration.search.explanation import Explanation

_LEAST_VISIBLE = 1 / 3
"""The best third of the views must show this share of the model. Less of it would fit many things."""
_LEAST_LEAD = 0.12
"""In one view, a pose must lead its rival by this: three times the scatter of such a lead."""
_LEAST_SUPPORT, _ONE_VIEW_SUPPORT = 0.72, 0.26
"""The first is the least score with many views, and the second is what one view needs on top."""
_CLEAR_LEAD = 0.4
"""Half of the lead over the best rival counts towards that score, up to a lead of this size."""
_HIDING_SUPPORT, _NEIGHBOURS_SUPPORT = 0.6, 0.2
"""The needed score rises by the first times the share behind clutter, where a wrong pose can hide its misfit.
It falls by the second times the share behind other instances, which have a reason to hide it.
"""
_COARSE_RIM = 0.18
"""From this `rim_share` on, depth says ever less about the shape."""
_DEPTH_PART = 0.4
"""Depth earns this much of a right pose's score. A view without depth is credited with it."""
WHAT_TO_DO = "Look at it in `viewsphere ui`, and accept or move it"
OTHER_PLACE_FLAG = (
    f"{AMBIGUOUS}: one more place than you listed fits this object as well. List every instance that the"
    " scene holds, or accept the right one"
)
_COARSE_RIM_SUPPORT = 2
"""The needed score rises by this times the `rim_share` beyond `_COARSE_RIM`."""
_SMALL_PX = 48
"""In a single view, the needed score rises for a model that is fewer pixels across than this. It has few
independent measurements: a round part of under 40 pixels has fitted a webcam as well as true objects fit."""
_SURPLUS_RIVAL_LEAD = 1 / 4
"""An object that the list has no room for must lead by this share of the least lead to raise a flag."""
_LOOK_ALIKE_LEADS = 2
"""Over a rival that looks the same, a pose must lead by this many least leads."""


def least_lead(known: Explanation) -> float:
    """Returns the difference in score by which a pose must lead its rival in these views."""
    return _LEAST_LEAD / known.independent_views**0.5


def flag_candidates(
    candidates: Sequence[Candidate], counts: Counter[int]
) -> list[tuple[Candidate, list[str]]]:
    """Returns at most the listed number of candidates for each object, the best first, with their flags."""
    ranked = sorted(candidates, key=lambda each: -each.best.score)
    ranked = [
        c for i, c in enumerate(ranked) if not any(better.is_same_answer(c.best) for better in ranked[:i])
    ]
    misfits = {each: _misfit_flags(each) for each in ranked}
    own_flags = {each: visibility_flags(each) or misfits[each] for each in ranked}
    ranked.sort(key=lambda each: bool(own_flags[each]))
    # A place can be surely one object's, though too little of it shows to confirm a pose.
    taken = [each for each in ranked if not misfits[each] and not _other_object_flags(each, counts)]
    lacking, flagged = counts - Counter(each.best.obj_id for each in taken), []
    for obj_id, count in counts.items():
        own = [each for each in ranked if each.best.obj_id == obj_id]
        spares = [each for each in own[count:] if not own_flags[each]]
        for each in own[:count]:
            flags = own_flags[each] or _other_object_flags(each, lacking) or _other_pose_flags(each)
            flagged.append((each, flags or _other_place_flags(each, spares)))
    return flagged


def fit_flags(candidate: Candidate) -> list[str]:
    """Returns the flag, if any, for what speaks against a candidate's best pose, apart from its rivals."""
    return visibility_flags(candidate) or _misfit_flags(candidate)


def visibility_flags(candidate: Candidate) -> list[str]:
    """Flags a pose of which too little is in view."""
    visible = np.sort(visible_shares(candidate.best))[-(len(candidate.known.views) // 3 + 1) :].mean()
    flag = f"{UNCONFIRMED}: only {visible:.0%} of it is in view. Add views, or check and accept it"
    return [flag] if visible < _LEAST_VISIBLE else []


def contradiction_flags(candidate: Candidate) -> list[str]:
    """Flags a pose that the images plainly contradict."""
    reasons = list(inconsistencies(candidate.best, candidate.model, candidate.known))
    return [f"{UNCONFIRMED}: {', and '.join(reasons)}. {WHAT_TO_DO}"] if reasons else []


def other_object_flag(obj_id: int, is_lacking: bool) -> str:
    """Returns the flag for a rival object, which either lacks an instance or fits better."""
    how = "as well" if is_lacking else "better, though the list has no room for it"
    return f"{AMBIGUOUS}: object {obj_id} fits here {how}. {WHAT_TO_DO}"


def other_pose_flag(gap_mm: float) -> str:
    """Returns the flag for a rival pose of the same object."""
    return (
        f"{AMBIGUOUS}: a pose {gap_mm:.0f} mm away looks the same from these views. Add views that show the"
        " difference, state the symmetry, or choose with `viewsphere edit step` and accept it"
    )


def _misfit_flags(candidate: Candidate) -> list[str]:
    """Flags a pose that the images contradict, or that scores no better than clutter can."""
    best, known = candidate.best, candidate.known
    if flags := contradiction_flags(candidate):
        return flags
    scores = best.scores + [0.0 if has_depth(view) else _DEPTH_PART for view in known.views]
    # A view in which the model is hidden says nothing against it.
    support = np.average(scores, weights=visible_shares(best) + 1e-9)
    lead = best.score - max((rival.score for rival in candidate.rivals), default=-np.inf)
    if support + np.clip(lead, 0, _CLEAR_LEAD) / 2 >= _chance_support(candidate):
        return []
    outline = best.evidence[:, OUTLINE_FOUND].sum() / max(best.evidence[:, OUTLINE].sum(), 1e-9)
    return [
        f"{UNCONFIRMED}: it fits no better than clutter can; the images show {outline:.0%} of its outline."
        f" {WHAT_TO_DO}"
    ]


def _chance_support(candidate: Candidate) -> float:
    """Returns the score that a wrong pose could reach: more in few views, if small, or if it can hide."""
    evidence = candidate.best.evidence.mean(0)
    hiding = _HIDING_SUPPORT * evidence[BEHIND_CLUTTER] - _NEIGHBOURS_SUPPORT * evidence[BEHIND_INSTANCE]
    coarseness = max(rim_share(candidate.best, candidate.model, candidate.known) - _COARSE_RIM, 0)
    return (
        _LEAST_SUPPORT
        + (_ONE_VIEW_SUPPORT + hiding) / candidate.known.independent_views
        + _COARSE_RIM_SUPPORT * coarseness
        + _smallness(candidate)
    )


def _smallness(candidate: Candidate) -> float:
    """Returns by what share `_SMALL_PX` exceeds the model's size in a single view, or 0 with more views."""
    view, *others = candidate.known.views
    if others:
        return 0.0
    distance = apply(view.T_camera_world @ candidate.best.T_world_model, candidate.model.centre)[2]
    pixels = candidate.model.diameter * view.edge_K[0, 0] / distance
    return max(_SMALL_PX / pixels - 1, 0.0)


def _other_object_flags(candidate: Candidate, lacking: Collection[int]) -> list[str]:
    """Flags a rival object. A `lacking` one need only fit as well, while any other has to fit better."""
    needed = least_lead(candidate.known)
    for rival in candidate.rivals:
        lead = candidate.best.lead_over(rival)
        if rival.obj_id != candidate.best.obj_id and lead < (
            needed if rival.obj_id in lacking else -_SURPLUS_RIVAL_LEAD * needed
        ):
            return [other_object_flag(rival.obj_id, rival.obj_id in lacking)]
    return []


def _other_pose_flags(candidate: Candidate) -> list[str]:
    """Flags another pose of the same object that fits about as well."""
    best, needed = candidate.best, least_lead(candidate.known)
    for rival in (rival for rival in candidate.rivals if rival.obj_id == best.obj_id):
        poses, lead = (best.T_world_model, rival.T_world_model), best.lead_over(rival)
        # Between the turns of a box, a lead can come from the dents of its scan, which every view repeats.
        if lead < needed or (lead < _LOOK_ALIKE_LEADS * needed and rival in candidate.look_alikes):
            return [other_pose_flag(candidate.model.apart(*poses))]
    return []


def _other_place_flags(candidate: Candidate, spares: Sequence[Candidate]) -> list[str]:
    """Flags an instance if one of the `spares`, for which the list has no room, fits about as well."""
    # Two true instances differ in score by their light and their neighbours, however many views there are.
    if any(candidate.best.score - spare.best.score < _LOOK_ALIKE_LEADS * _LEAST_LEAD for spare in spares):
        return [OTHER_PLACE_FLAG]
    return []
