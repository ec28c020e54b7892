"""Cropping and scaling posed views to the part and the detail that a reconstruction needs."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert
from viewsphere.reconstruction.fusion import depth_of, pose_of

_SMALLEST_WINDOW_PX = 8
"""A view that shows less of the object's surroundings than this is not used."""


def pixel_size(view: PosedView, point: Array) -> float:
    """Returns the millimetres that a pixel covers at a point of the world."""
    return float(max(apply(pose_of(view), point)[2], 1) / view.K[0, 0])


def cropped(view: PosedView, bounds: Array) -> PosedView | None:
    """Returns the part of a view that shows a box, or None if there is too little."""
    box = Mesh(bounds, np.empty(0))
    left, top, right, bottom = projected_window(box, pose_of(view), view.K, (0, 0, *view.size))
    if min(right - left, bottom - top) < _SMALLEST_WINDOW_PX:
        return None
    window = np.s_[top:bottom, left:right]
    return replace(
        view,
        K=windowed(view.K, left, top),
        size=(right - left, bottom - top),
        rgb=lambda: view.rgb()[window].copy(),
        depth=view.depth and cache(lambda: depth_of(view)[window].copy()),
        fingerprint="",
    )


def scaled(view: PosedView, scale: float) -> PosedView:
    """Scales a view down. A `scale` of 1 or more leaves it as it is."""
    if scale >= 1:
        return view

    def resized(image: Array, method: int) -> Array:
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)

    rgb = resized(view.rgb(), cv2.INTER_AREA)
    depth = resized(depth_of(view), cv2.INTER_NEAREST_EXACT).view if view.depth else None
    return PosedView(
        view.number, windowed(view.K, 0, 0, scale), rgb.shape[1::-1], rgb.view, depth, pose_of(view)
    )


def projection_of(view: PosedView) -> Array:
    """Returns the 3×4 matrix from the world to a view's pixels."""
    return view.K @ pose_of(view)[:3]


def eye_of(view: PosedView) -> Array:
    """Returns the camera's centre in the world."""
    return invert(pose_of(view))[:3, 3]
