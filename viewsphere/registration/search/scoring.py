"""One number for ranking poses, from the evidence of the views. What to trust is decided elsewhere.

The weights were chosen on real and simulated scenes, guided by a conditional logit fit.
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
_WEIGHTS[[THROUGH, COVERED, BURIED, FLUSH, SHARED]] = -1.7, -0.9, -0.6, -0.3, -0.55
_WEIGHTS[[OUTLINE, OUTLINE_FOUND, DROP, OVERHANG]] = -0.2, 1.0, 0.05, -1.6
_WEIGHTS[[CREASES, CREASES_FOUND]] = -0.35, 1.1
_WEIGHTS[[COLOURED, COLOUR_FOUND]] = -0.4, 0.45
_IF_SHARP = np.where(np.isin(range(EVIDENCE_COLUMNS), [THROUGH, COVERED, OVERHANG]), _WEIGHTS, 0)
_IF_SHARP[BEHIND_INSTANCE] = 0.12  # with sharp depth, the little that shows of such a pose can be believed
_SURFACE, _PATTERN = 0.45, 0.5
_PLAIN = 0.03**2
"""Colours that vary less than this are plain: shading and noise would hide their pattern."""


def colour_correlation(evidence: Array) -> Array:
    """The correlation of the model's colours with the image's, drawn towards 0 where the model is plain."""
    floor = _PLAIN * evidence[..., COLOURED] + 1e-12
    spreads = (evidence[..., MODEL_VARIANCE] + floor) * (evidence[..., IMAGE_VARIANCE] + floor)
    return evidence[..., COVARIANCE] / np.sqrt(spreads)


def score_of(evidence: Array, sharpness: float = 1.0) -> Array:
    """`sharpness` is how much finer the depth is than a usual sensor's. Misfits count that much more."""
    # The first pixels that agree say most, which lets a hidden instance beat a visible look-alike.
    surface = _SURFACE * np.sqrt(evidence[..., ON])
    return (
        surface
        + evidence @ (_WEIGHTS + (sharpness - 1) * _IF_SHARP)
        + _PATTERN * evidence[..., COLOURED] * colour_correlation(evidence)
    )
