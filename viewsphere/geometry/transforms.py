"""Rigid transforms, as 4×4 arrays that name their frames: T_camera_world @ T_world_model."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array


def rigid(rotation: ArrayLike | None = None, translation: ArrayLike = (0, 0, 0)) -> Array:
    """From nine row-major numbers or a 3×3 matrix, and three numbers."""
    T = np.eye(4)
    if rotation is not None:
        T[:3, :3] = np.reshape(rotation, (3, 3))
    T[:3, 3] = np.ravel(translation)
    return T


def from_vector(vector: ArrayLike) -> Array:
    """From (..., 6): a rotation vector in radians, then a translation."""
    vector = np.asarray(vector, float)
    T = np.zeros((*vector.shape[:-1], 4, 4))
    rotations = Rotation.from_rotvec(vector[..., :3].reshape(-1, 3).copy()).as_matrix()
    T[..., :3, :3] = rotations.reshape(*vector.shape[:-1], 3, 3)
    T[..., :3, 3] = vector[..., 3:]
    T[..., 3, 3] = 1
    return T


def to_vector(T: Array) -> Array:
    rotation = Rotation.from_matrix(T[..., :3, :3].reshape(-1, 3, 3)).as_rotvec()
    return np.concatenate([rotation.reshape(*T.shape[:-2], 3), T[..., :3, 3]], axis=-1)


def turn(axis: ArrayLike, degrees: float, through: ArrayLike = (0, 0, 0)) -> Array:
    """A right-handed turn about the line along `axis` that passes `through` a point."""
    direction, point = np.asarray(axis, float), np.asarray(through, float)
    R = Rotation.from_rotvec(direction / np.linalg.norm(direction) * np.radians(degrees)).as_matrix()
    return rigid(R, point - R @ point)


def invert(T: Array) -> Array:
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
    return float(np.degrees(Rotation.from_matrix(a[:3, :3].T @ b[:3, :3]).magnitude()))


def mean_shift(a: Array, b: Array, points: Array) -> float:
    """How far `points` move, on average, when `b` is used instead of `a`."""
    return float(np.linalg.norm(apply(a, points) - apply(b, points), axis=-1).mean())


def is_rotation(matrix: ArrayLike, tolerance: float = 1e-2) -> bool:
    """The default allows for entries rounded to three decimals."""
    R = np.reshape(matrix, (3, 3))
    bounded = bool((np.abs(R) < 2).all())
    return bounded and bool(np.abs(R @ R.T - np.eye(3)).max() < tolerance and np.linalg.det(R) > 0)


def nearest_rotation(matrix: Array) -> Array:
    u, _, vt = np.linalg.svd(matrix)
    return u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt


def mean_transform(transforms: Array) -> Array:
    return rigid(nearest_rotation(transforms[:, :3, :3].sum(0)), transforms[:, :3, 3].mean(0))


def fit_rigid(source: Array, target: Array, weights: Array | None = None) -> Array:
    """The least-squares T_target_source for paired points."""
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
    return np.cross(np.eye(3), vectors[..., None, :])


def adjoint(T_a_b: Array) -> Array:
    """(..., 6, 6) matrices that restate a small (rotation, translation) of frame b in frame a."""
    R = T_a_b[..., :3, :3]
    return np.block([[R, np.zeros_like(R)], [cross_matrix(T_a_b[..., :3, 3]) @ R, R]])
