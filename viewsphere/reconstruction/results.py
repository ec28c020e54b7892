"""What `reconstruct` gives back."""

from dataclasses import dataclass

from viewsphere.geometry.mesh import Mesh


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A reconstructed scene or object."""

    mesh: Mesh
    """The coloured surface in millimetres: a scene in the world frame, an object in its model's."""
    obj_id: int | None = None
    """The object's id, where it is known."""
    halves: int = 1
    """In how many positions the object was seen: 2 if it was turned over, and otherwise 1."""
    distance_to_cad_mm: float | None = None
    """The mean distance to the CAD model of the vertices that depth shows, where there is such a model."""
    flags: tuple[str, ...] = ()
    """The reasons why a person should look the model over."""
    seen_fraction: float | None = None
    """The share of an object's surface that depth shows, or without depth that the pictures confirm, leaving
    aside what it stood on.
    """
