"""Reading text, YAML and JSON, and checking what they hold against a schema."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import pydantic
import yaml

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.io.files import read_bytes


class Schema(pydantic.BaseModel):
    """The base of every settings file and stored format: immutable, finite, and no unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _accept_choices_in_any_case(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key, choices in _choices_by_key(cls).items():
                if isinstance(typed := data.get(key), str) and typed not in choices.values():
                    data = data | {key: choices.get(typed.strip().casefold(), typed)}
        return data


@cache
def _choices_by_key(schema: type[Schema]) -> dict[str, dict[str, str]]:
    """For each field that takes one of some words: those words, by their lower-case form."""
    choices = {key: _choices(field.annotation) for key, field in schema.model_fields.items()}
    return {key: {word.casefold(): word for word in words} for key, words in choices.items() if words}


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [word for word in get_args(annotation) if isinstance(word, str)]
    return [word for alternative in get_args(annotation) for word in _choices(alternative)]


_Model = TypeVar("_Model", bound=pydantic.BaseModel)


def read_text(path: Path) -> str:
    """UTF-8 text without a byte order mark, and with plain newlines. Else it raises `InputError`."""
    try:
        text = read_bytes(path, limits.MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _Loader(yaml.CSafeLoader):
    """Safe YAML that refuses repeated keys, reads numbers as people mean them, and knows OpenCV's tag."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key_node, _ in node.value:
            if isinstance(key_node, yaml.ScalarNode) and key_node.value != "<<":
                if (key := self.construct_object(key_node)) in seen:
                    raise yaml.MarkedYAMLError(None, None, f"key '{key}' is given twice", key_node.start_mark)
                seen.add(key)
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
    deepest: list[int] = [0]
    anchors: dict[str | None, tuple[int, int]] = {}
    """Values and levels in each. One that is still open would hold itself, and so has no end."""
    values = 0
    for event in yaml.parse(text, Loader=_Loader):
        count, levels = anchors.get(event.anchor, (1, 0)) if isinstance(event, yaml.AliasEvent) else (1, 0)
        values += count
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            deepest.append(0)
            anchors[event.anchor] = 1, limits.MAX_NESTING
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), levels = opened.pop(), deepest.pop() + 1
            anchors[anchor] = values - start, levels
        deepest[-1] = max(deepest[-1], levels)
        if len(opened) + levels > limits.MAX_NESTING:
            raise ValueError(f"nested deeper than the limit of {limits.MAX_NESTING} levels")
        if values > limits.MAX_YAML_VALUES:
            raise ValueError(f"more than the limit of {limits.MAX_YAML_VALUES:,} values")


def _syntax_error(source: Path, text: str, line: int, problem: str) -> InputError:
    """Quotes the line, and names what an editor does not show."""
    before, quoted = ["", *text.split("\n", line)[:line]][-2:]
    message = f"{source}, line {line}: {problem}. The line is {quoted[:60]!r}."
    if "\xa0" in before + quoted:
        message += " It or the line before has a no-break space: type a plain one."
    elif quoted.lstrip(" ").startswith("\t") and "YAML" in problem:
        message += " Indent with spaces, not tabs."
    return InputError(message)


def parse_yaml(text: str, source: Path) -> Any:
    """The document in `text`. Bad syntax or a size past the limits raises `InputError` on `source`."""
    try:
        _check_yaml_size(text)
        return yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _syntax_error(source, text, line, f"not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(
            f"{source}: cannot be read as YAML: {' '.join(str(error).split())[:200]}."
        ) from error


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), path)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"key '{Counter(key for key, _ in pairs).most_common(1)[0][0]}' is given twice")
    return mapping


def parse_json(text: str, source: Path) -> Any:
    """The document in `text`. Bad syntax or a repeated key raises `InputError` on `source`."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at column {error.colno}: {error.msg}"
        if text[: error.pos].rstrip().endswith(",") and text[error.pos : error.pos + 1] in ("]", "}"):
            problem = "not valid JSON: a comma follows the last item"
        raise _syntax_error(source, text, error.lineno, problem if text.strip() else "it is empty") from error
    except ValueError as error:
        raise InputError(f"{source}: not valid JSON: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{source}: the JSON is nested too deeply.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def validate(schema: type[_Model], data: Any, source: Path | str) -> _Model:
    """`data` as `schema`, or one error that lists what is wrong in `source`."""
    newest = schema.model_fields.get("format_version")
    version = data.get("format_version") if isinstance(data, dict) else None
    if newest and isinstance(version, int) and version > newest.default:
        raise InputError(f"{source}: format version {version} is newer than this viewsphere. Upgrade it.")
    if data is None:
        raise InputError(f"{source}: it is empty.")
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as error:
        problems = "; ".join(map(_described, error.errors(include_url=False)[:5]))
        raise InputError(f"{source}: {problems}.") from error


def _described(problem: Any) -> str:
    """Keys and values go through `repr`, which shows a no-break space or another unseen character."""
    where, message = ".".join(map(str, problem["loc"]))[:200], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        return f"unknown key {where!r}"
    if problem["type"] in ("model_type", "dict_type"):
        message = "expected `key: value` entries"
    if isinstance(problem["input"], str) and problem["type"] != "value_error":
        message += f", not {problem['input'][:40]!r}"
    return f"{where}: {message}" if where else message
