"""The default estimator: point-pair features and ICP, by the search that `annotate` uses, on one image."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.look_alikes import LookAlikes
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.scene_points import looking_distance
from viewsphere.registration.search.search import QUICK, PreparedView, Search, prepare_view


def lone_view(
    rgb: Array, depth: Array, K: Array, models: Mapping[int, Model]
) -> tuple[ReducedView, PreparedView]:
    """Prepares one image for a search for these models. Its camera's frame is the world."""
    diameters = [model.diameter for model in models.values()]
    frame = ReducedView.of(rgb, depth, K, min(diameters), looking_distance(depth))
    return frame, prepare_view(frame, np.eye(4), max(diameters))


class PairLocalizer:
    """Finds meshes, given by object id, from point-pair features (Drost et al. 2010).

    It needs no training views, and does not read them. Compared with `annotate`, it tries fewer hypotheses,
    and leaves out the search for rival poses, the verdict and the final fit.
    """

    notices: Sequence[str] = ()

    def __init__(self, meshes: Mapping[int, Mesh], training: Iterable[PosedView] = ()) -> None:
        self._models = {obj_id: Model(mesh, simplified=True) for obj_id, mesh in meshes.items()}
        list(parallel_map(Model.prepare, self._models.values(), "Learning the models"))
        self._look_alikes = LookAlikes(self._models)

    def find(self, rgb: Array, depth: Array, K: Array, counts: Mapping[int, int]) -> list[Found]:
        """Returns at most `counts[obj_id]` poses of each object, in the camera's frame."""
        models = {obj_id: self._models[obj_id] for obj_id in counts}
        return Search([lone_view(rgb, depth, K, models)[1]], models, counts).run(QUICK, self._look_alikes)
