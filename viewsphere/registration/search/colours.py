"""Colour in a form that changes little with the light, so that a model's can be compared with an image's."""

import numpy as np

from viewsphere.arrays import Array

CHROMA_TOLERANCE = 0.2
"""How far chromaticity moves between daylight and a warm lamp, with a camera's own colour response."""
_DARK_LEVEL = 25.0
"""Added to each channel. The hue of a dark pixel is noise, and this draws it towards grey."""
_BRIGHTNESS_SCALE = 0.15
"""Shading alone changes brightness by half, so it counts for less than chromaticity."""
_OPPONENT_AXES = np.array([[2**-0.5, -(2**-0.5), 0], [6**-0.5, 6**-0.5, -2 * 6**-0.5]], np.float32).T


def opponent_colours(rgb: Array) -> Array:
    """(..., 3) grey levels to float32 red-green and yellow-blue chromaticity, and log brightness."""
    lifted = rgb.astype(np.float32) + np.float32(_DARK_LEVEL)
    total = lifted @ np.ones((3, 1), np.float32)
    return np.concatenate([lifted @ _OPPONENT_AXES / total, _BRIGHTNESS_SCALE * np.log(total)], axis=-1)
