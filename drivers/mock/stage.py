"""What simulated parts stand on: a marker table with its faults, a calibration board, or a plain table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.markers.design import TableShape
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.drivers.mock.prints import PrintedPatch, Prints, grid_outline, polygon_outline
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.transforms import apply, from_vector, rigid, turn
from viewsphere.io.documents import Schema

PAPER, INK, CLOTH = 0.82, 0.035, 0.04
"""The share of light that each reflects."""
_UP = np.array([0.0, 0.0, 1.0])
_BENCH_RADIUS, _BENCH_BELOW_RIM = 900.0, 30.0
_PEEL_LIFT = 0.15
"""How far a peeling corner stands off the table, in marker sizes."""


class FieldFaults(Schema):
    """How the table as built differs from its drawing. The default is no fault."""

    shift_mm: float = Field(default=0, ge=0)
    """Standard deviation of each marker's place along its sheet, per axis."""
    turn_degrees: float = Field(default=0, ge=0)
    """Standard deviation of each marker's turn on its sheet."""
    scale: float = Field(default=1, gt=0.5, lt=2)
    """The printer's scale. The table is cut to the print, so all of it scales."""
    bow_mm: float = 0
    """How far the plate's edge lies above its centre."""
    peeling: int = Field(default=0, ge=0)
    """How many markers curl up at one corner."""
    duplicates: int = Field(default=0, ge=0)
    """How many markers are covered by a second print of another."""
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True, eq=False)
class SimulatedStage:
    """What the parts stand on, as depth and colour cameras each see it."""

    solid: Mesh
    """What depth sensors see."""
    patches: Sequence[PrintedPatch]
    """What colour cameras see: shades on a convex body, before a dark cloth."""
    field: MarkerField | None = None
    """The markers as they truly lie. A duplicated id stands here twice."""
    peeling_ids: tuple[int, ...] = ()
    duplicated_ids: tuple[int, ...] = ()

    @cached_property
    def prints(self) -> Prints:
        return Prints.of(self.patches)


def _circle(radius: float, z: float = 0.0, sides: int = 96) -> Array:
    angles = np.arange(sides) * 2 * np.pi / sides
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.full(sides, z)])


def _rectangle(low: Array, high: Array) -> Array:
    return np.array([[*low, 0], [high[0], low[1], 0], [*high, 0], [low[0], high[1], 0]], float)


def _fan(corners: Array) -> Mesh:
    second = np.arange(1, len(corners) - 1)
    return Mesh(corners, np.column_stack([0 * second, second, second + 1]))


def _band(upper: Array, lower: Array) -> Mesh:
    """Triangles between two loops of as many corners."""
    count = len(upper)
    here, ahead = np.arange(count), (np.arange(count) + 1) % count
    faces = [(here, here + count, ahead + count), (here, ahead + count, ahead)]
    return Mesh(np.vstack([upper, lower]), np.hstack(faces).T)


def _as_built(points: Array, table: TableShape, faults: FieldFaults) -> Array:
    lift = faults.bow_mm * (points[..., :2] ** 2).sum(-1, keepdims=True) / (table.diameter / 2) ** 2
    return (points + lift * _UP) * faults.scale


def _glued(field: MarkerField, table: TableShape, faults: FieldFaults, random: np.random.Generator) -> Array:
    """T_world_marker on the table as built."""
    spread = np.array([0, 0, np.radians(faults.turn_degrees), faults.shift_mm, faults.shift_mm, 0])
    poses = field.T_world_marker @ from_vector(random.normal(size=(len(field), 6)) * spread)
    x, y, _ = poses[:, :3, 3].T
    slope = 2 * faults.bow_mm / (table.diameter / 2) ** 2 * (poses[:, 2, 2] > 0.5)
    tilts = from_vector(np.column_stack([slope * y, -slope * x, np.zeros((len(field), 4))]))
    poses[:, :3, :3] = tilts[:, :3, :3] @ poses[:, :3, :3]
    poses[:, :3, 3] = _as_built(poses[:, :3, 3], table, faults)
    return poses


def _marker_patch(field: MarkerField, index: int, peeling: bool) -> PrintedPatch:
    size, T = field.sizes[index], field.T_world_marker[index]
    ink = ~field.family.cells(field.ids[index])[::-1]
    outline = grid_outline((-size / 2, -size / 2), size / field.family.side, ink)
    if peeling:
        past_diagonal = np.maximum(outline[..., 0] + outline[..., 1], 0) / size
        outline[..., 2] = _PEEL_LIFT * size * past_diagonal**2
    return PrintedPatch(apply(T, outline), T[:3, 2], INK - PAPER)


def marker_table(table: TableShape, field: MarkerField, faults: FieldFaults | None = None) -> SimulatedStage:
    """The turntable with `field` glued on, above a bench."""
    faults = faults or FieldFaults()
    random = np.random.default_rng(faults.seed)
    poses = _glued(field, table, faults, random)
    # Faults go on the plate first, where every view shows them.
    order = np.argsort(random.random(len(field)) - (poses[:, 2, 2] > 0.5))
    peeling, covered, copied, _ = np.split(
        order, np.cumsum([faults.peeling, faults.duplicates, faults.duplicates])
    )
    ids = field.ids.copy()
    ids[covered[: len(copied)]] = ids[copied]
    true_field = MarkerField(field.family, ids, field.sizes * faults.scale, poses)

    def patch(corners: Array, normal: Array, step: float) -> PrintedPatch:
        return PrintedPatch(_as_built(polygon_outline(corners), table, faults), normal, step)

    top = table.outline
    bottom = top - table.rim_height * _UP
    patches = [patch(top, _UP, PAPER - CLOTH), patch(_circle(table.free_diameter / 2), _UP, INK - PAPER)]
    for k, T in enumerate(table.T_world_facet):
        corners = np.array([top[k], bottom[k], bottom[(k + 1) % len(top)], top[(k + 1) % len(top)]])
        patches.append(patch(corners, T[:3, 2], PAPER - CLOTH))
    patches += [_marker_patch(true_field, index, index in peeling) for index in range(len(field))]

    loops = [top * share for share in np.linspace(0, 1, 13 if faults.bow_mm else 2)] + [bottom]
    body = join([_band(upper, lower) for upper, lower in pairwise(loops)])
    bench = _fan(_circle(max(_BENCH_RADIUS, table.diameter), -table.rim_height - _BENCH_BELOW_RIM, 24))
    solid = join([Mesh(_as_built(body.vertices, table, faults), body.faces), bench])
    return SimulatedStage(
        solid, patches, true_field, tuple(ids[peeling].tolist()), tuple(ids[copied].tolist())
    )


def plain_table(width: float = 1200, length: float = 900, shade: float = 0.35) -> SimulatedStage:
    """A bare table top at z = 0, above a floor."""
    half = np.array([width, length]) / 2
    top = _rectangle(-half, half)
    solid = join([_fan(top), _fan(_circle(4000, -750, 8))])
    return SimulatedStage(solid, [PrintedPatch(polygon_outline(top), _UP, shade - CLOTH)])


def bare_floor(z: float, shade: float = 0.12) -> SimulatedStage:
    """A level floor at this height, for a world whose parts bring their own furniture."""
    outline = _circle(4000, z, 8)
    return SimulatedStage(_fan(outline), [PrintedPatch(polygon_outline(outline), _UP, shade - CLOTH)])


def board_placement(board: Board) -> Array:
    """T_world_board of `calibration_board`: centred on the origin, face up, its top towards +y."""
    return turn((1, 0, 0), 180) @ rigid(translation=-board.points.mean(0))


def calibration_board(board: Board, bow_mm: float = 0.0) -> SimulatedStage:
    """A board with a white margin. `bow_mm` lifts its left and right ends."""
    T_world_board = board_placement(board)
    sheet = _rectangle(board.extent[0] - board.square, board.extent[1] + board.square)

    def patch(outline: Array, step: float) -> PrintedPatch:
        placed = apply(T_world_board, outline[:, ::-1])
        placed[..., 2] += bow_mm * (placed[..., 0] / ((board.columns - 1) * board.square / 2)) ** 2
        return PrintedPatch(placed, _UP, step)

    patches = [patch(polygon_outline(sheet), PAPER - CLOTH)]
    patches += [patch(grid_outline(*grid), INK - PAPER) for grid in board.black_grids()]
    return SimulatedStage(_fan(apply(T_world_board, sheet[::-1])), patches)
