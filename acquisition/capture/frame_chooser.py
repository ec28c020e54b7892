"""Chooses which of a camera's frames to keep. Runs in the camera's own process."""

from dataclasses import fields

from viewsphere.acquisition.capture.timing import ClockFit
from viewsphere.drivers.clock import Clock
from viewsphere.drivers.errors import DeviceTimeoutError
from viewsphere.drivers.protocols import Camera, CameraInfo, Frame

_FRAMES_TO_FIT_CLOCK = 8


class FrameChooser:
    """Picks a camera's frame by the time of its exposure.

    Choosing a frame and handing over its pixels are separate, so that the table need not wait for both.
    """

    def __init__(self, camera: Camera, clock: Clock, timeout: float) -> None:
        self._camera, self._clock, self._timeout = camera, clock, timeout
        self._fit = ClockFit()
        self._chosen: Frame | None = None

    def open(self) -> CameraInfo:
        self._info = self._camera.open()
        if self._info.streams and self._info.device_clock:
            for _ in range(_FRAMES_TO_FIT_CLOCK):
                self._next()
        return self._info

    def expose_after(self, moment: float, flash: bool = False) -> float:
        """Chooses the first frame whose exposure began after `moment`, and returns when it began.

        With `flash`, the depth emitter is on for this frame only.
        """
        if flash:
            self._camera.set_emitter(True)
            moment = max(moment, self._clock.now())
        self._wait_for(moment)
        self._chosen, time = self._frames_round(moment)[-1]
        if flash:
            self._camera.set_emitter(False)
        return time

    def expose_nearest(self, moment: float) -> float:
        """Chooses the frame nearest in time to `moment`, and returns when its exposure began."""
        self._wait_for(moment)
        self._chosen, time = min(self._frames_round(moment), key=lambda timed: abs(timed[1] - moment))
        return time

    def pixels(self) -> Frame | None:
        """The chosen frame as a plain `Frame`: a driver's subclass may put off its work until read."""
        frame, self._chosen = self._chosen, None
        return frame and Frame(*(getattr(frame, field.name) for field in fields(Frame)))

    def colour(self) -> Frame | None:
        """As `pixels`, but without depth, which takes time to make and to hand over."""
        frame, self._chosen = self._chosen, None
        return frame and Frame(frame.rgb, None, frame.timestamp, frame.received, jpeg=frame.jpeg)

    def set_emitter(self, on: bool) -> None:
        self._camera.set_emitter(on)

    def close(self) -> None:
        self._camera.close()

    def _wait_for(self, moment: float) -> None:
        lead = self._info.latency - self._info.frame_period if self._info.streams else 0.0
        self._clock.sleep(moment + lead - self._clock.now())

    def _frames_round(self, moment: float) -> list[tuple[Frame, float]]:
        """The last frame before `moment`, if one was seen, and the first after it."""
        deadline = self._clock.now() + self._timeout
        frames: list[tuple[Frame, float]] = []
        while self._clock.now() <= deadline:
            frame, time = self._next()
            if time is not None:
                frames = [*frames[-1:], (frame, time)]
                if time >= moment or not self._info.streams:
                    return frames
        raise DeviceTimeoutError(
            f"Only stale frames came for {self._timeout:g} s. Use a USB port of its own."
        )

    def _next(self) -> tuple[Frame, float | None]:
        """A frame, and the earliest host time at which its exposure can have begun."""
        asked = self._clock.now()
        frame = self._camera.grab(self._timeout)
        if not self._info.streams:
            return frame, asked
        arrival = frame.received
        fitted = self._fit.arrival(frame.timestamp, arrival) if self._info.device_clock else arrival
        return frame, None if fitted is None else fitted - self._info.latency
