"""Registering depth to colour: moving a depth image from its own camera into the colour camera.

The first pass draws each depth pixel as a small square, with a z-buffer, which settles what hides what. The
second goes back from each colour pixel, and reads the depth image at the exact place.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel, project_point
from viewsphere.geometry.interpolation import bilinear
from viewsphere.geometry.transforms import invert
from viewsphere.jit import kernel

_STEEPEST_SLOPE = math.tan(math.radians(80))
"""Neighbouring pixels whose depths imply a steeper slant than this lie on different surfaces."""
_SQUARE_SIZE = 2.0
"""In depth pixels. The squares overlap, so that slopes show no cracks; the second pass trims them."""
_LARGEST_SQUARE = 32.0
"""In colour pixels. It bounds the work where a lens's model fails, far outside its calibrated range."""
_LOOK_UPS = 3
"""One for the surface that was drawn, one for the surface behind its trimmed rim, and one to refine that."""
_EXACT_SHARE = 0.1
"""A look-up is final once it changes the depth by less than this share of the largest step in a surface."""


def register_depth(
    depth: Array,
    mm_per_unit: float,
    depth_camera: CameraModel,
    colour_camera: CameraModel,
    T_colour_depth: ArrayLike,
) -> Array:
    """The depth image as the colour camera would have measured it, with both lenses' distortion.

    Depth is interpolated within a surface, and never across an edge or a hole.

    Args:
        depth: The depth camera's image, of its size: z in its own frame, and 0 for none.
        mm_per_unit: The millimetres of one unit of `depth`.
        depth_camera: The depth camera's intrinsics.
        colour_camera: The colour camera's intrinsics.
        T_colour_depth: The 4×4 transform between the two cameras' frames, in millimetres.

    Returns:
        An image of the colour camera's size, with the unit and the type of `depth`. It holds z in the colour
        camera's frame, and 0 where the depth camera saw nothing or the value does not fit the type.

    Raises:
        ValueError: If `depth` is not of the depth camera's size.
    """
    if depth.shape != (depth_camera.height, depth_camera.width):
        raise ValueError(f"depth of shape {depth.shape} is not from a camera of size {depth_camera.size}")
    T = np.array(T_colour_depth, float).reshape(4, 4)
    T[:3, 3] /= mm_per_unit
    source = np.ascontiguousarray(depth, np.float32)
    registered = np.zeros((colour_camera.height, colour_camera.width), np.float32)
    _draw_nearest(source, _pixel_rays(depth_camera), T, colour_camera.packed, registered)
    step = _STEEPEST_SLOPE / min(depth_camera.fx, depth_camera.fy)
    _look_up(source, depth_camera.packed, invert(T), _pixel_rays(colour_camera), step, registered)
    if depth.dtype.kind == "f":
        return registered.astype(depth.dtype, copy=False)
    registered[registered > np.iinfo(depth.dtype).max] = 0
    return np.rint(registered).astype(depth.dtype)


@lru_cache(maxsize=4)
def _pixel_rays(camera: CameraModel) -> Array:
    """Float32 (height, width, 3): the x and y of each pixel's ray at z = 1, and the pixel's width there."""
    rays = np.empty((camera.height, camera.width, 3), np.float32)
    columns = np.arange(camera.width)
    for row in range(camera.height):  # by rows, since a whole image of float64 rays is large
        rays[row, :, :2] = camera.rays(np.column_stack([columns, np.full_like(columns, row)]))[:, :2]
    for axis in (0, 1):
        if rays.shape[axis] > 1:
            width = np.abs(np.gradient(rays[..., 1 - axis], axis=axis))
            rays[..., 2] = np.maximum(rays[..., 2], width) if axis else width
    return rays


@kernel
def _draw_nearest(source: Array, rays: Array, T: Array, lens: Array, out: Array) -> None:
    """Draws each depth pixel as a square in the colour image, and keeps the nearest z."""
    height, width = out.shape
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            own = source[row, column]
            a, b = rays[row, column, 0], rays[row, column, 1]
            z = (T[2, 0] * a + T[2, 1] * b + T[2, 2]) * own + T[2, 3]
            if not (own > 0 and z > 0):
                continue
            x = (T[0, 0] * a + T[0, 1] * b + T[0, 2]) * own + T[0, 3]
            y = (T[1, 0] * a + T[1, 1] * b + T[1, 2]) * own + T[1, 3]
            u, v = project_point(lens, x, y, z)
            size = _SQUARE_SIZE * rays[row, column, 2] * own / z * max(lens[0], lens[1])
            reach = size / 2 if size < _LARGEST_SQUARE else _LARGEST_SQUARE / 2
            if -reach <= u < width + reach and -reach <= v < height + reach:
                for i in range(max(math.ceil(v - reach), 0), min(int(v + reach) + 1, height)):
                    for j in range(max(math.ceil(u - reach), 0), min(int(u + reach) + 1, width)):
                        if out[i, j] == 0 or z < out[i, j]:
                            out[i, j] = z


@kernel
def _look_up(source: Array, lens: Array, T: Array, rays: Array, step: float, depth: Array) -> None:
    """Moves each drawn z along its colour pixel's ray, to where the depth image has a surface, or clears it.

    `T` leads into the depth camera's frame, and `step` is the largest share by which neighbours on one
    surface differ.
    """
    for row in range(depth.shape[0]):
        for column in range(depth.shape[1]):
            z, change = float(depth[row, column]), 0.0
            a, b = rays[row, column, 0], rays[row, column, 1]
            dx = T[0, 0] * a + T[0, 1] * b + T[0, 2]
            dy = T[1, 0] * a + T[1, 1] * b + T[1, 2]
            dz = T[2, 0] * a + T[2, 1] * b + T[2, 2]
            for _ in range(_LOOK_UPS):
                if not z > 0:
                    break
                u, v = project_point(lens, dx * z + T[0, 3], dy * z + T[1, 3], dz * z + T[2, 3])
                found = _depth_at(source, u, v, step)
                better = (found - T[2, 3]) / dz if found > 0 else 0.0
                z, change = better, abs(better - z)
                if change < _EXACT_SHARE * step * z:
                    break
            # In the depth camera's shadow the look-ups swing between the near surface and the far one.
            depth[row, column] = z if change < 2 * step * z else 0.0


@kernel
def _depth_at(source: Array, u: float, v: float, step: float) -> float:
    """Interpolates within a surface, and takes the nearest pixel at an edge. Outside the image it gives 0."""
    height, width = source.shape
    if not (-0.5 <= u < width - 0.5 and -0.5 <= v < height - 0.5):
        return 0.0
    if 0 <= u < width - 1 and 0 <= v < height - 1:
        i, j = int(v), int(u)
        a, b, c, d = source[i, j], source[i, j + 1], source[i + 1, j], source[i + 1, j + 1]
        if max(a, b, c, d) < (1 + step) * min(a, b, c, d):
            return bilinear(source, u, v)
    return source[int(v + 0.5), int(u + 0.5)]
