"""A capture that the console runs, and how its views are graded."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from viewsphere.acquisition.capture import CaptureStoppedError, Event, MeasuredFrame, Request, Session
from viewsphere.acquisition.plan import Plan
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import Checks, Rig
from viewsphere.cli.console.bench import Activity
from viewsphere.drivers.protocols import CameraInfo
from viewsphere.errors import ViewsphereError

Quality = Mapping[str, Mapping[str, float]]
"""One view's measurements, by sensor."""
_POOR_RESIDUAL_PX = 3.0
"""A pose's residual that gets the worst grade: twice what T-LESS had."""
_LOOK_SECONDS = 0.15
_WATCHED_SECONDS = 5.0
"""The cameras go on looking for this long after a page last asked for their pictures."""
_prompt_numbers = itertools.count(1)


def grade(quality: Quality, checks: Checks) -> int:
    """0 to 9: in tenths, how near the worst sensor's blur, markers or residual come to being refused."""
    shares = [0.0]
    for own in quality.values():
        shares.append(own.get("residual_px", 0) / _POOR_RESIDUAL_PX)
        shares += [own.get("blur_px", 0) / checks.max_blur] if checks.max_blur else []
        shares += [checks.min_markers / max(own["markers"], 1)] if "markers" in own else []
    return min(int(10 * max(shares)), 9)


def stored_grades(out: Path, checks: Checks) -> dict[int, int]:
    views = Recording.open(out).views() if (out / "recording.json").exists() else {}
    return {n: grade({s: f.quality for s, f in view.frames.items()}, checks) for n, view in views.items()}


class Capturing(Activity):
    """A `Session` whose requests wait for a click, and whose views are graded as they are stored."""

    title = "Capture"

    def __init__(self, rig: Rig, plan: Plan, out: Path, retakes: list[int]) -> None:
        super().__init__(rig)
        self.plan, self.out = plan, out
        self.session = Session(rig, plan, out, operator=self._wait_for_operator, listener=self._hear)
        self.grades = stored_grades(out, rig.config.checks)
        self.retakes: set[int] = set()
        self.log: deque[tuple[str, str]] = deque(maxlen=50)
        self.prompt: tuple[int, Request] | None = None
        """Numbered, so that a second click or a second tab cannot confirm the step after it."""
        self.last_view: int | None = None
        self.watched = 0.0
        self._confirmed = threading.Event()
        for view in retakes:
            self.retake(view)

    @property
    def shots(self) -> dict[str, MeasuredFrame]:
        return self.session.latest

    @property
    def infos(self) -> dict[str, CameraInfo]:
        return self.session.infos

    def run(self) -> None:
        try:
            self.session.run()
        except CaptureStoppedError:
            if not self.stopping.is_set():
                raise
        finally:
            self.forget_discarded()

    def stop(self) -> None:
        super().stop()
        self.session.stop()

    def retake(self, view: int) -> None:
        self.session.retake(view)
        self.retakes.add(view)

    def confirm(self, number: int) -> None:
        if (prompt := self.prompt) and prompt[0] == number:
            self._confirmed.set()

    def forget_discarded(self) -> None:
        if stored := self.session.stored:
            self.grades = {view: mark for view, mark in self.grades.items() if view in stored}

    def _hear(self, event: Event) -> None:
        if event.kind == "view" and event.view is not None:
            self.grades = self.grades | {event.view: grade(event.quality, self.rig.config.checks)}
            self.retakes.discard(event.view)
            self.last_view = event.view
        else:
            self.log.append((event.kind, event.message))
            self.forget_discarded()

    def _wait_for_operator(self, request: Request) -> None:
        """Waits for `confirm`. Streaming cameras go on looking, to show the jig's elevation."""
        self._confirmed.clear()
        self.prompt, looking = (next(_prompt_numbers), request), request.kind == "step"
        try:
            while not self._confirmed.wait(_LOOK_SECONDS):
                if self.stopping.is_set():
                    raise CaptureStoppedError("The capture was stopped.")
                if looking and time.monotonic() - self.watched < _WATCHED_SECONDS:
                    try:
                        self.session.look([name for name, info in self.session.infos.items() if info.streams])
                    except ViewsphereError:  # the capture meets the fault itself, and deals with it
                        looking = False
        finally:
            self.prompt = None
