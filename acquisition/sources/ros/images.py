"""The pixels of ROS's `Image` and `CompressedImage` messages."""

import re
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile, check_size_limit, clean_depth
from viewsphere.jit import kernel

_BAYER = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
}
_LAYOUTS: dict[str, tuple[str, int, int | None]] = {
    "8uc1": ("u1", 1, None), "8uc3": ("u1", 3, cv2.COLOR_BGR2RGB), "8uc4": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "16uc1": ("u2", 1, None), "32fc1": ("f4", 1, None), "64fc1": ("f8", 1, None),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12), "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21),
    **{
        f"{name}{bits}": (f"u{bits // 8}", channels, conversion)
        for bits in (8, 16)
        for name, channels, conversion in (
            ("mono", 1, None), ("rgb", 3, None), ("bgr", 3, cv2.COLOR_BGR2RGB),
            ("rgba", 4, cv2.COLOR_RGBA2RGB), ("bgra", 4, cv2.COLOR_BGRA2RGB),
            *((f"bayer_{pattern}", 1, conversion) for pattern, conversion in _BAYER.items()),
        )
    },
}  # fmt: skip
"""By encoding: the type of a value, the values to a pixel, and OpenCV's conversion to RGB."""
_DEPTH_HEADER_BYTES = 12
"""`compressedDepth` starts with a format number and the two floats of its inverse-depth coding."""
_PNG, _JPEG = b"\x89PNG", b"\xff\xd8"

Content = Literal["colour", "grey", "depth"]


def content_of(message: Any, topic: str) -> Content:
    """What the topic's images show, by their encoding, and by the topic's name where that leaves a doubt."""
    encoding, words = _encoding(message), set(re.split("[^a-z]+", topic.lower()))
    is_infrared = bool(words & {"ir", "infra", "infrared", "confidence", "amplitude"})
    is_named_depth = any("depth" in word for word in words)
    if "compresseddepth" in getattr(message, "format", "").lower() or encoding in ("16uc1", "32fc1", "64fc1"):
        return "grey" if is_infrared else "depth"
    if encoding in ("mono16", "png", "tiff") and is_named_depth and not is_infrared:
        is_16_bit = encoding == "mono16" or _file(message.data, topic).header().mode[0] in "IF"
        return "depth" if is_16_bit else "colour"
    return "grey" if is_infrared or encoding in ("mono8", "mono16", "8uc1") else "colour"


def colour_image(message: Any, name: str) -> ImageFile | Array:
    """The message's own file where it is a plain picture, and else uint8 RGB or grey."""
    encoding = _encoding(message)
    if not hasattr(message, "format"):
        pixels = _pixels(message, name)
    else:
        file = _file(message.data, name)
        if encoding.startswith("bayer") and encoding in _LAYOUTS and len(file.header().mode) != len("RGB"):
            pixels = file.values()
        else:
            return file
    if pixels.dtype.kind == "f":
        raise InputError(f"{name} holds depth, not pictures.")
    if (conversion := _LAYOUTS[encoding][2]) is not None:
        try:
            pixels = cv2.cvtColor(pixels, conversion)
        except cv2.error as error:
            raise InputError(f"{name}: the size of an image does not fit its encoding.") from error
    if pixels.dtype == np.uint8:
        return pixels
    # Machine-vision cameras put their 12 bits into the low end of a 16-bit encoding.
    return (pixels >> (4 if pixels.max(initial=0) < 2**12 else 8)).astype(np.uint8)


def depth_image(message: Any, name: str) -> Array:
    """Depth in the message's own unit: uint16, or float32 with 0 for none."""
    if not hasattr(message, "format"):
        if (values := _pixels(message, name)).ndim != 2 or values.itemsize == 1:
            raise InputError(f"{name} holds {message.encoding} pictures, not depth.")
        return clean_depth(values)
    if "compresseddepth" not in message.format.lower() or bytes(message.data[: len(_PNG)]) == _PNG:
        return _file(message.data, name).raw_depth()
    header, data = np.split(message.data, [_DEPTH_HEADER_BYTES])
    values = _from_rvl(data, name) if "rvl" in message.format.lower() else _file(data, name).raw_depth()
    if _encoding(message) != "32fc1":
        return values
    scale, offset = np.frombuffer(header.tobytes(), "<f4")[1:]
    with np.errstate(all="ignore"):
        return clean_depth(np.where(values > 0, scale / (values.astype(np.float32) - offset), 0))


def _encoding(message: Any) -> str:
    """A compressed image states its former encoding before a semicolon, if at all."""
    stated: str = message.format if hasattr(message, "format") else message.encoding
    return stated.partition(";")[0].strip().lower()


def _file(data: Array, name: str) -> ImageFile:
    content = data.tobytes()
    suffix = ".jpg" if content.startswith(_JPEG) else ".png" if content.startswith(_PNG) else ".tif"
    if suffix == ".tif" and not content.startswith((b"II*", b"MM\0")):
        raise InputError(f"{name}: an image is damaged, or is not JPEG, PNG or TIFF. Record raw images.")
    return ImageFile(Path(name + suffix), content)


def _pixels(message: Any, name: str) -> Array:
    """The values as they are laid out, in this machine's byte order and without the rows' padding."""
    if (encoding := _encoding(message)) not in _LAYOUTS:
        raise InputError(f"{name}: the encoding {message.encoding[:40]!r} is not supported. Record rgb8.")
    check_size_limit((message.width, message.height), name)
    kind, channels, _ = _LAYOUTS[encoding]
    value = np.dtype(("<", ">")[bool(message.is_bigendian)] + kind)
    rows = message.height * 3 // 2 if encoding.startswith("nv") else message.height
    used = message.width * channels * value.itemsize
    # Some publishers state a wrong step for rows that have no padding.
    step = used if len(message.data) == rows * used else message.step
    if not 0 < used <= step or not 0 < rows * step <= len(message.data):
        raise InputError(f"{name}: an image has fewer bytes than its size needs.")
    values = np.ascontiguousarray(message.data[: rows * step].reshape(rows, step)[:, :used]).view(value)
    return values.astype(kind, copy=False).reshape((rows, message.width, channels)[: 2 + (channels > 1)])


def _from_rvl(data: Array, name: str) -> Array:
    """Wilson's run-length and variable-length coding of depth (2017), after the width and the height."""
    words = np.frombuffer(data.tobytes(), "<u4", len(data) // 4)
    width, height = words[:2].tolist() if len(words) > 2 else (0, 0)
    check_size_limit((width, height), name)
    depth = np.zeros(width * height, np.uint16)
    if not depth.size or not _unpack_rvl(words[2:].astype(np.int64), depth):
        raise InputError(f"{name}: a depth image is damaged.")
    return depth.reshape(height, width)


@kernel
def _unpack_rvl(words: Array, depth: Array) -> bool:
    """Fills `depth`, and returns whether the words were enough.

    A number has three bits in each nibble, lowest first, and the fourth bit says that more follow. The
    numbers are a count of zeros, a count of values, and each value's zigzag-coded step from the last.
    """
    at, previous, number, shift = 0, 0, 0, 0
    values_left, zeros_come_next = 0, True
    for nibble_index in range(8 * len(words)):
        nibble = words[nibble_index // 8] >> (28 - 4 * (nibble_index % 8)) & 15
        number, shift = number | (nibble & 7) << shift, min(shift + 3, 33)
        if nibble & 8:
            continue
        if values_left:
            previous += (number >> 1) ^ -(number & 1)
            depth[at] = previous & 0xFFFF
            at, values_left = at + 1, values_left - 1
        elif zeros_come_next:
            at, zeros_come_next = at + number, False
        else:
            values_left, zeros_come_next = number, True
        if at >= len(depth):
            return at == len(depth)
        number, shift = 0, 0
    return False
