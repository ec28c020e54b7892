"""Intel RealSense cameras, through pyrealsense2."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from viewsphere.drivers.cameras.framesets import Frameset, shared_time
from viewsphere.drivers.cameras.sdk import Size
from viewsphere.drivers.cameras.streaming import POLL_SECONDS, Depths, ExposureSettings, StreamingCamera
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.geometry.factory_calibration import realsense_camera, transform_in_mm

_CLOCK_WRAPS_AFTER = 2**32 / 1e6
_TO_RGB = {
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
}


class RealSenseSettings(ExposureSettings):
    size: Size = (1280, 720)
    depth_size: Size | None = None
    """None leaves the choice to the SDK, as the models differ."""
    fps: int = Field(30, gt=0, le=300)


class RealSenseCamera(StreamingCamera):
    """The SDK's own alignment is not used, since it ignores the colour distortion of a D455 or a D405."""

    Settings = RealSenseSettings
    _settings: RealSenseSettings
    name = "RealSense"
    sdk_module = "pyrealsense2"
    install_step = "Run `pip install pyrealsense2`, and on Debian or Ubuntu `sudo apt install libusb-1.0-0`."
    remedy = "Use a USB 3 port of its own, close other programs, and install librealsense's udev rules."
    if_not_found = "An L515 or SR300 needs `pip install pyrealsense2==2.54.2.5684`: later versions omit them."

    def _open(self) -> CameraInfo:
        try:
            return super()._open()
        except DeviceTimeoutError:
            # A camera that starts but sends nothing stays so until it is reset. The next attempt may work.
            if not self._replay:
                self._device.hardware_reset()
            raise

    def _connect(self) -> CameraInfo:
        rs = self._sdk
        context, config = rs.context(), rs.config()
        self._pipeline = rs.pipeline(context)
        self._device = self._open_recording(config) if self._replay else self._open_device(context, config)
        profile = self._pipeline.start(config)
        self._cleanup.callback(self._pipeline.stop)
        if self._replay:
            self._device.resume()
        else:  # An older SDK has opened the device a second time.
            self._device = profile.get_device()
        streams = {stream.stream_type(): stream for stream in profile.get_streams()}
        if rs.stream.color not in streams:
            raise DeviceError(f"{self._replay} holds no colour. Record the colour stream too.")
        colour, depth = streams[rs.stream.color], streams.get(rs.stream.depth)
        self._period = 1 / min(stream.fps() for stream in (colour, depth) if stream)
        self._has_depth = depth is not None
        self._unpaired: Frameset | None = None
        factory: dict[str, Any] = {"colour": self._lens(colour)}
        if depth:
            extrinsics = depth.get_extrinsics_to(colour)
            rotation = np.reshape(extrinsics.rotation, (3, 3), order="F")
            factory |= {"depth": self._lens(depth)}
            factory |= {"T_colour_depth": transform_in_mm(rotation, extrinsics.translation)}
        return CameraInfo(
            model=self._about(self._device, "name") or self.name,
            size=self._settings.size,
            has_depth=self._has_depth,
            streams=True,
            serial=self._about(self._device, "serial_number"),
            emitter_switch=not self._replay and self._set("depth", "emitter_enabled", 1),
            frame_period=self._period,
            factory=factory,
        )

    def _open_recording(self, config: Any) -> Any:
        config.enable_device_from_file(str(self._replay), repeat_playback=False)
        playback = config.resolve(self._pipeline).get_device().as_playback()
        playback.set_real_time(False)
        # Playing begins with the first sensor that starts, and drops the other's frames until it follows.
        playback.pause()
        return playback

    def _open_device(self, context: Any, config: Any) -> Any:
        rs, settings = self._sdk, self._settings
        # Starting without a device would block for 15 s.
        connected = [
            (self._about(device, "serial_number") or "", device) for device in context.query_devices()
        ]
        serial, self._device = self._choose(connected)
        if hasattr(self._pipeline, "set_device"):
            self._pipeline.set_device(self._device)
        elif len(connected) > 1:  # before version 2.56
            config.enable_device(serial)
        config.enable_stream(rs.stream.color, *settings.size, rs.format.rgb8, settings.fps)
        config.enable_stream(rs.stream.depth, *(settings.depth_size or (0, 0)), rs.format.z16, settings.fps)
        if not config.can_resolve(self._pipeline):
            raise DeviceError(
                f"The RealSense has no mode {settings.size[0]}×{settings.size[1]} at {settings.fps} fps "
                "with this `depth_size`. Use a USB 3 port, or change `size`, `depth_size` or `fps`."
            )
        # The scheduler fits the device's own clock; the SDK's global time jumps with the host's.
        for stream in ("color", "depth"):
            self._set(stream, "global_time_enabled", 0)
        for option in ("enable_auto_exposure", "enable_auto_white_balance"):
            self._set("color", option, 1)
        self._set("color", "auto_exposure_priority", 0)  # which would slow the colour down in dim light
        return self._device

    def _about(self, device: Any, subject: str) -> str | None:
        key = getattr(self._sdk.camera_info, subject)
        return device.get_info(key) if device.supports(key) else None

    def _lens(self, stream: Any) -> dict[str, Any]:
        lens = stream.as_video_stream_profile().get_intrinsics()
        K = [[lens.fx, 0, lens.ppx], [0, lens.fy, lens.ppy], [0, 0, 1]]
        of_depth = stream.stream_type() == self._sdk.stream.depth
        camera = realsense_camera(
            K, (lens.width, lens.height), lens.model.name, lens.coeffs, of_depth=of_depth
        )
        return camera.model_dump(mode="json")

    def _sensor(self, stream: str) -> Any:
        """The sensor that gives a stream. On a D405 one sensor gives both."""
        kind = getattr(self._sdk.stream, stream)
        return next(s for s in self._device.sensors if any(p.stream_type() == kind for p in s.profiles))

    def _set(self, stream: str, name: str, value: float) -> bool:
        """Sets an option to the nearest value that it allows, and tells whether the sensor has it."""
        sensor, option = self._sensor(stream), getattr(self._sdk.option, name)
        if not sensor.supports(option):
            return False
        allowed = sensor.get_option_range(option)
        steps = round((min(max(value, allowed.min), allowed.max) - allowed.min) / (allowed.step or 1))
        sensor.set_option(option, allowed.min + steps * (allowed.step or 1))
        return True

    def _lock(self, images: Any) -> bool:
        self._set("color", "enable_auto_white_balance", 0)
        if self._settings.white_balance:
            self._set("color", "white_balance", self._settings.white_balance)
        return self._set("color", "enable_auto_exposure", 0)

    def _exposure(self, value: float | None = None) -> float:
        if value is not None:
            self._set("color", "exposure", value)
        return self._sensor("color").get_option(self._sdk.option.exposure)

    def _switch_emitter(self, on: bool) -> None:
        self._set("depth", "emitter_enabled", on)

    def _read(self) -> Frameset | None:
        ended = self._replay and self._device.current_status() == self._sdk.playback_status.stopped
        arrived, frames = self._pipeline.try_wait_for_frames(int(POLL_SECONDS * 1000))
        if not arrived:
            if ended:
                # A recording of one frameset is still worth showing, whatever its skew.
                frameset, self._unpaired = self._unpaired, None
                if frameset is None or self._last_timestamp is not None:
                    raise EOFError
                return frameset
            return None
        colour = frames.get_color_frame()
        depth = frames.get_depth_frame() if self._has_depth else colour
        if not colour or not depth:
            return None
        domain = colour.frame_timestamp_domain
        wraps_after = _CLOCK_WRAPS_AFTER if domain == self._sdk.timestamp_domain.hardware_clock else None
        colour_time = colour.timestamp / 1000
        depth_time = depth.timestamp / 1000 if depth.frame_timestamp_domain == domain else colour_time
        # The SDK may pair a new image with the other stream's previous one.
        if (time := shared_time(colour_time, depth_time, self._period, wraps_after)) is not None:
            return Frameset(frames, time, wraps_after)
        self._unpaired = Frameset(frames, min(colour_time, depth_time)) if self._replay else None
        return None

    def _colour(self, images: Any) -> NDArray[Any]:
        frame = images.get_color_frame()
        pixels = np.array(frame.get_data()).view(np.uint8).reshape(frame.height, frame.width, -1)
        layout = frame.profile.format().name
        if layout != "rgb8" and layout not in _TO_RGB:
            raise DeviceError(f"{self._replay} holds colour as {layout}. Record it as RGB8.")
        return pixels if layout == "rgb8" else cv2.cvtColor(pixels, _TO_RGB[layout])

    def _depths(self, images: Any) -> Depths:
        if not self._has_depth:
            return None, None
        native = images.get_depth_frame()
        return None, np.asarray(native.get_data()) * np.float32(native.get_units() * 1000)
