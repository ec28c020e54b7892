"""True-size sheets of a marker field, and of a calibration board.

A plate larger than the paper is cut into pieces along the gaps between markers, so that a badly joined
seam moves whole markers, which the survey measures, and never tears one.
"""

from itertools import pairwise

import cv2
import numpy as np
from manifold3d import CrossSection
from scipy.spatial import Voronoi

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.markers.design import TableShape
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.markers.pages import PLOTTER, Page, cell_squares, encode_pdf, printable
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply, invert

_LABEL_ROOM = 5.0
"""The millimetres round a piece of the plate, which hold its labels."""
_STRIP_GAP = 7.0
"""The millimetres between two strips of the rim, which hold the facets' numbers."""
_MOST_SECTORS = 12
"""A plate is first cut into at most this many sectors. Any that is still too large is then halved."""
_NEIGHBOURS, _TICK_ARM = 1.75, 0.07
"""Markers this many marker sizes apart get a tick between them, whose arms are this long."""
_OVERVIEW_RADIUS, _OVERVIEW_X, _INSTRUCTIONS_X = 70, -52, 28
"""The first page's layout, in millimetres from its centre."""
_LARGER_PAPER = f"Use larger paper (--paper a3 or {PLOTTER})"
_INSTRUCTIONS = """1. Print at 100%, on matt paper, and check the rulers.

2. Cut along the solid lines; fold along the dashed ones.

3. Glue the plate's pieces flat, edge to edge, as on the left.
    The two halves of each tick must meet.

4. Cover the centre with matt black card."""
_RIM_INSTRUCTIONS = """

5. Glue the rim strips to card, fold them, and fix them
    below the plate's edge, each facet under its number."""


def _ink(field: MarkerField, index: int, T_sheet_world: Array) -> Array:
    """(n, 4, 2) black cells of a marker."""
    cells = cell_squares(~field.family.cells(field.ids[index])) / field.family.side - 0.5
    corners = np.pad(cells * [1, -1] * field.sizes[index], ((0, 0), (0, 0), (0, 1)))
    return apply(T_sheet_world @ field.T_world_marker[index], corners)[..., :2]


def _closed(polygon: Array) -> Array:
    return np.vstack([polygon, polygon[:1]])


class _Plate:
    """The plate's markers, each with its Voronoi cell of paper, grouped into pieces that fit a page."""

    def __init__(self, table: TableShape, field: MarkerField, room: Array) -> None:
        self.table, self.field, self.room = table, field, room - 2 * _LABEL_ROOM
        self.centres = field.T_world_marker[:, :2, 3]
        far = 10 * table.diameter * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        self.cells = Voronoi(np.vstack([self.centres, far]))
        self.paper = CrossSection([table.outline[:, :2]]) - CrossSection.circle(table.free_diameter / 2, 180)
        round_the_table = np.argsort(np.arctan2(self.centres[:, 1], self.centres[:, 0]), kind="stable")
        for count in range(1, min(_MOST_SECTORS, len(field)) + 1):
            sectors = np.array_split(round_the_table, count)
            if all(map(self._fits, sectors)):
                break
        self.pieces = [piece for sector in sectors for piece in self._split(sector)]

    def outlines(self, piece: Array) -> list[Array]:
        regions = (self.cells.vertices[self.cells.regions[self.cells.point_region[i]]] for i in piece)
        nearest = sum((CrossSection.hull_points(region).offset(1e-4) for region in regions), CrossSection())
        return [_closed(np.array(polygon)) for polygon in (nearest ^ self.paper).to_polygons()]

    def laid_out(self, piece: Array) -> tuple[Array, Array]:
        """T_sheet_world that centres the piece with its long side across, and the room that it then takes."""
        corners = cv2.boxPoints(cv2.minAreaRect(np.vstack(self.outlines(piece)).astype(np.float32)))
        long, short = sorted(np.diff(corners[:3].astype(float), axis=0), key=lambda side: -side @ side)
        x, y = unit(long)
        T = np.eye(4)
        T[:2, :2] = [[x, y], [-y, x]]
        T[:2, 3] = -T[:2, :2] @ corners.mean(0)
        return T, np.linalg.norm([long, short], axis=1)

    def _fits(self, piece: Array) -> bool:
        return bool((self.laid_out(piece)[1] <= self.room).all())

    def _split(self, piece: Array) -> list[Array]:
        if self._fits(piece):
            return [piece]
        if len(piece) == 1:
            raise InputError(f"A marker with its surround does not fit on a page. {_LARGER_PAPER}.")
        long_side = self.laid_out(piece)[0][0, :2]
        halves = np.array_split(piece[np.argsort(self.centres[piece] @ long_side, kind="stable")], 2)
        return [part for half in halves for part in self._split(half)]

    def ticks(self, piece: Array) -> list[Array]:
        """Short lines across the seams, half-way between neighbouring markers of two pieces."""
        pairs = self.cells.ridge_points[(self.cells.ridge_points < len(self.field)).all(1)]
        a, b = self.centres[pairs[np.isin(pairs, piece).sum(1) == 1].T]
        size = self.field.sizes[0]
        near = np.linalg.norm(b - a, axis=1) < _NEIGHBOURS * size
        arms = _TICK_ARM * size * unit(b - a)[near, None] * np.array([[-1], [1]])
        return list((a + b)[near, None] / 2 + arms)

    def page(self, number: int, paper: str) -> Page:
        piece = self.pieces[number]
        T, size = self.laid_out(piece)
        page = Page(paper, f"Plate, piece {number + 1} of {len(self.pieces)}", size + 2 * _LABEL_ROOM)
        page.fill(np.vstack([_ink(self.field, index, T) for index in piece]))
        page.lines(line @ T[:2, :2].T + T[:2, 3] for line in self.outlines(piece) + self.ticks(piece))
        for facet, T_world_facet in enumerate(self.table.T_world_facet if self.table.rim_height else []):
            label = apply(T_world_facet, (0, 0, 3))
            if np.argmin(np.linalg.norm(self.centres - label[:2], axis=1)) in piece:
                page.text(apply(T, label)[:2], str(facet + 1), 6)
        return page

    def overview(self, paper: str) -> Page:
        page = Page(paper, f"Marker field for a table of {self.table.diameter:g} mm, seen from above")
        T = np.diag([_OVERVIEW_RADIUS / np.abs(self.table.outline).max()] * 3 + [1.0])
        T[0, 3] = _OVERVIEW_X
        page.fill(np.vstack([_ink(self.field, index, T) for index in range(len(self.field))]))
        for number, piece in enumerate(self.pieces if len(self.pieces) > 1 else []):
            page.lines(line * T[0, 0] + T[:2, 3] for line in self.outlines(piece))
            middle = self.centres[piece].mean(0)
            at = (
                unit(middle) * 0.4 * self.table.free_diameter if len(self.pieces) <= _MOST_SECTORS else middle
            )
            page.text(at * T[0, 0] + T[:2, 3], str(number + 1), 14)
        for facet, T_world_facet in enumerate(self.table.T_world_facet if self.table.rim_height else []):
            page.text(apply(T @ T_world_facet, (0, 0, 3 / T[0, 0]))[:2], str(facet + 1), 5)
        page.text(
            (_INSTRUCTIONS_X, 0), _INSTRUCTIONS + _RIM_INSTRUCTIONS * bool(self.table.rim_height), 8, "left"
        )
        return page


def _rim_pages(table: TableShape, field: MarkerField, paper: str) -> list[Page]:
    """The rim unrolled and cut into strips, at a fold where possible and else between two markers."""
    (width, height), pitch = printable(paper), table.facet_width
    if paper.lower() == PLOTTER:
        width, height = max(table.diameter, 2 * pitch), table.facets * (table.rim_height + _STRIP_GAP)
    facets = np.argmax(field.T_world_marker[:, :3, 2] @ table.T_world_facet[:, :3, 2].T, axis=1)
    T_rim_world = invert(table.T_world_facet)[facets]
    T_rim_world[:, 0, 3] += (facets + 0.5) * pitch
    positions = (T_rim_world @ field.T_world_marker)[:, 0, 3]
    folds = np.arange(table.facets + 1) * pitch
    between = np.convolve(np.sort(positions), [0.5, 0.5], "valid")
    allowed, cuts = folds if pitch <= width else np.append(between, folds[[0, -1]]), [0.0]
    per_page = int(height / (table.rim_height + _STRIP_GAP))
    while cuts[-1] < folds[-1]:
        cuts.append(allowed[allowed <= cuts[-1] + width].max())
        if cuts[-1] == cuts[-2] or not per_page:
            raise InputError(f"A piece of the rim does not fit on a page. {_LARGER_PAPER}.")
    strips, half = list(pairwise(cuts)), table.rim_height / 2
    pages: list[Page] = []
    for first in range(0, len(strips), per_page):
        batch = strips[first : first + per_page]
        needed = len(batch) * (table.rim_height + _STRIP_GAP)
        page = Page(paper, f"Rim, sheet {len(pages) + 1}; the numbers mark the top edge", (width, needed))
        for row, (start, end) in enumerate(batch):
            shift = np.array([-width / 2 - start, needed * (0.5 - (row + 1) / len(batch)) + half])
            on_strip = np.flatnonzero((positions > start) & (positions < end)).tolist()
            page.fill(np.vstack([_ink(field, i, T_rim_world[i]) for i in on_strip]) + shift)
            page.lines(
                [_closed(np.array([[start, -half], [end, -half], [end, half], [start, half]])) + shift]
            )
            inner = folds[(folds > start + 1e-6) & (folds < end - 1e-6)]
            page.lines((np.array([[x, -half], [x, half]]) + shift for x in inner), dashed=True)
            for index in on_strip:
                page.text(np.add(shift, [positions[index], half + 2]), str(facets[index] + 1), 6)
        pages.append(page)
    return pages


def field_sheets(table: TableShape, field: MarkerField, paper: str = "a4") -> bytes:
    """A PDF: how to assemble the field, the plate's pieces, then the rim's strips."""
    on_plate = field.T_world_marker[:, 2, 2] > 0.5
    plate = _Plate(table, field.subset(on_plate), printable(paper))
    pages = [plate.overview(paper), *(plate.page(number, paper) for number in range(len(plate.pieces)))]
    return encode_pdf(pages + ([] if on_plate.all() else _rim_pages(table, field.subset(~on_plate), paper)))


def fits_on(board: Board, paper: str) -> bool:
    return bool((np.sort(np.ptp(board.extent, axis=0)) <= np.sort(printable(paper))).all())


def board_sheet(board: Board, paper: str = "a4") -> bytes:
    """A one-page PDF, headed by the options that `calibrate intrinsics` needs for it."""
    size = np.ptp(board.extent, axis=0)
    upright = size[1] > size[0]
    size = size[::-1] if upright else size
    if not fits_on(board, paper):
        raise InputError(
            f"A {size[0]:g}×{size[1]:g} mm board does not fit on a page. {_LARGER_PAPER} or smaller squares."
        )
    page = Page(paper, board.options, size)
    squares = np.vstack([corner + pitch * cell_squares(ink) for corner, pitch, ink in board.black_grids()])
    squares -= board.extent.mean(0)
    page.fill(squares[..., ::-1] if upright else squares * [1, -1])
    return encode_pdf([page])
