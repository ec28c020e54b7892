"""Calibrations that NumPy saved as `.npz` or `.npy`. Pickles are never loaded."""

import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from viewsphere.calibration.intrinsics.camera_keys import is_beside_the_lens, normalised_key
from viewsphere.errors import InputError

NPY_START, NPZ_START = b"\x93NUMPY", b"PK\x03\x04"
_LARGEST_ARRAY_BYTES = 4096
"""A larger array is no part of a lens, and is not unpacked."""
_MOST_ARRAYS = 1000


def npz_document(content: bytes, path: Path) -> dict[str, Any]:
    """The arrays of an `.npz` file as lists, by name. Large ones beside the lens are left out."""
    document = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if len(archive.infolist()) > _MOST_ARRAYS:
                raise InputError(f"{path}: more than the limit of {_MOST_ARRAYS:,} arrays.")
            for entry in archive.infolist():
                name = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    values = _small_array(member.read(_LARGEST_ARRAY_BYTES + 1))
                if values is not None:
                    document[name] = values
                elif not is_beside_the_lens(normalised_key(name)):
                    raise InputError(_not_plain(f"{path}: {name[:40]!r}"))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: not an .npz file, or a damaged one.") from error
    return document


def npy_document(content: bytes, path: Path) -> dict[str, Any]:
    """The camera matrix in an `.npy` file."""
    if (values := _small_array(content)) is None:
        raise InputError(_not_plain(f"{path}: its content"))
    return {"camera_matrix": values}


def _small_array(content: bytes) -> Any:
    """The numbers or text in an array as nested lists. None for a pickled, large or damaged one."""
    if len(content) > _LARGEST_ARRAY_BYTES:
        return None
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError, MemoryError):
        return None
    return array.tolist() if array.dtype.kind in "biufU" and 0 < array.size <= len(content) else None


def _not_plain(what: str) -> str:
    return (
        f"{what} is not a small array of numbers, and pickles are never loaded. Save the lens alone, with"
        " numpy.savez(file, camera_matrix=K, dist_coeffs=D)."
    )
