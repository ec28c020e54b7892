"""What a depth image measures on the markers, whose true positions are known."""

from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply

_STEPS = np.linspace(-0.45, 0.45, 10)
_GRID = np.array([[x, y, 0] for x in _STEPS for y in _STEPS])
"""Where a marker is sampled, in marker widths from its centre. The grid stays clear of the outline."""
_MIN_FACING = 0.2
"""The least cosine between a marker's normal and the line of sight, which is 78°."""
_TRIMMED = 0.1
"""The share of a marker's samples that the trimmed mean drops at each end."""


@dataclass(frozen=True)
class DepthSamples:
    """One trimmed mean of depth for each marker, in millimetres and in the camera's frame."""

    marker: Array
    """(n,) the markers' indices in the field."""
    centres: Array
    """(n, 3) where the pose puts the markers."""
    normals: Array
    measured: Array
    """(n,) the depth that the sensor gives for those centres."""

    @property
    def points(self) -> Array:
        """(n, 3) the measured points, on the rays through the markers' centres."""
        return self.centres * (self.measured / self.centres[:, 2])[:, None]


def sample_markers(
    depth: Array, camera: CameraModel, field: MarkerField, T_camera_world: Array, markers: Array
) -> DepthSamples:
    """Measures depth on the markers known to be in view. `markers` are their indices in the field."""
    T = T_camera_world @ field.T_world_marker[markers]
    centres, normals = T[:, :3, 3], T[:, :3, 2]
    pixels = np.rint(camera.project(apply(T, _GRID * field.sizes[markers, None, None])))
    inside = ((pixels >= 0) & (pixels < camera.size)).all(2)
    pixels[~inside] = 0
    measured = depth[pixels[..., 1].astype(int), pixels[..., 0].astype(int)] * inside
    distance = (normals * centres).sum(1)
    # Ratios, because they are the same all over a marker whatever the depth's unit.
    ratios = measured * np.einsum("nmk,nk->nm", camera.rays(pixels), normals) / distance[:, None]
    counts = (measured > 0).sum(1)
    ranked = np.sort(np.where(measured > 0, ratios, np.inf), axis=1)
    rank = (np.arange(len(_GRID)) + 0.5) / np.maximum(counts, 1)[:, None]
    middle = (rank > _TRIMMED) & (rank < 1 - _TRIMMED)
    ratio = np.where(middle, ranked, 0).sum(1) / np.maximum(middle.sum(1), 1)
    usable = (counts > len(_GRID) / 2) & (-distance > _MIN_FACING * np.linalg.norm(centres, axis=1))
    return DepthSamples(markers[usable], centres[usable], normals[usable], (ratio * centres[:, 2])[usable])
