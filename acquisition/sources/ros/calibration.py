"""A bag's own calibration, from its `CameraInfo` messages and its fixed transforms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from viewsphere.acquisition.sources.ros.bag_files import Bag
from viewsphere.acquisition.sources.ros.topics import ImageTopic
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.factory_calibration import transform_in_mm
from viewsphere.geometry.transforms import invert, is_rotation, rigid
from viewsphere.io.documents import validate
from viewsphere.io.images import Size

_LENSES = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan", "brown_conrady", ""), "opencv"),
    **dict.fromkeys(("equidistant", "fisheye"), "fisheye"),
}
_TRANSFORM_MESSAGES = 1000
"""A driver that publishes fixed transforms on /tf repeats them often, so the first messages have them all."""


@dataclass(frozen=True)
class BagCalibration:
    """What a bag states about its cameras. Whatever it does not state is None."""

    colour: CameraModel | None = None
    depth: CameraModel | None = None
    T_colour_depth: Array | None = None
    """In millimetres."""
    depth_scale: float | None = None
    """Millimetres per depth unit."""


def info_array(info: Any, name: str) -> Array:
    """One of a `CameraInfo`'s arrays, which ROS 1 names in capitals and ROS 2 in small letters."""
    return np.array(getattr(info, name if hasattr(info, name) else name.lower()), float)


def camera_of(info: Any, topic: ImageTopic, size: Size, source: str) -> CameraModel | None:
    """The lens of the topic's images, or None if the camera was never calibrated.

    Raises InputError if the message is for images of another size, or has a lens model that we lack.
    """
    K, P, distortion = info_array(info, "K").reshape(3, 3), info_array(info, "P"), info_array(info, "D")
    if topic.is_rectified:
        K, distortion = P.reshape(3, 4)[:, :3] if P[0] else K, distortion[:0]
    if not K[0, 0]:
        return None
    lens = _LENSES.get(info.distortion_model.lower())
    if (lens is None and distortion.any()) or distortion[8:].any():
        raise InputError(f"{source}: the lens model {info.distortion_model[:40]!r} is not supported.")
    is_fisheye = lens == "fisheye" and not topic.is_rectified
    # The matrix is for the whole sensor, of which the images may be a binned window.
    across, down, roi = max(info.binning_x, 1), max(info.binning_y, 1), info.roi
    stated = (roi.width or info.width) // across, (roi.height or info.height) // down
    if stated != size and any(stated):
        raise InputError(f"{source} is for {stated[0]}×{stated[1]}, but the images are {size[0]}×{size[1]}.")
    fields = {
        "width": size[0],
        "height": size[1],
        "fx": K[0, 0] / across,
        "fy": K[1, 1] / down,
        "cx": (K[0, 2] - roi.x_offset + 0.5) / across - 0.5,
        "cy": (K[1, 2] - roi.y_offset + 0.5) / down - 0.5,
        "distortion": distortion[: 4 if is_fisheye else 8].tolist() if is_fisheye or distortion.any() else [],
        "lens": "fisheye" if is_fisheye else "opencv",
    }
    return validate(CameraModel, fields, source)


def transform_from_frame(info: Any, topic: ImageTopic) -> Array:
    """T_images_frame in millimetres. It is the identity but for a stereo pair.

    Both cameras of a pair have the frame of the rectified left one. `R` turns raw images into rectified ones,
    and the right camera's `P` holds the baseline.
    """
    R, P = info_array(info, "R").reshape(3, 3), info_array(info, "P")
    T_rectified_frame = rigid(translation=(1000 * P[3] / P[0] if P[0] else 0, 0, 0))
    return T_rectified_frame if topic.is_rectified or not is_rotation(R) else rigid(R.T) @ T_rectified_frame


def transform_of(message: Any, source: str) -> Array:
    """A `Transform` message as a 4×4 matrix in millimetres."""
    from scipy.spatial.transform import Rotation

    q, t = message.rotation, message.translation
    quaternion = np.array([q.x, q.y, q.z, q.w])
    if not 0.5 < np.abs(quaternion).sum() < 4:
        raise InputError(f"{source}: a transform has no valid rotation.")
    return np.array(transform_in_mm(Rotation.from_quat(quaternion).as_matrix(), (t.x, t.y, t.z)))


def transform_between(bag: Bag, target: str, source: str) -> Array | None:
    """T_target_source in millimetres, or None if the bag's transforms do not join the two frames."""
    parents: dict[str, tuple[str, Any]] = {}
    for ending in ("tf_static", "tf"):
        topics = [
            name for name, kind in bag.kinds.items() if kind.lower() == "tfmessage" and name.endswith(ending)
        ]
        for message in (each for topic in topics for each in bag.first(topic, _TRANSFORM_MESSAGES)):
            for link in message.transforms:
                parent = link.header.frame_id.lstrip("/")
                parents.setdefault(link.child_frame_id.lstrip("/"), (parent, link.transform))
        above_target, above_source = (_ancestors(parents, frame, str(bag.path)) for frame in (target, source))
        for frame, T_frame_target in above_target.items():
            if frame in above_source:
                return invert(T_frame_target) @ above_source[frame]
    return None


def _ancestors(parents: dict[str, tuple[str, Any]], frame: str, source: str) -> dict[str, Array]:
    """T_ancestor_frame for the frame itself and each one above it."""
    found = {frame: np.eye(4)}
    while frame in parents and parents[frame][0] not in found:
        parent, link = parents[frame]
        found[parent], frame = transform_of(link, source) @ found[frame], parent
    return found


def read_calibration(
    bag: Bag, topics: tuple[ImageTopic, ...], infos: list[str | None], sizes: list[Size], notices: list[str]
) -> BagCalibration:
    """The calibration of the colour topic, and of the depth topic if there is one.

    Args:
        bag: The open bag.
        topics: The topic of colour images, and then that of depth.
        infos: The `CameraInfo` topic of each, or None.
        sizes: The width and height of each one's images.
        notices: It gets a sentence for each `CameraInfo` that cannot be used.
    """
    cameras: list[CameraModel | None] = [None, None]
    T_images_frame = [np.eye(4), np.eye(4)]
    for index, (topic, name, size) in enumerate(zip(topics, infos, sizes, strict=True)):
        for info in bag.first(name or ""):
            try:
                cameras[index] = camera_of(info, topic, size, f"{name}")
                T_images_frame[index] = transform_from_frame(info, topic)
            except InputError as error:
                notices.append(f"{error} It is not used.")
    if len(topics) == 1:
        return BagCalibration(cameras[0])
    colour, depth = topics
    if colour.frame and colour.frame == depth.frame:
        return BagCalibration(cameras[0], cameras[1], T_images_frame[0] @ invert(T_images_frame[1]))
    T_colour_depth = transform_between(bag, colour.frame, depth.frame) if colour.frame else None
    # A driver may leave the depth camera's frame on depth that it has aligned, but not its lens.
    if depth.is_named_registered and (T_colour_depth is None or cameras[0] == cameras[1]):
        return BagCalibration(cameras[0], cameras[1], np.eye(4))
    # Two cameras in different places cannot share one `CameraInfo`.
    return BagCalibration(cameras[0], None if infos[0] == infos[1] else cameras[1], T_colour_depth)
