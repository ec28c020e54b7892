"""The messages of a ROS 1 or ROS 2 bag, through `rosbags`."""

import io
import os
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from viewsphere.errors import InputError, ViewsphereError
from viewsphere.io.documents import read_yaml

_REPAIRS = {".bag": "rosbag reindex", ".mcap": "mcap recover"}
_DEPTH_UNIT_BYTES = 4
"""The RealSense SDK appends a float to each ROS 1 image, which the message's definition does not have."""


@dataclass(frozen=True)
class BagMessage:
    """One message, decoded."""

    topic: str
    recorded: float
    """Seconds on the recorder's clock."""
    fields: Any


class _BoundedFile(io.BufferedReader):
    """Never asks for more memory than the file is long, whatever length a damaged record states."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, os.fstat(self.fileno()).st_size))


class _BagPath(type(Path())):  # type: ignore[misc]
    """`rosbags` opens its files through the path that it is given."""

    def open(self, mode: str = "r", *options: Any, **named: Any) -> Any:
        return _BoundedFile(io.FileIO(self)) if mode == "rb" else super().open(mode, *options, **named)


class Bag:
    """An open bag. Only standard messages are decoded, so a lab's own types cannot get in the way."""

    def __init__(self, path: Path, reader: Any, is_ros1: bool) -> None:
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

        self.path, self._reader, self._is_ros1 = path, reader, is_ros1
        self._types = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.LATEST)
        for name in ("tf/msg/tfMessage", "tf2_msgs/msg/TFMessage") if is_ros1 else ():
            self._types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
        self._connections = [each for each in reader.connections if each.msgcount]
        stated = {(type(each.topic), type(each.msgtype), type(each.msgcount)) for each in self._connections}
        if stated - {(str, str, int)}:
            raise InputError(f"{path}: its list of topics is damaged. `ros2 bag reindex` may mend it.")
        self.kinds: dict[str, str] = {c.topic: c.msgtype.rpartition("/")[2] for c in self._connections}
        """For each topic that has messages, their type without its package, such as "Image"."""

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        """Opens a file, or a ROS 2 bag's folder. Raises InputError if it is damaged."""
        from rosbags import rosbag1, rosbag2

        kind = "dir" if path.is_dir() else path.suffix.lower()
        if kind == "dir":
            read_yaml(path / "metadata.yaml")  # for our limits on its size and nesting
        with _naming_damage(path):
            reader_class = rosbag1.Reader if kind == ".bag" else rosbag2.Reader.STORAGE_PLUGINS[kind]
            reader = reader_class(_BagPath(path))
            reader.open()
        with closing(reader):
            yield cls(path, reader, kind == ".bag")

    def count(self, topic: str) -> int:
        """How many messages the topic has."""
        return sum(each.msgcount for each in self._connections if each.topic == topic)

    def messages(self, topics: Collection[str]) -> Generator[BagMessage, None, None]:
        """Yields these topics' messages in the order recorded. Raises InputError at a damaged one."""
        connections = [each for each in self._connections if each.topic in topics]
        with _naming_damage(self.path):
            for connection, nanoseconds, data in self._reader.messages(connections) if connections else ():
                yield BagMessage(connection.topic, nanoseconds / 1e9, self._decoded(data, connection.msgtype))

    def first(self, topic: str, count: int = 1) -> list[Any]:
        """The topic's first messages. The list is empty if the bag has no such topic."""
        with closing(self.messages([topic])) as messages:
            return [message.fields for message in islice(messages, count)]

    def _decoded(self, data: bytes, kind: str) -> Any:
        from rosbags.serde import SerdeError

        if not self._is_ros1:
            return self._types.deserialize_cdr(data, kind)
        try:
            return self._types.deserialize_ros1(data, kind)
        except SerdeError:
            return self._types.deserialize_ros1(data[:-_DEPTH_UNIT_BYTES], kind)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ViewsphereError, PermissionError):
        raise
    except Exception as error:  # the readers, SQLite and three decompressors each have their own kinds
        repair = _REPAIRS.get(path.suffix.lower(), "ros2 bag reindex")
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise InputError(
            f"{path} cannot be read as a bag: {cause}. If it was cut short, `{repair}` may mend it."
        ) from error
