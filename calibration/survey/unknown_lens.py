"""A lens that nothing states: a first one for the survey to start from, and whether the views then fix it."""

from collections.abc import Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.quads import homographies
from viewsphere.calibration.shots import Shot
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel

MIN_SHOTS_FOR_LENS = 6
"""Fewer shots leave too few to hold out, and a lens would soak up their own errors."""
_FOCAL_LENGTHS = np.geomspace(0.25, 6, 40)
"""The focal lengths that are tried, in image diagonals: from an action camera's to a telephoto's."""
_FOCAL, _ASPECT, _CENTRE, _TANGENTIAL = 0.5, 0.002, 0.015, 0.002
"""How lenses differ from a first one, as standard deviations. The first two are shares of the focal length,
and the third is a share of the image's diagonal."""
_RADIAL = np.array([[0.15, 0, 0], [0.08, -0.08, 0], [0.08, -0.24, 0.16]])
"""Three independent radial distortions, as coefficients of r², r⁴ and r⁶ with r = 1 in the image's corners.
The first moves the corners by 15%. The others are ripples of 2% and 1% that leave the corners alone, so that
a lens stays tame where no marker was seen."""
_UNUSED = 1e-6
"""The freedom of the numbers that a fisheye of three terms does not have."""
_WIDE_ANGLE = 0.08
"""From this much barrel distortion, the fisheye model may fit better."""
_MOST_UNCERTAIN = 0.02
"""The largest standard deviation of fx, fy, cx or cy, as a share of the focal length."""
_REMEDY = (
    "Take views from all sides and several heights, with the markers seen at a slant and filling the picture."
    " Or import with a camera file, from `calibrate intrinsics`"
)


def unfixed_lens(sensor: str, why: str) -> FitError:
    """The error for a lens that the views cannot give."""
    return FitError(f"nothing states the lens of {sensor}, and the views cannot fix it: {why}. {_REMEDY}")


def centred_pinhole(size: tuple[int, int], focal: float) -> CameraModel:
    """A lens without distortion, whose axis meets the middle of the image."""
    width, height = size
    return CameraModel(
        width=width, height=height, fx=focal, fy=focal, cx=(width - 1) / 2, cy=(height - 1) / 2
    )


def first_lens(shots: Sequence[Shot], sensor: str, size: tuple[int, int]) -> CameraModel:
    """The centred pinhole through which the markers of this sensor's shots look most nearly square."""
    own = [shot for shot in shots if shot.sensor == sensor and len(shot.detections) >= 2]
    if len(own) < MIN_SHOTS_FOR_LENS:
        raise unfixed_lens(sensor, f"{len(own)} of them show two markers, and it takes {MIN_SHOTS_FOR_LENS}")
    quads = np.array([marker.corners for shot in own for marker in shot.detections]) - np.divide(size, 2)
    sides = homographies(quads)[:, :, :2]

    def skewness(focal: float) -> float:
        lengths = np.linalg.svd(sides * [[1], [1], [focal]], compute_uv=False)
        return float(np.median(np.log(lengths[:, 0] / lengths[:, 1])))

    return centred_pinhole(size, min(_FOCAL_LENGTHS * np.hypot(*size), key=skewness))


def as_fisheye(camera: CameraModel) -> CameraModel | None:
    """A first fisheye, if this roughly fitted lens has so much barrel distortion that it may be one."""
    radius = min(camera.size) / 2 / camera.fx
    reached = (camera.project([radius, 0, 1])[0] - camera.cx) / camera.fx
    at_corner = (1 - reached / radius) * (_corner_radius(camera) / radius) ** 2
    if at_corner < _WIDE_ANGLE:
        return None
    return CameraModel.from_matrix(centred_pinhole(camera.size, camera.fx).K, camera.size, [0] * 4, "fisheye")


def _corner_radius(camera: CameraModel) -> float:
    return float(np.hypot(*camera.size) / 2 / camera.fx)


def spread_of_lenses(first: CameraModel) -> Array:
    """Columns of independent ways in which the true lens may differ, in the first nine of `packed`."""
    centre = _CENTRE * np.hypot(*first.size)
    spread = np.diag([_FOCAL * first.fx, _ASPECT * first.fy, centre, centre, 0, 0, 0, 0, 0])
    spread[1, 0] = _FOCAL * first.fy
    radial, others = ([4, 5, 6], [7, 8]) if first.lens == "fisheye" else ([4, 5, 8], [6, 7])
    spread[np.ix_(radial, radial)] = (_RADIAL / _corner_radius(first) ** np.array([2, 4, 6])).T
    spread[others, others] = _UNUSED if first.lens == "fisheye" else _TANGENTIAL
    return spread


def check_fixed(sensor: str, camera: CameraModel, covariance: Array) -> None:
    """Raises FitError unless the fitted lens is certain enough for its errors to act linearly."""
    deviation = np.sqrt(np.diag(covariance)[:4].max()) / camera.fx
    if not 0 < deviation < _MOST_UNCERTAIN:
        raise unfixed_lens(sensor, f"they leave it uncertain by {abs(deviation):.1%} of its focal length")
