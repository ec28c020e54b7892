"""Tells from one picture of the field whether a camera file belongs to another lens.

The markers' corners are fitted twice by robust least squares, with their pixel errors as residuals: for the
pose alone, and then for the focal length and the principal point too. One view cannot calibrate a lens, but
a wrong one fits far worse than the best.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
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


def lens_misfit(field: MarkerField, camera: CameraModel, image: Array) -> tuple[float, float] | None:
    """The corners' median error in pixels with this lens and with the best, if this one must be wrong."""
    markers = detect_markers(image, field.family, field.ids)
    if len(markers) < _FEWEST_MARKERS:
        return None
    points = field.corners[[field.index_of[marker.id] for marker in markers]].reshape(-1, 3)
    pixels = np.vstack([marker.corners for marker in markers])
    if not (starts := solve_pnp(points, camera.rays(pixels))):
        return None

    def residuals(x: Array) -> Array:
        zoom, right, down = x[6:] if len(x) > 6 else (0, 0, 0)
        lens = camera.zoomed(zoom).model_copy(update={"cx": camera.cx + right, "cy": camera.cy + down})
        return (lens.project(apply(moved_by(starts[0], x), points)) - pixels).ravel()

    errors, x = [], np.zeros(0)
    for unknowns in (6, 9):
        fit = scipy.optimize.least_squares(
            residuals, np.pad(x, (0, unknowns - len(x))), loss="soft_l1", x_scale="jac", max_nfev=60
        )
        x = fit.x
        errors.append(float(np.median(np.linalg.norm(fit.fun.reshape(-1, 2), axis=1))))
    stated, best = errors
    return (stated, best) if stated > max(_PRINT_ERROR * camera.fx, _LEAST_GAIN * best) else None
