"""Colour and depth image files. In memory colour is RGB and depth is float32 millimetres, 0 for none."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from PIL import (
    BmpImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.resampling import Window
from viewsphere.io.files import read_bytes, write_file
from viewsphere.io.heif import HEIF_SUFFIXES, decode_heif, open_heif, stored_size
from viewsphere.io.png import encode_png
from viewsphere.io.png_decoding import decode_png, pixel_bytes

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm", *HEIF_SUFFIXES)
Size = tuple[int, int]
"""An image's size is its width and its height, in pixels."""

_HEADER_READERS = (
    PngImagePlugin.PngImageFile,
    JpegImagePlugin.JpegImageFile,
    TiffImagePlugin.TiffImageFile,
    BmpImagePlugin.BmpImageFile,
    PpmImagePlugin.PpmImageFile,
    WebPImagePlugin.WebPImageFile,
    open_heif,
)
"""`Image.open` would apply Pillow's limit on size to every format. It is the host program's, and not ours."""
_ENDINGS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
"""The last bytes of a whole file."""
_AS_STORED = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
_FRAME_PIXEL_BYTES = {
    _AS_STORED | cv2.IMREAD_IGNORE_ORIENTATION: 2,
    cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION: 3,
}
"""By OpenCV's flags: the bytes per pixel of the PNG that our own decoder reads in its place."""
_MAX_FILE_BYTES = 6 * limits.MAX_IMAGE_PIXELS
"""The largest image allowed, as uncompressed 16-bit RGB."""


@dataclass(frozen=True)
class ImageFile:
    """A file's bytes. Where a `size` is given, an image of another size is refused."""

    path: Path
    data: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, read_bytes(path, _MAX_FILE_BYTES))

    def header(self) -> Image.Image:
        """The image's size, mode and format, with no pixel decoded. Refuses one that is past our limits."""
        for reader in _HEADER_READERS:
            try:
                image = reader(io.BytesIO(self.data))
                break
            except Image.DecompressionBombError as error:  # some readers apply Pillow's limit themselves
                raise InputError(f"{self.path}: the image is past {_lower_pixel_limit()}.") from error
            except (OSError, ValueError, SyntaxError, OverflowError):
                continue
        else:
            raise InputError(f"{self.path}: not an image, or a corrupt one.")
        check_size_limit(image.size, self.path)
        return image

    def check(self, size: Size, *, depth: bool = False) -> None:
        """Refuses a file that is cut short or of another size. It is decoded only to name such a fault."""
        header = self.header()
        is_whole = self.data.endswith(_ENDINGS.get(header.format or "", b""))
        if header.size != size or not is_whole or (depth and header.mode[0] not in "IF"):
            (self.raw_depth if depth else self.grey)(size)

    def rgb(self, size: Size | None = None) -> Array:
        """uint8 (height, width, 3), whatever the file's depth and channels."""
        return self._decode(cv2.IMREAD_COLOR_RGB, size)

    def grey(self, size: Size | None = None) -> Array:
        return to_grey(self._decode(cv2.IMREAD_GRAYSCALE, size))

    def values(self, size: Size | None = None, needed: Window | None = None) -> Array:
        """One channel with its stored values and type: raw depth, labels or a mask."""
        image = self._decode(_AS_STORED, size, needed)
        if image.ndim == 3:
            if (image != image[..., :1]).any():
                raise InputError(f"{self.path}: a colour picture, where one value per pixel is needed.")
            return np.ascontiguousarray(image[..., 0])
        return image

    def raw_depth(self, size: Size | None = None, needed: Window | None = None) -> Array:
        """In the file's own unit: uint16, or float32 with 0 for none. Outside `needed` it may be left 0."""
        values = self.values(size, needed)
        if values.dtype.itemsize == 1:
            raise InputError(f"{self.path}: 8-bit values cannot be depth. Save depth as a 16-bit PNG.")
        return clean_depth(values)

    def _decode(self, flags: int, size: Size | None, needed: Window | None = None) -> Array:
        data, header = self.data, self.header()
        stored = stored_size(header)
        # A calibration describes the sensor's own pixel order, and a camera that looks down tags its
        # pictures at random. So the EXIF turn counts only where the stored size is not the camera's.
        is_turned = size not in (None, stored)
        if not is_turned:
            flags |= cv2.IMREAD_IGNORE_ORIENTATION
        is_plain = pixel_bytes(data) == _FRAME_PIXEL_BYTES.get(flags, 0)
        try:
            if header.format == "HEIF":
                image = decode_heif(header, upright=is_turned)
            elif is_plain:
                image = decode_png(data, needed)
            else:
                image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
        except cv2.error:
            image = None
        if image is None:
            raise InputError(f"{self.path}: the image is corrupt or cut short.")
        if size is not None and size_of(image) != size:
            raise InputError(f"{self.path}: the image is {stored[0]}×{stored[1]}, not {size[0]}×{size[1]}.")
        return image


def check_size_limit(size: Size, name: Path | str) -> None:
    """Raises InputError if an image of this width and height is past our limits."""
    if size[0] * size[1] > limits.MAX_IMAGE_PIXELS or max(size) > limits.MAX_IMAGE_SIDE:
        raise InputError(
            f"{name}: {size[0]}×{size[1]} is past the limit of"
            f" {limits.MAX_IMAGE_PIXELS // 10**6} megapixels and {limits.MAX_IMAGE_SIDE} pixels a side."
        )


def _lower_pixel_limit() -> str:
    """Pillow refuses from twice its limit on. By default, that is more than we allow."""
    if 2 * (Image.MAX_IMAGE_PIXELS or 0) < limits.MAX_IMAGE_PIXELS:
        return "the limit that this program has set in `PIL.Image.MAX_IMAGE_PIXELS`"
    return f"the limit of {limits.MAX_IMAGE_PIXELS // 10**6} megapixels"


def clean_depth(values: Array) -> Array:
    """uint16 as it is. Any other type becomes float32, with 0 for NaN, infinity and negative values."""
    if values.dtype == np.uint16:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        values = values.astype(np.float32, copy=False)
    return np.where(np.isfinite(values) & (values > 0), values, np.float32(0))


def image_size(path: Path) -> Size:
    """Width and height as stored, without decoding."""
    return stored_size(ImageFile.read(path).header())


def size_of(image: Array) -> Size:
    """An image's width and height, which is the reverse of its shape."""
    return image.shape[1], image.shape[0]


def read_image_bytes(path: Path, size: Size, *, depth: bool = False) -> bytes:
    """The file as it is. Raises InputError as `ImageFile.check` does."""
    file = ImageFile.read(path)
    file.check(size, depth=depth)
    return file.data


def read_rgb(path: Path, size: Size | None = None) -> Array:
    return ImageFile.read(path).rgb(size)


def read_grey(path: Path, size: Size | None = None) -> Array:
    return ImageFile.read(path).grey(size)


def to_grey(image: Array) -> Array:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def read_values(path: Path, size: Size | None = None) -> Array:
    """One channel with its stored values and type: raw depth, labels or a mask."""
    return ImageFile.read(path).values(size)


def read_raw_depth(path: Path, size: Size | None = None) -> Array:
    return ImageFile.read(path).raw_depth(size)


def read_depth(path: Path, mm_per_unit: float, size: Size | None = None) -> Array:
    """float32 millimetres, 0 for none, from a file whose values count `mm_per_unit` each."""
    return read_raw_depth(path, size) * np.float32(mm_per_unit)


def quantise_depth(depth: Array, mm_per_unit: float) -> Array:
    """uint16 units. Depth beyond their range becomes 0 (none) rather than a wrong value."""
    within = cv2.threshold(np.asarray(depth, np.float32), 65535.5 * mm_per_unit, 0, cv2.THRESH_TOZERO_INV)[1]
    return cv2.multiply(within, 1 / mm_per_unit, dtype=cv2.CV_16U).reshape(depth.shape)


def encode_image(image: Array, suffix: str, jpeg_quality: int = 95) -> bytes:
    """RGB, grey or uint16 values as the bytes of a .png or .jpg file."""
    if suffix.lower() == ".png":
        return encode_png(image)
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    options = [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality] if suffix.lower() in (".jpg", ".jpeg") else []
    return bytes(cv2.imencode(suffix, pixels, options)[1])


def write_image(path: Path, image: Array) -> None:
    write_file(path, encode_image(image, path.suffix))
