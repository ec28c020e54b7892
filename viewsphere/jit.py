"""The one way in which hot loops are compiled: by Numba, on first use, and cached on disk."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, update_wrapper
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CONSTANT_TYPES = (int, float, str, tuple, np.generic, np.ndarray)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compiles a function with Numba on first use. It releases the GIL, so that threads share the work.

    The machine code is cached on disk. A kernel must name the kernels and constants that it uses directly,
    as `tukey_weight` and not as `module.tukey_weight`, so that a change to them is noticed.
    """
    return cast(_Function, _Kernel(function))


def any_cached(package: str) -> bool:
    """Whether some process has compiled any kernel, as it now stands, in a package's imported modules."""
    modules = [module for name, module in sys.modules.copy().items() if f"{name}.".startswith(f"{package}.")]
    return any(
        isinstance(value, _Kernel) and value.py_func.__module__ == module.__name__ and value.is_cached
        for module in modules
        for value in vars(module).values()
    )


class _Kernel:
    """`numba.njit(cache=True)`, with two additions.

    Numba is imported only when a kernel is used, since that takes longer than some commands do.

    Numba builds called kernels and global constants into the machine code, but checks its cache against the
    kernel's own file alone. It names the cache's file after the function, so we add a hash of those inputs
    to the function's name. After an edit or an upgrade the name is new, and stale code is never found.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._compiled(*arguments, **named)

    @property
    def is_cached(self) -> bool:
        folder = Path(self._compiled.stats.cache_path)
        return any(folder.glob(f"*.{self.py_func.__qualname__}-*.nbi"))

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when another kernel calls this one."""
        return self._for_kernels._numba_type_

    @cached_property
    def _compiled(self) -> Any:
        return self._dispatcher(cache=True)

    @cached_property
    def _for_kernels(self) -> Any:
        """Without the entry from Python, which is slow to compile. It is cached as part of its callers."""
        return self._dispatcher(no_cpython_wrapper=True)

    def _dispatcher(self, **options: Any) -> Any:
        import numba

        self.py_func.__qualname__ = f"{self.py_func.__name__}_{self._inputs_hash}"
        return numba.njit(**_OPTIONS, **options)(self.py_func)

    @cached_property
    def _inputs_hash(self) -> str:
        """A hash of the kernel's file, the constants that it uses, and the inputs of the kernels it calls."""
        code = self.py_func.__code__
        inputs = hashlib.sha256(Path(code.co_filename).read_bytes())
        for name in _names_in(code):
            value = self.py_func.__globals__.get(name)
            if isinstance(value, _Kernel) and value is not self:
                inputs.update(value._inputs_hash.encode())
            elif isinstance(value, _CONSTANT_TYPES):
                inputs.update(pickle.dumps(value))
        return inputs.hexdigest()[:12]


def _names_in(code: CodeType) -> Iterator[str]:
    """The global names that code uses, also inside its comprehensions and inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
