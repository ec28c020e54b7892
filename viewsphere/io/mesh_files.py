"""Reading meshes, and writing OBJ and the PLY that the T-LESS and BOP toolkits both read."""

import codecs
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, first_occurrences
from viewsphere.geometry.texture import UV_DECIMALS, Texture
from viewsphere.io.files import digest, read_bytes, write_file
from viewsphere.io.meshes.glb import read_glb
from viewsphere.io.meshes.obj import read_obj
from viewsphere.io.meshes.ply import read_ply
from viewsphere.io.meshes.stl import read_stl
from viewsphere.io.png import encode_png

_READERS = {".ply": read_ply, ".stl": read_stl, ".obj": read_obj, ".glb": read_glb}
MESH_SUFFIXES = tuple(_READERS)
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
_UV_FORMAT = f"%.{UV_DECIMALS}f %.{UV_DECIMALS}f"
# Without a handler, Python would print the tracebacks that trimesh logs and then recovers from.
logging.getLogger("trimesh").addHandler(logging.NullHandler())


def read_mesh(path: Path | str) -> Mesh:
    """Reads a triangle mesh as it is stored. Its origin and unit are kept, and a PLY's order of vertices.

    Args:
        path: A `.ply`, `.stl`, `.obj` or `.glb` file. A texture's image must lie in the same folder, or in
            one within it.

    Returns:
        The mesh, with polygons split into triangles, and with its vertex colours and its texture if it has
            them. Several materials become one texture. Vertices that the file repeats along the texture's
            seams are joined.

    Raises:
        InputError: If the file or its texture is missing, corrupt or cut short, if it has no faces, or if it
            is past the size limits.
    """
    path = Path(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: not a mesh format that can be read. Use {', '.join(MESH_SUFFIXES)}.")
    data = read_bytes(path, limits.MAX_MESH_BYTES).removeprefix(codecs.BOM_UTF8)
    # Threads that import different parts of trimesh at once would find it half loaded.
    import trimesh  # noqa: F401

    try:
        with np.errstate(all="ignore"):
            return reader(data, path)
    except InputError:
        raise
    except Exception as error:  # the parsers raise whatever they run into
        raise InputError(f"{path}: the mesh is corrupt or cut short ({str(error)[:80]}).") from error


def texture_fingerprint(texture: Texture) -> str:
    """A hash of the pixels and of where they lie, which is the same in memory and in the written files."""
    return digest(texture.image.shape, texture.image, texture.uv)


def texture_file(mesh_file: Path) -> Path:
    """The path of the image that is written beside a mesh. BOP's loader takes no spaces in its name."""
    return mesh_file.with_name(re.sub(r"\s", "_", mesh_file.stem) + ".png")


def ply_files(path: Path, mesh: Mesh) -> dict[Path, bytes]:
    """Returns the content of the PLY file at `path`, after that of its texture's image if it has one."""
    if mesh.texture is None:
        return {path: encode_ply(mesh)}
    image = texture_file(path)
    return {image: encode_png(mesh.texture.image), path: encode_ply(mesh, image.name)}


def encode_ply(mesh: Mesh, image_name: str | None = None) -> bytes:
    """Encodes ASCII PLY with single spaces and plain type names, since the T-LESS toolkit reads no other.

    With `image_name`, a texture's coordinates are given for each vertex, as BOP's renderers need them. The
    vertices on its seams are then repeated after the others. `ply_files` gives the image too.
    """
    properties = [f"float {name}" for name in ("x", "y", "z", "nx", "ny", "nz")]
    table, row = np.hstack([mesh.vertices, mesh.vertex_normals]), " ".join(["%.4f"] * 6)
    faces, comments = mesh.faces, []
    if mesh.texture is not None and image_name:
        originals, uv, faces = _split_at_seams(mesh, mesh.texture)
        comments.append(f"comment TextureFile {image_name}")
        properties += ["float texture_u", "float texture_v"]
        table, row = np.hstack([table[originals], uv]), f"{row} {_UV_FORMAT}"
    else:
        originals = np.arange(len(table))
    if mesh.colours is not None:
        properties += [f"uchar {name}" for name in ("red", "green", "blue")]
        table, row = np.hstack([table, mesh.colours[originals]]), row + " %d %d %d"
    header = [
        "ply",
        "format ascii 1.0",
        *comments,
        f"element vertex {len(table)}",
        *(f"property {entry}" for entry in properties),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    return ("\n".join(header) + _lines(row, table) + _lines("3 %d %d %d", faces)).encode()


def _split_at_seams(mesh: Mesh, texture: Texture) -> tuple[Array, Array, Array]:
    """Returns the index of each new vertex's original, its texture coordinates, and the new faces."""
    corners, corner_uv, count = mesh.faces.ravel(), texture.uv.reshape(-1, 2), len(mesh.vertices)
    own_uv = np.zeros((count, 2))
    used, first = np.unique(corners, return_index=True)
    own_uv[used] = corner_uv[first]
    rows = np.column_stack([np.append(np.arange(count), corners), np.vstack([own_uv, corner_uv])])
    kept, place = first_occurrences(rows)
    return rows[kept, 0].astype(int), rows[kept, 1:], place[count:].reshape(-1, 3)


def obj_files(path: Path, mesh: Mesh, unit: str = "mm") -> dict[Path, bytes]:
    """Returns the content of the OBJ file at `path`, after that of its texture's image and MTL file.

    `unit` is that of the file's coordinates: "mm", "cm", "m" or "in". Without a texture, vertex colours
    follow the coordinates, as MeshLab, Blender and trimesh read them.
    """
    vertices, position = mesh.vertices / MM_PER_UNIT[unit], "v %.7f %.7f %.7f"
    normals, numbers = _lines("vn %.4f %.4f %.4f", mesh.vertex_normals), mesh.faces + 1
    if mesh.texture is None:
        if mesh.colours is not None:
            vertices, position = np.hstack([vertices, mesh.colours / 255]), position + " %.4f %.4f %.4f"
        faces = _lines("f" + " %d//%d" * 3, numbers.repeat(2, axis=1))
        return {path: (_lines(position, vertices) + normals + faces).encode()}
    image, uv = texture_file(path), mesh.texture.uv.reshape(-1, 2)
    library, (kept, place) = image.with_suffix(".mtl"), first_occurrences(uv)
    text = [
        f"mtllib {library.name}\n",
        _lines(position, vertices),
        _lines(f"vt {_UV_FORMAT}", uv[kept]),
        normals,
        "usemtl texture\n",
        _lines("f" + " %d/%d/%d" * 3, np.stack([numbers, place.reshape(-1, 3) + 1, numbers], axis=2)),
    ]
    return {
        image: encode_png(mesh.texture.image),
        library: f"newmtl texture\nKa 1 1 1\nKd 1 1 1\nKs 0 0 0\nmap_Kd {image.name}\n".encode(),
        path: "".join(text).encode(),
    }


def _lines(row_format: str, table: Array) -> str:
    return (row_format + "\n") * len(table) % tuple(table.ravel().tolist())


def write_ply(path: Path, mesh: Mesh) -> None:
    """Writes the `ply_files`. Each appears whole, and the mesh after its image."""
    _write(ply_files(path, mesh))


def write_obj(path: Path, mesh: Mesh, unit: str = "mm") -> None:
    """Writes the `obj_files`. Each appears whole, and the mesh after what it refers to."""
    _write(obj_files(path, mesh, unit))


def _write(files: Mapping[Path, bytes]) -> None:
    for path, content in files.items():
        write_file(path, content)
