"""Reading text, YAML and JSON, and checking what they hold against a schema."""

import json
import re
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.files import read_bytes


class Schema(pydantic.BaseModel):
    """The base of every settings file and stored format: immutable, finite, and no unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


_Model = TypeVar("_Model", bound=pydantic.BaseModel)


def read_text(path: Path) -> str:
    try:
        text = read_bytes(path, limits.MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"key '{key.value}' is given twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: Any) -> int:
        return int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)

    def construct_matrix(self, node: Any) -> dict[Any, Any]:
        return self.construct_mapping(node, deep=True)


# YAML 1.1 reads 1e-05 as text and 010 as eight; nobody who types them means that.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^[-+]?\d+$"), list("-+0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:opencv-matrix", _Loader.construct_matrix)


def _check_yaml_size(text: str) -> None:
    """The C loader recurses without a limit and aliases multiply, so both are counted before loading."""
    opened: list[tuple[str | None, int]] = []
    values_in_anchor: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(text, Loader=_Loader):
        values += values_in_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            values_in_anchor[anchor] = values - start
        if len(opened) > limits.MAX_NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.MAX_NESTING} levels")
        if values > limits.MAX_YAML_VALUES:
            raise ValueError(f"more than the limit of {limits.MAX_YAML_VALUES:,} values")


def parse_yaml(text: str, source: Path) -> Any:
    try:
        _check_yaml_size(text)
        return yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(f"{source}: cannot be read as YAML: {error}.") from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}.") from error


def validate(schema: type[_Model], data: Any, source: Path | str) -> _Model:
    """`data` as `schema`, or one error that lists what is wrong in `source`."""
    newest = schema.model_fields.get("format_version")
    version = data.get("format_version") if isinstance(data, dict) else None
    if newest and isinstance(version, int) and version > newest.default:
        raise InputError(f"{source}: format version {version} is newer than this viewsphere. Upgrade it.")
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            where = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key '{where}'")
            else:
                message = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{where}: {message}" if where else message)
        raise InputError(f"{source}: {'; '.join(problems)}.") from error
