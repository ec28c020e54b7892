"""Depth that comes as an array of numbers with no stated unit, such as a .npy file."""

from pathlib import Path

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import check_size_limit, clean_depth, size_of

_FARTHEST_METRES = 30
"""No depth camera measures as near as so many millimetres, or a table as far as so many metres."""
_FLOAT_ROUNDING = 0.01
"""Millimetres. Whole millimetres that were stored as float32 metres come back nearer than this."""


def read_depth_array(path: Path) -> Array:
    """A .npy file as uint16, or as float32 with 0 for none. A pickle is never loaded."""
    try:
        values: Array = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # the header is Python text, and its parser raises many kinds
        raise InputError(f"{path}: not a NumPy array of numbers, or one that is cut short.") from error
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iuf" or values.itemsize == 1:
        raise InputError(
            f"{path}: an array of {values.dtype} with the shape {values.shape} cannot be depth. Save one"
            " integer or float of at least 16 bits for each pixel."
        )
    check_size_limit(size_of(values), path)
    return clean_depth(np.array(values))


def is_in_metres(depth: Array) -> bool | None:
    """Whether raw depth is in metres, as only floats can be. None if it holds no measurement to go by."""
    if depth.dtype.kind != "f":
        return False
    return bool(np.median(depth[depth > 0]) < _FARTHEST_METRES) if depth.any() else None


def in_millimetres(metres: Array) -> Array:
    """Float depth in millimetres: as uint16 if they are all whole, as most sensors measure, else float32."""
    millimetres = clean_depth(metres * np.float64(1000))
    whole = np.rint(np.minimum(millimetres, np.iinfo(np.uint16).max))
    return whole.astype(np.uint16) if np.abs(millimetres - whole).max() < _FLOAT_ROUNDING else millimetres
