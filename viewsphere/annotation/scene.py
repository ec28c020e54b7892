"""What the views of one scene show, gathered once for finding and fitting all of its instances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import cv2
import numpy as np

from viewsphere.annotation.fusion import depth_of, fuse, pose_of, smooth_normals, spread_views
from viewsphere.annotation.masks import projected_window
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.icp import Target
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import Cloud
from viewsphere.progress import parallel_map

CELL_MM = 1.5
"""The spacing of the scene's points."""
MAD_TO_SIGMA = 1.4826
_FUSED_VIEWS = 216
_FITTED_VIEWS = 60
_FITTED_VIEWS_PER_SENSOR = 36
_CARVING_VIEWS = 24
_plain_fusion = partial(fuse, colours=False)
_STRAY_PER_MM = 1.5


@dataclass(frozen=True, eq=False)
class DepthMap:
    depth: Array
    P: Array
    """3×4, from the world to its pixels."""

    def behind(self, points: Array) -> Array:
        """How far behind each of (n, 3) points the surface is seen; NaN where none is."""
        x, y, z = self.P[:, :3].astype(points.dtype) @ points.T + self.P[:, 3:].astype(points.dtype)
        height, width = self.depth.shape
        inverse = 1 / np.maximum(z, 1)
        u, v = np.clip(x * inverse + 0.5, 0, width - 1), np.clip(y * inverse + 0.5, 0, height - 1)
        return self.depth.ravel().take(v.astype(np.int32) * width + u.astype(np.int32)) - z

    @classmethod
    def of(cls, depth: Array, P: Array, widen: int = 1) -> "DepthMap":
        """`widen` spreads near surfaces over that many pixels, to be on the safe side of their edges."""
        nearest = cv2.erode(np.where(depth > 0, depth, np.float32(np.inf)), np.ones((widen, widen)))
        nearest[~(depth > 0)] = np.nan
        nearest[[0, -1]] = nearest[:, [0, -1]] = np.nan
        return cls(nearest, P)


@dataclass(frozen=True, eq=False)
class Picture:
    """The pixels of one view that show the scene."""

    sensor: str
    K: Array
    T_camera_world: Array
    rgb: Array
    measured: DepthMap | None
    front: DepthMap
    """Whatever could hide an instance: measured, or for a sensor without depth drawn from the fused scene."""
    error_mm: float


def by_sensor(views: Sequence[PosedView], total: int, each: int) -> list[PosedView]:
    """An even share of `total` posed views from each sensor, spread over the view sphere."""
    sensors = sorted({view.sensor for view in views})
    share = min(each, total // max(len(sensors), 1))
    groups = ([view for view in views if view.sensor == sensor] for sensor in sensors)
    return [view for group in groups for view in spread_views(group, share)]


def fusable_views(views: Sequence[PosedView]) -> list[PosedView]:
    """A bounded number of those with depth: more would not make the surface truer."""
    return by_sensor([view for view in views if view.depth], _FUSED_VIEWS, _FUSED_VIEWS)


class Scene:
    """`largest` is the diameter of the largest model. `fusion` gives the surface that some views show."""

    def __init__(
        self, views: Sequence[PosedView], largest: float, fusion: Callable[..., Mesh] = _plain_fusion
    ) -> None:
        self.views, self.largest = views, largest
        # The depth of the views that poses are fitted to is read once, and held until `pictures` crops it.
        self._held = {
            view: replace(view, depth=view.depth and cache(view.depth))
            for view in by_sensor(views, _FITTED_VIEWS, _FITTED_VIEWS_PER_SENSOR)
        }
        self.mesh = fusion([self._held.get(view, view) for view in fusable_views(views)])

    def prepare(self) -> None:
        """Does the slow work now, before threads share the scene or a user waits for a pose."""
        _ = self._carving, self.fine, self.coarse

    @cached_property
    def vertices(self) -> Cloud:
        return Cloud(self.mesh.vertices, smooth_normals(self.mesh))

    @property
    def cloud(self) -> Cloud:
        """The fused surface, without planes too large to be part of any model, whichever way they lie."""
        return self._parted[0]

    @property
    def planes(self) -> Array:
        """(n, 4): the planes that `cloud` leaves out."""
        return self._parted[1]

    @cached_property
    def _parted(self) -> tuple[Cloud, Array]:
        planes = []
        cloud = self.vertices[np.einsum("nk,nk->n", self.vertices.normals, self.vertices.normals) > 0.5]
        area_of_a_point = 2 * Mesh(self.mesh.vertices, self.mesh.faces[::97]).face_areas.mean()
        # Further planes must be larger still: the tops of equal boxes, side by side, also make one.
        for least_area in self.largest**2 * np.array([1.0, 3.0, 3.0]):
            plane, on_plane = largest_plane(cloud)
            if on_plane.sum() * area_of_a_point < least_area:
                break
            cloud = cloud[~on_plane]
            planes.append(plane)
        if len(cloud) < 100:
            raise FitError("The fused scene shows nothing but a plane. Is there anything on the table?")
        return cloud.thinned(CELL_MM), np.reshape(planes, (-1, 4))

    @cached_property
    def fine(self) -> Target:
        return Target(self.cloud, CELL_MM, reach=3)

    @cached_property
    def coarse(self) -> Target:
        return Target(self.cloud.thinned(2.5 * CELL_MM), 2.5 * CELL_MM)

    @cached_property
    def pictures(self) -> list[Picture]:
        bounds = np.array([self.cloud.points.min(0) - 15, self.cloud.points.max(0) + 15])
        pictures = parallel_map(
            partial(self._picture, Mesh(bounds, np.empty(0))), self._held.values(), "Reading views"
        )
        read = [picture for picture in pictures if picture]
        self._held = {}
        return read

    def _picture(self, box: Mesh, view: PosedView) -> Picture | None:
        T = pose_of(view)
        left, top, right, bottom = projected_window(box, T, view.K, (0, 0, *view.size))
        if min(right - left, bottom - top) < 8:
            return None
        K, window = windowed(view.K, left, top), np.s_[top:bottom, left:right]
        if view.depth:
            depth = depth_of(view)[window]
            measured, front = DepthMap.of(depth, K @ T[:3]), DepthMap.of(depth, K @ T[:3], 3)
        else:
            scale = min(1.0, 600 / (right - left))
            small, size = windowed(K, 0, 0, scale), (int(scale * (right - left)), int(scale * (bottom - top)))
            drawn = render([(self.mesh, T)], small, (size[0] + 1, size[1] + 1)).depth
            measured, front = None, DepthMap.of(drawn, small @ T[:3], 3)
        return Picture(view.sensor, K, T, view.rgb()[window].copy(), measured, front, view.error_mm or 0.0)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of measured depth from the fused surface."""
        points = self.cloud.points[:3000]
        gaps = np.concatenate([p.measured.behind(points) for p in self.pictures if p.measured])
        return MAD_TO_SIGMA * float(np.median(np.abs(gaps[np.abs(gaps) < 6])))

    @property
    def tolerance(self) -> float:
        """How far a model may lie from the fused surface and still explain it."""
        # A few views agree with their own fusion, whatever their errors.
        return float(np.clip(max(1.3 * self.noise, 4.0 / self.depth_views**0.5), 1.5, 4.0))

    @cached_property
    def depth_views(self) -> int:
        return sum(picture.measured is not None for picture in self.pictures)

    @cached_property
    def _carving(self) -> list[DepthMap]:
        """The worse the depth, the further its edges stray, and the more of a thin part it loses."""
        maps, centre = [], np.append(self.cloud.points[:500].mean(0), 1)
        for picture in self.pictures:
            if measured := picture.measured:
                px_per_mm = picture.K[0, 0] / max(measured.P[2] @ centre, 100)
                reach = 2 + round(_STRAY_PER_MM * (self.tolerance - 1.5) * px_per_mm)
                maps.append(DepthMap.of(measured.depth, measured.P, 2 * reach + 1))
        return maps

    def seen_through(self, points: Array, views: int = _CARVING_VIEWS) -> Array:
        """Which of (..., 3) points lie in space that the sensors saw to be empty."""
        maps = [self._carving[i] for i in np.unique(np.linspace(0, self.depth_views - 1, views).astype(int))]
        flat = points.reshape(-1, 3).astype(np.float32)
        count = np.zeros(len(flat), np.uint8)
        for depth_map in maps:
            count += depth_map.behind(flat) > 2 * self.tolerance
        return (count > len(maps) // 12).reshape(points.shape[:-1])


def on_planes(cloud: Cloud, planes: Array, thickness: float = 1.5) -> Array:
    """For each point and each of (..., 4) planes, whether it lies in the plane and faces as that does."""
    heights = cloud.points @ planes[..., :3].T + planes[..., 3]
    return (np.abs(heights) < thickness) & (cloud.normals @ planes[..., :3].T > 0.8)


def largest_plane(cloud: Cloud) -> tuple[Array, Array]:
    """The plane (a, b, c, d) that holds most points, facing as they do, and which points those are."""
    sample = cloud[:: max(len(cloud) // 4000, 1)]
    seeds = sample[:: max(len(sample) // 200, 1)]
    planes = np.column_stack([seeds.normals, -(seeds.normals * seeds.points).sum(1)])
    plane = planes[on_planes(sample, planes).sum(0).argmax()]
    for _ in range(5):
        points = sample.points[on_planes(sample, plane)]
        if len(points) < 3:
            break
        normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
        plane = np.append(normal, -normal @ points.mean(0)) * np.sign(normal @ plane[:3])
    return plane, on_planes(cloud, plane)
