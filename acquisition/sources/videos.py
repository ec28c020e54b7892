"""A video from a phone, a webcam or any other colour camera.

Times count from the first frame. Candidate frames wait in the system's temporary folder, so memory use does
not grow with the video's length.
"""

import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Self

import av
from av.container import InputContainer
from av.video.reformatter import ColorTrc

from viewsphere.acquisition.sources.choosing import choose_frames
from viewsphere.acquisition.sources.frame_pairs import nearest_in_time
from viewsphere.acquisition.sources.protocol import DEFAULT_VIEWS, SourceFrame, SourceInfo, SourceOptions
from viewsphere.acquisition.sources.registry import VIDEO_SUFFIXES
from viewsphere.acquisition.sources.video_files import brightness, open_video, picture_file
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile

_Numbered = tuple[int, av.VideoFrame]
_USUAL_RATE = 30
"""Frames a second, for a bare stream that states neither times nor a rate."""
_MISSING_SECONDS = 1.0
"""A video is cut short if it ends so long before the end that it states."""


class VideoFile:
    """The `ChoosingSource` for a video. Times count from its first frame."""

    def __init__(self, path: Path, views: int) -> None:
        self._path, self._views, self._notices = path, views, list[str]()
        with open_video(path) as container:
            self._index_of, self._times = self._timetable(container)
        with closing(self._decoded([])) as decoded:
            _, first = next(decoded)
        try:
            self._quarter_turns = round(first.rotation / 90) % 4
        except ValueError as error:  # PyAV's, for a matrix that is no rotation
            raise InputError(
                f"{path}: its rotation tag is damaged. Copy it from the camera again."
            ) from error
        self._size = (first.height, first.width) if self._quarter_turns % 2 else (first.width, first.height)
        if first.interlaced_frame:
            self._notices.append(f"{path} is interlaced, so moving edges are torn. Record it progressive.")
        if first.color_trc in (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67):
            self._notices.append(f"{path} is an HDR video, so its colours come out pale. Record without HDR.")

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        if path.suffix.lower() not in VIDEO_SUFFIXES or not path.is_file():
            return None
        options.refuse_topics(path)
        return cls(path, options.views or DEFAULT_VIEWS)

    def info(self) -> SourceInfo:
        count = len(self._times)
        return SourceInfo(str(self._path), self._size, False, frame_count=count, notices=self._notices)

    def frames(self) -> Iterator[SourceFrame]:
        # Decoding again would double the time, so the candidates wait on the disk.
        with tempfile.TemporaryFile() as waiting, closing(self._decoded(self._notices)) as decoded:

            def set_aside(numbered: _Numbered) -> tuple[SourceFrame, Path, int, int]:
                frame, file = self._frame(*numbered)
                return frame, file.path, waiting.tell(), waiting.write(file.data)

            pictures = ((brightness(frame), (index, frame)) for index, frame in decoded)
            chosen = choose_frames(pictures, len(self._times), self._views, self._notices, set_aside)
            for frame, name, start, length in chosen:
                waiting.seek(start)
                yield replace(frame, rgb=ImageFile(name, waiting.read(length)))

    def frames_at(self, times: Sequence[float]) -> Iterator[SourceFrame]:
        wanted = set(nearest_in_time(times, self._times).values())
        if not wanted:
            yield from self.frames()
            return
        self._notices.append(f"{self._path} is taken to start at the same moment as the other sensors.")
        with closing(self._decoded(self._notices)) as decoded:
            for frame, file in (self._frame(index, frame) for index, frame in decoded if index in wanted):
                yield replace(frame, rgb=file)

    def _frame(self, index: int, frame: av.VideoFrame) -> tuple[SourceFrame, ImageFile]:
        name = f"{self._path}, frame {index}"
        file = picture_file(frame, name, self._quarter_turns)
        return SourceFrame(name, None, None, self._times[index], index), file

    def _stream(self, container: InputContainer) -> av.VideoStream:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or not stream.codec_context:
            raise InputError(f"{self._path} holds no pictures that can be decoded. Convert it to H.264.")
        return stream

    def _timetable(self, container: InputContainer) -> tuple[dict[int, int], list[float]]:
        """Each frame's index by its time stamp, and each frame's seconds. Nothing is decoded."""
        stream = self._stream(container)
        stamps = [packet.pts for packet in container.demux(stream) if packet.size and not packet.is_discard]
        known = sorted({stamp for stamp in stamps if stamp is not None})
        # AVI stamps its frames in the order of decoding, and a bare stream does not stamp them.
        if len(known) < max(len(stamps), 1) or not stream.time_base or container.format.name == "avi":
            rate = float(stream.guessed_rate or _USUAL_RATE)
            return {}, [index / rate for index in range(len(stamps))]
        times = [float((stamp - known[0]) * stream.time_base) for stamp in known]
        stated = stream.duration * stream.time_base if stream.duration else (container.duration or 0) / 1e6
        if stated > times[-1] + times[-1] / len(times) + _MISSING_SECONDS:
            self._notices.append(
                f"{self._path} is cut short: it has {times[-1]:.1f} of {float(stated):.1f} seconds."
            )
        return {stamp: index for index, stamp in enumerate(known)}, times

    def _decoded(self, notices: list[str]) -> Generator[_Numbered, None, None]:
        """The whole frames, with their indices. Damage spreads up to the next key frame."""
        whole, index, is_damaged = 0, -1, False
        with open_video(self._path) as container:
            stream = self._stream(container)
            stream.codec_context.thread_type = "AUTO"
            for packet in container.demux(stream):
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    is_damaged = True
                    continue
                for frame in frames:
                    index = self._index_of.get(frame.pts or 0, index + 1)
                    is_damaged = frame.is_corrupt or (is_damaged and not frame.key_frame)
                    if not is_damaged and index < len(self._times):
                        whole += 1
                        yield index, frame
        if not whole:
            raise InputError(f"{self._path}: no frame can be decoded. Copy it from the camera again.")
        if whole < len(self._times):
            notices.append(f"{len(self._times) - whole} frames of {self._path} are damaged, and left out.")
