"""Reading STL files, in ASCII or binary."""

import io
from pathlib import Path
from typing import Any

from viewsphere.geometry.mesh import Mesh
from viewsphere.io.meshes.checks import check_face_count, check_triangles, tidy_text

_HEADER_BYTES, _COUNT_BYTES, _FACE_BYTES = 80, 4, 50
"""A binary STL file holds a free text, the number of faces, and a record for each face."""


def read_stl(data: bytes, path: Path) -> Mesh:
    """Decodes the content of the file at `path`. The corners that STL repeats are merged."""
    import trimesh  # slow to import, and many commands read no mesh

    start = _HEADER_BYTES + _COUNT_BYTES
    faces = int.from_bytes(data[_HEADER_BYTES:start], "little")
    # As a count, four letters would announce more than any file may hold.
    if (end := start + _FACE_BYTES * faces) <= len(data):
        data = bytes(_HEADER_BYTES) + data[_HEADER_BYTES:end]
    else:
        data, faces = tidy_text(data), data.lower().count(b"endfacet")
    check_face_count(faces, path)
    loaded: Any = trimesh.load_mesh(io.BytesIO(data), "stl", process=False)
    check_triangles(loaded.vertices, loaded.faces, faces, path)
    loaded.merge_vertices()
    return Mesh(loaded.vertices, loaded.faces)
