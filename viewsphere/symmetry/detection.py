"""The rotations under which a model looks the same, in the form of BOP's models_info.json."""

from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.transforms import apply, invert, is_rotation, to_vector, turn
from viewsphere.io.documents import Schema
from viewsphere.symmetry.features import Features
from viewsphere.symmetry.near_symmetries import SAME_MOTION, Shape, distinct
from viewsphere.symmetry.prints import Print

BODY_TOLERANCE = 0.004
"""A symmetry of the body leaves the bulk of the surface within this many diameters of itself."""
DETAIL_TOLERANCE = 0.035
"""It leaves nearly all of it within this many. Knurls, lugs and holes need not fall on themselves."""
FARTHEST = 0.1
FARTHEST_MM = 15.0
"""No point may land further from the surface than `FARTHEST` diameters or this, whichever is more."""
_HIGHEST_ORDER = 36
"""An angle is rounded to a fraction of a circle with at most this denominator."""
_BODY_SHARE, _ROUND_BODY_SHARE, _DETAIL_SHARE = 0.8, 0.5, 0.95
"""The shares of the surface that must meet `BODY_TOLERANCE`, for a discrete and for a continuous symmetry,
and that must meet `DETAIL_TOLERANCE`."""
_OTHER_AXIS_COSINE = 0.95
"""An axis within 18° of one that is known is the same axis."""
_REVERSING_COSINE = -0.9
"""A rotation reverses an axis if the cosine between the axis and its image is below this."""
_SNAP_DEGREES, _SNAP_MISFIT = 3, 2e-4
"""An axis snaps to a tidy one within this angle, if the mean deviation grows by at most this many diameters.
"""
_LARGEST_GROUP, _GENERATORS = 120, 24
"""A group is completed up to this size, by products with this many of its first members."""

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
    """Returns a 4×4 transform as it is written to a file: 16 rounded numbers, with no negative zero."""
    return tuple((np.round(T, 9).ravel() + 0.0).tolist())


def _check_direction(axis: Vector) -> Vector:
    if not 1e-9 < max(map(abs, axis)) < 1e9:
        raise ValueError("an axis needs a direction, such as [0, 0, 1]")
    return axis


class Axis(Schema):
    """The axis of a continuous symmetry, in the model's frame."""

    axis: Annotated[Vector, AfterValidator(_check_direction)]
    """The direction of the axis."""
    offset: Vector = (0.0, 0.0, 0.0)
    """A point on the axis, in millimetres."""


class Symmetries(Schema):
    """A model's symmetries, in the model's frame and under BOP's names.

    `model_dump(exclude_defaults=True)` gives the entries of models_info.json.
    """

    symmetries_discrete: tuple[StoredTransform, ...] = Field(default=(), max_length=720)
    """The discrete symmetries without the identity, each a 4×4 transform as 16 numbers, row by row."""
    symmetries_continuous: tuple[Axis, ...] = Field(default=(), max_length=3)
    """The axes about which the model looks the same at any angle."""

    def transforms(self, steps: int = 315) -> Array:
        """Lists all the symmetries as transforms.

        Args:
            steps: Into how many equal steps each continuous symmetry is divided. The default is BOP's.

        Returns:
            An array (n, 4, 4) with the identity first: each discrete symmetry, followed by each step.
        """
        discrete = np.reshape([stored(np.eye(4)), *self.symmetries_discrete], (-1, 4, 4))
        turns = [
            turn(line.axis, 360 * step / steps, line.offset)
            for line in self.symmetries_continuous
            for step in range(steps)
        ]
        return (np.array(turns or [np.eye(4)])[None] @ discrete[:, None]).reshape(-1, 4, 4)

    def transformed(self, T: Array) -> "Symmetries":
        """Returns the symmetries of the model after it is moved by the rigid 4×4 transform `T`."""
        discrete = [T @ np.reshape(S, (4, 4)) @ invert(T) for S in self.symmetries_discrete]
        continuous = [
            Axis(axis=(T[:3, :3] @ line.axis).tolist(), offset=apply(T, line.offset).tolist())
            for line in self.symmetries_continuous
        ]
        return Symmetries(
            symmetries_discrete=tuple(map(stored, discrete)), symmetries_continuous=tuple(continuous)
        )


def find_symmetries(mesh: Mesh | Shape) -> Symmetries:
    """Finds the rotations after which cameras see the same model.

    ICP of the model's outer surface against itself gives the symmetries of its body. Those that visibly move
    a hole, a notch, a pin or a texture's print are then dropped. Vertex colours, inner walls and mirror
    images do not count. docs/symmetries.md gives the rules and the main tolerances.

    Args:
        mesh: The model, in millimetres. It need not be watertight or consistently wound.

    Returns:
        The discrete and the continuous symmetries in the mesh's frame, as BOP's models_info.json holds them.
            Both are empty for a model without symmetry.
    """
    shape = mesh if isinstance(mesh, Shape) else Shape(mesh)
    found = kept_by_features(shape, body_symmetries(shape))
    return kept_by_print(Print(shape.mesh), found) if shape.mesh.texture and found != Symmetries() else found


def kept_by_print(printed: Print, of_shape: Symmetries) -> Symmetries:
    """Returns those symmetries of a textured model's shape that its print shares."""
    discrete = np.reshape(of_shape.symmetries_discrete, (-1, 4, 4))
    lines = {a: (np.array(a.axis), np.array(a.offset)) for a in of_shape.symmetries_continuous}
    axes = [axis for axis, line in lines.items() if printed.turns_freely(*line)]
    if lines and not axes:
        kept = printed.kept_turns(*next(iter(lines.values())), discrete)
    else:
        kept = [T for T in discrete if not printed.is_changed_by(T)]
    return Symmetries(symmetries_discrete=tuple(map(stored, kept)), symmetries_continuous=tuple(axes))


def kept_by_features(shape: Shape, body: Symmetries) -> Symmetries:
    """Returns those symmetries of a model's `body` that its holes, notches and pins share."""
    discrete = np.reshape(body.symmetries_discrete, (-1, 4, 4))
    if not len(discrete) and not body.symmetries_continuous:
        return body
    lines = [(np.array(line.axis), np.array(line.offset)) for line in body.symmetries_continuous]
    features = Features(shape, body.transforms(7)[1:], lines)
    axes = [
        a for a, line in zip(body.symmetries_continuous, lines, strict=True) if features.turn_freely(*line)
    ]
    if lines and not axes:
        turns = features.turns_about(*lines[0])
        flips = [_exact_turn(shape, features.best_flip(*lines[0], flip)) for flip in discrete]
        kept = [*turns[1:], *(T @ flip for flip in flips if features.allow(flip) for T in turns)]
    else:
        kept = features.allowed(discrete)
    return Symmetries(symmetries_discrete=tuple(map(stored, kept)), symmetries_continuous=tuple(axes))


def body_symmetries(shape: Shape) -> Symmetries:
    """Finds the rotations that leave the bulk of the outer surface in place, whatever details they move."""
    axes: list[Axis] = []
    for line in shape.turning_axes:
        direction, point = _tidy_line(shape, *line, 180)
        is_new = all(abs(direction @ known.axis) < _OTHER_AXIS_COSINE for known in axes)
        if is_new and _keeps_surface(shape, shape.turns(direction, point), body_share=_ROUND_BODY_SHARE):
            axes.append(Axis(axis=direction.tolist(), offset=point.tolist()))
    matches = (_exact_turn(shape, T) for T in shape.near_symmetries[1:] if len(axes) < 2)
    group = np.array([np.eye(4), *(T for T in matches if _keeps_surface(shape, T[None]))])
    if axes:
        # Of the turns that reverse the axis, one stands for all.
        axis = np.array(axes[0].axis)
        reversing = group[group[:, :3, :3] @ axis @ axis < _REVERSING_COSINE]
        discrete = reversing[np.argsort(np.abs(reversing[:, :3, :3]).sum((1, 2)))[:1]]
    else:
        discrete = _closed(shape, group)[1:]
    return Symmetries(symmetries_discrete=tuple(map(stored, discrete)), symmetries_continuous=tuple(axes))


def _keeps_surface(shape: Shape, motions: Array, body_share: float = _BODY_SHARE) -> bool:
    """Tells whether every one of the motions is a symmetry of the body."""
    body, detail = np.quantile(shape.deviations(motions), [body_share, _DETAIL_SHARE], axis=1).max(1)
    if body > BODY_TOLERANCE or detail > DETAIL_TOLERANCE:
        return False
    moved = apply(motions, shape.surface.points[:2000]).reshape(-1, 3)
    beyond_reach = moved[shape.target.nearest(moved) < 0]
    farthest = shape.target.cloud.tree.query(beyond_reach)[0].max(initial=0)
    return bool(farthest <= max(FARTHEST_MM, FARTHEST * shape.mesh.diameter))


def _tidy_line(shape: Shape, direction: Array, point: Array, degrees: float) -> tuple[Array, Array]:
    """Snaps a line to a model axis or diagonal, and to the origin, if a turn about it fits as well."""
    direction = direction * np.sign(direction[np.abs(direction).argmax()])
    round_direction = unit(np.round(direction / np.abs(direction).max()))
    if round_direction @ direction < np.cos(np.radians(_SNAP_DEGREES)):
        round_direction = direction
    point = point + direction * ((shape.centre - point) @ direction)
    lines = [(round_direction, through) for through in (np.zeros(3), shape.centre, point)]
    lines.append((direction, point))
    misfits = shape.deviations(np.array([turn(axis, degrees, through) for axis, through in lines])).mean(1)
    direction, point = lines[int(np.argmax(misfits <= misfits.min() + _SNAP_MISFIT))]
    return direction + 0.0, np.round(point - direction * (point @ direction), 4) + 0.0


def _exact_turn(shape: Shape, T: Array) -> Array:
    """Returns the nearest rotation by a simple fraction of a circle, without a slide along its axis."""
    vector = to_vector(T)[:3]
    share = float(np.linalg.norm(vector)) / (2 * np.pi)
    fractions = (Fraction(share).limit_denominator(order) for order in range(1, _HIGHEST_ORDER + 1))
    degrees = 360 * float(next((f for f in fractions if abs(f - share) < 1 / 360), share))
    if degrees == 0:
        return np.eye(4)
    direction = unit(vector)
    point = np.linalg.lstsq(np.eye(3) - T[:3, :3], T[:3, 3], rcond=1e-6)[0]
    tidy, point = _tidy_line(shape, direction, point, degrees)
    return turn(tidy, degrees * np.sign(tidy @ direction), point)


def _closed(shape: Shape, group: Array) -> Array:
    """Completes a group with its members' products, which ICP can miss among the teeth of a gear."""
    apart = SAME_MOTION * shape.mesh.diameter
    group = group[distinct(group, shape.landmarks, apart)]
    for _ in range(3):
        products = np.vstack([group, (group[:, None] @ group[None, :_GENERATORS]).reshape(-1, 4, 4)])
        added = products[distinct(products, shape.landmarks, apart, _LARGEST_GROUP)[len(group) :]]
        if not (kept := [T for T in added if _keeps_surface(shape, T[None])]):
            break
        group = np.vstack([group, kept])
    return group
