"""Tells from one picture of the field whether a camera file belongs to another lens.

The markers' corners are fitted by robust least squares, with their pixel errors as residuals. One view cannot
calibrate a lens, but it allows two tests. A very wrong lens fits far worse than the best. And the field's
perspective measures the focal length, with a standard error that allows for a stretched print, a bowed plate
and the rest of the lens.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import robust_sigma
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.pnp import solve_pnp
from viewsphere.calibration.pose.tracker import moved_by
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply

_FEWEST_MARKERS = 5
_PRINT_ERROR = 0.001
"""In focal lengths: the error that a crooked print gives by itself, which is 0.75 mm at 750 mm."""
_LEAST_GAIN = 2.0
"""Freeing three unknowns cuts the error of a crooked print by a few percent, and never by this factor."""
_POSE, _ZOOM, _CENTRE, _RADIAL, _STRETCH, _BOW = slice(6), 6, slice(7, 9), 9, slice(10, 12), slice(12, 15)
"""The positions of the unknowns. All are 0 for a true camera file and a perfect field."""
_PRIOR_SIGMAS = np.repeat([1.0, 0.005, 0.03, 0.002, 0.005], [1, 2, 1, 2, 3])
"""Of the zoom, the principal point in focal lengths, k1, the print's stretch, and the bow in radii."""
_SHARED_BY_CORNERS = 2.0
"""A marker that is glued askew moves its four corners together, which doubles their standard error."""
_LEAST_SIGMA_PX = 0.05
_STANDARD_ERRORS, _LEAST_ZOOM = 3.0, 0.02
"""A focal length is wrong past both limits. Refocusing alone changes it by up to 2%."""


def lens_fault(field: MarkerField, camera: CameraModel, image: Array) -> str | None:
    """Says how the picture contradicts the lens, if it does."""
    markers = detect_markers(image, field.family, field.ids)
    if len(markers) < _FEWEST_MARKERS:
        return None
    points = field.corners[[field.index_of[marker.id] for marker in markers]].reshape(-1, 3)
    pixels = np.vstack([marker.corners for marker in markers])
    if not (starts := solve_pnp(points, camera.rays(pixels))):
        return None
    corners = _Corners(points, pixels, camera, starts[0])
    as_stated = corners.fit(np.zeros(_POSE.stop))
    freed = corners.fit(np.pad(as_stated.x, (0, _CENTRE.stop - _POSE.stop)))
    stated, best = (np.median(np.linalg.norm(fit.fun.reshape(-1, 2), axis=1)) for fit in (as_stated, freed))
    if stated > max(_PRINT_ERROR * camera.fx, _LEAST_GAIN * best):
        return f"the markers fit it to {stated:.1f} px, and another lens to {best:.1f} px"
    zoom, sigma = corners.zoom(as_stated.x, _SHARED_BY_CORNERS * robust_sigma(freed.fun, _LEAST_SIGMA_PX))
    if abs(zoom) > max(_STANDARD_ERRORS * sigma, _LEAST_ZOOM):
        measured = f"{camera.fx * (1 + zoom):.0f} ± {2 * camera.fx * sigma:.0f} px"
        return f"its focal length is {camera.fx:.0f} px, and the markers show {measured}"
    return None


@dataclass(frozen=True)
class _Corners:
    points: Array
    pixels: Array
    camera: CameraModel
    T_camera_world: Array

    def fit(self, start: Array) -> scipy.optimize.OptimizeResult:
        """Fits as many of the unknowns as `start` has, without priors."""
        return scipy.optimize.least_squares(self._errors, start, loss="soft_l1", x_scale="jac", max_nfev=60)

    def zoom(self, pose: Array, sigma_px: float) -> tuple[float, float]:
        """The relative change of focal length that fits best, and its standard error."""

        def residuals(x: Array) -> Array:
            return np.concatenate([self._errors(x) / sigma_px, x[_POSE.stop :] / _PRIOR_SIGMAS])

        start = np.pad(pose, (0, _BOW.stop - len(pose)))
        fit = scipy.optimize.least_squares(residuals, start, x_scale="jac", max_nfev=60)
        return fit.x[_ZOOM], np.sqrt(np.linalg.inv(fit.jac.T @ fit.jac)[_ZOOM, _ZOOM])

    def _errors(self, unknowns: Array) -> Array:
        x, camera = np.pad(unknowns, (0, _BOW.stop - len(unknowns))), self.camera
        across, along, _ = (self.points - self.points.mean(0)).T
        stretch, shear = x[_STRETCH]
        height = x[_BOW] @ [across**2, along**2, across * along] / np.hypot(across, along).max()
        shifts = np.column_stack([stretch * across + shear * along, shear * across - stretch * along, height])
        seen = apply(moved_by(self.T_camera_world, x[_POSE]), self.points + shifts)
        seen[:, :2] *= 1 + x[_RADIAL] * (seen[:, :2] ** 2).sum(1, keepdims=True) / seen[:, 2:] ** 2
        return (camera.zoomed(x[_ZOOM]).project(seen) + camera.fx * x[_CENTRE] - self.pixels).ravel()
