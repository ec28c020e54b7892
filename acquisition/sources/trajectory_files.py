"""Reading camera poses as trackers, robots and structure from motion write them. See docs/trajectories.md."""

import io
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field
from scipy.spatial.transform import Rotation

from viewsphere import limits
from viewsphere.acquisition.sources.pose_tables import MAX_POSES, read_table
from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.colmap_cameras import read_colmap_cameras
from viewsphere.calibration.intrinsics.nerf_cameras import nerf_camera, states_nerf_lens
from viewsphere.calibration.trajectory.readings import Reading
from viewsphere.calibration.trajectory.scale import UNITS
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema, read_json, read_text, validate
from viewsphere.io.files import list_files, read_bytes
from viewsphere.io.images import Size

_MAX_MODEL_BYTES = 2 << 30
"""COLMAP's list of images holds all their features too."""
_FARTHEST, _ROUNDING = 1e9, 0.02
"""The largest translation in any unit, and how far a rounded rotation may be from a true one."""
_USUAL = Reading("camera-to-world", "opencv")
_COLMAP_FILES = ("images.bin", "images.txt")
_POINT_BYTES = 24
"""A feature in `images.bin`: two coordinates and the id of its point."""


@dataclass(frozen=True, eq=False)
class TrajectoryFile:
    """What a trajectory's file holds, and what its format says of it."""

    path: Path
    matrices: Array
    """(n, 4, 4) as written. A pose that was lost is all NaN."""
    reading: Reading = _USUAL
    unit_mm: float | None = UNITS["m"]
    """None where the format leaves the scale open."""
    stamps: Array | None = None
    """The time or the number that each pose is listed with."""
    names: Sequence[str] | None = None
    """The file that each pose is for."""
    cameras: Sequence[CameraModel] = ()
    """Each pose's lens, if the file states them."""
    w_first: Array | None = None
    """The matrices if the quaternions of TUM lines began with w."""


def read_trajectory(path: Path, size: Size) -> TrajectoryFile:
    """Reads any of the forms. `size` is the images'. Raises InputError unless it holds rigid poses."""
    models = (path / folder / name for folder in (".", "0", "sparse", "sparse/0") for name in _COLMAP_FILES)
    if path.is_dir():
        model = next(filter(Path.is_file, models), None)
        found = _colmap(model) if model else _matrix_folder(path)
    elif path.name.lower() in _COLMAP_FILES:
        found = _colmap(path)
    elif path.suffix.lower() == ".json" and isinstance(document := read_json(path), dict):
        found = _nerf(path, document, size)
    else:
        found = _numbers(path)
    if not 0 < len(found.matrices) <= MAX_POSES:
        raise InputError(f"{path}: {len(found.matrices):,} poses; a trajectory takes 1 to {MAX_POSES:,}.")
    return replace(found, matrices=_rigid(found))


def _rigid(found: TrajectoryFile) -> Array:
    """The matrices with exact rotations. Those that hold no numbers, as for lost tracking, become NaN."""
    is_known = np.isfinite(found.matrices).all((1, 2))
    known, result = found.matrices[is_known], np.full(found.matrices.shape, np.nan)
    if (known[:, :3, 3] == 0).all():  # written column by column
        known = known.mT
    R = np.clip(known[:, :3, :3], -2, 2)
    is_rigid = (np.abs(R @ R.mT - np.eye(3)).max((1, 2)) < _ROUNDING) & (np.linalg.det(R) > 0)
    is_rigid &= (np.abs(known[:, 3] - (0, 0, 0, 1)).max(1) < _ROUNDING) & (
        np.abs(known).max((1, 2)) < _FARTHEST
    )
    if not is_rigid.all():
        index = np.flatnonzero(is_known)[is_rigid.argmin()]
        which = f"the pose of {found.names[index][:80]!r}" if found.names else f"pose {index + 1}"
        raise InputError(f"{found.path}: {which} is not a right-handed rotation with a translation.")
    u, _, vt = np.linalg.svd(R)
    known[:, :3, :3], known[:, 3] = u @ vt, (0, 0, 0, 1)
    result[is_known] = known
    return result


def _from_quaternions(xyzw: Array, translations: Array) -> Array:
    """A quaternion that is not of unit length gives no rotation, and one of zeros a lost pose."""
    lengths = np.linalg.norm(np.clip(xyzw, -2, 2), axis=1)
    T, is_known = np.tile(np.eye(4), (len(xyzw), 1, 1)), lengths > 1e-6
    if is_known.any():
        rotations = Rotation.from_quat(np.clip(xyzw[is_known], -2, 2)).as_matrix()
        T[is_known, :3, :3] = rotations * lengths[is_known, None, None]
    T[:, :3, 3], T[~is_known] = translations, np.nan
    return T


def _numbers(path: Path) -> TrajectoryFile:
    """TUM lines or matrices, as text, as a JSON list or as NumPy's array."""
    table = read_table(path)
    width = table.shape[-1] if table.size else 16
    if width == 4:
        is_square = len(table) % 4 == 0 and _ends_a_matrix(table[:4])
        if len(table) % (rows := 4 if is_square else 3):
            raise InputError(f"{path}: {len(table)} rows of four numbers do not make 4×4 or 3×4 matrices.")
        table, width = table.reshape(-1, 4 * rows), 4 * rows
    if width not in (7, 8, 12, 13, 16, 17):
        raise InputError(
            f"{path}: its rows have {width} numbers. A TUM line has 8 (time, x y z, qx qy qz qw), and a"
            " matrix has 12 or 16, in one row or in rows of 4."
        )
    stamps, table = (table[:, 0], table[:, 1:]) if width in (8, 13, 17) else (None, table.reshape(-1, width))
    if stamps is not None and not np.isfinite(stamps).all():
        raise InputError(f"{path}: pose {np.isfinite(stamps).argmin() + 1} has no time.")
    if width <= 8:
        matrices, w_first = (_from_quaternions(np.roll(table[:, 3:], -by, 1), table[:, :3]) for by in (0, 1))
        return TrajectoryFile(path, matrices, stamps=stamps, w_first=w_first)
    matrices = np.tile(np.eye(4).ravel(), (len(table), 1))
    matrices[:, : table.shape[1]] = table
    return TrajectoryFile(path, matrices.reshape(-1, 4, 4), stamps=stamps)


def _ends_a_matrix(rows: Array) -> bool:
    """Whether four rows are one 4×4 matrix, by rows or by columns, or a lost one."""
    return not np.isfinite(rows).all() or any(
        np.allclose(end, (0, 0, 0, 1), atol=_ROUNDING) for end in (rows[3], rows[:, 3])
    )


def _matrix_folder(folder: Path) -> TrajectoryFile:
    files = list_files(folder, (".txt", ".npy", ".json", ".csv"))
    if len(files) > limits.MAX_VIEWS:
        raise InputError(f"{folder}: more than the limit of {limits.MAX_VIEWS:,} files.")
    matrices = []
    for file in files:
        if len(own := _numbers(file).matrices) != 1:
            raise InputError(
                f"{file} holds {len(own)} poses, not one. Give that file, or a folder without it."
            )
        matrices.append(own[0])
    return TrajectoryFile(folder, np.reshape(matrices, (-1, 4, 4)), names=[file.name for file in files])


class _NerfFrame(Schema):
    model_config = ConfigDict(extra="ignore")

    file_path: str
    transform_matrix: list[tuple[float, float, float, float]] = Field(min_length=3, max_length=4)


class _NerfFrames(Schema):
    model_config = ConfigDict(extra="ignore")

    frames: list[_NerfFrame] = Field(max_length=limits.MAX_VIEWS)


def _nerf(path: Path, document: dict[str, Any], size: Size) -> TrajectoryFile:
    frames = validate(_NerfFrames, document, path).frames
    matrices = np.reshape([[*frame.transform_matrix, (0, 0, 0, 1)][:4] for frame in frames], (-1, 4, 4))
    stated = [frame for frame in document["frames"] if states_nerf_lens(document) or states_nerf_lens(frame)]
    cameras = (
        [nerf_camera(document, frame, size, path) for frame in stated] if len(stated) == len(frames) else []
    )
    reading, names = Reading("camera-to-world", "opengl"), [frame.file_path for frame in frames]
    return TrajectoryFile(path, matrices.astype(float), reading, None, names=names, cameras=cameras)


_ColmapImage = tuple[Sequence[float], int, str]
"""qw qx qy qz tx ty tz, the camera's id, and the file's name."""


def _colmap(path: Path) -> TrajectoryFile:
    images = list(_binary_images(path) if path.suffix.lower() == ".bin" else _text_images(path))
    numbers, listed = np.reshape([pose for pose, _, _ in images], (-1, 7)), path.with_stem("cameras")
    cameras = read_colmap_cameras(listed) if listed.exists() else {}
    if cameras and (unlisted := {camera for _, camera, _ in images} - cameras.keys()):
        raise InputError(f"{listed} lacks camera {min(unlisted)}, which {path.name} names.")
    matrices, names = (
        _from_quaternions(numbers[:, [1, 2, 3, 0]], numbers[:, 4:]),
        [name for *_, name in images],
    )
    lenses = [cameras[camera] for _, camera, _ in images if cameras]
    return TrajectoryFile(
        path, matrices, Reading("world-to-camera", "opencv"), None, names=names, cameras=lenses
    )


def _text_images(path: Path) -> Iterator[_ColmapImage]:
    """Each image has a second line, of features, which may be empty. People often drop it."""
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        words = line.split()
        is_features = len(words) % 3 == 0 and re.fullmatch(r"[-+.\de\s]*", line)
        if not is_features and not words[0].startswith("#"):
            try:
                _, *pose, camera, name = line.strip().split(maxsplit=9)
                yield np.array(pose, float).reshape(7).tolist(), int(camera), name
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number}: expected COLMAP's image id, qw qx qy qz, tx ty tz, camera id"
                    f" and name, not {line.strip()[:80]!r}."
                ) from error


def _binary_images(path: Path) -> Iterator[_ColmapImage]:
    data, at = read_bytes(path, _MAX_MODEL_BYTES), 8
    try:
        for _ in range(*struct.unpack_from("<Q", data)):
            _, *pose, camera = struct.unpack_from("<I7dI", data, at)
            end = data.index(b"\0", start := at + struct.calcsize("<I7dI"))
            yield pose, camera, data[start:end].decode()
            at = end + 9 + _POINT_BYTES * struct.unpack_from("<Q", data, end + 1)[0]
    except (struct.error, ValueError, OverflowError) as error:
        raise InputError(f"{path}: cut short, or not a list of images that COLMAP wrote.") from error
