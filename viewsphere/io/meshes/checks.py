"""What the readers of all mesh formats share: tidy text, and the limits."""

from pathlib import Path

import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError


def tidy_text(data: bytes) -> bytes:
    """One statement a line, in ASCII. Only names and comments can hold other characters."""
    lines = (b" ".join(line.split()) for line in data.decode("ascii", "ignore").encode().splitlines())
    return b"\n".join(filter(None, lines)) + b"\n"


def check_face_count(faces: int, path: Path) -> None:
    """Raises InputError if a file announces no faces or too many. Call it before they are decoded."""
    if not 0 < faces <= limits.MAX_MESH_FACES:
        raise InputError(
            f"{path}: {faces:,} faces found; a mesh needs 1 to {limits.MAX_MESH_FACES:,}."
            + (" Decimate it." if faces else " The file is cut short, or holds no surface.")
        )


def check_triangles(vertices: Array, triangles: Array, announced: int, path: Path) -> None:
    """Raises ValueError if fewer faces were decoded than `announced`, and InputError for absurd ones."""
    if len(triangles) < announced or triangles.shape[1:] != (3,) or vertices.shape[1:] != (3,):
        raise ValueError("faces or coordinates are missing")
    in_range = (np.abs(vertices) < limits.MAX_MESH_COORDINATE).all()
    if not in_range or triangles.min() < 0 or triangles.max() >= len(vertices):
        raise InputError(f"{path}: the mesh has vertices that are missing, not numbers, or absurdly far.")
