"""Hypotheses from look-alikes: another object's model, laid over an instance that has been found.

A smaller model often fits a part of a larger one well, and then claims its pixels before any vote has found
the right model there. So each instance is also tried as every object that resembles it.
"""

from collections.abc import Iterable, Mapping
from itertools import permutations

import numpy as np
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.registration.search.explanation import Found
from viewsphere.registration.search.model import Model

_LARGEST_RATIO = 1.5
"""Two models can be mistaken for each other only if their diameters differ by less than this factor."""
_LARGEST_MISFIT = 0.04
"""A look-alike's surface lies within this many diameters of the other's on average, about twice the noise."""
_MOST_OVERLAYS, _APART = 4, 0.1
"""This many ways to lay one model over another are kept, and they lie this many diameters apart."""
_ICP_POINTS, _RANKING_POINTS = 100, 200
"""The points with which the models are aligned, and with which the results are ranked."""


class LookAlikes:
    """The ways in which each of some models, given by object id, fits over each other one."""

    def __init__(self, models: Mapping[int, Model]) -> None:
        axes = {obj_id: _principal_axes(model) for obj_id, model in models.items()}
        turns = Rotation.create_group("O").as_matrix()
        self._overlays = {
            (a, b): _overlays(models[a], models[b], axes[a] @ turns @ axes[b].T)
            for a, b in permutations(models, 2)
            if 1 / _LARGEST_RATIO < models[a].diameter / models[b].diameter < _LARGEST_RATIO
        }

    def poses(self, obj_id: int, instances: Iterable[Found]) -> Array:
        """Returns the (n, 4, 4) T_world_model in which an object lies over instances of its look-alikes."""
        nothing = np.zeros((0, 4, 4))
        laid = (
            found.T_world_model @ self._overlays.get((found.obj_id, obj_id), nothing) for found in instances
        )
        return np.vstack([nothing, *laid])


def _principal_axes(model: Model) -> Array:
    """Returns a rotation whose columns are the principal axes of the surface."""
    axes = np.linalg.eigh(np.cov(model.surface.points.T))[1]
    return axes * np.linalg.det(axes)


def _overlays(model: Model, other: Model, rotations: Array) -> Array:
    """Returns the best T_model_other that ICP reaches from the rotations, or none for unlike shapes."""
    poses = model.align_coarsely(other, rotations, _ICP_POINTS)
    misfits = model.deviations(poses, _RANKING_POINTS, other).mean(1)
    poses = poses[np.argsort(misfits)]
    return poses[other.distinct(poses, _APART, _MOST_OVERLAYS if misfits.min() < _LARGEST_MISFIT else 0)]
