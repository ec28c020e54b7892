"""What a plan will cost in time and disk on a rig."""

from collections.abc import Mapping
from dataclasses import dataclass

from viewsphere.acquisition.plan import Plan
from viewsphere.drivers.protocols import CameraInfo, TableInfo

_PNG_BYTES, _JPEG_BYTES, _DEPTH_BYTES = 1.7, 0.4, 1.0
"""Stored bytes per pixel, on the generous side."""
_RAMP_SECONDS = 0.15
"""What speeding up and braking add to a move."""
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


def spin_speed(plan: Plan, cameras: Mapping[str, CameraInfo], table: TableInfo) -> float:
    """Degrees per second: by default, each view is checked and stored before the next comes round."""
    slowest = max(camera.latency + camera.frame_period for camera in cameras.values())
    return plan.spin_speed or min(plan.azimuth_step / (slowest + _SECONDS_TO_CHECK), table.degrees_per_second)


def estimate(
    plan: Plan, views: int, cameras: Mapping[str, CameraInfo], table: TableInfo | None, settle: float
) -> CaptureCost:
    """The cost of taking `views` of the plan's views, with `settle` seconds of rest after each move."""
    waits = [camera.latency + camera.streams * camera.frame_period / 2 for camera in cameras.values()]
    emitters = [(c, wait) for c, wait in zip(cameras.values(), waits, strict=True) if c.has_depth]
    in_turn = sum(wait for camera, wait in emitters if camera.emitter_switch)
    in_turn += max((wait for camera, wait in emitters if not camera.emitter_switch), default=0)
    seconds = max(*waits, in_turn)
    if table and plan.mode == "spinning":
        seconds = plan.azimuth_step / spin_speed(plan, cameras, table)
    elif table and plan.rings:
        seconds += plan.azimuth_step / table.degrees_per_second + _RAMP_SECONDS + settle
    size = sum(
        c.size[0] * c.size[1] * ((_PNG_BYTES if c.streams else _JPEG_BYTES) + c.has_depth * _DEPTH_BYTES)
        for c in cameras.values()
    )
    return CaptureCost(views, len(cameras), views * seconds, round(views * size))
