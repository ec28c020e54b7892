"""What annotation says of one instance: its pose, the evidence, and the doubts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from viewsphere.arrays import Array

MISSING, UNCONFIRMED, AMBIGUOUS, UNCERTAIN = "missing", "unconfirmed", "ambiguous", "uncertain"
"""The words with which flags start."""
Placed = tuple[int, Array]
"""obj_id and T_world_model."""


def confirms(flags: Iterable[str]) -> bool:
    """Whether a pose with these flags may enter the ground truth. A wide error bar alone does not bar it."""
    return all(flag.startswith(UNCERTAIN) for flag in flags)


@dataclass(frozen=True, eq=False)
class Fit:
    T_world_model: Array
    error_mm: float
    """95% bound on how far the surface is from its true place on average, up to symmetry."""
    depth_residual_mm: float | None
    contour_residual_px: float | None
    """Both are robust standard deviations; that of contours is the sharpest sensor's."""


@dataclass(frozen=True, eq=False)
class Displacement:
    """A stretch of views in which an instance is not at its main pose, as after a bump."""

    first: int
    last: int
    """View numbers, both included."""
    fit: Fit | None
    """The pose in these views. None if they confirm no pose, so the instance is left out of them."""


@dataclass(frozen=True, eq=False)
class Finding:
    obj_id: int
    fit: Fit | None
    """None for a missing instance."""
    seen: float | None = None
    """The share of the model that is not hidden, on average over the views."""
    flags: tuple[str, ...] = ()
    displacements: tuple[Displacement, ...] = ()

    @property
    def confirmed(self) -> bool:
        return self.fit is not None and confirms(self.flags)

    @property
    def is_ambiguous(self) -> bool:
        return any(flag.startswith(AMBIGUOUS) for flag in self.flags)

    def turned(self, symmetry: Array) -> "Finding":
        """With each of its poses turned by a symmetry of the model."""

        def turned(fit: Fit | None) -> Fit | None:
            return fit and replace(fit, T_world_model=fit.T_world_model @ symmetry)

        displacements = tuple(replace(each, fit=turned(each.fit)) for each in self.displacements)
        return replace(self, fit=turned(self.fit), displacements=displacements)

    def fit_in(self, number: int) -> Fit | None:
        """The pose in the view of this number, or None if the instance is left out of it."""
        own = (each.fit for each in self.displacements if each.first <= number <= each.last)
        return next(own, self.fit)
