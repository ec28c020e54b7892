"""Turning a textured model roughly into place, so that its colours can be held against the images."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import angle_between
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.viewpoints import SURFACE_POINTS

_STEPS_PER_TURN = 120
"""A step of 3° moves a print by about the spacing of the points that are scored."""


def turned_by_texture(
    model: Model, T_world_model: Array, known: Explanation, most_degrees: float = 180
) -> Array:
    """Returns the best scoring of the poses that a textured model's body cannot tell from this one."""
    if model.mesh.texture is None:
        return T_world_model
    turns = model.coarse_symmetries.transforms(_STEPS_PER_TURN)
    poses = T_world_model @ turns[[angle_between(T, np.eye(4)) <= most_degrees for T in turns]]
    return poses[known.score(model, poses, SURFACE_POINTS).argmax()]
