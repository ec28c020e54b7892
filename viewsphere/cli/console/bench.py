"""The rig serves one activity at a time. A live view gives way to any other."""

import threading
from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from viewsphere.acquisition.capture import MeasuredFrame
from viewsphere.acquisition.rig import Rig, load_rig
from viewsphere.cli.console.folder import stamp
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.drivers.protocols import CameraInfo, TableInfo
from viewsphere.errors import InputError

_SECONDS_TO_STOP = 60.0


class Activity(ABC):
    """Something that needs the rig, and runs as a job. One that `gives_way` is stopped for any other."""

    title: str
    gives_way = False

    def __init__(self, rig: Rig) -> None:
        self.rig, self.settings = rig, settings_of(rig)
        self.stopping = threading.Event()
        self.job: Job | None = None

    @abstractmethod
    def run(self) -> Any: ...

    def stop(self) -> None:
        self.stopping.set()

    @property
    def running(self) -> bool:
        return self.job is None or not self.job.ended.is_set()

    @property
    def turns_table(self) -> bool:
        return False

    @property
    def error(self) -> str | None:
        return self.job.error if self.job else None

    @property
    def shots(self) -> dict[str, MeasuredFrame]:
        """Each sensor's newest frame."""
        return {}

    @property
    def infos(self) -> dict[str, CameraInfo]:
        return {}


_Kind = TypeVar("_Kind", bound=Activity)


class Bench:
    """Runs the console's activities on the rig, one after the other."""

    def __init__(self, jobs: Jobs) -> None:
        self.devices: dict[str, tuple[dict[str, CameraInfo], TableInfo | None]] = {}
        """What each rig's devices last told of themselves, by `settings_of` the rig."""
        self.released = False
        """Whether the user has freed the rig for a terminal, so that no page may open it unasked."""
        self.device_changes = 0
        """How often the live view has lost a device, or found it again."""
        self._jobs, self._lock = jobs, threading.RLock()
        self._current: Activity | None = None
        self._latest: dict[type, Any] = {}
        self._count, self._closed = 0, False

    @property
    def current(self) -> Activity | None:
        activity = self._current
        return activity if activity and activity.running else None

    def latest(self, kind: type[_Kind]) -> _Kind | None:
        """The last activity of a kind, running or not, so that a page that comes back finds how it ended."""
        return self._latest.get(kind)

    def start(self, activity: Activity) -> Job:
        """Starts an activity once the one before has given way. Raises `InputError` if that one does not."""
        with self._lock:
            before = self.current
            if self._closed or (before and not before.gives_way):
                raise InputError(
                    f"The rig is busy: {before.title if before else 'closing'}. Stop that first."
                )
            if before:
                before.stop()
            self.released = False

            def work() -> Any:
                if before and before.job:
                    before.job.ended.wait()
                return activity.run()

            self._count += 1
            activity.job = self._jobs.start(activity.title, work, key=f"rig {self._count}")
            self._current = self._latest[type(activity)] = activity
            return activity.job

    def start_unasked(self, activity: Activity) -> None:
        """Starts what no button has asked for, unless the rig is released or doing something that matters."""
        with self._lock:
            before = self.current
            if not self.released and not (before and (before.turns_table or not before.gives_way)):
                self.start(activity)

    def release(self) -> None:
        with self._lock:
            if (activity := self.current) and activity.gives_way:
                activity.stop()
            self.released = True

    def close(self) -> None:
        with self._lock:
            self._closed, activity = True, self.current
        if activity and activity.job:
            activity.stop()
            activity.job.ended.wait(_SECONDS_TO_STOP)


def settings_of(rig: Rig) -> str:
    """A key that changes whenever the rig file does, or a camera file or the field that it names."""
    named = (rig.config.field, *(sensor.camera for sensor in rig.config.sensors.values()))
    return stamp(rig.path, *(rig.file(name) for name in named if name))


def rig_at(file: Path) -> Rig:
    """The rig as it is on disk now. Pages ask several times a second."""
    return _loaded(file, stamp(file))


@lru_cache(maxsize=4)
def _loaded(file: Path, _stamp: str) -> Rig:
    return load_rig(file)
