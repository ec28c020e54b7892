"""Closed-form fits of a plane, a quadric and an upright surface of revolution to regions, from moments."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import dot

_SCATTER_RIDGE_MM2 = 4
"""Added to the variance of position, so that a flat or tiny region can still be regressed on."""
_AXIS_PRIOR = 2e-3
"""The weight that draws the axis to the region's centre, where parallel normals leave it open."""
_LEAST_LEVEL_NORMAL = 0.02
"""Added to the normals' mean squared level part, which is zero on a level face."""


def soft_length(millimetres: Array, unit_mm: float = 5.0) -> Array:
    """A length as a feature: linear below `unit_mm`, and logarithmic beyond."""
    return np.arcsinh(millimetres / unit_mm)


class RegionShapes:
    """Fits to regions, or to unions of two, from summed rows of `SuperpixelGraph.moments`."""

    def __init__(self, moments: Array) -> None:
        self.pixels = moments[:, 0]
        products = moments.reshape(-1, 8, 8) / self.pixels[:, None, None]
        mean = products[:, 0, 1:]
        covariance = products[:, 1:, 1:] - mean[:, :, None] * mean[:, None]
        self.centre, self.normal = mean[:, :3], unit(mean[:, 3:6])
        scatter, cross = covariance[:, :3, :3], covariance[:, :3, 3:6]
        self.size = np.sqrt(np.maximum(_trace(scatter), 0) + 1)
        self._level_variance = scatter[:, 0, 0] + scatter[:, 1, 1]
        normal_variance = np.maximum(_trace(covariance[:, 3:6, 3:6]), 0)
        # On a cylinder or a sphere the normal is a linear function of position.
        regression = np.linalg.solve(scatter + _SCATTER_RIDGE_MM2 * np.eye(3), cross)
        explained = np.einsum("nij,nij->n", cross, regression)
        self.axis, axis_residual, axis_conditioning = _upright_axis(products, self.centre)
        self.features = {
            "size": np.log(self.size),
            "thickness": soft_length(_root(np.einsum("ni,nij,nj->n", self.normal, scatter, self.normal)), 1),
            "normal_spread": np.sqrt(normal_variance),
            "unexplained_normal_spread": _root(normal_variance - explained),
            "bulge": _trace(cross) / self.size,
            "axis_residual": soft_length(axis_residual, 2),
            "axis_conditioning": axis_conditioning,
            "radius": soft_length(self.radius_about(self.axis), 20),
            "upward_normal": mean[:, 5],
        }

    def radius_about(self, axis: Array, which: Array | slice = slice(None)) -> Array:
        """The RMS distance of some regions' points from an upright axis, given as an (x, y) for each."""
        apart = self.centre[which, :2] - axis
        return _root(dot(apart, apart) + self._level_variance[which])


def _upright_axis(products: Array, centre: Array) -> tuple[Array, Array, Array]:
    """The axis of an upright surface of revolution, its RMS residual in mm, and how well it is determined.

    The unknown is the axis's place a on the table. Every normal's line should meet it, so a point p with
    the normal n has the residual ((p - a) × n).z. A weak prior holds a at the region's `centre`.
    """
    # Means of the products of the normal's x and y, and of its moment m = (p × n).z.
    xx, xy, yy = products[:, 4, 4], products[:, 4, 5], products[:, 5, 5]
    xm, ym, mm = products[:, 4, 7], products[:, 5, 7], products[:, 7, 7]
    u, v = ym + _AXIS_PRIOR * centre[:, 0], -xm + _AXIS_PRIOR * centre[:, 1]
    determinant = (yy + _AXIS_PRIOR) * (xx + _AXIS_PRIOR) - xy * xy
    ax = (u * (xx + _AXIS_PRIOR) + v * xy) / determinant
    ay = (v * (yy + _AXIS_PRIOR) + u * xy) / determinant
    squared = mm - 2 * (ax * ym - ay * xm) + ax * ax * yy - 2 * ax * ay * xy + ay * ay * xx
    return (
        np.column_stack([ax, ay]),
        _root(squared / (xx + yy + _LEAST_LEVEL_NORMAL)),
        _root(xx * yy - xy * xy),
    )


def _trace(matrices: Array) -> Array:
    return np.einsum("nii->n", matrices)


def _root(squares: Array) -> Array:
    """Rounding can leave a variance just below zero."""
    return np.sqrt(np.maximum(squares, 0))
