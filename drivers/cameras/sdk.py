"""What all camera drivers share: a late import, one kind of error, and a clean close."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, Field

from viewsphere import limits
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError, MissingSdkError
from viewsphere.drivers.protocols import CameraInfo, Context, Frame
from viewsphere.errors import UNDER_PIPX, ViewsphereError
from viewsphere.io.documents import Schema

_Side = Annotated[int, Field(gt=0, le=limits.MAX_IMAGE_SIDE)]
Size = tuple[_Side, _Side]
_Device = TypeVar("_Device")


class CameraSettings(Schema):
    # Serial numbers are often all digits, which YAML reads as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    serial: str | None = None


class SdkCamera(ABC):
    """A `Camera` on top of an SDK. A subclass names the SDK, and implements `_open` and `_grab`."""

    name: str
    sdk_module: str
    install_step: str
    remedy = "Check its cable, and that no other program uses it."
    if_not_found = ""
    """What else to try when the SDK lists no device."""

    def __init__(self, settings: CameraSettings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._cleanup = ExitStack()
        self._is_open = False

    @abstractmethod
    def _open(self) -> CameraInfo:
        """Opens the device, and puts whatever must be undone on `_cleanup`."""

    @abstractmethod
    def _grab(self, timeout: float) -> Frame: ...

    def _switch_emitter(self, on: bool) -> None:  # noqa: B027
        """Switches the depth emitter, on devices that can."""

    def _import_sdk(self) -> Any:
        return importlib.import_module(self.sdk_module)

    def open(self) -> CameraInfo:
        self.close()
        try:
            self._sdk = self._import_sdk()
        except Exception as error:  # Bindings fail in many ways: a missing library, the wrong NumPy.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:")
            raise MissingSdkError(
                f"The {self.name}'s SDK is missing ({cause}). {self.install_step} {UNDER_PIPX}"
            ) from error
        try:
            with self._translated():
                self._info = self._open()
        except BaseException:
            self.close()
            raise
        self._is_open = True
        return self._info

    def grab(self, timeout: float) -> Frame:
        if not self._is_open:
            raise DeviceError(f"The {self.name} is not open.")
        with self._translated():
            return self._grab(timeout)

    def set_emitter(self, on: bool) -> None:
        if self._is_open and self._info.emitter_switch:
            with self._translated():
                self._switch_emitter(on)

    def close(self) -> None:
        self._is_open = False
        with suppress(Exception):  # An unplugged device fails to stop, and the rest must still be undone.
            self._cleanup.close()

    def _remedy_for(self, error: Exception) -> str:
        return self.remedy

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Turns whatever the SDK raises into a `DeviceError` with a remedy."""
        try:
            yield
        except ViewsphereError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            other_version = isinstance(error, AttributeError)
            remedy = f"Its SDK is of another version. {self.install_step}" if other_version else None
            raise DeviceError(
                f"The {self.name} failed ({cause}). {remedy or self._remedy_for(error)}"
            ) from error

    def _timed_out(self, seconds: float) -> DeviceTimeoutError:
        return DeviceTimeoutError(f"The {self.name} sent no picture for {seconds:g} s. {self.remedy}")

    def _choose(self, connected: Sequence[tuple[str, _Device]]) -> tuple[str, _Device]:
        """The (serial, device) that the settings mean. Among several, none is guessed."""
        wanted = self._settings.serial
        if not connected:
            raise DeviceError(f"No {self.name} was found. {self.remedy} {self.if_not_found}".strip())
        # Leading zeros are lost when YAML reads a number.
        matching = [pair for pair in connected if wanted is None or pair[0].lstrip("0") == wanted.lstrip("0")]
        if len(matching) == 1:
            return matching[0]
        problem = f"More than one {self.name} fits" if matching else f"No {self.name} has the serial {wanted}"
        raise DeviceError(
            f"{problem}. Set `serial` to one of: {', '.join(serial for serial, _ in connected)}."
        )


def lens_fields(
    size: Sequence[int], focal: Sequence[float], centre: Sequence[float], distortion: ArrayLike = ()
) -> dict[str, Any]:
    """The fields of a `CameraModel`, as plain JSON data."""
    values = (*map(int, size), *map(float, focal), *map(float, centre), np.ravel(distortion).tolist())
    return dict(zip(("width", "height", "fx", "fy", "cx", "cy", "distortion"), values, strict=True))
