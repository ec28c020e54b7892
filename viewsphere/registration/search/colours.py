"""Opponent colours, which change little with the light, for comparing a model's colours with an image's."""

import numpy as np

from viewsphere.arrays import Array

CHROMA_TOLERANCE = 0.2
"""How far chromaticity moves between daylight and a warm lamp, with a camera's own colour response."""
_DARK_LEVEL = 25.0
"""These grey levels are added to each channel. A dark pixel's hue is noise, and this draws it to grey."""
_BRIGHTNESS_SCALE = 0.15
"""Shading alone changes brightness by half, so it counts for less than chromaticity."""
_OPPONENT_AXES = np.array([[2**-0.5, -(2**-0.5), 0], [6**-0.5, 6**-0.5, -2 * 6**-0.5]], np.float32).T


def opponent_colours(rgb: Array) -> Array:
    """Converts (..., 3) 8-bit RGB to float32 red-green and yellow-blue chromaticity, and log brightness."""
    lifted = rgb.astype(np.float32) + np.float32(_DARK_LEVEL)
    total = lifted @ np.ones((3, 1), np.float32)
    return np.concatenate([lifted @ _OPPONENT_AXES / total, _BRIGHTNESS_SCALE * np.log(total)], axis=-1)
