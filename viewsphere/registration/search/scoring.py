"""Hypothesis scoring: one number for ranking poses, from the evidence of the views.

The score is mostly a weighted sum of the columns of `evidence`. The weights were chosen on real and simulated
scenes, guided by a conditional logit fit. Whether to trust a pose is decided elsewhere.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.registration.search.evidence import (
    BEHIND_INSTANCE,
    BURIED,
    COLOUR_FOUND,
    COLOURED,
    COVARIANCE,
    COVERED,
    CREASES,
    CREASES_FOUND,
    DROP,
    EVIDENCE_COLUMNS,
    FLUSH,
    IMAGE_VARIANCE,
    MODEL_VARIANCE,
    ON,
    OUTLINE,
    OUTLINE_FOUND,
    OVERHANG,
    SHARED,
    THROUGH,
)

_WEIGHTS = np.zeros(EVIDENCE_COLUMNS)
"""The weight of each column of evidence. Columns that are not set here do not enter the sum."""
_WEIGHTS[THROUGH] = -1.7  # no occlusion can explain a surface that the sensor sees through
_WEIGHTS[COVERED] = -0.9  # a surface just in front is more often the true one than an occluder
_WEIGHTS[BURIED] = -0.6  # nothing lies inside a table or a wall
_WEIGHTS[FLUSH] = -0.3  # any flat face fits the background
_WEIGHTS[SHARED] = -0.55  # another instance explains these pixels already
_WEIGHTS[DROP] = 0.05  # depth falls away at an object's outline, but at clutter's too
_WEIGHTS[OVERHANG] = -1.6  # the surface goes on, so the pose covers only a part of something
# Each feature that should be visible costs the first weight, and earns the second where the image has it.
_WEIGHTS[[OUTLINE, OUTLINE_FOUND]] = -0.2, 1.0
_WEIGHTS[[CREASES, CREASES_FOUND]] = -0.35, 1.1
_WEIGHTS[[COLOURED, COLOUR_FOUND]] = -0.4, 0.45

_SHARPNESS_WEIGHTS = np.where(np.isin(range(EVIDENCE_COLUMNS), [THROUGH, COVERED, OVERHANG]), _WEIGHTS, 0)
"""These are added to the weights for each unit of sharpness above 1: a fine sensor's misfits are real."""
_SHARPNESS_WEIGHTS[BEHIND_INSTANCE] = 0.12  # with sharp depth, even a mostly hidden pose can be believed

_SURFACE_WEIGHT, _PATTERN_WEIGHT = 0.45, 0.5
"""The weights of the root of the confirmed share of surface, and of the correlation of colours."""
_PLAIN_VARIANCE = 0.03**2
"""Opponent colours with less variance than this are plain: shading and noise would hide their pattern."""


def colour_correlation(evidence: Array) -> Array:
    """Correlates the model's colours with the image's. The result tends to 0 where either is plain."""
    floor = _PLAIN_VARIANCE * evidence[..., COLOURED] + 1e-12
    spreads = (evidence[..., MODEL_VARIANCE] + floor) * (evidence[..., IMAGE_VARIANCE] + floor)
    return evidence[..., COVARIANCE] / np.sqrt(spreads)


def score_of(evidence: Array, sharpness: float = 1.0) -> Array:
    """Scores rows of evidence. `sharpness` is how many times finer the depth is than a usual sensor's."""
    # The first pixels that agree say most, which lets a hidden instance beat a visible look-alike.
    surface = _SURFACE_WEIGHT * np.sqrt(evidence[..., ON])
    return (
        surface
        + evidence @ (_WEIGHTS + (sharpness - 1) * _SHARPNESS_WEIGHTS)
        + _PATTERN_WEIGHT * evidence[..., COLOURED] * colour_correlation(evidence)
    )
