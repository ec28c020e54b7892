"""Scatter charts as data for templates/charts.html, which draws them as SVG with a tooltip on each point.

Importing matplotlib would add a third to the time of a small build.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WIDTH, HEIGHT, LEFT, BOTTOM = 380, 250, 52, 38
_GOOD_TO_BAD = np.array([[33, 102, 172], [146, 197, 222], [244, 165, 130], [178, 24, 43]])


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: ArrayLike
    """(n, 2)"""
    labels: Sequence[str] = ()


def shade(share: float) -> str:
    """Blue at 0 to red at 1."""
    stops = np.linspace(0, 1, len(_GOOD_TO_BAD))
    return "#" + "".join(f"{round(np.interp(share, stops, channel)):02x}" for channel in _GOOD_TO_BAD.T)


def _ticks(low: float, high: float) -> list[float]:
    rough = max(high - low, 1e-3) / 5
    step = min(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough)
    first = np.floor(low / step)
    return list(np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step)


def scatter(series: Sequence[Series], x_label: str, y_label: str) -> dict:
    """The y axis always shows zero."""
    points = [np.reshape(one.points, (-1, 2)) for one in series]
    x, y = np.vstack(points).T
    x_ticks, y_ticks = _ticks(x.min(), x.max()), _ticks(min(y.min(), 0), max(y.max(), 0))

    def across(value: float) -> float:
        return round(float(np.interp(value, [x_ticks[0], x_ticks[-1]], [LEFT, WIDTH - 14])), 1)

    def down(value: float) -> float:
        return round(float(np.interp(value, [y_ticks[0], y_ticks[-1]], [HEIGHT - BOTTOM, 22])), 1)

    return {
        "size": (WIDTH, HEIGHT, LEFT, BOTTOM),
        "labels": (x_label, y_label),
        "x_ticks": [(across(tick), f"{tick + 0:g}") for tick in x_ticks],
        "y_ticks": [(down(tick), f"{tick + 0:g}") for tick in y_ticks],
        "series": [
            (one, [(across(x), down(y), one.labels[i] if one.labels else "") for i, (x, y) in enumerate(own)])
            for one, own in zip(series, points, strict=True)
        ],
    }
