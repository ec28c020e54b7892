"""The syntaxes of camera files, each to plain data with the keys that `camera_files` knows."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from viewsphere import limits
from viewsphere.calibration.intrinsics.camera_keys import numbers_in_entry
from viewsphere.calibration.intrinsics.colmap_cameras import read_colmap_cameras
from viewsphere.calibration.intrinsics.nerf_cameras import nerf_camera, states_nerf_lens
from viewsphere.calibration.intrinsics.numpy_cameras import NPY_START, NPZ_START, npy_document, npz_document
from viewsphere.calibration.intrinsics.orb_slam_cameras import is_orb_slam, orb_slam_document
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import parse_json, parse_yaml, read_text
from viewsphere.io.files import read_bytes

_PICKLE_START = b"\x80"
_COLMAP_LINE = re.compile(r"^[ \t]*\d+[ \t]+[A-Za-z]\w*[ \t]+\d+[ \t]+\d+[ \t]", re.MULTILINE)
_LONGEST_MATRIX_TEXT = 10_000


def read_camera_document(path: Path, size: tuple[int, int] | None = None) -> Any:
    """Parses a camera file. Its content decides the syntax, since the same forms go by many suffixes.

    `size` is the images' width and height, for a file that states only a field of view.
    """
    if path.name.lower() == "cameras.bin":
        return _entries_by_name(read_colmap_cameras(path))
    content = read_bytes(path, limits.MAX_TEXT_BYTES)
    if content.startswith(NPZ_START):
        return npz_document(content, path)
    if content.startswith(NPY_START):
        return npy_document(content, path)
    if content.startswith(_PICKLE_START):
        raise InputError(f"{path}: pickles are never loaded. Save the lens with numpy.savez, or as JSON.")
    text = read_text(path)
    if _COLMAP_LINE.search(text):
        return _entries_by_name(read_colmap_cameras(path))
    if len(text) < _LONGEST_MATRIX_TEXT and (numbers := numbers_in_entry(re.sub("#.*", "", text))):
        return {"camera_matrix": numbers}
    document = _parsed(text, path)
    if is_orb_slam(document):
        return orb_slam_document(document, path)
    return _from_nerf(document, size, path) or document


def _parsed(text: str, path: Path) -> Any:
    if re.match(r'\s*(\{\s*"|//)', text):
        return parse_json(text, path)
    if text.lstrip().startswith("<"):
        try:
            return _from_xml(ElementTree.fromstring(text.lstrip()), 0)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{path}: cannot be read as XML: {error}.") from error
    if re.search(r"^[ \t]*\[image\]", text, re.MULTILINE):
        return _from_ost(text)
    # OpenCV's dialect starts with "%YAML:1.0", which is not YAML, and needs no space after a key's colon.
    text, is_opencv = re.subn(r"(?m)^%YAML.*", "", text)
    if is_opencv:
        text = re.sub(r"(?m)^( *[\w.]+:)(?=\S)", r"\1 ", text)
    # `rostopic echo` ends its message with a second "---".
    return parse_yaml(text.rstrip().removesuffix("---"), path)


def _entries_by_name(cameras: dict[int, CameraModel]) -> dict[str, Any]:
    """The cameras as a document. If all are the same, as when each frame repeats it, it holds one."""
    named = {
        str(number): camera.model_dump(mode="json", exclude={"lens"}) | {"distortion_model": camera.lens}
        for number, camera in cameras.items()
    }
    return next(iter(named.values())) if len(set(cameras.values())) == 1 else named


def _from_nerf(document: Any, size: tuple[int, int] | None, path: Path) -> dict[str, Any]:
    """The cameras of a `transforms.json` document, by the frames' numbers. Empty for any other document."""
    frames = document.get("frames") if isinstance(document, dict) else None
    own = [frame for frame in frames if isinstance(frame, dict)] if isinstance(frames, list) else []
    if not any(map(states_nerf_lens, [document, *own[:1]])):
        return {}
    if len(own) > limits.MAX_VIEWS:
        raise InputError(f"{path}: more than the limit of {limits.MAX_VIEWS:,} frames.")
    return _entries_by_name(
        {n: nerf_camera(document, frame, size, path) for n, frame in enumerate(own or [{}])}
    )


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
