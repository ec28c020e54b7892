"""What the template method reads from an image, in the same way for a template and for a scene."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.registration.search.reduced_view import ReducedView

_LEAST_GRADIENT = 24
"""The least response of a 3×3 Sobel filter, which gives 4 for a step of one grey level."""
_ORIENTATIONS = 8
"""The directions of gradients are quantised to this many bins, one for each bit of a byte."""
_EDGE_STEP = 0.012
"""A step in depth is an edge if it is larger than this share of the distance."""


def facing_frames(centres: Array) -> Array:
    """Returns (..., 3, 3) rotations that turn the camera towards each centre, to see a window head-on."""
    z = unit(centres)
    x = unit(np.cross((0, 1, 0), z))
    return np.stack([x, np.cross(z, x), z], axis=-1)


def orientation_bit(angles: Array) -> Array:
    """Quantises gradients' angles in radians to one bit each, whichever side is the brighter."""
    return (1 << np.rint(angles / np.pi * _ORIENTATIONS).astype(int) % _ORIENTATIONS).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Cues:
    """A frame's depth edges, colours and gradients, each computed when it is first needed."""

    frame: ReducedView

    @cached_property
    def depth_edges(self) -> Array:
        """The mask of the pixels beside a step in depth."""
        return self.frame.steps > _EDGE_STEP * self.frame.points[..., 2]

    @cached_property
    def colours(self) -> Array:
        """The chromaticity of each pixel of the flattened image."""
        return self.frame.colours().reshape(-1, 3)[:, :2]

    @cached_property
    def gradients(self) -> tuple[Array, Array]:
        """The magnitude of each pixel's gradient, and its angle in radians."""
        grey = cv2.cvtColor(self.frame.rgb, cv2.COLOR_RGB2GRAY)
        return cv2.cartToPolar(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))

    @cached_property
    def orientations(self) -> Array:
        """For each pixel, the bits of all strong gradients near it, as LINE-MOD spreads them."""
        strength, angles = self.gradients
        bits = orientation_bit(angles) * (strength > _LEAST_GRADIENT)
        planes = [cv2.dilate(bits & np.uint8(1 << bit), np.ones((5, 5))) for bit in range(_ORIENTATIONS)]
        return np.bitwise_or.reduce(planes)
