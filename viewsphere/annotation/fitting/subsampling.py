"""Keeping a few of many views or points, at even intervals."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from viewsphere.arrays import Array

_Item = TypeVar("_Item")


def even_indices(total: int, count: int) -> Array:
    """Returns at most `count` indices, spread evenly over `total` items."""
    return np.linspace(0, total - 1, min(count, total)).astype(int)


def subsample(items: Sequence[_Item], count: int) -> list[_Item]:
    """Returns at most `count` of the items, taken at even intervals."""
    return [items[index] for index in even_indices(len(items), count)]
