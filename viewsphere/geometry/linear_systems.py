"""Solving small normal equations inside other kernels, where a call to LAPACK costs more than the work."""

from viewsphere.arrays import Array
from viewsphere.jit import kernel


@kernel
def solve_positive_definite(A: Array, solution: Array) -> None:
    """Solves the n × (n + 1) [matrix | right side] by Gaussian elimination on its upper triangle.

    n is the length of `solution`, which is filled in. `A` is overwritten.
    """
    n = len(solution)
    for k in range(n):
        for row in range(k + 1, n):
            factor = A[k, row] / A[k, k]
            for m in range(row, n + 1):
                A[row, m] -= factor * A[k, m]
    for k in range(n - 1, -1, -1):
        rest = A[k, n]
        for m in range(k + 1, n):
            rest -= A[k, m] * solution[m]
        solution[k] = rest / A[k, k]
