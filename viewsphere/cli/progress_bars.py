"""Shows the library's progress on standard error."""

import sys
import time
from functools import cached_property
from typing import TYPE_CHECKING

from viewsphere.cli.app import note

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 5.0


class ProgressBars:
    """Bars on a terminal; in a log, a line every few seconds."""

    def __init__(self) -> None:
        self._tasks: dict[str, TaskID] = {}
        self._last_line = time.monotonic()

    @cached_property
    def _bars(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        console = Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        return Progress(
            *columns, TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
        )

    def __call__(self, description: str, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                note(f"{description}: {done}/{total}")
        elif done < total:
            self._bars.start()
            if description not in self._tasks:
                self._tasks[description] = self._bars.add_task(description)
            self._bars.update(self._tasks[description], completed=done, total=total)
        elif description in self._tasks:
            self._bars.remove_task(self._tasks.pop(description))
            if not self._tasks:
                self._bars.stop()

    def close(self) -> None:
        if self._tasks:
            self._bars.stop()
