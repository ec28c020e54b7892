"""COLMAP's list of cameras: `cameras.txt`, or `cameras.bin`, which it writes by default."""

import io
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from viewsphere import limits
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import read_text, validate
from viewsphere.io.files import read_bytes

_MODELS = {
    "SIMPLE_PINHOLE": (0, "f cx cy"),
    "PINHOLE": (1, "fx fy cx cy"),
    "SIMPLE_RADIAL": (2, "f cx cy k1"),
    "RADIAL": (3, "f cx cy k1 k2"),
    "OPENCV": (4, "fx fy cx cy k1 k2 p1 p2"),
    "OPENCV_FISHEYE": (5, "fx fy cx cy k1 k2 k3 k4"),
    "FULL_OPENCV": (6, "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_RADIAL_FISHEYE": (8, "f cx cy k1"),
    "RADIAL_FISHEYE": (9, "f cx cy k1 k2"),
    "SIMPLE_FISHEYE": (14, "f cx cy"),
    "FISHEYE": (15, "fx fy cx cy"),
}
"""The lens models that are a case of one of OpenCV's: their number in binary files, and their parameters."""
_FIRST_PIXEL_CENTRE = 0.5
"""COLMAP counts from the corner of the image, and OpenCV from the centre of the first pixel."""
_Record = tuple[int, str, int, int, list[float]]
"""A camera's id, lens model, width, height and parameters."""


def read_colmap_cameras(path: Path) -> dict[int, CameraModel]:
    """The cameras of a COLMAP model by their ids, with pixel centres moved to integers.

    Raises `InputError` if the file is malformed, or if OpenCV has no lens model like one of its cameras'.
    """
    records = _binary_records(path) if path.suffix.lower() == ".bin" else _text_records(path)
    cameras: dict[int, CameraModel] = {}
    for camera_id, model, width, height, numbers in records:
        source, names = f"{path}: camera {camera_id}", parameter_names(model, path)
        if camera_id in cameras:
            raise InputError(f"{source} is listed twice.")
        if len(cameras) == limits.MAX_VIEWS:
            raise InputError(f"{path}: more than the limit of {limits.MAX_VIEWS:,} cameras.")
        if len(numbers) != len(names):
            raise InputError(f"{source} has {len(numbers)} parameters, but {model} takes {', '.join(names)}.")
        cameras[camera_id] = colmap_camera(
            model, (width, height), dict(zip(names, numbers, strict=True)), source
        )
    return cameras


def parameter_names(model: str, source: Path | str) -> list[str]:
    """The parameters of one of COLMAP's lens models, in their order. Others raise `InputError`."""
    if model not in _MODELS:
        raise InputError(
            f"{source}: the lens model {model[:40]!r} is not supported. Use one of {', '.join(_MODELS)}."
        )
    return _MODELS[model][1].split()


def colmap_camera(
    model: str, size: tuple[float, float], parameters: Mapping[str, float], source: Path | str
) -> CameraModel:
    """The camera that COLMAP means by these named parameters. Missing coefficients are zero."""
    fisheye = "FISHEYE" in model
    names = parameter_names("OPENCV_FISHEYE" if fisheye else "FULL_OPENCV", source)[4:]
    distortion = [parameters.get(name, 0.0) for name in names]
    if not fisheye:
        distortion = distortion[: next(count for count in (0, 4, 5, 8) if not any(distortion[count:]))]
    fields = {
        "width": size[0], "height": size[1],
        "fx": parameters.get("fx", parameters.get("f")), "fy": parameters.get("fy", parameters.get("f")),
        "cx": parameters["cx"] - _FIRST_PIXEL_CENTRE, "cy": parameters["cy"] - _FIRST_PIXEL_CENTRE,
        "distortion": distortion, "lens": "fisheye" if fisheye else "opencv",
    }  # fmt: skip
    return validate(CameraModel, fields, source)


def _text_records(path: Path) -> Iterator[_Record]:
    for line_number, line in enumerate(io.StringIO(read_text(path)), 1):
        if words := line.partition("#")[0].split():
            try:
                camera_id, model, width, height, *numbers = words
                yield int(camera_id), model.upper(), int(width), int(height), [float(n) for n in numbers]
            except ValueError as error:
                raise InputError(
                    f"{path}, line {line_number}: expected a camera's id, lens model, width, height and"
                    f" parameters, not {line.strip()[:80]!r}."
                ) from error


def _binary_records(path: Path) -> Iterator[_Record]:
    stream = io.BytesIO(read_bytes(path, limits.MAX_TEXT_BYTES))
    names = {number: name for name, (number, _) in _MODELS.items()}

    def take(layout: str) -> tuple:
        try:
            return struct.unpack(layout, stream.read(struct.calcsize(layout)))
        except struct.error as error:
            raise InputError(f"{path}: cut short, or not a list of cameras that COLMAP wrote.") from error

    for _ in range(*take("<Q")):
        camera_id, number, width, height = take("<IiQQ")
        model = names.get(number, f"number {number}")
        yield camera_id, model, width, height, list(take(f"<{len(parameter_names(model, path))}d"))
