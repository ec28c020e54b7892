"""Reading meshes, and writing the PLY that the T-LESS and BOP toolkits both read."""

import io
from pathlib import Path

import numpy as np

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.files import read_bytes, write_file
from viewsphere.geometry.mesh import Mesh

MESH_SUFFIXES = (".ply", ".stl", ".obj")


def read_mesh(path: Path | str) -> Mesh:
    """The mesh as stored: its origin, unit and vertex order are kept."""
    import trimesh  # slow to import, and many commands read no mesh

    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{path}: not a mesh format that can be read. Use {', '.join(MESH_SUFFIXES)}.")
    data = read_bytes(path, limits.MAX_MESH_BYTES)
    try:
        loaded = trimesh.load_mesh(io.BytesIO(data), file_type=suffix[1:], process=suffix == ".stl")
        colours = np.array(loaded.visual.vertex_colors[:, :3]) if loaded.visual.kind == "vertex" else None  # type: ignore[union-attr]
        mesh = Mesh(loaded.vertices, loaded.faces, colours)
    except Exception as error:  # the parsers raise whatever they run into
        raise InputError(f"{path}: the mesh is corrupt or cut short ({error}).") from error
    if not 0 < len(mesh.faces) <= limits.MAX_MESH_FACES:
        raise InputError(
            f"{path}: {len(mesh.faces):,} triangles; a mesh needs 1 to {limits.MAX_MESH_FACES:,}."
        )
    if not np.isfinite(mesh.vertices).all() or mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise InputError(f"{path}: the mesh has vertices that are missing or not finite.")
    return mesh


def encode_ply(mesh: Mesh) -> bytes:
    """ASCII with single spaces and plain type names: the T-LESS toolkit reads nothing else."""
    properties = [f"float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    columns, row = [mesh.vertices, mesh.vertex_normals], " ".join(["%.4f"] * 6)
    if mesh.colours is not None:
        properties += [f"uchar {name}" for name in ("red", "green", "blue")]
        columns, row = [*columns, mesh.colours], row + " %d %d %d"
    header = [
        "ply",
        "format ascii 1.0",
        f"element vertex {len(mesh.vertices)}",
        *(f"property {entry}" for entry in properties),
        f"element face {len(mesh.faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    vertices = (row + "\n") * len(mesh.vertices) % tuple(np.hstack(columns).ravel().tolist())
    faces = "3 %d %d %d\n" * len(mesh.faces) % tuple(mesh.faces.ravel().tolist())
    return ("\n".join(header) + vertices + faces).encode()


def write_ply(path: Path, mesh: Mesh) -> None:
    write_file(path, encode_ply(mesh))
