"""Organised point clouds: one point per pixel. Millimetres in memory, metres in PCD and PLY files."""

import io
import re
import struct
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.files import read_bytes, write_file
from viewsphere.geometry.camera import CameraModel, back_project
from viewsphere.images import Size, size_of

CLOUD_SUFFIXES = (".pcd", ".ply")
CloudEncoding = Literal["ascii", "binary", "compressed"]
MAX_POINTS = 40_000_000
MAX_CLOUD_BYTES = 1 << 30
_MAX_FIELDS = 1024
_MAX_HEADER_BYTES = 1 << 16
_FARTHEST_METRES = 50
"""No depth camera sees a scene whose median depth is greater, so such a file is in millimetres."""
_FARTHEST_MM = 1e7
_BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True, eq=False)
class Cloud:
    points: Array
    """float32 (height, width, 3) in the camera's frame; all zero where the pixel has no depth."""
    rgb: Array | None = None
    camera: CameraModel | None = None
    """Known for a cloud that was made from a depth image."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", np.ascontiguousarray(self.points, np.float32))

    @classmethod
    def from_depth(cls, depth: Array, camera: CameraModel, rgb: Array | None = None) -> Self:
        """Each point stays at its pixel, also behind a distorting lens."""
        return cls(
            pixel_rays(camera) * depth[..., None] if distorts(camera) else back_project(camera.K, depth),
            rgb,
            camera,
        )

    @property
    def depth(self) -> Array:
        return self.points[..., 2]

    @property
    def size(self) -> Size:
        return size_of(self.points)

    def only(self, mask: Array) -> "Cloud":
        """Still organised: the other pixels lose their depth."""
        return Cloud(np.where(mask[..., None], self.points, 0), self.rgb, self.camera)


def distorts(camera: CameraModel) -> bool:
    return any(camera.distortion) or camera.lens == "fisheye"


@lru_cache(2)
def pixel_rays(camera: CameraModel) -> Array:
    """float32 (height, width, 3) with z = 1."""
    return np.nan_to_num(camera.rays(np.indices(camera.size).T)).astype(np.float32)


def read_cloud(path: Path | str) -> Cloud:
    """Positions and colour of an organised PCD or PLY file. No other field is kept, `label` included."""
    path = Path(path)
    fields, viewpoint = _read_fields(path)
    if not {"x", "y", "z"} <= fields.keys():
        raise InputError(f"{path}: the cloud has no x, y and z fields.")
    with np.errstate(all="ignore"):
        points = np.dstack([fields[axis] for axis in "xyz"]).astype(np.float32)
        points[~np.isfinite(points[..., 0] + points[..., 1] + points[..., 2])] = 0
        if viewpoint != (0, 0, 0, 1, 0, 0, 0):
            points = _seen_from(viewpoint, points, path)
        if not (points[..., 2] > 0).any() and (points[..., 2] < 0).any():
            points *= np.array([1, -1, -1], np.float32)  # OpenGL's axes, in which the camera looks along -z
        points[points[..., 2] <= 0] = 0
        depths = points[::4, ::4, 2]
        if depths.any() and np.median(depths[depths > 0]) < _FARTHEST_METRES:
            points *= np.float32(1000)
        points[~(np.abs(points[..., 0]) + np.abs(points[..., 1]) + points[..., 2] < _FARTHEST_MM)] = 0
        return Cloud(points, _colour(fields))


def read_cloud_labels(path: Path) -> Array:
    """The `label` field, for ground truth alone."""
    labels = _read_fields(path)[0].get("label")
    if labels is None:
        raise InputError(f"{path}: the cloud has no `label` field, so it cannot serve as ground truth.")
    return labels


def _seen_from(viewpoint: tuple[float, ...], points: Array, path: Path) -> Array:
    """Undoes VIEWPOINT, unless the points are in the camera's frame already, as PCL's grabbers leave them."""
    from scipy.spatial.transform import Rotation

    if (
        len(viewpoint) != 7
        or not (np.abs(viewpoint) < _FARTHEST_MM).all()
        or np.linalg.norm(viewpoint[3:]) < 0.5
    ):
        raise InputError(f"{path}: VIEWPOINT is not a position and a unit quaternion.")
    valid: Array = np.any(points, axis=-1)
    if valid.sum() < 16:
        return points
    moved = (points - viewpoint[:3]) @ Rotation.from_quat(viewpoint[3:], scalar_first=True).as_matrix()
    moved = np.where(valid[..., None], moved, 0).astype(np.float32)
    return moved if pinhole_fit(moved)[1] < 0.5 * pinhole_fit(points)[1] else points


def pinhole_fit(points: Array) -> tuple[float, float]:
    """The focal length that the points imply, and their median distance from their pixels under it."""
    step = max(1, min(points.shape[:2]) // 40)
    grid = points[::step, ::step].astype(float)
    # Bounded slopes only: LAPACK never returns from infinite ones.
    rows, columns = np.nonzero(np.isfinite(grid).all(-1) & (100 * grid[..., 2] > np.abs(grid).max(-1)))
    if len(rows) < 8:
        return 0.0, np.inf
    x, y, z = grid[rows, columns].T
    slopes, pixels = np.column_stack([x / z, y / z, np.ones(len(z))]), step * np.column_stack([columns, rows])
    fit = np.linalg.lstsq(slopes, pixels)[0]
    miss = np.median(np.linalg.norm(slopes @ fit - pixels, axis=1))
    return float(np.sqrt(abs(np.linalg.det(fit[:2])))), float(miss)


def _colour(fields: dict[str, Array]) -> Array | None:
    if {"red", "green", "blue"} <= fields.keys():
        return np.dstack([fields["red"], fields["green"], fields["blue"]]).astype(np.uint8)
    packed = fields.get("rgb", fields.get("rgba"))
    if packed is None or packed.itemsize < 4:
        return None
    if packed.itemsize == 8:
        # In text, the packed bytes are printed as an integer or as a float, whatever the header declares.
        is_integer = (packed == np.rint(packed)) & (np.abs(packed) < 2**32)
        packed = np.where(
            is_integer, packed.astype(np.int64).astype(np.uint32), packed.astype(np.float32).view(np.uint32)
        )
    rgb = np.ascontiguousarray(packed).view(np.uint8).reshape(*packed.shape, 4)[..., 2::-1]
    return np.ascontiguousarray(rgb) if rgb.any() else None


def _read_fields(path: Path) -> tuple[dict[str, Array], tuple[float, ...]]:
    if path.suffix.lower() not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: not a point cloud format that can be read. Use .pcd or .ply.")
    data = read_bytes(path, MAX_CLOUD_BYTES).removeprefix(_BOM)
    try:
        with warnings.catch_warnings(action="ignore"):
            return (_parse_pcd if path.suffix.lower() == ".pcd" else _parse_ply)(data, path)
    except InputError:
        raise
    except Exception as error:  # the parsers raise whatever they run into
        raise InputError(f"{path}: the cloud is corrupt or cut short. Save or copy it again.") from error


def _check_grid(width: int, height: int, path: Path) -> None:
    if min(width, height) <= 1:
        raise InputError(
            f"{path}: the cloud is unorganised, a list of points without their pixels."
            " Save it with the image's width and height, or give the depth image and --camera."
        )
    if width * height > MAX_POINTS:
        raise InputError(f"{path}: {width}×{height} points are past the limit of {MAX_POINTS:,}.")


def _header(data: bytes, last_line: bytes) -> tuple[str, int]:
    end = re.search(rb"^[ \t]*" + last_line + rb"[^\r\n]*(\r\n|\r|\n)", data[:_MAX_HEADER_BYTES], re.M)
    if end is None:
        raise ValueError("the header does not end")
    return data[: end.end()].decode(errors="replace"), end.end()


def _parse_pcd(data: bytes, path: Path) -> tuple[dict[str, Array], tuple[float, ...]]:
    from pypcd4 import Encoding, MetaData, PointCloud

    text, start = _header(data, b"DATA")
    lines = [line.strip() for line in text.splitlines()]
    one_each = [
        re.sub(r" \S+", " 1", line.replace("SIZE", "COUNT")) for line in lines if line.startswith("SIZE")
    ]
    header = MetaData.parse_header(one_each + lines)  # COUNT may be left out
    _check_grid(header.width, header.height, path)
    if header.points != header.width * header.height or sum(header.count) > _MAX_FIELDS:
        raise ValueError("the header contradicts itself")
    layout = header.build_dtype()
    if header.data == Encoding.ASCII and 2 * header.points * sum(header.count) > len(data):
        raise ValueError("fewer bytes than numbers")
    if header.points * layout.itemsize > MAX_CLOUD_BYTES:
        raise InputError(f"{path}: the points take more than the limit of {MAX_CLOUD_BYTES >> 20} MB.")
    if header.data == Encoding.ASCII:
        records = np.loadtxt(io.BytesIO(data[start:]), [(name, float) for name in layout.names or ()])
    else:
        if header.data != Encoding.BINARY:
            packed, unpacked = struct.unpack_from("<II", data, start)
            if unpacked != header.points * layout.itemsize or start + 8 + packed > len(data):
                raise ValueError("the sizes of the compressed block are wrong")
        tidy = io.BytesIO(header.compose_header().encode() + data[start:])
        records = PointCloud.from_fileobj(tidy).pc_data  # type: ignore[arg-type]
    grid = records.reshape(header.height, header.width)
    return {name: grid[name] for name in grid.dtype.names or ()}, header.viewpoint


def _parse_ply(data: bytes, path: Path) -> tuple[dict[str, Array], tuple[float, ...]]:
    """PCL keeps the grid's size in `obj_info` lines, or else in a `camera` element."""
    from trimesh.exchange.ply import load_ply

    text, start = _header(data, b"end_header")
    if any(int(count) > len(data) for count in re.findall(r"^element\s+\S+\s+(\d+)", text, re.M)):
        raise ValueError("more elements than bytes")
    tidy = io.BytesIO(text.encode() + data[start:])  # comments come in any code page
    elements: Any = load_ply(tidy, skip_materials=True)["metadata"]["_ply_raw"]
    stated = dict(re.findall(r"^obj_info\s+num_(cols|rows)\s+(\d+)", text, re.M))
    width, height = int(stated.get("cols", 1)), int(stated.get("rows", 1))
    if not stated and "viewportx" in elements.get("camera", {}).get("properties", ()):
        width, height = (int(np.ravel(elements["camera"]["data"][f"viewport{axis}"])[0]) for axis in "xy")
    _check_grid(width, height, path)
    vertex = elements["vertex"]
    fields = {name: np.reshape(vertex["data"][name], (height, width)) for name in vertex["properties"]}
    if any(field.dtype.kind not in "fiu" for field in fields.values()):
        raise ValueError("rows of unequal length")
    return fields, (0, 0, 0, 1, 0, 0, 0)


def write_cloud(path: Path | str, cloud: Cloud, encoding: CloudEncoding = "compressed") -> None:
    """PCD or PLY, by suffix, with NaN for no depth. PLY has no compressed form and is then binary."""
    path = Path(path)
    if path.suffix.lower() not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: not a point cloud format that can be written. Use .pcd or .ply.")
    metres = np.where(cloud.depth[..., None] > 0, cloud.points / np.float32(1000), np.float32(np.nan))
    columns = dict(zip("xyz", metres.reshape(-1, 3).T, strict=True))
    encode = _encode_pcd if path.suffix.lower() == ".pcd" else _encode_ply
    write_file(path, encode(columns, cloud, encoding))


def _rows_as_text(columns: dict[str, Array]) -> bytes:
    row = " ".join("%.9g" if column.dtype.kind == "f" else "%d" for column in columns.values()) + "\n"
    table = np.column_stack([column.astype(float) for column in columns.values()])
    return (row * len(table) % tuple(table.ravel().tolist())).encode()


def _encode_pcd(columns: dict[str, Array], cloud: Cloud, encoding: CloudEncoding) -> bytes:
    from pypcd4 import Encoding, PointCloud

    if cloud.rgb is not None:
        columns["rgba"] = cloud.rgb.reshape(-1, 3) @ np.array([1 << 16, 1 << 8, 1], np.uint32) | 255 << 24
    stored = PointCloud.from_points(
        list(columns.values()), list(columns), [c.dtype for c in columns.values()]
    )
    stored.metadata = stored.metadata.derive(width=cloud.size[0], height=cloud.size[1])
    if encoding == "ascii":
        return stored.metadata.compose_header(Encoding.ASCII).encode() + _rows_as_text(columns)
    file = io.BytesIO()
    stored.save(file, Encoding.BINARY if encoding == "binary" else Encoding.BINARY_COMPRESSED)
    return file.getvalue()


def _encode_ply(columns: dict[str, Array], cloud: Cloud, encoding: CloudEncoding) -> bytes:
    if cloud.rgb is not None:
        columns |= dict(zip(("red", "green", "blue"), cloud.rgb.reshape(-1, 3).T, strict=True))
    width, height = cloud.size
    header = [
        "ply",
        f"format {'ascii' if encoding == 'ascii' else 'binary_little_endian'} 1.0",
        f"obj_info num_cols {width}",
        f"obj_info num_rows {height}",
        f"element vertex {width * height}",
        *(f"property {'float' if name in 'xyz' else 'uchar'} {name}" for name in columns),
        "end_header\n",
    ]
    body = (
        _rows_as_text(columns) if encoding == "ascii" else np.rec.fromarrays(list(columns.values())).tobytes()
    )
    return "\n".join(header).encode() + body
