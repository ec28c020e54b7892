"""Reading meshes, and writing the PLY that the T-LESS and BOP toolkits both read."""

import codecs
import io
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import read_bytes, write_file

MESH_SUFFIXES = (".ply", ".stl", ".obj")
_MAX_HEADER_BYTES = 1 << 20
_STL_HEADER_BYTES, _STL_COUNT_BYTES, _STL_FACE_BYTES = 80, 4, 50
"""A binary STL file holds a free text, the number of faces, and a record for each face."""
# Without a handler, Python would print the tracebacks that trimesh logs and then recovers from.
logging.getLogger("trimesh").addHandler(logging.NullHandler())


def read_mesh(path: Path | str) -> Mesh:
    """Reads a triangle mesh as it is stored. Its origin and unit are kept, and a PLY's order of vertices.

    Args:
        path: A `.ply`, `.stl` or `.obj` file, in ASCII or binary.

    Returns:
        The mesh, with polygons split into triangles, and with vertex colours if the file has them.

    Raises:
        InputError: If the file is missing, corrupt or cut short, has no faces, or is past the size limits.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{path}: not a mesh format that can be read. Use {', '.join(MESH_SUFFIXES)}.")
    data, faces = _PREPARE[suffix](
        read_bytes(path, limits.MAX_MESH_BYTES).removeprefix(codecs.BOM_UTF8), path
    )
    if not 0 < faces <= limits.MAX_MESH_FACES:
        raise InputError(
            f"{path}: {faces:,} faces found; a mesh needs 1 to {limits.MAX_MESH_FACES:,}."
            + (" Decimate it." if faces else " The file is cut short, or holds no surface.")
        )
    try:
        with np.errstate(all="ignore"):
            vertices, triangles, colours = _load_ply(data) if suffix == ".ply" else _load_mesh(data, suffix)
        if len(triangles) < faces or triangles.shape[1:] != (3,) or vertices.shape[1:] != (3,):
            raise ValueError("faces or coordinates are missing")
    except Exception as error:  # the parsers raise whatever they run into
        raise InputError(f"{path}: the mesh is corrupt or cut short ({str(error)[:80]}).") from error
    in_range = (np.abs(vertices) < limits.MAX_MESH_COORDINATE).all()
    if not in_range or triangles.min() < 0 or triangles.max() >= len(vertices):
        raise InputError(f"{path}: the mesh has vertices that are missing, not numbers, or absurdly far.")
    return Mesh(vertices, triangles, colours)


def _load_ply(data: bytes) -> tuple[Array, Array, Array | None]:
    """Vertices, triangles and colours from trimesh's PLY reader, without the cost of building a `Trimesh`."""
    from trimesh.exchange.ply import load_ply  # slow to import, and many commands read no mesh
    from trimesh.geometry import triangulate_quads

    header, end, body = data.partition(b"end_header")
    has_float_colours = re.search(rb"property (float|double)\w* red\n", header)
    if b"format ascii" in header:
        # trimesh casts text to the declared types, which would round coordinates and wrap large indices.
        header = re.sub(rb"(?m)^property (?!list )\S+ ", b"property double ", header)
        header = re.sub(rb"(?m)^(property list \S+) \S+ vertex_ind", rb"\1 int64 vertex_ind", header)
    loaded: Any = load_ply(io.BytesIO(header + end + body), skip_materials=True, fix_texture=False)
    faces, colours = loaded["faces"], loaded.get("vertex_colors")
    if colours is not None:
        colours = np.rint(colours[:, :3] * (255 if has_float_colours else 1)).clip(0, 255).astype(np.uint8)
    return loaded["vertices"], triangulate_quads(faces), colours


def _load_mesh(data: bytes, suffix: str) -> tuple[Array, Array, Array | None]:
    """Vertices, triangles and colours of an STL or OBJ file. STL's repeated corners are merged."""
    import trimesh

    options: dict[str, Any] = {"process": False, "skip_materials": True, "fix_texture": False}
    loaded: Any = trimesh.load_mesh(io.BytesIO(data), suffix[1:], **options)
    colours = np.array(loaded.visual.vertex_colors[:, :3]) if loaded.visual.kind == "vertex" else None
    if suffix == ".stl" and (np.abs(loaded.vertices) < limits.MAX_MESH_COORDINATE).all():
        loaded.merge_vertices()
    return loaded.vertices, loaded.faces, colours


def _tidy_text(data: bytes) -> bytes:
    """One statement a line. Only names and comments can be other than ASCII, and we use neither."""
    lines = (b" ".join(line.split()) for line in data.decode("ascii", "ignore").encode().splitlines())
    return b"\n".join(filter(None, lines)) + b"\n"


def _prepare_ply(data: bytes, path: Path) -> tuple[bytes, int]:
    end = re.search(rb"\bend_header[ \t]*(\r\n|\n|\r)", data[:_MAX_HEADER_BYTES])
    if end is None:
        raise InputError(f"{path}: not a PLY file, or its header is cut short.")
    header = re.sub(rb"(?m)^(comment|obj_info)\b.*\n", b"", _tidy_text(data[: end.end()]))
    counts = {name: int(count) for name, count in re.findall(rb"(?m)^element (\S+) (\d{1,20})", header)}
    body, faces = data[end.end() :], counts.get(b"face", 0)
    if b"format ascii" in header and faces <= limits.MAX_MESH_FACES:
        lines = list(filter(bytes.strip, body.splitlines()))
        if len(lines) != sum(counts.values()):
            raise InputError(
                f"{path}: the header announces {sum(counts.values()):,} lines, but {len(lines):,} follow."
                " The mesh is corrupt or cut short."
            )
        if not _rows_fit_header(header, lines):
            raise InputError(f"{path}: the mesh is corrupt or cut short (a line does not fit the header).")
        body = b"\n".join(lines)
    return header + body, faces


def _rows_fit_header(header: bytes, lines: list[bytes]) -> bool:
    """Whether an ASCII PLY's lines hold what is declared. trimesh drops surplus values and fractions."""
    start = 0
    for count, properties in re.findall(rb"(?m)^element \S+ (\d{1,20}).*\n((?:property .*\n)*)", header):
        rows = lines[start : start + int(count)]
        start += len(rows)
        if b"property list" not in properties:
            if set(map(len, map(bytes.split, rows))) - {properties.count(b"\n")}:
                return False
        elif re.fullmatch(rb"property list \S+ \S+ vertex_ind\w+\n", properties):
            shapes = {(words[0], len(words) - 1) for words in map(bytes.split, rows)}
            other_than_integers = b"".join(rows).translate(None, b"+-0123456789").strip()
            if other_than_integers or any(stated != b"%d" % corners for stated, corners in shapes):
                return False
    return True


def _prepare_stl(data: bytes, path: Path) -> tuple[bytes, int]:
    start = _STL_HEADER_BYTES + _STL_COUNT_BYTES
    faces = int.from_bytes(data[_STL_HEADER_BYTES:start], "little")
    # As a count, four letters would announce more than any file may hold.
    if (end := start + _STL_FACE_BYTES * faces) <= len(data):
        return bytes(_STL_HEADER_BYTES) + data[_STL_HEADER_BYTES:end], faces
    return _tidy_text(data), data.lower().count(b"endfacet")


def _prepare_obj(data: bytes, path: Path) -> tuple[bytes, int]:
    """Keeps positions and faces alone, since textures and materials make trimesh split the mesh."""
    text = _tidy_text(re.sub(rb"#[^\r\n]*", b"", data)).replace(b"\\\n", b" ")
    lines = re.findall(rb"(?m)^[vf] .*", re.sub(rb"/\S*", b"", text))
    return b"\n".join(lines), sum(line.startswith(b"f") for line in lines)


_PREPARE = {".ply": _prepare_ply, ".stl": _prepare_stl, ".obj": _prepare_obj}
"""Each gives the bytes in the form that trimesh reads rightly, and the number of faces to expect."""


def encode_ply(mesh: Mesh) -> bytes:
    """Encodes ASCII PLY with single spaces and plain type names, since the T-LESS toolkit reads no other."""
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
