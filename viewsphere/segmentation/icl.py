"""After Ückermann et al. (2013): patches linked by adjacency, coplanarity and curvature, then a graph cut.

It follows the outline in Ikkala et al. (2016). Differences from the paper: there is no smoothing over time.
Edges come from the normals of opposite neighbours, and planes from mean normals instead of RANSAC. Edge
pixels join the patch that is nearest in depth, and never form objects of their own.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from viewsphere.arrays import Array
from viewsphere.geometry.organised import dot
from viewsphere.segmentation.scene import TabletopScene
from viewsphere.segmentation.surfaces import Surfaces

_EDGE_DEGREES = 22
"""Normals that differ by more than this, across four pixels, end a patch."""
_PLANE_SLACK_MM = 6
"""Points this near to a patch's plane count as lying in it."""
_CURVED_VARIANCE = 0.07
"""A patch is curved if its normals vary more than this, which is about 15° RMS."""
_LEAST_CUT = 0.5
"""A group is split where the links, each shared out among a patch's neighbours, weigh less than this."""
_CUTTING_SHARE_CURVED, _CUTTING_SHARE_FLAT = 0.5, 0.15
"""The share of a patch that must lie before another's plane. A curved patch's plane says less."""
_PARALLEL_DEGREES = 10
_LEAST_HISTOGRAM_OVERLAP = 0.5
"""Two curved patches are alike if their histograms of normals intersect by this much."""
_MOST_LINES_SEEN_THROUGH = 0.1
"""A share of the lines between two patches, which allows for stray pixels at their edges."""


def segment_icl(scene: TabletopScene) -> Array:
    """int32 labels that line up with `scene.points`, with 0 for no object."""
    surfaces = Surfaces.of(scene, _EDGE_DEGREES)
    if not surfaces.count:
        return surfaces.labels
    points = surfaces.points(surfaces.samples)
    normals, centres = surfaces.mean_normals, points.mean(1)
    over = np.einsum("ak,bsk->abs", normals, points) - dot(normals, centres)[:, None, None]
    curved = surfaces.normal_variances > _CURVED_VARIANCE
    adjacent = surfaces.adjacent | surfaces.adjacent.T

    # A patch cuts another if that one lies in front of its plane, as a table cuts what stands on it.
    cuts = (over > _PLANE_SLACK_MM).mean(2) > np.where(curved, _CUTTING_SHARE_CURVED, _CUTTING_SHARE_FLAT)[
        :, None
    ]
    links = adjacent & ~cuts & ~cuts.T
    parallel = normals @ normals.T > np.cos(np.radians(_PARALLEL_DEGREES))
    off_plane = np.abs(over).mean(2)
    coplanar = parallel & (np.minimum(off_plane, off_plane.T) < _PLANE_SLACK_MM) & ~curved & ~curved[:, None]
    histograms = _normal_histograms(surfaces)
    alike = (
        (np.minimum(histograms[:, None], histograms).sum(2) > _LEAST_HISTOGRAM_OVERLAP)
        & curved
        & curved[:, None]
    )
    for a, b in np.argwhere(np.triu((coplanar | alike) & ~adjacent, 1)):
        links[a, b] = links[b, a] = _only_hidden_between(surfaces, a, b)
    links |= alike & adjacent & _inside_and_outside(surfaces, points)
    np.fill_diagonal(links, False)

    shares = links / np.maximum(links.sum(1, keepdims=True), 1)
    return surfaces.grouped(cut_graph((shares + shares.T) / 2, _LEAST_CUT))


def _normal_histograms(surfaces: Surfaces) -> Array:
    """Each patch's share of normals in 6×6 bins of their x and y."""
    normals = surfaces.normals(surfaces.samples)
    bins = np.clip((normals[..., :2] + 1) * 3, 0, 5).astype(int) @ (6, 1)
    return (bins[..., None] == np.arange(36)).mean(1)


def _inside_and_outside(surfaces: Surfaces, points: Array) -> Array:
    """Pairs of a hollow and a bulging patch, as the two sides of a cup's wall are."""
    bulging = dot(points - points.mean(1, keepdims=True), surfaces.normals(surfaces.samples)).mean(1) > 0
    return bulging != bulging[:, None]


def _only_hidden_between(surfaces: Surfaces, a: int, b: int) -> bool:
    """Whether lines from one patch to the other are covered by nearer things, and never show farther ones."""
    depth = surfaces.scene.points[..., 2]
    starts, ends = surfaces.samples[a, ::8], surfaces.samples[b, ::8]
    along = np.linspace(0, 1, 24)[:, None]
    rows, columns = np.rint(
        (1 - along) * np.array(np.divmod(starts, depth.shape[1]))[:, None]
        + along * np.array(np.divmod(ends, depth.shape[1]))[:, None]
    ).astype(int)
    expected = 1 / ((1 - along) / surfaces.points(starts)[:, 2] + along / surfaces.points(ends)[:, 2])
    return bool(
        (depth[rows, columns] > expected + 2 * _PLANE_SLACK_MM).any(0).mean() < _MOST_LINES_SEEN_THROUGH
    )


def cut_graph(weights: Array, least: float) -> Array:
    """The group of each node once every cut lighter than `least` has been made."""
    groups = connected_components(weights, directed=False)[1]
    waiting = list(range(groups.max() + 1))
    while waiting:
        nodes = np.flatnonzero(groups == (group := waiting.pop()))
        cost, side = minimum_cut(weights[np.ix_(nodes, nodes)])
        if cost < least:
            groups[nodes[side]] = groups.max() + 1
            waiting += [group, groups.max()]
    return groups


def minimum_cut(weights: Array) -> tuple[float, Array]:
    """By Stoer and Wagner's algorithm: the lightest cut of a symmetric matrix, and a mask of one side."""
    weights, merged = weights.astype(float), np.eye(len(weights), dtype=bool)
    gone = np.zeros(len(weights), bool)
    best = np.inf, gone.copy()
    for left in range(len(weights), 1, -1):
        pull, last = np.where(gone, -np.inf, 0.0), 0
        for _ in range(left):
            before, last = last, int(pull.argmax())
            cost = pull[last]
            pull += weights[last]
            pull[last] = -np.inf
        if cost < best[0]:
            best = float(cost), merged[last].copy()
        weights[before] += weights[last]
        weights[:, before] += weights[:, last]
        merged[before] |= merged[last]
        gone[last] = True
    return best
