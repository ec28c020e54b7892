"""A bag as a source of frames: one colour camera, and its depth registered to it."""

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from viewsphere.acquisition.sources.depth_arrays import in_millimetres, is_in_metres
from viewsphere.acquisition.sources.paired_streams import PairedStreams, StreamImage
from viewsphere.acquisition.sources.protocol import DEFAULT_VIEWS, SourceInfo, SourceOptions
from viewsphere.acquisition.sources.registry import BAG_SUFFIXES, is_bag_folder
from viewsphere.acquisition.sources.ros.bag_files import Bag
from viewsphere.acquisition.sources.ros.calibration import BagCalibration, read_calibration
from viewsphere.acquisition.sources.ros.images import colour_image, depth_image
from viewsphere.acquisition.sources.ros.realsense import is_realsense, read_realsense_calibration
from viewsphere.acquisition.sources.ros.topics import (
    ImageTopic,
    colour_topic,
    depth_topic,
    image_topics,
    info_topic,
)
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.factory_calibration import FactoryCalibration
from viewsphere.io.documents import validate
from viewsphere.io.images import ImageFile, size_of

_SAMPLES = 5
"""A stream's size and unit are read from the first good one of so many images."""
_SAME_PLACE = 1e-4
"""Transforms and lenses that differ by no more than this, in any of their numbers, differ by rounding."""


class RosBag(PairedStreams):
    """The source for a ROS 1 bag, a ROS 2 bag or its folder, or a recording of the RealSense SDK."""

    def __init__(self, bag: Bag, options: SourceOptions) -> None:
        self._path, available, notices = bag.path, image_topics(bag), list[str]()
        colour = colour_topic(bag, available, options.rgb_topic)
        depth = depth_topic(bag, available, colour, options.depth_topic)
        topics: tuple[ImageTopic, ...] = (colour, depth) if depth else (colour,)
        self._topics = topics
        if len(available) > len(topics):
            notices.append(f"the images are those of {' and '.join(topic.name for topic in topics)}.")
        samples = [self._sample(bag, topic) for topic in topics]
        self._sizes = sizes = [size_of(each) for each in samples]
        if is_realsense(colour):
            if options.info_topic is not None:
                raise InputError(f"{bag.path} has the RealSense's own calibration. Leave out --info-topic.")
            stated = read_realsense_calibration(bag, topics)
        else:
            infos = [info_topic(bag, available, colour, options.info_topic)]
            infos += [info_topic(bag, available, depth, None)] if depth else []
            stated = read_calibration(bag, topics, infos, sizes, notices)
        for camera, size in zip((stated.colour, stated.depth), sizes, strict=False):
            if camera and camera.size != size:
                raise InputError(f"{bag.path}: its calibration is not for images of {size[0]}×{size[1]}.")
        self._registration = self._registration_from(stated, notices) if depth else None
        # ROS's convention is millimetres for integers and metres for floats, but some drivers differ.
        scale = options.depth_scale or stated.depth_scale
        self._is_in_metres = not scale and is_in_metres(samples[-1]) is not False
        self._depth_scale = scale = scale or 1.0
        info = SourceInfo(
            str(bag.path), sizes[0], bool(depth), stated.colour, scale, bag.count(colour.name), notices
        )
        super().__init__(info, options.views or DEFAULT_VIEWS)

    @classmethod
    def open(cls, path: Path, options: SourceOptions) -> Self | None:
        if not (is_bag_folder(path) or (path.suffix.lower() in BAG_SUFFIXES and path.is_file())):
            return None
        with Bag.open(path) as bag:
            return cls(bag, options)

    def _images(self, with_depth: bool) -> Generator[StreamImage, None, None]:
        names = [topic.name for topic in self._topics[: 1 + with_depth]]
        with Bag.open(self._path) as bag:
            for message in bag.messages(names):
                is_depth, stamp = message.topic != names[0], message.fields.header.stamp
                load = partial(self._depth if is_depth else colour_image, message.fields, message.topic)
                yield StreamImage(is_depth, stamp.sec + stamp.nanosec / 1e9, message.recorded, load)

    def _depth(self, message: Any, name: str) -> Array:
        depth = depth_image(message, name)
        if size_of(depth) != self._sizes[1]:
            raise InputError(f"{name}: the size of the images changes.")
        if self._is_in_metres:
            depth = in_millimetres(depth)
        return self._registration.register(depth, self._depth_scale) if self._registration else depth

    def _sample(self, bag: Bag, topic: ImageTopic) -> Array:
        """The topic's first image that can be read, and for depth that measures something if any does."""
        found, problems = [], [InputError(f"{topic.name} has no images.")]
        for message in bag.first(topic.name, _SAMPLES):
            try:
                image = (colour_image if topic is self._topics[0] else depth_image)(message, topic.name)
                found.append(image.grey() if isinstance(image, ImageFile) else image)
            except InputError as error:
                problems.append(error)
        if not found:
            raise InputError(f"{bag.path}, {problems[-1]}")
        return max(found, key=np.any)

    def _registration_from(self, stated: BagCalibration, notices: list[str]) -> FactoryCalibration | None:
        """How to register depth, or None if it is registered already. Raises InputError if neither holds."""
        colour, depth = self._topics
        T, has_lenses = stated.T_colour_depth, stated.colour and stated.depth
        is_in_place = T is None or np.allclose(T, np.eye(4), atol=_SAME_PLACE)
        if is_in_place and self._sizes[0] == self._sizes[1] and _may_be_one_lens(stated.colour, stated.depth):
            if T is None and not has_lenses:
                notices.append(f"{depth.name} is taken to be registered to colour. The bag does not tell.")
            return None
        if has_lenses and T is not None:
            fields = {"colour": stated.colour, "depth": stated.depth, "T_colour_depth": T.tolist()}
            return validate(FactoryCalibration, fields, self._path)
        lacking = (
            f"a transform from '{depth.frame}' to '{colour.frame}' on /tf_static"
            if has_lenses
            else f"a CameraInfo for {(depth if stated.colour else colour).name}"
        )
        raise InputError(
            f"{self._path}: {depth.name} is not registered to {colour.name}, and the bag lacks {lacking}."
            " Record that too, or record registered depth; or leave depth out with --depth-topic none."
        )


def _may_be_one_lens(one: CameraModel | None, other: CameraModel | None) -> bool:
    return not (one and other) or np.allclose(one.packed, other.packed, atol=_SAME_PLACE)
