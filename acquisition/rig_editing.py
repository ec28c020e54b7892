"""Changing one setting of a rig file, and leaving its comments and its layout as the user wrote them."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from viewsphere.acquisition.rig import Rig
from viewsphere.errors import InputError
from viewsphere.io.documents import parse_yaml, read_text
from viewsphere.io.files import write_file


def name_camera_file(rig: Rig, sensor: str, file: Path) -> None:
    """Makes `file` the sensor's camera file, by its path from the rig file's folder.

    Raises InputError, and changes nothing, if that would change any other setting, as through a YAML alias.
    """
    text, name = read_text(rig.path), Path(os.path.relpath(file, rig.folder)).as_posix()
    with suppress(KeyError, InputError):
        wanted = parse_yaml(text, rig.path)
        wanted["sensors"] = wanted["sensors"] | {sensor: wanted["sensors"][sensor] | {"camera": name}}
        changed = _with_camera(text, sensor, name)
        if parse_yaml(changed, rig.path) == wanted:
            newline = "\r\n" if b"\r\n" in rig.path.read_bytes() else "\n"
            write_file(rig.path, changed.replace("\n", newline).encode(), durable=True)
            return
    raise InputError(
        f"{rig.path} cannot be changed safely. Give {sensor} the line `camera: {name}` yourself."
    )


def _with_camera(text: str, sensor: str, name: str) -> str:
    settings = _entries(_entries(yaml.compose(text, yaml.SafeLoader))["sensors"])[sensor]
    is_plain = all(letter.isalnum() or letter in "._-/" for letter in name)
    value = name if is_plain else json.dumps(name, ensure_ascii=False)
    if old := _entries(settings).get("camera"):
        return f"{text[: old.start_mark.index]}{' ' * (not old.value)}{value}{text[old.end_mark.index :]}"
    first = settings.value[0][0].start_mark
    separator = ", " if settings.flow_style else "\n" + " " * first.column
    return f"{text[: first.index]}camera: {value}{separator}{text[first.index :]}"


def _entries(mapping: Any) -> dict[str, Any]:
    """The nodes of a YAML mapping by key. Each knows its place in the text."""
    return {key.value: value for key, value in mapping.value}
