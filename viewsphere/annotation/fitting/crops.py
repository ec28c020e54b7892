"""Crops of the views that poses are fitted to, held in memory at full resolution."""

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
"""A pose is fitted to at most this many views, which bounds the time and the memory."""
_FITTED_VIEWS_PER_SENSOR = 36
"""At most this many of them come from one sensor."""
_LEAST_GREY_RANGE = 25
"""An image whose smoothed grey levels span less than this is blank."""
_BLANK_TEST_ROWS = 120
"""The test for a blank image looks at about this many rows."""
LEAST_WINDOW_PX = 8
"""A window narrower than this holds too few pixels to fit to."""
_OCCLUDER_WIDTH_PX = 600
"""For a view without depth, the occluders are rendered at most this wide."""
_OCCLUDER_DILATION_PX = 3
"""Occluders are dilated by a square of this side, since depth misplaces their edges."""
FAR_MM = np.float32(1e6)
"""This depth lies beyond any scene, and unlike infinity it can be subtracted from itself."""


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A depth image that can be looked up at points of the world."""

    depth: Array
    """Depth is in millimetres, and NaN where there is none and along the border."""
    P: Array
    """The 3×4 projection matrix leads from the world to the pixels."""

    def behind(self, points: Array) -> Array:
        """Returns how many millimetres behind each of (n, 3) points the surface is seen, or NaN."""
        x, y, z = self.P[:, :3].astype(points.dtype) @ points.T + self.P[:, 3:].astype(points.dtype)
        height, width = self.depth.shape
        inverse = 1 / np.maximum(z, 1)
        u, v = np.clip(x * inverse + 0.5, 0, width - 1), np.clip(y * inverse + 0.5, 0, height - 1)
        return self.depth.ravel().take(v.astype(np.int32) * width + u.astype(np.int32)) - z

    @classmethod
    def of(cls, depth: Array, P: Array, widen: int = 1) -> "DepthMap":
        """Makes a map from depth that is 0 where unknown. `widen` dilates near surfaces, in pixels."""
        nearest = cv2.erode(np.where(depth > 0, depth, np.float32(np.inf)), np.ones((widen, widen)))
        nearest[~(depth > 0)] = np.nan
        nearest[[0, -1]] = nearest[:, [0, -1]] = np.nan
        return cls(nearest, P)


@dataclass(frozen=True, eq=False)
class ViewCrop:
    """The window of one view that shows the instances. `K` is for the window's own pixels."""

    sensor: str
    K: Array
    T_camera_world: Array
    rgb: Array
    measured: DepthMap | None
    """The sensor's own depth, or None if it has none."""
    front: DepthMap
    """The depth of whatever could hide an instance. It is rendered if the sensor has no depth."""
    error_mm: float
    """The error bar of the view's camera pose."""
    number: int = 0
    is_blank: bool = False
    """Whether the whole colour image is featureless, so that a missing contour means nothing."""


def by_sensor(views: Sequence[PosedView], total: int, each: int) -> list[PosedView]:
    """Picks `total` views in equal shares of at most `each` per sensor, spread over the view sphere."""
    sensors = sorted({view.sensor for view in views})
    share = min(each, total // max(len(sensors), 1))
    groups = ([view for view in views if view.sensor == sensor] for sensor in sensors)
    return [view for group in groups for view in spread_views(group, share)]


def fitted_views(views: Sequence[PosedView]) -> list[PosedView]:
    """Picks the views that poses are fitted to."""
    return by_sensor(views, _FITTED_VIEWS, _FITTED_VIEWS_PER_SENSOR)


def read_crops(views: Iterable[PosedView], bounds: Array, surface: Mesh | None) -> list[ViewCrop]:
    """Crops views round a (2, 3) box of the world. For those without depth, `surface` is the occluder."""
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
    """Reads a window of a view, or returns None if the window is all but empty.

    For a view without depth, the (mesh, T_camera_mesh) pairs of `occluders` tell what is in front.
    """
    left, top, right, bottom = window
    if min(right - left, bottom - top) < LEAST_WINDOW_PX:
        return None
    K, T, part = windowed(view.K, left, top), T_camera_world, np.s_[top:bottom, left:right]
    if view.depth:
        depth = depth_of(view)[part]
        measured, front = DepthMap.of(depth, K @ T[:3]), DepthMap.of(depth, K @ T[:3], _OCCLUDER_DILATION_PX)
    else:
        scale = min(1.0, _OCCLUDER_WIDTH_PX / (right - left))
        small, size = windowed(K, 0, 0, scale), (int(scale * (right - left)), int(scale * (bottom - top)))
        drawn = render(occluders, small, (size[0] + 1, size[1] + 1)).depth
        measured, front = None, DepthMap.of(drawn, small @ T[:3], _OCCLUDER_DILATION_PX)
    rgb, error_mm = view.rgb(), view.error_mm or 0.0
    return ViewCrop(
        view.sensor, K, T, rgb[part].copy(), measured, front, error_mm, view.number, _is_blank(rgb)
    )


def _is_blank(rgb: Array) -> bool:
    every = max(len(rgb) // _BLANK_TEST_ROWS, 1)
    without_noise = cv2.blur(rgb[::every, ::every, 1], (5, 5))
    return bool(np.ptp(without_noise) < _LEAST_GREY_RANGE)


def padded_box(mesh: Mesh, margin_mm: float) -> Mesh:
    """Returns a mesh without faces, whose bounds are those of `mesh` with a margin all round."""
    return Mesh(mesh.bounds + np.array([[-1], [1]]) * margin_mm, np.empty(0))


def far_where_empty(depth: Array) -> Array:
    """Returns rendered depth with its background at `FAR_MM`, behind everything else."""
    return np.where(depth > 0, depth, FAR_MM)
