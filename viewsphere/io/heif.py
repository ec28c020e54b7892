"""HEIC pictures, as phones save them."""

import io

import numpy as np
from PIL import Image

from viewsphere.arrays import Array

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_TURN_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
"""By EXIF orientation: what restores the sensor's pixel order. The decoder always turns a picture upright."""
_SIDEWAYS = (5, 6, 7, 8)


def open_heif(file: io.BytesIO) -> Image.Image:
    """The picture, not yet decoded. Raises SyntaxError for any other file, as Pillow's own readers do."""
    if file.getvalue()[4:8] != b"ftyp":
        raise SyntaxError("not a HEIF file")
    from pillow_heif.as_plugin import HeifImageFile

    return HeifImageFile(file)


def stored_size(image: Image.Image) -> tuple[int, int]:
    """The width and height of any opened picture, in the sensor's pixel order."""
    is_turned = image.format == "HEIF" and image.info.get("original_orientation") in _SIDEWAYS
    return (image.height, image.width) if is_turned else image.size


def decode_heif(image: Image.Image, upright: bool) -> Array | None:
    """The picture as uint8 RGB, upright or in the sensor's pixel order. None if it is corrupt."""
    turn_back = None if upright else _TURN_BACK.get(image.info.get("original_orientation") or 1)
    try:
        rgb = image.convert("RGB")
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError):
        return None
    return np.array(rgb if turn_back is None else rgb.transpose(turn_back))
