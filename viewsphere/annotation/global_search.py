"""Pose estimation without a start, in a scene that is taken to be still.

The search starts from depth where there is any: `registration.search` proposes poses, `verification` flags
those that cannot be trusted, and `final_fit` refines each on all views. What that leaves unconfirmed is
sought in the colour images alone.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from viewsphere.annotation.findings import MISSING, Finding, Placed
from viewsphere.annotation.fitting.final_fit import final_fit
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.search_in_colour import (
    LEAST_ARC_DEGREES,
    LEAST_VIEWS,
    has_parallax,
    search_in_colour,
)
from viewsphere.annotation.verification.acceptance import flag_candidates
from viewsphere.annotation.verification.candidates import Candidate, inspect_candidate
from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import QUICK, Search

_MOST_UNLISTED = 12
"""At most this many unlisted models are tried as rivals, since each costs time."""
_PERIODS = 3
"""To find an instance that moved, the views are split by time into this many periods."""
_LEAST_PERIOD_SCORE = 0.5
"""Clutter seldom reaches this score in several views."""
_NOT_FOUND = (
    f"{MISSING}: nothing that is left in the scene fits this model. Check the list, the model's unit, and"
    " that its colours, if it has any, are the real ones"
)
_NO_PARALLAX = (
    f"Without depth, the search needs {LEAST_VIEWS} views or more that look from directions at least"
    f" {LEAST_ARC_DEGREES}° apart. Move the camera round the scene, or give poses with `annotate --poses`."
)


def search_globally(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """Returns a finding for each id in `wanted`, in order. The `settled` instances are known to be there."""
    if not scene.has_depth and not has_parallax(scene):
        raise FitError(_NO_PARALLAX)
    counts, listed = Counter(wanted), {*wanted, *(obj_id for obj_id, _ in settled)}
    list(parallel_map(Model.prepare, [models[obj_id] for obj_id in counts], "Learning the models"))
    models = _worth_trying(models, counts, listed)
    found = _search_in_depth(scene, models, counts, settled) if scene.has_depth else []
    known = [(each.obj_id, each.fit.T_world_model) for each in found if each.fit and each.confirmed]
    if (lacking := counts - Counter(obj_id for obj_id, _ in known)) and has_parallax(scene):
        found += search_in_colour(scene, models, lacking, [*settled, *known])
    return _in_order(sorted(found, key=lambda each: (not each.confirmed, not each.is_ambiguous)), wanted)


def search_at_point(
    scene: Scene, models: Mapping[int, Model], obj_id: int, point: Array, settled: Sequence[Placed] = ()
) -> Finding:
    """Returns the finding for one instance, in any orientation, that a point of the world lies on or in."""
    models[obj_id].prepare()
    listed = {obj_id, *(other for other, _ in settled)}
    tried = _worth_trying(models, [obj_id], listed)
    return _in_order(search_in_colour(scene, tried, Counter([obj_id]), settled, point), [obj_id])[0]


def _search_in_depth(
    scene: Scene, models: Mapping[int, Model], counts: Counter[int], settled: Sequence[Placed]
) -> list[Finding]:
    """Returns at most `counts` findings of each object, the best first."""
    views = scene.prepared(models[obj_id] for obj_id in {*counts, *(obj_id for obj_id, _ in settled)})
    spread = partial(parallel_map, description="Searching")
    search = Search(views, models, counts, [Found(*placed) for placed in settled], spread)
    search.run()

    def inspected(found: Found) -> Candidate:
        return inspect_candidate(found, search.hypotheses, models, search.without(found), counts)

    flagged = flag_candidates(list(parallel_map(inspected, search.search_rivals(), "Checking poses")), counts)
    crops = scene.crops([(candidate.model, candidate.best.T_world_model) for candidate, _ in flagged])
    return list(parallel_map(lambda each: final_fit(*each, scene, crops), flagged, "Fitting poses"))


def search_by_period(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed]
) -> list[Placed]:
    """Returns poses that fit well in the first, the middle or the last third of the views, the best first.

    An instance that moved fits no pose in all views, but shows up here. These poses are not verified yet.
    """
    listed = {*wanted, *(obj_id for obj_id, _ in settled)}
    prepared = dict(zip(scene.search_views, scene.prepared(models[obj_id] for obj_id in listed), strict=True))
    in_order = [prepared[view] for view in sorted(prepared, key=lambda view: view.number) if view.depth]
    if len(in_order) < _PERIODS:
        return []

    def found_in(period: Array) -> list[Found]:
        views, own = [in_order[index] for index in period], {obj_id: models[obj_id] for obj_id in listed}
        return Search(views, own, Counter(wanted), [Found(*placed) for placed in settled]).run(QUICK[:1])

    periods = parallel_map(found_in, np.array_split(np.arange(len(in_order)), _PERIODS), "Searching")
    found = sorted((each for period in periods for each in period), key=lambda each: -each.score)
    return [(each.obj_id, each.T_world_model) for each in found if each.score > _LEAST_PERIOD_SCORE]


def _worth_trying(models: Mapping[int, Model], wanted: Iterable[int], listed: set[int]) -> dict[int, Model]:
    """Returns the listed models, and the unlisted ones that are nearest in size to a wanted one."""
    sizes = np.log([models[obj_id].diameter for obj_id in wanted])
    unlisted = sorted(
        set(models) - listed, key=lambda other: np.abs(np.log(models[other].diameter) - sizes).min()
    )
    return {obj_id: models[obj_id] for obj_id in [*sorted(listed), *unlisted[:_MOST_UNLISTED]]}


def _in_order(found: Iterable[Finding], wanted: Sequence[int]) -> list[Finding]:
    """Returns a finding for each id in `wanted`. One that is left without is flagged as missing."""
    left, findings = list(found), []
    for obj_id in wanted:
        if own := [finding for finding in left if finding.obj_id == obj_id]:
            left.remove(own[0])
        findings.append(own[0] if own else Finding(obj_id, None, flags=(_NOT_FOUND,)))
    return findings
