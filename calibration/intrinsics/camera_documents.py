"""The syntaxes of camera files: JSON, YAML, OpenCV's XML and ROS's `ost.txt`, each to plain data."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.io.documents import parse_json, parse_yaml, read_text


def read_camera_document(path: Path) -> Any:
    """Parses a camera file. Its content decides the syntax, since the same forms go by many suffixes."""
    text = read_text(path)
    if re.match(r'\s*(\{\s*"|//)', text):
        return parse_json(text, path)
    if text.lstrip().startswith("<"):
        try:
            return _from_xml(ElementTree.fromstring(text.lstrip()), 0)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{path}: cannot be read as XML: {error}.") from error
    if re.search(r"^[ \t]*\[image\]", text, re.MULTILINE):
        return _from_ost(text)
    # OpenCV's "%YAML:1.0" is not YAML, and `rostopic echo` ends its message with a second "---".
    return parse_yaml(re.sub(r"(?m)^%YAML.*", "", text).rstrip().removesuffix("---"), path)


def _from_xml(element: ElementTree.Element, depth: int) -> Any:
    if depth > limits.MAX_NESTING:
        raise ValueError(f"nested deeper than the limit of {limits.MAX_NESTING} levels")
    if len(element):
        return {child.tag: _from_xml(child, depth + 1) for child in element}
    words = (element.text or "").replace('"', "").split()
    return words[0] if len(words) == 1 else words


def _from_ost(text: str) -> dict[str, Any]:
    """Sections in brackets, each a run of titles with rows of numbers under them."""
    document: dict[str, Any] = {}
    section, values = document, []
    for line in filter(None, (re.split("[#;]", line)[0].strip() for line in text.splitlines())):
        if line == "[image]":
            section = document
        elif line.startswith("["):
            section = document[line.strip("[]")] = {}
        elif line[0].isalpha() and not line.lower().startswith(("nan", "inf")):
            values = section[line] = []
        else:
            values += line.split()
    return document
