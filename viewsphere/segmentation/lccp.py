"""Locally convex connected patches (Stein et al., 2014): supervoxels joined across convex edges.

Differences from the paper: the table is removed first. There is no colour term, no depth-dependent voxel grid
and no common-neighbour test. PCL's test for steps is added, and segments of up to three supervoxels join a
neighbour.
"""

import math

import numpy as np
from scipy.sparse import csr_array

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import dot, linked_groups, mean_by, unique_pairs
from viewsphere.jit import kernel
from viewsphere.segmentation.scene import TabletopScene

VOXEL_MM = 5.0
SEED_MM = 20.0
CONCAVITY_DEGREES = 10.0
_NORMAL_WEIGHT = 4.0
"""The weight of a difference in normals, against a distance of one seed spacing."""
_STEP_VOXELS = 0.1
"""Parallel supervoxels that lie more voxels apart than this form a step."""
_LARGEST_SCRAP = 3
"""Supervoxels in a segment that still joins its largest neighbour."""
_BITS = 20
"""A voxel's key holds its three indices, in so many bits each."""
_SANITY_DEGREES, _SANITY_ONSET_DEGREES, _SANITY_SLOPE = 60, 25, 0.25
"""The sanity criterion's sigmoid: at a clear crease, the line between two centres must cross it this steeply.
"""
_GROWTH_IN_SEEDS = 1.8
"""How far a supervoxel may spread: past the diagonal of a seed's cell, √3."""
_VARIANCE_RIDGE_MM2 = 0.01
"""Keeps the adjugate from vanishing where the voxels lie in one line."""


def segment_lccp(scene: TabletopScene) -> Array:
    """int32 labels that line up with `scene.points`, with 0 for no object."""
    labels = np.zeros(scene.objects.shape, np.int32)
    points = scene.points[scene.objects]
    if not len(points):
        return labels
    keys, voxel_of = np.unique(_cell_keys(points, VOXEL_MM), return_inverse=True)
    centres = mean_by(voxel_of, points, len(keys))
    starts, neighbours = _touching(keys)
    touching = csr_array((np.ones(len(neighbours)), neighbours, starts), shape=(len(keys), len(keys)))
    voxels = np.hstack([centres, _normals(centres, touching)])
    owner = _grow_supervoxels(voxels, starts, neighbours, _seeds(centres))

    owned, count = owner >= 0, max(owner.max() + 1, 1)
    supervoxels = mean_by(owner[owned], voxels[owned], count)
    first, second = np.repeat(owner, np.diff(starts)), owner[neighbours]
    between = (first >= 0) & (first < second)
    first, second, _ = unique_pairs(first[between], second[between], count)
    convex = _is_convex(supervoxels[first], supervoxels[second])
    segments = _absorb_scraps(linked_groups(first[convex], second[convex], count), first, second)
    labels[scene.objects] = np.where(owned, segments[owner] + 1, 0)[voxel_of]
    return labels


def _cell_keys(points: Array, side: float) -> Array:
    cells = np.minimum((points - points.min(0)) / side, (1 << _BITS) - 3).astype(np.int64) + 1
    return cells[:, 0] << 2 * _BITS | cells[:, 1] << _BITS | cells[:, 2]


@kernel
def _touching(keys: Array) -> tuple[Array, Array]:
    """Each voxel's 26 neighbours and itself, as compressed rows. Sorted keys let nine cursors find them."""
    starts, neighbours = np.zeros(len(keys) + 1, np.int32), np.empty(27 * len(keys), np.int32)
    cursors, count = np.zeros(9, np.int64), 0
    for i in range(len(keys)):
        for k in range(9):
            middle = keys[i] + ((k // 3 - 1) << 2 * _BITS) + ((k % 3 - 1) << _BITS)
            while cursors[k] < len(keys) and keys[cursors[k]] < middle - 1:
                cursors[k] += 1
            j = cursors[k]
            while j < len(keys) and keys[j] <= middle + 1:
                neighbours[count], count, j = j, count + 1, j + 1
        starts[i + 1] = count
    return starts, neighbours[:count]


def _normals(centres: Array, touching: csr_array) -> Array:
    """PCA normals from the voxels up to two steps away, by power iteration on the covariance's adjugate."""
    x, y, z = (centres - centres.mean(0)).T
    sums = touching @ (
        touching @ np.column_stack([np.ones(len(x)), x, y, z, x * x, y * y, z * z, x * y, x * z, y * z])
    )
    _, x, y, z, xx, yy, zz, xy, xz, yz = np.ascontiguousarray((sums / sums[:, :1]).T)
    xx, yy, zz, xy, xz, yz = (
        xx - x * x + _VARIANCE_RIDGE_MM2,
        yy - y * y + _VARIANCE_RIDGE_MM2,
        zz - z * z + _VARIANCE_RIDGE_MM2,
        xy - x * y,
        xz - x * z,
        yz - y * z,
    )
    a, b, c = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    adjugate = np.array([[yy * zz - yz * yz, a, b], [a, xx * zz - xz * xz, c], [b, c, xx * yy - xy * xy]])
    normals = -centres.T
    for _ in range(4):
        normals = (adjugate * normals).sum(1)
    return unit(normals.T)


def _seeds(centres: Array) -> Array:
    """In each cell of the seed grid that a surface properly crosses, the voxel nearest to the middle."""
    _, cell, members = np.unique(_cell_keys(centres, SEED_MM), return_inverse=True, return_counts=True)
    offset = centres - mean_by(cell, centres, len(members))[cell]
    order = np.lexsort((dot(offset, offset), cell))
    return order[np.cumsum(members) - members][members >= 2]


@kernel
def _grow_supervoxels(voxels: Array, starts: Array, neighbours: Array, seeds: Array) -> Array:
    """Supervoxels spread one ring at a time, and take voxels from others that are less like them."""
    owner, best = np.full(len(voxels), -1), np.full(len(voxels), np.inf)
    for s in range(len(seeds)):
        owner[seeds[s]] = s
    for _ in range(int(_GROWTH_IN_SEEDS * SEED_MM / VOXEL_MM) - 1):
        means = np.zeros((len(seeds), 7))
        for i in range(len(voxels)):
            if owner[i] >= 0:
                means[owner[i], 6] += 1
                for k in range(6):
                    means[owner[i], k] += voxels[i, k]
        for s in range(len(seeds)):
            length = math.sqrt(means[s, 3] ** 2 + means[s, 4] ** 2 + means[s, 5] ** 2)
            for k in range(6):
                means[s, k] /= means[s, 6] if k < 3 else length
        before = owner.copy()
        for i in range(len(voxels)):
            tried = before[i]
            for at in range(starts[i], starts[i + 1]):
                s = before[neighbours[at]]
                if s < 0 or s == before[i] or s == tried:
                    continue
                tried, apart, cosine = s, 0.0, 0.0
                for k in range(3):
                    apart += (voxels[i, k] - means[s, k]) ** 2
                    cosine += voxels[i, k + 3] * means[s, k + 3]
                unlike = math.sqrt(apart) / SEED_MM + _NORMAL_WEIGHT * (1 - abs(cosine))
                if unlike < best[i]:
                    owner[i], best[i] = s, unlike
    return owner


def _is_convex(a: Array, b: Array) -> Array:
    """The convexity criterion, the sanity criterion, and a test for steps between parallel surfaces."""
    offset, normal_a, normal_b = a[:, :3] - b[:, :3], unit(a[:, 3:]), unit(b[:, 3:])
    crease = np.cross(normal_a, normal_b)
    angle = np.degrees(np.arccos(np.clip(dot(normal_a, normal_b), -1, 1)))
    convex = (dot(offset, normal_a - normal_b) >= 0) | (angle < CONCAVITY_DEGREES)
    across = np.degrees(np.arccos(np.minimum(np.abs(dot(unit(crease), unit(offset))), 1)))
    sane = across >= _SANITY_DEGREES / (1 + np.exp(-_SANITY_SLOPE * (angle - _SANITY_ONSET_DEGREES)))
    step = np.minimum(np.abs(dot(offset, normal_a)), np.abs(dot(offset, normal_b)))
    return convex & sane & (step <= np.linalg.norm(crease, axis=1) * SEED_MM + _STEP_VOXELS * VOXEL_MM)


def _absorb_scraps(segments: Array, first: Array, second: Array) -> Array:
    """Joins each tiny segment to its largest neighbour, until none is left that has one."""
    while True:
        sizes = np.bincount(segments)
        a, b = segments[np.r_[first, second]], segments[np.r_[second, first]]
        scrap = (a != b) & (sizes[a] <= _LARGEST_SCRAP)
        if not scrap.any():
            return segments
        order = np.flatnonzero(scrap)[np.argsort(-sizes[b[scrap]], kind="stable")]
        best = order[np.unique(a[order], return_index=True)[1]]
        segments = linked_groups(a[best], b[best], len(sizes))[segments]
