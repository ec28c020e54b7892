"""Images with their device times, and the pairing of colour with depth."""

from collections import deque
from dataclasses import dataclass
from typing import Any

_IMAGES_WAITING = 10
_SAME_FRAMESET = 0.75
"""In frame periods. Unsynchronised streams differ by up to a half, and the next frame by a whole one."""


@dataclass(frozen=True)
class Frameset:
    """The images of one exposure, as the SDK holds them. They are converted only if someone asks."""

    images: Any
    timestamp: float | None
    """The device's seconds for the earliest image, or None if it has no clock."""
    wraps_after: float | None = None
    """The seconds after which the device's clock starts again at zero, if it does."""
    received: float = 0.0


def unwrapped(seconds: float, near: float, period: float | None) -> float:
    """`seconds` plus the whole number of the clock's periods that brings it closest to `near`."""
    return seconds + round((near - seconds) / period) * period if period else seconds


def shared_time(first: float, second: float, frame_period: float, wraps_after: float | None) -> float | None:
    """The earlier of two images' times if they belong to one frameset, else None."""
    second = unwrapped(second, first, wraps_after)
    return min(first, second) if abs(first - second) < _SAME_FRAMESET * frame_period else None


class Pairing:
    """Pairs two streams by time, although one may arrive several frames after the other."""

    def __init__(self, frame_period: float, wraps_after: float | None = None) -> None:
        self._frame_period, self._wraps_after = frame_period, wraps_after
        self._waiting: list[deque[tuple[float, Any]]] = [deque(maxlen=_IMAGES_WAITING) for _ in range(2)]

    def add(self, stream: int, time: float, image: Any) -> Frameset | None:
        """The frameset that this image completes, if any. `stream` is 0 for colour and 1 for depth."""
        others = self._waiting[1 - stream]
        for index, (other_time, other) in enumerate(others):
            if (earlier := shared_time(time, other_time, self._frame_period, self._wraps_after)) is not None:
                self._waiting[stream].clear()
                for _ in range(index + 1):
                    others.popleft()
                return Frameset((other, image) if stream else (image, other), earlier, self._wraps_after)
        self._waiting[stream].append((time, image))
        return None
