"""Images with their device times, and the pairing of colour with depth."""

from collections import deque
from dataclasses import dataclass
from typing import Any

_IMAGES_WAITING = 10


@dataclass(frozen=True)
class Frameset:
    """Images as the SDK holds them. They are converted only if someone asks for them."""

    images: Any
    timestamp: float | None
    """Of the earliest image, in seconds. None without a device clock."""
    wraps_after: float | None = None
    received: float = 0.0


def unwrapped(seconds: float, near: float, period: float | None) -> float:
    return seconds + round((near - seconds) / period) * period if period else seconds


def shared_time(first: float, second: float, frame_period: float, wraps_after: float | None) -> float | None:
    """The earlier time, if both are of one frameset. Unsynchronised streams differ by half a frame."""
    second = unwrapped(second, first, wraps_after)
    return min(first, second) if abs(first - second) < 0.75 * frame_period else None


class Pairing:
    """Pairs two streams by time, although one may arrive several frames after the other."""

    def __init__(self, frame_period: float, wraps_after: float | None = None) -> None:
        self._frame_period, self._wraps_after = frame_period, wraps_after
        self._waiting: list[deque[tuple[float, Any]]] = [deque(maxlen=_IMAGES_WAITING) for _ in range(2)]

    def add(self, stream: int, time: float, image: Any) -> Frameset | None:
        """`stream` is 0 for colour and 1 for depth."""
        others = self._waiting[1 - stream]
        for index, (other_time, other) in enumerate(others):
            if (earlier := shared_time(time, other_time, self._frame_period, self._wraps_after)) is not None:
                self._waiting[stream].clear()
                for _ in range(index + 1):
                    others.popleft()
                return Frameset((other, image) if stream else (image, other), earlier, self._wraps_after)
        self._waiting[stream].append((time, image))
        return None
