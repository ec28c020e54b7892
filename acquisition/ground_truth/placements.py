"""One instance in a recording's annotations: its pose, the evidence, and what the pose was made from."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from viewsphere.annotation.findings import UNCONFIRMED, Displacement, Finding, confirms
from viewsphere.arrays import Array
from viewsphere.io.documents import Schema
from viewsphere.io.files import digest
from viewsphere.provenance import Sources
from viewsphere.symmetry.detection import StoredTransform, stored

ObjectId = Annotated[int, Field(ge=0, le=999_999)]
FIELD_CHANGED = f"{UNCONFIRMED}: the field's scale or shape has changed since this pose was fitted"
MODEL_CHANGED = f"{UNCONFIRMED}: the model's shape has changed since this pose was fitted"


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
    """One instance of an object, with its pose and evidence. An object recording has one for each half."""

    id: int = Field(default=1, ge=1)
    obj_id: ObjectId
    flipped: bool = False
    T_world_model: StoredTransform | None = None
    """The pose in millimetres, or None for an instance that was listed but not found."""
    source: Literal["found", "given", "edited"] = "found"
    accepted: bool = False
    error_mm: float | None = None
    """The 95% error bar of a fitted pose, in millimetres."""
    depth_residual_mm: float | None = None
    contour_residual_px: float | None = None
    seen_fraction: float | None = None
    """The share of the model that is not hidden, on average over the views."""
    flags: tuple[str, ...] = ()
    """Why the pose is in doubt; each is a word, a colon and a sentence."""
    displacements: tuple[StoredDisplacement, ...] = ()
    """The stretches of views in which the instance stood elsewhere."""
    made_from: Sources = {}
    """Under "field", the markers against which the pose was fitted or accepted. Set when it is stored."""

    @classmethod
    def of(cls, finding: Finding, flipped: bool, **others: object) -> Self:
        """Makes a placement of what the search found. `others` set further fields."""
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
        """Returns the instance with another main pose."""
        return self.model_copy(update={"T_world_model": stored(T_world_model)})

    @property
    def pose(self) -> Array | None:
        """T_world_model as a 4×4 matrix, or None."""
        return None if self.T_world_model is None else np.reshape(self.T_world_model, (4, 4))

    def transformed(self, T_new_world: Array, T_model_new: Array) -> Self:
        """Every pose of this instance, after a change of the world's frame and of the model's."""

        def moved(part: "Placement | StoredDisplacement") -> dict[str, object]:
            return (
                {} if part.pose is None else {"T_world_model": stored(T_new_world @ part.pose @ T_model_new)}
            )

        displacements = tuple(each.model_copy(update=moved(each)) for each in self.displacements)
        return self.model_copy(update=moved(self) | {"displacements": displacements})

    def outdated(self, flag: str) -> Self:
        """Returns the instance flagged, and so out of the ground truth until it is fitted or accepted."""
        flags = tuple(dict.fromkeys((*self.flags, flag)))
        return self if self.pose is None else self.model_copy(update={"flags": flags, "accepted": False})

    def in_view(self, number: int | None) -> "Placement | StoredDisplacement":
        """What holds the pose and the error bar for this view. None asks for the main pose."""
        if number is None:
            return self
        return next((each for each in self.displacements if each.first <= number <= each.last), self)

    @property
    def revision(self) -> str:
        """A fingerprint that changes whenever the instance does: its object, its poses, or its flags."""
        return digest(self.model_dump_json(exclude={"made_from"}))

    @property
    def protected(self) -> bool:
        """Whether this is the user's own work, which `annotate` leaves alone."""
        return self.accepted or self.source == "edited"

    @property
    def doubtful(self) -> bool:
        """Whether it has flags, and the user has not accepted it."""
        return bool(self.flags) and not self.accepted

    @property
    def in_ground_truth(self) -> bool:
        """Whether it has a pose that the images confirm or the user has accepted."""
        return self.T_world_model is not None and (self.accepted or confirms(self.flags))


def ground_truth(
    placements: Sequence[Placement], flipped: bool, view: int | None = None
) -> list[tuple[int, Array]]:
    """Each (obj_id, T_world_model) that counts in this half: the main poses, or those in one view."""
    chosen = (p for p in placements if p.flipped == flipped and p.in_ground_truth)
    return [(p.obj_id, pose) for p in chosen if (pose := p.in_view(view).pose) is not None]
