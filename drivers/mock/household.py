"""Household things (boxes, cans, bottles, bowls, mugs), and heaps of them on a table at z = 0."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import rigid, turn

_CELL_MM = 4.0
_CELLS = 320
_HIGHEST_MM = 360
_FAR_MM = 50_000.0
"""From here the pinhole renderer sees the table almost without perspective."""


def _loft(rings: Array) -> Mesh:
    """The surface through (rings, points, 3), each ring closed and anticlockwise from above."""
    count, points = rings.shape[:2]
    here = np.arange((count - 1) * points).reshape(-1, points)
    beside = np.roll(here, -1, 1)
    faces = np.stack([here, beside, beside + points, here, beside + points, here + points], -1)
    return Mesh(rings.reshape(-1, 3), faces)


def _revolve(profile: Sequence[tuple[float, float]] | Array, steps: int = 36) -> Mesh:
    """A profile of (radius, z), from the bottom's centre outwards, turned about z."""
    radius, z = np.transpose(profile)[..., None]
    angles = np.linspace(0, 2 * np.pi, steps, endpoint=False)
    return _loft(np.dstack([radius * np.cos(angles), radius * np.sin(angles), z + 0 * angles]))


def _handle(random: Generator, wall: float, height: float, upright: bool) -> Mesh:
    """A ring half sunk in the wall: upright on a mug, level on a pot."""
    bend, thickness = random.uniform(0.2, 0.33) * min(height, 100), random.uniform(4, 7)
    around, along = np.linspace(0, 2 * np.pi, 8, endpoint=False), np.linspace(-1.7, 1.7, 10)[:, None]
    reach = bend + thickness * np.cos(around)
    ring = _loft(
        np.dstack(
            [reach * np.cos(along), -1.3 * thickness * np.sin(around) + 0 * along, reach * np.sin(along)]
        )
    )
    level = height * (0.55 if upright else 0.85)
    return ring.transformed(rigid(None, (wall + 2, 0, level)) @ turn((1, 0, 0), 0 if upright else 90))


def box(random: Generator) -> Mesh:
    """A box, from a matchbox to a cereal packet or a book, with rounded corners and bulging sides."""
    length = random.uniform(60, 290)
    width = max(length * random.uniform(0.35, 0.9), 40)
    height = random.uniform(15, min(width, 95))
    corner = random.uniform(0.5, 4) if random.random() < 0.85 else random.uniform(5, width / 4)
    angles = np.radians([quarter * 90 + step for quarter in range(4) for step in (1, 45, 89)])
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.sign(arc) * (length / 2 - corner, width / 2 - corner) + corner * arc
    bulge, taper = random.uniform(-1, 2.5), 1 if random.random() < 0.9 else random.uniform(0.85, 1)
    levels = [
        (0, -bulge),
        (0.6, -0.7 * bulge),
        (taper, 0),
        (1, height),
        (0.6, height + 0.7 * bulge),
        (0, height + bulge),
    ]
    return _loft(np.array([np.column_stack([outline * scale, np.full(12, z)]) for scale, z in levels]))


def carton(random: Generator) -> Mesh:
    """A carton with a gable, or one that is pinched shut like a bag."""
    width, depth, height = random.uniform(55, 130), random.uniform(45, 80), random.uniform(110, 220)
    corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (width / 2, depth / 2)
    eaves = height * random.uniform(0.6, 0.85)
    levels = [
        ((0, 0), 0),
        ((1, 1), 0),
        ((1, 1), eaves),
        ((1, 0.06), height),
        ((1, 0.06), height + 12),
        ((0, 0), height + 12),
    ]
    return _loft(np.array([np.column_stack([corners * scale, np.full(4, z)]) for scale, z in levels]))


def can(random: Generator) -> Mesh:
    """A tin, a tube or a tub, perhaps with a lid or a sunken top."""
    radius = random.uniform(20, 50) if random.random() < 0.65 else random.uniform(50, 100)
    height = random.uniform(55, 250) if radius < 50 else random.uniform(35, 170)
    foot = radius * (1 if random.random() < 0.7 else random.uniform(0.7, 1))
    lip, lid, sunk = random.choice([0, 0, 2, 3]), random.uniform(6, 20), random.choice([0, 0, 3, 7, 13])
    side = [(0, 0), (foot, 0), (radius, height - lid), (radius + lip, height - lid), (radius + lip, height)]
    return _revolve([*side, (radius - 3, height), (radius - 4, height - sunk), (0, height - sunk)])


def bottle(random: Generator) -> Mesh:
    radius, height = random.uniform(24, 48), random.uniform(100, 260)
    neck, shoulder = radius * random.uniform(0.35, 0.8), height * random.uniform(0.55, 0.8)
    throat = shoulder + (height - shoulder) * random.uniform(0.3, 0.7)
    curve = [(radius, shoulder), (0.7 * radius + 0.3 * neck, (shoulder + throat) / 2), (neck, throat)]
    mesh = _revolve([(0, 0), (radius, 0), *curve, (neck, height), (0, height)])
    return Mesh(mesh.vertices * (1, random.choice([1, 1, 0.65]), 1), mesh.faces)


def _vessel(random: Generator, radius: float, height: float, foot: float) -> Mesh:
    rise = np.linspace(0, 1, 8) ** 1.6
    roundness = random.uniform(1, 3)
    outside = np.column_stack([foot + (radius - foot) * (1 - (1 - rise) ** roundness), height * rise])
    outside[-1, 0] += random.choice([0, 0, 3, 6])
    wall = random.uniform(3, 7)
    inside = np.column_stack([outside[:, 0] - wall, wall + outside[:, 1] * (1 - wall / height)])
    return _revolve(np.vstack([(0, 0), outside, inside[::-1], (0, wall)]))


def bowl(random: Generator) -> Mesh:
    radius, height = random.uniform(50, 115), random.uniform(35, 105)
    body = _vessel(random, radius, height, radius * random.uniform(0.35, 0.9))
    if random.random() < 0.8:
        return body
    grip = _handle(random, radius, height, upright=False)
    return join([body, grip, grip.transformed(turn((0, 0, 1), 180))])


def mug(random: Generator) -> Mesh:
    radius, height = random.uniform(32, 55), random.uniform(60, 140)
    body = _vessel(random, radius, height, radius * random.uniform(0.65, 1))
    return join([body, _handle(random, radius - 2, height, upright=True)]) if random.random() < 0.7 else body


def ball(random: Generator) -> Mesh:
    angles, radius = np.linspace(0, np.pi, 14), random.uniform(25, 60)
    return _revolve(radius * np.column_stack([np.sin(angles), -np.cos(angles) * random.uniform(0.8, 1.3)]))


# Each kind, how often it is met, and the turns about x and y in which it may rest, with repeats for weight.
_KINDS = (
    (box, 0.47, ((0, 0), (0, 0), (90, 0), (0, 90))),
    (carton, 0.03, ((0, 0), (0, 0), (90, 0))),
    (can, 0.22, ((0, 0), (0, 0), (0, 0), (180, 0), (90, 0), (90, 0))),
    (bottle, 0.06, ((0, 0), (0, 0), (90, 0))),
    (bowl, 0.1, ((0, 0), (0, 0), (0, 0), (180, 0))),
    (mug, 0.1, ((0, 0), (0, 0), (0, 0), (0, 0), (180, 0), (90, 0))),
    (ball, 0.02, ((0, 0),)),
)


def household_thing(random: Generator, boxes_only: bool = False) -> Mesh:
    """A thing of a random kind, size and colour, turned onto one of the sides on which it may rest."""
    make, _, rests = _KINDS[0 if boxes_only else random.choice(len(_KINDS), p=[kind[1] for kind in _KINDS])]
    about_x, about_y = rests[random.integers(len(rests))]
    mesh = make(random).transformed(turn((1, 0, 0), about_x) @ turn((0, 1, 0), about_y))
    colours = random.uniform(30, 230, 3) + random.normal(0, random.uniform(0, 70), mesh.vertices.shape)
    return Mesh(mesh.vertices - mesh.bounds.mean(0), mesh.faces, colours.clip(0, 255).astype(np.uint8))


@dataclass(frozen=True)
class _Footprint:
    """A turned mesh as two height maps round its origin, infinite where it is not."""

    T: Array
    under: Array
    over: Array

    @classmethod
    def of(cls, mesh: Mesh, T: Array) -> "_Footprint":
        half = int(np.abs(mesh.transformed(T).bounds[:, :2]).max() / _CELL_MM) + 2
        K = np.array([[_FAR_MM / _CELL_MM, 0, half], [0, _FAR_MM / _CELL_MM, half], [0, 0, 1]])
        maps = []
        for side in (1, -1):
            T_camera_model = rigid(np.diag([1, 1, side]), (0, 0, _FAR_MM)) @ T
            depth = render([(mesh, T_camera_model)], K, (2 * half + 1, 2 * half + 1)).depth
            maps.append(side * np.where(depth > 0, depth - _FAR_MM, np.inf))
        return cls(T, *maps)

    def window(self, cell: Array) -> tuple[slice, slice]:
        half = len(self.under) // 2
        x, y = (min(max(round(place), half), _CELLS - half - 1) for place in cell.tolist())
        return slice(y - half, y + half + 1), slice(x - half, x + half + 1)

    def drop(self, heap: Array, cell: Array) -> tuple[float, bool]:
        """The height of the origin at rest on `heap`, and whether the origin is over what carries it."""
        lift = heap[self.window(cell)] - self.under
        contacts = np.argwhere(lift > lift.max() - 3).astype(np.int32)
        centre = (len(lift) // 2,) * 2
        return float(lift.max()), cv2.pointPolygonTest(cv2.convexHull(contacts), centre, True) > -1


def _lean(mesh: Mesh, upright: _Footprint, heap: Array, cell: Array) -> _Footprint:
    """Tips the mesh away from what it hit, as far as that lowers it."""
    lift = heap[upright.window(cell)] - upright.under
    y, x = np.argwhere(lift > lift.max() - 3).mean(0) - len(lift) // 2 + 1e-3
    tilted = (_Footprint.of(mesh, turn((y, -x, 0), angle) @ upright.T) for angle in range(6, 62, 6))
    return min([upright, *tilted], key=lambda footprint: footprint.drop(heap, cell)[0])


def heap_up(
    meshes: Sequence[Mesh], random: Generator, spread: float, piled: float, hiding: float = 0
) -> list[Array]:
    """T_world_model of each centred mesh: apart, pushed together, or (a share `piled`) stacked or leaning.

    A share `hiding` of the tall ones stand before another, as seen from +x.
    """
    heap = np.zeros((_CELLS, _CELLS), np.float32)
    poses: list[Array] = []
    cells: list[Array] = []
    yaws: list[float] = []
    for mesh in meshes:
        cell, yaw = _CELLS / 2 + random.uniform(-1, 1, 2) * spread / _CELL_MM, random.uniform(0, 360)
        on_top = bool(cells) and random.random() < piled
        directions = random.uniform(0, 2 * np.pi, 3)
        extent = np.ptp(mesh.bounds, axis=0)
        if hiding and cells and extent[2] > 1.5 * extent[:2].min() and random.random() < hiding:
            on_top, directions = False, random.normal(0, 0.1, 1)
            cell = cells[random.integers(len(cells))]
            yaw = random.normal(0 if extent[0] > extent[1] else 90, 15)
        elif on_top or (cells and random.random() < 0.5):
            neighbour = random.integers(len(cells))
            cell = cells[neighbour] + random.normal(0, random.choice([10, 30, 60]), 2) / _CELL_MM
            # People line things up, which makes the hardest case: neighbours with parallel faces.
            if random.random() < 0.45:
                yaw = yaws[neighbour] + random.normal(0, 5) + random.choice([0, 0, 90])
        yaws.append(yaw)
        footprint = _Footprint.of(mesh, turn((0, 0, 1), yaw))
        z, steady = footprint.drop(heap, cell)
        if not on_top or z + footprint.over.max() > _HIGHEST_MM:
            cell = _slide_clear(footprint, heap, cell, directions)
        elif not steady:
            footprint = _lean(mesh, footprint, heap, cell)
        z, _ = footprint.drop(heap, cell)
        rows, columns = window = footprint.window(cell)
        heap[window] = np.maximum(heap[window], footprint.over + z)
        cells.append(np.array([columns.start + columns.stop - 1, rows.start + rows.stop - 1]) / 2)
        poses.append(rigid(None, (*(cells[-1] - _CELLS / 2) * _CELL_MM, z)) @ footprint.T)
    return poses


def _slide_clear(footprint: _Footprint, heap: Array, start: Array, directions: Array) -> Array:
    """The nearest place, along one of a few directions, where the mesh stands on the table itself."""
    on_table = -footprint.under.min() + 0.5
    ways = np.column_stack([np.cos(directions), np.sin(directions)])
    for step in range(_CELLS // 2):
        for cell in start + step * ways:
            if (heap[footprint.window(cell)] - footprint.under).max() <= on_table:
                return cell
    return start
