"""Refining many poses against one depth image, and weighing how well each explains it."""

from collections.abc import Iterable

import numpy as np

from viewsphere.arrays import Array, kernel
from viewsphere.geometry.icp import step_about
from viewsphere.localization.aspects import OUTSIDE, Aspects
from viewsphere.localization.frame import BACKGROUND, CLAIMED, FREE, Frame
from viewsphere.localization.solids import moved

ON, THROUGH, SKIN, BURIED, EDGE, OVERHANG = range(6)
"""Shares of the surface: that depth confirms, sees through, or only just covers; that lies in the
background or in another instance. The rest is hidden or in doubt. Then shares of the outline: at a step
in depth, or on a surface that goes smoothly on."""
_OUTLINE_WEIGHT = 0.3
_Image = tuple[Array, Array, Array, Array]
"""K, points, normals and state."""


def refine(
    model: Aspects, poses: Array, frame: Frame, state: Array, points: int, reaches: Iterable[float]
) -> Array:
    """Point-to-plane ICP of the visible surface, paired along the rays. A step per reach, in diameters.

    The outline is drawn to steps in depth, without which a part that shows one flat face could slide.
    """
    damping = np.diag([(model.diameter / 3) ** 2] * 3 + [1.0] * 3)
    for reach in reaches:
        pivots = poses[:, :3, :3] @ model.centre + poses[:, :3, 3]
        sums = np.zeros((len(poses), 6, 7))
        facing, image = model.facing(poses), (frame.K, frame.points, frame.normals, state)
        _pull_surface(poses, pivots, facing, model.surface, points, image, reach * model.diameter, sums)
        _pull_outline(poses, pivots, facing, model.outline, points // 6, image, reach * model.diameter, sums)
        weight = np.trace(sums[:, 3:, 3:6], axis1=1, axis2=2)[:, None, None]
        steps = np.linalg.solve(sums[..., :6] + (4e-3 * weight + 0.1) * damping, sums[..., 6:])
        poses = step_about(steps[..., 0], pivots) @ poses
    return poses


def evidence(
    model: Aspects, poses: Array, frame: Frame, state: Array, points: int, tolerance: float
) -> Array:
    """For each pose the shares above."""
    shares, facing = np.zeros((len(poses), OVERHANG + 1)), model.facing(poses)
    image = frame.K, frame.points, frame.normals, state
    _count_surface(poses, facing, model.surface, points, image, frame.trust, tolerance, shares)
    _count_outline(poses, facing, model.outline, points // 4, image, OUTSIDE * model.diameter, shares)
    return shares


@kernel
def _moved(
    T: Array, h: int, rows: Array, a: int, i: int, column: int, w: float
) -> tuple[float, float, float]:
    """A point (`w` 1) or direction (`w` 0) of an aspect, in the camera's frame under pose `h`."""
    return moved(T, h, rows[a, i, column], rows[a, i, column + 1], rows[a, i, column + 2], w)


@kernel
def _pixel_of(K: Array, x: float, y: float, z: float, shape: tuple[int, int]) -> tuple[int, int]:
    """Row and column; -1 outside the image."""
    u, v = K[0, 0] * x / z + K[0, 2] + 0.5, K[1, 1] * y / z + K[1, 2] + 0.5
    return (int(v), int(u)) if z > 0 and 0 <= u < shape[1] and 0 <= v < shape[0] else (-1, -1)


@kernel
def _pull_surface(
    poses: Array,
    pivots: Array,
    facing: Array,
    surface: Array,
    count: int,
    image: _Image,
    reach: float,
    sums: Array,
) -> None:
    K, points, normals, state = image
    for h in range(len(poses)):
        for i in range(count):
            x, y, z = _moved(poses, h, surface, facing[h], i, 0, 1.0)
            v, u = _pixel_of(K, x, y, z, state.shape)
            if v < 0 or state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                continue
            a, b, c = _moved(poses, h, surface, facing[h], i, 3, 0.0)
            gap = a * (points[v, u, 0] - x) + b * (points[v, u, 1] - y) + c * (points[v, u, 2] - z)
            if abs(gap) > reach or a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2] < 0.6:
                continue
            x, y, z = x + gap * a, y + gap * b, z + gap * c
            _add_equation(sums, pivots, h, x, y, z, a, b, c, gap, (1 - (gap / reach) ** 2) ** 2)


@kernel
def _pull_outline(
    poses: Array,
    pivots: Array,
    facing: Array,
    outline: Array,
    count: int,
    image: _Image,
    reach: float,
    sums: Array,
) -> None:
    """Walks outwards across the outline, to where the scene drops away from the model's depth."""
    K, points, _, state = image
    for h in range(len(poses)):
        for i in range(count):
            x, y, z = _moved(poses, h, outline, facing[h], i, 0, 1.0)
            a, b, c = _moved(poses, h, outline, facing[h], i, 3, 0.0)
            inside = 0.0
            for place in range(-3, 5):
                along = (place - 0.5) * reach / 4
                v, u = _pixel_of(K, x + along * a, y + along * b, z + along * c, state.shape)
                if v < 0:
                    break
                if inside and (points[v, u, 2] == 0 or points[v, u, 2] > inside + 2 * reach):
                    _add_equation(sums, pivots, h, x, y, z, a, b, c, along - reach / 4, _OUTLINE_WEIGHT)
                    break
                if state[v, u] != FREE or abs(points[v, u, 2] - z) > 2 * reach:
                    break
                inside = points[v, u, 2]


@kernel
def _add_equation(
    sums: Array,
    pivots: Array,
    h: int,
    x: float,
    y: float,
    z: float,
    a: float,
    b: float,
    c: float,
    gap: float,
    weight: float,
) -> None:
    """That the point (x, y, z) should move by `gap` along (a, b, c)."""
    x, y, z = x - pivots[h, 0], y - pivots[h, 1], z - pivots[h, 2]
    row = (y * c - z * b, z * a - x * c, x * b - y * a, a, b, c, gap)
    for k in range(6):
        for m in range(7):
            sums[h, k, m] += weight * row[k] * row[m]


@kernel
def _count_surface(
    poses: Array,
    facing: Array,
    surface: Array,
    count: int,
    image: _Image,
    trust: Array,
    tolerance: float,
    shares: Array,
) -> None:
    K, points, normals, state = image
    for h in range(len(poses)):
        for i in range(count):
            x, y, z = _moved(poses, h, surface, facing[h], i, 0, 1.0)
            v, u = _pixel_of(K, x, y, z, state.shape)
            if v < 0 or points[v, u, 2] == 0:
                continue
            a, b, c = _moved(poses, h, surface, facing[h], i, 3, 0.0)
            behind = a * (x - points[v, u, 0]) + b * (y - points[v, u, 1]) + c * (z - points[v, u, 2])
            along_ray = points[v, u, 2] - z
            gap = (behind if abs(behind) > 0.2 * abs(along_ray) else 0.2 * along_ray) / (tolerance * z)
            cosine = a * normals[v, u, 0] + b * normals[v, u, 1] + c * normals[v, u, 2]
            if gap > 1:
                shares[h, THROUGH] += min(gap - 0.5, 1.0) / count
            elif state[v, u] == BACKGROUND or (state[v, u] == CLAIMED and gap > -1):
                shares[h, BURIED] += 1 / count
            elif gap < -1:
                shares[h, SKIN] += (gap > -3 and state[v, u] == FREE) / count
            elif cosine > 0.7:
                shares[h, ON] += trust[v, u] * (1 - gap * gap) / count


@kernel
def _count_outline(
    poses: Array, facing: Array, outline: Array, count: int, image: _Image, step: float, shares: Array
) -> None:
    """Compares the scene a step inside the silhouette with the scene a step outside."""
    K, points, normals, state = image
    for h in range(len(poses)):
        for i in range(count):
            x, y, z = _moved(poses, h, outline, facing[h], i, 0, 1.0)
            a, b, c = _moved(poses, h, outline, facing[h], i, 3, 0.0)
            v, u = _pixel_of(K, x - step / 3 * a, y - step / 3 * b, z - step / 3 * c, state.shape)
            t, s = _pixel_of(K, x + step * a, y + step * b, z + step * c, state.shape)
            if v < 0 or t < 0 or state[v, u] != FREE or abs(points[v, u, 2] - z) > 2.5 * step:
                continue
            rise = cosine = 0.0
            for k in range(3):
                rise += (points[t, s, k] - points[v, u, k]) * normals[v, u, k]
                cosine += normals[t, s, k] * normals[v, u, k]
            if state[t, s] == FREE and cosine > 0.8 and abs(rise) < 0.67 * step:
                shares[h, OVERHANG] += 1 / count
            elif points[t, s, 2] == 0 or points[t, s, 2] > z + 0.83 * step or state[t, s] == BACKGROUND:
                shares[h, EDGE] += 1 / count
