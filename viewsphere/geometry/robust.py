"""The standard deviation of residuals among which there are outliers."""

import numpy as np

from viewsphere.arrays import Array

MAD_TO_SIGMA = 1.4826
"""The standard deviation of normal noise, divided by its median absolute deviation (MAD)."""


def sigma_from_mad(residuals: Array) -> float:
    """Estimates the standard deviation of zero-mean residuals from their median absolute value."""
    return MAD_TO_SIGMA * float(np.median(np.abs(residuals)))
