"""Ground truth for one scene: each instance found, fitted, and flagged if there is reason to doubt it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from viewsphere.annotation.final_fit import finish
from viewsphere.annotation.findings import MISSING, Finding, Placed
from viewsphere.annotation.places import Place, inspect_place
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.snapping import snap_all
from viewsphere.annotation.verdict import judge
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.progress import parallel_map
from viewsphere.search.explanation import Found
from viewsphere.search.model import Model
from viewsphere.search.search import Search

_MOST_UNLISTED = 12
_NOT_FOUND = (
    f"{MISSING}: nothing that is left in the scene fits this model. Check the list, the model's unit, and"
    " that its colours, if it has any, are the real ones"
)


def find_instances(
    views: Sequence[PosedView], models: Mapping[int, Mesh], objects: Sequence[int]
) -> list[Finding]:
    """One finding for each id in `objects`, in that order, from posed views of one still scene.

    Models that are not listed are rivals: where one fits better, the listed object is not confirmed.
    """
    return find_in(Scene(views), {obj_id: Model(mesh) for obj_id, mesh in models.items()}, objects)


def fit_scene(
    scene: Scene,
    models: Mapping[int, Model],
    wanted: Sequence[int],
    starts: Sequence[Placed] = (),
    settled: Sequence[Placed] = (),
) -> list[Finding]:
    """A finding for each of the `starts`, then for those of `wanted` that neither they nor `settled` are."""
    snapped = snap_all(scene, models, starts, settled)
    known = [*settled, *((found.obj_id, found.fit.T_world_model) for found in snapped if found.fit)]
    left = list((Counter(wanted) - Counter(obj_id for obj_id, _ in known)).elements())
    return snapped + (find_in(scene, models, left, known) if left else [])


def find_in(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """As `find_instances`, where the `settled` instances are known to be there besides."""
    if not scene.has_depth:
        raise FitError("No view has depth, and the search starts from depth.")
    counts, listed = Counter(wanted), {*wanted, *(obj_id for obj_id, _ in settled)}
    list(parallel_map(Model.prepare, [models[obj_id] for obj_id in counts], "Learning the models"))
    views = scene.prepared(models[obj_id] for obj_id in listed)
    spread = partial(parallel_map, description="Searching")
    models = _worth_trying(models, counts, listed)
    search = Search(views, models, counts, [Found(*placed) for placed in settled], spread)
    search.run()

    def inspected(found: Found) -> Place:
        return inspect_place(found, search.pools, models, search.without(found), counts)

    judged = judge(list(parallel_map(inspected, search.contest(), "Checking poses")), counts)
    pictures = scene.pictures([(place.model, place.best.T_world_model) for place, _ in judged])
    return _in_order(
        parallel_map(lambda each: finish(*each, scene, pictures), judged, "Fitting poses"), wanted
    )


def _worth_trying(models: Mapping[int, Model], wanted: Iterable[int], listed: set[int]) -> dict[int, Model]:
    """The listed models, and the unlisted ones that are nearest in size to a wanted one."""
    sizes = np.log([models[obj_id].diameter for obj_id in wanted])
    unlisted = sorted(
        set(models) - listed, key=lambda other: np.abs(np.log(models[other].diameter) - sizes).min()
    )
    return {obj_id: models[obj_id] for obj_id in [*sorted(listed), *unlisted[:_MOST_UNLISTED]]}


def _in_order(found: Iterable[Finding], wanted: Sequence[int]) -> list[Finding]:
    left, findings = list(found), []
    for obj_id in wanted:
        if own := [finding for finding in left if finding.obj_id == obj_id]:
            left.remove(own[0])
        findings.append(own[0] if own else Finding(obj_id, None, flags=(_NOT_FOUND,)))
    return findings
