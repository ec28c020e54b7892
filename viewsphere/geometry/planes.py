"""The one plane finder: RANSAC over oriented points, with a least-squares refit.

A plane is (a, b, c, d) with a unit normal, so that a·x + b·y + c·z + d is a point's height over it.
Each hypothesis is one point with its normal. A measured normal is a few degrees off, which is too much
for the far end of a table, so the best few hypotheses are each refitted before one is chosen
(locally optimised RANSAC).
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import FitError

LEAST_COSINE = 0.8
"""A normal may be 37° off its plane's. That admits a depth camera's noise, and keeps out what stands up."""
_HYPOTHESES = 128
"""A plane that holds a twentieth of the points is missed by all of them once in 700 times."""
_SCORED_POINTS = 600
"""Enough to tell each hypothesis's share of the points to within 0.02."""
_REFITTED_POINTS = 4000
"""Enough to bring the fit's error to a thirtieth of the noise."""
_FINALISTS = 4
_REFITS = 3
"""For the finalists, and again for the winner. Each one reaches further along the plane."""
_LEAST_BREADTH = 1e-9
"""Points whose variance across their line is a smaller share of that along it determine no plane."""


def dominant_plane(
    points: Array,
    normals: Array,
    tolerance: float | Array,
    *,
    least_cosine: float = LEAST_COSINE,
    seed: int = 0,
) -> tuple[Array, Array]:
    """The plane (a, b, c, d) that holds most points, facing as they do, and the mask of those points.

    `points` and their unit `normals` are finite and (n, 3); a zero normal marks a point to be ignored.
    `tolerance` is how far an inlier may lie from the plane, as one number or one for each point. The cosine
    between an inlier's normal and the plane's must exceed `least_cosine`. The search works on a sample, and
    the same arguments give the same plane. Raises `FitError` if no point has a normal.
    """
    usable = np.flatnonzero(np.einsum("ij,ij->i", normals, normals) > 0)
    if not len(usable):
        raise FitError("no plane was found: there are no points with normals.")
    chosen = np.random.default_rng(seed).choice(usable, min(len(usable), _REFITTED_POINTS), replace=False)
    sample = points[chosen].astype(float), normals[chosen].astype(float)
    slack = np.broadcast_to(tolerance, len(points))[chosen]

    def inliers(planes: Array, count: int) -> Array:
        return on_plane(planes, sample[0][:count], sample[1][:count], slack[:count], least_cosine)

    anchors, directions = (each[:_HYPOTHESES] for each in sample)
    planes = np.column_stack([directions, -(anchors * directions).sum(1)])
    for kept, count in ((_FINALISTS, _SCORED_POINTS), (1, _REFITTED_POINTS)):
        planes = planes[np.argsort(-inliers(planes, count).sum(1), kind="stable")[:kept]]
        for _ in range(_REFITS):
            planes = _refitted(planes, sample[0][:count], inliers(planes, count))
    return planes[0], on_plane(planes[0], points, normals, tolerance, least_cosine)


def on_plane(
    plane: Array, points: Array, normals: Array, tolerance: float | Array, least_cosine: float = LEAST_COSINE
) -> Array:
    """Which points lie in the plane and face as it does: (n,) for one plane, and (k, n) for k planes."""
    heights = plane[..., :3] @ points.T + plane[..., 3:]
    return (np.abs(heights) <= tolerance) & (plane[..., :3] @ normals.T > least_cosine)


def _refitted(planes: Array, points: Array, inliers: Array) -> Array:
    """Each plane's total least-squares fit to its inliers, or the plane itself if they lie in one line."""
    refitted = planes.copy()
    for plane, mask in zip(refitted, inliers, strict=True):
        if len(own := points.compress(mask, 0)) < 3:
            continue
        centre = np.full(len(own), 1 / len(own)) @ own
        own -= centre
        variances, axes = np.linalg.eigh(own.T @ own)
        if variances[1] > _LEAST_BREADTH * variances[2]:
            normal = axes[:, 0] if axes[:, 0] @ plane[:3] >= 0 else -axes[:, 0]
            plane[:] = *normal, -normal @ centre
    return refitted
