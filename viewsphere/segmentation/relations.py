"""V4R's relations between two surface patches (Richtsfeld et al., 2014), by the names that it gives them."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import dot, mean_by
from viewsphere.segmentation.surfaces import Surfaces

_OF_BOTH_LEVELS = {
    "co": "similarity of the colour histograms",
    "tr": "difference in the share of texture edges",
    "ga": "difference of the Gabor responses",
    "fo": "similarity of the Fourier spectra",
    "rs": "ratio of the sizes",
}
FEATURES = {
    "structural": _OF_BOTH_LEVELS
    | {
        "co3": "colour difference across the 3D border",
        "cu3": "mean curvature on the 3D border",
        "di2": "mean depth step on the 2D border",
        "vd2": "deviation of that step",
        "cv3": "deviation of the curvature on the 3D border",
    },
    "assembly": _OF_BOTH_LEVELS
    | {
        "md": "least distance",
        "nm": "angle between the mean normals",
        "nv": "difference of the normals' variances",
        "ac": "angle between the normals of the nearest points",
        "dn": "distance along the normal of the nearest points",
        "cs": "bend where the outlines are continued across the gap",
        "oc": "occlusion along those continuations",
        "as": "share of the common hull's area that the patches fill",
        "ls": "share of its outline that they follow",
        "gl": "ratio of followed outline to gaps",
    },
}
NEED_COLOUR = ("co", "tr", "ga", "fo", "co3")
_FOURIER_FLOOR = 16
"""About what two grey levels of noise give, so that all plain patches have the same spectrum."""
_FARTHEST_MM = 200
_MOST_SEPARATE_PAIRS = 1500
_GREATEST_STEP_MM, _GREATEST_OCCLUSION_MM = 60, 50
"""Caps, so that a far background does not rule a mean."""
_INSET_PX = 4
"""Just past the window from which a normal is estimated."""
_NEAREST_PAIRS = 10
"""The pairs of points over which "ac" and "dn" are averaged."""
_CANNY_THRESHOLDS = (40, 100)


@dataclass(frozen=True, eq=False)
class Relations:
    pairs: Array
    """(n, 2) patches, the larger first."""
    features: Array


def structural_relations(surfaces: Surfaces, appearance: Array) -> Relations:
    """The features of the structural level, for the patches that touch."""
    a, b, touching = surfaces.borders
    # The normals right on a crease are blurred, so they are read a few pixels into each patch.
    far_a, far_b = (_stepped_in(surfaces, here, there) for here, there in ((a, b), (b, a)))
    chord = unit(surfaces.points(far_a) - surfaces.points(far_b))
    curvature = dot(surfaces.normals(far_a) - surfaces.normals(far_b), chord)
    colours = _yuv(surfaces).reshape(-1, 3)
    contrast = np.linalg.norm(colours[far_a].astype(float) - colours[far_b], axis=1) / 255
    step = np.minimum(np.abs(surfaces.points(a)[:, 2] - surfaces.points(b)[:, 2]), _GREATEST_STEP_MM)
    adjacent = surfaces.adjacent
    co3, cu3, cu3_squared = surfaces.border_means(
        np.column_stack([contrast, curvature, curvature**2]), touching
    )[adjacent].T
    di2, di2_squared = surfaces.border_means(np.column_stack([step, step**2]))[adjacent].T
    vd2, cv3 = np.sqrt(np.abs([di2_squared - di2**2, cu3_squared - cu3**2]))
    return Relations(np.argwhere(adjacent), np.column_stack([appearance[adjacent], co3, cu3, di2, vd2, cv3]))


def _stepped_in(surfaces: Surfaces, here: Array, there: Array) -> Array:
    """The pixel a little further from the border than `here`, if that is still in its patch."""
    width = surfaces.labels.shape[1]
    stride = np.sign(here - there) * np.where(np.abs(here - there) >= width, width, 1)
    farther = np.clip(here + _INSET_PX * stride, 0, surfaces.labels.size - 1)
    return np.where(surfaces.labels.take(farther) == surfaces.labels.take(here), farther, here)


def assembly_relations(surfaces: Surfaces, appearance: Array) -> Relations:
    """The features of the assembly level, for patches that do not touch but could be one object."""
    points, normals = surfaces.points(surfaces.samples[:, ::3]), surfaces.normals(surfaces.samples[:, ::3])
    centres = points.mean(1)
    radii = np.linalg.norm(points - centres[:, None], axis=2).max(1)
    gaps = cdist(centres, centres) - radii - radii[:, None]
    pairs = np.argwhere(np.triu(~surfaces.adjacent & (gaps < _FARTHEST_MM), 1))
    pairs = pairs[np.argsort(pairs[:, 1], kind="stable")[:_MOST_SEPARATE_PAIRS]]
    hulls = [
        cv2.convexHull(np.column_stack(np.divmod(at, surfaces.labels.shape[1])[::-1]).astype(np.int32))[:, 0]
        for at in surfaces.members
    ]
    features = np.zeros((len(pairs), len(FEATURES["assembly"])))
    for row, (a, b) in zip(features, pairs, strict=True):
        distances = cdist(points[a], points[b])
        i, j = np.divmod(
            np.argpartition(distances.ravel(), _NEAREST_PAIRS)[:_NEAREST_PAIRS], distances.shape[1]
        )
        row[:] = [
            *appearance[a, b],
            distances.min(),
            np.arccos(np.clip(surfaces.mean_normals[a] @ surfaces.mean_normals[b], -1, 1)),
            abs(surfaces.normal_variances[a] - surfaces.normal_variances[b]),
            np.arccos(np.clip(dot(normals[a, i], normals[b, j]), -1, 1)).mean(),
            np.log1p(np.abs(dot(normals[a, i], points[b, j] - points[a, i])).mean()),
            *_closure(surfaces, hulls[a], hulls[b], len(surfaces.members[a]) + len(surfaces.members[b])),
        ]
    return Relations(pairs, features)


def _closure(surfaces: Surfaces, hull_a: Array, hull_b: Array, pixels: int) -> list[float]:
    """The five features of the two patches' common convex hull: "cs", "oc", "as", "ls" and "gl".

    The hull's edges that lead from one patch to the other are its gaps.
    """
    corners = np.vstack([hull_a, hull_b])
    order = cv2.convexHull(corners, returnPoints=False).ravel()
    hull, following = corners[order], np.r_[order[1:], order[0]]
    lengths = np.linalg.norm(corners[following] - hull, axis=1)
    gaps = np.flatnonzero((order < len(hull_a)) != (following < len(hull_a)))
    area, followed = pixels / (cv2.contourArea(hull) + lengths.sum()), lengths.sum() - lengths[gaps].sum()
    bend = occlusion = 0.0
    depth, along = surfaces.scene.points[..., 2], np.linspace(0, 1, 12)
    for gap in gaps:
        start, end = hull[gap], corners[following[gap]]
        around = hull[gap - 2] - start, hull[(gap + 3) % len(hull)] - end
        bend += np.arccos(np.clip(-unit(around[0]) @ unit(around[1]), -1, 1)) / len(gaps)
        columns, rows = np.rint(start + along[:, None] * (end - start)).astype(int).T
        seen = depth[rows, columns]
        nearer = np.clip(
            seen[0] + along * (seen[-1] - seen[0]) - seen, -_GREATEST_OCCLUSION_MM, _GREATEST_OCCLUSION_MM
        )
        occlusion += nearer[seen > 0].mean() / len(gaps)
    return [
        bend,
        occlusion,
        area,
        followed / (lengths.sum() + 1),
        np.log1p(followed / (lengths[gaps].sum() + 1)),
    ]


def _yuv(surfaces: Surfaces) -> Array:
    scene = surfaces.scene
    if scene.cloud.rgb is None:
        return np.zeros(scene.points.shape, np.uint8)
    return cv2.cvtColor(np.ascontiguousarray(scene.cloud.rgb[scene.window]), cv2.COLOR_RGB2YUV)


@cache
def _gabor_filters() -> list[Array]:
    angles = np.arange(4) * np.pi / 4
    return [
        cv2.getGaborKernel((9, 9), 2, angle, length, 1, np.pi / 2) for length in (4, 8) for angle in angles
    ]


def compare_appearance(surfaces: Surfaces) -> Array:
    """The features "co", "tr", "ga", "fo" and "rs" of every pair, as (patches, patches, 5).

    Without colour, the first four are constant.
    """
    yuv, at, count = _yuv(surfaces), np.concatenate(surfaces.members), surfaces.count
    owner, grey = surfaces.cores.take(at) - 1, np.ascontiguousarray(yuv[..., 0])
    sizes = np.bincount(owner)
    bins = (np.clip(yuv.reshape(-1, 3)[at].astype(int) * (1, 2, 2) - (0, 96, 96), 0, 255) // 64) @ (16, 4, 1)
    colours = np.sqrt(
        np.bincount(owner * 64 + bins, minlength=64 * count).reshape(count, 64) / sizes[:, None]
    )
    edges = mean_by(owner, cv2.Canny(grey, *_CANNY_THRESHOLDS).take(at)[:, None] / 255, count)
    responses = [np.abs(cv2.filter2D(grey, cv2.CV_32F, taps).take(at)) for taps in _gabor_filters()]
    gabor = np.log1p(mean_by(owner, np.column_stack(responses), count))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(grey, (3, 4), "edge"), (8, 8))
    spectra = np.abs(np.fft.rfft2(windows[np.divmod(surfaces.samples[:, ::10], grey.shape[1])])).mean(1)
    fourier = unit(np.sqrt(spectra.reshape(count, -1)[:, 1:] + _FOURIER_FLOOR))
    size_ratio = np.minimum(sizes, sizes[:, None]) / np.maximum(sizes, sizes[:, None])
    return np.dstack(
        [colours @ colours.T, cdist(edges, edges), cdist(gabor, gabor), fourier @ fourier.T, size_ratio]
    )
