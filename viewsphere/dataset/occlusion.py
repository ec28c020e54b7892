"""Visibility masks as BOP defines them: each instance is rendered, and compared with the scene's depth.

For a sensor without depth, another sensor's depth images are fused into a TSDF, whose mesh is rendered into
the view.
"""

from collections.abc import Callable, Iterable

from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.masks import InstanceMasks, instance_masks
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.reconstruction.fusion import fuse, spread_views

_FUSED_VIEWS = 32
"""At most so many depth images are fused, spread over the sequence, which bounds the time."""
_VOXEL_MM = 2.0
"""The TSDF's voxels are well below BOP's visibility tolerance of 15 mm."""


def depth_donor(sequence: Sequence, others: Iterable[Sequence]) -> Sequence | None:
    """Finds another sensor's depth sequence of the same scene, for a sequence without depth.

    Both must have camera poses. The result is None if there is no such sequence, or no need of one.
    """
    if sequence.id.split == "train" or sequence.depth_files or not sequence.has_camera_poses:
        return None
    scene = [s for s in others if (s.id.split, s.id.number) == (sequence.id.split, sequence.id.number)]
    usable = [s for s in scene if s.depth_files.keys() & set(s.numbers) and s.has_camera_poses]
    return max(usable, key=len, default=None)


class Occlusion:
    """Renders the masks of one sequence's views.

    It loads the models and fuses the `donor` at once, so that its methods can be called from several threads.
    """

    def __init__(self, sequence: Sequence, model_of: Callable[[int], Mesh], donor: Sequence | None) -> None:
        self._models = {obj_id: model_of(obj_id) for obj_id in sequence.obj_ids}
        self._scene = None
        if donor:
            views = spread_views([view for view in donor if view.depth], _FUSED_VIEWS)
            self._scene = fuse(views, voxel=_VOXEL_MM, colours=False)

    def depth(self, view: PosedView) -> Array:
        """The view's captured depth in millimetres, or else depth rendered from the models and the scene."""
        if view.depth:
            return view.depth()
        placed = [(self._models[instance.obj_id], instance.T_camera_model) for instance in view.instances]
        if self._scene and view.T_camera_world is not None:
            placed.append((self._scene, view.T_camera_world))
        return render(placed, view.K, view.size).depth

    def masks(self, view: PosedView, depth: Array | None = None) -> list[InstanceMasks]:
        """The silhouette and the visible part of each instance. Pass `depth` if it is loaded already."""
        depth = self.depth(view) if depth is None else depth
        return [
            instance_masks(self._models[i.obj_id], i.T_camera_model, view.K, depth) for i in view.instances
        ]
