"""The calibration in a recording of the RealSense SDK, which has topics of its own for it.

A .bag holds ROS's messages. A .db3 holds the same as text, in the form `key=value;key=value`.
"""

import re
from typing import Any

import numpy as np

from viewsphere.acquisition.sources.ros.bag_files import Bag
from viewsphere.acquisition.sources.ros.calibration import BagCalibration, info_array, transform_of
from viewsphere.acquisition.sources.ros.topics import ImageTopic
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.factory_calibration import realsense_camera, transform_in_mm
from viewsphere.geometry.transforms import invert

_STREAM = re.compile(r"(/device_\d+/sensor_\d+/[^/]+)/image/data")


def is_realsense(topic: ImageTopic) -> bool:
    """Whether the RealSense SDK recorded this topic. Its ROS driver writes ordinary bags."""
    return bool(_STREAM.fullmatch(topic.stream))


def read_realsense_calibration(bag: Bag, topics: tuple[ImageTopic, ...]) -> BagCalibration:
    """The calibration of the colour topic, and of the depth topic if one follows it."""
    colour, *others = (topic.stream.removesuffix("/image/data") for topic in topics)
    try:
        camera = _camera(bag, colour, of_depth=False)
        if not others:
            return BagCalibration(camera)
        [depth] = others
        units = _last(bag, re.escape(depth.rpartition("/")[0]) + "/option/Depth.Units/value")
        depth_scale = float(f"{1000 * float(units.data):.6g}") if units else None
        T_colour, T_depth = _from_reference(bag, colour), _from_reference(bag, depth)
        T_colour_depth = None if T_colour is None or T_depth is None else T_colour @ invert(T_depth)
        return BagCalibration(camera, _camera(bag, depth, of_depth=True), T_colour_depth, depth_scale)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{bag.path}: the RealSense's calibration is damaged. Record again.") from error


def _last(bag: Bag, pattern: str) -> Any:
    """The last message of the topics that match, or None."""
    messages = list(bag.messages([name for name in bag.kinds if re.fullmatch(pattern, name)]))
    return messages[-1].fields if messages else None


def _entries(message: Any) -> dict[str, str]:
    return dict(entry.split("=") for entry in message.data.split(";") if entry)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _camera(bag: Bag, stream: str, of_depth: bool) -> CameraModel | None:
    if (info := _last(bag, re.escape(stream) + "(/info)?/camera_info")) is None:
        return None
    if hasattr(info, "data"):
        stated = _entries(info)
        fx, fy, cx, cy = (float(stated[key]) for key in ("fx", "fy", "ppx", "ppy"))
        K, size = np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]), (int(stated["width"]), int(stated["height"]))
        model, coefficients = stated["model"], _numbers(stated["coeffs"])
    else:
        K, size = info_array(info, "K"), (info.width, info.height)
        model, coefficients = info.distortion_model, info_array(info, "D").tolist()
    return realsense_camera(K, size, model, coefficients, of_depth=of_depth) if K[0] else None


def _from_reference(bag: Bag, stream: str) -> Array | None:
    """T_stream_reference in millimetres. All streams of a device have one reference."""
    if (message := _last(bag, re.escape(stream) + r"/tf/(ref_)?\d+")) is None:
        return None
    if not hasattr(message, "data"):
        return transform_of(message, str(bag.path))
    stated = _entries(message)
    by_columns = np.reshape(_numbers(stated["rotation"]), (3, 3))
    return np.array(transform_in_mm(by_columns.T, _numbers(stated["translation"])))
