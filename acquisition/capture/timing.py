"""Relates a camera's own clock to the host's."""

import numpy as np

_BUCKET_SECONDS = 1.0
"""The soonest arrival of each stretch of this length is kept."""
_MAX_BUCKETS = 600
_MIN_SPAN_FOR_RATE = 10.0
"""Over fewer seconds, jitter would outweigh a difference in the clocks' rates."""
_MAX_RATE_ERROR = 0.01
_REVERSALS_OF_A_RESTART = 3
"""After so many timestamps in a row that go back, the device's clock has started anew."""
_BISECTIONS = 20
"""They settle the rate to two parts in a hundred million."""


class ClockFit:
    """Fits the offset and the rate of a device's clock, from the frames that arrived soonest.

    A frame's residual is its delay above the line. Queues only ever add delay, so the fit is the line that
    lies under all arrivals and has the least sum of residuals. The rate is bounded to within 1% of the
    host's.
    """

    def __init__(self) -> None:
        self._soonest: dict[int, tuple[float, float]] = {}
        self._newest = -np.inf
        self._reversals = 0

    def arrival(self, timestamp: float, received: float) -> float | None:
        """Host time at which this frame would have arrived without queueing; None if time went back."""
        if timestamp <= self._newest:
            self._reversals += 1
            if self._reversals < _REVERSALS_OF_A_RESTART:
                return None
            self._soonest.clear()
        self._newest, self._reversals = timestamp, 0
        bucket, delay = int(timestamp // _BUCKET_SECONDS), received - timestamp
        if delay < self._soonest.get(bucket, (0, np.inf))[1]:
            self._soonest[bucket] = timestamp, delay
        if len(self._soonest) > _MAX_BUCKETS:
            del self._soonest[next(iter(self._soonest))]
        times, delays = np.array(list(self._soonest.values())).T
        # What has just come may be the head of a queue, which would pass for a clock that runs slow.
        earlier = times + delays < received - _BUCKET_SECONDS
        drift = _drift(times[earlier], delays[earlier])
        return timestamp + float((delays + drift * (timestamp - times)).min())


def _drift(times: np.ndarray, delays: np.ndarray) -> float:
    """The slope of the lower hull's edge at the mean time, which minimises the summed gap to it."""
    if not len(times) or times[-1] - times[0] < _MIN_SPAN_FOR_RATE:
        return 0.0
    low, high, middle = -_MAX_RATE_ERROR, _MAX_RATE_ERROR, times.mean()
    for _ in range(_BISECTIONS):
        slope = (low + high) / 2
        touches_early = times[np.argmin(delays - slope * (times - middle))] < middle
        low, high = (slope, high) if touches_early else (low, slope)
    return slope
