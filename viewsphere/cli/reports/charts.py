"""The charts of all reports, as data for the `draw` macro of templates/charts.html, which writes SVG.

SVG gives each mark a tooltip, and importing matplotlib would add a third to the time of a small build.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

PALETTE = ("#2166ac", "#e08214", "#1b9e77", "#b2182b", "#7b5fb5", "#8c6d31", "#d95fa8", "#566173")
BAR_WIDTH = 0.8
"""The share of a category's width that its bars fill."""
_GOOD_TO_BAD = np.array([[33, 102, 172], [146, 197, 222], [244, 165, 130], [178, 24, 43]])
_WIDTH, _HEIGHT = 380, 240
_LEFT, _TOP, _RIGHT, _BOTTOM = 52, 8, 14, 38
"""Margins round the plot area, which hold the ticks and the labels."""
_TICK_INTERVALS = 5
_LEAST_RANGE = 1e-3
"""An axis over equal values still needs a length."""


def shade(share: float) -> str:
    """A colour from blue at 0 to red at 1."""
    stops = np.linspace(0, 1, len(_GOOD_TO_BAD))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _GOOD_TO_BAD.T)


def _round_ticks(low: float, high: float) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, from at or below `low` to at or above `high`."""
    rough = max(high - low, _LEAST_RANGE) / _TICK_INTERVALS
    step = min(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    first = np.floor(low / step)
    return list(np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step + 0)  # + 0 mends -0


@dataclass(frozen=True)
class ChartAxis:
    """Runs from `start`, at the left or the bottom, to `end`. Each tick is a value and its text."""

    label: str
    start: float
    end: float
    ticks: list[tuple[float, str]]

    @classmethod
    def between(cls, label: str, start: float, end: float) -> Self:
        low, high = sorted((start, end))
        return cls(label, start, end, [(t, f"{t:g}") for t in _round_ticks(low, high) if low <= t <= high])

    @classmethod
    def around(cls, label: str, values: ArrayLike) -> Self:
        """Holds all `values`, and ends on round numbers."""
        ticks = _round_ticks(np.min(values), np.max(values))
        return cls(label, ticks[0], ticks[-1], [(tick, f"{tick:g}") for tick in ticks])

    @classmethod
    def of_categories(cls, label: str, names: Sequence[str]) -> Self:
        """The first name stands at 0, the next at 1, and so on."""
        return cls(label, -0.5, len(names) - 0.5, list(enumerate(names)))

    @classmethod
    def of_decades(cls, label: str, values: Sequence[float]) -> Self:
        """Holds all of the positive `values`. Marks are placed at their logarithm to base 10."""
        first, last = math.ceil(math.log10(min(values))) - 1, math.ceil(math.log10(max(values)))
        return cls(label, first, last, [(power, f"{10.0**power:g}") for power in range(first, last + 1)])

    def share(self, value: float) -> float:
        return float((value - self.start) / (self.end - self.start))


@dataclass
class Chart:
    """Two axes and the marks on them. Marks are given in the axes' units, and drawn in the order given."""

    x: ChartAxis
    y: ChartAxis
    width: int = _WIDTH
    height: int = _HEIGHT
    legend: list[tuple[str, str]] = field(default_factory=list)
    """Names and colours."""
    marks: list[tuple[str, dict[str, Any], str]] = field(default_factory=list)
    """SVG elements: the tag, its attributes and a tooltip."""

    @classmethod
    def to_scale(cls, x: ChartAxis, y: ChartAxis) -> Self:
        """A chart on which a unit is equally long on both axes."""
        plot_height = (_WIDTH - _LEFT - _RIGHT) * abs((y.end - y.start) / (x.end - x.start))
        return cls(x, y, height=round(plot_height) + _TOP + _BOTTOM)

    @property
    def plot_area(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom, in SVG units."""
        return _LEFT, _TOP, self.width - _RIGHT, self.height - _BOTTOM

    def column(self, x: float) -> float:
        left, _, right, _ = self.plot_area
        return round(left + self.x.share(x) * (right - left), 1)

    def row(self, y: float) -> float:
        _, top, _, bottom = self.plot_area
        return round(bottom + self.y.share(y) * (top - bottom), 1)

    def add_series(self, name: str) -> str:
        """Adds a name to the legend, and returns its colour."""
        self.legend.append((name, PALETTE[len(self.legend) % len(PALETTE)]))
        return self.legend[-1][1]

    def dot(self, x: float, y: float, colour: str, tooltip: str = "", radius: float = 2) -> None:
        attributes = {"cx": self.column(x), "cy": self.row(y), "r": radius, "fill": colour, "opacity": 0.8}
        self.marks.append(("circle", attributes, tooltip))

    def line(self, points: Iterable[tuple[float, float]], colour: str) -> None:
        self.marks.append(("polyline", {"points": self._path(points), "fill": "none", "stroke": colour}, ""))

    def box(self, x0: float, y0: float, x1: float, y1: float, colour: str, tooltip: str = "") -> None:
        """A filled rectangle between two opposite corners: a bar, or a cell of a map."""
        corners = self._path([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
        attributes = {"points": corners, "fill": colour, "shape-rendering": "crispEdges"}
        self.marks.append(("polygon", attributes, tooltip))

    def _path(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.column(x)},{self.row(y)}" for x, y in points)


@dataclass(frozen=True)
class Series:
    """(n, 2) points of one colour, with a tooltip for each if there are `labels`."""

    name: str
    colour: str
    points: ArrayLike
    labels: Sequence[str] = ()


def scatter(series: Sequence[Series], x_label: str, y_label: str) -> Chart:
    """A scatter chart whose y axis always shows zero."""
    points = [np.reshape(one.points, (-1, 2)) for one in series]
    xs, ys = np.vstack(points).T
    chart = Chart(ChartAxis.around(x_label, xs), ChartAxis.around(y_label, np.append(ys, 0)))
    chart.legend += [(one.name, one.colour) for one in series if one.name]
    for one, own in zip(series, points, strict=True):
        for index, (x, y) in enumerate(own):
            chart.dot(x, y, one.colour, one.labels[index] if one.labels else "")
    return chart
