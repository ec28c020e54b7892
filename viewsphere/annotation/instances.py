"""The entry points of annotation. Each runs a global or a local pose search, and then tracks what moved."""

from collections import Counter
from collections.abc import Mapping, Sequence

from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.global_search import search_at_point, search_globally
from viewsphere.annotation.local_search import REACH_MM, search_locally
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.scene_tracking import track_instances
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.registration.search.model import Model


def find_instances(
    views: Sequence[PosedView], models: Mapping[int, Mesh], objects: Sequence[int]
) -> list[Finding]:
    """Finds the 6D poses of the listed objects in posed views of one scene, with or without depth.

    Poses are proposed from depth and from colour edges, verified, refined on all views together, and then
    checked in each view. A pose that the images do not clearly confirm is flagged.

    Args:
        views: The views of one arrangement, from any number of sensors. Those without a camera pose are
            skipped. Without depth, at least three must look from directions 20° apart.
        models: The mesh of each obj_id, in millimetres. Models that `objects` does not list serve as rivals:
            where one of them fits better, the listed object is not confirmed.
        objects: The obj_id of each instance in the scene. An object that is there twice is listed twice. Each
            id must be a key of `models`.

    Returns:
        One `Finding` for each entry of `objects`, in that order. If its `confirmed` is true,
        `fit.T_world_model` is the 4×4 pose and `fit.error_mm` its 95% error bar, both in millimetres. If not,
        `flags` say why, and `fit` may be None. For an instance that was moved or taken away between views,
        `fit_in(number)` gives the pose in each view.

    Raises:
        FitError: No view has a camera pose, views without depth are too close together, or all
            depth images are empty.
    """
    return find_in_scene(Scene(views), {obj_id: Model(mesh) for obj_id, mesh in models.items()}, objects)


def fit_scene(
    scene: Scene,
    models: Mapping[int, Model],
    wanted: Sequence[int],
    starts: Sequence[Placed] = (),
    settled: Sequence[Placed] = (),
) -> list[Finding]:
    """Refines the rough poses `starts`, and searches for the rest of the `wanted` ids.

    The `settled` instances are known to be there and stay as they are. The result has a finding for each
    start, and then one for each wanted instance that is neither a start nor settled.
    """
    snapped = search_locally(scene, models, starts, settled)
    known = [*settled, *((found.obj_id, found.fit.T_world_model) for found in snapped if found.fit)]
    left = list((Counter(wanted) - Counter(obj_id for obj_id, _ in known)).elements())
    found = search_globally(scene, models, left, known) if left else []
    return track_instances(scene, models, snapped + found, settled, len(starts))


def find_in_scene(
    scene: Scene, models: Mapping[int, Model], wanted: Sequence[int], settled: Sequence[Placed] = ()
) -> list[Finding]:
    """Does the work of `find_instances`. The `settled` instances are known to be there besides."""
    return track_instances(scene, models, search_globally(scene, models, wanted, settled), settled)


def find_near(
    scene: Scene, models: Mapping[int, Model], obj_id: int, point: Array, settled: Sequence[Placed] = ()
) -> Finding:
    """Finds one instance that a point of the world lies on or in, as from a click in two views."""
    found = search_at_point(scene, models, obj_id, point, settled)
    return track_instances(scene, models, [found], settled, 1, quick=True)[0]


def snap_poses(
    scene: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed] = (),
    reach: float = REACH_MM,
) -> list[Finding]:
    """Refines poses that are up to about `reach` millimetres off, quickly enough for an editor.

    It needs no depth. The `settled` instances are known to be there. A pose near which nothing fits is left
    as it is and flagged, and an instance that moves is tracked.
    """
    return track_instances(
        scene, models, search_locally(scene, models, starts, settled, reach), settled, len(starts), quick=True
    )
