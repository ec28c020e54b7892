"""Long work: progress on standard error, and spreading it over the cores."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

Listener = Callable[[str, int, int], None]
"""Called with a description, the steps done and the steps in all."""
_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)
_MOST_THREADS = 16
"""Each thread holds two results, which are often whole images, so memory grows with their number."""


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


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def parallel_map(
    function: Callable[[_Item], _Result], items: Iterable[_Item], description: str = ""
) -> Iterator[_Result]:
    """Yields `function(item)` for each item in order, from one thread per core.

    Only a few results are held at a time. Meanwhile BLAS is kept to one thread, and afterwards set back. With
    a `description`, progress is reported.
    """
    todo = list(items)
    workers = min(core_count(), _MOST_THREADS)
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
            pending.extend(pool.submit(function, item) for item in todo[: 2 * workers])
            for index in track(range(2 * workers, 2 * workers + len(todo)), description):
                result = pending.popleft().result()
                if index < len(todo):
                    pending.append(pool.submit(function, todo[index]))
                yield result
    finally:
        pool.shutdown(cancel_futures=True)
