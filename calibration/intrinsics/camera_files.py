"""Camera files: finding the cameras in a document, and making sure that no part of a lens is lost."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from viewsphere.calibration.intrinsics.camera_documents import read_camera_document
from viewsphere.calibration.intrinsics.camera_keys import (
    COEFFICIENT_NAMES,
    DISTORTION_KEYS,
    MATRIX_KEYS,
    could_be_distortion,
    is_beside_the_lens,
    normalised_key,
    numbers_in_entry,
    spellings,
)
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import validate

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
_REALSENSE_LENSES = {
    "0": "none", "1": "modified_brown_conrady", "2": "inverse_brown_conrady", "3": "ftheta",
    "4": "brown_conrady", "5": "kannala_brandt4",
}  # fmt: skip
_MIDDLE = 0.15
"""How far a principal point may lie from the centre, as a share of a size that the file does not state."""
_FINEST_DEPTH_MM, _COARSEST_DEPTH_MM = 0.01, 10
"""No sensor's depth unit lies outside this range, so a value beyond it follows another convention."""
_LARGEST_SKEW = 1e-5
"""A skew under this share of the focal length is rounding, and moves no pixel visibly."""
_ROUNDING = 5e-5
"""A coefficient that a file repeats under its own name may be rounded to four decimals."""
_DEEPEST_CAMERA = 3
"""Cameras are looked for this many levels below a file's top-level keys."""
_SHORTEST_FOCAL, _LONGEST_FOCAL, _LARGEST_ASPECT, _LARGEST_COEFFICIENT = 0.02, 1000, 3, 1e6
"""No real lens is beyond these: fx in image widths, fy over fx, and a distortion coefficient."""
_Entries = dict[str, Any]


@dataclass(frozen=True)
class CameraFile:
    """What a camera file states."""

    path: Path
    camera: CameraModel
    """The intrinsics: image size, camera matrix and distortion."""
    _depth_scale: float | None

    @property
    def depth_scale(self) -> float | None:
        """Millimetres per depth unit, or None. Raises InputError if the stated value is implausible."""
        if self._depth_scale is not None and not _FINEST_DEPTH_MM <= self._depth_scale <= _COARSEST_DEPTH_MM:
            raise InputError(
                f"{self.path}: depth_scale would mean {self._depth_scale:g} mm per unit, which no sensor has."
                " Give the millimetres per unit with --depth-scale."
            )
        return self._depth_scale


def read_camera_file(
    path: Path | str, name: str | None = None, size: tuple[int, int] | None = None, *, sensor: str = ""
) -> CameraFile:
    """Reads a camera's intrinsics from another tool's file.

    It reads those of OpenCV, ROS, Kalibr, Open3D, BOP, T-LESS, RealSense, COLMAP, Nerfstudio and ORB-SLAM,
    NumPy's `.npz`, and a bare camera matrix. Pixel centres are moved to integers where necessary.

    Args:
        path: The file. Its content decides the form, whatever its suffix.
        name: Which camera to read, from a file of several.
        size: The images' width and height in pixels, for a file that does not state them.
        sensor: Without a `name`, this picks among several cameras if it names one.

    Returns:
        A `CameraFile`, with the `camera` and the `depth_scale` in millimetres per unit if one is stated.

    Raises:
        InputError: If the file holds no camera, or several and none is picked; if its lens model is not
            supported; or if it has unknown numbers that could be the distortion.
    """
    path = Path(path)
    document = read_camera_document(path, size)
    cameras = dict(_cameras(document, {}, ""))
    if not cameras:
        raise InputError(
            f"{path}: no camera matrix or fx, fy, cx, cy found. See docs/input-files.md for the forms."
        )
    wanted = normalised_key(name or sensor)
    matching = [entries for key, entries in cameras.items() if wanted and wanted in _aliases(key)]
    first, *others = cameras.values()
    if not matching and (not name or "" in cameras):
        # BOP repeats one camera for every image.
        same = all(other.get(key) == first.get(key) for other in others for key in ("camk", "depthscale"))
        matching = [first] if not others or ("camk" in first and same) else []
    if len(matching) != 1:
        names = ", ".join(list(cameras)[:12]) + ", ..." * (len(cameras) > 12)
        problem = f"has no camera '{name}'" if name else "holds several cameras"
        raise InputError(f"{path} {problem}. Name one with --camera-name, or as the sensor's name: {names}.")
    entries = _with_distortion_ungrouped(matching[0])
    try:
        file = CameraFile(path, _camera(entries, size, path), _depth_scale(entries))
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
    if unread := next(_unread(entries, file.camera), None):
        raise InputError(
            f"{path}: '{next(spellings(document, unread), unread)}' is not a known key, or contradicts one,"
            " and its numbers could be the lens's distortion. If they are, give them as"
            " distortion_coefficients, in OpenCV's order (k1, k2, p1, p2, k3). If not, remove the key."
        )
    return file


def _aliases(key: str) -> set[str]:
    """OpenCV's stereo sample numbers its cameras, so "1", "M1" and "cam1" all name the first."""
    return {normalised_key(key)} | (
        {prefix + key for prefix in ("m", "k", "cam", "camera")} if key.isdigit() else set()
    )


def _cameras(node: Any, inherited: _Entries, name: str) -> Iterator[tuple[str, _Entries]]:
    """Every camera in the document, with the entries round it, such as a shared image size."""
    if not isinstance(node, dict) or name.count(".") > _DEEPEST_CAMERA:
        return
    own = {normalised_key(key): value for key, value in node.items()}
    entries = inherited | own
    if "fx" in own or any(_holds_numbers(own.get(key)) for key in MATRIX_KEYS):
        yield name, entries
        return
    stereo = (re.fullmatch(r"(cameramatrix|mtx|m|k)(\d+|left|right|l|r)", key) for key in own)
    suffixes = tuple(match[2] for match in stereo if match and _holds_numbers(own[match[0]]))
    for suffix in suffixes:
        its_own = {key.removesuffix(suffix): value for key, value in own.items() if key.endswith(suffix)}
        # A key such as "r" or "dist_vector" only seems to end in a camera's suffix.
        shared = {
            key: value
            for key, value in entries.items()
            if key in DISTORTION_KEYS or not key.endswith(suffixes)
        }
        yield suffix, shared | {key: value for key, value in its_own.items() if key}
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
            try:
                return list(np.ravel(np.array(value, float)).tolist())
            except (ValueError, TypeError, OverflowError):
                raise ValueError(f"'{key}' must hold numbers, not {str(value)[:60]}") from None
    return None


def _number(entries: _Entries, *keys: str) -> float | None:
    values = _first(entries, keys)
    if values is not None and len(values) != 1:
        raise ValueError(f"'{keys[0]}' must be one number")
    return values[0] if values else None


def _pinhole(entries: _Entries) -> list[float | None]:
    """Returns fx, fy, cx and cy, with None for one that is missing."""
    if "fx" in entries:
        return [_number(entries, *keys) for keys in (["fx"], ["fy"], ["cx", "ppx"], ["cy", "ppy"])]
    values = _first(entries, MATRIX_KEYS) or []
    if len(values) == 4:
        return list(values)
    if len(values) == 16 and values[3::4] == values[12:] == [0, 0, 0, 1]:  # as ScanNet pads it
        values = np.reshape(values, (4, 4))[:3, :3].ravel().tolist()
    if len(values) != 9:
        raise ValueError(f"the camera matrix has {len(values)} numbers, not 9")
    K = np.reshape(values, (3, 3))
    K = K.T if K[2, :2].any() else K  # Open3D and MATLAB store it by columns
    if K[2].tolist() != [0, 0, 1] or K[1, 0] or abs(K[0, 1]) > _LARGEST_SKEW * abs(K[0, 0]):
        raise ValueError("the camera matrix is not of the form [fx 0 cx; 0 fy cy; 0 0 1]")
    return [K[0, 0], K[1, 1], K[0, 2], K[1, 2]]


def _with_distortion_ungrouped(entries: _Entries) -> _Entries:
    """Lifts the keys out of a group such as `distortion: {model: ..., k1: ...}`."""
    for key in DISTORTION_KEYS:
        if isinstance(group := entries.get(key), dict) and "data" not in group:
            entries = entries | {key: None} | {normalised_key(inner): value for inner, value in group.items()}
    return entries


def _unread(entries: _Entries, camera: CameraModel) -> Iterator[str]:
    """The keys whose numbers did not go into `camera`, and might have been meant to."""
    distortion = np.trim_zeros(list(camera.distortion), "b")
    for key, value in entries.items():
        numbers = numbers_in_entry(value)
        if key in DISTORTION_KEYS and np.trim_zeros(numbers, "b") == distortion:
            continue
        if key in MATRIX_KEYS and (len(numbers) in (9, 16) or numbers[:1] == [camera.fx]):
            continue
        is_term = key in COEFFICIENT_NAMES and len(numbers) == 1
        is_lost = is_term and all(abs(numbers[0] - used) > _ROUNDING for used in (0.0, *camera.distortion))
        if is_lost or could_be_distortion(key, value, lists_only=bool(distortion)):
            yield key
        for group in value if isinstance(value, list) else [value]:
            is_group = isinstance(group, dict) and "data" not in group and not is_beside_the_lens(key)
            if is_group and not any(_cameras(group, {}, "")):
                yield from _unread({normalised_key(inner): held for inner, held in group.items()}, camera)


def _lens(entries: _Entries) -> tuple[str, list[float]]:
    projection = str(entries.get("cameramodel", "pinhole"))
    if normalised_key(projection) != "pinhole":
        raise ValueError(
            f"the lens model '{projection}' is not supported. Use `viewsphere calibrate intrinsics`"
        )
    coefficients = next(filter(None, (_first(entries, (key,)) for key in DISTORTION_KEYS)), [])
    stated = str(entries.get("distortionmodel") or entries.get("model") or "opencv")
    stated = _REALSENSE_LENSES.get(stated, stated) if "ppx" in entries else stated
    model = normalised_key(stated).removeprefix("distortion.").removeprefix("rs2distortion")
    if model in _FISHEYE_LENSES or _number(entries, "fisheyemodel", "fisheye"):
        coefficients = coefficients or [_number(entries, f"k{i}") or 0.0 for i in (1, 2, 3, 4)]
        return "fisheye", coefficients if any(coefficients[4:]) else coefficients[:4]
    if not coefficients and entries.keys() & COEFFICIENT_NAMES:
        coefficients = [_number(entries, key) or 0.0 for key in COEFFICIENT_NAMES]
    # RealSense's variants project as OpenCV does, but for a second-order term in the tangential part.
    known = model.removeprefix("inverse").removeprefix("modified") in _OPENCV_LENSES
    if not known and (any(coefficients) or "distortionmodel" in entries or model == "ftheta"):
        raise ValueError(f"the lens model '{stated}' is not supported. Use `viewsphere calibrate intrinsics`")
    if any(coefficients[8:]):
        return "opencv", coefficients
    return "opencv", coefficients[:8] if any(coefficients) else []


def _camera(entries: _Entries, size: tuple[int, int] | None, path: Path) -> CameraModel:
    lens, distortion = _lens(entries)
    stated: list[Any] = _first(entries, ("resolution", "cameraresolution", "imagesize", "imsize")) or [
        _number(entries, "imagewidth", "width"),
        _number(entries, "imageheight", "height"),
    ]
    if len(stated) != 2 or (None in stated and size is None):
        raise ValueError("the image size is not stated. Add image_width and image_height")
    width, height = size if None in stated and size else stated
    values = dict(zip(("fx", "fy", "cx", "cy"), _pinhole(entries), strict=True))
    if lacking := [key for key, value in values.items() if value is None]:
        raise ValueError(f"{lacking[0]} is missing")
    camera = validate(
        CameraModel, values | {"width": width, "height": height, "distortion": distortion, "lens": lens}, path
    )
    _check_plausible(camera, size_is_stated=None not in stated)
    return camera


def _check_plausible(camera: CameraModel, size_is_stated: bool) -> None:
    off_centre = max(abs(camera.cx / camera.width - 0.5), abs(camera.cy / camera.height - 0.5))
    if off_centre > _MIDDLE and not size_is_stated:
        raise ValueError(
            f"it states no image size, and its principal point suggests a resolution near"
            f" {2 * camera.cx:.4g}×{2 * camera.cy:.4g}, but the images are {camera.width}×{camera.height}."
            " If it is for these images, add image_width and image_height"
        )
    if off_centre >= 0.5:
        raise ValueError(f"the principal point lies outside the {camera.width}×{camera.height} image")
    focal, aspect = camera.fx / camera.width, camera.fy / camera.fx
    if not (_SHORTEST_FOCAL < focal < _LONGEST_FOCAL and 1 / _LARGEST_ASPECT < aspect < _LARGEST_ASPECT):
        raise ValueError(f"fx {camera.fx:g} and fy {camera.fy:g} are not a lens's focal lengths in pixels")
    if max(map(abs, camera.distortion), default=0) > _LARGEST_COEFFICIENT:
        raise ValueError("a distortion coefficient is larger than any lens has")


def _depth_scale(entries: _Entries) -> float | None:
    """Millimetres per unit, from each tool's own convention."""
    stated = _number(entries, "depthscale")
    if stated is None:
        return None
    if "ppx" in entries or stated < _FINEST_DEPTH_MM:  # RealSense: metres per unit, as a float32
        stated *= 1000
    elif "intrinsicmatrix" in entries and stated > _COARSEST_DEPTH_MM:  # Open3D: units per metre
        stated = 1000 / stated
    return float(f"{stated:.6g}")
