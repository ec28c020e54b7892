"""Opening a video file through PyAV, and the pixels of its frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile, check_size_limit, encode_image

_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg,h264,hevc,mjpeg,jpeg_pipe,yuv4mpegpipe"
"""FFmpeg goes by a file's content. Its other formats include playlists, which open other files and hosts."""
_JPEG_QUALITY = 97
"""This changes a pixel by about one grey level, which is less than a camera's own compression has."""


@contextmanager
def open_video(path: Path) -> Iterator[InputContainer]:
    """Opens the file. FFmpeg's errors, here and in the block, are raised as InputError."""
    options = {"format_whitelist": _CONTAINERS}
    try:
        with av.open(f"file:{path}", "r", container_options=options) as container:
            for stream in container.streams.video:
                if stream.codec_context:
                    check_size_limit((stream.codec_context.width, stream.codec_context.height), path)
            yield container
    except av.FFmpegError as error:
        raise InputError(
            f"{path}: not a video, or one that is damaged or cut short. Copy it from the camera again."
            f" FFmpeg reports: {error.strerror}."
        ) from error


def brightness(frame: av.VideoFrame) -> Array:
    """The frame as uint8 grey. For most videos this is the decoder's own first plane, and costs nothing."""
    layout, plane = frame.format, frame.planes[0]
    if not (layout.name.startswith("yuv") and layout.is_planar) or layout.is_big_endian:
        return frame.to_ndarray(format="gray")
    bits = layout.components[0].bits
    rows = np.frombuffer(memoryview(plane), np.uint8 if bits == 8 else "<u2").reshape(frame.height, -1)
    luma = rows[:, : frame.width]
    return luma if bits == 8 else cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - bits))


def picture_file(frame: av.VideoFrame, name: str, quarter_turns: int = 0) -> ImageFile:
    """The frame, turned anticlockwise: as JPEG if its colour has lost detail already, and else as PNG."""
    rgb = frame.to_ndarray(format="rgb24")
    if quarter_turns:
        turns = cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE
        rgb = cv2.rotate(rgb, turns[quarter_turns - 1])
    suffix = ".jpg" if frame.format.chroma_width(frame.width) < frame.width else ".png"
    return ImageFile(Path(name + suffix), encode_image(rgb, suffix, _JPEG_QUALITY))
