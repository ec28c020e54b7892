"""The visual hull: the largest solid that lies within every silhouette. Nothing here needs depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.interpolation import bilinear
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.grid import Grid, project_voxel
from viewsphere.reconstruction.silhouettes import Silhouette

_VIEWS_PER_OUTLIER = 24
"""One view in so many may be blurred, badly posed or badly segmented at any one place."""
_LARGEST_EXCESS_VOXELS = 3.0
"""A view that puts a voxel further outside than this is more likely wrong than surer."""


@dataclass(frozen=True, eq=False)
class VisualHull:
    """Two arrays with a value for each voxel of a grid."""

    distance: Array
    """The signed distance to the hull in millimetres, negative inside."""
    excess: Array
    """How far outside the strictest few views put each voxel, on average; 0 within every silhouette."""


def outliers_among(views: int) -> int:
    """Returns how many of this number of views may be wrong about any one voxel."""
    return (views + _VIEWS_PER_OUTLIER // 2) // _VIEWS_PER_OUTLIER


def visual_hull(silhouettes: Sequence[Silhouette], grid: Grid, truncation: float) -> VisualHull:
    """Carves a robust visual hull, with distances kept within ±`truncation` millimetres.

    Each view gives a voxel its distance from that view's cone. The largest would give the exact hull, but one
    faulty view would then cut the object. So the few largest, by `outliers_among`, are passed over.
    """
    rank, scaled = outliers_among(len(silhouettes)), grid.T_world_grid
    field, excess = np.empty((2, *grid.shape), np.float32)

    def carve(x: int) -> None:
        largest = np.full((*grid.shape[1:], rank + 1), -truncation, np.float32)
        for view in silhouettes:
            P = (view.P @ scaled).astype(np.float32)
            _rank_distances(
                view.distance, view.occluders, P, x, np.float32(1 / view.focal), truncation, largest
            )
        field[x] = np.minimum(largest[..., rank], truncation)
        excess[x] = largest.clip(0, _LARGEST_EXCESS_VOXELS * grid.voxel).mean(2)

    list(parallel_map(carve, range(grid.shape[0]), "Carving"))
    return VisualHull(field, excess)


@kernel
def _rank_distances(
    distance: Array,
    occluders: Array,
    P: Array,
    x: int,
    per_focal: np.float32,
    truncation: float,
    largest: Array,
) -> None:
    """Enters one view into each voxel's list of its largest distances, which is kept in falling order."""
    last = largest.shape[2] - 1
    for y in range(largest.shape[0]):
        for z in range(largest.shape[1]):
            if largest[y, z, last] >= truncation:
                continue
            u, v, depth = project_voxel(P, x, y, z, distance.shape)
            if depth == 0 or depth > occluders[int(v), int(u)]:
                continue
            value = bilinear(distance, u, v) * depth * per_focal
            for slot in range(last + 1):
                if value > largest[y, z, slot]:
                    value, largest[y, z, slot] = largest[y, z, slot], value
