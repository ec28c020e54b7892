"""The one point-to-plane solver: Gauss-Newton steps for many rigid poses at once.

Each pair asks that a point p of the moving body travel `gap` along a unit normal n, both given in the body's
own frame and p from its pivot. The unknowns are a small rotation w about the pivot, a translation t, and
optionally a sensor's bias b, so a pair's residual is

    gap - (p × n) · w - n · t - bias · b

Callers differ only in how they find their pairs and weigh them. They sum them with `add_pair`, and `stepped`
solves the normal equations.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.linear_systems import solve_positive_definite
from viewsphere.jit import kernel

BIAS, GAP = 6, 7
"""The columns of the sums that follow the pose's six. Only the upper triangle is filled."""


def empty_sums(count: int) -> Array:
    """Returns the normal equations of `count` problems, before any pair is added."""
    return np.zeros((count, GAP + 1, GAP + 1))


@kernel
def tukey_weight(gap: float, cutoff: float) -> float:
    """Tukey's biweight: 1 for no gap, falling smoothly to 0 at the cutoff."""
    return max(1 - (gap / cutoff) ** 2, 0.0) ** 2


@kernel
def add_pair(
    sums: Array,
    problem: int,
    point: tuple[float, float, float],
    normal: tuple[float, float, float],
    bias: float,
    gap: float,
    weight: float,
) -> None:
    """Adds one correspondence's Jacobian row and residual to the normal equations of a problem."""
    (x, y, z), (a, b, c) = point, normal
    row = (y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, bias, gap)
    for k in range(GAP):
        weighted = weight * row[k]
        for m in range(k, GAP + 1):
            sums[problem, k, m] += weighted * row[m]


@kernel
def add_pairs(
    sums: Array, problems: Array, points: Array, normals: Array, biases: Array, gaps: Array, weights: Array
) -> None:
    """Calls `add_pair` for each row of the arrays."""
    for i in range(len(gaps)):
        point, normal = (
            (points[i, 0], points[i, 1], points[i, 2]),
            (normals[i, 0], normals[i, 1], normals[i, 2]),
        )
        add_pair(sums, problems[i], point, normal, biases[i], gaps[i], weights[i])


def stepped(poses: Array, sums: Array, pivot: Array, radius: float, damping: float) -> Array:
    """Returns the (n, 4, 4) poses after one Levenberg-Marquardt step each, with no bias.

    `damping` is a share of the pairs' total weight, and `radius` the lever arm at which a rotation is damped
    as much as a translation. It leaves alone what the pairs do not hold, such as a cylinder's turn.
    """
    result = poses.copy()
    _step(poses, sums, pivot, float(radius), damping, result)
    return result


@kernel
def _step(poses: Array, sums: Array, pivot: Array, radius: float, damping: float, result: Array) -> None:
    A, step, R = np.empty((6, 7)), np.empty(6), np.empty((3, 3))
    for h in range(len(poses)):
        ridge = damping * (sums[h, 3, 3] + sums[h, 4, 4] + sums[h, 5, 5]) + 1e-9
        for k in range(6):
            for m in range(k, 6):
                A[k, m] = sums[h, k, m]
            A[k, k] += ridge * (radius * radius if k < 3 else 1.0)
            A[k, 6] = sums[h, k, GAP]
        solve_positive_definite(A, step)
        _rotation(step, R)
        for row in range(3):
            for k in range(3):
                shift = step[3 + k] + pivot[k] - R[k, 0] * pivot[0] - R[k, 1] * pivot[1] - R[k, 2] * pivot[2]
                result[h, row, 3] += poses[h, row, k] * shift
                result[h, row, k] = (
                    poses[h, row, 0] * R[0, k] + poses[h, row, 1] * R[1, k] + poses[h, row, 2] * R[2, k]
                )


@kernel
def _rotation(vector: Array, R: Array) -> None:
    """Writes to `R` the rotation of the first three numbers of `vector`, by Rodrigues' formula."""
    angle = math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2) + 1e-30
    cosine, sine = math.cos(angle), math.sin(angle)
    for k in range(3):
        for m in range(3):
            R[k, m] = (1 - cosine) * (vector[k] / angle) * (vector[m] / angle)
        R[k, k] += cosine
        R[k, (k + 1) % 3] -= sine * vector[(k + 2) % 3] / angle
        R[k, (k + 2) % 3] += sine * vector[(k + 1) % 3] / angle


@kernel
def moved(T: Array, x: float, y: float, z: float, w: float) -> tuple[float, float, float]:
    """Transforms a point (`w` 1) or a direction (`w` 0) by the top three rows of `T`, for other kernels."""
    return (
        T[0, 0] * x + T[0, 1] * y + T[0, 2] * z + w * T[0, 3],
        T[1, 0] * x + T[1, 1] * y + T[1, 2] * z + w * T[1, 3],
        T[2, 0] * x + T[2, 1] * y + T[2, 2] * z + w * T[2, 3],
    )


@kernel
def turned_back(T: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    """Rotates a direction by the inverse of a rigid transform, for other kernels."""
    return (
        T[0, 0] * x + T[1, 0] * y + T[2, 0] * z,
        T[0, 1] * x + T[1, 1] * y + T[2, 1] * z,
        T[0, 2] * x + T[1, 2] * y + T[2, 2] * z,
    )
