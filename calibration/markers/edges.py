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

from calibration.markers.families import Family
from viewsphere.arrays import Array, kernel
from viewsphere.geometry.camera import project_point

_MIN_CELL_PX = 1.8
_MIN_CONTRAST = 0.07
_MIN_FACING = 0.15
BIASES = 4
"""Towards black; away from a narrow cell, under slight and under heavy blur; and with a rounded corner."""
_LIGHT = (np.arange(256) / 255) ** 2.2
"""Lenses blur light, not grey values. Measured in grey, narrow cells would make markers 0.1% too small."""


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
    """`white` has a margin of two cells."""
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
    marker, lines, tried = _measure(
        np.ascontiguousarray(grey), lens, np.ascontiguousarray(planes), table.edges, table.starts,
        table.cell, wide, stride,
    )  # fmt: skip
    found = np.bincount(marker, minlength=len(planes))
    # A marker with a handful of edges in view can agree by chance.
    return Sightings(marker, lines), found / np.maximum(tried, 16 / stride)


@kernel
def _sample(grey: Array, u: float, v: float) -> float:
    column, row = np.uint32(u), np.uint32(v)
    right, below = column + np.uint32(1), row + np.uint32(1)
    a, b = u - column, v - row
    upper, lower = _LIGHT[grey[row, column]], _LIGHT[grey[below, column]]
    upper += a * (_LIGHT[grey[row, right]] - upper)
    lower += a * (_LIGHT[grey[below, right]] - lower)
    return upper + b * (lower - upper)


@kernel
def _measure(
    grey: Array, lens: Array, planes: Array, edges: Array, starts: Array, cell: float, wide: bool, stride: int
) -> tuple[Array, Array, Array]:
    height, width = grey.shape
    marker, lines = np.empty(len(edges), np.int64), np.empty((len(edges), 6 + BIASES))
    tried, profile, count = np.zeros(len(planes)), np.empty(13), 0
    reach = 3 if wide else 2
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
            step = (1.0 if wide else min(1.0, max(3.0 / half_cell, 0.4))) / 3
            au, av, tu, tv = au * step, av * step, tu * 0.3, tv * 0.3
            margin_u, margin_v = (reach + 3) * abs(au) + abs(tu), (reach + 3) * abs(av) + abs(tv)
            if not (margin_u <= u < width - 1 - margin_u and margin_v <= v < height - 1 - margin_v):
                continue
            tried[m] += 1
            for k in range(-reach - 3, reach + 4):
                pu, pv = u + k * au, v + k * av
                profile[k + 6] = _sample(grey, pu + tu, pv + tv) + _sample(grey, pu - tu, pv - tv)
            # The edge is where the profile is halfway between its values three steps to either side.
            best, offset, before = _MIN_CONTRAST, np.nan, 0.0
            for k in range(6 - reach, 7 + reach):
                excess = (
                    (profile[k - 1] + profile[k] + profile[k + 1]) / 1.5 - profile[k - 3] - profile[k + 3]
                )
                if before < 0 <= excess:
                    contrast = math.sqrt(profile[k + 3] + profile[k + 2]) - math.sqrt(
                        profile[k - 3] + profile[k - 4]
                    )
                    if contrast > best:
                        best, offset = contrast, k - 6 - excess / (excess - before)
                before = excess
            if offset == offset:
                marker[count] = m
                lines[count, 0], lines[count, 1] = x, y
                lines[count, 2], lines[count, 3] = u + offset * au, v + offset * av
                lines[count, 4], lines[count, 5], lines[count, 6] = nu, nv, 1.0
                closeness = math.exp(1 - half_cell)
                lines[count, 7], lines[count, 8] = edges[e, 4] * closeness**3, edges[e, 4] * closeness
                lines[count, 9] = edges[e, 5]
                count += 1
    return marker[:count], lines[:count], tried
