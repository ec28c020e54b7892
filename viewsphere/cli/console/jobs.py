"""Long work. It runs in the server, so closing or reloading the page does not disturb it."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from viewsphere.acquisition.ground_truth.authors import ConflictError
from viewsphere.errors import InputError, ViewsphereError
from viewsphere.io.files import describe_failure
from viewsphere.progress import reporting_to

_KEPT = 30
serial_numbers = itertools.count(time.time_ns() // 1_000_000)
"""They start from the time, so that a page cannot mistake a restarted console's for those that it knows."""


def explain(error: Exception) -> str:
    """What the page shows of an error."""
    if isinstance(error, ViewsphereError):
        return str(error)
    if isinstance(error, OSError):
        return describe_failure(error)
    logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}. The terminal shows where; please report it."


class Job:
    def __init__(self, id: int, title: str, key: str) -> None:
        self.id, self.title, self.key = id, title, key
        self.ended = threading.Event()
        self.progress: tuple[str, int, int] | None = None
        self.error: str | None = None
        self.is_conflict = False
        self._result: Any = None

    def run(self, work: Callable[[], Any]) -> None:
        try:
            with reporting_to(self._note):
                self._result = work()
        except Exception as error:
            self.error, self.is_conflict = explain(error), isinstance(error, ConflictError)
        finally:
            self.ended.set()

    def collect(self) -> Any:
        if self.error:
            raise (ConflictError if self.is_conflict else ViewsphereError)(self.error)
        return self._result

    def _note(self, description: str, done: int, total: int) -> None:
        self.progress = (description, done, total) if done < total else None


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[int, Job] = {}
        self._lock = threading.Lock()

    def start(self, title: str, work: Callable[[], Any], key: str = "", *, shared: bool = False) -> Job:
        """While a job with the same key or title runs, it is the answer if `shared`, else an obstacle."""
        key = key or title
        with self._lock:
            if running := next((job for job in self.running if job.key == key), None):
                if shared:
                    return running
                raise InputError(f"“{running.title}” is still running. Wait for it to end.")
            for old in [job for job in self._jobs.values() if job.ended.is_set()][:-_KEPT]:
                del self._jobs[old.id]
            job = Job(next(serial_numbers), title, key)
            self._jobs[job.id] = job
        threading.Thread(target=job.run, args=(work,), daemon=True).start()
        return job

    @property
    def running(self) -> list[Job]:
        return [job for job in list(self._jobs.values()) if not job.ended.is_set()]

    def __getitem__(self, id: int) -> Job:
        if id not in self._jobs:
            raise InputError("The console was restarted, and that work was cut short. Start it again.")
        return self._jobs[id]
