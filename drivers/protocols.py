"""What the scheduler needs of a camera and of a turntable.

A driver is a class with a pydantic `Settings` schema, built as `Driver(settings, context)`. Building it
touches no device and imports no SDK; `open` does both. Every failure is a
`viewsphere.drivers.errors.DeviceError`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from viewsphere.drivers.clock import Clock, SystemClock


@dataclass(frozen=True)
class Context:
    """What a driver gets from its surroundings, as the second argument of its constructor."""

    clock: Clock = field(default_factory=SystemClock)
    """The source of all times and waits, in seconds, so that a simulation need not wait."""
    folder: Path = Path()
    """Relative paths in the settings start here."""
    prompt: Callable[[str], None] | None = None
    """Shows the operator a request and returns once it is done. None where nobody can answer."""
    simulation: Any = None
    """The rig's simulated lab, for mock drivers."""


@dataclass(frozen=True)
class Frame:
    """One exposure of a camera, as `Camera.grab` returns it."""

    rgb: NDArray[Any]
    """uint8 (height, width, 3), unmirrored, and the caller's to keep."""
    depth: NDArray[Any] | None
    """float32 millimetres registered to `rgb`, 0 for none."""
    timestamp: float
    """Seconds on the device's clock, unwrapped; the host's clock where the device has none."""
    received: float
    """Seconds on the context's clock when the frame reached the host."""
    native_depth: NDArray[Any] | None = None
    """float32 millimetres in the depth camera's own frame."""
    jpeg: bytes | None = None
    """The file that the device made, which is stored instead of `rgb`."""


@dataclass(frozen=True)
class CameraInfo:
    """What an opened camera is and can do."""

    model: str
    size: tuple[int, int]
    """The width and height of `Frame.rgb`."""
    has_depth: bool
    streams: bool
    """True: frames flow by themselves. False: `grab` starts the exposure, as on a still camera."""
    serial: str | None = None
    device_clock: bool = False
    """Whether `Frame.timestamp` comes from the device's own clock."""
    exposure_locked: bool = False
    """Whether exposure and white balance now stay as they are."""
    emitter_switch: bool = False
    """Whether `Camera.set_emitter` has an effect."""
    frame_period: float = 1 / 30
    """Seconds from one frame to the next."""
    latency: float = 0.1
    """The most seconds from the start of an exposure to the frame's arrival."""
    warm_up: float = 0.0
    """Seconds of streaming, after `open`, until its depth stops drifting."""
    factory: dict[str, Any] = field(default_factory=dict)
    """Plain JSON data. "colour" and "depth" hold `CameraModel` fields, "T_colour_depth" 4×4 lists in mm."""
    lens_is_guess: bool = False
    """Whether the factory's "colour" is only typical of the model, so that calibration must find the lens."""


class Camera(Protocol):
    """What a camera's driver implements. Every failure is a `DeviceError`.

    The class also has a pydantic `Settings` schema, and is built as `Driver(settings, context)`, which
    touches no device.
    """

    def open(self) -> CameraInfo:
        """Connects, warms up, locks what can be locked, and says what the camera is."""

    def grab(self, timeout: float) -> Frame:
        """The newest frame not yet returned. Raises `DeviceError` if none comes within `timeout` seconds."""

    def set_emitter(self, on: bool) -> None:
        """Switches the depth emitter; does nothing unless `CameraInfo.emitter_switch`."""

    def close(self) -> None:
        """Lets go of the device. It is safe to call twice, and after a failure."""


@dataclass(frozen=True)
class TableInfo:
    """What an opened turntable is and can do."""

    model: str
    can_spin: bool = False
    can_tilt: bool = False
    degrees_per_second: float = 20.0
    """The speed of its moves."""
    resolution: float = 0.0
    """Degrees of one motor step, 0 if unknown."""
    acceleration: float | None = None
    """Degrees per second squared, if the controller tells."""
    steps_setting: tuple[str, float] | None = None
    """How its steps per unit are set, with `{}` for the number, and that number now: `("$100={}", 250)`."""
    faults: tuple[str, ...] = ()
    """Settings of the controller that would spoil a capture, each as a sentence with its remedy."""
    gaps: tuple[str, ...] = ()
    """The same for settings that only cost time."""


class Turntable(Protocol):
    """What a turntable's driver implements. It is built as a `Camera` is, and fails with `DeviceError`.

    Angles are degrees from where the table stood at `open`, and are not wrapped. A driver that can no longer
    vouch for its angle raises `PositionLostError`.
    """

    def open(self) -> TableInfo:
        """Connects, makes the present angle 0, and says what the table can do."""

    def move_to(self, angle: float) -> None:
        """Returns when the table is known to have stopped there, having arrived turning forwards."""

    def angle(self) -> float:
        """Where the controller believes the table is."""

    def spin(self, degrees_per_second: float) -> None:
        """Starts turning forwards and returns at once; refused unless `TableInfo.can_spin`."""

    def tilt_to(self, elevation: float) -> None:
        """Tilts the jig to `elevation` degrees and waits; refused unless `TableInfo.can_tilt`."""

    def stop(self) -> None:
        """Halts any motion. The table can be moved again afterwards."""

    def close(self) -> None:
        """Stops the table and lets go of it. It is safe to call twice, and after a failure."""
