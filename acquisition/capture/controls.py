"""What passes between a running capture and its operator."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from viewsphere.errors import ViewsphereError


class CaptureStoppedError(ViewsphereError):
    """The capture ended before its last view. What it took is kept, and the same call resumes it."""


@dataclass(frozen=True)
class Request:
    """What a capture needs of a person.

    `kind` is "step" for a step of the plan, such as tilting the jig, and "problem" for a fault that attempts
    have not cured. `message` says what to do.
    """

    kind: Literal["step", "problem"]
    message: str


@dataclass(frozen=True)
class Event:
    """News from a running capture, with a `message` to show.

    `kind` is "estimate" for the time and disk ahead, "view" or "ring" when one is stored or complete, "fault"
    before another attempt, "request" when a person is needed, and "notice" for the rest. `view` is a stored
    view's number.
    """

    kind: Literal["estimate", "view", "fault", "ring", "request", "notice"]
    message: str
    view: int | None = None
    quality: dict[str, dict[str, float]] = field(default_factory=dict)
    """For a view that was stored: each sensor's `MeasuredFrame.quality`, and the azimuth that it shows."""


RequestHandler = Callable[[Request], None]
"""Returns when the request is met, or raises `CaptureStoppedError`."""


def nobody(request: Request) -> None:
    """The `RequestHandler` of an unattended capture, which stops at the first request."""
    raise CaptureStoppedError(f"{request.message} The same command then resumes.")


class Controls:
    """`pause`, `resume` and `stop` may be called from any thread, and act before the next exposure."""

    def __init__(self, operator: RequestHandler | None, listener: Callable[[Event], None] | None) -> None:
        self.request: Request | None = None
        self.paused = False
        self._stopped = False
        self._operator, self._listener = operator, listener
        self._change = threading.Condition()

    def pause(self) -> None:
        """Holds the capture before its next exposure."""
        self.paused = True

    def resume(self) -> None:
        """Ends a pause, and confirms a waiting `request`."""
        with self._change:
            self.paused = False
            self._change.notify_all()

    def stop(self) -> None:
        """Makes the capture raise `CaptureStoppedError` before its next exposure."""
        with self._change:
            self._stopped = True
            self._change.notify_all()

    @property
    def interrupted(self) -> bool:
        return self.paused or self._stopped

    def hold(self) -> bool:
        """Waits for as long as the capture is paused, and tells whether it was."""
        with self._change:
            was_paused = self.paused
            self._change.wait_for(lambda: self._stopped or not self.paused)
        if self._stopped:
            raise CaptureStoppedError("The capture was stopped. The same command resumes it.")
        return was_paused

    def tell(self, event: Event) -> None:
        if self._listener:
            self._listener(event)

    def ask(self, request: Request) -> None:
        """Returns when the request is met. Without an `operator` function, it pauses until `resume`."""
        self.request = request
        try:
            if self._operator is None:
                self.pause()
            self.tell(Event("request", request.message))
            if self._operator is None:
                self.hold()
            else:
                self._operator(request)
        finally:
            self.request = None
