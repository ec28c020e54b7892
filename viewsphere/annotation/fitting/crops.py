"""The views that poses are fitted to, read into memory and cropped to the scene."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import Window, projected_window
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import depth_of, pose_of, spread_views

_FITTED_VIEWS = 60
_FITTED_VIEWS_PER_SENSOR = 36
_LEAST_GREY_RANGE = 25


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
class ViewCrop:
    """The pixels of one view that show the scene."""

    sensor: str
    K: Array
    T_camera_world: Array
    rgb: Array
    measured: DepthMap | None
    front: DepthMap
    """Whatever could hide an instance: measured, or for a sensor without depth drawn from the fused scene."""
    error_mm: float
    number: int = 0
    is_blank: bool = False
    """Whether the whole colour image is featureless, so that a missing contour means nothing."""


def by_sensor(views: Sequence[PosedView], total: int, each: int) -> list[PosedView]:
    """An even share of `total` posed views from each sensor, spread over the view sphere."""
    sensors = sorted({view.sensor for view in views})
    share = min(each, total // max(len(sensors), 1))
    groups = ([view for view in views if view.sensor == sensor] for sensor in sensors)
    return [view for group in groups for view in spread_views(group, share)]


def fitted_views(views: Sequence[PosedView]) -> list[PosedView]:
    return by_sensor(views, _FITTED_VIEWS, _FITTED_VIEWS_PER_SENSOR)


def read_crops(views: Iterable[PosedView], bounds: Array, surface: Mesh | None) -> list[ViewCrop]:
    """Cropped round a box in the world. For views without depth, `surface` tells what is in front."""
    box = Mesh(bounds, np.empty(0))
    crops = parallel_map(partial(_crop_round_box, box, surface), views, "Reading views")
    return [crop for crop in crops if crop]


def _crop_round_box(box: Mesh, surface: Mesh | None, view: PosedView) -> ViewCrop | None:
    T = pose_of(view)
    return crop_view(
        view, T, projected_window(box, T, view.K, (0, 0, *view.size)), [(surface, T)] if surface else []
    )


def crop_view(
    view: PosedView, T_camera_world: Array, window: Window, occluders: Iterable[tuple[Mesh, Array]]
) -> ViewCrop | None:
    """A window of a view, or None if it is all but empty.

    For a view without depth, the (mesh, T_camera_mesh) pairs of `occluders` tell what is in front.
    """
    left, top, right, bottom = window
    if min(right - left, bottom - top) < 8:
        return None
    K, T, part = windowed(view.K, left, top), T_camera_world, np.s_[top:bottom, left:right]
    if view.depth:
        depth = depth_of(view)[part]
        measured, front = DepthMap.of(depth, K @ T[:3]), DepthMap.of(depth, K @ T[:3], 3)
    else:
        scale = min(1.0, 600 / (right - left))
        small, size = windowed(K, 0, 0, scale), (int(scale * (right - left)), int(scale * (bottom - top)))
        drawn = render(occluders, small, (size[0] + 1, size[1] + 1)).depth
        measured, front = None, DepthMap.of(drawn, small @ T[:3], 3)
    rgb, error_mm = view.rgb(), view.error_mm or 0.0
    return ViewCrop(
        view.sensor, K, T, rgb[part].copy(), measured, front, error_mm, view.number, _is_blank(rgb)
    )


def _is_blank(rgb: Array) -> bool:
    every = max(len(rgb) // 120, 1)
    without_noise = cv2.blur(rgb[::every, ::every, 1], (5, 5))
    return bool(np.ptp(without_noise) < _LEAST_GREY_RANGE)
