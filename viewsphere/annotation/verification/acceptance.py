"""Whether to trust a pose: nothing may speak against it, enough for it, and it must lead its best rival.

Scores are those of `Inspection`. In one view of clutter the search finds chance scores of up to about 0.9,
and the lead of one look-alike pose over another scatters by 0.04. Both shrink as views are added.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCONFIRMED
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.consistency import inconsistencies, rim_share, visible_shares
from viewsphere.annotation.verification.depth_comparison import look_the_same
from viewsphere.registration.search.evidence import BEHIND_CLUTTER, BEHIND_INSTANCE, OUTLINE, OUTLINE_FOUND
from viewsphere.registration.search.explanation import Explanation

_LEAST_VISIBLE = 1 / 3
"""Of the model, in the third of the views that show most. Less of it would fit many things."""
_LEAST_LEAD = 0.12
"""Three times the scatter of a lead in one view."""
_LEAST_SUPPORT, _ONE_VIEW_SUPPORT = 0.72, 0.26
"""The least score with many views, and what one view needs on top. Half of a clear lead counts towards it."""
_CLEAR_LEAD = 0.4
_HIDING_SUPPORT, _NEIGHBOURS_SUPPORT = 0.6, 0.2
"""A wrong pose hides what does not fit in clutter. One behind an instance has a reason to be faint."""
_COARSE_RIM = 0.18
"""See `rim_share`. From here on, depth says ever less about the shape."""
_DEPTH_PART = 0.4
"""Of a right pose's score. A view without depth cannot earn it, and is credited with it."""
_NEW_DIRECTION = np.radians(20)
"""Views closer together than this see the same side of a thing, and make the same mistakes."""
_WHAT_TO_DO = "Look at it in `viewsphere ui`, and accept or move it"


def independent_views(known: Explanation) -> float:
    """The geometric mean of the number of directions and of images: each image has its own noise."""
    directions = np.array([view.T_camera_world[2, :3] for view in known.views])
    angles = np.arccos((directions @ directions.T).clip(-1, 1))
    return float(np.sqrt(len(directions) / np.exp(-((angles / _NEW_DIRECTION) ** 2)).mean()))


def least_lead(known: Explanation) -> float:
    return _LEAST_LEAD / independent_views(known) ** 0.5


def flag_candidates(
    candidates: Sequence[Candidate], counts: Counter[int]
) -> list[tuple[Candidate, list[str]]]:
    """At most the listed number of places for each object, the best first, with the flags that bar each."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.best.score)
    ranked = [
        p for i, p in enumerate(ranked) if not any(better.is_same_answer(p.best) for better in ranked[:i])
    ]
    misfits = {candidate: _misfit_flags(candidate) for candidate in ranked}
    ranked.sort(key=lambda candidate: bool(misfits[candidate] or _visibility_flags(candidate)))
    # A place can be surely one object's, though too little of it shows to confirm a pose.
    taken = [
        candidate
        for candidate in ranked
        if not misfits[candidate] and not _other_object_flags(candidate, counts)
    ]
    lacking, judged = counts - Counter(candidate.best.obj_id for candidate in taken), []
    for obj_id, count in counts.items():
        own = [candidate for candidate in ranked if candidate.best.obj_id == obj_id]
        spares = [
            candidate
            for candidate in own[count:]
            if not misfits[candidate] and not _visibility_flags(candidate)
        ]
        for candidate in own[:count]:
            flags = (
                _visibility_flags(candidate) or misfits[candidate] or _other_object_flags(candidate, lacking)
            )
            judged.append(
                (candidate, flags or _other_pose_flags(candidate) or _other_place_flags(candidate, spares))
            )
    return judged


def fit_flags(candidate: Candidate) -> list[str]:
    """The flag, if any, for what speaks against a place's best pose, apart from its rivals."""
    return _visibility_flags(candidate) or _misfit_flags(candidate)


def _visibility_flags(candidate: Candidate) -> list[str]:
    visible = np.sort(visible_shares(candidate.best))[-(len(candidate.known.views) // 3 + 1) :].mean()
    flag = f"{UNCONFIRMED}: only {visible:.0%} of it is in view. Add views, or check and accept it"
    return [flag] if visible < _LEAST_VISIBLE else []


def _misfit_flags(candidate: Candidate) -> list[str]:
    best, known = candidate.best, candidate.known
    if reasons := list(inconsistencies(best, candidate.model, known)):
        return [f"{UNCONFIRMED}: {', and '.join(reasons)}. {_WHAT_TO_DO}"]
    scores = best.scores + [0.0 if view.points[::8, ::8, 2].any() else _DEPTH_PART for view in known.views]
    # A view in which the model is hidden says nothing against it.
    support = np.average(scores, weights=visible_shares(best) + 1e-9)
    lead = best.score - max((rival.score for rival in candidate.rivals), default=-np.inf)
    if support + np.clip(lead, 0, _CLEAR_LEAD) / 2 >= _chance_support(candidate):
        return []
    outline = best.evidence[:, OUTLINE_FOUND].sum() / max(best.evidence[:, OUTLINE].sum(), 1e-9)
    return [
        f"{UNCONFIRMED}: it fits no better than clutter can; the images show {outline:.0%} of its outline."
        f" {_WHAT_TO_DO}"
    ]


def _chance_support(candidate: Candidate) -> float:
    """How much support a wrong pose could get here: more from few views, if small, or if it can hide."""
    evidence = candidate.best.evidence.mean(0)
    hiding = _HIDING_SUPPORT * evidence[BEHIND_CLUTTER] - _NEIGHBOURS_SUPPORT * evidence[BEHIND_INSTANCE]
    coarseness = max(rim_share(candidate.best, candidate.model, candidate.known) - _COARSE_RIM, 0)
    return _LEAST_SUPPORT + (_ONE_VIEW_SUPPORT + hiding) / independent_views(candidate.known) + 2 * coarseness


def _other_object_flags(candidate: Candidate, lacking: Collection[int]) -> list[str]:
    """A `lacking` object need only fit as well. One that is unlisted or all found has to fit better."""
    needed = least_lead(candidate.known)
    for rival in candidate.rivals:
        lead = candidate.best.lead_over(rival)
        if rival.obj_id != candidate.best.obj_id and lead < (
            needed if rival.obj_id in lacking else -needed / 4
        ):
            how = "as well" if rival.obj_id in lacking else "better, though the list has no room for it"
            return [f"{AMBIGUOUS}: object {rival.obj_id} fits here {how}. {_WHAT_TO_DO}"]
    return []


def _other_pose_flags(candidate: Candidate) -> list[str]:
    best, needed = candidate.best, least_lead(candidate.known)
    for rival in (rival for rival in candidate.rivals if rival.obj_id == best.obj_id):
        poses, lead = (best.T_world_model, rival.T_world_model), best.lead_over(rival)
        # Between the turns of a box, a lead can come from the dents of its scan, which every view repeats.
        if lead < needed or (lead < 2 * needed and look_the_same(candidate.model, *poses, candidate.known)):
            return [
                f"{AMBIGUOUS}: a pose {candidate.model.apart(*poses):.0f} mm away looks the same from these"
                " views. Add views that show the difference, state the symmetry, or choose with"
                " `viewsphere edit step` and accept it"
            ]
    return []


def _other_place_flags(candidate: Candidate, spares: Sequence[Candidate]) -> list[str]:
    # Two true instances differ in score by their light and their neighbours, however many views there are.
    if any(candidate.best.score - spare.best.score < 2 * _LEAST_LEAD for spare in spares):
        return [
            f"{AMBIGUOUS}: one more place than you listed fits this object as well. List every instance that"
            " the scene holds, or accept the right one"
        ]
    return []
