"""Ground truth for one scene: each instance found, fitted, and flagged if there is reason to doubt it."""

from collections import Counter
from collections.abc import Mapping, Sequence

from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.global_search import search_globally
from viewsphere.annotation.local_search import REACH_MM, search_locally
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.scene_tracking import track_instances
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
    return find_in_scene(Scene(views), {obj_id: Model(mesh) for obj_id, mesh in models.items()}, objects)


def fit_scene(
    scene: Scene,
    models: Mapping[int, Model],
    wanted: Sequence[int],
    starts: Sequence[Placed] = (),
    settled: Sequence[Placed] = (),
) -> list[Finding]:
    """A finding for each of the `starts`, then for those of `wanted` that neither they nor `settled` are."""
    snapped = search_locally(scene, models, starts, settled)
    known = [*settled, *((found.obj_id, found.fit.T_world_model) for found in snapped if found.fit)]
    left = list((Counter(wanted) - Counter(obj_id for obj_id, _ in known)).elements())
    found = search_globally(scene, models, left, known) if left else []
    return track_instances(scene, models, snapped + found, settled, len(starts))


def find_in_scene(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """As `find_instances`, where the `settled` instances are known to be there besides."""
    return track_instances(scene, models, search_globally(scene, models, wanted, settled), settled)


def snap_poses(
    scene: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed] = (),
    reach: float = REACH_MM,
) -> list[Finding]:
    """Fits poses that are up to about `reach` millimetres off, beside `settled` ones, with or without depth.

    A pose near which nothing fits is left as it is, and flagged. An instance that moves is followed.
    """
    return track_instances(
        scene, models, search_locally(scene, models, starts, settled, reach), settled, len(starts), quick=True
    )
