"""Posed views: what annotation, scoring and the dataset writers work on, wherever the images come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from viewsphere.arrays import Array


class SequenceId(NamedTuple):
    """One sensor's images of one object ("train") or one scene ("test")."""

    split: str
    sensor: str
    number: int


@dataclass(frozen=True, eq=False)
class Instance:
    obj_id: int
    T_camera_model: Array


@dataclass(frozen=True, eq=False)
class PosedView:
    """An undistorted image with its camera. Pixels are read when asked for, and are not kept."""

    number: int
    K: Array
    size: tuple[int, int]
    rgb: Callable[[], Array]
    """Gives uint8 (height, width, 3)."""
    depth: Callable[[], Array] | None = None
    """Gives float32 millimetres, 0 for none. None for a sensor without depth."""
    T_camera_world: Array | None = None
    instances: tuple[Instance, ...] = ()
    sensor: str = ""
    elevation: float | None = None
    flipped: bool = False
    error_mm: float | None = None
    """The 95% error bar of the camera pose, where known."""
    fingerprint: str = ""
    """Changes whenever the pixels would; empty if unknown. Lets a writer keep images that it already has."""
