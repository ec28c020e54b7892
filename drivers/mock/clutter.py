"""Seeded arrangements of parts on a table: apart, touching or stacked, and never inside each other.

Parts are lowered one by one onto a height map of what already lies there.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import cv2
import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.drivers.mock.parts import distractor_mesh, part_mesh
from viewsphere.drivers.mock.world import DISTRACTOR, Part
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, rigid, turn

_CELLS_ACROSS = 480
_STEEPEST_LEAN_DEGREES = 35.0
_ATTEMPTS = 12
_DOWN = np.array([0.0, 0.0, -1.0])


def resting(mesh: Mesh, x: float = 0, y: float = 0, degrees: float = 0, flipped: bool = False) -> Array:
    """T_world_model of a mesh that stands on the table, upright or upside down, turned about z."""
    T = turn((0, 0, 1), degrees) @ turn((1, 0, 0), 180 * flipped)
    return rigid(translation=(x, y, -apply(T, mesh.bounds)[:, 2].min())) @ T


@lru_cache(maxsize=64)
def _stable_sides(mesh: Mesh) -> tuple[Array, Array]:
    """Outward normals of the hull's sides on which the mesh can lie, and how likely each is."""
    hull = ConvexHull(mesh.hull_vertices)
    normals, triangles = hull.equations[:, :3], Mesh(hull.points, hull.simplices)
    heights = -(hull.equations @ [*mesh.bounds.mean(0), 1])
    _, first, side = np.unique(np.round(normals, 2) + 0.0, axis=0, return_index=True, return_inverse=True)
    weights = np.bincount(side.ravel(), triangles.face_areas) / heights[first]
    weights[weights < 0.15 * weights.max()] = 0
    return normals[first], weights / weights.sum()


def _facing_down(direction: Array) -> Array:
    return rigid(Rotation.align_vectors(_DOWN, direction)[0].as_matrix())


class _Heap:
    """The height of everything placed so far, on a grid whose middle cell is the table's centre."""

    def __init__(self, radius: float, largest_part: float) -> None:
        self.cell = 2 * radius / _CELLS_ACROSS
        self.reach = math.ceil(largest_part / self.cell) + 3
        self.middle = _CELLS_ACROSS // 2 + self.reach
        self.heights = np.zeros((2 * self.middle + 1,) * 2, np.float32)
        self.offsets = np.moveaxis(np.indices(self.heights.shape) - self.middle, 0, -1) * self.cell
        self.outside = np.linalg.norm(self.offsets, axis=-1) > radius

    def surface(self, mesh: Mesh, T: Array, sign: int) -> Array:
        """The top (`sign` 1) or the underside (-1) of a mesh near the origin, infinite beside it."""
        half = math.ceil(np.abs(apply(T, mesh.hull_vertices)[:, :2]).max() / self.cell) + 2
        # From so far away the view is parallel to within a tenth of a cell.
        distance = 20_000 * self.cell
        K = np.array([[distance / self.cell, 0, half], [0, distance / self.cell, half], [0, 0, 1]])
        far = rigid(np.diag([1, 1, -sign]), (0, 0, distance))
        depth = render([(mesh, far @ T)], K, (2 * half + 1,) * 2).depth
        nearness = np.where(depth > 0, distance - depth, -np.inf).astype(np.float32)
        return sign * cv2.dilate(nearness, np.ones((3, 3)))  # covers what lies between the samples

    def under(self, surface: Array, place: Array) -> Array:
        row, column = place - len(surface) // 2
        return self.heights[row : row + len(surface), column : column + len(surface)]

    def places(self, underside: Array, gap: float) -> tuple[Array, Array]:
        """Where the part lies within the radius, and where it also keeps `gap` from all others."""
        footprint = (underside < 1e9).astype(np.float32)
        clearance = cv2.distanceTransform((self.heights <= 0).astype(np.uint8), cv2.DIST_L2, 5) * self.cell
        inside, clear = (
            cv2.filter2D(taken.astype(np.float32), -1, footprint, borderType=cv2.BORDER_REPLICATE) < 0.5
            for taken in (self.outside, clearance <= gap)
        )
        return inside & ~self.outside, inside & ~self.outside & clear

    def lean(self, underside: Array, place: Array) -> Array:
        """The turn that rests a part on the three points of support round its centre."""
        lift = (self.under(underside, place) - underside)[::3, ::3]
        rows, columns = np.nonzero(lift > -1e9)
        x, y = (3 * np.array([columns, rows]) - len(underside) // 2) * self.cell
        if len(x) < 4:
            return np.eye(4)
        planes = ConvexHull(np.column_stack([x, y, lift[rows, columns]]), qhull_options="QJ").equations
        upper = planes[planes[:, 2] > 1e-3]
        if not len(upper):
            return np.eye(4)
        normal = upper[np.argmin(-upper[:, 3] / upper[:, 2]), :3]
        return _facing_down(-unit(normal)).T

    def drop(self, mesh: Mesh, T: Array, place: Array) -> Array:
        underside, top = self.surface(mesh, T, -1), self.surface(mesh, T, 1)
        below = self.under(top, place)
        on_table = -apply(T, mesh.hull_vertices)[:, 2].min()
        z = max(on_table, np.max(below - underside, where=below > 0, initial=-np.inf))
        np.maximum(below, top + np.float32(z), out=below)
        y, x = self.offsets[tuple(place)]
        return rigid(translation=(x, y, z)) @ T


def _place(
    heap: _Heap, mesh: Mesh, random: np.random.Generator, gap: float, stack: bool, upright: bool
) -> Array | None:
    for attempt in range(_ATTEMPTS):
        sides, likelihoods = _stable_sides(mesh)
        lying = np.eye(4) if upright else _facing_down(sides[random.choice(len(sides), p=likelihoods)])
        T = turn((0, 0, 1), random.uniform(0, 360)) @ lying @ rigid(translation=-mesh.bounds.mean(0))
        underside = heap.surface(mesh, T, -1)
        inside, free = heap.places(underside, gap)
        crowded = gap == 0 and attempt >= _ATTEMPTS // 3
        if not stack and free.any():
            # Towards a point near the centre, so that the part comes up against its neighbours.
            distances = np.linalg.norm(heap.offsets[free] - random.normal(0, 25 * heap.cell, 2), axis=1)
            return heap.drop(mesh, T, np.argwhere(free)[np.argmin(distances)])
        if (stack or crowded) and inside.any():
            over = inside & (heap.heights > 0)
            choices = random.choice(np.argwhere(over if over.any() else inside), 6)
            place = min(choices, key=lambda at: (heap.under(underside, at) - underside).max())
            leaning = heap.lean(underside, place)
            if leaning[2, 2] > math.cos(math.radians(_STEEPEST_LEAN_DEGREES)):
                return heap.drop(mesh, leaning @ T, place)
            if attempt == _ATTEMPTS - 1:
                return heap.drop(mesh, T, place)
    return None


def arrange(
    obj_ids: Sequence[int],
    meshes: Mapping[int, Mesh] | None = None,
    *,
    seed: int = 0,
    radius: float = 100,
    gap: float = 0,
    stacked: int = 0,
    distractors: int = 0,
    upright: bool = False,
    coloured: bool = False,
) -> list[Part]:
    """One part per id, in that order, then the distractors, all within `radius` of the centre.

    `meshes` defaults to the procedural parts. With a `gap` of 0 parts touch, and those that find no
    room go on top, as do `stacked` of them in any case. Parts lie on a random stable side unless
    `upright`. Distractors have random colours, and so have all parts if `coloured`.
    """
    random = np.random.default_rng(seed)
    shapes = [part_mesh(obj_id) if meshes is None else meshes[obj_id] for obj_id in obj_ids]
    shapes += [distractor_mesh(int(random.integers(1 << 30))) for _ in range(distractors)]
    ids = [*obj_ids, *[DISTRACTOR] * distractors]
    sizes = np.array([np.linalg.norm(np.ptp(mesh.bounds, axis=0)) for mesh in shapes])
    heap, parts = _Heap(radius, sizes.max(initial=0) / 2), {}
    large_first = np.argsort(-sizes * random.uniform(0.7, 1.3, len(sizes)))
    for count, index in enumerate(large_first.tolist()):
        stack = count >= max(len(ids) - stacked, 1)
        T = _place(heap, shapes[index], random, gap, stack, upright)
        if T is None:
            raise InputError(
                f"{len(ids)} parts do not fit within {radius:g} mm of the table's centre,"
                f" {gap:g} mm apart. Use fewer parts, a smaller gap or a larger table."
            )
        red, green, blue = random.integers(40, 230, 3).tolist()
        painted = coloured or ids[index] == DISTRACTOR
        parts[index] = Part(ids[index], shapes[index], T, (red, green, blue) if painted else Part.colour)
    return [parts[index] for index in range(len(ids))]
