"""Reading Wavefront OBJ meshes, with the diffuse textures of their MTL files."""

import codecs
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, join, welded
from viewsphere.io.files import list_files, read_bytes
from viewsphere.io.images import IMAGE_SUFFIXES, ImageFile
from viewsphere.io.meshes.checks import check_face_count, check_triangles, tidy_text
from viewsphere.io.meshes.materials import (
    PLAIN_GREY,
    Material,
    atlas,
    check_material_count,
    find_beside,
    find_texture_image,
)

_MAP_OPTION = re.compile(
    rb"-(?P<name>[ost](?= )|mm|bm|blend[uv]|boost|cc|clamp|imfchan|texres|type)"
    rb" (?P<values>(?:[-+]?[.\d]+ ){1,3}|\S+ )"
)
"""An option before the name of a texture's file, as in `map_Kd -s 2 2 1 wood.png`."""
_MOST_LIBRARIES = 16
"""At most so many MTL files are looked for."""


class _DiffuseMap(NamedTuple):
    """A `map_Kd` statement."""

    file_name: bytes
    scale: Array
    offset: Array
    border: int


def read_obj(data: bytes, path: Path) -> Mesh:
    """Decodes the content of the file at `path`.

    Materials count only if one has an image. Plain ones alone are a CAD program's choice, not the part's.
    """
    lines = _statements(data)
    check_face_count(announced := sum(line.startswith(b"f ") for line in lines), path)
    lines = _with_absolute_indices(lines)
    described = _read_libraries(lines, path)
    if not described:
        _check_no_texture_is_lost(lines, path)
    groups = _faces_by_material(lines) if described else {}
    maps = {
        name: _diffuse_map(described[name][b"map_kd"])
        for name, is_mapped in groups
        if is_mapped and b"map_kd" in described.get(name, ())
    }
    if not maps:
        text = re.sub(rb"/\S*", b"", b"\n".join(line for line in lines if line.startswith((b"v ", b"f "))))
        return _untextured(text, announced, path)
    check_material_count(len(groups), path)
    names = {each.file_name for each in maps.values()}
    images = {name: ImageFile.read(find_texture_image(name, path, len(names) == 1)) for name in sorted(names)}
    materials, meshes, uv = [], [], []
    for ((name, _), faces), part in zip(groups.items(), _load_groups(lines, groups), strict=True):
        check_triangles(part["vertices"], part["faces"], len(faces), path)
        meshes.append(Mesh(part["vertices"], part["faces"]))
        colour, diffuse = _diffuse_colour(described.get(name, {})), maps.get(name)
        if diffuse and b"/" in faces[0]:
            materials.append(Material(images[diffuse.file_name], colour, border=diffuse.border))
            uv.append(part["visual"].uv[part["faces"]] * diffuse.scale + diffuse.offset)
        else:
            materials.append(Material(colour=colour))
            uv.append(np.full((len(part["faces"]), 3, 2), np.nan))
    numbers, whole = np.repeat(np.arange(len(uv)), [len(each) for each in uv]), join(meshes)
    return welded(Mesh(whole.vertices, whole.faces, texture=atlas(materials, numbers, np.vstack(uv))))


def _statements(data: bytes) -> list[bytes]:
    """One statement a line, without comments. Names keep their bytes, since they must match a file's."""
    lines = re.sub(rb"\\[ \t]*(\r\n|\n|\r)", b" ", data).splitlines()
    return [
        b" ".join(words)
        for line in lines
        if (words := (line.partition(b"#")[0] if line.lstrip()[:1] in b"vfK" else line).split())
    ]


def _with_absolute_indices(lines: list[bytes]) -> list[bytes]:
    """A negative index counts back from its own line, whereas trimesh counts from the end of the file."""
    counts, result = {b"v ": 0, b"vt": 0}, []

    def absolute(corner: bytes) -> bytes:
        pairs = zip(corner.split(b"/"), counts.values(), strict=False)
        return b"/".join(b"%d" % (int(i) % (n + 1)) if i.startswith(b"-") else i for i, n in pairs)

    for line in lines:
        if line[:2] in counts:
            counts[line[:2]] += 1
        is_relative = line.startswith(b"f ") and b"-" in line
        result.append(b" ".join(map(absolute, line.split())) if is_relative else line)
    return result


def _read_libraries(lines: list[bytes], path: Path) -> dict[bytes, dict[bytes, bytes]]:
    """Returns each material's statements by keyword. Exporters name MTL files that users leave behind."""
    materials: dict[bytes, dict[bytes, bytes]] = {}
    stated = [line.removeprefix(b"mtllib ") for line in lines if line.startswith(b"mtllib ")]
    # A statement may list several files, or name one with spaces.
    names = list(dict.fromkeys(name for text in stated for name in (text, *text.split())))
    files = (find_beside(name, path, may_be_renamed=True) for name in names[:_MOST_LIBRARIES])
    for file in dict.fromkeys(file for file in files if file and file.suffix.lower() == ".mtl"):
        current: dict[bytes, bytes] = {}
        for line in _statements(read_bytes(file, limits.MAX_TEXT_BYTES).removeprefix(codecs.BOM_UTF8)):
            keyword, _, rest = line.partition(b" ")
            current = materials.setdefault(rest, {}) if keyword == b"newmtl" else current
            current[keyword.lower()] = rest
    # Some exporters write a single material, and no `usemtl`.
    return materials | {b"": next(iter(materials.values()))} if len(materials) == 1 else materials


def _check_no_texture_is_lost(lines: list[bytes], path: Path) -> None:
    """Refuses a mesh without its MTL file if all else says that it has a texture."""
    keywords = {line.partition(b" ")[0] for line in lines}
    if {b"mtllib", b"usemtl", b"vt"} <= keywords and (images := list_files(path.parent, IMAGE_SUFFIXES)):
        raise InputError(
            f"{path}: its MTL file is missing or empty, so a texture such as {images[0].name} would be lost."
            " Copy that file beside it, or remove the line `mtllib` if the model has no texture."
        )


def _faces_by_material(lines: list[bytes]) -> dict[tuple[bytes, bool], list[bytes]]:
    """Groups the faces, without their normals, by material and by whether they have texture coordinates."""
    groups: dict[tuple[bytes, bool], list[bytes]] = {}
    name = b""
    for line in lines:
        if line.startswith(b"usemtl"):
            name = line.removeprefix(b"usemtl").strip()
        elif line.startswith(b"f "):
            face = re.sub(rb"(/\d+)/\S*|//\S*|/(?!\S)", rb"\1", line)
            groups.setdefault((name, b"/" in face), []).append(face)
    return groups


def _load_groups(lines: list[bytes], groups: dict[tuple[bytes, bool], list[bytes]]) -> list[Any]:
    """Returns trimesh's vertices, triangles and texture coordinates of each group of faces."""
    from trimesh.exchange.obj import load_obj  # slow to import, and many commands read no mesh
    from trimesh.geometry import triangulate_quads

    text = [line for line in lines if line.startswith((b"v ", b"vt "))]
    for number, faces in enumerate(groups.values()):
        text += [b"o %d" % number, *faces]
    loaded = load_obj(io.BytesIO(tidy_text(b"\n".join(text))), skip_materials=True, split_objects=True)
    parts = (loaded["geometry"][str(number)] for number in range(len(groups)))
    return [part | {"faces": triangulate_quads(part["faces"])} for part in parts]


def _untextured(text: bytes, announced: int, path: Path) -> Mesh:
    import trimesh

    loaded: Any = trimesh.load_mesh(io.BytesIO(tidy_text(text)), "obj", process=False, skip_materials=True)
    check_triangles(loaded.vertices, loaded.faces, announced, path)
    colours = np.array(loaded.visual.vertex_colors[:, :3]) if loaded.visual.kind == "vertex" else None
    return Mesh(loaded.vertices, loaded.faces, colours)


def _diffuse_colour(statements: dict[bytes, bytes]) -> tuple[float, ...]:
    if b"kd" not in statements:
        return PLAIN_GREY
    return tuple(np.resize([255 * float(word) for word in statements[b"kd"].split()], 3))


def _diffuse_map(text: bytes) -> _DiffuseMap:
    options = {}
    while option := _MAP_OPTION.match(text):
        options[option["name"]], text = option["values"].split(), text[option.end() :]
    scale, offset = (
        np.array([*map(float, options.get(name, ())), default, default][:2])
        for name, default in ((b"s", 1), (b"o", 0))
    )
    border = cv2.BORDER_REPLICATE if options.get(b"clamp") == [b"on"] else cv2.BORDER_WRAP
    return _DiffuseMap(text, scale, offset, border)
