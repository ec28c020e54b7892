import json
from pathlib import Path
from typing import Literal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.errors import InputError
from viewsphere.io.documents import Schema, parse_json, parse_yaml, read_json, read_yaml, validate

FILE = Path("f")
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("abc é:#-", max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab<", max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(DOCUMENTS)
def test_what_the_libraries_write_is_read_back(document):
    assert parse_yaml(yaml.safe_dump(document), FILE) == document == parse_json(json.dumps(document), FILE)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_byte_order_marks_and_line_ends_change_nothing(tmp_path, mark, line_end):
    file = tmp_path / "réglages (copy 2).YML"
    file.write_bytes(f"{mark}# µm\na: 1\nb:\n- é\n".replace("\n", line_end).encode())
    assert read_yaml(file) == {"a": 1, "b": ["é"]}
    file.write_bytes(f'{mark}{{\n"a": 1}}\n'.replace("\n", line_end).encode())
    assert read_json(file) == {"a": 1}


def test_numbers_mean_what_was_typed():
    assert parse_yaml("[1e-05, 1E3, -2.5e2, 1., .5, 010, 09, +7]", FILE) == [
        1e-5,
        1e3,
        -250,
        1,
        0.5,
        10,
        9,
        7,
    ]


def test_anchors_and_merges_work():
    assert parse_yaml("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", FILE)["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    "read, content, cause",
    [
        (read_yaml, b"a: 1\nb: 2\na: 3", "line 3.*'a' is given twice"),
        (read_yaml, b"1: a\n01: b", "'1' is given twice"),
        (read_yaml, b"a:\n\tb: 1", "line 2.*not tabs"),
        (read_yaml, "a:\xa01\nb: 2".encode(), "no-break space"),
        (read_yaml, b"```yaml\na: 1\n```", "line 1.*```yaml"),
        (read_yaml, b"a: !!python/tuple [1]", "python/tuple"),
        (read_yaml, b"a: 2020-13-45", "month"),
        (read_yaml, "a: 1".encode("utf-16"), "Save it as UTF-8"),
        (read_json, b'{"a": 1, "a": 2}', "'a' is given twice"),
        (read_json, b'{"a": 1,\n}', "comma"),
        (read_json, b"// note\n{}", "line 1.*// note"),
        (read_json, b"", "empty"),
    ],
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(tmp_path, read, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=f"file.*{cause}"):
        read(tmp_path / "file")


class Settings(Schema):
    format_version: Literal[1] = 1
    speed: float


@pytest.mark.parametrize(
    "data, cause",
    [
        ({"speed": 1, "sped": 2}, "unknown key 'sped'"),
        ({"speed": "1,5"}, "speed: .*number.*not '1,5'"),
        ({"speed": float("nan")}, "speed: .*finite"),
        ({"format_version": 2, "novelty": 1}, "version 2 is newer"),
        (None, "empty"),
        ([1], "`key: value`"),
    ],
)
def test_a_schema_names_the_key_and_the_value(data, cause):
    with pytest.raises(InputError, match=f"^f: .*{cause}"):
        validate(Settings, data, FILE)


class Choices(Schema):
    kind: Literal["object", "scene"]
    axis: Literal["X", "Y"] | Literal["none"] | None = None
    name: str = ""


def test_a_choice_may_be_typed_in_any_case_and_other_text_keeps_its_own():
    typed = {"kind": "OBJECT", "axis": "y", "name": "SCENE"}
    assert validate(Choices, typed, "a").model_dump() == {"kind": "object", "axis": "Y", "name": "SCENE"}
    assert typed["kind"] == "OBJECT"
    with pytest.raises(InputError, match="'object' or 'scene', not 'THING'"):
        validate(Choices, {"kind": "THING"}, "a")
