"""Binary segmentation of an image or a volume by weighted total variation (TV).

The unknown is a label u in [0, 1] for each cell. It minimises the sum of boundary·|∇u| − gain·u, whose first
term is the prior and whose second is the data. This relaxation is convex, and thresholding its minimum gives
a best binary labelling. It is solved by primal-dual iteration (Chambolle and Pock 2011). Unlike a graph cut,
it does not favour boundaries along the grid's axes.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.jit import kernel

FIRM = 2.0
"""A gain for each voxel at which a wall one voxel thick pays for both of its faces."""
RAMP_VOXELS = 3.0
"""A blurred step takes this many voxels to go from 0 to 1."""
_BLUR_VOXELS = 0.8
"""The least blur that hides the voxels' steps."""


def minimise_total_variation(
    gain: Array, boundary: Array | float, iterations: int, start: Array | None = None
) -> Array:
    """Returns the labels, from 0 to 1, of a 2D or 3D grid. The grid's own border costs nothing.

    `gain` is what each cell earns by being inside, and `boundary` what a cell's worth of boundary costs
    there. A boundary moves by about one cell in ten iterations from `start`, by default where `gain` > 0.
    """
    shape = (1,) * (3 - gain.ndim) + gain.shape
    labels = np.array(gain > 0 if start is None else start, np.float32, order="C").reshape(shape)
    costs = np.array(np.broadcast_to(boundary, gain.shape), np.float32, order="C").reshape(shape)
    step = np.float32(0.5 / gain.ndim**0.5)  # the inverse of the gradient's norm, the most that converges
    _iterate(np.array(gain, np.float32, order="C").reshape(shape), costs, step, iterations, labels)
    return labels.reshape(gain.shape)


def field_of(labels: Array, voxel: float, blur_mm: float = 0.0) -> Array:
    """Returns a smooth field in millimetres that is negative where `labels` is 1, and positive at 0."""
    smooth = scipy.ndimage.gaussian_filter(labels.astype(np.float32), max(_BLUR_VOXELS, blur_mm / voxel))
    return (0.5 - smooth) * np.float32(RAMP_VOXELS * voxel)


@kernel
def _iterate(gain: Array, costs: Array, step: np.float32, iterations: int, labels: Array) -> None:
    """Ascends in the dual variable, the flow, and descends in the labels, with over-relaxation.

    The flow has a row of zeros before each axis, so that the divergence needs no case for the border.
    """
    nx, ny, nz = gain.shape
    zero, one, tiny = np.float32(0), np.float32(1), np.float32(1e-12)
    flow = np.zeros((3, nx + 1, ny + 1, nz + 1), np.float32)
    ahead = np.empty((nx, ny, nz + 1), np.float32)
    ahead[:, :, :nz], ahead[:, :, nz] = labels, labels[:, :, nz - 1]
    for _ in range(iterations):
        for i in range(nx):
            for j in range(ny):
                here, next_x, next_y = ahead[i, j], ahead[min(i + 1, nx - 1), j], ahead[i, min(j + 1, ny - 1)]
                fx, fy, fz, cost = (
                    flow[0, i + 1, j + 1],
                    flow[1, i + 1, j + 1],
                    flow[2, i + 1, j + 1],
                    costs[i, j],
                )
                for k in range(nz):
                    x = fx[k + 1] + step * (next_x[k] - here[k])
                    y = fy[k + 1] + step * (next_y[k] - here[k])
                    z = fz[k + 1] + step * (here[k + 1] - here[k])
                    shrink = min(one, cost[k] / np.sqrt(x * x + y * y + z * z + tiny))
                    fx[k + 1], fy[k + 1], fz[k + 1] = x * shrink, y * shrink, z * shrink
        for i in range(nx):
            for j in range(ny):
                fx, fy, fz = flow[0, i + 1, j + 1], flow[1, i + 1, j + 1], flow[2, i + 1, j + 1]
                last_x, last_y = flow[0, i, j + 1], flow[1, i + 1, j]
                here, row, gains = ahead[i, j], labels[i, j], gain[i, j]
                for k in range(nz):
                    divergence = fx[k + 1] - last_x[k + 1] + fy[k + 1] - last_y[k + 1] + fz[k + 1] - fz[k]
                    label = min(max(row[k] + step * (divergence + gains[k]), zero), one)
                    here[k], row[k] = label + label - row[k], label
                here[nz] = here[nz - 1]
