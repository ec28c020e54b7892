"""Procedural parts in the manner of T-LESS: untextured, often symmetric, and alike.

Each stands upright along z, with its origin at the centre of its bounding box. Parts 1 and 9 look alike,
and so do parts 4 and 10. Part 7 is half of part 8.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from manifold3d import Manifold

from viewsphere.geometry.mesh import Mesh

ASYMMETRIC = (1, 2, 3, 9)
"""So is every id past the catalogue, which gives a random part."""
TURNS_ABOUT_Z = {4: 0, 5: 2, 6: 4, 7: 2, 8: 2, 10: 0, 11: 2, 12: 6}
"""The order of each symmetric shape's turn about z, its only symmetry; 0 for any angle."""
PART_AND_WHOLE = (7, 8)
TWO_COLOURED = 11
"""Its shape is symmetric, but one end is red. It is the only mesh with colours."""


def _box(x: float, y: float, z: float, at: tuple[float, float, float] = (0, 0, 0)) -> Manifold:
    """`at` is the middle of its underside, as for `_post`."""
    return Manifold.cube((x, y, z)).translate((at[0] - x / 2, at[1] - y / 2, at[2]))


def _post(
    radius: float, height: float, at: tuple[float, float, float] = (0, 0, 0), top: float = -1, sides: int = 48
) -> Manifold:
    return Manifold.cylinder(height, radius, top, sides).translate(at)


def _switch_box(boss_x: float, boss_radius: float) -> Manifold:
    body = _box(66, 42, 24) + _post(boss_radius, 38, (boss_x, 4, 0)) + _box(16, 20, 32, (-25, -11, 0))
    return body - _post(5, 30, (boss_x, 4, 14)) - _box(20, 10, 10, (12, -21, 0))


def _bracket() -> Manifold:
    body = _box(62, 44, 12) + _box(13, 44, 44, (-24.5, 0, 0)) + _box(30, 9, 27, (-8, 17.5, 0))
    return body - _post(7, 20, (16, -7, -1)) - _box(20, 14, 14, (-25, -15, 31))


def _plug() -> Manifold:
    body = _post(23, 28, top=20) + _box(40, 20, 17, (24, 7, 0)) + _post(6, 42, (-7, -8, 0))
    return body - _box(12, 12, 14, (5, 7, 18))


def _lamp_holder(radius: float, neck: float) -> Manifold:
    body = _post(radius, 14, sides=96) + _post(radius - 4, 26, (0, 0, 14), neck, 96)
    return body - _post(neck - 5, 30, (0, 0, 18), sides=96)


def _terminal_block() -> Manifold:
    body = _box(72, 32, 16) + _box(30, 32, 30)
    return body - _post(5, 20, (26, 0, -1)) - _post(5, 20, (-26, 0, -1)) - _box(10, 40, 10, (0, 0, 22))


def _junction_box() -> Manifold:
    body = _box(52, 52, 26) - _box(38, 38, 26, (0, 0, 8))
    return body + _post(7, 18)


def _socket(x: float) -> Manifold:
    return _box(36, 48, 20, (x, 0, 0)) + _post(14, 34, (x, 0, 0)) - _post(9, 30, (x, 0, 16))


def _rocker() -> Manifold:
    return (_box(64, 36, 18) + _box(22, 22, 30)).refine_to_length(2.5)


def _gland() -> Manifold:
    return _post(27, 16, sides=6) + _post(16, 36, sides=96) - _post(10, 40, (0, 0, -1), sides=96)


def _random_part(seed: int) -> Manifold:
    between = np.random.default_rng(seed).uniform
    x, y, z = between(48, 80), between(32, 46), between(14, 28)
    boss = (between(0.15, 0.28) * x, between(-0.15, 0.15) * y, 0)
    body = _box(x, y, z) + _post(between(8, 11), z + between(9, 20), boss) - _post(4, 60, (*boss[:2], z / 2))
    body += _box(0.3 * x, between(0.35, 0.6) * y, z + between(6, 16), (-0.33 * x, -0.18 * y, 0))
    return body - _box(between(16, 30), between(12, 22), z, (-x / 2, y / 2, z / 3))


_CATALOGUE: dict[int, Callable[[], Manifold]] = {
    1: lambda: _switch_box(15, 12),
    2: _bracket,
    3: _plug,
    4: lambda: _lamp_holder(24, 16),
    5: _terminal_block,
    6: _junction_box,
    7: lambda: _socket(0),
    8: lambda: _socket(-18) + _socket(18),
    9: lambda: _switch_box(7, 10),
    10: lambda: _lamp_holder(24, 19.5),
    11: _rocker,
    12: _gland,
}
CATALOGUE_IDS = tuple(_CATALOGUE)


def _centred(solid: Manifold) -> Mesh:
    built = solid.to_mesh()
    vertices = np.array(built.vert_properties[:, :3], float)
    return Mesh(vertices - (vertices.min(0) + vertices.max(0)) / 2, built.tri_verts)


@cache
def part_mesh(obj_id: int) -> Mesh:
    """The watertight CAD model of any id from 1 up."""
    mesh = _centred(_CATALOGUE[obj_id]() if obj_id in _CATALOGUE else _random_part(obj_id))
    if obj_id != TWO_COLOURED:
        return mesh
    colours = np.where(mesh.vertices[:, :1] > 16, (190, 40, 35), (205, 203, 195))
    return Mesh(mesh.vertices, mesh.faces, colours.astype(np.uint8))


def distractor_mesh(seed: int) -> Mesh:
    """A box, a can, a ball, a cone or a roll of tape, of a random size."""
    random = np.random.default_rng(seed)
    a, b, c = random.uniform(25, 65, 3)
    shapes = [
        _box(a * 1.3, b, c * 0.7),
        _post(a / 2, b),
        Manifold.sphere(a / 2.3, 32),
        _post(a / 1.8, b, top=a / 6),
        _post(a / 2 + 10, c / 3) - _post(a / 2, c, (0, 0, -1)),
    ]
    return _centred(shapes[random.integers(len(shapes))])
