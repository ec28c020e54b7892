"""Edgels: the points of an image's edges, to a fraction of a pixel, with their directions and colours."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import unit
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.ground import log_colours
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.reconstruction.windows import eye_of, projection_of

_BLUR_PX = 0.8
_LEAST_SLOPE, _SLOPE_PER_NOISE = 1.0, 3
"""An edge is steeper than this many grey levels to the pixel, and so many times the mean slope of noise."""
_PLAIN_SHARE = 0.1
"""Noise is measured in this plainest share of an image, since most of it may be pattern."""
_RIDGE_PX, _RIDGE_FOOT = 7, 0.6
"""Within this width, an edge's slope falls to this share. Shading is broader, and moves with the light."""
_FIXED_POINT = 16
"""Canny's detector takes whole numbers, so the slopes are multiplied by this."""
_SIDE_PX = 2.0
"""The colours of an edge's sides are read this far from it."""
_REACH_PX = 2.0
"""A pixel knows its nearest edgel if that is within this distance."""


class Edgels(NamedTuple):
    """The edgels of several views in one list, in a form that kernels take."""

    pixels: Array
    """(n, 2) positions in their images."""
    across: Array
    """(n, 2) unit normals in their images."""
    rays: Array
    """(n, 3) unit directions in the world, from the camera."""
    normals: Array
    """(n, 3) unit normals of the planes through the camera and the edge, pointing as `across` does."""
    tangents: Array
    """(n, 3) the cross products of the normals and the rays, which run along the edges as they appear."""
    sides: Array
    """(n, 2, 3) log colours behind and ahead, as `across` points."""
    starts: Array
    """The index of each view's first edgel, and lastly their number."""
    nearest: Array
    """(views, height, width): the index of each pixel's nearest edgel, or -1. Smaller images are padded."""
    projections: Array
    """(views, 3, 4) matrices from the world to the pixels."""
    eyes: Array
    """(views, 3) camera centres."""


def find_edgels(views: Sequence[PosedView], exposures: Array) -> Edgels:
    """Finds the views' edges by Canny's method. `exposures` are taken off their log colours."""
    found = list(parallel_map(_edgels_of, views, "Finding edges"))
    starts = np.cumsum([0] + [len(columns[0]) for columns, _ in found])
    nearest = np.full((len(views), *np.max([view.size for view in views], axis=0)[::-1]), -1, np.int32)
    for padded, start, (_, own) in zip(nearest, starts, found, strict=False):
        padded[: own.shape[0], : own.shape[1]] = np.where(own < 0, -1, own + start)
    pixels, across, rays, normals, sides = (
        np.concatenate(each, dtype=np.float32)
        for each in zip(*(columns for columns, _ in found), strict=True)
    )
    sides -= np.repeat(exposures, np.diff(starts), axis=0)[:, None]
    projections, eyes = np.array([projection_of(v) for v in views]), np.array([eye_of(v) for v in views])
    return Edgels(
        pixels, across, rays, normals, np.cross(normals, rays), sides, starts, nearest, projections, eyes
    )


def _edgels_of(view: PosedView) -> tuple[tuple[Array, ...], Array]:
    """Returns one view's pixels, across, rays, normals and sides, and its image of the nearest edgels."""
    rgb = view.rgb()
    dx, dy = _gradient(rgb)
    slope = cv2.magnitude(dx, dy)
    noise = np.quantile(cv2.blur(slope, (_RIDGE_PX,) * 2)[::4, ::4], _PLAIN_SHARE)
    least = _FIXED_POINT * max(_LEAST_SLOPE, _SLOPE_PER_NOISE * float(noise))
    edges = cv2.Canny(
        np.int16(dx * _FIXED_POINT), np.int16(dy * _FIXED_POINT), least, 1.5 * least, None, True
    )
    edges[cv2.morphologyEx(slope, cv2.MORPH_OPEN, np.ones((_RIDGE_PX,) * 2)) > _RIDGE_FOOT * slope] = 0
    edges[:3] = edges[-3:] = edges[:, :3] = edges[:, -3:] = 0
    v, u = np.nonzero(edges)
    across = np.column_stack([dx[v, u], dy[v, u]]) / slope[v, u, None]
    # The edge is at the top of a parabola through three slopes, along the axis that crosses it best.
    du = (np.abs(across[:, 0]) > np.abs(across[:, 1])).astype(int)
    before, here, after = (slope[v + k * (1 - du), u + k * du] for k in (-1, 0, 1))
    shift = ((after - before) / np.maximum(2 * (2 * here - before - after), 1e-6)).clip(-0.7, 0.7)
    pixels = np.column_stack([u + shift * du, v + shift * (1 - du)])
    colours = log_colours(rgb)
    x, y = np.rint(pixels[:, None] + _SIDE_PX * across[:, None] * [[-1], [1]]).astype(int).transpose(2, 0, 1)
    M = view.K @ pose_of(view)[:3, :3]
    rays = unit(np.column_stack([pixels, np.ones(len(u))]) @ np.linalg.inv(M).T)
    normals = unit(np.column_stack([across, -(across * pixels).sum(1)]) @ M)
    away, labels = cv2.distanceTransformWithLabels(~edges, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    return (pixels, across, rays, normals, colours[y, x]), np.where(away <= _REACH_PX, labels - 1, -1)


def _gradient(rgb: Array) -> tuple[Array, Array]:
    """Returns the gradient of the channel that is steepest at each pixel, in grey levels to the pixel."""
    channels = cv2.split(cv2.GaussianBlur(np.float32(rgb), (0, 0), _BLUR_PX))
    dx, dy, steepest = np.zeros((3, *rgb.shape[:2]), np.float32)
    for channel in channels:
        x, y = (cv2.Scharr(channel, cv2.CV_32F, order, 1 - order, scale=1 / 32) for order in (1, 0))
        slope = cv2.magnitude(x, y)
        steeper = np.uint8(slope > steepest)
        for source, target in ((x, dx), (y, dy), (slope, steepest)):
            cv2.copyTo(source, steeper, target)
    return dx, dy
