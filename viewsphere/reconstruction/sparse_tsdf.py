"""A truncated signed distance field (TSDF) that keeps only the blocks of voxels near a surface.

Each voxel holds a weighted mean of its distances to the measured depth, along the cameras' rays. The mesh is
extracted by surface nets, the dual of marching cubes.
"""

import math
import threading

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.io.images import size_of
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map

_SIDE = 4
"""A block has this many voxels along each side."""
_VOXELS = _SIDE**3
_OFFSETS = np.indices((_SIDE,) * 3).reshape(3, -1)
"""The indices (3, voxels) of the voxels within a block."""
_UNIT = 4096
"""Sums are whole numbers of this fraction, so the result does not depend on the order of the views."""
_SLABS = 6
"""The volume is locked in this many slabs, so that threads seldom wait for each other."""
STEEPEST_COSINE = 0.17
"""A surface seen at more than 80° cannot be told from a step, where pixels mix."""
_RAY_SPACING, _NEAREST_MM = 0.6, 100
"""Blocks are allocated along rays this many blocks apart, at the volume's distance or at this one if more."""
_ALLOCATED_BAND = 0.7
"""They are allocated at the measured depth, and this share of the truncation before and behind it."""
_LARGEST_JUMP, _STEEPEST_GRADIENT = 0.4, 2.5
"""Across a true surface, neighbours differ by at most this share of the truncation plus this many voxels."""


class SparseTsdf:
    """A TSDF between two corners, with `voxel` and `truncation` in mm. Threads may add views at once."""

    def __init__(self, bounds: Array, voxel: float, truncation: float) -> None:
        self.origin, self.voxel, self.truncation = np.array(bounds[0], float), voxel, truncation
        self.shape = tuple((np.ptp(bounds, axis=0) / (voxel * _SIDE)).astype(int) + 1)
        self._box, self._centre = Mesh(bounds, np.empty(0)), np.mean(bounds, axis=0)
        self._slots = np.zeros(math.prod(self.shape), np.int32)
        # The system gives memory only to the slots that get written. Slot 0 stays empty.
        self._sums = np.zeros((len(self._slots) + 1, 2, _VOXELS), np.int32)
        self._used = 1
        self._allocating = threading.Lock()
        self._slab_locks = [threading.Lock() for _ in range(_SLABS)]

    def add(self, depth: Array, K: Array, T_camera_volume: Array, floor: Array | None = None) -> None:
        """Integrates a depth image, but not into voxels at which floor · (x, y, z, 1) is negative."""
        left, top, right, bottom = projected_window(self._box, T_camera_volume, K, (0, 0, *size_of(depth)))
        if right - left < 3 or bottom - top < 3:
            return
        from_voxels = rigid(np.eye(3) * self.voxel, self.origin)
        P = windowed(K, left, top) @ (T_camera_volume @ from_voxels)[:3]
        cosines = np.zeros((bottom - top, right - left), np.float32)
        depth = np.array(depth[top:bottom, left:right], np.float32, order="C")
        _measure_slopes(depth, np.float32(K[0, 0]), cosines)

        touched = np.zeros(self.shape, np.bool_)
        distance = T_camera_volume[2, :3] @ self._centre + T_camera_volume[2, 3]
        stride = max(int(_RAY_SPACING * _SIDE * self.voxel * K[0, 0] / max(distance, _NEAREST_MM)), 1)
        to_blocks = np.linalg.inv(np.vstack([P, [0, 0, 0, 1]]))[:3] / _SIDE + np.array([0, 0, 0, 0.5 / _SIDE])
        _mark_blocks(depth, cosines, stride, to_blocks, _ALLOCATED_BAND * self.truncation, touched)

        rows = np.vstack([P, [0, 0, 0, 1] if floor is None else floor @ from_voxels]).astype(np.float32)
        within = (rows[:, :3] @ _OFFSETS).astype(np.float32)
        blocks = np.flatnonzero(touched)
        with self._allocating:
            new = blocks[self._slots[blocks] == 0]
            self._slots[new] = np.arange(self._used, self._used + len(new))
            self._used += len(new)
        x, y, z = np.unravel_index(blocks, self.shape)
        starts = np.stack([x, y, z], axis=1).astype(np.float32) @ (_SIDE * rows[:, :3].T) + rows[:, 3]
        ends = np.searchsorted(blocks, np.arange(_SLABS + 1) * len(self._slots) / _SLABS)
        for lock, first, last in zip(self._slab_locks, ends, ends[1:], strict=False):
            slots, band = self._slots[blocks[first:last]], np.float32(self.truncation)
            with lock:
                _integrate(depth, cosines, starts[first:last], within, slots, band, self._sums)

    def surface(self, min_weight: float) -> Mesh:
        """Extracts the mesh by surface nets, from the voxels that have at least `min_weight`.

        Each edge on which the sign changes gets a quad, with a vertex in each cell round it. A view that
        faces a voxel squarely gives it a weight of 1.
        """
        sums, slots = self._sums[: self._used], np.pad(self._slots.reshape(self.shape), (0, 1))
        with np.errstate(all="ignore"):
            values = np.divide(sums[:, 0], sums[:, 1], dtype=np.float32)
        values[sums[:, 1] < min_weight * _UNIT] = np.nan
        values = values.reshape(-1, _SIDE, _SIDE, _SIDE)
        blocks = np.argwhere(slots)
        here = values[slots[tuple(blocks.T)]]
        sides = np.array(self.shape) * _SIDE + 1
        strides = np.array([sides[1] * sides[2], sides[2], 1])

        def across(axis: int) -> tuple[Array, Array]:
            step = np.eye(3, dtype=int)[axis]
            beyond = values.take([0], axis + 1)[slots[tuple((blocks + step).T)]]
            after = np.concatenate([here.take(range(1, _SIDE), axis + 1), beyond], axis + 1)
            edges = np.flatnonzero(np.signbit(here) != np.signbit(after))
            a, b = here.ravel()[edges], after.ravel()[edges]
            # A steep jump is where free space meets the far side of a surface's band, not a surface.
            real = np.abs(a - b) < _LARGEST_JUMP + _STEEPEST_GRADIENT * self.voxel / self.truncation
            edges, a, b = edges[real], a[real], b[real]
            voxels = blocks[edges // _VOXELS] * _SIDE + _OFFSETS.T[edges % _VOXELS]
            positions = voxels.T.astype(float, order="C")
            positions[axis] += np.abs(a) / np.maximum(np.abs(a - b), 1e-9)
            u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
            around = np.where(np.signbit(a)[:, None], [0, u, u + v, v], [0, v, u + v, u])
            return positions, (voxels @ strides)[:, None] - around

        crossings, quads = zip(*parallel_map(across, range(3)), strict=True)
        corners = np.unique(np.concatenate(quads), return_inverse=True)[1].reshape(-1, 4)
        totals = [np.bincount(corners.ravel(), np.repeat(column, 4)) for column in np.hstack(crossings)]
        vertices = np.column_stack(totals) / np.bincount(corners.ravel())[:, None]
        return Mesh(self.origin + vertices * self.voxel, corners[:, [0, 1, 2, 0, 2, 3]])


@kernel
def _measure_slopes(depth: Array, focal: np.float32, cosines: Array) -> None:
    """Writes the cosine at which each pixel sees its surface, or 0 beside a hole or a step."""
    one, steepest = np.float32(1), np.float32(STEEPEST_COSINE)
    for v in range(1, depth.shape[0] - 1):
        above, row, below, out = depth[v - 1], depth[v], depth[v + 1], cosines[v]
        for u in range(depth.shape[1] - 2):
            z = row[u + 1]
            across, down = row[u + 2] - row[u], below[u + 1] - above[u + 1]
            per_mm = focal / (z + z)
            cosine = one / np.sqrt(one + (across * across + down * down) * per_mm * per_mm)
            out[u + 1] = cosine if cosine > steepest else np.float32(0)


@kernel
def _mark_blocks(depth: Array, cosines: Array, stride: int, M: Array, reach: float, touched: Array) -> None:
    """Marks the blocks at each sampled pixel's depth, and `reach` millimetres before and behind it."""
    nx, ny, nz = touched.shape
    for v in range(0, depth.shape[0], stride):
        for u in range(0, depth.shape[1], stride):
            if cosines[v, u] > 0:
                dx = M[0, 0] * u + M[0, 1] * v + M[0, 2]
                dy = M[1, 0] * u + M[1, 1] * v + M[1, 2]
                dz = M[2, 0] * u + M[2, 1] * v + M[2, 2]
                for step in range(-1, 2):
                    along = depth[v, u] + step * reach
                    x, y, z = dx * along + M[0, 3], dy * along + M[1, 3], dz * along + M[2, 3]
                    if 0 <= x < nx and 0 <= y < ny and 0 <= z < nz:
                        touched[int(x), int(y), int(z)] = True


@kernel
def _integrate(
    depth: Array, cosines: Array, starts: Array, within: Array, slots: Array, band: np.float32, sums: Array
) -> None:
    """Adds one view to the blocks' sums of distance and weight.

    There are three plain loops over a block's voxels, so that the first and last use vector instructions.
    """
    height, width = depth.shape
    depths, slopes = depth.reshape(-1), cosines.reshape(-1)
    zero, half, one, unit = np.float32(0), np.float32(0.5), np.float32(1), np.float32(_UNIT)
    last_u, last_v, per_band = np.float32(width - 1), np.float32(height - 1), one / band
    pixel, gap, weight = (
        np.empty(_VOXELS, np.uint32),
        np.empty(_VOXELS, np.float32),
        np.empty(_VOXELS, np.float32),
    )
    for block in range(len(slots)):
        x0, y0, z0, height0 = starts[block, 0], starts[block, 1], starts[block, 2], starts[block, 3]
        for i in range(len(pixel)):
            inverse = one / max(z0 + within[2, i], one)
            # The window's border has no weight, so whatever falls outside can be sent there.
            u = min(max((x0 + within[0, i]) * inverse + half, zero), last_u)
            v = min(max((y0 + within[1, i]) * inverse + half, zero), last_v)
            pixel[i] = np.int32(v) * np.int32(width) + np.int32(u) if height0 + within[3, i] > zero else 0
        for i in range(len(pixel)):
            gap[i], weight[i] = depths[pixel[i]], slopes[pixel[i]]
        distances, weights = sums[slots[block], 0], sums[slots[block], 1]
        for i in range(len(pixel)):
            ahead = (gap[i] - z0 - within[2, i]) * per_band
            share = weight[i] * unit * min(max(one + ahead + one + ahead, zero), one)
            distances[i] += np.int32(share * min(ahead, one))
            weights[i] += np.int32(share)
