"""One frame for each object of a dataset, whichever models of it the sequences bring.

The dataset's CAD model sets the frame. Without one, the latest reconstruction does.
"""

import io
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.formats.layout import Layout
from viewsphere.dataset.models import Models, found_symmetries, leading_models, model_files
from viewsphere.dataset.tables import Entry, truth_entry
from viewsphere.dataset.views import Instance
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.dataset.writing.sources import shape_fingerprint
from viewsphere.dataset.writing.staging import WORK_FOLDER
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.texture import Texture
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.io.mesh_files import read_mesh
from viewsphere.registration.model_alignment import same_object, same_shape
from viewsphere.registration.same_model import same_model

_MOTIONS: dict[tuple[str, str, bool], Array | None] = {}
"""Registrations are cached, since each sensor of a recording brings the same meshes and asks twice."""


class LeadingModel(NamedTuple):
    """The mesh to which an object's poses refer."""

    mesh: Mesh
    is_cad: bool

    def motion_to(self, other: "LeadingModel") -> Array | None:
        """Registers the two models. Returns T_other_self, or None if no fit is good and unambiguous."""
        exact = self.is_cad and other.is_cad
        if (key := (shape_fingerprint(self.mesh), shape_fingerprint(other.mesh), exact)) not in _MOTIONS:
            T = same_model(self.mesh, other.mesh)
            if T is None and not exact:
                T = same_object(self.mesh, other.mesh, found_symmetries(other.mesh))
            _MOTIONS[key] = T
        return _MOTIONS[key]


def kept_copy(root: Path, fingerprint: str) -> Path:
    """The path of a model's copy, by which poses can be transferred after the user removes the original."""
    return root / WORK_FOLDER / f"model-{fingerprint}.npz"


def keep_model(files: SharedFiles, model: LeadingModel) -> None:
    if not (path := kept_copy(files.root, shape_fingerprint(model.mesh))).exists():
        arrays: dict[str, Any] = {"vertices": model.mesh.vertices, "faces": model.mesh.faces}
        if texture := model.mesh.texture:
            arrays |= {"image": texture.image, "uv": texture.uv}
        np.savez(copy := io.BytesIO(), is_cad=model.is_cad, **arrays)
        files.changes[path] = copy.getvalue()


def kept_model(root: Path, fingerprint: str) -> LeadingModel | None:
    """Reads the kept copy with this fingerprint. Returns None if it is gone or damaged."""
    damage = OSError, ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile
    with suppress(*damage), np.load(kept_copy(root, fingerprint)) as kept:
        texture = Texture(kept["image"], kept["uv"]) if "uv" in kept else None
        if shape_fingerprint(mesh := Mesh(kept["vertices"], kept["faces"], texture=texture)) == fingerprint:
            return LeadingModel(mesh, bool(kept["is_cad"]))
    return None


@dataclass
class SharedModels:
    """The models of one sequence as the dataset will have them. Each mapping is by object id."""

    leading: dict[int, LeadingModel] = field(default_factory=dict)
    motions: dict[int, Array] = field(default_factory=dict)
    """The transform T_dataset_own, where the sequence's model is in another frame than the dataset's."""
    replaced: dict[int, LeadingModel | None] = field(default_factory=dict)
    """For each object whose leading model is new: the one that gives way, if it is still there."""

    @property
    def meshes(self) -> dict[int, Mesh]:
        return {obj_id: model.mesh for obj_id, model in self.leading.items()}


def put_models(files: SharedFiles, layout: Layout, models: Models) -> SharedModels:
    """Adds a sequence's models. Raises InputError for one that is not the dataset's object of that id."""
    shared = SharedModels()
    for obj_id, mesh in leading_models(models).items():
        own = LeadingModel(mesh, obj_id in models.get("cad", {}))
        cad_file, scan_file = (layout.model_file(files.root, kind, obj_id) for kind in ("cad", "reconst"))
        scan = models.get("reconst", {}).get(obj_id)
        has_cad = not files.is_ours(cad_file)
        leading = shared.leading[obj_id] = LeadingModel(_read(cad_file, mesh), True) if has_cad else own
        if (T := own.motion_to(leading)) is None:
            raise _another_model(cad_file, obj_id, own, leading)
        if not np.array_equal(T, np.eye(4)):
            shared.motions[obj_id], scan = T, scan and scan.transformed(T)
        if own.is_cad and not has_cad:
            for path, content in model_files(cad_file, mesh).items():
                (files.put if path == cad_file else files.replace)(path, content)
                files.derived.discard(path)
                files.changes[path] = content  # no longer a stand-in, even if it is the same mesh
        if scan:
            _replace(files, scan_file, scan)
        described = files.descriptions.get(obj_id)
        was = described.made_from.get("model") if described else None
        if (cad_file if leading.is_cad else scan_file) in files.changes or was not in (
            None,
            shape_fingerprint(leading.mesh),
        ):
            earlier = LeadingModel(read_mesh(scan_file), False) if scan_file.exists() else None
            shared.replaced[obj_id] = None if has_cad else earlier
            if earlier and not scan:
                _move_reconstruction(files, scan_file, earlier, leading)
    return shared


def _read(path: Path, likely: Mesh) -> Mesh:
    written = model_files(path, likely).items()
    return (
        likely
        if all(file.is_file() and file.read_bytes() == data for file, data in written)
        else read_mesh(path)
    )


def _replace(files: SharedFiles, path: Path, mesh: Mesh) -> None:
    for file, content in model_files(path, mesh).items():
        files.replace(file, content)


def _move_reconstruction(files: SharedFiles, path: Path, scan: LeadingModel, cad: LeadingModel) -> None:
    if (T := scan.motion_to(cad)) is None:
        raise InputError(
            f"{path} does not fit onto the CAD model in exactly one way. Annotate the recording that it"
            " came from with the CAD model, run `reconstruct` and build that first; or give the new object"
            " an id of its own."
        )
    if not np.array_equal(T, np.eye(4)):
        _replace(files, path, scan.mesh.transformed(T))


def _another_model(path: Path, obj_id: int, own: LeadingModel, theirs: LeadingModel) -> InputError:
    if own.is_cad and same_shape(own.mesh, theirs.mesh) is not None:
        return InputError(
            f"{path} has the shape of the object {obj_id} being added, but another texture. Annotate the"
            f" recording with --models {path.parent}, or give the new object an id of its own; or, to replace"
            " the model, remove this file, annotate all its recordings again and build them in one command."
        )
    if own.is_cad:
        return InputError(
            f"{path} is another model than the object {obj_id} being added. Give the new object an id of its"
            " own; or, to replace the model, remove this file and build all its recordings in one command."
        )
    return InputError(
        f"The reconstruction of object {obj_id} does not fit onto {path} in exactly one way. Run `annotate`"
        f" on its recording with --models {path.parent}, or give the object an id of its own."
    )


def transfer_poses(
    entries: list[Entry], K: Array, motions: Mapping[int, Array], meshes: Mapping[int, Mesh]
) -> list[Entry]:
    """Expresses a view's ground truth for other models. `motions` holds T_new_old by object id."""

    def moved(entry: Entry) -> Entry:
        if (obj_id := entry["obj_id"]) not in motions:
            return entry
        T = rigid(entry["cam_R_m2c"], entry["cam_t_m2c"]) @ invert(motions[obj_id])
        return entry | truth_entry(Instance(obj_id, T), K, meshes[obj_id])

    return [moved(entry) for entry in entries]
