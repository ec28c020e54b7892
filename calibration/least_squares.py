"""Iteratively reweighted least squares with a Cauchy loss, on rows of the form (residual, Jacobian row).

The Gram matrix of such rows holds the cost, the gradient and the normal matrix at once.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.robust import MAD_TO_SIGMA
from viewsphere.jit import kernel

_CAUCHY_WIDTH = 2.5
"""In standard deviations: 95% as efficient as least squares on normal noise."""
_SIGNIFICANT = 2.5
"""Standard errors in a paired t-test."""


def robust_sigma(residuals: Array, floor: float = 0.0) -> float:
    """The standard deviation of the bulk, from the median absolute residual."""
    middle = len(residuals) // 2
    return max(MAD_TO_SIGMA * float(np.partition(np.abs(residuals), middle)[middle]), floor)


def robust_weights(residuals: Array, sigma: float | Array) -> Array:
    """The Cauchy loss's weights: inverse variances that fade for outliers."""
    return 1 / (sigma**2 + (residuals / _CAUCHY_WIDTH) ** 2)


@kernel
def grams(rows: Array, weights: Array, group: Array, group_count: int) -> Array:
    """For each group, the sum of weight · rowᵀ row: its whole contribution to the normal equations."""
    columns, start = rows.shape[1], 0
    sums, weighted = np.zeros((group_count, columns, columns)), np.empty(rows.shape)
    for i in range(len(rows)):
        for a in range(columns):
            weighted[i, a] = weights[i] * rows[i, a]
        if i + 1 == len(rows) or group[i + 1] != group[i]:
            gram = weighted[start : i + 1].T @ rows[start : i + 1]
            for a in range(columns):  # an array assignment would take seconds to compile
                for b in range(columns):
                    sums[group[i], a, b] += gram[a, b]
            start = i + 1
    return sums


def robust_step(
    rows: Array, precision: Array, sigma_floor: float, rounds: int = 4, values: Array | float = 0.0
) -> tuple[Array, Array, Array]:
    """The step that cancels the residuals, then the residuals and the weights that go with it.

    `precision` holds each parameter's inverse prior variance, and `values` its distance from that prior.
    """
    columns, prior = np.ascontiguousarray(rows.T), np.diag(precision)
    residuals = columns[0]
    for _ in range(rounds):
        weights = robust_weights(residuals, robust_sigma(residuals, sigma_floor))
        gram = (columns[1:] * weights) @ rows
        step = -np.linalg.solve(gram[:, 1:] + prior, gram[:, 0] + precision * values)
        residuals = columns[0] + step @ columns[1:]
    return step, residuals, weights


def marginalised(form: Array, kept: Array) -> Array:
    """The Schur complement: a quadratic form in the `kept` variables, with the others at their best."""
    others = np.setdiff1d(np.arange(len(form)), kept)
    coupling = form[np.ix_(others, kept)]
    return form[np.ix_(kept, kept)] - coupling.T @ np.linalg.solve(form[np.ix_(others, others)], coupling)


def held_out_gain(simple: Array, rich: Array) -> float:
    """The share of the cost that a richer model saves on held-out views, or 0 if that could be chance."""
    saved = simple - rich
    if len(saved) < 3 or saved.mean() < _SIGNIFICANT * saved.std(ddof=1) / np.sqrt(len(saved)):
        return 0.0
    return float(saved.sum() / simple.sum())
