"""The ground truth of a recording: its models and where they stand. It lies in RECORDING/annotations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StringConstraints, model_validator

from viewsphere.acquisition.ground_truth.anchors import Anchors, field_fingerprint, world_change
from viewsphere.acquisition.ground_truth.placements import FIELD_CHANGED, ObjectId, Placement, ground_truth
from viewsphere.acquisition.ground_truth.placements import StoredDisplacement as StoredDisplacement
from viewsphere.acquisition.recording.store import Recording
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert, mean_shift
from viewsphere.io.documents import Schema, read_json, validate
from viewsphere.io.files import digest
from viewsphere.io.mesh_files import read_mesh
from viewsphere.symmetry.detection import Symmetries

MAX_INSTANCES = 500
_LARGEST_FIELD_CHANGE_MM = 0.3
"""Poses go stale if the markers move by more than this, beyond a rigid motion."""
_LARGEST_FLIP_CHANGE_MM = 0.5
"""Half a voxel. Halves that move less against each other would fuse into the same mesh."""
MeshName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]+\.ply$")]


class StoredModel(Schema):
    """An object's meshes, as names of files beside the annotations."""

    cad: MeshName | None = None
    reconst: MeshName | None = None
    source: str = ""
    """The name of the user's CAD file."""
    cad_origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Where that file's origin lies in the centred model."""
    symmetries: Symmetries | None = None
    """The symmetries that the user states. None leaves them to be found."""
    fused_at: tuple[Placement, ...] = Field(default=(), max_length=2 * MAX_INSTANCES)
    """What the reconstruction was made from: its pose in each half when the views were fused."""

    @model_validator(mode="after")
    def _check_mesh(self) -> Self:
        if self.cad is None and self.reconst is None:
            raise ValueError("a model needs a CAD or a reconstructed mesh")
        return self


class UndoStep(Schema):
    """The state before a change: all instances, and the models that the change replaced."""

    instances: tuple[Placement, ...] = ()
    models: dict[ObjectId, StoredModel] = {}
    author: str = ""
    """The name of the `Author` who made the change."""

    @property
    def revision(self) -> str:
        """A fingerprint that tells this step from the steps round it."""
        return digest(self.author, [p.revision for p in self.instances], sorted(self.models))


class AnnotationFile(Schema):
    """The contents of `annotations.json`."""

    format_version: Literal[1, 2, 3] = 3
    """A file of an earlier version is read into the present form."""
    models: dict[ObjectId, StoredModel] = {}
    instances: tuple[Placement, ...] = Field(default=(), max_length=2 * MAX_INSTANCES)
    history: tuple[UndoStep, ...] = ()
    """The steps of undo, the latest last."""
    undone: tuple[UndoStep, ...] = ()
    """The states that undo has left and that redo can restore, the next one last."""
    markers: Anchors = {}
    """Where markers lie in the world frame of the stored poses."""
    fields: dict[str, Anchors] = {}
    """The markers that poses name as their source, by fingerprint."""

    @model_validator(mode="before")
    @classmethod
    def _history_as_steps(cls, data: Any) -> Any:
        """Version 1 kept only the instances of each earlier state."""
        if isinstance(data, dict) and isinstance(history := data.get("history"), list):
            return data | {"history": [{"instances": s} if isinstance(s, list) else s for s in history]}
        return data

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for state in (self.instances, *(step.instances for step in self.history + self.undone)):
            if len({instance.id for instance in state}) < len(state):
                raise ValueError("two instances have the same id")
            if unknown := {instance.obj_id for instance in state} - set(self.models):
                raise ValueError(f"object {min(unknown)} has no model")
        return self

    def with_each_pose(self, change: Callable[[Placement], Placement]) -> Self:
        """Changes every placement: the present ones, those of reconstructions, and those of the history."""

        def changed(state: Self | UndoStep) -> dict[str, object]:
            models = {
                obj_id: model.model_copy(update={"fused_at": tuple(map(change, model.fused_at))})
                for obj_id, model in state.models.items()
            }
            return {"instances": tuple(map(change, state.instances)), "models": models}

        history, undone = (
            tuple(step.model_copy(update=changed(step)) for step in steps)
            for steps in (self.history, self.undone)
        )
        return self.model_copy(update=changed(self) | {"history": history, "undone": undone})

    def anchored(self, markers: Anchors) -> Self:
        """Takes these markers as the world's, and as the source of each pose that names none yet."""
        present, named = field_fingerprint(markers), set()

        def sourced(placement: Placement) -> Placement:
            named.add(field := placement.made_from.get("field", present))
            return placement.model_copy(update={"made_from": {"field": field}})

        document = self.with_each_pose(sourced)
        fields = {key: each for key, each in (self.fields | {present: markers}).items() if key in named}
        return document.model_copy(update={"markers": markers, "fields": fields})

    def migrated(self) -> Self:
        """Version 1 named no sources, so its poses and reconstructions are taken as current.

        Version 2 lacks only what has a default.
        """
        if self.format_version != 1:
            return self.model_copy(update={"format_version": 3})
        models = dict(self.models)
        for obj_id, model in self.models.items():
            if model.reconst:
                placed = tuple(p for p in self.instances if p.obj_id == obj_id and p.pose is not None)
                models[obj_id] = model.model_copy(update={"fused_at": placed})
        document = self.model_copy(update={"format_version": 3, "models": models})
        return document.anchored(self.markers) if self.markers else document


@dataclass(frozen=True, eq=False)
class Annotations:
    """A recording's models and instances, in its present world frame and in millimetres."""

    folder: Path
    stored: AnnotationFile
    symmetry_notes: Mapping[int, str] = field(default_factory=dict)
    """From `annotate_recording`: the symmetries that it took each object to have, in words."""

    @property
    def placements(self) -> tuple[Placement, ...]:
        """Every instance with its evidence, the missing ones too."""
        return self.stored.instances

    @property
    def fingerprint(self) -> str:
        """Changes whenever the ground truth that a build takes from these annotations does."""
        counted = [p for p in self.placements if p.in_ground_truth]
        poses = {"obj_id", "flipped", "T_world_model", "error_mm", "displacements"}
        models = [self.stored.models[obj_id] for obj_id in sorted({p.obj_id for p in self.placements})]
        return digest(
            [placement.model_dump_json(include=poses) for placement in counted],
            [model.model_dump_json(include={"cad", "reconst", "symmetries"}) for model in models],
        )

    def instances(self, flipped: bool = False, view: int | None = None) -> list[tuple[int, Array]]:
        """(obj_id, T_world_model) of the ground truth in this half: the main poses, or those in one view."""
        return ground_truth(self.placements, flipped, view)

    def error_bars(self, flipped: bool, view: int) -> list[float | None]:
        """The 95% error bar in the world of each of `instances`, in mm. None for a pose that has none."""
        held = (p.in_view(view) for p in self.placements if p.flipped == flipped and p.in_ground_truth)
        return [each.error_mm for each in held if each.pose is not None]

    @cached_property
    def models(self) -> dict[str, dict[int, Mesh]]:
        """The listed objects' meshes by kind, "cad" and "reconst". A kind without meshes is left out.

        Beside a CAD model, a reconstruction stays where it was fused, and a stale one is left out.
        """
        kinds: dict[str, dict[int, Mesh]] = {}
        for obj_id in sorted({placement.obj_id for placement in self.placements}):
            model = self.stored.models[obj_id]
            if model.cad:
                kinds.setdefault("cad", {})[obj_id] = read_mesh(self.folder / model.cad)
            if model.reconst and not (model.cad and obj_id in self.stale_reconstructions):
                mesh, moves = self._reconstructions[obj_id], self._moves_since_fusion(obj_id)
                moved = model.cad and not np.allclose(moves[0], np.eye(4), atol=1e-6)
                kinds.setdefault("reconst", {})[obj_id] = mesh.transformed(moves[0]) if moved else mesh
        return kinds

    @cached_property
    def stale_reconstructions(self) -> dict[int, str]:
        """For each object whose reconstruction no longer fits what it was made from, a sentence on why."""
        causes = {}
        for obj_id, mesh in self._reconstructions.items():
            model, moves = self.stored.models[obj_id], self._moves_since_fusion(obj_id)
            if any(FIELD_CHANGED in placement.flags for placement in model.fused_at):
                causes[obj_id] = "the field's scale or shape has changed since"
            elif model.cad and not moves:
                causes[obj_id] = "no confirmed pose relates it to the CAD model"
            elif any(mean_shift(T, moves[0], mesh.vertices) > _LARGEST_FLIP_CHANGE_MM for T in moves):
                causes[obj_id] = "its halves have been moved against each other since"
        return {
            obj_id: f"The reconstruction of object {obj_id} is out of date: {cause}."
            f" Run `viewsphere reconstruct` on {self.folder.parent} again."
            for obj_id, cause in causes.items()
        }

    def check_current(self) -> None:
        """Raises InputError if poses refer to a stale reconstruction, having no CAD model to refer to."""
        for obj_id, cause in self.stale_reconstructions.items():
            if not self.stored.models[obj_id].cad:
                raise InputError(cause)

    @cached_property
    def _reconstructions(self) -> dict[int, Mesh]:
        names = {p.obj_id: self.stored.models[p.obj_id].reconst for p in self.placements}
        return {obj_id: read_mesh(self.folder / name) for obj_id, name in names.items() if name}

    def _moves_since_fusion(self, obj_id: int) -> list[Array]:
        """T_model_reconstruction as each half's present pose has it, the upright half first."""
        fused = {p.flipped: p.pose for p in self.stored.models[obj_id].fused_at}
        return [
            invert(now) @ then
            for flipped, then in sorted(fused.items())
            for same, now in self.instances(flipped)
            if same == obj_id and then is not None
        ]

    @property
    def symmetries(self) -> dict[int, Symmetries]:
        """The symmetries that the user stated, by object id."""
        return {
            i: model.symmetries for i, model in self.stored.models.items() if model.symmetries is not None
        }

    def mesh(self, obj_id: int) -> Mesh:
        """The CAD model, or without one the reconstruction."""
        model = self.stored.models[obj_id]
        return read_mesh(self.folder / str(model.cad or model.reconst))


def load_annotations(recording: Recording) -> Annotations | None:
    """Reads the annotations into the world frame of the present calibration. None if there are none."""
    file = recording.path / "annotations" / "annotations.json"
    if not file.exists():
        return None
    document = validate(AnnotationFile, read_json(file), file).migrated()
    return Annotations(file.parent, _in_present_world(document, recording) if document.markers else document)


def _in_present_world(document: AnnotationFile, recording: Recording) -> AnnotationFile:
    """Poses follow the markers. Each is also judged by its own source, so that small changes add up."""
    if (change := world_change(recording, document.markers)) is None:
        return document
    since = {key: world_change(recording, markers) for key, markers in document.fields.items()}
    outdated = {key for key, each in since.items() if each and each[1] > _LARGEST_FIELD_CHANGE_MM}

    def moved(placement: Placement) -> Placement:
        is_stale = change[1] > _LARGEST_FIELD_CHANGE_MM or placement.made_from.get("field") in outdated
        return (placement.outdated(FIELD_CHANGED) if is_stale else placement).transformed(
            change[0], np.eye(4)
        )

    return document.with_each_pose(moved)


def annotations_of(recording: Recording) -> Annotations:
    """Does as `load_annotations`, but raises InputError if there are none."""
    if (annotations := load_annotations(recording)) is None:
        raise InputError(f"{recording.path} has no models or poses yet. Run `viewsphere annotate` first.")
    return annotations
