"""The models that all sequences of a dataset share, and models_info.json."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from pydantic import ConfigDict, Field, RootModel

from viewsphere import limits
from viewsphere.dataset.formats.layout import MODELS_INFO
from viewsphere.dataset.tables import Entry, read_table
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.documents import validate
from viewsphere.io.files import copy_file, read_bytes, write_file
from viewsphere.io.mesh_files import ply_files, read_mesh, texture_file, write_ply
from viewsphere.io.meshes.ply import TEXTURE_COMMENT, split_header, texture_images
from viewsphere.symmetry.detection import Symmetries, find_symmetries

Models = Mapping[str, Mapping[int, Mesh]]
"""A dataset's meshes by kind and object id, as {"cad": {obj_id: mesh}, "reconst": {...}}."""

# Each sensor of a recording brings the same meshes.
model_files, found_symmetries = lru_cache(64)(ply_files), lru_cache(64)(find_symmetries)


class ModelInfo(Symmetries):
    """An entry of models_info.json: the object's symmetries, and its diameter in millimetres."""

    model_config = ConfigDict(extra="ignore")
    diameter: float = Field(gt=0)

    def symmetries(self) -> Symmetries:
        """Returns the symmetries without the diameter."""
        return Symmetries.model_validate(self.model_dump(include=set(Symmetries.model_fields)))


def read_models_info(folder: Path) -> dict[int, Entry]:
    """Reads the folder's models_info.json by object id. The result is empty if there is no such file."""
    path = folder / MODELS_INFO
    table = read_table(path) if path.exists() else {}
    validate(RootModel[dict[int, ModelInfo]], table, path)
    return table


def describe_model(mesh: Mesh, symmetries: Symmetries | None = None) -> Entry:
    """Makes a model's entry for models_info.json. Symmetries are detected unless they are given."""
    low, high = mesh.bounds
    sizes = {"diameter": mesh.diameter}
    for name, values in (("min", low), ("size", high - low)):
        sizes |= {f"{name}_{axis}": value for axis, value in zip("xyz", values.tolist(), strict=True)}
    listed = (symmetries or found_symmetries(mesh)).model_dump(mode="json")
    return {key: round(value, 4) for key, value in sizes.items()} | {k: v for k, v in listed.items() if v}


def leading_models(models: Models) -> dict[int, Mesh]:
    """Picks the mesh to which each object's poses refer: its CAD model, or else its reconstruction."""
    return {**models.get("reconst", {}), **models.get("cad", {})}


def copy_model_file(source: Path, target: Path) -> list[Path]:
    """Copies a PLY model, with its texture's image named after the copy. Returns the source's images.

    A model whose texture is not as BOP's renderers need it, one image with coordinates for each vertex, is
    written anew.
    """
    header, body = split_header(read_bytes(source, limits.MAX_MESH_BYTES), source)
    if not (images := texture_images(header, source)):
        copy_file(source, target)
    elif len(images) == 1 and b"texture_u" in header and b"texcoord" not in header:
        image = copy_file(images[0], texture_file(target).with_suffix(images[0].suffix.lower()))
        write_file(target, TEXTURE_COMMENT.sub(b"comment TextureFile " + image.name.encode(), header) + body)
    else:
        write_ply(target, read_mesh(source))
    return images
