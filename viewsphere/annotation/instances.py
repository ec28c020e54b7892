"""Ground truth for one scene: each instance found, fitted, and flagged if there is reason to doubt it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.fitting.nearby import fit_nearby
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.searching import search_for
from viewsphere.annotation.tracking.following import follow
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.registration.search.model import Model


def find_instances(
    views: Sequence[PosedView], models: Mapping[int, Mesh], objects: Sequence[int]
) -> list[Finding]:
    """One finding for each id in `objects`, in that order, from posed views of one scene.

    Models that are not listed are rivals: where one fits better, the listed object is not confirmed. An
    instance that is moved or taken away between views has `displacements`.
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
    snapped = fit_nearby(scene, models, starts, settled)
    known = [*settled, *((found.obj_id, found.fit.T_world_model) for found in snapped if found.fit)]
    left = list((Counter(wanted) - Counter(obj_id for obj_id, _ in known)).elements())
    found = search_for(scene, models, left, known) if left else []
    return follow(scene, models, snapped + found, settled, len(starts))


def find_in(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """As `find_instances`, where the `settled` instances are known to be there besides."""
    return follow(scene, models, search_for(scene, models, wanted, settled), settled)
