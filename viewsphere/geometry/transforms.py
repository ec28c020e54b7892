"""Rigid transforms, as 4×4 arrays that name their frames: T_camera_world @ T_world_model.

SciPy's rotations are not used here: importing them would add a quarter of a second to every command.
"""

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import Array

_CROSS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)


def rigid(rotation: ArrayLike | None = None, translation: ArrayLike = (0, 0, 0)) -> Array:
    """A transform from a 3×3 rotation, or its nine row-major numbers, and a translation."""
    T = np.eye(4)
    if rotation is not None:
        T[:3, :3] = np.reshape(rotation, (3, 3))
    T[:3, 3] = np.ravel(translation)
    return T


def from_vector(vector: ArrayLike) -> Array:
    """(..., 4, 4) transforms from (..., 6): a rotation vector in radians, then a translation."""
    vector = np.asarray(vector, float)
    T = np.zeros((*vector.shape[:-1], 4, 4))
    angle = np.linalg.norm(vector[..., :3], axis=-1)[..., None, None] / np.pi
    cross = cross_matrix(vector[..., :3])
    T[..., :3, :3] = np.eye(3) + np.sinc(angle) * cross + np.sinc(angle / 2) ** 2 / 2 * (cross @ cross)
    T[..., :3, 3] = vector[..., 3:]
    T[..., 3, 3] = 1
    return T


def to_vector(T: Array) -> Array:
    """The inverse of `from_vector`.

    It goes by way of the quaternion q, which is exact near 0° and 180° too. Each row of `outer` is 4 q[i] q.
    """
    R, outer = T[..., :3, :3], np.empty((*T.shape[:-2], 4, 4))
    trace = np.trace(R, axis1=-2, axis2=-1)
    outer[..., :3, :3] = R + R.mT + np.multiply.outer(1 - trace, np.eye(3))
    outer[..., 3, :3] = outer[..., :3, 3] = (R - R.mT)[..., [2, 0, 1], [1, 2, 0]]
    outer[..., 3, 3] = 1 + trace
    largest = np.diagonal(outer, axis1=-2, axis2=-1).argmax(-1)
    q = np.take_along_axis(outer, largest[..., None, None], -2)[..., 0, :]
    sine = np.linalg.norm(q[..., :3], axis=-1, keepdims=True)
    angle = np.copysign(2 * np.arctan2(sine, np.abs(q[..., 3:])), q[..., 3:])
    return np.concatenate([q[..., :3] * angle / np.maximum(sine, 1e-300), T[..., :3, 3]], axis=-1)


def turn(axis: ArrayLike, degrees: float, through: ArrayLike = (0, 0, 0)) -> Array:
    """A right-handed turn about the line along `axis` that passes `through` a point."""
    direction, point = np.asarray(axis, float), np.asarray(through, float)
    R = from_vector([*direction / np.linalg.norm(direction) * np.radians(degrees), 0, 0, 0])[:3, :3]
    return rigid(R, point - R @ point)


def invert(T: Array) -> Array:
    """The inverse of each of (..., 4, 4) rigid transforms."""
    inverse = np.array(T, float)
    inverse[..., :3, :3] = np.swapaxes(T[..., :3, :3], -1, -2)
    inverse[..., :3, 3:] = -inverse[..., :3, :3] @ T[..., :3, 3:]
    return inverse


def apply(T: Array, points: ArrayLike) -> Array:
    """Moves (..., 3) points by one transform, or (n, m, 3) points by n transforms."""
    if T.ndim == 2:
        return np.asarray(points) @ T[:3, :3].T + T[:3, 3]
    return np.asarray(points) @ np.swapaxes(T[..., :3, :3], -1, -2) + T[..., None, :3, 3]


def angle_between(a: Array, b: Array) -> float:
    """Degrees of rotation from one transform to the other."""
    return float(np.degrees(np.linalg.norm(to_vector(rigid(a[:3, :3].T @ b[:3, :3]))[:3])))


def mean_shift(a: Array, b: Array, points: Array) -> float:
    """How far `points` move, on average, when `b` is used instead of `a`."""
    return float(np.linalg.norm(apply(a, points) - apply(b, points), axis=-1).mean())


def is_rotation(matrix: ArrayLike, tolerance: float = 1e-2) -> bool:
    """Whether nine numbers are a rotation. The default allows for entries rounded to three decimals."""
    R = np.reshape(matrix, (3, 3))
    bounded = bool((np.abs(R) < 2).all())
    return bounded and bool(np.abs(R @ R.T - np.eye(3)).max() < tolerance and np.linalg.det(R) > 0)


def nearest_rotation(matrix: Array) -> Array:
    """The rotation nearest to a 3×3 matrix in the Frobenius norm, by its SVD."""
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt


def mean_transform(transforms: Array) -> Array:
    """The chordal mean of the rotations of (n, 4, 4) transforms, with their mean translation."""
    return rigid(nearest_rotation(transforms[:, :3, :3].sum(0)), transforms[:, :3, 3].mean(0))


def fit_rigid(source: Array, target: Array, weights: Array | None = None) -> Array:
    """The T_target_source with the least weighted squared distances of paired points (Kabsch's method)."""
    source_centre, target_centre = np.average(source, 0, weights), np.average(target, 0, weights)
    weighted = (target - target_centre) * (1.0 if weights is None else weights[:, None])
    R = nearest_rotation(weighted.T @ (source - source_centre))
    return rigid(R, target_centre - R @ source_centre)


def orbit(elevation: float, azimuth: float, distance: float, target: ArrayLike = (0, 0, 0)) -> Array:
    """T_camera_world of an upright camera that looks at `target`. Azimuth runs from +x towards +y."""
    up, round_ = np.radians(elevation), np.radians(azimuth)
    back = np.array([np.cos(up) * np.cos(round_), np.cos(up) * np.sin(round_), np.sin(up)])
    right = np.array([-np.sin(round_), np.cos(round_), 0])
    R = np.array([right, np.cross(-back, right), -back])
    return rigid(R, -R @ (np.asarray(target) + distance * back))


def view_angles(T_camera_world: Array) -> tuple[float, float]:
    """Elevation and azimuth (0 to 360) of the camera as seen from the world's origin, in degrees."""
    x, y, z = invert(T_camera_world)[:3, 3]
    return float(np.degrees(np.arctan2(z, np.hypot(x, y)))), float(np.degrees(np.arctan2(y, x)) % 360)


def cross_matrix(vectors: Array) -> Array:
    """(..., 3, 3) matrices such that cross_matrix(a) @ b is a × b."""
    return (vectors @ _CROSS).reshape(*vectors.shape[:-1], 3, 3)


def adjoint(T_a_b: Array) -> Array:
    """(..., 6, 6) matrices that restate a small (rotation, translation) of frame b in frame a."""
    R = T_a_b[..., :3, :3]
    return np.block([[R, np.zeros_like(R)], [cross_matrix(T_a_b[..., :3, 3]) @ R, R]])
