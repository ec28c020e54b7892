"""The models that all sequences of a dataset share, and models_info.json."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, Field, RootModel

from viewsphere.dataset.bop.remesh import evenly_sampled
from viewsphere.dataset.layout import BOP, MODELS_INFO, Layout
from viewsphere.dataset.manifest import SharedFiles
from viewsphere.dataset.tables import Entry, json_lines, read_table
from viewsphere.documents import validate
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import encode_ply, read_mesh
from viewsphere.geometry.symmetry import Symmetries, find_symmetries
from viewsphere.progress import parallel_map

Models = Mapping[str, Mapping[int, Mesh]]
"""{"cad": {obj_id: mesh}, "reconst": {...}}"""

_SAME_VERTEX_MM = 1e-3
# Each sensor of a recording brings the same meshes.
_encoded, _symmetries = lru_cache(64)(encode_ply), lru_cache(64)(find_symmetries)


class ModelInfo(Symmetries):
    """An entry of models_info.json."""

    model_config = ConfigDict(extra="ignore")
    diameter: float = Field(gt=0)


def read_models_info(folder: Path) -> dict[int, Entry]:
    path = folder / MODELS_INFO
    table = read_table(path) if path.exists() else {}
    validate(RootModel[dict[int, ModelInfo]], table, path)
    return table


def describe_model(mesh: Mesh, symmetries: Symmetries | None = None) -> Entry:
    """The entry of models_info.json. Symmetries are found unless they are given."""
    low, high = mesh.bounds
    sizes = {"diameter": mesh.diameter}
    for name, values in (("min", low), ("size", high - low)):
        sizes |= {f"{name}_{axis}": value for axis, value in zip("xyz", values.tolist(), strict=True)}
    turns = (symmetries or _symmetries(mesh)).model_dump(mode="json")
    return {key: round(value, 4) for key, value in sizes.items()} | {k: v for k, v in turns.items() if v}


def leading_models(models: Models) -> dict[int, Mesh]:
    """What poses refer to: the CAD model, or without one the reconstruction."""
    return {**models.get("reconst", {}), **models.get("cad", {})}


def put_models(files: SharedFiles, layout: Layout, models: Models) -> set[int]:
    """Gives the objects whose leading model is new. A newer reconstruction replaces an older one.

    Another CAD model under a used id is refused: the poses of other sequences would silently go wrong.
    """
    changed = set()
    for obj_id, mesh in models.get("cad", {}).items():
        path = layout.model_file(files.root, "cad", obj_id)
        if files.is_ours(path):
            files.derived.discard(path)
            files.put(path, _encoded(mesh))
            changed.add(obj_id)
        elif path.read_bytes() != _encoded(mesh) and not _same_shape(read_mesh(path), mesh):
            raise InputError(
                f"{path} is another model than the object {obj_id} being added. Give the new object an id of"
                " its own; or, to replace the model, remove this file and build all its sequences again."
            )
    for obj_id, mesh in models.get("reconst", {}).items():
        files.put(path := layout.model_file(files.root, "reconst", obj_id), _encoded(mesh))
        if path in files.changes and files.is_ours(layout.model_file(files.root, "cad", obj_id)):
            changed.add(obj_id)
    return changed


def put_model_descriptions(
    files: SharedFiles,
    layout: Layout,
    meshes: Mapping[int, Mesh],
    changed: set[int],
    symmetries: Mapping[int, Symmetries],
) -> None:
    """Writes models_info.json and BOP's models_eval. What is there stays, unless its model has changed."""
    folder, eval_folder = (layout.models_folder(files.root, kind) for kind in ("cad", "eval"))
    before, eval_before = read_models_info(folder), read_models_info(eval_folder)
    infos, eval_infos = dict(before), dict(eval_before)
    to_sample: dict[Path, Mesh] = {}
    for obj_id, mesh in meshes.items():
        if obj_id in changed or obj_id in symmetries:
            infos[obj_id] = eval_infos[obj_id] = describe_model(mesh, symmetries.get(obj_id))
        elif obj_id not in infos:
            infos[obj_id] = eval_infos.get(obj_id) or describe_model(mesh)
        eval_infos.setdefault(obj_id, infos[obj_id])
        for kind in ("cad", "eval") if layout is BOP else ():
            path = layout.model_file(files.root, kind, obj_id)
            if files.is_ours(path) and (obj_id in changed or not files.exists(path)):
                if kind == "cad":
                    files.derive(path, _encoded(mesh))
                else:
                    to_sample[path] = mesh
    sampled = parallel_map(lambda mesh: encode_ply(evenly_sampled(mesh)), to_sample.values())
    for path, content in zip(to_sample, sampled, strict=True):
        files.derive(path, content)
    if infos != before:
        files.put(folder / MODELS_INFO, "".join(json_lines(infos)))
    if layout is BOP and eval_infos != eval_before:
        path = eval_folder / MODELS_INFO
        (files.derive if files.is_ours(path) else files.put)(path, "".join(json_lines(eval_infos)))


def _same_shape(a: Mesh, b: Mesh) -> bool:
    return a.faces.shape == b.faces.shape and np.allclose(
        a.vertices[a.faces], b.vertices[b.faces], 0, _SAME_VERTEX_MM
    )
