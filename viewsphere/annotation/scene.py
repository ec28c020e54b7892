"""What the views of one scene show, gathered once for finding and fitting all of its instances."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from viewsphere.annotation.fusion import fuse, smooth_normals
from viewsphere.annotation.pictures import DepthMap, Picture, by_sensor, fitted_views, read_pictures
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.icp import Target
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import Cloud

CELL_MM = 1.5
"""The spacing of the scene's points."""
MAD_TO_SIGMA = 1.4826
_FUSED_VIEWS = 216
_CARVING_VIEWS = 24
_plain_fusion = partial(fuse, colours=False)
_STRAY_PER_MM = 1.5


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
            view: replace(view, depth=view.depth and cache(view.depth)) for view in fitted_views(views)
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
        cloud, planes = self.vertices, []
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
        pictures = read_pictures(self._held.values(), self.cloud.points, self.mesh)
        self._held = {}
        return pictures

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
