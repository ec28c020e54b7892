"""A capture that the console runs."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from viewsphere.acquisition.capture import CaptureStoppedError, Event, MeasuredFrame, Request, Session
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.rig import Rig
from viewsphere.cli.console.bench import Activity
from viewsphere.cli.console.jobs import serial_numbers
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.errors import ViewsphereError

_LOOK_SECONDS = 0.15
_WATCHED_SECONDS = 5.0
"""The cameras go on looking for this long after a page last asked for their pictures."""


@dataclass
class Prompt:
    """A request that waits for the operator."""

    number: int
    """A second click or a second tab must not confirm the step after it."""
    request: Request
    cameras_work: bool
    can_photograph: bool
    """Whether there are only still cameras, which see the jig when asked."""
    elevation: float | None = None
    """The jig's elevation as seen since the request was made."""
    wants_stills: bool = False


class Capturing(Activity):
    """A `Session` whose requests wait for a click."""

    title = "Capture"

    def __init__(self, rig: Rig, plan: Plan, out: Path) -> None:
        super().__init__(rig)
        self.plan, self.out = plan, out
        self.session = Session(rig, plan, out, operator=self._wait_for_operator, listener=self._hear)
        self.log: deque[tuple[str, str]] = deque(maxlen=50)
        self.prompt: Prompt | None = None
        self.last_view: int | None = None
        self.watched = 0.0
        self._confirmed = threading.Event()

    @property
    def shots(self) -> dict[str, MeasuredFrame]:
        return self.session.latest

    @property
    def infos(self) -> dict[str, CameraInfo]:
        return self.session.infos

    @property
    def turns_table(self) -> bool:
        return not self.stopping.is_set()

    def run(self) -> None:
        try:
            self.session.run()
        except CaptureStoppedError:
            if not self.stopping.is_set():
                raise

    def stop(self) -> None:
        super().stop()
        self.session.stop()

    def confirm(self, number: int) -> None:
        if (prompt := self.prompt) and prompt.number == number:
            self._confirmed.set()

    def _hear(self, event: Event) -> None:
        if event.kind == "view":
            self.last_view = event.view
        else:
            self.log.append((event.kind, event.message))

    def _wait_for_operator(self, request: Request) -> None:
        """Waits for `confirm`. Streaming cameras go on looking, to show the jig's elevation."""
        self._confirmed.clear()
        streaming = [name for name, info in self.infos.items() if info.streams]
        is_step = request.kind == "step"
        self.prompt = prompt = Prompt(next(serial_numbers), request, is_step, is_step and not streaming)
        try:
            while not self._confirmed.wait(_LOOK_SECONDS):
                if self.stopping.is_set():
                    raise CaptureStoppedError("The capture was stopped.")
                is_watched = time.monotonic() - self.watched < _WATCHED_SECONDS
                if prompt.cameras_work and (prompt.wants_stills or (streaming and is_watched)):
                    try:
                        shots = self.session.look(streaming or None)
                    except ViewsphereError as error:  # the capture meets the fault itself, and deals with it
                        self.log.append(("fault", str(error)))
                        shots, prompt.cameras_work = {}, False
                    posed = (
                        shot.quality["elevation"] for shot in shots.values() if "elevation" in shot.quality
                    )
                    prompt.elevation, prompt.wants_stills = next(posed, None), False
        finally:
            self.prompt = None
