"""Pose errors, as bop_toolkit defines them. `estimate` and `truth` are 4×4 T_camera_model."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from viewsphere.arrays import Array
from viewsphere.geometry.masks import (
    VISIBILITY_TOLERANCE_MM,
    Patch,
    as_toolkit_draws,
    overlap,
    ray_lengths,
    render_patch,
    visible_part,
)
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, mean_shift
from viewsphere.io.images import size_of
from viewsphere.jit import kernel
from viewsphere.symmetry.detection import Symmetries

VSD_TAUS = np.arange(1, 11) * 0.05
"""BOP's tolerances for VSD, in diameters."""
_CELLS_ACROSS = 10
"""`rough_adi` takes one point from each cell of a grid with so many cells across the model."""
_BOUND_MARGIN = 1.05
"""Allows for rotations whose entries were rounded, and so stretch a little."""


def add(estimate: Array, truth: Array, model: Mesh) -> float:
    """Computes ADD (Hinterstoisser et al. 2012), which does not allow for symmetries; see `adi`.

    Args:
        estimate: The estimated 4×4 T_camera_model, in millimetres.
        truth: The true pose, in the same form.
        model: The object's mesh, in millimetres.

    Returns:
        The mean distance in millimetres between each vertex at the two poses.
    """
    return mean_shift(estimate, truth, model.vertices)


def adi(estimate: Array, truth: Array, model: Mesh) -> float:
    """Computes ADI, also called ADD-S, the pose error for objects with symmetries.

    Args:
        estimate: The estimated 4×4 T_camera_model, in millimetres.
        truth: The true pose, in the same form.
        model: The object's mesh, in millimetres.

    Returns:
        The mean distance in millimetres from each true vertex to the nearest estimated one.
    """
    return float(_nearest(estimate, truth, model, model.vertices).mean())


def rough_adi(estimate: Array, truth: Array, model: Mesh) -> tuple[float, float]:
    """ADI from a few hundred vertices, and a strict bound on how far that is from the true value."""
    points, shares, bound = _representatives(model)
    return float(_nearest(estimate, truth, model, points) @ shares), bound


def _nearest(estimate: Array, truth: Array, model: Mesh, points: Array) -> Array:
    # The search runs in the model's frame, so that one tree serves every pose.
    nearest = _tree(model).query(apply(np.linalg.solve(estimate, truth), points))[1]
    return np.linalg.norm(apply(estimate, model.vertices[nearest]) - apply(truth, points), axis=1)


@lru_cache(256)
def _tree(model: Mesh) -> KDTree:
    return KDTree(model.vertices, leafsize=32, balanced_tree=False, compact_nodes=False)


@lru_cache(256)
def _representatives(model: Mesh) -> tuple[Array, Array, float]:
    """The mean vertex of each cell, its share of the vertices, and the bound on ADI's error.

    A vertex's distance to the estimate differs from its cell's by no more than the two lie apart.
    """
    low, high = model.bounds
    grid = ((model.vertices - low) * (_CELLS_ACROSS / (high - low).max())).astype(int)
    _, cells, counts = np.unique(grid @ [1, 100, 10000], return_inverse=True, return_counts=True)
    centres = np.column_stack([np.bincount(cells, axis) for axis in model.vertices.T]) / counts[:, None]
    spread = np.linalg.norm(model.vertices - centres[cells], axis=1).mean()
    return centres, counts / len(cells), _BOUND_MARGIN * float(spread)


def mssd(
    estimate: Array,
    truth: Array,
    model: Mesh,
    symmetries: Symmetries | Array | None = None,
    *,
    cap: float = np.inf,
) -> float:
    """Computes BOP's maximum symmetry-aware surface distance.

    Args:
        estimate: The estimated 4×4 T_camera_model, in millimetres.
        truth: The true pose, in the same form.
        model: The object's mesh, in millimetres.
        symmetries: The result of `find_symmetries`, or (n, 4, 4) transforms that include the identity.
        cap: An error above this may be returned too low, but never below it. That saves time.

    Returns:
        The largest distance in millimetres between a vertex at the two poses, under the symmetry that makes
        it least.
    """
    return _minimax_distance(
        *_contiguous(estimate[:3], truth[:3]), _symmetry_transforms(symmetries), model.vertices, False, cap
    )


def mspd(
    estimate: Array,
    truth: Array,
    model: Mesh,
    K: Array,
    symmetries: Symmetries | Array | None = None,
    *,
    cap: float = np.inf,
) -> float:
    """Computes BOP's maximum symmetry-aware projection distance.

    Args:
        estimate: The estimated 4×4 T_camera_model, in millimetres.
        truth: The true pose, in the same form.
        model: The object's mesh, in millimetres.
        K: The 3×3 camera matrix.
        symmetries: The result of `find_symmetries`, or (n, 4, 4) transforms that include the identity.
        cap: An error above this may be returned too low, but never below it. That saves time.

    Returns:
        The largest distance in pixels between a vertex's projections at the two poses, under the symmetry
        that makes it least. BOP multiplies it by 640 / width before it is judged.
    """
    return _minimax_distance(
        *_contiguous(K @ estimate[:3], K @ truth[:3]),
        _symmetry_transforms(symmetries),
        model.vertices,
        True,
        cap,
    )


def _contiguous(a: Array, b: Array) -> tuple[Array, Array]:
    return np.array(a, float, order="C"), np.array(b, float, order="C")


def _symmetry_transforms(symmetries: Symmetries | Array | None) -> Array:
    if isinstance(symmetries, Symmetries):
        return _sampled(symmetries)
    return np.ascontiguousarray(np.eye(4)[None] if symmetries is None else symmetries, float)


_sampled = lru_cache(256)(Symmetries.transforms)


@kernel
def _minimax_distance(
    E: Array, G: Array, symmetries: Array, vertices: Array, project: bool, cap: float
) -> float:
    """The least, over the symmetries, of the largest distance of a vertex, by branch and bound.

    `E` and `G` are the estimated and the true 3×4 matrices. One symmetry's worst vertex gives a lower bound
    for every other, so few are tried on all vertices.
    """
    count = len(symmetries)
    equivalents, bounds = np.zeros((count, 3, 4)), np.zeros(count)
    for s in range(count):
        for i in range(3):
            for j in range(4):
                for k in range(4):
                    equivalents[s, i, j] += G[i, k] * symmetries[s, k, j]
    worst, best = 0, np.inf
    for _ in range(count + 1):
        lowest = 0
        for s in range(count):
            bounds[s] = max(bounds[s], _squared_distance(E, equivalents, s, vertices, worst, project))
            if bounds[s] < bounds[lowest]:
                lowest = s
        if bounds[lowest] >= min(best, cap * cap):
            best = min(best, bounds[lowest])
            break
        largest = -1.0
        for index in range(len(vertices)):
            distance = _squared_distance(E, equivalents, lowest, vertices, index, project)
            if distance > largest:
                largest, worst = distance, index
        best, bounds[lowest] = min(best, largest), np.inf
    return best**0.5


@kernel
def _squared_distance(E: Array, G: Array, s: int, vertices: Array, index: int, project: bool) -> float:
    x, y, z = vertices[index, 0], vertices[index, 1], vertices[index, 2]
    ex = E[0, 0] * x + E[0, 1] * y + E[0, 2] * z + E[0, 3]
    ey = E[1, 0] * x + E[1, 1] * y + E[1, 2] * z + E[1, 3]
    ez = E[2, 0] * x + E[2, 1] * y + E[2, 2] * z + E[2, 3]
    gx = G[s, 0, 0] * x + G[s, 0, 1] * y + G[s, 0, 2] * z + G[s, 0, 3]
    gy = G[s, 1, 0] * x + G[s, 1, 1] * y + G[s, 1, 2] * z + G[s, 1, 3]
    gz = G[s, 2, 0] * x + G[s, 2, 1] * y + G[s, 2, 2] * z + G[s, 2, 3]
    if not project:
        return (ex - gx) ** 2 + (ey - gy) ** 2 + (ez - gz) ** 2
    return ((ex * gz - gx * ez) ** 2 + (ey * gz - gy * ez) ** 2) / (ez * gz) ** 2 if ez * gz else np.inf


class VisibleSurface:
    """One pose's distances from the camera and its visible pixels: drawn once, compared with many."""

    def __init__(self, T_camera_model: Array, model: Mesh, K: Array, depth: Array, tolerance: float) -> None:
        drawn = render_patch(model, T_camera_model, as_toolkit_draws(K), (0, 0, *size_of(depth)))
        self.distance = Patch(drawn.left, drawn.top, drawn.values * ray_lengths(K, drawn.window))
        self.visible = visible_part(drawn, depth, K, tolerance)
        self.count = self.visible.count

    def discrepancy(self, truth: "VisibleSurface", limits_mm: Array) -> Array:
        """VSD for each limit. An estimate also counts as visible where it covers the visible truth."""
        window = overlap(self.visible.window, truth.visible.window)
        distance, true_visible = self.distance.within(window), truth.visible.within(window)
        shared = true_visible & (distance > 0)
        union = self.count + truth.count - np.count_nonzero(true_visible & self.visible.within(window))
        differences = np.sort(np.abs(distance[shared] - truth.distance.within(window)[shared]))
        return 1 - np.searchsorted(differences, limits_mm) / max(int(union), 1)


def vsd(
    estimate: Array,
    truth: Array,
    model: Mesh,
    K: Array,
    depth: Array,
    diameter: float | None = None,
    taus: ArrayLike = VSD_TAUS,
    tolerance: float = VISIBILITY_TOLERANCE_MM,
) -> Array:
    """Computes BOP's visible surface discrepancy.

    Args:
        estimate: The estimated 4×4 T_camera_model, in millimetres.
        truth: The true pose, in the same form.
        model: The object's mesh, in millimetres.
        K: The 3×3 camera matrix.
        depth: The test image's depth in millimetres, with 0 for none.
        diameter: The object's diameter in millimetres. By default it is the model's own.
        taus: The tolerances of misalignment, in diameters.
        tolerance: A surface counts as visible up to so many millimetres behind `depth`.

    Returns:
        An error from 0 to 1 for each of the `taus`. Of the pixels that show the model at either pose, it is
        the share where only one is visible, or the two are tau × `diameter` or more apart.
    """
    estimated, true = (VisibleSurface(T, model, K, depth, tolerance) for T in (estimate, truth))
    return estimated.discrepancy(true, np.asarray(taus) * (diameter or model.diameter))
