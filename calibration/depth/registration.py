"""The registration of depth to colour, in the form that can be fitted to the images alone."""

import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.depth_registration import register_depth
from viewsphere.io.documents import Schema


class Registration(Schema):
    """A depth pixel's ray (x, y, 1), at depth z, is colour's `zoom · roll(x, y) + shift + baseline / z`.

    Both rays are those of the colour camera's K. The shift stands for the principal points' difference and
    for a slight turn between the cameras; what such a turn does to z is left to the depth correction.
    """

    zoom: float = Field(default=1.0, gt=0.5, lt=2)
    """The colour camera's focal length divided by the depth camera's."""
    roll: float = 0.0
    """The rotation about the optical axis, in degrees."""
    shift: tuple[float, float] = (0.0, 0.0)
    """The shift of the rays, in focal lengths."""
    baseline: tuple[float, float] = (0.0, 0.0)
    """The depth camera's x and y in the colour camera's frame, in millimetres."""
    stretch: float = Field(default=1.0, gt=0.5, lt=2)
    """What y is multiplied by first, if the depth image was laid on too few of the colour image's rows."""

    def in_pixels(self, K: Array) -> tuple[Array, Array]:
        """A 2×3 matrix A and a vector b: a depth pixel p is colour's `A @ (p, 1) + b / z`."""
        of_rays = np.eye(3)
        of_rays[:2, :2], of_rays[:2, 2] = self.zoom * self._rotation * (1, self.stretch), self.shift
        return (K @ of_rays @ np.linalg.inv(K))[:2], K[:2, :2] @ self.baseline

    def apply(self, raw: Array, camera: CameraModel, mm_per_unit: float) -> Array:
        """The depth image as the colour camera would see it, in the same unit and type; 0 where unseen."""
        T_colour_depth = np.eye(4)
        T_colour_depth[:2, :2], T_colour_depth[:2, 3] = self._rotation, self.baseline
        K = camera.K
        K[:2, :2] /= self.zoom * np.array([1, self.stretch])
        K[:2, 2] -= K[:2, :2] @ self._rotation.T @ self.shift
        own, colour = (CameraModel.from_matrix(matrix, camera.size) for matrix in (K, camera.K))
        return register_depth(raw, mm_per_unit, own, colour, T_colour_depth)

    @property
    def _rotation(self) -> Array:
        cos, sin = np.cos(np.radians(self.roll)), np.sin(np.radians(self.roll))
        return np.array([[cos, -sin], [sin, cos]])
