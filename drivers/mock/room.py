"""A cluttered room round the parts: a mat on a desk, things without models, a floor and two walls.

The parts stand at z = 0 round the origin. The room is open towards +x, where the desk ends.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from viewsphere.arrays import Array
from viewsphere.drivers.mock.depth_faults import correlated_noise
from viewsphere.drivers.mock.household import household_thing
from viewsphere.drivers.mock.stage import bare_floor
from viewsphere.drivers.mock.world import DISTRACTOR, Part, World
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import apply, rigid, turn

_MAT_MARGIN_MM = 90.0
_LEAST_MAT_HALF_MM = 250.0
_MAT_THICKNESS_MM = 15.0
_MAT_CELLS = 48
"""Cells along each side of the mat. One is about 10 mm, which follows a cloth's folds and draws quickly."""
_PICTURES = 30
"""Coloured rectangles on the mat, which give colour images contours that belong to no object."""
_FOLD_MM = 70.0
"""The correlation length of a cloth's height."""
_PRESSED_MM = 50.0
"""Over this distance from a part, the cloth goes from pressed flat to free."""
_DESK_HEIGHT_MM, _DESK_THICKNESS_MM, _DESK_LEG_MM = 730.0, 30.0, 50.0
_DESK_BEYOND_MAT_MM, _DESK_BEFORE_MAT_MM = 480.0, 40.0
_WALL_GAP_MM, _WALL_MM = 150.0, 3000.0
_ATTEMPTS = 200
_WOOD, _STEEL, _PLASTER = (190, 160, 115), (70, 70, 75), (215, 212, 200)


def cluttered_room(parts: Sequence[Part], *, things: int = 16, uneven_mm: float = 0, seed: int = 0) -> World:
    """A world in which `parts`, as `clutter.arrange` gives them, stand on a printed mat on a crowded desk.

    Up to `things` household things stand beside and behind the mat, as many as find room. With `uneven_mm`
    the mat is a plain cloth whose height has that standard deviation. Each part presses it flat, so the
    parts keep their poses. `World.parts` holds `parts` first, then the mat and the rest as distractors.
    """
    if things < 0 or not 0 <= uneven_mm < math.inf:
        raise InputError(f"things and uneven_mm must be 0 or more, but they are {things} and {uneven_mm}.")
    random = np.random.default_rng(seed)
    footprints = [apply(part.T_world_model, part.mesh.hull_vertices)[:, :2] for part in parts]
    half = max([_LEAST_MAT_HALF_MM, *(np.abs(each).max() + _MAT_MARGIN_MM for each in footprints)])
    heights = _cloth_heights(half, footprints, random) * uneven_mm
    top = heights.min() - _MAT_THICKNESS_MM
    far, floor = half + _DESK_BEYOND_MAT_MM, top - _DESK_HEIGHT_MM
    low, high = np.array([-far, -far]), np.array([half + _DESK_BEFORE_MAT_MM, far])
    fixed = [
        _fixture(_mat(half, heights, top, 0 if uneven_mm else _PICTURES, random)),
        _fixture(_block((*low, top - _DESK_THICKNESS_MM), (*high, top)), _WOOD),
        _fixture(_legs(low, high, floor, top - _DESK_THICKNESS_MM), _STEEL),
        _fixture(_walls(far + _WALL_GAP_MM, floor), _PLASTER),
    ]
    return World(bare_floor(floor), (*parts, *fixed, *_desk_things(things, half, low, high, top, random)))


def _fixture(mesh: Mesh, colour: tuple[int, int, int] = Part.colour) -> Part:
    return Part(DISTRACTOR, mesh, np.eye(4), colour)


def _quads(corners: Array, colours: Array | None = None) -> Mesh:
    """A mesh from (n, 4, 3) corners, anticlockwise as seen from the front, and a colour for each."""
    faces = 4 * np.arange(len(corners))[:, None, None] + [[0, 1, 2], [0, 2, 3]]
    return Mesh(
        corners.reshape(-1, 3), faces.reshape(-1, 3), None if colours is None else colours.repeat(4, 0)
    )


def _block(low: ArrayLike, high: ArrayLike) -> Mesh:
    bottom = np.array([[0, 0, 0], [0, 1, 0], [1, 1, 0], [1, 0, 0]])
    sides = np.array([np.roll(side, k, 1) for side in (bottom, 1 - bottom[::-1]) for k in range(3)])
    return _quads(np.where(sides, high, low).astype(float))


def _legs(low: Array, high: Array, floor: float, top: float) -> Mesh:
    xs, ys = np.column_stack([low, high - _DESK_LEG_MM])
    return join([_block((x, y, floor), (x + _DESK_LEG_MM, y + _DESK_LEG_MM, top)) for x in xs for y in ys])


def _walls(distance: float, floor: float) -> Mesh:
    """One behind the desk, and one far enough to its left for a camera to pass."""
    x, y, top = -distance, -2 * distance, floor + _WALL_MM
    feet = [((x, y), (x, _WALL_MM)), ((_WALL_MM, y), (x, y))]
    return _quads(np.array([[(*a, floor), (*b, floor), (*b, top), (*a, top)] for a, b in feet]))


def _cloth_heights(half: float, footprints: list[Array], random: Generator) -> Array:
    """The heights of the mat's grid, by row (y) and column (x): deviation 1, and zero under a part."""
    cell, shape = 2 * half / _MAT_CELLS, (_MAT_CELLS + 1, _MAT_CELLS + 1)
    free = np.ones(shape, np.uint8)
    for footprint in footprints:
        cv2.fillConvexPoly(free, cv2.convexHull(np.rint((footprint + half) / cell).astype(np.int32)), 0)
    clearance = cv2.distanceTransform(cv2.erode(free, np.ones((5, 5))), cv2.DIST_L2, 5)
    share = np.minimum(clearance, _PRESSED_MM / cell) * cell / _PRESSED_MM
    folds = correlated_noise(shape, _FOLD_MM / cell, random).astype(float)
    return (folds - folds.mean()) / folds.std() * share**2 * (3 - 2 * share)


def _mat(half: float, heights: Array, desk: float, pictures: int, random: Generator) -> Mesh:
    """A grid of heights, with a ring of upright cells round it that reach down to the desk."""
    places = np.pad(np.linspace(-half, half, _MAT_CELLS + 1), 1, "edge")
    grid = np.dstack([*np.meshgrid(places, places), np.pad(heights, 1, constant_values=desk)])
    colours = np.full((_MAT_CELLS + 2, _MAT_CELLS + 2, 3), random.integers(110, 190, 3), np.uint8)
    for _ in range(pictures):
        (row, column), (rows, columns) = random.integers(_MAT_CELLS, size=2), random.integers(2, 14, 2)
        colours[row : row + rows, column : column + columns] = random.integers(20, 240, 3)
    corners = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2)
    return _quads(corners.reshape(-1, 4, 3), colours.reshape(-1, 3))


def _desk_things(count: int, half: float, low: Array, high: Array, z: float, random: Generator) -> list[Part]:
    """Each goes to the nearest of some random places where its circle clears the mat and the others."""
    things: list[Part] = []
    circles: list[tuple[Array, float]] = []
    for _ in range(count):
        mesh = household_thing(random)
        radius = float(np.linalg.norm(mesh.vertices[:, :2], axis=1).max())
        places = random.uniform(low + radius, high - radius, (_ATTEMPTS, 2))
        free = np.abs(places).max(1) > half + radius
        for centre, other in circles:
            free &= np.linalg.norm(places - centre, axis=1) > radius + other
        if free.any():
            place = min(places[free], key=lambda at: at @ at)
            circles.append((place, radius))
            T = rigid(translation=(*place, z - mesh.bounds[0, 2])) @ turn((0, 0, 1), random.uniform(0, 360))
            things.append(Part(DISTRACTOR, mesh, T))
    return things
