"""TSDF fusion of posed depth images into one coloured surface (Curless and Levoy 1996)."""

from collections.abc import Sequence

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fused_meshes import smooth_normals, without_specks
from viewsphere.reconstruction.sparse_tsdf import SparseTsdf

NOTHING_TO_FUSE = "No view has both depth and a camera pose, so there is nothing to fuse."
MAX_VOXELS = 400_000_000
"""A region may hold at most this many voxels, which bounds the memory."""
_DEFAULT_VOXELS = 100_000_000
"""A turntable fits at 1 mm. The surfaces in so many voxels take a few hundred megabytes."""
_FUSED_VIEWS = 216
"""`fusable_views` keeps at most this many views in all."""
_REACH_PER_DISTANCE, _LARGEST_REACH_MM = 0.45, 500.0
"""How far a scene reaches from a point that the cameras look at: about half of a usual field of view."""
_MOST_IMAGES = 0.6
"""A point that the views have in common lies in this share of their images."""
_REGION_MARGIN_MM = 12.0
"""The region reaches this far past the common points."""
_TRUNCATION_MM = 4.0
"""The TSDF's truncation distance, unless three voxels are more. Depth this near a vertex also colours it."""
_SPECK_MM2 = 40.0
"""A connected component of about this area or less is noise. A voxel's face makes some three triangles."""
_COLOURING_VIEWS = 24
"""Colours are taken from this many views."""
_UNSEEN_GREY = 128
_LEAST_WEIGHT = 0.15
"""A voxel needs this weight times the root of the number of views."""
_REGION_VIEWS, _REGION_STRIDE = 8, 4
"""The region is found from this many views, at one in this many rows and columns."""
_NEAREST_SHARE = 0.2
"""This nearest share of the images' middle is taken as a second thing that the cameras look at."""


def fuse(
    views: Sequence[PosedView],
    bounds: Array | None = None,
    voxel: float | None = None,
    colours: bool = True,
    floors: Sequence[Array | None] | None = None,
) -> Mesh:
    """Fuses posed depth images into a triangle mesh, through a truncated signed distance field (TSDF).

    The mesh is open where no view shows the surface. What only a few of many views show is left out as noise,
    and so are small specks.

    Args:
        views: The views of one still scene. Those without depth or without `T_camera_world` are ignored.
        bounds: The lowest and the highest corner of the region, as (2, 3) millimetres in the world frame. By
            default it is the region that the views have in common.
        voxel: The side of a voxel in millimetres. By default it is 1, or more where the region is large or
            the pixels are coarse.
        colours: Whether to give the vertices colours from the views' colour images.
        floors: For each view, None or a plane (a, b, c, d) in the world frame. The view is ignored where ax +
            by + cz + d is negative.

    Returns:
        The surface in the world frame, in millimetres.

    Raises:
        FitError: No view has both depth and a camera pose, or the depth images share no surface.
        InputError: `voxel` is not positive, or the region would hold over 400 million voxels.
    """
    pairs = zip(views, floors or [None] * len(views), strict=True)
    usable = [(view, floor) for view, floor in pairs if view.depth and view.T_camera_world is not None]
    if not usable:
        raise FitError(NOTHING_TO_FUSE)
    views = [view for view, _ in usable]
    bounds = common_region(views) if bounds is None else np.asarray(bounds, float)
    voxel = default_voxel(views, bounds) if voxel is None else voxel
    if not voxel > 0 or np.prod(np.ptp(bounds, axis=0) / voxel) > MAX_VOXELS:
        raise InputError(
            f"Voxels of {voxel:g} mm are too small for this region: the limit is {MAX_VOXELS:,} of them."
        )
    volume = SparseTsdf(bounds, voxel, max(_TRUNCATION_MM, 3 * voxel))

    def add(item: tuple[PosedView, Array | None]) -> None:
        view, floor = item
        volume.add(depth_of(view), view.K, pose_of(view), floor)

    list(parallel_map(add, usable, "Fusing"))
    # What only a few of many views saw is noise.
    mesh = without_specks(
        volume.surface(min_weight=_LEAST_WEIGHT * len(views) ** 0.5), 3 * _SPECK_MM2 / voxel**2
    )
    if not len(mesh.faces):
        raise FitError("The depth images share no surface. Check the depth scale and the camera poses.")
    return coloured(mesh, views) if colours else mesh


def default_voxel(views: Sequence[PosedView], bounds: Array) -> float:
    """Returns 1 mm, unless the region is too large for that or a pixel covers more."""
    pixel = camera_distance(views, bounds.mean(0)) / max(view.K[0, 0] for view in views)
    return max(1.0, float(pixel), float(np.prod(np.ptp(bounds, axis=0)) / _DEFAULT_VOXELS) ** (1 / 3))


def fusable_views(views: Sequence[PosedView]) -> list[PosedView]:
    """Returns a bounded, even share of each sensor's views with depth. More would add no accuracy."""
    sensors = sorted({view.sensor for view in views if view.depth})
    groups = ([view for view in views if view.depth and view.sensor == sensor] for sensor in sensors)
    return [view for group in groups for view in spread_views(group, _FUSED_VIEWS // len(sensors))]


def pose_of(view: PosedView) -> Array:
    """Returns T_camera_world of a view that is known to have one."""
    assert view.T_camera_world is not None
    return view.T_camera_world


def depth_of(view: PosedView) -> Array:
    """Reads the depth image of a view that is known to have one."""
    assert view.depth is not None
    return view.depth()


def spread_views(views: Sequence[PosedView], count: int) -> list[PosedView]:
    """Picks at most `count` posed views by farthest-point sampling of their directions."""
    posed = [view for view in views if view.T_camera_world is not None]
    if len(posed) <= count:
        return posed
    directions = np.array([pose_of(view)[2, :3] for view in posed])
    chosen = [int(np.argmax(directions @ directions.mean(0)))]
    nearness = np.full(len(posed), -np.inf)
    while len(chosen) < count:
        nearness = np.maximum(nearness, directions @ directions[chosen[-1]])
        nearness[chosen[-1]] = np.inf
        chosen.append(int(np.argmin(nearness)))
    return [posed[index] for index in sorted(chosen)]


def common_region(views: Sequence[PosedView]) -> Array:
    """Returns the box round the surfaces that are in most images, near the markers or the cameras' aim.

    The markers lie round the world's origin. Where that is in view, the room behind it is left out.
    """
    sample, stride = spread_views([view for view in views if view.depth], _REGION_VIEWS), _REGION_STRIDE
    clouds, centres = [], []
    for view, depth in zip(sample, parallel_map(depth_of, sample), strict=True):
        small = cv2.medianBlur(np.ascontiguousarray(depth[::stride, ::stride]), 3)
        points = apply(
            invert(pose_of(view)), back_project(np.diag([1 / stride, 1 / stride, 1]) @ view.K, small)
        )
        middle = tuple(slice(side // 3, side - side // 3) for side in small.shape)
        clouds.append(points[small > 0])
        centres.append(np.column_stack([points[middle][small[middle] > 0], small[middle][small[middle] > 0]]))
    if not sum(map(len, centres)):
        raise FitError(
            "The middle of the depth images is empty. Check the depth scale and the sensor's range."
        )
    points = np.vstack(clouds)
    foci = _foci(sample, np.vstack(centres), points)
    reach = min(
        _REACH_PER_DISTANCE * max(camera_distance(sample, focus) for focus in foci), _LARGEST_REACH_MM
    )
    points = points[scipy.spatial.distance.cdist(points, foci).min(1) < reach]
    counts = _image_counts(sample, points)
    points = points[counts >= _MOST_IMAGES * counts.max(initial=0)]
    if not len(points):
        raise FitError("The depth images have nothing in common. Check the depth scale and the camera poses.")
    return np.quantile(points, [1e-4, 1 - 1e-4], axis=0) + np.array([[-1], [1]]) * _REGION_MARGIN_MM


def _foci(views: Sequence[PosedView], central: Array, points: Array) -> list[Array]:
    """Returns the points that the cameras look at. `central` holds (x, y, z, depth) of the middle pixels."""
    foci, origin = [], np.zeros(3)
    distance = camera_distance(views, origin)
    in_view = _image_counts(views, origin[None])[0] >= _MOST_IMAGES * len(views)
    if in_view and np.linalg.norm(points, axis=1).min() < _REACH_PER_DISTANCE * distance / 2:
        foci.append(origin)
        central = central[central[:, 3] < (1 + _REACH_PER_DISTANCE) * distance]
    if len(central):
        # The objects may stand well in front of what fills the middle, such as a board of markers.
        nearest = central[central[:, 3] <= np.quantile(central[:, 3], _NEAREST_SHARE)]
        foci += [np.median(part[:, :3], axis=0) for part in (central, nearest)]
    # A focus that is well within the reach of an earlier one would only widen the region.
    return [
        focus
        for index, focus in enumerate(foci)
        if all(
            np.linalg.norm(focus - other) > _REACH_PER_DISTANCE * camera_distance(views, other) / 2
            for other in foci[:index]
        )
    ]


def camera_distance(views: Sequence[PosedView], point: Array) -> float:
    """Returns the median distance from the cameras to a point of the world."""
    return float(np.median([np.linalg.norm(apply(pose_of(view), point)) for view in views]))


def _image_counts(views: Sequence[PosedView], points: Array) -> Array:
    """Counts the images in which each point lies."""
    counts = np.zeros(len(points))
    for view in views:
        counts[_in_image(view, points.T)[0]] += 1
    return counts


def _in_image(view: PosedView, points: Array) -> tuple[Array, Array, Array]:
    """Returns which of (3, n) world points the image holds, their flat pixel indices, and their depth."""
    P = (view.K @ pose_of(view)[:3]).astype(points.dtype)
    x, y, z = P[:, :3] @ points + P[:, 3:]
    (u, v), (width, height) = np.rint([x, y] / np.maximum(z, 1e-3)), view.size
    inside = np.flatnonzero((z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
    return inside, v[inside].astype(np.intp) * width + u[inside].astype(np.intp), z[inside]


def coloured(mesh: Mesh, views: Sequence[PosedView]) -> Mesh:
    """Gives each vertex the mean colour of the views whose depth shows it, the squarest counting most."""
    sums = colour_sums(mesh, views)
    return Mesh(mesh.vertices, mesh.faces, np.rint(sums[:3] / sums[3]).T.astype(np.uint8, order="C"))


def colour_sums(mesh: Mesh, views: Sequence[PosedView]) -> Array:
    """Returns (4, vertices): the weighted sums of red, green and blue, and the sum of the weights."""

    def look(view: PosedView) -> tuple[Array, Array, Array]:
        inside, pixels, z = _in_image(view, points)
        shown = np.abs(depth_of(view).take(pixels) - z) < _TRUNCATION_MM
        rays = invert(pose_of(view))[:3, 3:].astype(np.float32) - points
        facing = np.einsum("kn,kn->n", normals, rays) / np.sqrt(np.einsum("kn,kn->n", rays, rays))
        seen = inside[shown]
        weights = np.square(np.square(facing[seen].clip(0)))
        return seen, weights, view.rgb().reshape(-1, 3).take(pixels[shown], axis=0)

    points, normals = (np.array(a.T, np.float32, order="C") for a in (mesh.vertices, smooth_normals(mesh)))
    sums = np.outer([_UNSEEN_GREY] * 3 + [1], np.full(len(mesh.vertices), 1e-6))
    chosen = spread_views([view for view in views if view.depth], _COLOURING_VIEWS)
    for seen, weights, rgb in parallel_map(look, chosen, "Colouring"):
        for total, share in zip(sums, [*(rgb.T * weights), weights], strict=True):
            total[seen] += share
    return sums
