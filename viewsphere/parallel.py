"""Spreading work over the cores, on threads."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from viewsphere.progress import track

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 16
"""Each thread holds two results, which are often whole images, so memory grows with their number."""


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
