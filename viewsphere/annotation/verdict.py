"""Whether to trust a pose: nothing may speak against it, enough for it, and it must lead its best rival.

Scores are those of `Inspection`. One view of clutter gives chance scores of up to about 0.9, and scatters the
lead of one look-alike pose over another by 0.04. Both shrink as views are added, and the limits with them.
"""

from collections.abc import Collection, Iterator

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCERTAIN, UNCONFIRMED, Fit
from viewsphere.annotation.objections import objections
from viewsphere.annotation.places import Place
from viewsphere.search import matching as m
from viewsphere.search.explanation import Explanation
from viewsphere.search.inspection import Inspection
from viewsphere.search.model import Model

LARGEST_ERROR_MM = 0.5
_LEAST_LEAD = 0.12
"""Three times the scatter of a lead in one view."""
_LEAST_SUPPORT, _CHANCE_SUPPORT = 0.78, 0.2
"""The least score with many views, and what one view needs on top. A clear lead counts towards it."""
_CLEAR_LEAD = 0.4
_NEW_DIRECTION = np.radians(20)
"""Views closer together than this see the same side of a thing, and make the same mistakes."""
_WHAT_TO_DO = "Look at it in `viewsphere ui`, and accept or move it"


def independent_views(known: Explanation) -> float:
    """Between the number of directions and the number of images: each image has its own noise."""
    directions = np.array([view.T_camera_world[2, :3] for view in known.views])
    angles = np.arccos((directions @ directions.T).clip(-1, 1))
    return float(np.sqrt(len(directions) / np.exp(-((angles / _NEW_DIRECTION) ** 2)).mean()))


def least_lead(known: Explanation) -> float:
    return _LEAST_LEAD / independent_views(known) ** 0.5


def doubts(place: Place, model: Model) -> Iterator[str]:
    """Flags for what speaks against the best pose of a place."""
    best, known = place.best, place.known
    lead = min((best.lead_over(rival).mean() for rival in place.rivals), default=np.inf)
    needed = _LEAST_SUPPORT + _CHANCE_SUPPORT / independent_views(known)
    if not best.evidence[:, m.SHOWN].any():
        needed -= 0.45
    if reasons := list(objections(best, model, known)):
        yield f"{UNCONFIRMED}: {', and '.join(reasons)}. {_WHAT_TO_DO}"
    elif best.score + np.clip(lead, 0, _CLEAR_LEAD) / 2 < needed:
        outline = best.evidence[:, m.OUTLINE_FOUND].sum() / max(best.evidence[:, m.OUTLINE].sum(), 1e-9)
        yield (
            f"{UNCONFIRMED}: it fits no better than clutter can; the images show {outline:.0%} of its"
            f" outline. {_WHAT_TO_DO}"
        )


def rivalry(place: Place, model: Model, listed: Collection[int]) -> Iterator[str]:
    """A flag if something else fits the place as well. An object that is not listed has to fit better."""
    best, needed = place.best, least_lead(place.known)
    for rival in place.rivals:
        lead = best.lead_over(rival).mean()
        if rival.obj_id == best.obj_id and lead < needed:
            gap = model.apart(best.T_world_model, rival.T_world_model)
            yield (
                f"{AMBIGUOUS}: a pose {gap:.0f} mm away looks the same from these views. Add views that show"
                " the difference, or choose with `viewsphere edit step` and accept"
            )
            return
        if rival.obj_id != best.obj_id and lead < (needed if rival.obj_id in listed else -needed / 4):
            unlisted = "" if rival.obj_id in listed else ", which is not listed,"
            yield f"{AMBIGUOUS}: object {rival.obj_id}{unlisted} fits here as well. {_WHAT_TO_DO}"
            return


def surplus(chosen: Place, spare: Inspection) -> Iterator[str]:
    """A flag if a place that the list has no room for fits the same object about as well."""
    if chosen.best.score - spare.score < 2 * least_lead(chosen.known):
        yield (
            f"{AMBIGUOUS}: another place fits this object as well. If the scene holds more of it than you"
            " listed, list them all; else accept the right one"
        )


def uncertainty(fit: Fit) -> Iterator[str]:
    if fit.error_mm > LARGEST_ERROR_MM:
        yield f"{UNCERTAIN}: the views fix the pose to ±{fit.error_mm:.1f} mm"
