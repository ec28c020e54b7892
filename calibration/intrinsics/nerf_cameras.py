"""The lens in a `transforms.json` file, as Nerfstudio, Instant NGP and NeRF's Blender scenes state it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from viewsphere.calibration.intrinsics.colmap_cameras import colmap_camera, parameter_names
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, validate

_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2")
"""In the order of `distortion_params`."""


class _NerfLens(Schema):
    """The keys that describe the lens. Such files have many others."""

    model_config = ConfigDict(extra="ignore")

    camera_model: str = "OPENCV"
    is_fisheye: bool = False
    w: float | None = None
    h: float | None = None
    fl_x: float | None = None
    fl_y: float | None = None
    camera_angle_x: float | None = Field(default=None, gt=1e-6, lt=math.pi)
    camera_angle_y: float | None = Field(default=None, gt=1e-6, lt=math.pi)
    """The whole field of view, in radians."""
    cx: float | None = None
    cy: float | None = None
    distortion_params: tuple[float, float, float, float, float, float] | None = None
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0


def states_nerf_lens(entries: Any) -> bool:
    """Whether a `transforms.json` document, or one of its frames, states a focal length."""
    return isinstance(entries, dict) and ("fl_x" in entries or "camera_angle_x" in entries)


def nerf_camera(
    document: Mapping[str, Any],
    frame: Mapping[str, Any] | None = None,
    size: tuple[int, int] | None = None,
    source: Path | str = "transforms.json",
) -> CameraModel:
    """The camera of a `transforms.json` document. It counts pixels as COLMAP does, so they are shifted.

    Args:
        document: The file's content.
        frame: One of its `frames`, whose own keys take the place of the document's.
        size: The images' width and height, for a file that does not state them.
        source: The file's name, for messages.

    Raises:
        InputError: If the focal length or the size is unknown, or OpenCV has no such lens model.
    """
    lens = validate(_NerfLens, {**document, **(frame or {})}, source)
    model = "OPENCV_FISHEYE" if lens.is_fisheye else lens.camera_model.upper()
    stated_size = (lens.w, lens.h) if lens.w and lens.h else size
    if stated_size is None:
        raise InputError(f"{source}: the image size is not stated. Add w and h.")
    width, height = stated_size
    if not (fx := lens.fl_x or _focal_length(width, lens.camera_angle_x)):
        raise InputError(f"{source}: it states no focal length. Add fl_x.")
    coefficients = lens.model_dump(include={*_COEFFICIENTS, "k5", "k6"})
    coefficients |= dict(zip(_COEFFICIENTS, lens.distortion_params or (), strict=False))
    # These tools use k3 with any model. Their k4 is a radial term that only OpenCV's fisheye has.
    usable = {*parameter_names(model, source), "k1", "k2", "k3"}
    usable |= {"k4"} if "FISHEYE" in model else {"p1", "p2"}
    if unusable := [name for name, value in coefficients.items() if value and name not in usable]:
        raise InputError(
            f"{source}: {unusable[0]} is not zero, and OpenCV's form of the {model} lens has no such term."
            " Use `viewsphere calibrate intrinsics`."
        )
    pinhole = {
        "fx": fx,
        "fy": lens.fl_y or _focal_length(height, lens.camera_angle_y) or fx,
        "cx": width / 2 if lens.cx is None else lens.cx,
        "cy": height / 2 if lens.cy is None else lens.cy,
    }
    return colmap_camera(model, stated_size, pinhole | coefficients, source)


def _focal_length(pixels: float, field_of_view: float | None) -> float | None:
    return None if field_of_view is None else pixels / 2 / math.tan(field_of_view / 2)
