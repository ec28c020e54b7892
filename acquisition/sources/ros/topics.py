"""Which of a bag's topics hold the colour images, their depth and their calibration."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from viewsphere.acquisition.sources.ros.bag_files import Bag
from viewsphere.acquisition.sources.ros.images import Content, content_of
from viewsphere.errors import InputError

_Choice = TypeVar("_Choice")

NO_TOPIC = "none"
_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_STAGE = re.compile(r"/image(_raw|_color|_mono|_rect|_rect_color|_color_rect|_rect_raw)?$")
"""The names under which one camera's images are published as they are processed."""
_REGISTERED = re.compile(r"aligned|registered|depth_to_(rgb|color)")
_DRAWN_FROM_DEPTH = re.compile(r"\b(depth|disparity)\b|_to_depth")


@dataclass(frozen=True)
class ImageTopic:
    """A topic of images, and its first message."""

    name: str
    content: Content
    first: Any

    @property
    def stream(self) -> str:
        """The name without the way of compression."""
        return _TRANSPORT.sub("", self.name)

    @property
    def camera(self) -> str:
        """A name that is the same for all stages of one camera's images."""
        return _STAGE.sub("", self.stream)

    @property
    def frame(self) -> str:
        """The camera's coordinate frame, which may be left empty."""
        return str(self.first.header.frame_id).lstrip("/")

    @property
    def is_rectified(self) -> bool:
        return bool(re.search(r"(\b|_)rect(ified)?(\b|_)", self.stream))

    @property
    def is_named_registered(self) -> bool:
        return bool(_REGISTERED.search(self.stream))

    @property
    def usual_info(self) -> str:
        """Where ROS's convention puts the topic's `CameraInfo`."""
        return self.stream.rpartition("/")[0] + "/camera_info"


def image_topics(bag: Bag) -> list[ImageTopic]:
    """All the bag's topics of images, by name. Raises InputError if there is none."""
    names = sorted(name for name, kind in bag.kinds.items() if kind in ("Image", "CompressedImage"))
    topics = [ImageTopic(name, content_of(first, name), first) for name in names for first in bag.first(name)]
    if not topics:
        raise InputError(f"{bag.path} has no Image or CompressedImage topic. Record the camera's images.")
    return topics


def colour_topic(bag: Bag, topics: list[ImageTopic], named: str | None) -> ImageTopic:
    """The named topic, or that of the bag's one colour camera. Raises InputError with the choices."""
    pictures = [topic for topic in topics if topic.content != "depth"]
    if named is not None:
        return _named(bag, pictures, named, "--rgb-topic")
    if not pictures:
        raise InputError(f"{bag.path} has depth but no colour images. Record those too.")
    cameras = _cameras(pictures)
    if len({topic.camera for topic in cameras}) > 1:
        raise _several(bag, "colour", [topic.name for topic in cameras], "--rgb-topic")
    # Rectifying blurs the markers' edges, and so does compressing.
    return min(cameras, key=lambda topic: (topic.is_rectified, topic.name != topic.stream))


def depth_topic(
    bag: Bag, topics: list[ImageTopic], colour: ImageTopic, named: str | None
) -> ImageTopic | None:
    """The named topic, or the depth of the device that gave the colour images, if it has any."""
    if named is not None:
        others = [topic for topic in topics if topic is not colour and topic.content != "colour"]
        return None if named.lower() == NO_TOPIC else _named(bag, others, named, "--depth-topic")
    rivals = _cameras([topic for topic in topics if topic.content != "depth"])
    own = [
        topic
        for topic in topics
        if topic.content == "depth"
        and (
            colour not in rivals or all(_kinship(topic, colour) >= _kinship(topic, other) for other in rivals)
        )
    ]
    own = _best(own, lambda topic: _kinship(topic, colour))
    own = _best(own, lambda topic: topic.is_named_registered or topic.frame == colour.frame)
    if len({topic.camera for topic in own}) > 1:
        raise _several(bag, "depth", [topic.name for topic in own], "--depth-topic")
    return min(
        own,
        key=lambda topic: (
            topic.is_rectified != colour.is_rectified,
            topic.name != topic.stream,
            topic.name.endswith("/compressed"),
        ),
        default=None,
    )


def info_topic(bag: Bag, topics: list[ImageTopic], images: ImageTopic, named: str | None) -> str | None:
    """The named `CameraInfo` topic, or the one that belongs to these images, if there is one."""
    infos = sorted(name for name, kind in bag.kinds.items() if kind == "CameraInfo")
    if named is not None:
        return None if named.lower() == NO_TOPIC else _known(bag, infos, named, "--info-topic")
    for usual in (f"{images.stream}/camera_info", images.usual_info):
        if usual in infos:
            return usual
    of_others = {topic.usual_info for topic in topics}
    frames = {name: first.header.frame_id.lstrip("/") for name in infos for first in bag.first(name)}
    is_only_camera = all(topic.camera == images.camera or topic.content == "depth" for topic in topics)
    own = [name for name in frames if name not in of_others]
    if not is_only_camera or images.content == "depth" or images.frame in map(frames.get, own):
        own = [name for name in own if images.frame and frames[name] == images.frame]
    own = _best(own, lambda name: ("depth" in name) == (images.content == "depth"))
    if len(own) > 1 and images.content != "depth":
        raise _several(bag, "CameraInfo", own, "--info-topic")
    return own[0] if len(own) == 1 else None


def _cameras(pictures: list[ImageTopic]) -> list[ImageTopic]:
    """Without pictures that are drawn from depth, and without grey ones, unless there are no others."""
    pictures = _best(pictures, lambda topic: not _DRAWN_FROM_DEPTH.search(topic.stream.lower()))
    return _best(pictures, lambda topic: topic.content == "colour")


def _kinship(one: ImageTopic, other: ImageTopic) -> int:
    """How many namespaces the two names share. A device publishes all its topics under one."""
    parts = zip(*(topic.name.lstrip("/").split("/") for topic in (one, other)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))


def _best(choices: list[_Choice], score: Callable[[_Choice], int]) -> list[_Choice]:
    top = max(map(score, choices), default=0)
    return [choice for choice in choices if score(choice) == top]


def _named(bag: Bag, topics: list[ImageTopic], named: str, option: str) -> ImageTopic:
    by_name = {topic.stream: topic for topic in topics} | {topic.name: topic for topic in topics}
    return by_name[_known(bag, sorted(by_name), named, option)]


def _known(bag: Bag, names: Sequence[str], named: str, option: str) -> str:
    for name in names:
        if name.strip("/") == named.strip().strip("/"):
            return name
    listed = [name for name in names if name in bag.kinds]
    choices = f"The choices are: {', '.join(listed)}." if listed else "It has none of that kind."
    raise InputError(f"{option} {named}: {bag.path} has no such topic of that kind. {choices}")


def _several(bag: Bag, kind: str, names: Sequence[str], option: str) -> InputError:
    return InputError(f"{bag.path} has several {kind} topics. Name one with {option}: {', '.join(names)}.")
