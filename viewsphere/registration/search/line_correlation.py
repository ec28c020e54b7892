"""Whether an image has lines where a posed model's shape would draw them, and none where it is smooth.

Contours are a sample, and ICP has already moved each to the nearest edge. This compares every pixel, threads
and notches included, and no pose is fitted to it: so it tells look-alikes apart where the contours cannot.
"""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import projected_window
from viewsphere.geometry.render import render
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import ViewMaps

_MARGIN_PX = 4
"""The compared window reaches this many pixels past the model."""
_LARGEST_PX = 200
"""A larger instance is scaled down to this many pixels."""
_FULL_BEND = 0.2
"""A surface that bends by this many radians per pixel draws a line of half the full strength."""
_DEPTH_PER_RADIAN = 0.1
"""A step in depth of this many diameters draws as strong a line as a bend of one radian."""
_BACKDROP = 0.25
"""The background is drawn this many diameters behind the model, so that its outline is a line too."""
_OCCLUDER_TOLERANCES = 2.5
"""Depth that lies this many tolerances in front of the model hides it."""


def line_correlation(model: Model, T_world_model: Array, view: ViewMaps) -> float:
    """Correlates the orientations of the expected and the seen lines, where the model is not hidden."""
    T, (height, width) = view.T_camera_world @ T_world_model, view.edges.shape[:2]
    left, top, right, bottom = projected_window(model.mesh, T, view.edge_K, (0, 0, width, height))
    left, top = max(left - _MARGIN_PX, 0), max(top - _MARGIN_PX, 0)
    edges = view.edges[top : bottom + _MARGIN_PX, left : right + _MARGIN_PX]
    if min(edges.shape[:2]) <= 2 * _MARGIN_PX:
        return 0.0
    seen = _doubled_angles(edges[..., 0], edges[..., 1]) * edges[..., 3:]
    scale = min(_LARGEST_PX / max(edges.shape), 1.0)
    seen, K = (
        cv2.resize(seen, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
        windowed(view.edge_K, left, top, scale),
    )
    drawn = render([(model.mesh, T)], K, seen.shape[1::-1])
    depth = np.where(drawn.depth > 0, drawn.depth, np.float32(np.inf))
    compared = _unhidden(cv2.erode(depth, np.ones((5, 5))), K, view)
    if not compared.any():
        return 0.0
    expected = _lines(model, drawn.face, np.minimum(depth, drawn.depth.max() + _BACKDROP * model.diameter))
    a, b = (cv2.GaussianBlur(lines, (5, 5), 1.0)[compared].ravel() for lines in (expected, seen))
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1e-9))


def _doubled_angles(x: Array, y: Array) -> Array:
    """Doubles the gradients' angles, so that opposite ones are equal: either side may be the brighter."""
    return np.dstack([x * x - y * y, 2 * x * y])


def _lines(model: Model, face: Array, depth: Array) -> Array:
    """Returns the expected lines as doubled angles, from the structure tensor of normals and depth."""
    normals = model.mesh.face_normals.take(face, 0).astype(np.float32) * (face >= 0)[..., None]
    shape = cv2.GaussianBlur(
        np.dstack([normals, depth / np.float32(_DEPTH_PER_RADIAN * model.diameter)]), (5, 5), 0.7
    )
    x, y = (cv2.Sobel(shape, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
    xx, yy, xy = (cv2.transform(product, np.ones((1, 4))) for product in (x * x, y * y, x * y))
    return np.dstack([xx - yy, 2 * xy]) / (xx + yy + np.float32(_FULL_BEND**2))[..., None]


def _unhidden(depth: Array, K: Array, view: ViewMaps) -> Array:
    """Returns the mask where the model, at this depth and with this K, has nothing in front of it."""
    to_view, flags = (view.K @ np.linalg.inv(K))[:2], cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    claimed, points = (
        cv2.warpAffine(each, to_view, depth.shape[::-1], flags=flags) for each in (view.claimed, view.points)
    )
    hidden = (points[..., 2] > 0) & (
        points[..., 2] < depth * np.float32(1 - _OCCLUDER_TOLERANCES * view.tolerance)
    )
    return np.isfinite(depth) & (claimed > depth) & ~hidden
