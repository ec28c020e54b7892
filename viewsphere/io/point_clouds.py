"""Organised point clouds: one point per pixel. Millimetres in memory, metres in PCD and PLY files."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel, back_project
from viewsphere.io.cloud_formats import (
    CLOUD_SUFFIXES,
    NO_VIEWPOINT,
    CloudEncoding,
    Viewpoint,
    encode_cloud_ply,
    encode_pcd,
    read_fields,
)
from viewsphere.io.images import Size, size_of
from viewsphere.io.outputs import PCD, PLY, Output

_FARTHEST_METRES = 50
"""No depth camera sees a scene whose median depth is greater, so such a file is in millimetres."""
_FARTHEST_MM = 1e7
"""A point beyond this is a stand-in for no depth, and would overflow float32 when squared."""
_FEWEST_POINTS_TO_COMPARE = 16
"""Two pinhole fits of six unknowns each cannot be told apart on fewer."""
_FEWEST_POINTS_TO_FIT = 8
"""Three points fit any pinhole exactly, so the residual means something only with several more."""
_CLEARLY_BETTER_FIT = 0.5
"""VIEWPOINT is undone only if that shrinks the pinhole fit's reprojection error to this share."""
_FIT_SAMPLES_ACROSS = 40
_STEEPEST_RAY = 100
"""This limits x / z and y / z, because LAPACK never returns from infinite slopes."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """An organised point cloud: one point for each pixel of an image, in millimetres.

    Make one with `Cloud.from_depth` or `read_cloud`.
    """

    points: Array
    """The points as float32 (height, width, 3) in the camera's frame. A pixel without depth is all zero."""
    rgb: Array | None = None
    """The colours as uint8 (height, width, 3), or None for a cloud without colour."""
    camera: CameraModel | None = None
    """The camera, which is known only for a cloud that was made from a depth image."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", np.ascontiguousarray(self.points, np.float32))

    @classmethod
    def from_depth(cls, depth: Array, camera: CameraModel, rgb: Array | None = None) -> Self:
        """Back-projects a depth image. Each point stays at its pixel, also behind a distorting lens.

        Args:
            depth: The (height, width) image in millimetres, with 0 for none.
            camera: The camera that took it.
            rgb: A uint8 colour image that is registered to `depth`.

        Returns:
            The organised cloud, in millimetres and in the camera's frame.
        """
        return cls(
            pixel_rays(camera) * depth[..., None] if distorts(camera) else back_project(camera.K, depth),
            rgb,
            camera,
        )

    @property
    def depth(self) -> Array:
        """Each point's z in millimetres, 0 for none."""
        return self.points[..., 2]

    @property
    def size(self) -> Size:
        """The width and the height in pixels."""
        return size_of(self.points)

    def only(self, mask: Array) -> "Cloud":
        """Returns the cloud without depth outside a boolean (height, width) `mask`. It stays organised."""
        return Cloud(np.where(mask[..., None], self.points, 0), self.rgb, self.camera)


def distorts(camera: CameraModel) -> bool:
    return any(camera.distortion) or camera.lens == "fisheye"


@lru_cache(2)
def pixel_rays(camera: CameraModel) -> Array:
    """The ray of each pixel, as float32 (height, width, 3) with z = 1."""
    return np.nan_to_num(camera.rays(np.indices(camera.size).T)).astype(np.float32)


def read_cloud(path: Path | str) -> Cloud:
    """Reads the positions and colours of an organised point cloud. No other field is kept.

    Args:
        path: A `.pcd` or `.ply` file, in metres or millimetres.

    Returns:
        The cloud in millimetres and in the camera's frame, also if a VIEWPOINT or OpenGL's axes were applied.

    Raises:
        InputError: If the file is corrupt, unorganised or past the limits on size.
    """
    path = Path(path)
    fields, viewpoint = read_fields(path)
    if not {"x", "y", "z"} <= fields.keys():
        raise InputError(f"{path}: the cloud has no x, y and z fields.")
    with np.errstate(all="ignore"):
        points = np.dstack([fields[axis] for axis in "xyz"]).astype(np.float32)
        points[~np.isfinite(points[..., 0] + points[..., 1] + points[..., 2])] = 0
        if viewpoint != NO_VIEWPOINT:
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
    labels = read_fields(path)[0].get("label")
    if labels is None:
        raise InputError(f"{path}: the cloud has no `label` field, so it cannot serve as ground truth.")
    return labels


def _seen_from(viewpoint: Viewpoint, points: Array, path: Path) -> Array:
    """Undoes VIEWPOINT, unless the points are in the camera's frame already, as PCL's grabbers leave them."""
    from scipy.spatial.transform import Rotation

    if (
        len(viewpoint) != 7
        or not (np.abs(viewpoint) < _FARTHEST_MM).all()
        or np.linalg.norm(viewpoint[3:]) < 0.5
    ):
        raise InputError(f"{path}: VIEWPOINT is not a position and a unit quaternion.")
    valid: Array = np.any(points, axis=-1)
    if valid.sum() < _FEWEST_POINTS_TO_COMPARE:
        return points
    moved = (points - viewpoint[:3]) @ Rotation.from_quat(viewpoint[3:], scalar_first=True).as_matrix()
    moved = np.where(valid[..., None], moved, 0).astype(np.float32)
    return moved if pinhole_fit(moved)[1] < _CLEARLY_BETTER_FIT * pinhole_fit(points)[1] else points


def pinhole_fit(points: Array) -> tuple[float, float]:
    """Fits a pinhole to an organised cloud, by linear least squares from (x/z, y/z) to pixels.

    Returns its focal length and the median reprojection error, both in pixels; (0, inf) for too few points.
    """
    step = max(1, min(points.shape[:2]) // _FIT_SAMPLES_ACROSS)
    grid = points[::step, ::step].astype(float)
    rows, columns = np.nonzero(
        np.isfinite(grid).all(-1) & (_STEEPEST_RAY * grid[..., 2] > np.abs(grid).max(-1))
    )
    if len(rows) < _FEWEST_POINTS_TO_FIT:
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


def write_cloud(path: Path | str, cloud: Cloud, encoding: CloudEncoding = "compressed") -> None:
    """Writes an organised point cloud in metres, with NaN for no depth.

    Args:
        path: A `.pcd` or `.ply` file.
        cloud: The cloud, in millimetres.
        encoding: "ascii", "binary" or "compressed". PLY has no compressed form, and is then binary.

    Raises:
        InputError: If the suffix is another, or that would replace a file that this function did not write.
    """
    path = Path(path)
    if path.suffix.lower() not in CLOUD_SUFFIXES:
        raise InputError(f"{path}: not a point cloud format that can be written. Use .pcd or .ply.")
    metres = np.where(cloud.depth[..., None] > 0, cloud.points / np.float32(1000), np.float32(np.nan))
    columns = dict(zip("xyz", metres.reshape(-1, 3).T, strict=True))
    encode = encode_pcd if path.suffix.lower() == ".pcd" else encode_cloud_ply
    output = Output(path, "write_cloud", PCD if encode is encode_pcd else PLY)
    output.write(encode(columns, cloud.rgb, cloud.size, encoding))
