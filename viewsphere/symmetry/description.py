"""A model's symmetries in one line, for a person to check against the part."""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import to_vector
from viewsphere.symmetry.detection import Symmetries

_SAME_AXIS = np.cos(np.radians(1))
"""Axes within 1° of each other are the same."""
_MOST_AXES_NAMED = 3
"""With more axes than this, only the one of the highest order is named."""


def describe_symmetries(symmetries: Symmetries, stated: bool) -> str:
    """Returns a line such as "4-fold about z (found)". The axes are those of the model's file.

    `stated` says that the user gave the symmetries, and that they were not found from the model's shape.
    """
    free = [_axis_name(np.array(line.axis)) for line in symmetries.symmetries_continuous]
    parts = [f"any angle about {' and '.join(free)}"] if free else []
    folds = sorted(_folds(symmetries), key=lambda each: -each[1])
    named = folds if len(folds) <= _MOST_AXES_NAMED else folds[:1]
    parts += [f"{'a half turn' if n == 2 else f'{n}-fold'} about {_axis_name(axis)}" for axis, n in named]
    if len(named) < len(folds):
        count = len(symmetries.symmetries_discrete) + 1
        parts.append(f"turns about {len(folds) - 1} more axes: {count} equal poses")
    return f"{', '.join(parts) or 'no symmetry'} ({'stated' if stated else 'found'})"


def _folds(symmetries: Symmetries) -> list[tuple[Array, int]]:
    """Returns each axis of the discrete symmetries, with its order: the number of equal poses round it."""
    turns = [to_vector(np.reshape(T, (4, 4)))[:3] for T in symmetries.symmetries_discrete]
    left, folds = unit(np.reshape([vector for vector in turns if vector.any()], (-1, 3))), []
    while len(left):
        same = np.abs(left @ left[0]) > _SAME_AXIS
        folds.append((left[0], int(same.sum()) + 1))
        left = left[~same]
    return folds


def _axis_name(axis: Array) -> str:
    """Returns "x", "y" or "z", or else the direction's rounded coordinates."""
    longest = int(np.abs(axis).argmax())
    axis = unit(axis) * np.sign(axis[longest])
    if axis[longest] > _SAME_AXIS:
        return "xyz"[longest]
    return f"({', '.join(f'{value:g}' for value in axis.round(2) + 0.0)})"
