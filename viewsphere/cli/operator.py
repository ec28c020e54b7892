"""The person at the terminal, while a rig runs."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from viewsphere.cli.app import note
from viewsphere.progress import report

if TYPE_CHECKING:
    from viewsphere.acquisition.capture import Event, Request

_INTERRUPTED = 130
"""The exit status that shells give to Ctrl-C."""


def ask(request: "Request") -> None:
    """Shows a request, and waits for Enter. A script may confirm a step; only a terminal can confirm a
    problem.
    """
    from viewsphere.acquisition.capture.controls import nobody

    if sys.stdin is None or (request.kind == "problem" and not sys.stdin.isatty()):
        nobody(request)
    report("Capturing", 1, 1)  # takes the bar off the screen
    note(f"{'Paused. ' * (request.kind == 'problem')}{request.message} Then press Enter.")
    if not sys.stdin.readline():
        nobody(request)


def show(event: "Event") -> None:
    if event.kind not in ("view", "request"):
        note(event.message)


@contextmanager
def stopping_cleanly(farewell: str) -> Iterator[None]:
    """Makes `kill` and a closed terminal unwind as Ctrl-C does, so that the table is stopped."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}  # nohup
    try:
        for number in before:
            signal.signal(number, signal.default_int_handler)
        yield
    except KeyboardInterrupt:
        note(farewell)
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
