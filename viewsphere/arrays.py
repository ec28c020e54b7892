"""The array type of annotations, and the one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, cache on disk, and release the GIL so that threads share the work."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
