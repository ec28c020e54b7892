"""A frame with what can be measured on it alone: its pose, sharpness and exposure."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.tracker import PoseTracker, predict_next
from viewsphere.drivers.protocols import Frame
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply, view_angles
from viewsphere.io.files import digest
from viewsphere.io.images import to_grey

_MEASURING_WIDTH = 1280
"""A wider picture is shrunk first, so that `max_blur` means the same for every camera."""
_FINE, _COARSE = 1.0, 2.5
"""The two Gaussian σ, in pixels, that `edge_blur` compares."""
_SMALLEST_REGION = 32
_DARK_AND_BRIGHT = (2, 98)
"""The percentiles that stand for black and white, so that a glint or a dead pixel does not."""
_STRONG_EDGES = 99.5
"""The percentile of the gradient that stands for the strong edges."""
_FINGERPRINT_ROWS = 128
"""Sensor noise makes so many rows as unique as the whole image."""


@dataclass(frozen=True, eq=False)
class MeasuredFrame:
    """A driver's `frame`, with what a capture measures on it."""

    frame: Frame
    time: float
    """Host seconds at which the exposure began."""
    T_camera_world: Array | None
    """The camera's pose in millimetres, or None if the marker field was not found."""
    quality: dict[str, float]
    """"blur_px", and the grey levels "dark", "bright" and "brightness".

    With a field it also holds "markers", and with a pose "residual_px" and "elevation". With depth it holds
    "depth_share".
    """
    fingerprints: frozenset[str]
    """Hashes of colour and of depth. A live sensor never gives the same one twice."""


class Gauge:
    """Measures one sensor's frames; without a field or intrinsics, everything but the pose."""

    def __init__(self, field: MarkerField | None, camera: CameraModel | None) -> None:
        self._field, self._camera = field, camera
        self._tracker = PoseTracker(field, camera) if field and camera else None
        self._poses: list[Array] = []

    def locate(self, image: Array) -> Array | None:
        pose = self._tracker.locate(image) if self._tracker else None
        return None if pose is None else pose.T_camera_world

    def measure(self, frame: Frame, time: float) -> MeasuredFrame:
        grey, quality, T = to_grey(frame.rgb), {}, None
        if self._tracker:
            pose = self._tracker.locate(grey, self._predicted())
            quality["markers"] = float(len(pose.marker_ids) if pose else 0)
            if pose:
                T = pose.T_camera_world
                self._poses = [*self._poses[-1:], T]
                quality |= {"residual_px": pose.residual_px, "elevation": view_angles(T)[0]}
        region = self._region(T)
        quality |= _picture_quality(grey[region], math.ceil(grey.shape[1] / _MEASURING_WIDTH))
        layers = [frame.rgb]
        if frame.depth is not None:
            quality["depth_share"] = float((frame.depth[region][::4, ::4] > 0).mean())
            layers.append(frame.depth)
        rows = max(len(grey) // _FINGERPRINT_ROWS, 1)
        fingerprints = frozenset(digest(layer[::rows]) for layer in layers)
        return MeasuredFrame(
            frame, time, T, {name: round(value, 3) for name, value in quality.items()}, fingerprints
        )

    def _predicted(self) -> Array | None:
        """The pose that the camera has if the table has repeated its last move."""
        if not self._poses:
            return None
        return predict_next(self._poses[0], self._poses[-1])

    def _region(self, T_camera_world: Array | None) -> tuple[slice, slice]:
        """The box round the field, so that the room behind it does not count."""
        if T_camera_world is not None and self._field and self._camera:
            corners = apply(T_camera_world, self._field.corners.reshape(-1, 3))
            pixels = np.clip(self._camera.project(corners[corners[:, 2] > 0]), 0, self._camera.size)
            (left, top), (right, bottom) = pixels.min(0).astype(int), pixels.max(0).astype(int)
            if min(right - left, bottom - top) > _SMALLEST_REGION:
                return slice(top, bottom), slice(left, right)
        return slice(None), slice(None)


def _picture_quality(grey: Array, shrink: int) -> dict[str, float]:
    if shrink > 1:
        grey = cv2.resize(grey, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    sample = grey[::2, ::2]
    dark, bright = np.percentile(sample, _DARK_AND_BRIGHT).tolist()
    return {"blur_px": edge_blur(grey), "dark": dark, "bright": bright, "brightness": float(sample.mean())}


def edge_blur(grey: Array) -> float:
    """The Gaussian σ, in pixels, of the strong edges, whatever their number and contrast.

    An edge's steepest slope is proportional to 1 / √(σ² + s²) after a further blur s; two values of s give σ.
    """
    image = grey.astype(np.float32)
    slopes = []
    for sigma in (_FINE, _COARSE):
        smooth = cv2.GaussianBlur(image, (0, 0), sigma)
        slope = cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0, ksize=1), cv2.Sobel(smooth, -1, 0, 1, ksize=1))
        slopes.append(float(np.percentile(slope[::2, ::2], _STRONG_EDGES)))
    ratio = max((slopes[0] / max(slopes[1], 1e-6)) ** 2, 1.01)
    return math.sqrt(max(_COARSE**2 - ratio * _FINE**2, 0) / (ratio - 1))
