"""The per-image tables of cameras and of ground truth. Both layouts use the same keys, in YAML or JSON.

Entries stay plain dictionaries, so that keys which only another tool knows survive a conversion.
"""

import json
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, Field

from viewsphere.arrays import Array
from viewsphere.dataset.formats.layout import DEPTH_UNIT_MM, is_number
from viewsphere.dataset.views import Instance, PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, is_rotation
from viewsphere.io.documents import parse_yaml, read_json, read_text, validate

Entry = dict[str, Any]
_DECIMALS = 8
"""Rotations and translations are written with so many decimals, far finer than any pose is known."""
_json = json.JSONEncoder(default=str, skipkeys=True).encode  # another tool's YAML may hold dates
_Value = TypeVar("_Value")


class Table(Mapping[int, _Value]):
    """Entries by image number, packed to a sixth of their size as objects. Each access gives a new copy."""

    def __init__(self) -> None:
        self._packed: dict[int, bytes] = {}

    def __setitem__(self, number: int, value: _Value) -> None:
        self._packed[number] = pickle.dumps(value)

    def __getitem__(self, number: int) -> _Value:
        return pickle.loads(self._packed[number])

    def __contains__(self, number: object) -> bool:
        return number in self._packed

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._packed))

    def __len__(self) -> int:
        return len(self._packed)


def _rotation(numbers: list[float]) -> list[float]:
    if not is_rotation(numbers):
        raise ValueError("not a rotation matrix")
    return numbers


def _pinhole(K: list[float]) -> list[float]:
    if min(K[0], K[4], K[0] * K[4] - K[1] * K[3]) <= 0 or K[6:] != [0, 0, 1]:
        raise ValueError("not a camera matrix [fx, 0, cx, 0, fy, cy, 0, 0, 1]")
    return K


_Bounded = Annotated[float, Field(ge=-1e9, le=1e9)]
_Matrix = Annotated[list[_Bounded], Field(min_length=9, max_length=9)]
_Rotation = Annotated[_Matrix, AfterValidator(_rotation)]
_Vector = Annotated[list[_Bounded], Field(min_length=3, max_length=3)]


class _Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="allow", allow_inf_nan=False)


class _CameraEntry(_Entry):
    cam_K: Annotated[_Matrix, AfterValidator(_pinhole)]
    cam_R_w2c: _Rotation | None = None
    cam_t_w2c: _Vector | None = None
    depth_scale: float = Field(1.0, gt=0, le=1e6)
    elev: float | None = None
    mode: int = 0

    @pydantic.model_validator(mode="after")
    def _check_whole_pose(self) -> Self:
        if (self.cam_R_w2c is None) != (self.cam_t_w2c is None):
            raise ValueError("cam_R_w2c and cam_t_w2c must be given together")
        return self


class _Truth(_Entry):
    obj_id: int = Field(ge=0, lt=10**6)
    cam_R_m2c: _Rotation
    cam_t_m2c: _Vector
    obj_bb: Annotated[list[_Bounded], Field(min_length=4, max_length=4)] | None = None


class _Visibility(_Entry):
    visib_fract: float = Field(ge=0, le=1.001)


def read_visibility(path: Path) -> Table[list[Entry]]:
    return _read_checked(path, pydantic.RootModel[dict[int, list[_Visibility]]])


def read_cameras(path: Path) -> Table[Entry]:
    return _read_checked(path, pydantic.RootModel[dict[int, _CameraEntry]])


def read_truths(path: Path) -> Table[list[Entry]]:
    return _read_checked(path, pydantic.RootModel[dict[int, list[_Truth]]])


def _read_checked(path: Path, schema: type[pydantic.BaseModel]) -> Table:
    table: Table = Table()
    for number, value in read_table(path).items():
        validate(schema, {number: value}, path)
        table[number] = value
    return table


def read_table(path: Path) -> dict[int, Any]:
    """A YAML or JSON mapping whose keys are image or object numbers, in their order."""
    if path.suffix == ".json":
        table = read_json(path)
    else:
        text = read_text(path)
        table = _parse_plain_yaml(text) or parse_yaml(text, path)
    if not isinstance(table, dict) or not all(is_number(str(key)) and len(str(key)) < 10 for key in table):
        raise InputError(f"{path}: expected a mapping whose keys are numbers, one entry for each.")
    numbered = {int(key): value for key, value in table.items()}
    if len(numbered) < len(table):
        raise InputError(f"{path}: a number has two entries. Remove one.")
    return dict(sorted(numbered.items()))


_PLAIN_LINE = re.compile(r"([0-9]{1,9}):( \[\])?|(- |  )([A-Za-z]\w*): (\[[-+.,0-9e ]*\]|[-+.0-9e]+)")


def _parse_plain_yaml(text: str) -> dict[int, Any] | None:
    """Parses the form that T-LESS itself uses, ten times faster than PyYAML. Gives None for any other."""
    table: dict[int, Any] = {}
    slots: list[tuple[Entry, str]] = []
    values = []
    number: int | None = None
    entry: Entry | None = None
    for line in text.rstrip("\n").split("\n"):
        if not (match := _PLAIN_LINE.fullmatch(line)):
            return None
        heading, empty, indent, key, value = match.groups()
        if heading:
            number, entry = int(heading), None
            if number in table:
                return None
            table[number] = [] if empty else None
            continue
        if number is None or table[number] == []:
            return None
        if table[number] is None:
            entry = {}
            table[number] = [entry] if indent == "- " else entry
        elif indent == "- " and isinstance(table[number], list):
            table[number].append(entry := {})
        elif indent == "- ":
            return None
        if entry is None or key in entry or not _is_plain_key(key):
            return None
        entry[key] = None
        slots.append((entry, key))
        values.append(value)
    try:
        for (entry, key), parsed in zip(slots, json.loads(f"[{','.join(values)}]"), strict=True):
            entry[key] = parsed
    except ValueError:
        return None
    return table


def write_table(path: Path, table: Mapping[int, Any]) -> None:
    """Writes in place, so `path` belongs in a staged folder."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json_lines(table) if path.suffix == ".json" else _yaml_lines(table))


def json_lines(table: Mapping[int, Any]) -> Iterator[str]:
    """Yields the text of a JSON table in pieces, with one line for each entry."""
    yield "{"
    for index, number in enumerate(sorted(table)):
        yield f'{"," if index else ""}\n  "{number}": {_json(table[number])}'
    yield "\n}\n"


# PyYAML, which most users read these files with, takes 1e-05 for text; it needs 1.0e-05.
_BARE_EXPONENT = re.compile(r'("(?:[^"\\]|\\.)*")|(?<![.\d])(\d+)(e[-+]\d+)')


def _yaml_value(value: Any) -> str:
    text = _json(value)
    return _BARE_EXPONENT.sub(lambda m: m[1] or f"{m[2]}.0{m[3]}", text) if "e" in text else text


def _is_plain_key(key: str) -> bool:
    return key.isidentifier() and key.lower() not in ("yes", "no", "on", "off", "true", "false", "null")


def _yaml_lines(table: Mapping[int, Any]) -> Iterator[str]:
    if not table:
        yield "{}\n"
    for number in sorted(table):
        value = table[number]
        yield f"{number}:\n" if value else f"{number}: []\n"
        for entry in value if isinstance(value, list) else [value]:
            for index, key in enumerate(sorted(entry)):
                indent = "- " if isinstance(value, list) and not index else "  "
                yield f"{indent}{key if _is_plain_key(key) else _json(key)}: {_yaml_value(entry[key])}\n"


def _flat(values: Array) -> list[float]:
    return (np.ravel(values).astype(float).round(_DECIMALS) + 0.0).tolist()


def camera_entry(view: PosedView) -> Entry:
    """Makes a view's entry for the camera table."""
    entry: Entry = {"cam_K": _flat(view.K)}
    if view.T_camera_world is not None:
        entry["cam_R_w2c"] = _flat(view.T_camera_world[:3, :3])
        entry["cam_t_w2c"] = _flat(view.T_camera_world[:3, 3])
    if view.depth:
        entry["depth_scale"] = DEPTH_UNIT_MM
    if view.elevation is not None:
        entry["elev"] = round(view.elevation)
    return entry | {"mode": int(view.flipped)}


def truth_entry(instance: Instance, K: Array, model: Mesh | None) -> Entry:
    """Makes an instance's entry for the ground-truth table. With a `model`, it includes `obj_bb`."""
    T = instance.T_camera_model
    entry: Entry = {"cam_R_m2c": _flat(T[:3, :3]), "cam_t_m2c": _flat(T[:3, 3])}
    if model:
        entry["obj_bb"] = projected_box(model, T, K)
    return entry | {"obj_id": int(instance.obj_id)}


def projected_box(model: Mesh, T_camera_model: Array, K: Array) -> list[int]:
    """T-LESS's obj_bb: x, y, width and height of the whole model's projection, not cut to the image."""
    points = apply(T_camera_model, model.hull_vertices)
    if points[:, 2].min() <= 0:
        return [-1, -1, -1, -1]
    u, v = project_pinhole(K, points).T
    left, top, right, bottom = (round(value) for value in (u.min(), v.min(), u.max(), v.max()))
    return [left, top, right - left, bottom - top]
