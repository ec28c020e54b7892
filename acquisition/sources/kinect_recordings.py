"""An Azure Kinect's or a Femto's .mkv, as k4arecorder writes it. No SDK is needed."""

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer

from viewsphere.acquisition.sources.paired_streams import PairedStreams, StreamImage
from viewsphere.acquisition.sources.protocol import DEFAULT_VIEWS, SourceInfo, SourceOptions
from viewsphere.acquisition.sources.video_files import open_video
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.factory_calibration import azure_kinect_calibration
from viewsphere.io.documents import parse_json
from viewsphere.io.images import ImageFile

_WHOLE_DEPTH_SENSOR = (1024, 1024)
"""It stands in for the depth mode of a recording that has colour only."""


class KinectRecording(PairedStreams):
    """The source for such a file. Times are on the device's clock, which cameras on a sync cable share."""

    def __init__(self, path: Path, container: InputContainer, views: int) -> None:
        self._path, tracks = path, _tracks(container)
        if "COLOR" not in tracks:
            raise InputError(f"{path} has no colour track. Record again with the colour camera on.")
        sizes = {
            name: (track.codec_context.width, track.codec_context.height) for name, track in tracks.items()
        }
        attached = {each.metadata.get("filename"): each.data for each in container.streams.attachments}
        if "calibration.json" not in attached:
            raise InputError(f"{path} has no calibration.json attached. Record again with k4arecorder.")
        document = parse_json(attached["calibration.json"].rstrip(b"\0").decode(errors="replace"), path)
        self._calibration = azure_kinect_calibration(
            document, sizes["COLOR"], sizes.get("DEPTH", _WHOLE_DEPTH_SENSOR), str(path)
        )
        offset = container.metadata.get("K4A_START_OFFSET_NS", "")[:20]
        self._start = int(offset) / 1e9 if offset.isdecimal() else 0.0
        count = sum(packet.size > 0 for packet in container.demux(tracks["COLOR"]))
        info = SourceInfo(str(path), sizes["COLOR"], "DEPTH" in tracks, self._calibration.colour, 1.0, count)
        super().__init__(info, views)

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        if path.suffix.lower() != ".mkv" or not path.is_file():
            return None
        with open_video(path) as container:
            if not _tracks(container):
                return None
            options.refuse_topics(path)
            return cls(path, container, options.views or DEFAULT_VIEWS)

    def _images(self, with_depth: bool) -> Generator[StreamImage, None, None]:
        with open_video(self._path) as container:
            tracks = _tracks(container)
            for packet in container.demux([tracks[name] for name in ("COLOR", "DEPTH")[: 1 + with_depth]]):
                if packet.size:
                    is_depth = packet.stream is not tracks["COLOR"]
                    time = self._start + float(max(packet.pts or 0, 0) * packet.time_base)
                    yield StreamImage(
                        is_depth, time, time, partial(self._depth if is_depth else self._colour, packet)
                    )

    def _colour(self, packet: av.Packet) -> ImageFile | Array:
        assert packet.stream
        if packet.stream.codec_context.name == "mjpeg":
            return ImageFile(Path(f"{self._path}, colour.jpg"), bytes(packet))
        try:
            [frame] = packet.decode()
        except (av.FFmpegError, ValueError) as error:
            raise InputError(f"{self._path}: a colour image is damaged.") from error
        return frame.to_ndarray(format="rgb24")

    def _depth(self, packet: av.Packet) -> Array:
        width, height = self._calibration.depth.size
        if packet.size != 2 * width * height:
            raise InputError(f"{self._path}: a depth image is damaged.")
        millimetres = np.frombuffer(bytes(packet), ">u2").reshape(height, width).astype(np.uint16)
        return self._calibration.register(millimetres, 1.0)


def _tracks(container: InputContainer) -> dict[str, av.VideoStream]:
    """The recorder's picture tracks by name. Any other video has none."""
    named = {
        track.metadata.get("title", ""): track for track in container.streams.video if track.codec_context
    }
    tags = [*container.metadata, *(tag for track in named.values() for tag in track.metadata)]
    is_kinect = any(tag.startswith("K4A_") for tag in tags)
    return {name: named[name] for name in ("COLOR", "DEPTH", "IR") if is_kinect and name in named}
