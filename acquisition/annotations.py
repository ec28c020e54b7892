"""The ground truth of a recording: its models and where they stand. It lies in RECORDING/annotations."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from filelock import FileLock
from pydantic import Field, StringConstraints, model_validator

from acquisition.recording import Recording
from viewsphere.arrays import Array
from viewsphere.documents import Schema, read_json, validate
from viewsphere.files import digest, write_file
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import encode_ply, read_mesh
from viewsphere.geometry.symmetry import StoredTransform, Symmetries

MAX_INSTANCES = 500
UNDO_STEPS = 50
MeshName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]+\.ply$")]
ObjectId = Annotated[int, Field(ge=0, le=999_999)]


class StoredModel(Schema):
    cad: MeshName | None = None
    reconst: MeshName | None = None
    source: str = ""
    """The name of the user's CAD file."""
    cad_origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Where that file's origin lies in the centred model."""
    symmetries: Symmetries | None = None
    """As the user states them; None leaves them to be found."""

    @model_validator(mode="after")
    def _check_mesh(self) -> Self:
        if self.cad is None and self.reconst is None:
            raise ValueError("a model needs a CAD or a reconstructed mesh")
        return self


class Placement(Schema):
    """One instance. An object recording has one for each half."""

    id: int = Field(ge=1)
    obj_id: ObjectId
    flipped: bool = False
    T_world_model: StoredTransform | None = None
    """None for an instance that was listed but not found."""
    source: Literal["found", "given", "edited"] = "found"
    accepted: bool = False
    error_mm: float | None = None
    """The 95% error bar of a fitted pose."""
    depth_residual_mm: float | None = None
    contour_residual_px: float | None = None
    seen_fraction: float | None = None
    """The share of the model's outer surface that the fused scene confirms."""
    flags: tuple[str, ...] = ()
    """Why the pose is in doubt; each is a word, a colon and a sentence."""

    @property
    def pose(self) -> Array | None:
        return None if self.T_world_model is None else np.reshape(self.T_world_model, (4, 4))

    @property
    def protected(self) -> bool:
        """The user's own work, which `annotate` leaves alone."""
        return self.accepted or self.source == "edited"

    @property
    def doubtful(self) -> bool:
        return bool(self.flags) and not self.accepted


class AnnotationFile(Schema):
    format_version: Literal[1] = 1
    models: dict[ObjectId, StoredModel] = {}
    instances: tuple[Placement, ...] = Field(default=(), max_length=2 * MAX_INSTANCES)
    history: tuple[tuple[Placement, ...], ...] = ()
    """Earlier states of `instances`, the latest last."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for state in (self.instances, *self.history):
            if len({instance.id for instance in state}) < len(state):
                raise ValueError("two instances have the same id")
            if unknown := {instance.obj_id for instance in state} - set(self.models):
                raise ValueError(f"object {min(unknown)} has no model")
        return self


@dataclass(frozen=True, eq=False)
class Annotations:
    folder: Path
    stored: AnnotationFile

    @property
    def placements(self) -> tuple[Placement, ...]:
        """Every instance with its evidence, the missing ones too."""
        return self.stored.instances

    def instances(self, flipped: bool = False) -> list[tuple[int, Array]]:
        """(obj_id, T_world_model) of each instance that has a pose in this half."""
        return [(p.obj_id, p.pose) for p in self.placements if p.flipped == flipped and p.pose is not None]

    @cached_property
    def models(self) -> dict[str, dict[int, Mesh]]:
        """The listed objects' meshes by kind, "cad" and "reconst". A kind without meshes is left out."""
        kinds: dict[str, dict[int, Mesh]] = {}
        for obj_id in sorted({placement.obj_id for placement in self.placements}):
            model = self.stored.models[obj_id]
            for kind, name in (("cad", model.cad), ("reconst", model.reconst)):
                if name:
                    kinds.setdefault(kind, {})[obj_id] = read_mesh(self.folder / name)
        return kinds

    @property
    def symmetries(self) -> dict[int, Symmetries]:
        """Those that the user stated."""
        return {
            i: model.symmetries for i, model in self.stored.models.items() if model.symmetries is not None
        }

    def mesh(self, obj_id: int) -> Mesh:
        """The CAD model, or without one the reconstruction."""
        model = self.stored.models[obj_id]
        return read_mesh(self.folder / str(model.cad or model.reconst))


def load_annotations(recording: Recording) -> Annotations | None:
    file = recording.path / "annotations" / "annotations.json"
    return (
        Annotations(file.parent, validate(AnnotationFile, read_json(file), file)) if file.exists() else None
    )


class Draft:
    """Annotations being changed. See `revising`."""

    def __init__(self, before: AnnotationFile) -> None:
        self.models = dict(before.models)
        self.instances = list(before.instances)
        self.history = list(before.history)
        self.new_files: dict[str, bytes] = {}

    def keep_mesh(self, obj_id: int, kind: str, mesh: Mesh) -> str:
        """Named by content, so that the earlier annotations stay whole until the new ones replace them."""
        content = encode_ply(mesh)
        name = f"obj_{obj_id:02d}-{kind}-{digest(content)[:12]}.ply"
        self.new_files[name] = content
        return name

    def next_id(self) -> int:
        return max((instance.id for instance in self.instances), default=0) + 1


@contextmanager
def revising(recording: Recording) -> Iterator[Draft]:
    """One change, made to the latest state under a lock, and stored whole as one step of undo."""
    folder = recording.path / "annotations"
    with FileLock(recording.path / ".annotations.lock"):
        current = load_annotations(recording)
        before = current.stored if current else AnnotationFile()
        draft = Draft(before)
        yield draft
        instances = tuple(sorted(draft.instances, key=lambda instance: instance.id))
        undone = len(draft.history) < len(before.history)
        if current and instances != before.instances and not undone:
            draft.history.append(before.instances)
        after = {"models": draft.models, "instances": instances, "history": draft.history[-UNDO_STEPS:]}
        document = validate(AnnotationFile, after, folder).model_dump_json(indent=1, exclude_none=True)
        for name, content in draft.new_files.items():
            write_file(folder / name, content, durable=True)
        write_file(folder / "annotations.json", document, durable=True)
        for name in _mesh_names(before.models) - _mesh_names(draft.models):
            (folder / name).unlink(missing_ok=True)


def _mesh_names(models: dict[int, StoredModel]) -> set[str]:
    return {name for model in models.values() for name in (model.cad, model.reconst) if name}
