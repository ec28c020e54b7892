"""Posed views: what annotation, scoring and the dataset writers work on, wherever the images come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from viewsphere.arrays import Array


class SequenceId(NamedTuple):
    """Names one sensor's images of one object or one scene."""

    split: str
    """The split is "train" for an object, and "test" or "val" for a scene."""
    sensor: str
    """The sensor's name, such as "primesense". It is empty in a dataset that names none."""
    number: int
    """The id of the object or the scene."""


@dataclass(frozen=True, eq=False)
class Instance:
    """One object in one image, with its ground-truth pose."""

    obj_id: int
    """The object's id, by which `Dataset.model` finds its mesh."""
    T_camera_model: Array
    """The 4×4 transform from the model's frame to the camera's, in millimetres. BOP stores it as `cam_R_m2c`
    and `cam_t_m2c`.
    """


@dataclass(frozen=True, eq=False)
class PosedView:
    """An undistorted image with its pinhole camera, and what is known of its poses.

    Pixels are read at each call of `rgb` or `depth`, and are not kept. The camera has OpenCV's axes.
    """

    number: int
    """The image's number in its sequence, which is BOP's `im_id`."""
    K: Array
    """The 3×3 camera matrix in pixels, with pixel centres at integers."""
    size: tuple[int, int]
    """The width and the height in pixels."""
    rgb: Callable[[], Array]
    """Call it for the colour image, as uint8 RGB of shape (height, width, 3)."""
    depth: Callable[[], Array] | None = None
    """Call it for the depth image, as float32 millimetres of shape (height, width), with 0 for no
    measurement. The field is None for a sensor without depth.
    """
    T_camera_world: Array | None = None
    """The 4×4 transform from the world's frame to the camera's, in millimetres, or None if it is unknown."""
    instances: tuple[Instance, ...] = ()
    """The objects that the ground truth lists for this image."""
    sensor: str = ""
    """The name of the sensor that took the image."""
    elevation: float | None = None
    """The camera's angle above the table in degrees, where it is known."""
    flipped: bool = False
    """Whether the object lay upside down, which T-LESS stores as `mode: 1`."""
    error_mm: float | None = None
    """The 95% error bar of the camera pose in millimetres, where it is known."""
    fingerprint: str = ""
    """A text that changes whenever the pixels would, so that a writer can keep images that it already has. It
    is empty if that is unknown.
    """
