"""A probabilistic visual hull (Franco and Boyer 2005), from every view's log odds of showing a thing.

No view has to decide alone. A pixel that is clearly background counts much against the voxels on its ray,
and one that is clearly a thing counts a little for them, since that thing may be anywhere on the ray.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.draping import among_edges, draped
from viewsphere.reconstruction.colour.foreground import foreground_odds
from viewsphere.reconstruction.colour.ground import Ground
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.reconstruction.grid import Grid, project_voxel
from viewsphere.reconstruction.windows import projection_of

NOTHING_STANDS = (
    "The pictures show nothing that stands out from the ground. Without depth, the object must be opaque, at"
    " least 4 mm high, and of another colour than what it stands on."
)
_COVERED_SHARE = 0.7
"""An empty voxel near a thing lies before or behind it in about this share of the views."""
_LEAST_EVIDENCE = 0.05
"""An occupied voxel gets this mean log ratio from the views. A sure view gives 0.36, and a doubtful one 0."""
_LIKELY_EVIDENCE = 0.3
"""A likely voxel starts with this, which a tenth of the views can overturn if they are sure."""
_BLUR_PX, _BLUR_VOXELS = 0.7, 0.6
"""The odds and the evidence are blurred by so much, against noise."""


def learn_occupancy(
    views: Sequence[PosedView],
    ground: Ground,
    grid: Grid,
    points: Array,
    rounds: int,
    hull: Mesh | None = None,
) -> tuple[Mesh, list[Array]]:
    """Finds the hull and the colours in turn, starting from `hull` if there is one. It updates the ground.

    The voxels under a cloth over the edge `points` are occupied unless several views deny it. Returns the
    hull, and each view's log odds. Raises FitError if nothing stands on the ground.
    """
    likely, enclosed = draped(points, grid), list(parallel_map(partial(among_edges, points), views))
    for _ in range(rounds):
        masks = None if hull is None else masks_of(hull, views)
        if masks is not None:
            ground.look_past(views, masks)
        odds = foreground_odds(views, ground, masks, enclosed)
        evidence = _evidence(views, odds, grid) - _LEAST_EVIDENCE
        evidence[likely] = _LIKELY_EVIDENCE + (0 if masks is None else evidence[likely])
        if not (evidence > 0).any():
            raise FitError(NOTHING_STANDS)
        hull = grid.surface(-evidence * grid.voxel)
    assert hull is not None
    return hull, odds


def masks_of(mesh: Mesh, views: Sequence[PosedView]) -> list[Array]:
    """Returns the pixels that a mesh of the world covers in each view."""
    return list(
        parallel_map(lambda view: render([(mesh, pose_of(view))], view.K, view.size).depth > 0, views)
    )


def _evidence(views: Sequence[PosedView], odds: Sequence[Array], grid: Grid) -> Array:
    """Returns the mean over the views of the log likelihood ratio of each voxel's being occupied."""
    ratios = [
        -np.log(_COVERED_SHARE + (1 - _COVERED_SHARE) * np.exp(-cv2.GaussianBlur(each, (0, 0), _BLUR_PX)))
        for each in odds
    ]
    projections = [(projection_of(view) @ grid.T_world_grid).astype(np.float32) for view in views]
    sums = np.zeros(grid.shape, np.float32)
    hopeless = len(views) * np.log(_COVERED_SHARE)

    def add(x: int) -> None:
        for ratio, P in zip(ratios, projections, strict=True):
            _add_view(ratio, P, x, hopeless, sums[x])

    list(parallel_map(add, range(grid.shape[0]), "Finding what stands on the ground"))
    return scipy.ndimage.gaussian_filter(sums / len(views), _BLUR_VOXELS)


@kernel
def _add_view(ratio: Array, P: Array, x: int, hopeless: float, sums: Array) -> None:
    """Adds one view to the slice `x`, except where the sum is already too low for the others to raise it."""
    for y in range(sums.shape[0]):
        for z in range(sums.shape[1]):
            if sums[y, z] > hopeless:
                u, v, depth = project_voxel(P, x, y, z, ratio.shape)
                if depth > 0:
                    sums[y, z] += ratio[int(v + 0.5), int(u + 0.5)]
