"""What `reconstruct` gives back."""

from dataclasses import dataclass

from viewsphere.geometry.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Reconstruction:
    mesh: Mesh
    """A scene in the world frame, an object in its model's."""
    obj_id: int | None = None
    halves: int = 1
    distance_to_cad_mm: float | None = None
    """The mean over the vertices that depth shows."""
    flags: tuple[str, ...] = ()
    seen_fraction: float | None = None
    """The share of an object's surface that depth shows, leaving aside what it stood on."""
