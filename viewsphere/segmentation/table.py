"""Finding the table, and telling what stands on it from the floor, the walls and the rest of the room."""

from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import split_connected, sum_by
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.transforms import rigid
from viewsphere.io.images import size_of
from viewsphere.io.point_clouds import Cloud

_GRID_POINTS = 8000
"""Planes are sought on an even sample of about this many pixels."""
_MOST_PLANES = 5
"""A table, a floor, two walls and one large side of a box."""
_LEAST_SHARE = 0.04
"""The share of the points that a plane must hold to count."""
_LEAST_AREA_MM2 = 100.0**2
_LARGEST_SIDE_MM2 = 320.0**2
"""A larger plane is no side of a box on the table."""
_TABLE_OVER_FLOOR_MM = 380
"""A parallel plane this far up is a table over a floor; a lower one is a box on a table."""
_LARGEST_OBJECT_MM = 450
_PLANE_TOLERANCE_MM, _PLANE_TOLERANCE_PER_MM = 2, 0.004
"""How far an inlier may lie from its plane, before the sensor's warp and noise are known."""
_RAISED_MM, _RAISED_SIGMAS = 1.2, 2.2
"""A pixel is raised if it stands this far over the table, plus so many deviations of the table's own noise.
"""
_LEAST_INLIERS = 30
_SCRAP_SHARE = 0.03
"""A piece of a plane with a smaller share of the largest piece's area is dropped."""
_SQUARE_COSINE, _PARALLEL_COSINE = 0.25, 0.97
"""Planes within 14° of square are a table and a wall, and within 14° of parallel a table and a floor."""
_SMALL_TABLE_VIEW_SHARE, _SMALL_TABLE_UNDER_SHARE = 0.15, 0.1
"""For a small plane: the share of the view that it must fill, and the most points under it per inlier."""
_WARP_BLURS = (6, 3)
"""In cells of the grid, for the two passes. The first bridges the objects, and the second follows the warp.
"""
_SURFACE_BEYOND_MM, _WELL_INSIDE_MM, _NEAR_EDGE_MM = 40, 25, 80
"""From the outline: how far out level pixels are table, and where a point is over the table or at its edge.
"""
_MOSTLY_INSIDE, _MOSTLY_NEAR, _LEAST_CLEAR = 0.6, 0.5, 0.2
"""Shares of a piece's pixels that must be over the table, near it, and clearly raised above the noise."""
_MAP_BORDER_MM = 200
"""The map of distances from the outline reaches further than any margin above."""
_MAD_TO_SIGMA = 1.48


@dataclass(frozen=True, eq=False)
class TableSurface:
    """The table in one frame. All images have the cloud's size."""

    T_table_camera: Array
    """The table's plane is z = 0, and z points up."""
    height: Array
    """Each pixel's millimetres over the table, with the sensor's smooth warp taken out."""
    surface: Array
    """Mask of the table itself."""
    objects: Array
    """Mask of what stands on it."""


@dataclass(frozen=True, eq=False)
class _Plane:
    normal: Array
    offset: float
    inliers: Array
    outline: Array
    """Convex, in the plane's own x and y."""
    reach: Array
    """The outline, continued to under the camera if the picture ends before the plane's near edge."""

    @property
    def area(self) -> float:
        return float(cv2.contourArea(self.outline))


def filter_cloud(cloud: Cloud) -> Cloud:
    """The table and what stands on it, without the rest of the room."""
    table = find_table(cloud)
    return cloud.only(table.surface | table.objects)


def find_table(cloud: Cloud) -> TableSurface:
    """Finds the table by RANSAC, and what stands on it. Raises `FitError` if no plane can be a table."""
    step = max(1, round(np.sqrt(cloud.depth.size / _GRID_POINTS)))
    grid = np.ascontiguousarray(cloud.points[step // 2 :: step, step // 2 :: step])
    plane = _choose_table(_large_planes(grid), grid[grid[..., 2] > 0])
    T_table_camera = _frame_of(plane.normal, plane.offset)
    upright = cv2.transform(cloud.points, T_table_camera[:3])
    warp, noise = _warp_and_noise(grid, plane)
    depth = np.ascontiguousarray(cloud.depth)
    height = upright[..., 2] - cv2.resize(warp, cloud.size)
    tolerance = np.float32(_RAISED_MM) + np.float32(_RAISED_SIGMAS * noise) * depth
    raised = (depth > 0) & (height > tolerance)
    level = (depth > 0) & ~raised & (height > -3 * tolerance)
    surface = level.copy()
    surface[level] = _margin(plane.outline, upright[level]) > -_SURFACE_BEYOND_MM
    return TableSurface(
        T_table_camera, height, surface, _standing(cloud, upright, raised, height > 2 * tolerance, plane)
    )


def _tolerance(z: Array) -> Array:
    return _PLANE_TOLERANCE_MM + _PLANE_TOLERANCE_PER_MM * z


def _frame_of(normal: Array, offset: float) -> Array:
    """T_plane_camera, with its origin at the camera's foot and z along the normal."""
    across = unit(np.cross(np.eye(3)[1 if abs(normal[0]) > 0.9 else 0], normal))
    return rigid([np.cross(across, normal), across, normal], (0, 0, offset))


def _grid_normals(grid: Array) -> Array:
    """Towards the camera, from each cell's eight neighbours; zero where there is no depth."""
    across, down = (cv2.Sobel(grid, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    return unit(np.cross(down, across)) * (grid[..., 2:] > 0)


def _large_planes(grid: Array) -> list[_Plane]:
    """The dominant plane, then that of the points that are left, and so on."""
    points, normals = grid.reshape(-1, 3), _grid_normals(grid).reshape(-1, 3)
    tolerance, free = _tolerance(points[:, 2]), points[:, 2] > 0
    least = max(_LEAST_SHARE * free.sum(), _LEAST_INLIERS)
    planes: list[_Plane] = []
    for _ in range(_MOST_PLANES):
        if np.count_nonzero(free) < least or not (untried := normals * free[:, None]).any():
            break
        plane, _ = dominant_plane(points, untried, tolerance)
        normal, offset = plane[:3], float(plane[3])
        # Beside a hole or an object a normal says little, so distance alone decides what belongs.
        distances = np.abs(points @ normal + offset)
        solid = _solid_part((free & (distances < tolerance)).reshape(grid.shape[:2]))
        free &= distances > 2 * tolerance
        if solid.sum() >= least:
            planes.append(_Plane(normal, offset, solid, *_outlines(grid, solid, normal, offset)))
    return planes


def _outlines(grid: Array, solid: Array, normal: Array, offset: float) -> tuple[Array, Array]:
    """The `outline` and the `reach` of a `_Plane` whose inliers are `solid`."""
    axes = _frame_of(normal, 0)[:2, :3].T.astype(np.float32)
    outline = cv2.convexHull(grid[solid] @ axes)[:, 0]
    rows = len(grid) // 12 + 1
    strip = grid[:rows] if normal[1] > 0.3 else grid[-rows:]
    strip = strip[strip[..., 2] > 0]
    over = strip @ normal + offset > -2 * _tolerance(strip[:, 2])
    if over.sum() <= 0.9 * len(strip):
        return outline, outline
    # The camera's foot is the plane's origin.
    return outline, cv2.convexHull(np.vstack([outline, strip[over] @ axes, np.zeros((1, 2), np.float32)]))


def _solid_part(inliers: Array) -> Array:
    """Without the thin lines along which a plane cuts walls and curved things, and without far scraps."""
    square = np.ones((3, 3), np.uint8)
    thick = cv2.morphologyEx(inliers.astype(np.uint8), cv2.MORPH_OPEN, square)
    _, pieces, statistics, _ = cv2.connectedComponentsWithStats(thick)
    areas = statistics[:, cv2.CC_STAT_AREA]
    areas[0] = 0
    return (areas > _SCRAP_SHARE * areas.max())[pieces]


def _choose_table(planes: list[_Plane], points: Array) -> _Plane:
    """The plane with the most points, unless that is a wall behind the table or the floor under it."""
    planes = [plane for plane in planes if _can_be_table(plane, points)]
    if not planes:
        raise FitError(
            "no table was found: nothing flat is large enough to carry the rest."
            " Check that the table is in view and that the depth scale is right."
        )
    table = max(planes, key=_support)
    # An upright camera that looks down sees a wall's normal point down its image, and a table's point up.
    square = [
        p
        for p in planes
        if abs(p.normal @ table.normal) < _SQUARE_COSINE and p.normal[1] < table.normal[1] - 0.5
    ]
    table = max(square, key=_support, default=table)
    over = [
        p
        for p in planes
        if p.normal @ table.normal > _PARALLEL_COSINE and table.offset - p.offset > _TABLE_OVER_FLOOR_MM
    ]
    return max(over, key=_support, default=table)


def _can_be_table(plane: _Plane, points: Array) -> bool:
    """A plane that is as small as a box's side must fill much of the view, and have little just under it."""
    if plane.area > _LARGEST_SIDE_MM2:
        return True
    heights = points @ plane.normal + plane.offset
    under = ((heights < -2 * _tolerance(points[:, 2])) & (heights > -_TABLE_OVER_FLOOR_MM)).sum()
    fills_view = _support(plane) > _SMALL_TABLE_VIEW_SHARE * plane.inliers.size
    return bool(
        plane.area > _LEAST_AREA_MM2 and fills_view and under < _SMALL_TABLE_UNDER_SHARE * _support(plane)
    )


def _support(plane: _Plane) -> int:
    return int(plane.inliers.sum())


def _warp_and_noise(grid: Array, plane: _Plane) -> tuple[Array, float]:
    """The table's smooth departure from its plane, and the noise per millimetre of depth.

    The first is a normalised convolution of the inliers' heights, and the second the robust σ of what it
    leaves.
    """
    off = (grid @ plane.normal + plane.offset).astype(np.float32)
    depth, flat = grid[..., 2], plane.inliers
    for blur in _WARP_BLURS:
        weight = flat.astype(np.float32)
        warp = cv2.GaussianBlur(off * weight, None, blur) / (cv2.GaussianBlur(weight, None, blur) + 0.01)
        noise = _MAD_TO_SIGMA * float(np.median(np.abs(off - warp)[plane.inliers] / depth[plane.inliers]))
        flat = (depth > 0) & (np.abs(off - warp) < 0.3 + 3 * noise * depth)
    return warp, noise


def _margin(outline: Array, points: Array) -> Array:
    """How far inside the outline each point's foot lies; negative outside."""
    corners = outline.reshape(-1, 2)
    low, cell = corners.min(0) - _MAP_BORDER_MM, max(5.0, float(np.ptp(corners, axis=0).max()) / 200)
    inside = np.zeros(((corners.max(0) + _MAP_BORDER_MM - low) / cell).astype(int)[::-1], np.uint8)
    cv2.fillConvexPoly(inside, np.rint((corners - low) / cell).astype(np.int32), 1)
    distance = cv2.distanceTransform(inside, cv2.DIST_L2, 3) - cv2.distanceTransform(
        1 - inside, cv2.DIST_L2, 3
    )
    width, height = size_of(inside)
    columns = ((points[:, 0] - low[0]) / cell + 0.5).astype(np.int32).clip(0, width - 1)
    rows = ((points[:, 1] - low[1]) / cell + 0.5).astype(np.int32).clip(0, height - 1)
    return cell * distance.take(rows * width + columns)


def _standing(cloud: Cloud, upright: Array, raised: Array, clearly: Array, plane: _Plane) -> Array:
    """Raised pieces that are over the table, or small and at its edge; of a wall, only what juts out."""
    pieces = split_connected(cloud.points, raised.astype(np.int32))
    at = np.flatnonzero(raised)
    piece, points = pieces.take(at), upright.reshape(-1, 3).take(at, 0)
    margin = _margin(plane.reach, points)
    over = margin > _WELL_INSIDE_MM
    count = pieces.max() + 1
    columns = [
        np.ones(len(at)),
        clearly.take(at),
        over,
        margin > -_NEAR_EDGE_MM,
        *points.T,
        (points**2).sum(1),
    ]
    sums = sum_by(piece, np.column_stack(columns), count)
    _, clear, inside, near, x, y, z, squares = (sums / np.maximum(sums[:, :1], 1)).T
    length = np.sqrt(12 * np.maximum(squares - x * x - y * y - z * z, 0))
    whole = (inside > _MOSTLY_INSIDE) | ((near > _MOSTLY_NEAR) & (length < _LARGEST_OBJECT_MM))
    objects = np.zeros(raised.shape, bool)
    objects.flat[at] = (clear > _LEAST_CLEAR)[piece] & (whole[piece] | over)
    return objects
