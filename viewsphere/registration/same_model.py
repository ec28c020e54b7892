"""Whether two meshes are one model: the same shape, with the same texture in the same place."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, fit_rigid
from viewsphere.registration.model_alignment import same_shape

_SAME_CORNER_MM, _SAME_UV = 0.01, 1e-5
"""Corners and texture coordinates that are this near are the same, rounded differently in two files."""


def same_model(source: Mesh, target: Mesh) -> Array | None:
    """Returns T_target_source if a pose of the one is a pose of the other, and None otherwise.

    Without textures, the shape may be meshed in any way. A texture can fix a pose that the shape leaves open,
    so textured models need the same image on the same triangles.
    """
    old, new = source.texture, target.texture
    if old is None or new is None:
        return same_shape(source, target) if old is new else None
    if old.uv.shape != new.uv.shape or not np.array_equal(old.image, new.image):
        return None
    before, after = (mesh.vertices[mesh.faces].reshape(-1, 3) for mesh in (source, target))
    motions = np.eye(4), fit_rigid(before, after)
    fitting = (T for T in motions if np.abs(apply(T, before) - after).max() < _SAME_CORNER_MM)
    return next(fitting, None) if np.abs(old.uv - new.uv).max() < _SAME_UV else None
