"""A first guess at the things from their edge points alone: a cloth draped over them, down to the ground.

It owes nothing to their colours, so it holds for a white part on white paper too.
"""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.silhouettes import disc
from viewsphere.reconstruction.windows import pixel_size

_GAP_MM = 8.0
"""The cloth spans gaps of this width, such as a stretch of an edge that was not found."""
_SCATTER_PX = 2
"""Edge points scatter this far past the true outline."""


def among_edges(points: Array, view: PosedView) -> Array:
    """Marks the pixels that edge points closely surround. They show a thing, whatever their colour."""
    mask = np.zeros(view.size[::-1], np.uint8)
    if len(points):
        u, v = np.rint(project_pinhole(view.K, apply(pose_of(view), points))).astype(int).T
        shown = (u >= 0) & (u < view.size[0]) & (v >= 0) & (v < view.size[1])
        mask[v[shown], u[shown]] = 1
        radius = _GAP_MM / 2 / pixel_size(view, points[0])
        mask = cv2.erode(cv2.dilate(mask, disc(radius)), disc(radius + _SCATTER_PX), borderValue=0)
    return mask > 0


def draped(points: Array, grid: Grid) -> Array:
    """Marks the voxels under the cloth. It does not sag within a ring of edges, as over the top of a box."""
    from skimage.morphology import reconstruction  # slow to import

    x, y, z = grid.indices(points)
    tops, gap = np.full(grid.shape[:2], -1, np.float32), disc(max(_GAP_MM / 2 / grid.voxel, 1))
    np.maximum.at(tops, (x, y), z)
    tops = np.pad(cv2.dilate(tops, gap), 1, constant_values=-1)
    flooded = np.pad(np.full(grid.shape[:2], tops.max()), 1, constant_values=-1)
    tops = cv2.erode(np.float32(reconstruction(flooded, tops, "erosion")[1:-1, 1:-1]), gap)
    return np.arange(grid.shape[2]) <= tops[..., None]
