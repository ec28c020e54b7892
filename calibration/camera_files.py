"""Camera files as OpenCV, ROS, Kalibr, Open3D, BOP, T-LESS and RealSense write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from viewsphere import limits
from viewsphere.documents import parse_yaml, read_json, read_text, validate
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel

# Keys are compared in lower case, without spaces or underscores.
_MATRIX_KEYS = ("cameramatrix", "k", "camk", "intrinsicmatrix", "mtx", "m", "intrinsics")
_DISTORTION_KEYS = (
    "distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distcoefs", "distortion",
    "coeffs", "dist", "d",
)  # fmt: skip
_COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_OPENCV_LENSES = (
    "plumbbob",
    "rationalpolynomial",
    "radtan",
    "radialtangential",
    "brownconrady",
    "opencv",
    "none",
)
_FISHEYE_LENSES = ("equidistant", "equi", "fisheye", "kannalabrandt4")
_Entries = dict[str, Any]


@dataclass(frozen=True)
class CameraFile:
    camera: CameraModel
    depth_scale: float | None
    """Millimetres per depth unit, where the file states it."""


def read_camera_file(
    path: Path | str, name: str | None = None, size: tuple[int, int] | None = None
) -> CameraFile:
    """`name` picks one of several cameras. `size` is that of the images, for a file that does not state it."""
    path = Path(path)
    cameras = dict(_cameras(_document(path), {}, ""))
    if not cameras:
        raise InputError(
            f"{path}: no camera matrix or fx, fy, cx, cy found. See docs/formats.md for the forms."
        )
    matching = [entries for key, entries in cameras.items() if name and _plain(name) in _aliases(key)]
    if len(cameras) == 1 and (name is None or "" in cameras):
        matching = list(cameras.values())
    if len(matching) != 1:
        names = ", ".join(list(cameras)[:12]) + ", ..." * (len(cameras) > 12)
        problem = f"has no camera '{name}'" if name else "holds several cameras"
        raise InputError(f"{path} {problem}. Name one with --camera-name: {names}.")
    try:
        return _camera(matching[0], size, path)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path}: {error}.") from error


def _plain(key: object) -> str:
    return re.sub(r"[\s_-]", "", str(key)).lower()


def _aliases(key: str) -> set[str]:
    """OpenCV's stereo sample numbers its cameras, so "1", "M1" and "cam1" all name the first."""
    return {_plain(key)} | (
        {prefix + key for prefix in ("m", "k", "cam", "camera")} if key.isdigit() else set()
    )


def _document(path: Path) -> Any:
    text = read_text(path).strip()
    if text.startswith("{"):
        return read_json(path)
    if text.startswith("<"):
        try:
            return _from_xml(ElementTree.fromstring(text), path, 0)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{path}: not valid XML: {error}.") from error
    if re.search(r"^\s*\[image\]", text, re.MULTILINE):
        return _from_ost(text)
    # OpenCV's "%YAML:1.0" is not YAML, and `rostopic echo` ends its message with a second "---".
    return parse_yaml(re.sub(r"\A%YAML[^\n]*", "", text).removesuffix("---"), path)


def _from_xml(element: ElementTree.Element, path: Path, depth: int) -> Any:
    if depth > limits.MAX_NESTING:
        raise InputError(f"{path}: nested deeper than the limit of {limits.MAX_NESTING} levels.")
    if len(element):
        return {child.tag: _from_xml(child, path, depth + 1) for child in element}
    words = (element.text or "").replace('"', "").split()
    return words[0] if len(words) == 1 else words


def _from_ost(text: str) -> _Entries:
    """ROS's `ost.txt`: sections in brackets, each a run of titles with rows of numbers under them."""
    document: _Entries = {}
    section, values = document, []
    for line in filter(None, (re.split("[#;]", line)[0].strip() for line in text.splitlines())):
        if line.startswith("["):
            section = document if line == "[image]" else document.setdefault(line.strip("[]"), {})
        elif line[0].isalpha():
            values = []
            section[line] = values
        else:
            values += line.split()
    return document


def _cameras(node: Any, inherited: _Entries, name: str) -> Iterator[tuple[str, _Entries]]:
    """Every camera in the document, with the entries round it, such as a shared image size."""
    if not isinstance(node, dict) or name.count(".") > 3:
        return
    own = {_plain(key): value for key, value in node.items()}
    entries = inherited | own
    if "fx" in own or any(_holds_numbers(own.get(key)) for key in _MATRIX_KEYS):
        yield name, entries
        return
    for key in own:
        if match := re.fullmatch(r"(cameramatrix|m|k)(\d+|left|right|l|r)", key):
            suffix = match[2]
            yield suffix, entries | {k.removesuffix(suffix): v for k, v in own.items() if k.endswith(suffix)}
    for key, child in node.items():
        yield from _cameras(child, entries, f"{name}.{key}".lstrip("."))


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "data" in value)


def _first(entries: _Entries, keys: tuple[str, ...]) -> list[float] | None:
    for key in keys:
        value = entries.get(key)
        if isinstance(value, dict):
            value = value.get("data")
        if value is not None:
            return list(np.ravel(np.array(value, float)).tolist())
    return None


def _number(entries: _Entries, *keys: str) -> float | None:
    values = _first(entries, keys)
    if values is not None and len(values) != 1:
        raise ValueError(f"'{keys[0]}' must be one number")
    return values[0] if values else None


def _pinhole(entries: _Entries) -> list[float | None]:
    """fx, fy, cx, cy."""
    if "fx" in entries:
        return [_number(entries, *keys) for keys in (["fx"], ["fy"], ["cx", "ppx"], ["cy", "ppy"])]
    values = _first(entries, _MATRIX_KEYS) or []
    if len(values) == 4:
        return list(values)
    if len(values) != 9:
        raise ValueError(f"the camera matrix has {len(values)} numbers, not 9")
    K = np.reshape(values, (3, 3))
    K = K.T if K[2, :2].any() else K  # Open3D and MATLAB store it by columns
    if K[2].tolist() != [0, 0, 1] or K[1, 0] or abs(K[0, 1]) > 1e-5 * abs(K[0, 0]):
        raise ValueError("the camera matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]")
    return [K[0, 0], K[1, 1], K[0, 2], K[1, 2]]


def _lens(entries: _Entries) -> tuple[str, list[float]]:
    projection = str(entries.get("cameramodel", "pinhole"))
    if _plain(projection) != "pinhole":
        raise ValueError(
            f"the lens model '{projection}' is not supported. Use `viewsphere calibrate intrinsics`"
        )
    coefficients = _first(entries, _DISTORTION_KEYS) or []
    stated = str(entries.get("distortionmodel") or entries.get("model") or "opencv")
    model = _plain(stated).removeprefix("distortion.").removeprefix("rs2distortion")
    if model in _FISHEYE_LENSES or _number(entries, "fisheyemodel", "fisheye"):
        coefficients = coefficients or [_number(entries, f"k{i}") or 0.0 for i in (1, 2, 3, 4)]
        return "fisheye", coefficients if any(coefficients[4:]) else coefficients[:4]
    if not coefficients and "k1" in entries:
        coefficients = [_number(entries, key) or 0.0 for key in _COEFFICIENT_NAMES]
    # RealSense's variants project as OpenCV does, but for a second-order term in the tangential part.
    known = model.removeprefix("inverse").removeprefix("modified") in _OPENCV_LENSES
    if not known and (any(coefficients) or "distortionmodel" in entries or model == "ftheta"):
        raise ValueError(f"the lens model '{stated}' is not supported. Use `viewsphere calibrate intrinsics`")
    if any(coefficients[8:]):
        raise ValueError("the thin-prism and tilted lens models (12 or 14 coefficients) are not supported")
    return "opencv", coefficients[:8] if any(coefficients) else []


def _camera(entries: _Entries, size: tuple[int, int] | None, path: Path) -> CameraFile:
    lens, distortion = _lens(entries)
    stated = _first(entries, ("resolution", "imagesize", "imsize")) or [
        _number(entries, "imagewidth", "width"),
        _number(entries, "imageheight", "height"),
    ]
    if None in stated and size is None:
        raise ValueError("the image size is not stated. Add image_width and image_height")
    width, height = size if None in stated and size else stated
    values = dict(zip(("fx", "fy", "cx", "cy"), _pinhole(entries), strict=True))
    camera = validate(
        CameraModel, values | {"width": width, "height": height, "distortion": distortion, "lens": lens}, path
    )
    if not (0 < camera.cx < camera.width and 0 < camera.cy < camera.height):
        raise ValueError(f"the principal point lies outside the {camera.width}×{camera.height} image")
    depth_scale = _number(entries, "depthscale")
    if depth_scale is not None:
        if "ppx" in entries:  # RealSense states metres, as a float32
            depth_scale = float(f"{1000 * depth_scale:.6g}")
        if not 0.01 <= depth_scale <= 1000:
            raise ValueError(
                f"depth_scale gives {depth_scale:g} mm per unit, which no sensor has. State millimetres"
            )
    return CameraFile(camera, depth_scale)
