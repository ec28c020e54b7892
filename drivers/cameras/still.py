"""Still cameras, through gphoto2."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import cv2
import numpy as np
from pydantic import Field

from viewsphere.drivers.cameras.sdk import CameraSettings, SdkCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import CameraInfo, Frame
from viewsphere.io.files import digest

_FIRST_SHOT_SECONDS = 20.0
_EVENT_MILLISECONDS = 10
_MOST_EVENTS = 2000
_EXPOSURE_PROGRAMS = ("autoexposuremode", "expprogram")


class StillSettings(CameraSettings):
    config: dict[str, str] = Field(default_factory=dict)
    """Names and values as `gphoto2 --list-all-config` shows them."""


class StillCamera(SdkCamera):
    """Opening takes one picture, to learn the size."""

    Settings = StillSettings
    _settings: StillSettings
    name = "still camera"
    sdk_module = "gphoto2"
    install_step = "Run `pip install gphoto2`."
    remedy = "Switch it on, set manual focus, and check its cable, battery and card."

    def _remedy_for(self, error: Exception) -> str:
        if getattr(error, "code", None) == self._sdk.GP_ERROR_IO_USB_CLAIM:
            return (
                "The desktop's gvfs has claimed it: run `gio mount -s gphoto2`, "
                "or `systemctl --user stop gvfs-gphoto2-volume-monitor`."
            )
        return self.remedy

    def _open(self) -> CameraInfo:
        serial, address = self._choose(self._connected())
        self._camera = self._camera_at(address)
        self._cleanup.callback(self._camera.exit)
        for name, value in self._settings.config.items():
            self._configure(name, value)
        self._previous: str | None = None
        started = self._context.clock.now()
        frame = self._develop(self._shoot(_FIRST_SHOT_SECONDS))
        programs = {self._value(self._camera, name) for name in _EXPOSURE_PROGRAMS}
        automatic = any("Auto" in self._value(self._camera, name) for name in ("iso", "whitebalance"))
        return CameraInfo(
            model=self._camera.get_abilities().model,
            size=(frame.rgb.shape[1], frame.rgb.shape[0]),
            has_depth=False,
            streams=False,
            serial=serial or None,
            exposure_locked=bool(programs & {"M", "Manual"}) and not automatic,
            frame_period=frame.received - started,
            latency=frame.received - started,
        )

    def _connected(self) -> list[tuple[str, str]]:
        connected, refusal = [], None
        for _, address in self._sdk.Camera.autodetect().items():
            try:
                camera = self._camera_at(address)
            except self._sdk.GPhoto2Error as error:  # Another process may rightly hold it.
                refusal = error
                continue
            connected.append((self._value(camera, "serialnumber"), address))
            camera.exit()
        if refusal and not connected:
            raise refusal
        return connected

    def _camera_at(self, address: str) -> Any:
        ports, camera = self._sdk.PortInfoList(), self._sdk.Camera()
        ports.load()
        camera.set_port_info(ports[ports.lookup_path(address)])
        camera.init()
        return camera

    def _value(self, camera: Any, name: str) -> str:
        """The value of one of the camera's settings, or "" if the model lacks it."""
        with suppress(self._sdk.GPhoto2Error):
            return str(camera.get_single_config(name).get_value())
        return ""

    def _configure(self, name: str, value: str) -> None:
        gp = self._sdk
        try:
            widget = self._camera.get_single_config(name)
            kind = widget.get_type()
            if kind in (gp.GP_WIDGET_RADIO, gp.GP_WIDGET_MENU) and value not in list(widget.get_choices()):
                raise ValueError(f"it offers {', '.join(widget.get_choices())}")
            widget.set_value({gp.GP_WIDGET_TOGGLE: int, gp.GP_WIDGET_RANGE: float}.get(kind, str)(value))
            self._camera.set_single_config(name, widget)
        except (gp.GPhoto2Error, ValueError) as error:
            raise DeviceError(
                f"The still camera refuses {name}={value} ({error}). See `gphoto2 --list-all-config`."
            ) from error

    def _grab(self, timeout: float) -> Frame:
        # No two exposures give the same bytes, so a repeat is an old file.
        for _ in range(2):
            jpeg = self._shoot(timeout)
            if (fingerprint := digest(jpeg)) != self._previous:
                self._previous = fingerprint
                return self._develop(jpeg)
        raise DeviceError("The still camera keeps sending its previous picture. Switch it off and on.")

    def _shoot(self, timeout: float) -> bytes:
        clock = self._context.clock
        # Unread events make the next capture fail, or return an old file.
        while stale := self._added_files():
            self._free_memory(stale)
        deadline = clock.now() + timeout
        files = [_path(self._camera.capture(self._sdk.GP_CAPTURE_IMAGE))]
        # With RAW and JPEG together, the second file is only announced.
        while not (jpegs := [path for path in files if path.suffix.lower() in (".jpg", ".jpeg")]):
            if clock.now() > deadline:
                raise DeviceError(
                    f"The still camera made {files[0].name} but no JPEG. Set its format to JPEG."
                )
            files += self._added_files()
        file = self._camera.file_get(str(jpegs[0].parent), jpegs[0].name, self._sdk.GP_FILE_TYPE_NORMAL)
        jpeg = bytes(file.get_data_and_size())
        self._delete(jpegs[0])
        self._free_memory([path for path in files if path != jpegs[0]])
        return jpeg

    def _added_files(self) -> list[PurePosixPath]:
        """Reads events until there are none, or a file is announced."""
        for _ in range(_MOST_EVENTS):
            event, detail = self._camera.wait_for_event(_EVENT_MILLISECONDS)
            if event == self._sdk.GP_EVENT_TIMEOUT:
                break
            if event == self._sdk.GP_EVENT_FILE_ADDED:
                return [_path(detail)]
        return []

    def _free_memory(self, files: list[PurePosixPath]) -> None:
        """Files in the camera's memory, which gphoto2 names capt*, block it. The card's are the user's."""
        for path in files:
            if path.name.startswith("capt"):
                self._delete(path)

    def _delete(self, path: PurePosixPath) -> None:
        with suppress(self._sdk.GPhoto2Error):  # Some cameras drop a file once it is read.
            self._camera.file_delete(str(path.parent), path.name)

    def _develop(self, jpeg: bytes) -> Frame:
        received = self._context.clock.now()
        # A camera that looks down tags its pictures at random; the calibration is of the sensor's pixels.
        rgb = cv2.imdecode(
            np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        )
        if rgb is None:
            raise DeviceError(f"The still camera sent a corrupt picture. {self.remedy}")
        return Frame(rgb, None, received, received, jpeg=jpeg)


def _path(file: Any) -> PurePosixPath:
    return PurePosixPath(file.folder, file.name)
