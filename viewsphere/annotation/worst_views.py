"""Ranking the views by how badly each one, taken alone, agrees with an instance's pose."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viewsphere.annotation.tracking.observations import Presence, observe_view
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.registration.search.model import Model


class ViewMisfit(NamedTuple):
    """How one view disagrees with an instance's pose."""

    sensor: str
    view: int
    off_mm: float | None
    """How far from the pose the view shows the instance, joined with the scatter of its edges about the
    outline. It is None if the view does not show the instance there at all.
    """


def worst_views(
    posed: Sequence[tuple[PosedView, Array]], model: Model, others: Sequence[tuple[Model, Array]]
) -> list[ViewMisfit]:
    """Returns the misfit in each (view, T_world_model), the worst first. Views that cannot tell are left out.

    `others` are the further (model, T_world_model) in the scene, which may hide the instance.
    """

    def misfit(each: tuple[PosedView, Array]) -> ViewMisfit | None:
        view, T_camera_world = each[0], pose_of(each[0])
        hiding = [(other, T_camera_world @ T) for other, T in others]
        (seen,) = observe_view(view, [(model, T_camera_world @ each[1])], hiding)
        if seen.presence in (Presence.HIDDEN, Presence.BLANK):
            return None
        if seen.presence is not Presence.PRESENT:
            return ViewMisfit(view.sensor, view.number, None)
        # One view hardly shows some directions, such as its line of sight, so each counts as far as it shows.
        best_shown = max(np.linalg.eigvalsh(seen.information)[-1], 1e-12)
        shift_mm = np.sqrt(max(seen.offset @ seen.information @ seen.offset, 0) / best_shown)
        scatter_mm = (seen.contour_residual_px or 0.0) * seen.mm_per_px
        return ViewMisfit(view.sensor, view.number, float(np.hypot(shift_mm, scatter_mm)))

    found = filter(None, parallel_map(misfit, posed, "Comparing views"))
    return sorted(found, key=lambda each: -np.inf if each.off_mm is None else -each.off_mm)
