"""Which part of each instance a view shows, and the depth that its sensor should have measured.

Where depth sees every part, this is BOP's rule: each instance is rendered alone, and compared with the
measured depth. Otherwise the instances are rendered together, so that the nearest hides the others, and depth
only says what else hides them. For a sensor without depth, that depth is rendered from a TSDF of another
sensor's images.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.depth_survey import DepthSurvey
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.masks import InstanceMasks, Patch, instance_masks, render_together
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.reconstruction.fusion import fuse, spread_views

FUSED_VIEWS = 32
"""At most so many depth images are fused, spread over the sequence, which bounds the time."""
_VOXEL_MM = 2.0
"""The TSDF's voxels are well below BOP's visibility tolerance of 15 mm."""


def depth_sibling(sequence: Sequence, others: Iterable[Sequence]) -> Sequence | None:
    """Finds another sensor's depth sequence of the same scene or object, for a sequence without depth.

    Both must have camera poses. The result is None if there is no such sequence, or no need of one.
    """
    if sequence.depth_files or not sequence.has_camera_poses:
        return None
    scene = [s for s in others if (s.id.split, s.id.number) == (sequence.id.split, sequence.id.number)]
    usable = [s for s in scene if s.depth_files.keys() & set(s.numbers) and s.has_camera_poses]
    return max(usable, key=len, default=None)


def depth_donor(sequence: Sequence, others: Iterable[Sequence]) -> Sequence | None:
    """Finds the `depth_sibling` of a scene. Nothing hides an object that is recorded alone."""
    return depth_sibling(sequence, others) if sequence.is_scene else None


class Occlusion:
    """Renders the masks and the ground-truth depth of one sequence's views.

    It loads the models, surveys the depth unless it is given the `survey`, and fuses the `donor` at once, so
    that its methods can be called from several threads.
    """

    def __init__(
        self,
        sequence: Sequence,
        model_of: Callable[[int], Mesh],
        donor: Sequence | None,
        survey: DepthSurvey | None = None,
    ) -> None:
        self._models = {obj_id: model_of(obj_id) for obj_id in sequence.obj_ids}
        self.survey = survey or DepthSurvey(donor or sequence, self._models)
        self._scene = None
        if donor:
            views = spread_views([view for view in donor if view.depth], FUSED_VIEWS)
            self._scene = fuse(views, voxel=_VOXEL_MM, colours=False)

    def depth(self, view: PosedView) -> Array:
        """The view's captured depth in millimetres, or else depth rendered from the models and the scene."""
        return view.depth() if view.depth else self.ground_truth_depth(view)[0]

    def masks(self, view: PosedView, depth: Array | None = None) -> list[InstanceMasks]:
        """The silhouette and the visible part of each instance. Pass `depth` if it is loaded already."""
        depth = self._measured(view) if depth is None else depth
        by_bop = [instance_masks(mesh, T, view.K, depth) for mesh, T in self._placed(view)]
        if view.depth and not self.survey.unseen:
            return by_bop
        _, owner = self._nearest_visible(view, depth)

        def corrected(label: int, masks: InstanceMasks) -> InstanceMasks:
            inside = masks.in_image
            visible = replace(inside, values=inside.values & (owner.within(inside.window) == label))
            with_depth = masks.pixels_with_depth if view.depth else inside.count
            return replace(masks, visible=visible, pixels_with_depth=with_depth)

        return [corrected(label, masks) for label, masks in enumerate(by_bop, start=1)]

    def ground_truth_depth(self, view: PosedView) -> tuple[Array, Patch]:
        """The measured depth in millimetres, with the visible parts of the instances drawn over it.

        It also returns the mask of the pixels that are drawn.
        """
        depth = self._measured(view)
        drawn, owner = self._nearest_visible(view, depth)
        left, top, right, bottom = drawn.window
        is_drawn = replace(owner, values=owner.values > 0)
        np.copyto(depth[top:bottom, left:right], drawn.values, where=is_drawn.values)
        return depth, is_drawn

    def _placed(self, view: PosedView) -> list[tuple[Mesh, Array]]:
        return [(self._models[instance.obj_id], instance.T_camera_model) for instance in view.instances]

    def _measured(self, view: PosedView) -> Array:
        if view.depth:
            return view.depth()
        if self._scene and view.T_camera_world is not None:
            return render([(self._scene, view.T_camera_world)], view.K, view.size).depth
        return np.zeros(view.size[::-1], np.float32)

    def _nearest_visible(self, view: PosedView, depth: Array) -> tuple[Patch, Patch]:
        """Returns the instances' depth, and 1 + the index of the one that each pixel shows, or 0."""
        drawn, owner = render_together(self._placed(view), view.K, view.size)
        owner += 1
        if view.depth or self._scene:
            owner[self.survey.hidden(view, drawn, depth)] = 0
        return drawn, replace(drawn, values=owner)
