"""Coordinates for a small change of a model's pose, in which every direction is measured in millimetres."""

from functools import lru_cache

import numpy as np

from viewsphere.annotation.fitting.pose_refinement import point_jacobians
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import from_vector, invert, rigid, to_vector, turn
from viewsphere.registration.search.model import Model

_SURFACE_POINTS = 200
"""The travel of the surface is measured at this many points."""
_NEARLY_ROUND = 0.2
"""A model is nearly round if less than this share of a turn's travel is along its normals, and so shows."""
_TRIAL_DEGREES = (-45, -30, -20, -15, -10, -5, 5, 10, 15, 20, 30, 45)
"""A nearly round model is tried at these turns about its axis."""
_ROUNDNESS_POINTS = 2000
"""Roundness is measured at this many points, so that small features count."""


class OffsetBasis:
    """A whitened basis for the twists of one model. A vector in it is called an offset.

    An offset has six numbers, and its length is the root mean square travel of the model's surface. So a turn
    and a shift can be held against one tolerance, whatever the model's size.
    """

    def __init__(self, model: Model) -> None:
        self._T_model_centre = rigid(None, model.centre)
        arms = model.surface.points[:_SURFACE_POINTS] - model.centre
        travels = point_jacobians(arms)
        values, vectors = np.linalg.eigh(np.einsum("nki,nkj->ij", travels, travels) / len(arms))
        self.to_twist = vectors / np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
        """This matrix turns an offset into a rotation about the centre and a shift, in the model's frame."""
        self.trial_turns = _trial_turns(model)
        """These turn a nearly round model about its axis, unless that is a symmetry. Others have none."""

    def moved(self, T_world_model: Array, offset: Array) -> Array:
        """Returns the pose that lies `offset` from the given one."""
        motion = from_vector(self.to_twist @ offset)
        return T_world_model @ self._T_model_centre @ motion @ invert(self._T_model_centre)

    def between(self, T_from: Array, T_to: Array) -> Array:
        """Returns the offset that leads from one pose to the other."""
        motion = invert(T_from @ self._T_model_centre) @ T_to @ self._T_model_centre
        return np.linalg.solve(self.to_twist, to_vector(motion))


@lru_cache(64)
def offset_basis(model: Model) -> OffsetBasis:
    """Returns a model's basis, which is worked out once however many views show the model."""
    return OffsetBasis(model)


def _trial_turns(model: Model) -> Array:
    (direction, point), cloud = model.turning_axes[0], model.surface[:_ROUNDNESS_POINTS]
    travels = np.cross(direction, cloud.points - point)
    across = np.einsum("nk,nk->n", travels, cloud.normals)
    if (
        np.linalg.norm(across) > _NEARLY_ROUND * np.linalg.norm(travels)
        or model.shape_symmetries.symmetries_continuous
    ):
        return np.empty((0, 4, 4))
    return np.array([turn(direction, degrees, point) for degrees in _TRIAL_DEGREES])
