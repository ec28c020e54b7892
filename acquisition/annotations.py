"""The ground truth of a recording: its models and where they stand. It lies in RECORDING/annotations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from filelock import FileLock
from pydantic import Field, StringConstraints, model_validator

from acquisition.recording import Recording
from viewsphere.annotation.findings import UNCONFIRMED, Finding
from viewsphere.arrays import Array
from viewsphere.documents import Schema, read_json, validate
from viewsphere.errors import InputError
from viewsphere.files import digest, write_file
from viewsphere.geometry.cad import CadModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import encode_ply, read_mesh
from viewsphere.geometry.symmetry import StoredTransform, Symmetries, stored
from viewsphere.geometry.transforms import invert, rigid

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

    id: int = Field(default=1, ge=1)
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

    @classmethod
    def of(cls, finding: Finding, flipped: bool, **others: object) -> Self:
        fit, evidence = finding.fit, {}
        if fit:
            figures = {
                "error_mm": fit.error_mm,
                "depth_residual_mm": fit.depth_residual_mm,
                "contour_residual_px": fit.contour_residual_px,
                "seen_fraction": finding.seen,
            }
            evidence = {name: round(value, 4) for name, value in figures.items() if value is not None}
        pose = stored(fit.T_world_model) if fit else None
        fields = {"obj_id": finding.obj_id, "flipped": flipped, "T_world_model": pose, "flags": finding.flags}
        return cls.model_validate(fields | evidence | others)

    def at(self, T_world_model: Array) -> Self:
        return self.model_copy(update={"T_world_model": stored(T_world_model)})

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

    @property
    def in_ground_truth(self) -> bool:
        """A found pose that the scene does not bear out is only a suggestion, until the user accepts it."""
        unconfirmed = any(flag.startswith(UNCONFIRMED) for flag in self.flags)
        return self.T_world_model is not None and (self.accepted or self.source != "found" or not unconfirmed)


def _ground_truth(placements: Sequence[Placement], flipped: bool) -> list[tuple[int, Array]]:
    chosen = (p for p in placements if p.flipped == flipped and p.in_ground_truth)
    return [(p.obj_id, p.pose) for p in chosen if p.pose is not None]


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
        """(obj_id, T_world_model) of the ground truth in this half."""
        return _ground_truth(self.placements, flipped)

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


def annotations_of(recording: Recording) -> Annotations:
    if (annotations := load_annotations(recording)) is None:
        raise InputError(f"{recording.path} has no models or poses yet. Run `viewsphere annotate` first.")
    return annotations


class Draft:
    """Annotations being changed. See `revising`."""

    def __init__(self, folder: Path, before: AnnotationFile) -> None:
        self.folder = folder
        self.models = dict(before.models)
        self.instances = list(before.instances)
        self.history = [*before.history, before.instances] if before.instances or before.history else []
        """The state before this change is the last."""
        self.new_meshes: dict[str, tuple[Mesh, bytes]] = {}

    def add(self, placement: Placement) -> Placement:
        taken = {instance.id for instance in self.instances}
        self.instances.append(placement.model_copy(update={"id": min(set(range(1, len(taken) + 2)) - taken)}))
        return self.instances[-1]

    def settled(self, flipped: bool) -> list[tuple[int, Array]]:
        return _ground_truth(self.instances, flipped)

    def undo(self) -> None:
        if len(self.history) < 2:
            raise InputError("There is nothing to undo.")
        self.history.pop()
        self.instances = list(self.history[-1])

    def mesh(self, obj_id: int) -> Mesh:
        return self._read(str(self.models[obj_id].cad or self.models[obj_id].reconst))

    def use_cad(self, obj_id: int, model: CadModel) -> None:
        """Stored poses go on placing the CAD file's own frame, should a new version have another centre."""
        old, origin = self.models.get(obj_id), model.T_model_cad[:3, 3]
        if old and old.cad:
            self.reframe(obj_id, rigid(None, origin - old.cad_origin))
        elif old:
            if any(instance.obj_id == obj_id and instance.protected for instance in self.instances):
                raise InputError(
                    f"Object {obj_id} has edited or accepted poses of its reconstruction, which CAD would"
                    " replace. Release them first: `viewsphere edit accept RECORDING all --release`."
                )
            self.history = []
        self.models[obj_id] = StoredModel(
            cad=self._keep(obj_id, "cad", model.mesh),
            reconst=self.models[obj_id].reconst if old else None,
            source=model.source.name,
            cad_origin=origin.tolist(),
            symmetries=model.symmetries,
        )

    def use_reconstruction(self, obj_id: int, mesh: Mesh) -> None:
        fields = dict(self.models.get(obj_id, {})) | {"reconst": self._keep(obj_id, "reconst", mesh)}
        self.models[obj_id] = StoredModel(**fields)

    def carry_reconstructions(self, before: Sequence[Placement]) -> None:
        """A reconstruction stays where it was in the world when its object gets another pose."""
        for obj_id, model in list(self.models.items()):
            old, new = (
                [
                    p.pose
                    for p in sorted(state, key=lambda p: p.flipped)
                    if p.obj_id == obj_id and p.in_ground_truth
                ]
                for state in (before, self.instances)
            )
            if model.reconst and old and new and old[0] is not None and new[0] is not None:
                self._move_reconstruction(obj_id, invert(new[0]) @ old[0])

    def reframe(self, obj_id: int, T_new_old: Array) -> None:
        """Gives a model another frame, and leaves it where it is in the world, in the history too."""

        def moved(state: Sequence[Placement]) -> tuple[Placement, ...]:
            return tuple(
                p.at(p.pose @ invert(T_new_old)) if p.obj_id == obj_id and p.pose is not None else p
                for p in state
            )

        self.instances, self.history = list(moved(self.instances)), [moved(state) for state in self.history]
        self._move_reconstruction(obj_id, T_new_old)

    def _move_reconstruction(self, obj_id: int, T: Array) -> None:
        name = self.models[obj_id].reconst if obj_id in self.models else None
        if name and not np.allclose(T, np.eye(4), atol=1e-6):
            self.use_reconstruction(obj_id, self._read(name).transformed(T))

    def _read(self, name: str) -> Mesh:
        return self.new_meshes[name][0] if name in self.new_meshes else read_mesh(self.folder / name)

    def _keep(self, obj_id: int, kind: str, mesh: Mesh) -> str:
        """Named by content, so that the earlier annotations stay whole until the new ones replace them."""
        content = encode_ply(mesh)
        name = f"obj_{obj_id:02d}-{kind}-{digest(content)[:12]}.ply"
        self.new_meshes[name] = mesh, content
        return name


@contextmanager
def revising(recording: Recording) -> Iterator[Draft]:
    """One change, made to the latest state under a lock, and stored whole as one step of undo."""
    folder = recording.path / "annotations"
    with FileLock(recording.path / ".annotations.lock"):
        current = load_annotations(recording)
        before = current.stored if current else AnnotationFile()
        draft = Draft(folder, before)
        yield draft
        instances = tuple(sorted(draft.instances, key=lambda instance: instance.id))
        history = draft.history[:-1] if draft.history[-1:] == [instances] else draft.history
        after = {"models": draft.models, "instances": instances, "history": history[-UNDO_STEPS:]}
        document = validate(AnnotationFile, after, folder).model_dump_json(indent=1, exclude_none=True)
        for name in _mesh_names(draft.models) & set(draft.new_meshes):
            write_file(folder / name, draft.new_meshes[name][1], durable=True)
        write_file(folder / "annotations.json", document, durable=True)
        # Earlier meshes, and whatever an interrupted change left behind.
        for file in [*folder.glob("obj_*-*-*.ply"), *folder.glob(".*.partial.*")]:
            if file.name not in _mesh_names(draft.models):
                file.unlink()


def _mesh_names(models: dict[int, StoredModel]) -> set[str]:
    return {name for model in models.values() for name in (model.cad, model.reconst) if name}
