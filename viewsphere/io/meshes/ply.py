"""Reading PLY meshes, with a texture's coordinates on the vertices (BOP) or on the faces (MeshLab)."""

import io
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, welded
from viewsphere.io.images import ImageFile
from viewsphere.io.meshes.checks import check_face_count, check_triangles, tidy_text
from viewsphere.io.meshes.materials import Material, atlas, check_material_count, find_texture_image

TEXTURE_COMMENT = re.compile(rb"(?i)(?<=[\r\n])[ \t]*comment[ \t]+TextureFile:?[ \t]+([^\r\n]*[^\s])")
"""The header's line that names a texture's image."""
_MAX_HEADER_BYTES = 1 << 20
_ELEMENT = re.compile(rb"(?m)^element \S+ (\d{1,20}).*\n((?:property .*\n)*)")
_FACES_ALONE = re.compile(rb"property list \S+ \S+ vertex_ind\w+\n")
_VERTEX_UV_NAMES = ("texture_u", "texture_v"), ("s", "t"), ("u", "v")
_STRUCT_CODES = {
    name: code
    for code, names in {
        "b": b"char int8",
        "B": b"uchar uint8",
        "h": b"short int16",
        "H": b"ushort uint16",
        "i": b"int int32",
        "I": b"uint uint32",
        "f": b"float float32",
        "d": b"double float64",
    }.items()
    for name in names.split()
}


def split_header(data: bytes, path: Path) -> tuple[bytes, bytes]:
    """Returns a PLY file's header as it is written, and its body."""
    end = re.search(rb"\bend_header[ \t]*(\r\n|\n|\r)", data[:_MAX_HEADER_BYTES])
    if end is None:
        raise InputError(f"{path}: not a PLY file, or its header is cut short.")
    return data[: end.end()], data[end.end() :]


def read_ply(data: bytes, path: Path) -> Mesh:
    """Decodes the content of the file at `path`, with the images that its header names."""
    from trimesh.geometry import triangulate_quads  # slow to import, and many commands read no mesh

    written, body = split_header(data, path)
    header = re.sub(rb"(?m)^(comment|obj_info)\b.*\n", b"", tidy_text(written))
    face_count = re.search(rb"(?m)^element face (\d{1,20})", header)
    check_face_count(announced := int(face_count[1]) if face_count else 0, path)
    # trimesh would keep one coordinate for each vertex, so the faces' own are read under another name.
    header = header.replace(b" texcoord\n", b" corner_uv\n")
    loaded = _load_text(header, body, path) if b"format ascii" in header else _load_binary(header, body)
    vertices, faces, colours = loaded["vertices"], triangulate_quads(loaded["faces"]), loaded["vertex_colors"]
    check_triangles(vertices, faces, announced, path)
    if colours is not None:
        scale = 255 if re.search(rb"property (float|double)\w* red\n", header) else 1
        colours = np.rint(colours[:, :3] * scale).clip(0, 255).astype(np.uint8)
    if not (images := texture_images(written, path)):
        return Mesh(vertices, faces, colours)
    materials = [Material(ImageFile.read(image)) for image in images]
    texture = atlas(materials, *_texture_mapping(loaded["metadata"]["_ply_raw"], faces))
    return welded(Mesh(vertices, faces, colours, texture))


def texture_images(header: bytes, path: Path) -> list[Path]:
    """Finds the images that a header names. Without texture coordinates, the mesh has no use for any."""
    if not re.search(rb"property[^\r\n]*[ \t](texcoord|texture_u|s|u)\s", header):
        return []
    check_material_count(len(names := TEXTURE_COMMENT.findall(header)), path)
    return [find_texture_image(name, path, is_only=len(names) == 1) for name in names]


def _texture_mapping(elements: dict[str, Any], faces: Array) -> tuple[Array, Array]:
    """Returns the number of each triangle's image and its corners' texture coordinates."""
    from trimesh.geometry import triangulate_quads

    vertex, face = elements["vertex"], elements["face"]
    if "corner_uv" in face["properties"]:
        polygons = _column(face, next(name for name in face["properties"] if name.startswith("vertex_ind")))
        ends = np.cumsum([len(polygon) for polygon in polygons])
        corners = triangulate_quads(np.split(np.arange(ends[-1]), ends[:-1]))
        # A face without texture has an empty list.
        rows = (
            row if len(row) else np.full(2 * len(polygon), np.nan)
            for row, polygon in zip(_column(face, "corner_uv"), polygons, strict=True)
        )
        uv = np.concatenate(list(rows)).reshape(ends[-1], 2)[corners]
        numbers = _column(face, "texnumber") if "texnumber" in face["properties"] else np.zeros(len(ends))
        numbers = np.ravel(numbers).astype(int)[np.searchsorted(ends, corners[:, 0], side="right")]
        return numbers, uv
    for names in _VERTEX_UV_NAMES:
        if set(names) <= set(vertex["properties"]):
            uv = np.column_stack([_column(vertex, name) for name in names])[faces]
            return np.zeros(len(faces), int), uv
    raise ValueError("half of its texture coordinates are missing")


def _column(element: dict[str, Any], name: str) -> Array:
    """Returns a property's values. Of a binary file's lists, trimesh holds the lengths too."""
    values = element["data"][name]
    return values["f1"] if values.dtype.names else values


def _load(data: bytes) -> Any:
    """Calls trimesh's PLY reader, without the cost of building a `Trimesh`."""
    from trimesh.exchange.ply import load_ply

    return load_ply(io.BytesIO(data), skip_materials=True, fix_texture=False)


def _load_text(header: bytes, body: bytes, path: Path) -> Any:
    lines = list(filter(bytes.strip, body.splitlines()))
    if len(lines) != (announced := sum(int(count) for count, _ in _ELEMENT.findall(header))):
        raise InputError(
            f"{path}: the header announces {announced:,} lines, but {len(lines):,} follow."
            " The mesh is corrupt or cut short."
        )
    if binary := _tables_as_binary(header, lines):
        return _load(binary)
    if not _rows_fit_header(header, lines):
        raise ValueError("a line does not fit the header")
    return _load(_with_wide_types(header) + b"\n".join(lines))


def _tables_as_binary(header: bytes, lines: list[bytes]) -> bytes | None:
    """Converts an ASCII PLY whose elements are regular tables, and returns None for any other.

    trimesh parses text line by line, which takes several times as long.
    """
    start, tables = 0, []
    for count, properties in _ELEMENT.findall(header):
        rows = lines[start : start + int(count)]
        start += len(rows)
        is_faces = b"property list" in properties
        if not rows or (is_faces and not (_FACES_ALONE.fullmatch(properties) and _are_integers(rows))):
            return None
        try:
            table = np.loadtxt(rows, "<i8" if is_faces else "<f8", comments=None, ndmin=2)
        except (ValueError, OverflowError):
            return None
        if np.any(table.shape[1] != (table[:, 0] + 1 if is_faces else properties.count(b"\n"))):
            return None
        tables.append(table.tobytes())
    header = re.sub(rb"(?m)^property list \S+", b"property list int64", _with_wide_types(header))
    return header.replace(b"format ascii", b"format binary_little_endian") + b"".join(tables)


def _are_integers(rows: list[bytes]) -> bool:
    return not b"".join(rows).translate(None, b"+-0123456789").strip()


def _with_wide_types(header: bytes) -> bytes:
    """trimesh casts text to the declared types, which would round coordinates and wrap large indices."""
    header = re.sub(rb"(?m)^property (?!list )\S+ ", b"property double ", header)
    return re.sub(rb"(?m)^(property list \S+) \S+ vertex_ind", rb"\1 int64 vertex_ind", header)


def _rows_fit_header(header: bytes, lines: list[bytes]) -> bool:
    """Whether an ASCII PLY's lines hold what is declared. trimesh drops surplus values and fractions."""
    start = 0
    for count, properties in _ELEMENT.findall(header):
        rows = lines[start : start + int(count)]
        start += len(rows)
        if b"property list" not in properties:
            if set(map(len, map(bytes.split, rows))) - {properties.count(b"\n")}:
                return False
        elif _FACES_ALONE.fullmatch(properties):
            shapes = {(words[0], len(words) - 1) for words in map(bytes.split, rows)}
            if not _are_integers(rows) or any(stated != b"%d" % corners for stated, corners in shapes):
                return False
        elif not all(_row_fits(row.split(), properties.splitlines()) for row in rows):
            return False
    return True


def _row_fits(words: list[bytes], properties: list[bytes]) -> bool:
    """Whether a line holds one value for each property, and for each list as many as it states."""
    at = 0
    for line in properties:
        length = int(words[at]) if line.startswith(b"property list") else 0
        if b" vertex_ind" in line and not b"".join(words[at : at + 1 + length]).isdigit():
            return False
        at += 1 + length
    return at == len(words)


def _load_binary(header: bytes, body: bytes) -> Any:
    """trimesh takes all binary faces to have as many corners as the first. Mixed ones it reads as text."""
    try:
        loaded = _load(header + body)
        faces = loaded["metadata"]["_ply_raw"]["face"]["data"]
        if not any(np.ptp(faces[name]["f0"]) for name in faces.dtype.names if faces[name].dtype.names):
            return loaded
    except (ValueError, IndexError):
        pass
    as_text = re.sub(rb"format binary\S*", b"format ascii", _with_wide_types(header))
    return _load(as_text + _as_text(header, body))


def _as_text(header: bytes, body: bytes) -> bytes:
    """Spells out a binary body. Raises ValueError if it is not exactly as long as the header implies."""
    order, stream, lines = ">" if b"big_endian" in header else "<", io.BytesIO(body), []

    def take(kind: bytes, count: int = 1) -> tuple[Any, ...]:
        size = struct.calcsize(layout := f"{order}{count}{_STRUCT_CODES[kind]}")
        if size > len(body) - stream.tell():
            raise ValueError("the file ends too early")
        return struct.unpack(layout, stream.read(size))

    for count, properties in _ELEMENT.findall(header):
        kinds = [line.split()[1:-1] for line in properties.splitlines()]
        for _ in range(int(count) if kinds else 0):
            row: list[float] = []
            for kind in kinds:
                row += take(kind[1] if kind[0] == b"list" else kind[0])
                row += take(kind[2], int(row[-1])) if kind[0] == b"list" else ()
            lines.append(" ".join(map(repr, row)))
    if stream.read().strip():
        raise ValueError("more follows than the header announces")
    return "\n".join(lines).encode()
