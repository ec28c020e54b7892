"""The array type of annotations, and the one way in which hot loops are compiled."""

import zlib
from collections.abc import Callable
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Kernel:
    """Numba takes half a second to import, so it waits until a kernel is used."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        import numba

        # Numba's cache notices edits to a kernel's own file only. Its name has to stand for the others.
        others = self._files() - {self.py_func.__code__.co_filename}
        if stamps := sorted(Path(file).stat().st_mtime_ns for file in others):
            self.py_func.__qualname__ = f"{self.py_func.__name__}_{zlib.crc32(repr(stamps).encode()):x}"
        return numba.njit(cache=True, nogil=True, error_model="numpy")(self.py_func)

    def _files(self) -> set[str]:
        """Of this kernel, and of all that it calls."""
        code = self.py_func.__code__
        named = (self.py_func.__globals__.get(name) for name in code.co_names)
        called = (one for one in named if isinstance(one, _Kernel) and one is not self)
        return {code.co_filename}.union(*(one._files() for one in called))

    @property
    def _numba_type_(self) -> Any:
        """Lets other kernels call this one."""
        return self._compiled._numba_type_

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._compiled(*arguments, **named)


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk, and release the GIL so that threads share the work."""
    return cast(_Function, _Kernel(function))
