"""The result of annotating one instance: its pose, the error bar, and any reasons not to trust it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from viewsphere.arrays import Array

MISSING, UNCONFIRMED, AMBIGUOUS, UNCERTAIN = "missing", "unconfirmed", "ambiguous", "uncertain"
"""A flag starts with one of these words, and goes on with its cause and its remedy."""
Placed = tuple[int, Array]
"""An instance is given as its obj_id and its 4×4 T_world_model, in millimetres."""


def confirms(flags: Iterable[str]) -> bool:
    """Tells whether a pose with these flags may enter the ground truth. A wide error bar alone may."""
    return all(flag.startswith(UNCERTAIN) for flag in flags)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted pose, with its error bar and the residuals that it leaves."""

    T_world_model: Array
    """The 4×4 transform from the model's frame to the world, in millimetres."""
    error_mm: float
    """A 95% bound on the mean distance of the model's surface from its true place, up to symmetry."""
    depth_residual_mm: float | None
    """The robust standard deviation of the best sensor's depth residuals, or None without depth."""
    contour_residual_px: float | None
    """The same for the sharpest sensor's contour residuals, or None if no edge was matched."""


@dataclass(frozen=True, eq=False)
class Displacement:
    """A run of views in which an instance is not at its main pose, as after a bump."""

    first: int
    """The number of the first view of the run."""
    last: int
    """The number of the last view, which is part of the run."""
    fit: Fit | None
    """The pose in these views, or None if they confirm no pose and the instance is left out of them."""


@dataclass(frozen=True, eq=False)
class Finding:
    """What the views show of one listed instance. Use its pose only if it is `confirmed`."""

    obj_id: int
    """The id of the instance's model."""
    fit: Fit | None
    """The main pose, which holds in all views outside the `displacements`. It is None if nothing fits."""
    seen: float | None = None
    """The share of the model that is not hidden, from 0 to 1, on average over the views."""
    flags: tuple[str, ...] = ()
    """Warnings for the user, each starting with "missing", "unconfirmed", "ambiguous" or "uncertain"."""
    displacements: tuple[Displacement, ...] = ()
    """The runs of views in which the instance has another pose, or none."""

    @property
    def confirmed(self) -> bool:
        """True if there is a pose and no flag bars it. An "uncertain" flag does not bar it."""
        return self.fit is not None and confirms(self.flags)

    @property
    def is_ambiguous(self) -> bool:
        """True if another pose, place or object explains the images about as well."""
        return any(flag.startswith(AMBIGUOUS) for flag in self.flags)

    def turned(self, symmetry: Array) -> "Finding":
        """Returns this finding with each of its poses turned by a symmetry of the model.

        Args:
            symmetry: A 4×4 transform in the model's frame, in millimetres.
        """

        def turned(fit: Fit | None) -> Fit | None:
            return fit and replace(fit, T_world_model=fit.T_world_model @ symmetry)

        displacements = tuple(replace(each, fit=turned(each.fit)) for each in self.displacements)
        return replace(self, fit=turned(self.fit), displacements=displacements)

    def fit_in(self, number: int) -> Fit | None:
        """Returns the pose in one view, or None if the instance is left out of that view.

        Args:
            number: The view's number.
        """
        own = (each.fit for each in self.displacements if each.first <= number <= each.last)
        return next(own, self.fit)
