"""A rolling shutter: the lines of an image are read one after another, while the camera moves.

An image's pose is that of its middle line. Its `motion` is two twists v and a in the camera's frame, each a
rotation vector in radians and then millimetres. The line that is read at the moment t, from -0.5 to 0.5, sees
the scene moved by v t + a t². That is so little that it acts linearly. Neither the readout's time nor its
direction is needed, since they only scale the motion.

Each image's motion is fitted along with its pose, because the images before and after it may be seconds away.
A flat field barely tells some motions from a change of pose, so the motion has a Gaussian prior. Its widths
are learnt from the recording (`survey/shutter.py`).
"""

from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.calibration.markers.edges import Sightings
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.residuals import MOTION_NUMBERS, RESIDUAL, TWIST
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, apply, cross_matrix, invert
from viewsphere.io.documents import Schema

NO_MOTION = np.zeros(MOTION_NUMBERS)
_GRID_STEP = 8
"""Pixels between the places at which an image's warp is computed. In between it is as good as linear."""
_NEAREST = 3.0
"""The table is taken to be at most so many times nearer or farther than the world's origin."""
_WARP_ROUNDS = 3
"""A pixel's line depends on how far it has moved, and that on its line. Each round gains two digits."""


class RollingShutter(Schema):
    """How a sensor's images are read, and how far its camera typically moves meanwhile."""

    lines: Literal["rows", "columns"]
    """What is read at one moment. It is columns in a video that was turned upright."""
    shake: float = Field(gt=0, lt=1)
    """The standard deviation of the camera's turn about each of its own axes, in radians."""
    orbit: float = Field(gt=0, lt=1)
    """That of its turn about the middle of the field."""
    shift: float = Field(gt=0, lt=1)
    """That of its shift, as a share of its distance from the field."""
    swerve: float = Field(gt=0, lt=1)
    """That of the part of a turn or a shift which grows with the square of the time."""

    def moments(self, pixels: Array, camera: CameraModel) -> Array:
        """When each of (..., 2) pixels is read, from -0.5 to 0.5."""
        axis = 1 if self.lines == "rows" else 0
        return (pixels[..., axis] + 0.5) / camera.size[axis] - 0.5

    def prior_root(self, T_camera_world: Array, field: MarkerField) -> Array:
        """The 12×12 matrix that takes independent standard normal numbers to a motion as likely."""
        variances = np.square([self.shake, self.orbit, self.shift, self.swerve])
        return np.linalg.cholesky(np.tensordot(variances, motion_kinds(T_camera_world, field), 1))

    def with_motion(
        self,
        rows: Array,
        seen: Sightings,
        camera: CameraModel,
        T_camera_world: Array,
        motion: Array,
        root: Array,
    ) -> Array:
        """The `sighting_rows` under this motion, with 12 more columns: for a step of `root` times these."""
        by_twist, (pixels, normals) = (
            rows[:, TWIST] @ adjoint(invert(T_camera_world)),
            np.hsplit(seen.lines[:, 2:6], 2),
        )
        velocity, swerve = motion.reshape(2, 6) @ by_twist.T
        # The moments are those of the projections. The sightings' own hold their noise, which a motion
        # that squeezes the image would seem to lessen.
        t = self.moments(pixels, camera)
        residuals = rows[:, RESIDUAL] + t * (velocity + t * swerve)
        t = self.moments(pixels + residuals[:, None] * normals, camera)
        rows = np.hstack([rows, np.hstack([t[:, None] * by_twist, t[:, None] ** 2 * by_twist]) @ root])
        rows[:, RESIDUAL] += t * (velocity + t * swerve)
        return rows

    def moved(self, points: Array, camera: CameraModel, motion: Array) -> Array:
        """Where (..., 3) points of the camera's frame are at the moment when their own line is read."""
        velocity, swerve = (np.cross(twist[:3], points) + twist[3:] for twist in motion.reshape(2, 6))
        moved = points
        for _ in range(_WARP_ROUNDS):
            t = np.nan_to_num(self.moments(camera.project(moved), camera)).clip(-1, 1)[..., None]
            moved = points + t * (velocity + t * swerve)
        return moved

    def moved_planes(self, planes: Array, camera: CameraModel, motion: Array) -> Array:
        """The markers' (n, 3, 3) planes in the camera's frame, skewed as the image shows them."""
        centres = planes[:, None, :, 2]
        points = self.moved(centres + np.concatenate([planes.mT[:, :2] / 2, 0 * centres], 1), camera, motion)
        return np.concatenate([2 * (points[:, :2] - points[:, 2:]), points[:, 2:]], 1).mT

    def warp(self, camera: CameraModel, T_camera_world: Array, motion: Array) -> Array:
        """What to add to `camera.undistortion_map` for the image that a global shutter would have taken.

        A turn of the camera is undone exactly. A shift is undone for the table, which is the plane z = 0.
        """
        columns, rows = (
            np.arange(-(-side // _GRID_STEP)) * _GRID_STEP + (_GRID_STEP - 1) / 2 for side in camera.size
        )
        rays = (
            np.dstack([*np.meshgrid(columns, rows), np.ones((len(rows), len(columns)))])
            @ np.linalg.inv(camera.K).T
        )
        up, origin = T_camera_world[:3, 2], T_camera_world[:3, 3]
        usual = 1 / np.linalg.norm(origin)
        nearness = np.clip(rays @ up / (origin @ up), usual / _NEAREST, usual * _NEAREST)
        points = rays / nearness[..., None]
        shifts = (camera.project(self.moved(points, camera, motion)) - camera.project(points)).astype(
            np.float32
        )
        fine = [cv2.resize(shifts[..., axis], None, fx=_GRID_STEP, fy=_GRID_STEP) for axis in (0, 1)]
        return np.stack(fine)[:, : camera.height, : camera.width]


def motion_kinds(T_camera_world: Array, field: MarkerField) -> Array:
    """(4, 12, 12): a motion's covariance for a shake, an orbit, a shift and a swerve, each of width 1."""
    middle, none = apply(T_camera_world, field.T_world_marker[:, :3, 3].mean(0)), np.zeros((3, 3))
    turns = [np.eye(3), none], [np.eye(3), cross_matrix(middle)]
    roots = np.reshape([*turns, [none, np.linalg.norm(middle) * np.eye(3)]], (3, 6, 3))
    kinds = np.zeros((4, MOTION_NUMBERS, MOTION_NUMBERS))
    kinds[:3, :6, :6] = roots @ roots.mT
    kinds[3, 6:, 6:] = kinds[0, :6, :6] + kinds[2, :6, :6]
    return kinds
