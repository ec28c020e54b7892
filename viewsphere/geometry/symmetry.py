"""The rotations under which a model looks the same, in the form of BOP's models_info.json."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from viewsphere.arrays import Array
from viewsphere.documents import Schema
from viewsphere.geometry.transforms import apply, invert, is_rotation, turn

Vector = tuple[float, float, float]


def _sixteen_numbers(value: Any) -> tuple[float, ...]:
    try:
        numbers = np.array(value, float).ravel().tolist()
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) not in (12, 16):
        raise ValueError("a 4×4 matrix is needed, as four rows or as 16 numbers")
    return (*numbers, 0.0, 0.0, 0.0, 1.0)[:16]


def _check_rigid(numbers: tuple[float, ...]) -> tuple[float, ...]:
    T = np.reshape(numbers, (4, 4))
    if np.abs(T[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise ValueError("the last row must be 0 0 0 1; write the matrix row by row")
    if not is_rotation(T[:3, :3]):
        raise ValueError("the 3×3 part is not a rotation: it scales, shears or mirrors")
    if np.abs(T).max() > 1e6:
        raise ValueError("the translation is over a kilometre; give it in millimetres")
    return numbers


StoredTransform = Annotated[
    tuple[float, ...], BeforeValidator(_sixteen_numbers), AfterValidator(_check_rigid)
]
"""A rigid transform in a file: 16 numbers, row by row."""


def stored(T: Array) -> tuple[float, ...]:
    return tuple((np.round(T, 9).ravel() + 0.0).tolist())


def _check_direction(axis: Vector) -> Vector:
    if not 1e-9 < max(map(abs, axis)) < 1e9:
        raise ValueError("an axis needs a direction, such as [0, 0, 1]")
    return axis


class Axis(Schema):
    axis: Annotated[Vector, AfterValidator(_check_direction)]
    offset: Vector = (0.0, 0.0, 0.0)
    """A point on the axis."""


class Symmetries(Schema):
    """`model_dump(exclude_defaults=True)` gives the entries of models_info.json."""

    symmetries_discrete: tuple[StoredTransform, ...] = Field(default=(), max_length=720)
    """Without the identity."""
    symmetries_continuous: tuple[Axis, ...] = Field(default=(), max_length=3)

    def transforms(self, steps: int = 315) -> Array:
        """(n, 4, 4), the identity first: each discrete symmetry, followed by each of `steps` turns."""
        discrete = np.reshape([stored(np.eye(4)), *self.symmetries_discrete], (-1, 4, 4))
        turns = [
            turn(line.axis, 360 * step / steps, line.offset)
            for line in self.symmetries_continuous
            for step in range(steps)
        ]
        return (np.array(turns or [np.eye(4)])[None] @ discrete[:, None]).reshape(-1, 4, 4)

    def transformed(self, T: Array) -> "Symmetries":
        """The same symmetries for the model moved by T."""
        discrete = [T @ np.reshape(S, (4, 4)) @ invert(T) for S in self.symmetries_discrete]
        continuous = [
            Axis(axis=(T[:3, :3] @ line.axis).tolist(), offset=apply(T, line.offset).tolist())
            for line in self.symmetries_continuous
        ]
        return Symmetries(
            symmetries_discrete=tuple(map(stored, discrete)), symmetries_continuous=tuple(continuous)
        )
