"""Measuring the black-white cell edges of markers whose place in the image is roughly known.

Blur, gamma and ink push every edge towards one side. A marker's outline alone would therefore change size,
but cell edges face both ways, so the push can be fitted, and there are ten times as many of them.
Blur also widens narrow cells and rounds corners. Each edge states how exposed it is to each of these biases.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.profiles import edge_offsets
from viewsphere.geometry.camera import project_point
from viewsphere.jit import kernel

_MIN_CELL_PX = 1.8
"""Narrower cells blur into each other."""
_MIN_FACING = 0.15
"""The least ratio of a cell's width to its length in the image, which is a slant of about 81°."""
BIASES = 4
"""The biases of an edge: towards black, away from a narrow cell (slight and heavy blur), and at a corner."""
_LEAST_EDGES = 16
"""The share found is taken of at least so many edges, since a handful can agree by chance."""
_NARROW_STEP_PX, _LEAST_STEP = 3.0, 0.4
"""Three steps of the exact search span so many pixels, but from 0.4 to 1 times half a cell."""
_LANE_OFFSET = 0.3
"""In half cells: a profile is the sum of two lanes, this far to either side of the edge's middle."""


@dataclass(frozen=True)
class EdgeTable:
    """The edges of several markers, each one cell long, in marker widths from the marker's centre."""

    edges: Array
    """(n, 6): the middle x, y; the direction x, y from black to white; whether the black side (1) or the
    white (-1) alone is one cell wide; and the white cells beside its two, less the black, halved."""
    starts: Array
    """Marker i has edges[starts[i]:starts[i + 1]]."""
    cell: float

    @classmethod
    def of(cls, family: Family, ids: Iterable[int | None]) -> "EdgeTable":
        """An id of None stands for a marker not yet read, of which only the outline is known."""
        parts = [_edges_of(family, marker_id) for marker_id in ids]
        starts = np.cumsum([0, *map(len, parts)])
        return cls(np.vstack([np.empty((0, 6)), *parts]), starts, 1 / family.side)


@cache
def _edges_of(family: Family, marker_id: int | None) -> Array:
    side = family.side
    cells = np.zeros((side, side), bool) if marker_id is None else family.cells(marker_id)
    white = np.pad(cells, 2, constant_values=True).astype(int)
    along, across, sign, *traits = _edges_within_rows(white)
    upright = [across, -along, sign, 0 * sign, *traits]
    along, across, sign, *traits = _edges_within_rows(white.T)
    return np.hstack([upright, [along, -across, 0 * sign, -sign, *traits]]).T.copy()


def _edges_within_rows(white: Array) -> list[Array]:
    """The edges between neighbours in a row, as columns for `EdgeTable`. `white` has a margin of 2."""
    side, steps = len(white) - 4, np.diff(white, axis=1)
    row, left = np.nonzero(steps)
    narrow = white[row, left - 1] + white[row, left + 2] - 1
    beside = np.sum([white[row + down, left + right] for down in (-1, 1) for right in (0, 1)], 0) - 2
    return [(row - 1.5) / side - 0.5, (left - 1) / side - 0.5, steps[row, left], narrow, beside]


@dataclass(frozen=True)
class Sightings:
    """Points of markers, each seen to lie on a line of one image."""

    marker: Array
    """(n,) positions in the field, ascending."""
    lines: Array
    """(n, 6 + BIASES): marker x, y; a pixel u, v of the line; its unit normal; its share of each bias."""

    def __len__(self) -> int:
        return len(self.marker)

    def subset(self, keep: Array) -> "Sightings":
        return Sightings(self.marker[keep], np.compress(keep, self.lines, axis=0))

    @classmethod
    def of_corners(cls, marker: Array, points: Array, pixels: Array) -> "Sightings":
        """A corner is two lines, an upright and a level one. `pixels` is (markers, 4, 2)."""
        order = np.argsort(marker)
        lines = np.zeros((len(marker), 4, 2, 6 + BIASES))
        lines[..., :2], lines[..., 2:4] = points[:, None, :2], pixels[order][:, :, None]
        lines[..., 4:6] = np.eye(2)
        return cls(np.repeat(marker[order], 8).astype(np.int64), lines.reshape(-1, 6 + BIASES))


def measure_edges(
    grey: Array, lens: Array, planes: Array, table: EdgeTable, *, wide: bool = False, stride: int = 1
) -> tuple[Sightings, Array]:
    """The edges found, and for each marker the share of its edges in view that were found.

    `planes[i] @ (x, y, 1)` is a point of marker i, which `lens` projects. A `wide` search reaches half a
    cell; the other is more exact, and reaches about two pixels. `stride` skips edges, for speed.
    """
    reach = 3 if wide else 2
    marker, edge, probes = _probes(
        grey.shape, lens, np.ascontiguousarray(planes), table.edges, table.starts, table.cell, reach, stride
    )
    tried = np.bincount(marker, minlength=len(planes))
    offsets = edge_offsets(grey, probes, reach)
    seen = Sightings(*_lines(marker, edge, table.edges, probes, offsets))
    return seen, np.bincount(seen.marker, minlength=len(planes)) / np.maximum(tried, _LEAST_EDGES / stride)


@kernel
def _probes(
    shape: tuple[int, int],
    lens: Array,
    planes: Array,
    edges: Array,
    starts: Array,
    cell: float,
    reach: int,
    stride: int,
) -> tuple[Array, Array, Array]:
    """For each edge in view: its marker, its row of `edges`, and its probe.

    A probe is a pixel, a step across the edge, a step along it, the edge's normal, and half a cell in pixels.
    """
    (height, width), most, count = shape, len(edges) // stride + len(planes), 0
    marker, edge, probes = np.empty(most, np.int64), np.empty(most, np.int64), np.empty((most, 9))
    for m in range(len(planes)):
        M = planes[m]
        if not M[2, 2] > 0:
            continue
        for e in range(starts[m], starts[m + 1], stride):
            x, y, dx, dy = edges[e, 0], edges[e, 1], edges[e, 2] * cell / 2, edges[e, 3] * cell / 2
            X, Y = M[0, 0] * x + M[0, 1] * y + M[0, 2], M[1, 0] * x + M[1, 1] * y + M[1, 2]
            Z = M[2, 0] * x + M[2, 1] * y + M[2, 2]
            u, v = project_point(lens, X, Y, Z)
            # Half a cell across the edge and along it, in the image.
            au, av = project_point(
                lens, X + M[0, 0] * dx + M[0, 1] * dy, Y + M[1, 0] * dx + M[1, 1] * dy,
                Z + M[2, 0] * dx + M[2, 1] * dy,
            )  # fmt: skip
            tu, tv = project_point(
                lens, X + M[0, 0] * dy - M[0, 1] * dx, Y + M[1, 0] * dy - M[1, 1] * dx,
                Z + M[2, 0] * dy - M[2, 1] * dx,
            )  # fmt: skip
            au, av, tu, tv = au - u, av - v, tu - u, tv - v
            length = math.sqrt(tu * tu + tv * tv)
            nu, nv = tv / length, -tu / length
            half_cell = nu * au + nv * av  # negative when the marker is seen from behind
            if not (2 * half_cell >= _MIN_CELL_PX and half_cell >= _MIN_FACING * length and Z > 0):
                continue
            step = (1.0 if reach > 2 else min(1.0, max(_NARROW_STEP_PX / half_cell, _LEAST_STEP))) / 3
            au, av, tu, tv = au * step, av * step, tu * _LANE_OFFSET, tv * _LANE_OFFSET
            margin_u, margin_v = (reach + 3) * abs(au) + abs(tu), (reach + 3) * abs(av) + abs(tv)
            if margin_u <= u < width - 1 - margin_u and margin_v <= v < height - 1 - margin_v:
                marker[count], edge[count] = m, e
                for column, value in enumerate((u, v, au, av, tu, tv, nu, nv, half_cell)):
                    probes[count, column] = value
                count += 1
    return marker[:count], edge[:count], probes[:count]


@kernel
def _lines(marker: Array, edge: Array, edges: Array, probes: Array, offsets: Array) -> tuple[Array, Array]:
    """The fields of `Sightings`, for the probes that found an edge."""
    markers, lines, row = np.empty(len(offsets), np.int64), np.empty((len(offsets), 6 + BIASES)), 0
    for i in range(len(offsets)):
        if math.isnan(offsets[i]):
            continue
        e, closeness = edge[i], math.exp(1 - probes[i, 8])
        lines[row, 0], lines[row, 1] = edges[e, 0], edges[e, 1]
        lines[row, 2] = probes[i, 0] + offsets[i] * probes[i, 2]
        lines[row, 3] = probes[i, 1] + offsets[i] * probes[i, 3]
        lines[row, 4], lines[row, 5], lines[row, 6] = probes[i, 6], probes[i, 7], 1.0
        lines[row, 7], lines[row, 8] = edges[e, 4] * closeness**3, edges[e, 4] * closeness
        lines[row, 9], markers[row] = edges[e, 5], marker[i]
        row += 1
    return markers[:row], lines[:row]
