"""What a plan will cost in time and disk on a rig."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from viewsphere.acquisition.plan import Plan
from viewsphere.drivers.protocols import CameraInfo, Frame, TableInfo
from viewsphere.io.images import encode_image, quantise_depth

_PNG_BYTES, _JPEG_BYTES, _DEPTH_BYTES = 1.45, 0.3, 0.45
"""The bytes per pixel of typical pictures. Real ones lie within about 40% of these."""
_RAMP_SECONDS = 0.15
"""What speeding up and braking add to a move, if the controller does not tell."""
_SECONDS_TO_CHECK = 0.4


@dataclass(frozen=True)
class CaptureCost:
    """The time and the disk that so many views will take, with so many sensors."""

    views: int
    sensors: int
    seconds: float
    """The time without the operator's steps."""
    size: int
    """The size on disk, in bytes."""

    def __str__(self) -> str:
        time = f"{self.seconds / 60:.0f} min" if self.seconds > 90 else f"{max(self.seconds, 1):.0f} s"
        sensors = "1 sensor" if self.sensors == 1 else f"each of {self.sensors} sensors"
        return f"{counted(self.views, 'view')} for {sensors}: about {time} and {readable_size(self.size)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def readable_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def frame_files(frame: Frame, depth_scale: float | None) -> dict[str, bytes]:
    """A frame's files as a recording stores them, by kind."""
    files = {"rgb": frame.jpeg or encode_image(frame.rgb, ".png")}
    for kind, depth in (("depth", frame.depth), ("native_depth", frame.native_depth)):
        if depth is not None and depth_scale:
            files[kind] = encode_image(quantise_depth(depth, depth_scale), ".png")
    return files


def spin_speed(plan: Plan, cameras: Mapping[str, CameraInfo], table: TableInfo) -> float:
    """Degrees per second: by default, each view is checked and stored before the next comes round."""
    slowest = max(camera.latency + camera.frame_period for camera in cameras.values())
    return plan.spin_speed or min(plan.azimuth_step / (slowest + _SECONDS_TO_CHECK), table.degrees_per_second)


def estimate(
    plan: Plan,
    views: int,
    cameras: Mapping[str, CameraInfo],
    table: TableInfo | None,
    settle: float,
    sizes: Mapping[str, int] | None = None,
) -> CaptureCost:
    """The cost of taking `views` of the plan's views, with `settle` seconds of rest after each move.

    `sizes` are the bytes of a real frame, for the sensors of which one is at hand.
    """
    waits = [camera.latency + camera.streams * camera.frame_period / 2 for camera in cameras.values()]
    emitters = [(c, wait) for c, wait in zip(cameras.values(), waits, strict=True) if c.has_depth]
    in_turn = sum(wait for camera, wait in emitters if camera.emitter_switch)
    in_turn += max((wait for camera, wait in emitters if not camera.emitter_switch), default=0)
    seconds = max(*waits, in_turn)
    if table and plan.mode == "spinning":
        seconds = plan.azimuth_step / spin_speed(plan, cameras, table)
    elif table and plan.rings:
        seconds += _seconds_to_turn(table, plan.azimuth_step) + settle
    size = sum((sizes or {}).get(name) or _typical_size(camera) for name, camera in cameras.items())
    return CaptureCost(views, len(cameras), views * seconds, round(views * size))


def _seconds_to_turn(table: TableInfo, degrees: float) -> float:
    if not table.acceleration:
        return degrees / table.degrees_per_second + _RAMP_SECONDS
    peak = min(table.degrees_per_second, math.sqrt(degrees * table.acceleration))
    return degrees / peak + peak / table.acceleration


def _typical_size(camera: CameraInfo) -> float:
    pixels, native = math.prod(camera.size), camera.factory.get("depth", {})
    depth_pixels = camera.has_depth * pixels + native.get("width", 0) * native.get("height", 0)
    return pixels * (_PNG_BYTES if camera.streams else _JPEG_BYTES) + depth_pixels * _DEPTH_BYTES
