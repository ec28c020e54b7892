"""Writing a view's images for an export. A file that the consumer can read as it is gets copied."""

from pathlib import Path

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile, Size, quantise_depth, read_image_bytes
from viewsphere.io.png import encode_png
from viewsphere.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE

PNG, PNG_OR_JPEG = (".png",), (".png", ".jpg", ".jpeg")
_SAME_CAMERA_PX = 0.01
"""Two cameras are one if no pixel moves by more than this between them."""


def write_bytes(path: Path, content: bytes) -> Path:
    """Writes a file of a staged folder, with its parents, and returns its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_colour(sequence: Sequence, view: PosedView, stem: Path, suffixes: tuple[str, ...]) -> Path:
    """Copies the colour image if it is 8-bit RGB with one of these suffixes, and else makes it such a PNG."""
    source = sequence.colour_files[view.number]
    file = ImageFile(source, read_image_bytes(source, view.size))
    header, suffix = file.header(), source.suffix.lower()
    if suffix in suffixes and (header.mode, header.size) == ("RGB", view.size):
        return write_bytes(stem.with_suffix(suffix), file.data)
    return write_bytes(stem.with_suffix(".png"), encode_png(file.rgb(view.size)))


def write_depth_mm(sequence: Sequence, view: PosedView, depth: Array, path: Path) -> Path:
    """Writes the view's `depth` as a PNG in whole millimetres, by a copy if its own file is one."""
    source = sequence.depth_files[view.number]
    scale = sequence.cameras[view.number].get("depth_scale", sequence.layout.default_depth_scale)
    is_ready = scale == 1 and source.suffix.lower() == ".png"
    return write_bytes(path, source.read_bytes() if is_ready else encode_depth_mm(depth))


def encode_depth_mm(depth: Array) -> bytes:
    return encode_png(quantise_depth(depth, 1.0))


def image_corners(size: Size) -> Array:
    """The homogeneous (3, 2) centres of the first and the last pixel."""
    return np.array([[0, size[0] - 1], [0, size[1] - 1], [1, 1]], float)


class Reprojection:
    """Brings a view's images to another camera matrix and size, at the same pose.

    A shift by whole pixels keeps every value. Pixels that the view does not cover are zero.
    """

    def __init__(self, view: PosedView, K: Array, size: Size) -> None:
        if max(size) > MAX_IMAGE_SIDE or size[0] * size[1] > MAX_IMAGE_PIXELS:
            raise InputError(
                f"View {view.number} would become {size[0]}×{size[1]} pixels in this format, which is past"
                " the limit. Check the principal point and the focal length in its `cam_K`."
            )
        self._size, self._affine = size, (K @ np.linalg.inv(view.K))[:2]
        shift = np.column_stack([np.eye(2), self._affine[:, 2].round()])
        self._is_shift = np.abs((self._affine - shift) @ image_corners(view.size)).max() < _SAME_CAMERA_PX
        self.changes_nothing = bool(self._is_shift and not shift[:, 2].any() and size == view.size)

    def colour(self, rgb: Array) -> Array:
        return self._warped(rgb, cv2.INTER_NEAREST if self._is_shift else cv2.INTER_LINEAR)

    def values(self, image: Array) -> Array:
        """Takes the nearest pixel, since depth and masks must not be blended across an edge."""
        return self._warped(image, cv2.INTER_NEAREST)

    def _warped(self, image: Array, interpolation: int) -> Array:
        if self.changes_nothing:
            return image
        return cv2.warpAffine(image, self._affine, self._size, flags=interpolation)
