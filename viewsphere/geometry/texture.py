"""A picture that is mapped onto the triangles of a mesh."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array

UV_DECIMALS = 6
"""Texture coordinates are rounded to this, so that they are the same in memory and in a file."""
_ROW_LENGTH = 4096
"""OpenCV samples at a map of under 32,767 columns and rows, so a list of places is folded into rows."""


@dataclass(frozen=True, eq=False)
class Texture:
    """An image, and where in it the corners of each triangle lie.

    `image` is uint8 RGB of shape (height, width, 3). `uv` has the shape (faces, 3, 2) and runs from 0 to 1.
    As in OBJ, PLY and OpenGL, (0, 0) is the lower left corner of the image. The coordinates belong to the
    triangles and not to the vertices, so a seam in the texture does not open the mesh.
    """

    image: Array
    uv: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "image", np.ascontiguousarray(self.image, np.uint8))
        object.__setattr__(self, "uv", np.asarray(self.uv, float).reshape(-1, 3, 2).round(UV_DECIMALS) + 0.0)

    @cached_property
    def face_texels(self) -> Array:
        """The area of each triangle in the image, in pixels."""
        return np.abs(np.linalg.det(self.uv[:, 1:] - self.uv[:, :1])) / 2 * np.prod(self.image.shape[:2])

    @cached_property
    def _mipmaps(self) -> list[Array]:
        """The image, and copies of half the size of the one before."""
        levels = [self.image]
        while min(levels[-1].shape[:2]) > 1:
            levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return levels

    def sample(self, uv: Array, texels: float = 1.0) -> Array:
        """Returns the uint8 RGB at (n, 2) texture coordinates, averaged over up to `texels` pixels a side."""
        level = int(np.log2(max(texels, 1)))
        image = self._mipmaps[: level + 1][-1] if level else self.image
        height, width = image.shape[:2]
        return sample_image(image, uv * [width, -height] + [-0.5, height - 0.5])


def sample_image(image: Array, pixels: Array) -> Array:
    """Interpolates an image bilinearly at (n, 2) pixel positions. Its border continues outwards."""
    places = np.zeros((len(pixels) // _ROW_LENGTH + 1, min(len(pixels) + 1, _ROW_LENGTH), 2), np.float32)
    places.reshape(-1, 2)[: len(pixels)] = pixels
    values = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(-1, *image.shape[2:])[: len(pixels)]
