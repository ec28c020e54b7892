"""A scene fused from a few reduced views, which the page shows until the fine one is ready."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.reconstruction.fusion import depth_of, fuse, spread_views

_VIEWS, _VOXEL_MM = 8, 3.0
_LEAST_WIDTH = 640
"""A table that fills so many pixels still has two or three of them to a voxel."""


def rough_mesh(views: Sequence[PosedView]) -> Mesh:
    chosen = spread_views([view for view in views if view.depth], _VIEWS)
    return fuse([_reduced(view) for view in chosen], voxel=_VOXEL_MM)


def _reduced(view: PosedView) -> PosedView:
    """Takes every few rows and columns. Fusion asks for the depth three times, so that is kept."""
    step = max(view.size[0] // _LEAST_WIDTH, 1)
    width, height = (len(range(0, side, step)) for side in view.size)
    return replace(
        view,
        K=np.diag([1 / step, 1 / step, 1]) @ view.K,
        size=(width, height),
        rgb=lambda: view.rgb()[::step, ::step],
        depth=cache(lambda: np.ascontiguousarray(depth_of(view)[::step, ::step])),
    )
