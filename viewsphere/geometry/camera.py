"""The camera model: a pinhole with OpenCV's distortion. Pixel centres lie at integers."""

import math
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.io.documents import Schema
from viewsphere.jit import kernel

_NEWTON_STEPS, _CONVERGED_PX = 30, 1e-8


class CameraModel(Schema):
    """A camera's intrinsics, as OpenCV defines them. All are in pixels, with pixel centres at integers.

    `distortion` is k1 k2 p1 p2 [k3 [k4 k5 k6 [s1 s2 s3 s4 [τx τy]]]] for the "opencv" lens, and empty for a
    pinhole. It is k1 k2 k3 k4 for the "fisheye" lens. The camera's frame has x right, y down and z forwards.
    Impossible values raise pydantic's `ValidationError`.
    """

    width: int = Field(gt=0, le=limits.MAX_IMAGE_SIDE)
    height: int = Field(gt=0, le=limits.MAX_IMAGE_SIDE)
    fx: float = Field(gt=0)
    fy: float = Field(gt=0)
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    lens: Literal["opencv", "fisheye"] = "opencv"

    @model_validator(mode="after")
    def _check_coefficient_count(self) -> Self:
        allowed = (4,) if self.lens == "fisheye" else (0, 4, 5, 8, 12, 14)
        if len(self.distortion) not in allowed:
            raise ValueError(
                f"{len(self.distortion)} distortion coefficients do not make an {self.lens} lens"
            )
        return self

    @classmethod
    def from_matrix(
        cls,
        K: ArrayLike,
        size: tuple[int, int],
        distortion: ArrayLike = (),
        lens: Literal["opencv", "fisheye"] = "opencv",
    ) -> Self:
        """From the 3×3 camera matrix `K`, the image's (width, height) and OpenCV's coefficients."""
        (fx, _, cx), (_, fy, cy), _ = np.reshape(K, (3, 3)).tolist()
        coefficients = tuple(np.ravel(distortion).tolist())
        width, height = size
        return cls(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, distortion=coefficients, lens=lens)

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.width, self.height

    @property
    def K(self) -> Array:
        """The 3×3 camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def packed(self) -> Array:
        """fx fy cx cy, 8 or 14 coefficients and a fisheye flag: the form that `project_point` takes."""
        padding = [0.0] * ((8 if len(self.distortion) <= 8 else 14) - len(self.distortion))
        return np.array(
            [self.fx, self.fy, self.cx, self.cy, *self.distortion, *padding, self.lens == "fisheye"]
        )

    def zoomed(self, zoom: float) -> Self:
        """The same lens with its focal length changed by this share: 0.01 is 1% longer."""
        return self.model_copy(update={"fx": self.fx * (1 + zoom), "fy": self.fy * (1 + zoom)})

    def project(self, points: ArrayLike) -> Array:
        """The (..., 2) pixels of (..., 3) points in the camera's frame, with the lens's distortion."""
        points = np.asarray(points, float)
        return _project_points(self.packed, points.reshape(-1, 3).copy()).reshape(*points.shape[:-1], 2)

    def rays(self, pixels: ArrayLike) -> Array:
        """The (..., 3) directions, with z = 1, in which (..., 2) pixels look."""
        pixels = np.asarray(pixels, float)
        return _rays(self.packed, pixels.reshape(-1, 2).copy()).reshape(*pixels.shape[:-1], 3)

    def undistortion_map(self, K: Array, size: tuple[int, int]) -> Array:
        """For each pixel of the pinhole image (K, size), its place in ours: float32 (2, height, width)."""
        maps = np.empty((2, size[1], size[0]), np.float32)
        # Passed in the rotation's place, K may be any projective matrix.
        rest: tuple[Any, ...] = K, np.eye(3), size, cv2.CV_32FC1, *maps
        if self.lens == "fisheye":
            cv2.fisheye.initUndistortRectifyMap(self.K, self.packed[4:8], *rest)
        else:
            cv2.initUndistortRectifyMap(self.K, self.packed[4:-1], *rest)
        return maps


@kernel
def project_point(lens: Array, x: float, y: float, z: float) -> tuple[float, float]:
    """One point to its pixel, for other kernels. `lens` is `CameraModel.packed`."""
    x, y = x / z, y / z
    r2 = x * x + y * y
    has_fourteen = len(lens) > 13
    if not has_fourteen and lens[12]:
        r = math.sqrt(r2) + 1e-300
        angle = math.atan(r)
        a2 = angle * angle
        scale = angle * (1 + a2 * (lens[4] + a2 * (lens[5] + a2 * (lens[6] + a2 * lens[7])))) / r
        return lens[0] * x * scale + lens[2], lens[1] * y * scale + lens[3]
    scale = 1 + r2 * (lens[4] + r2 * (lens[5] + r2 * lens[8]))
    scale /= 1 + r2 * (lens[9] + r2 * (lens[10] + r2 * lens[11]))
    u = x * scale + 2 * lens[6] * x * y + lens[7] * (r2 + 2 * x * x)
    v = y * scale + 2 * lens[7] * x * y + lens[6] * (r2 + 2 * y * y)
    if has_fourteen:
        u, v = u + r2 * (lens[12] + r2 * lens[13]), v + r2 * (lens[14] + r2 * lens[15])  # the thin prism
        u, v = _on_tilted_sensor(u, v, lens[16], lens[17])
    return lens[0] * u + lens[2], lens[1] * v + lens[3]


@kernel
def _on_tilted_sensor(x: float, y: float, tilt_x: float, tilt_y: float) -> tuple[float, float]:
    """Where the ray (x, y, 1) meets a sensor that is tilted about x and then about y, in radians."""
    sin_x, cos_x, sin_y, cos_y = math.sin(tilt_x), math.cos(tilt_x), math.sin(tilt_y), math.cos(tilt_y)
    z = sin_y * x + cos_y * (cos_x - sin_x * y)
    return cos_x * x / z, (cos_y * y - sin_x * sin_y * x) / z


@kernel
def unproject_pixel(lens: Array, u: float, v: float) -> tuple[float, float]:
    """The inverse of `project_point` at z = 1, by Newton's method, which wide lenses need."""
    x, y, step = (u - lens[2]) / lens[0], (v - lens[3]) / lens[1], 1e-7
    for _ in range(_NEWTON_STEPS):
        u0, v0 = project_point(lens, x, y, 1.0)
        if abs(u - u0) + abs(v - v0) < _CONVERGED_PX:
            break
        ux, vx = project_point(lens, x + step, y, 1.0)
        uy, vy = project_point(lens, x, y + step, 1.0)
        gain = step / ((ux - u0) * (vy - v0) - (uy - u0) * (vx - v0))
        x += gain * ((vy - v0) * (u - u0) - (uy - u0) * (v - v0))
        y += gain * ((ux - u0) * (v - v0) - (vx - v0) * (u - u0))
    return x, y


@kernel
def _project_points(lens: Array, points: Array) -> Array:
    pixels = np.empty((len(points), 2))
    for i in range(len(points)):
        pixels[i, 0], pixels[i, 1] = project_point(lens, points[i, 0], points[i, 1], points[i, 2])
    return pixels


@kernel
def _rays(lens: Array, pixels: Array) -> Array:
    rays = np.ones((len(pixels), 3))
    for i in range(len(pixels)):
        rays[i, 0], rays[i, 1] = unproject_pixel(lens, pixels[i, 0], pixels[i, 1])
    return rays


def project_pinhole(K: Array, points: Array) -> Array:
    """The (..., 2) pixels of (..., 3) points in an undistorted image."""
    scaled = points @ K.T
    return scaled[..., :2] / scaled[..., 2:]


def back_project(K: Array, depth: Array) -> Array:
    """The float32 (height, width, 3) points of an undistorted depth image, in the camera's frame."""
    x = ((np.arange(depth.shape[1]) - K[0, 2]) / K[0, 0]).astype(np.float32)
    y = ((np.arange(depth.shape[0]) - K[1, 2]) / K[1, 1]).astype(np.float32)
    return np.dstack([depth * x, depth * y[:, None], depth])


def windowed(K: Array, left: float, top: float, scale: float = 1.0) -> Array:
    """K of the image that starts at pixel (left, top) and is then resized by `scale`."""
    shift = (scale - 1) / 2
    return np.array([[scale, 0, shift - scale * left], [0, scale, shift - scale * top], [0, 0, 1]]) @ K
