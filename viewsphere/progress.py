"""Reporting the progress of long work to whoever listens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

Listener = Callable[[str, int, int], None]
"""Called with a description, the steps done and the steps in all."""
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


@contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    """The library is silent unless its caller listens, as the command and the console do."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(description: str, done: int, total: int) -> None:
    """Tells the listener, if there is one, that `done` of `total` steps are done."""
    if description and (listener := _listener.get()):
        listener(description, done, total)


def track(items: Sequence[_Item], description: str) -> Iterator[_Item]:
    """Yields the items, and reports each as a step."""
    for done, item in enumerate(items):
        report(description, done, len(items))
        yield item
    report(description, len(items), len(items))
