"""Webcams and other UVC cameras, through OpenCV."""

import sys
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray
from pydantic import Field

from viewsphere.drivers.cameras.framesets import Frameset
from viewsphere.drivers.cameras.sdk import Size
from viewsphere.drivers.cameras.streaming import ExposureSettings, StreamingCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo

_BY_SERIAL = Path("/dev/v4l/by-id")
_MANUAL, _AUTOMATIC = 1, 3
"""V4L2's modes of exposure."""
_FAILED_READS_OF_AN_UNPLUGGING = 10
_LARGER_THAN_ANY = 10_000


class UvcSettings(ExposureSettings):
    device: int | Path = 0
    size: Size | None = None
    """None takes the largest."""
    fps: int | None = Field(None, gt=0, le=1000)
    fourcc: str = Field("MJPG", pattern="^[ -~]{4}$")
    focus: float | None = Field(None, ge=0)


class UvcCamera(StreamingCamera):
    """OpenCV's `set` may do nothing and still succeed, so every value is read back."""

    Settings = UvcSettings
    _settings: UvcSettings
    name = "webcam"
    sdk_module = "cv2"
    install_step = "Run `pip install opencv-contrib-python-headless`."
    remedy = "Check its cable and `device`, close other programs, and join the group `video`."
    frames_of_latency = 6

    def _connect(self) -> CameraInfo:
        serial, source, backend = (
            None,
            self._settings.device,
            cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY,
        )
        if self._replay:
            source, backend = self._replay, cv2.CAP_ANY
        elif self._settings.serial:
            links = sorted(_BY_SERIAL.glob("*-video-index0"))
            serial, source = self._choose(
                [(link.name.split("_")[-1].removesuffix("-video-index0"), link) for link in links]
            )
        self._capture = cv2.VideoCapture(
            source if isinstance(source, int) else str(source.absolute()), backend
        )
        self._cleanup.callback(self._capture.release)
        if not self._capture.isOpened():
            remedy = "Check that it is a video file." if self._replay else self.remedy
            raise DeviceError(f"The webcam {source} cannot be opened. {remedy}")
        if not self._replay:
            self._configure()
        self._failed_reads = 0
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        period = 1 / fps if fps > 0 else 1 / 30
        return CameraInfo(
            "UVC camera", (0, 0), has_depth=False, streams=True, serial=serial, frame_period=period
        )

    def _configure(self) -> None:
        settings = self._settings
        self._set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*settings.fourcc))
        # A driver answers an impossible size with the nearest that it has.
        self._set(cv2.CAP_PROP_FRAME_WIDTH, settings.size[0] if settings.size else _LARGER_THAN_ANY)
        height = self._set(cv2.CAP_PROP_FRAME_HEIGHT, settings.size[1] if settings.size else _LARGER_THAN_ANY)
        size = int(self._capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(height)
        if settings.size and size != settings.size:
            raise DeviceError(
                f"The webcam offers {size[0]}×{size[1]} instead of {settings.size[0]}×{settings.size[1]}. "
                "Change `size` or `fourcc`."
            )
        if settings.fps:
            self._set(cv2.CAP_PROP_FPS, settings.fps)
        # Focusing changes the intrinsics, so it stays where it was when they were calibrated.
        self._set(cv2.CAP_PROP_AUTOFOCUS, 0)
        if settings.focus is not None:
            self._set(cv2.CAP_PROP_FOCUS, settings.focus)
        self._set(cv2.CAP_PROP_AUTO_EXPOSURE, _AUTOMATIC)
        self._set(cv2.CAP_PROP_AUTO_WB, 1)

    def _set(self, name: int, value: float) -> float:
        self._capture.set(name, value)
        return self._capture.get(name)

    def _lock(self, images: Any) -> bool:
        self._set(cv2.CAP_PROP_AUTO_WB, 0)
        if self._settings.white_balance:
            self._set(cv2.CAP_PROP_WB_TEMPERATURE, self._settings.white_balance)
        return self._set(cv2.CAP_PROP_AUTO_EXPOSURE, _MANUAL) == _MANUAL

    def _exposure(self, value: float | None = None) -> float:
        if value is not None:
            self._set(cv2.CAP_PROP_EXPOSURE, max(round(value), 1))
        return self._capture.get(cv2.CAP_PROP_EXPOSURE)

    def _read(self) -> Frameset | None:
        arrived, bgr = self._capture.read()
        if not arrived and self._replay:
            raise EOFError
        self._failed_reads = 0 if arrived else self._failed_reads + 1
        if self._failed_reads >= _FAILED_READS_OF_AN_UNPLUGGING:
            raise DeviceError(f"The webcam stopped sending. {self.remedy}")
        return Frameset(bgr, None) if arrived else None

    def _colour(self, images: Any) -> NDArray[Any]:
        return cv2.cvtColor(images, cv2.COLOR_BGR2RGB)
