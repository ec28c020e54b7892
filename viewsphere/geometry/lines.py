"""Where lines in space meet: the rays of clicks, or the optical axes of cameras."""

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import Array


def nearest_to_lines(origins: Array, directions: Array, weight: float = 0.0, guess: ArrayLike = 0.0) -> Array:
    """Returns the point with the least mean squared distance from lines with (n, 3) unit directions.

    Its squared distance from `guess` counts `weight` times. That fixes the point where the lines are all but
    parallel: within about the square root of the weight, in radians.
    """
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    pull = np.einsum("nij,nj->i", across, origins) / len(origins)
    return np.linalg.solve(across.mean(0) + weight * np.eye(3), pull + weight * np.asarray(guess))
