"""PCD and PLY files of organised clouds, as named fields. pypcd4 and trimesh parse them."""

import codecs
import io
import re
import struct
from pathlib import Path
from typing import Any, Literal

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.files import read_bytes
from viewsphere.io.images import Size

CLOUD_SUFFIXES = (".pcd", ".ply")
CloudEncoding = Literal["ascii", "binary", "compressed"]
MAX_POINTS = 40_000_000
MAX_CLOUD_BYTES = 1 << 30
_MAX_FIELDS = 1024
_MAX_HEADER_BYTES = 1 << 16
Viewpoint = tuple[float, ...]
"""PCD's pose of the camera: a position, then a quaternion with its scalar first."""
NO_VIEWPOINT: Viewpoint = (0, 0, 0, 1, 0, 0, 0)


def read_fields(path: Path) -> tuple[dict[str, Array], Viewpoint]:
    """Each field of a cloud file as a (height, width) array, as stored, and the file's viewpoint."""
    if path.suffix.lower() not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: not a point cloud format that can be read. Use .pcd or .ply.")
    data = read_bytes(path, MAX_CLOUD_BYTES).removeprefix(codecs.BOM_UTF8)
    try:
        with np.errstate(all="ignore"):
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
    """The header's text up to the line that starts with `last_line`, and where the body begins."""
    end = re.search(rb"^[ \t]*" + last_line + rb"[^\r\n]*(\r\n|\r|\n)", data[:_MAX_HEADER_BYTES], re.M)
    if end is None:
        raise ValueError("the header does not end")
    return data[: end.end()].decode(errors="replace"), end.end()


def _parse_pcd(data: bytes, path: Path) -> tuple[dict[str, Array], Viewpoint]:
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
    if header.data == Encoding.ASCII and 2 * header.points * sum(header.count) > len(data) - start + 1:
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


def _parse_ply(data: bytes, path: Path) -> tuple[dict[str, Array], Viewpoint]:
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
    return fields, NO_VIEWPOINT


def _rows_as_text(columns: dict[str, Array]) -> bytes:
    row = " ".join("%.9g" if column.dtype.kind == "f" else "%d" for column in columns.values()) + "\n"
    table = np.column_stack([column.astype(float) for column in columns.values()])
    return (row * len(table) % tuple(table.ravel().tolist())).encode()


def encode_pcd(columns: dict[str, Array], rgb: Array | None, size: Size, encoding: CloudEncoding) -> bytes:
    """The bytes of a PCD file. `columns` holds x, y and z in metres, row by row."""
    from pypcd4 import Encoding, PointCloud

    if rgb is not None:
        columns["rgba"] = rgb.reshape(-1, 3) @ np.array([1 << 16, 1 << 8, 1], np.uint32) | 255 << 24
    stored = PointCloud.from_points(
        list(columns.values()), list(columns), [c.dtype for c in columns.values()]
    )
    stored.metadata = stored.metadata.derive(width=size[0], height=size[1])
    if encoding == "ascii":
        return stored.metadata.compose_header(Encoding.ASCII).encode() + _rows_as_text(columns)
    file = io.BytesIO()
    stored.save(file, Encoding.BINARY if encoding == "binary" else Encoding.BINARY_COMPRESSED)
    return file.getvalue()


def encode_cloud_ply(
    columns: dict[str, Array], rgb: Array | None, size: Size, encoding: CloudEncoding
) -> bytes:
    """The bytes of a PLY file, with the grid's size in `obj_info` lines as PCL writes it."""
    if rgb is not None:
        columns |= dict(zip(("red", "green", "blue"), rgb.reshape(-1, 3).T, strict=True))
    width, height = size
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
