"""The ground truth of a recording: its models and where they stand. It lies in RECORDING/annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, StringConstraints, model_validator

from acquisition.anchors import Anchors, world_change
from acquisition.recording import Recording
from viewsphere.annotation.findings import UNCONFIRMED, Displacement, Finding, confirms
from viewsphere.arrays import Array
from viewsphere.documents import Schema, read_json, validate
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import read_mesh
from viewsphere.geometry.symmetry import StoredTransform, Symmetries, stored

MAX_INSTANCES = 500
_LARGEST_FIELD_CHANGE_MM = 0.3
_OUTDATED = f"{UNCONFIRMED}: the field's scale or shape has changed since this pose was fitted"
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


class StoredDisplacement(Schema):
    """Views `first` to `last`, in which an instance has a pose of its own, or none."""

    first: int = Field(ge=0)
    last: int = Field(ge=0)
    T_world_model: StoredTransform | None = None
    error_mm: float | None = None

    @classmethod
    def of(cls, found: Displacement) -> Self:
        if found.fit is None:
            return cls(first=found.first, last=found.last)
        pose, error_mm = stored(found.fit.T_world_model), round(found.fit.error_mm, 4)
        return cls(first=found.first, last=found.last, T_world_model=pose, error_mm=error_mm)

    @property
    def pose(self) -> Array | None:
        return None if self.T_world_model is None else np.reshape(self.T_world_model, (4, 4))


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
    """The share of the model that is not hidden, on average over the views."""
    flags: tuple[str, ...] = ()
    """Why the pose is in doubt; each is a word, a colon and a sentence."""
    displacements: tuple[StoredDisplacement, ...] = ()
    """The stretches of views in which the instance stood elsewhere."""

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
        displacements = {"displacements": tuple(map(StoredDisplacement.of, finding.displacements))}
        return cls.model_validate(fields | displacements | evidence | others)

    def at(self, T_world_model: Array) -> Self:
        return self.model_copy(update={"T_world_model": stored(T_world_model)})

    @property
    def pose(self) -> Array | None:
        return None if self.T_world_model is None else np.reshape(self.T_world_model, (4, 4))

    def transformed(self, T_new_world: Array, T_model_new: Array) -> Self:
        """Every pose of this instance, after a change of the world's frame and of the model's."""

        def moved(part: "Placement | StoredDisplacement") -> dict[str, object]:
            return (
                {} if part.pose is None else {"T_world_model": stored(T_new_world @ part.pose @ T_model_new)}
            )

        displacements = tuple(each.model_copy(update=moved(each)) for each in self.displacements)
        return self.model_copy(update=moved(self) | {"displacements": displacements})

    def in_view(self, number: int | None) -> "Placement | StoredDisplacement":
        """What holds the pose and the error bar for this view. None asks for the main pose."""
        if number is None:
            return self
        return next((each for each in self.displacements if each.first <= number <= each.last), self)

    @property
    def protected(self) -> bool:
        """The user's own work, which `annotate` leaves alone."""
        return self.accepted or self.source == "edited"

    @property
    def doubtful(self) -> bool:
        return bool(self.flags) and not self.accepted

    @property
    def in_ground_truth(self) -> bool:
        """A fitted pose that the images do not confirm is only a suggestion, until the user accepts it."""
        return self.T_world_model is not None and (self.accepted or confirms(self.flags))


def ground_truth(
    placements: Sequence[Placement], flipped: bool, view: int | None = None
) -> list[tuple[int, Array]]:
    chosen = (p for p in placements if p.flipped == flipped and p.in_ground_truth)
    return [(p.obj_id, pose) for p in chosen if (pose := p.in_view(view).pose) is not None]


class AnnotationFile(Schema):
    format_version: Literal[1] = 1
    models: dict[ObjectId, StoredModel] = {}
    instances: tuple[Placement, ...] = Field(default=(), max_length=2 * MAX_INSTANCES)
    history: tuple[tuple[Placement, ...], ...] = ()
    """Earlier states of `instances`, the latest last."""
    markers: Anchors = {}
    """Where markers lay in the world in which poses were fitted."""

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

    def instances(self, flipped: bool = False, view: int | None = None) -> list[tuple[int, Array]]:
        """(obj_id, T_world_model) of the ground truth in this half: the main poses, or those in one view."""
        return ground_truth(self.placements, flipped, view)

    def error_bars(self, flipped: bool, view: int) -> list[float | None]:
        """The 95% error bar in the world of each of `instances`, in mm. None for a pose that has none."""
        held = (p.in_view(view) for p in self.placements if p.flipped == flipped and p.in_ground_truth)
        return [each.error_mm for each in held if each.pose is not None]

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
    """In the world frame of the recording's present calibration."""
    file = recording.path / "annotations" / "annotations.json"
    if not file.exists():
        return None
    document = validate(AnnotationFile, read_json(file), file)
    if document.markers and (change := world_change(recording, document.markers)):
        states = [_in_new_world(state, *change) for state in (document.instances, *document.history)]
        document = document.model_copy(update={"instances": states[0], "history": tuple(states[1:])})
    return Annotations(file.parent, document)


def _in_new_world(state: Sequence[Placement], T_new_old: Array, left_over: float) -> tuple[Placement, ...]:
    def moved(p: Placement) -> Placement:
        if p.pose is None:
            return p
        if left_over > _LARGEST_FIELD_CHANGE_MM and _OUTDATED not in p.flags:
            p = p.model_copy(update={"flags": (*p.flags, _OUTDATED), "accepted": False})
        return p.transformed(T_new_old, np.eye(4))

    return tuple(map(moved, state))


def annotations_of(recording: Recording) -> Annotations:
    if (annotations := load_annotations(recording)) is None:
        raise InputError(f"{recording.path} has no models or poses yet. Run `viewsphere annotate` first.")
    return annotations
