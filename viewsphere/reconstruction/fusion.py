"""Fusing posed depth images into one coloured surface."""

from collections.abc import Sequence

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.transforms import apply, invert
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.sparse_tsdf import Volume

MAX_VOXELS = 400_000_000
_DEFAULT_VOXELS = 100_000_000
"""A turntable fits at 1 mm. The surfaces in so many voxels take a few hundred megabytes."""
_FUSED_VIEWS = 216
_REACH_PER_DISTANCE, _LARGEST_REACH_MM = 0.45, 500.0
"""How far a scene reaches from a point that the cameras look at: about half of a usual field of view."""
_MOST_IMAGES = 0.6
_REGION_MARGIN_MM = 12.0
_TRUNCATION_MM = 4.0
_SPECK_MM2 = 40.0
_COLOURING_VIEWS = 24
_UNSEEN_GREY = 128


def fuse(
    views: Sequence[PosedView],
    bounds: Array | None = None,
    voxel: float | None = None,
    colours: bool = True,
    floors: Sequence[Array | None] | None = None,
) -> Mesh:
    """The surface that the views with depth and a camera pose show, in their world frame.

    `bounds` is the lowest and the highest corner of the region; by default, what the views have in common.
    `voxel` is by default 1 mm, or more where the region is large or the pixels are coarse.
    `floors` gives each view a plane (a, b, c, d), below which that view is ignored.
    """
    pairs = zip(views, floors or [None] * len(views), strict=True)
    usable = [(view, floor) for view, floor in pairs if view.depth and view.T_camera_world is not None]
    if not usable:
        raise FitError("No view has both depth and a camera pose, so there is nothing to fuse.")
    views = [view for view, _ in usable]
    bounds = common_region(views) if bounds is None else np.asarray(bounds, float)
    voxel = default_voxel(views, bounds) if voxel is None else voxel
    if not voxel > 0 or np.prod(np.ptp(bounds, axis=0) / voxel) > MAX_VOXELS:
        raise InputError(
            f"Voxels of {voxel:g} mm are too small for this region: the limit is {MAX_VOXELS:,} of them."
        )
    volume = Volume(bounds, voxel, max(_TRUNCATION_MM, 3 * voxel))

    def add(item: tuple[PosedView, Array | None]) -> None:
        view, floor = item
        volume.add(depth_of(view), view.K, pose_of(view), floor)

    list(parallel_map(add, usable, "Fusing"))
    # What only a few of many views saw is noise.
    mesh = without_specks(volume.surface(min_weight=0.15 * len(views) ** 0.5), 3 * _SPECK_MM2 / voxel**2)
    if not len(mesh.faces):
        raise FitError("The depth images share no surface. Check the depth scale and the camera poses.")
    return coloured(mesh, views) if colours else mesh


def default_voxel(views: Sequence[PosedView], bounds: Array) -> float:
    """1 mm, unless the region is too large for that or a pixel covers more."""
    pixel = _distance(views, bounds.mean(0)) / max(view.K[0, 0] for view in views)
    return max(1.0, float(pixel), float(np.prod(np.ptp(bounds, axis=0)) / _DEFAULT_VOXELS) ** (1 / 3))


def fusable_views(views: Sequence[PosedView]) -> list[PosedView]:
    """A bounded, even share of each sensor's views with depth: more would not make the surface truer."""
    sensors = sorted({view.sensor for view in views if view.depth})
    groups = ([view for view in views if view.depth and view.sensor == sensor] for sensor in sensors)
    return [view for group in groups for view in spread_views(group, _FUSED_VIEWS // len(sensors))]


def pose_of(view: PosedView) -> Array:
    assert view.T_camera_world is not None
    return view.T_camera_world


def depth_of(view: PosedView) -> Array:
    assert view.depth is not None
    return view.depth()


def spread_views(views: Sequence[PosedView], count: int) -> list[PosedView]:
    """At most `count` posed views, each as far as can be from those before it."""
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
    """The box round the surfaces that are in most images, and near the markers or what the cameras look at.

    The markers lie round the world's origin. Where that is in view, the room behind it is left out.
    """
    sample, stride = spread_views([view for view in views if view.depth], 8), 4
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
    reach = min(_REACH_PER_DISTANCE * max(_distance(sample, focus) for focus in foci), _LARGEST_REACH_MM)
    points = points[scipy.spatial.distance.cdist(points, foci).min(1) < reach]
    sightings = _sightings(sample, points)
    points = points[sightings >= _MOST_IMAGES * sightings.max(initial=0)]
    if not len(points):
        raise FitError("The depth images have nothing in common. Check the depth scale and the camera poses.")
    return np.quantile(points, [1e-4, 1 - 1e-4], axis=0) + np.array([[-1], [1]]) * _REGION_MARGIN_MM


def _foci(views: Sequence[PosedView], central: Array, points: Array) -> list[Array]:
    """What the cameras look at. `central` holds (x, y, z, depth) of the pixels in the images' middle."""
    foci, origin = [], np.zeros(3)
    distance = _distance(views, origin)
    in_view = _sightings(views, origin[None])[0] >= _MOST_IMAGES * len(views)
    if in_view and np.linalg.norm(points, axis=1).min() < _REACH_PER_DISTANCE * distance / 2:
        foci.append(origin)
        central = central[central[:, 3] < (1 + _REACH_PER_DISTANCE) * distance]
    if len(central):
        # The objects may stand well in front of what fills the middle, such as a board of markers.
        nearest = central[central[:, 3] <= np.quantile(central[:, 3], 0.2)]
        foci += [np.median(part[:, :3], axis=0) for part in (central, nearest)]
    # A focus that is well within the reach of an earlier one would only widen the region.
    return [
        focus
        for index, focus in enumerate(foci)
        if all(
            np.linalg.norm(focus - other) > _REACH_PER_DISTANCE * _distance(views, other) / 2
            for other in foci[:index]
        )
    ]


def _distance(views: Sequence[PosedView], point: Array) -> float:
    return float(np.median([np.linalg.norm(apply(pose_of(view), point)) for view in views]))


def _sightings(views: Sequence[PosedView], points: Array) -> Array:
    """In how many of the images each point lies."""
    counts = np.zeros(len(points))
    for view in views:
        counts[_in_image(view, points.T)[0]] += 1
    return counts


def _in_image(view: PosedView, points: Array) -> tuple[Array, Array, Array]:
    """Which of (3, n) world points the image holds, their places in its flattened pixels, and their depth."""
    P = (view.K @ pose_of(view)[:3]).astype(points.dtype)
    x, y, z = P[:, :3] @ points + P[:, 3:]
    (u, v), (width, height) = np.rint([x, y] / np.maximum(z, 1e-3)), view.size
    inside = np.flatnonzero((z > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height))
    return inside, v[inside].astype(np.intp) * width + u[inside].astype(np.intp), z[inside]


def coloured(mesh: Mesh, views: Sequence[PosedView]) -> Mesh:
    """Each vertex gets the mean colour of the views whose depth shows it, the squarest counting most."""
    sums = colour_sums(mesh, views)
    return Mesh(mesh.vertices, mesh.faces, np.rint(sums[:3] / sums[3]).T.astype(np.uint8, order="C"))


def colour_sums(mesh: Mesh, views: Sequence[PosedView]) -> Array:
    """(4, vertices): the weighted sums of red, green and blue, and the sum of the weights."""

    def look(view: PosedView) -> tuple[Array, Array, Array]:
        inside, places, z = _in_image(view, points)
        shown = np.abs(depth_of(view).take(places) - z) < _TRUNCATION_MM
        rays = invert(pose_of(view))[:3, 3:].astype(np.float32) - points
        facing = np.einsum("kn,kn->n", normals, rays) / np.sqrt(np.einsum("kn,kn->n", rays, rays))
        seen = inside[shown]
        weights = np.square(np.square(facing[seen].clip(0)))
        return seen, weights, view.rgb().reshape(-1, 3).take(places[shown], axis=0)

    points, normals = (np.array(a.T, np.float32, order="C") for a in (mesh.vertices, smooth_normals(mesh)))
    sums = np.outer([_UNSEEN_GREY] * 3 + [1], np.full(len(mesh.vertices), 1e-6))
    chosen = spread_views([view for view in views if view.depth], _COLOURING_VIEWS)
    for seen, weights, rgb in parallel_map(look, chosen, "Colouring"):
        for total, share in zip(sums, [*(rgb.T * weights), weights], strict=True):
            total[seen] += share
    return sums


def smooth_normals(mesh: Mesh) -> Array:
    """Vertex normals of a fused mesh, averaged over two rings of triangles round each vertex."""
    corners, starts = mesh.faces.ravel(), np.arange(0, mesh.faces.size + 1, 3, dtype=np.int32)
    shape = len(mesh.faces), len(mesh.vertices)
    corners_of = scipy.sparse.csr_array((np.ones(len(corners), np.float32), corners, starts), shape=shape)
    a, b, c = (mesh.vertices.astype(np.float32).take(corner, axis=0) for corner in mesh.faces.T)
    sums = corners_of.T @ (corners_of @ (corners_of.T @ np.cross(b - a, c - a)))
    sums[:, 2] += np.float32(1e-12)  # so that a vertex whose triangles cancel has a direction too
    return unit(sums).astype(float)


def pieces(mesh: Mesh) -> Array:
    """A number for each face, shared by the faces of one connected piece."""
    ends = np.repeat(mesh.faces[:, 0], 2), mesh.faces[:, 1:].ravel()
    graph = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), shape=(len(mesh.vertices),) * 2)
    graph.has_canonical_format = True  # repeated links do no harm, and sorting them out is slow
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].take(mesh.faces[:, 0])


def part_of(mesh: Mesh, faces: Array) -> Mesh:
    """The chosen faces, without the vertices that they do not use."""
    kept, used = mesh.faces.compress(faces, axis=0), np.zeros(len(mesh.vertices), bool)
    used[kept] = True
    colours = None if mesh.colours is None else mesh.colours[used]
    return Mesh(mesh.vertices.compress(used, axis=0), (np.cumsum(used) - 1).take(kept), colours)


def without_specks(mesh: Mesh, least_faces: float) -> Mesh:
    if not len(mesh.faces):
        return mesh
    piece = pieces(mesh)
    return part_of(mesh, np.bincount(piece)[piece] >= least_faces)
