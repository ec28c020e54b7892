"""Captured minus rendered depth: the T-LESS paper's check of its ground truth (its Table 1)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.masks import Patch, render_together
from viewsphere.geometry.mesh import Mesh

OUTLIER_MM = 50.0
"""Larger differences are dropped, as in the paper: most are clutter that hides the object."""
_BIN_MM = 0.02
"""The histogram from which the median is read resolves a fifth of the stored depth's unit."""
_BINS = round(OUTLIER_MM / _BIN_MM) + 1
_EVEN_RATIOS, _FAR_RATIO = 1.05, 3.0
"""Depth in another unit is a multiple of the true one: the ratio's quartiles differ by less than the first
factor. Depth that is seen through a part or in it varies, and stays within the second.
"""


@dataclass
class Differences:
    """Statistics of captured minus rendered depth, in millimetres.

    They are sums over pixels, so that any number of views can be pooled in constant memory by adding.
    """

    compared: int = 0
    total: float = 0.0
    squares: float = 0.0
    absolute: float = 0.0
    histogram: Array = field(default_factory=lambda: np.zeros(_BINS, int))

    @classmethod
    def of(cls, differences: Array) -> "Differences":
        kept = differences[np.abs(differences) <= OUTLIER_MM].astype(float)
        sizes = np.abs(kept)
        histogram = np.bincount((sizes / _BIN_MM + 0.5).astype(int), minlength=_BINS)
        return cls(len(differences), kept.sum(), (kept * kept).sum(), sizes.sum(), histogram)

    def __add__(self, other: "Differences") -> "Differences":
        return Differences(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def pixels(self) -> int:
        """The number of pixels that are not outliers."""
        return int(self.histogram.sum())

    @property
    def median_absolute(self) -> float:
        """The median absolute difference in millimetres, or `OUTLIER_MM` if all are outliers."""
        middle = np.searchsorted(self.histogram.cumsum(), self.pixels / 2)
        return float(middle * _BIN_MM) if self.pixels else OUTLIER_MM

    def summary(self) -> dict[str, float | None]:
        pixels = self.pixels
        mean = self.total / max(pixels, 1)
        values = {
            "mean_mm": mean,
            "std_mm": max(self.squares / max(pixels, 1) - mean * mean, 0) ** 0.5,
            "mean_abs_mm": self.absolute / max(pixels, 1),
            "median_abs_mm": self.median_absolute,
        }
        shown = {name: round(float(value), 3) if pixels else None for name, value in values.items()}
        return shown | {"pixels": pixels, "dropped": round(1 - pixels / max(self.compared, 1), 4)}


def depth_difference(view: PosedView, captured: Array, models: Mapping[int, Mesh]) -> tuple[Patch, Array]:
    """Computes captured minus rendered depth in millimetres, in a window round the instances.

    It also returns the index of the instance at each of that window's pixels, with -1 where none compares.
    """
    shown = [index for index, instance in enumerate(view.instances) if instance.obj_id in models]
    placed = [(models[view.instances[i].obj_id], view.instances[i].T_camera_model) for i in shown]
    drawn, owner = render_together(placed, view.K, view.size)
    seen = Patch(0, 0, captured).within(drawn.window)
    return replace(drawn, values=seen - drawn.values), np.where(seen > 0, np.array([*shown, -1])[owner], -1)


def differences_by_instance(
    view: PosedView, captured: Array, models: Mapping[int, Mesh]
) -> dict[int, Differences]:
    """The statistics of each instance that covers measured pixels, by its index in the view."""
    difference, instance = depth_difference(view, captured, models)
    compared = instance >= 0
    values, owners = difference.values[compared], instance[compared]
    return {int(index): Differences.of(values[owners == index]) for index in np.unique(owners)}


def suggests_another_unit(view: PosedView, models: Mapping[int, Mesh]) -> bool | None:
    """Whether depth that is far from the models looks scaled, and not like what lies behind glass.

    The result is None if the view has no depth on any of them.
    """
    captured = view.depth() if view.depth else np.zeros(view.size[::-1], np.float32)
    difference, instance = depth_difference(view, captured, models)
    seen = Patch(0, 0, captured).within(difference.window)[instance >= 0]
    if not len(seen):
        return None
    low, middle, high = np.quantile(seen / (seen - difference.values[instance >= 0]), [0.25, 0.5, 0.75])
    return bool(high < _EVEN_RATIOS * low or not 1 / _FAR_RATIO < middle < _FAR_RATIO)
