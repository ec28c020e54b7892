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
    """A "step" of the plan for the operator to do, or a "problem" to put right."""

    kind: Literal["step", "problem"]
    message: str


@dataclass(frozen=True)
class Event:
    kind: Literal["estimate", "view", "fault", "ring", "request", "notice"]
    message: str
    view: int | None = None
    quality: dict[str, dict[str, float]] = field(default_factory=dict)
    """By sensor, for a view that was stored."""


RequestHandler = Callable[[Request], None]
"""Returns when the request is met, or raises `CaptureStoppedError`."""


def nobody(request: Request) -> None:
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
        self.paused = True

    def resume(self) -> None:
        with self._change:
            self.paused = False
            self._change.notify_all()

    def stop(self) -> None:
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
        """Without an operator function, pauses until `resume`."""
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
