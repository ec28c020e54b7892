"""What annotation says of one instance: its pose, the evidence, and the doubts."""

from dataclasses import dataclass

from viewsphere.arrays import Array

UNCONFIRMED = "unconfirmed"
Placed = tuple[int, Array]
"""obj_id and T_world_model."""


@dataclass(frozen=True, eq=False)
class Fit:
    T_world_model: Array
    error_mm: float
    """95% bound on how far the surface is from its true place on average, up to symmetry."""
    depth_residual_mm: float | None
    contour_residual_px: float | None
    """Both are robust standard deviations; that of contours is the sharpest sensor's."""
    contours_found: float
    """The share of the visible contours that have an edge in the image at their place."""


@dataclass(frozen=True, eq=False)
class Finding:
    obj_id: int
    fit: Fit | None
    """None for a missing instance."""
    seen: float | None = None
    flags: tuple[str, ...] = ()

    @property
    def confirmed(self) -> bool:
        return self.fit is not None and not any(flag.startswith(UNCONFIRMED) for flag in self.flags)
