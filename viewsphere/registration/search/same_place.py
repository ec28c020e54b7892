"""Whether two posed models claim the same matter, so that only one of them can be right."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, invert
from viewsphere.registration.search.model import Model

_CENTRE_GAP = 0.2
"""Poses compete if their centres are within this many of the smaller diameter."""
_SHARED = 0.25
"""They also compete if each shares this much of its convex hull, or of its surface, with the other."""
_POINTS, _NEIGHBOURS = 150, 8
"""This many points of one surface are each compared with so many of the nearest points of the other."""
_ALONG, _ACROSS, _LEAST_COSINE = 0.04, 0.01, 0.9
"""Surface points coincide within these many diameters along and across the surface, if their normals agree.
The first spans the gaps between samples. The second keeps two stacked sheets of metal apart."""


def is_same_place(model: Model, T_world_model: Array, other: Model, T_world_other: Array) -> bool:
    """Tells whether two poses compete.

    The surface matters for bent sheet metal. Turned over about one leg, it has that leg in the same place,
    but its hull on the other side.
    """
    gap = np.linalg.norm(apply(T_world_model, model.centre) - apply(T_world_other, other.centre))
    if gap < _CENTRE_GAP * min(model.diameter, other.diameter):
        return True
    if gap > model.diameter + other.diameter:
        return False
    T = invert(T_world_other) @ T_world_model
    # A hull's bounding planes overstate it, and a plate's surface can lie wholly on a larger one.
    return any(
        share(model, other, T) > _SHARED and share(other, model, invert(T)) > _SHARED
        for share in (_share_of_hull, _share_of_surface)
    )


def _share_of_hull(model: Model, other: Model, T_other_model: Array) -> float:
    return float(model.solid.overlap(T_other_model[None], [(other.solid.walls, other.solid.volume)])[0])


def _share_of_surface(model: Model, other: Model, T_other_model: Array) -> float:
    own, surface = model.surface[:_POINTS].transformed(T_other_model), other.sparse_surface
    distances, nearest = surface.tree.query(
        own.points, _NEIGHBOURS, distance_upper_bound=_ALONG * other.diameter
    )
    nearest = np.minimum(nearest, len(surface) - 1)
    across = np.einsum("nkc,nc->nk", surface.points[nearest] - own.points[:, None], own.normals)
    cosines = np.einsum("nkc,nc->nk", surface.normals[nearest], own.normals)
    coincides = np.isfinite(distances) & (np.abs(across) < _ACROSS * other.diameter)
    return float((coincides & (cosines > _LEAST_COSINE)).any(1).mean())
