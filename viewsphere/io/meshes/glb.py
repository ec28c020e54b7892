"""Reading binary glTF 2.0: the triangles of its scene, with their base colour textures.

trimesh decodes the geometry. It would pass over samplers, texture transforms and images that it cannot read,
so the materials are taken from the file's JSON.
"""

import base64
import io
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, join, welded
from viewsphere.geometry.transforms import apply
from viewsphere.io.images import ImageFile
from viewsphere.io.meshes.checks import check_face_count, check_triangles
from viewsphere.io.meshes.materials import Material, atlas, check_material_count, find_texture_image

MAX_NODES = 2000
_HEADER = struct.Struct("<4sIII4s")
"""The magic word, the version, the file's length, and the length and the type of the JSON chunk."""
_CHUNK_HEADER_BYTES = 8
_TRIANGLES, _STRIP = 4, 5
"""These are modes of a primitive. Lower ones are points and lines."""
_BORDERS = {33071: cv2.BORDER_REPLICATE, 33648: cv2.BORDER_REFLECT}
"""A sampler's CLAMP_TO_EDGE and MIRRORED_REPEAT."""
_HARMLESS_EXTENSIONS = ("KHR_texture_transform", "KHR_materials_", "KHR_lights_", "EXT_texture_webp")
_GAMMA = 2.2
"""glTF states colours other than an image's in linear light."""
Json = dict[str, Any]


def read_glb(data: bytes, path: Path) -> Mesh:
    """Decodes the content of the file at `path`. Nodes are placed by their transforms."""
    import trimesh  # slow to import, and many commands read no mesh

    magic, version, length, json_length, _ = _HEADER.unpack_from(data)
    if (magic, version) != (b"glTF", 2) or length > len(data):
        raise ValueError("not a whole file of glTF 2.0")
    document, chunks = (
        json.loads(data[_HEADER.size :][:json_length]),
        data[_HEADER.size + json_length : length],
    )
    _check_geometry(document, path)
    # trimesh copies each view and each accessor, however many of them cover the same bytes.
    for kind, size in (("bufferViews", "byteLength"), ("accessors", "count")):
        if (
            sum(abs(each[size]) for each in document[kind] if kind != "accessors" or "bufferView" in each)
            > length
        ):
            raise ValueError("it announces more data than it holds")
    text = json.dumps(_geometry_alone(document)).encode()
    header = _HEADER.pack(magic, version, _HEADER.size + len(text) + len(chunks), len(text), b"JSON")
    scene: Any = trimesh.load_scene(io.BytesIO(header + text + chunks), "glb", process=False)
    meshes, numbers, uv = [], [], []
    for T, name in map(scene.graph.get, scene.graph.nodes_geometry):
        part = scene.geometry[name]
        number, vertices = int(part.visual.material.name), apply(T, part.vertices)
        check_triangles(vertices, part.faces, 1, path)
        faces = part.faces[:, ::-1] if np.linalg.det(T) < 0 else part.faces
        meshes.append(Mesh(vertices, faces, _vertex_colours(part.vertex_attributes.get("_COLOUR"))))
        numbers += [number] * len(faces)
        own = part.vertex_attributes.get("_UV", np.full((len(vertices), 2), np.nan))
        uv.append(_transformed_uv(_fractions(own), _texture_info(document, number))[faces])
    whole, face_numbers, corners = join(meshes), np.array(numbers), np.vstack(uv)
    if not np.isfinite(corners).any():
        return welded(whole)
    used, face_numbers = np.unique(face_numbers, return_inverse=True)
    check_material_count(len(used), path)
    images: dict[int, ImageFile] = {}
    materials = [_material(document, number, chunks[_CHUNK_HEADER_BYTES:], images, path) for number in used]
    return welded(Mesh(whole.vertices, whole.faces, texture=atlas(materials, face_numbers, corners)))


def _surfaces(mesh: Json) -> list[Json]:
    return [primitive for primitive in mesh["primitives"] if primitive.get("mode", _TRIANGLES) >= _TRIANGLES]


def _check_geometry(document: Json, path: Path) -> None:
    """Refuses what trimesh would read wrongly, and what is too large, before any of it is decoded."""
    remedy = "Export it as plain triangles, without compression."
    for extension in document.get("extensionsRequired", ()):
        if not extension.startswith(_HARMLESS_EXTENSIONS):
            raise InputError(f"{path}: the mesh needs the extension {extension[:80]!r}. {remedy}")
    if any("uri" in buffer for buffer in document.get("buffers", ())):
        raise InputError(f"{path}: the mesh's data lies outside the file. Export it as one GLB file.")
    if len(nodes := document.get("nodes", ())) > MAX_NODES:
        raise InputError(
            f"{path}: {len(nodes):,} nodes; the limit is {MAX_NODES:,}. Join them into one mesh."
        )
    roots = document["scenes"][document.get("scene", 0)].get("nodes", ())
    placed = [*roots, *(child for node in nodes for child in node.get("children", ()))]
    if len(set(placed)) < len(placed) or min(placed, default=0) < 0:
        raise ValueError("its nodes do not form a tree")
    faces = vertices = 0
    for primitive in (
        p for node in nodes if "mesh" in node for p in _surfaces(document["meshes"][node["mesh"]])
    ):
        position = primitive["attributes"]["POSITION"]
        points, corners = (document["accessors"][i] for i in (position, primitive.get("indices", position)))
        mode = primitive.get("mode", _TRIANGLES)
        if mode > _STRIP or any("sparse" in each or "bufferView" not in each for each in (points, corners)):
            raise InputError(f"{path}: the mesh has triangle fans or sparse data. {remedy}")
        faces += corners["count"] // (3 if mode == _TRIANGLES else 1)
        vertices += points["count"]
        check_face_count(max(faces, vertices // 3, 1), path)
    check_face_count(faces, path)


def _geometry_alone(document: Json) -> Json:
    """Returns a document whose materials are only numbers, and whose attributes trimesh leaves as stored."""
    count = len(document.get("materials", ()))

    def reduced(primitive: Json) -> Json:
        number = primitive.get("material", count)
        info, own = _texture_info(document, number), primitive["attributes"]
        layer = _transform(info).get("texCoord", info.get("texCoord", 0)) if info else None
        names = {"POSITION": "POSITION", "_UV": f"TEXCOORD_{layer}", "_COLOUR": "COLOR_0"}
        kept = {key: primitive[key] for key in ("indices", "mode") if key in primitive}
        return kept | {"material": number, "attributes": {k: own[v] for k, v in names.items() if v in own}}

    return {
        key: document[key] for key in ("scene", "scenes", "buffers", "bufferViews") if key in document
    } | {
        "nodes": [
            {k: v for k, v in node.items() if k not in ("name", "camera")} for node in document["nodes"]
        ],
        "accessors": [
            each if "bufferView" in each else each | {"count": 0} for each in document["accessors"]
        ],
        "meshes": [{"primitives": list(map(reduced, _surfaces(mesh)))} for mesh in document["meshes"]],
        "materials": [{"name": str(number)} for number in range(count + 1)],
    }


def _base_colour(document: Json, number: int) -> tuple[Json, list[float]]:
    """Returns a material's reference to its texture, which may be empty, and its linear RGB factor."""
    material: Json = [*document.get("materials", ()), {}][number]
    if older := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        return older.get("diffuseTexture", {}), older.get("diffuseFactor", [1, 1, 1])[:3]
    usual = material.get("pbrMetallicRoughness", {})
    return usual.get("baseColorTexture", {}), usual.get("baseColorFactor", [1, 1, 1])[:3]


def _texture_info(document: Json, number: int) -> Json:
    return _base_colour(document, number)[0]


def _transform(info: Json) -> Json:
    return info.get("extensions", {}).get("KHR_texture_transform", {})


def _fractions(values: Array) -> Array:
    """glTF stores fractions as floats, or as integers whose largest value stands for 1."""
    return values / np.iinfo(values.dtype).max if values.dtype.kind in "iu" else values.astype(float)


def _transformed_uv(uv: Array, info: Json) -> Array:
    """Applies the texture's transform, and counts v from the image's bottom, which glTF does from its top."""
    transform = _transform(info)
    cosine, sine = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
    turned = (uv * transform.get("scale", 1)) @ [[cosine, -sine], [sine, cosine]]
    return (turned + transform.get("offset", 0)) * [1, -1] + [0, 1]


def _vertex_colours(values: Array | None) -> Array | None:
    """Eight bits are too few for linear light, and programs that write so few mean them as displayed."""
    if values is None or values.dtype == np.uint8:
        return None if values is None else np.array(values[:, :3])
    return np.rint(255 * _fractions(values[:, :3]).clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)


def _material(
    document: Json, number: int, buffer: bytes, images: dict[int, ImageFile], path: Path
) -> Material:
    """Reads a material. `images` holds those that were read already, by their number in the file."""
    info, factor = _base_colour(document, number)
    shown = np.clip(factor, 0, 1) ** (1 / _GAMMA)
    if not info:
        return Material(colour=tuple(255 * shown))
    texture = document["textures"][info["index"]]
    source = texture.get("extensions", {}).get("EXT_texture_webp", texture)["source"]
    if source not in images:
        images[source] = _image(document, document["images"][source], buffer, path)
    sampler = document["samplers"][texture["sampler"]] if "sampler" in texture else {}
    border = _BORDERS.get(sampler.get("wrapS", 0), cv2.BORDER_WRAP)
    # Exporters put a default grey here, so only the factor's hue is applied.
    tint = shown / shown.max() if shown.any() else shown
    return Material(images[source], tuple(255 * shown), tuple(tint), border)


def _image(document: Json, entry: Json, buffer: bytes, path: Path) -> ImageFile:
    if "bufferView" in entry:
        view = document["bufferViews"][entry["bufferView"]]
        start = view.get("byteOffset", 0)
        return ImageFile(path / "texture", buffer[start : start + view["byteLength"]])
    if entry["uri"].startswith("data:"):
        return ImageFile(path / "texture", base64.b64decode(entry["uri"].partition(",")[2]))
    return ImageFile.read(find_texture_image(unquote_to_bytes(entry["uri"]), path, is_only=False))
