"""Azure Kinect and Orbbec Femto, through pyk4a."""

from contextlib import suppress
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from viewsphere.drivers.cameras.framesets import Frameset
from viewsphere.drivers.cameras.sdk import lens_fields
from viewsphere.drivers.cameras.streaming import POLL_SECONDS, Depths, ExposureSettings, StreamingCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.geometry.factory_calibration import transform_in_mm

_COLOUR_SIZES = {
    "720p": (1280, 720),
    "1080p": (1920, 1080),
    "1440p": (2560, 1440),
    "1536p": (2048, 1536),
    "2160p": (3840, 2160),
    "3072p": (4096, 3072),
}
_DEPTH_SIZES = {
    "NFOV_2X2BINNED": (320, 288),
    "NFOV_UNBINNED": (640, 576),
    "WFOV_2X2BINNED": (512, 512),
    "WFOV_UNBINNED": (1024, 1024),
}
_TO_RGB = {
    "COLOR_BGRA32": cv2.COLOR_BGRA2RGB,
    "COLOR_NV12": cv2.COLOR_YUV2RGB_NV12,
    "COLOR_YUY2": cv2.COLOR_YUV2RGB_YUY2,
}
_OPENGL = (
    "Its depth engine needs OpenGL 4.4 and a display (error 204): "
    "set DISPLAY=:0 over SSH, or run under `xvfb-run`."
)
_SHORTER, _ROUNDING_US = 0.8, 10
"""Each of libk4a's long exposures is at least this share of the next, and is rounded to so many µs."""


class AzureKinectSettings(ExposureSettings):
    resolution: Literal["720p", "1080p", "1440p", "1536p", "2160p", "3072p"] = "1080p"
    depth_mode: Literal["NFOV_2X2BINNED", "NFOV_UNBINNED", "WFOV_2X2BINNED", "WFOV_UNBINNED"] = (
        "NFOV_UNBINNED"
    )
    fps: Literal[5, 15, 30] = 15

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.fps == 30 and (self.resolution == "3072p" or self.depth_mode == "WFOV_UNBINNED"):
            raise ValueError("3072p and WFOV_UNBINNED allow 15 fps at most")
        return self


class AzureKinectCamera(StreamingCamera):
    """An Azure Kinect has 13 exposures, and the lock takes the nearest. A Femto Bolt's longest is 30 ms."""

    Settings = AzureKinectSettings
    _settings: AzureKinectSettings
    name = "Azure Kinect"
    sdk_module = "pyk4a"
    install_step = (
        "Install Microsoft's packages libk4a1.4 and libk4a1.4-dev (for a Femto, Orbbec's K4A wrapper), "
        "then run `pip install pyk4a`."
    )
    remedy = "Check its power and its USB 3 port, close other programs, and install libk4a's udev rules."

    def _connect(self) -> CameraInfo:
        serial, fps = self._open_recording() if self._replay else self._open_device()
        calibration, cameras = self._source.calibration, self._sdk.CalibrationType
        resolution = calibration.color_resolution.name.removeprefix("RES_").lower()
        if resolution not in _COLOUR_SIZES or calibration.depth_mode.name not in _DEPTH_SIZES:
            raise DeviceError(f"{self._replay} lacks colour or depth. Both are needed.")

        def lens(camera: Any, size: tuple[int, int]) -> dict[str, Any]:
            K = calibration.get_camera_matrix(camera)
            return lens_fields(
                size, K.diagonal()[:2], K[:2, 2], calibration.get_distortion_coefficients(camera)
            )

        return CameraInfo(
            model=self.name,
            size=_COLOUR_SIZES[resolution],
            has_depth=True,
            streams=True,
            serial=serial,
            frame_period=1 / fps,
            factory={
                "colour": lens(cameras.COLOR, _COLOUR_SIZES[resolution]),
                "depth": lens(cameras.DEPTH, _DEPTH_SIZES[calibration.depth_mode.name]),
                "T_colour_depth": transform_in_mm(
                    *calibration.get_extrinsic_parameters(cameras.DEPTH, cameras.COLOR)
                ),
            },
        )

    def _open_recording(self) -> tuple[None, int]:
        self._source = self._cleanup.enter_context(self._sdk.PyK4APlayback(self._replay))
        configuration = self._source.configuration
        self._format = configuration["color_format"].name
        return None, int(configuration["camera_fps"].name.removeprefix("FPS_"))

    def _open_device(self) -> tuple[str, int]:
        k4a, settings = self._sdk, self._settings
        connected = []
        for index in range(k4a.connected_device_count()):
            # One that another process holds cannot be ours.
            with suppress(k4a.K4AException):
                device = k4a.PyK4A(device_id=index)
                device.open()
                connected.append((device.serial, index))
                device.close()
        serial, index = self._choose(connected)
        # As MJPG, only the pictures that are asked for get decoded.
        self._format = "COLOR_MJPG"
        config = k4a.Config(
            color_resolution=k4a.ColorResolution[f"RES_{settings.resolution.upper()}"],
            color_format=k4a.ImageFormat[self._format],
            depth_mode=k4a.DepthMode[settings.depth_mode],
            camera_fps=k4a.FPS[f"FPS_{settings.fps}"],
            synchronized_images_only=True,
        )
        # The default, `thread_safe=True`, holds the GIL while it waits.
        self._source = k4a.PyK4A(config, device_id=index, thread_safe=False)
        self._source.open()
        try:
            self._source.start()
        except k4a.K4AException as error:
            self._source.close()
            raise DeviceError(f"The Azure Kinect did not start. {_OPENGL} Check its power, too.") from error
        self._cleanup.callback(self._source.stop)
        # The controls keep their last values until the power is cut.
        self._source.exposure_mode_auto = self._source.whitebalance_mode_auto = True
        return serial, settings.fps

    def _lock(self, images: Any) -> bool:
        # Merely leaving the automatic mode would force 2500 µs and 2500 K.
        try:
            exposure, kelvin = images.color_exposure_usec, images.color_white_balance
        except self._sdk.K4AException:  # no metadata, as on a Femto
            exposure, kelvin = self._source.exposure, self._source.whitebalance
        self._exposure(exposure)
        self._source.whitebalance = round(self._settings.white_balance or kelvin, -1)
        return True

    def _exposure(self, value: float | None = None) -> float:
        if value is not None:
            # A Femto refuses what is outside its range. libk4a rounds up, even past the time of a frame.
            command = self._sdk.ColorControlCommand.EXPOSURE_TIME_ABSOLUTE
            allowed, period = self._source._get_color_control_capabilities(command), 1e6 / self._settings.fps
            value = max(min(value, period, allowed["max_value"]), allowed["min_value"])
            self._source.exposure = round(value)
            if self._source.exposure > period + _ROUNDING_US:
                self._source.exposure = round(value * _SHORTER)
        return self._source.exposure

    def _read(self) -> Frameset | None:
        try:
            source = self._source
            capture = (
                source.get_next_capture() if self._replay else source.get_capture(int(POLL_SECONDS * 1000))
            )
        except self._sdk.K4ATimeoutException:
            return None
        if capture.color is None or capture.depth is None:
            return None
        return Frameset(capture, min(capture.color_timestamp_usec, capture.depth_timestamp_usec) / 1e6)

    def _colour(self, images: Any) -> NDArray[Any]:
        if self._format in _TO_RGB:
            return cv2.cvtColor(images.color, _TO_RGB[self._format])
        bgr = cv2.imdecode(images.color, cv2.IMREAD_COLOR)
        if bgr is None:
            raise DeviceError(f"The Azure Kinect gave a corrupt picture. {self.remedy}")
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def _depths(self, images: Any) -> Depths:
        return None, images.depth.astype(np.float32)
