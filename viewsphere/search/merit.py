"""One number for ranking poses, from the evidence of the views. It ranks; it does not decide what to trust."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.search import matching as m

_WEIGHTS = np.zeros(m.EVIDENCE_COLUMNS)
_WEIGHTS[[m.THROUGH, m.COVERED, m.BURIED, m.FLUSH, m.SHARED]] = -1.7, -0.9, -0.6, -0.3, -0.55
_WEIGHTS[[m.OUTLINE, m.OUTLINE_FOUND, m.DROP, m.OVERHANG]] = -0.2, 1.0, 0.05, -1.6
_WEIGHTS[[m.CREASES, m.CREASES_FOUND]] = -0.35, 1.1
_WEIGHTS[[m.COLOURED, m.COLOUR_FOUND]] = -0.4, 0.45
_SURFACE, _PATTERN = 0.45, 0.5
_PLAIN = 0.03**2
"""Colours that vary less than this are plain: shading and noise would hide their pattern."""


def pattern_match(evidence: Array) -> Array:
    """The correlation of the model's colours with the image's, drawn towards 0 where the model is plain."""
    floor = _PLAIN * evidence[..., m.COLOURED] + 1e-12
    spreads = (evidence[..., m.MODEL_VARIANCE] + floor) * (evidence[..., m.IMAGE_VARIANCE] + floor)
    return evidence[..., m.COVARIANCE] / np.sqrt(spreads)


def merit_of(evidence: Array) -> Array:
    # The first pixels that agree say most, which lets a hidden instance beat a visible look-alike.
    surface = _SURFACE * np.sqrt(evidence[..., m.ON])
    return surface + evidence @ _WEIGHTS + _PATTERN * evidence[..., m.COLOURED] * pattern_match(evidence)
