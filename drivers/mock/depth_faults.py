"""What a depth sensor does to shapes by matching windows of pixels, and the errors that neighbours share.

All of it works on inverse depth, in which a plane is linear in the pixel's place. The second difference
across a pixel is therefore zero on any plane, however steep, and large only at a step or a crease.
An inverse depth of zero is a pixel that shows nothing, and behaves as a background far away.
"""

import math
from functools import lru_cache

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.drivers.mock.optics import camera_rays
from viewsphere.geometry.camera import CameraModel
from viewsphere.jit import kernel

_EDGE_STEP = 0.008
"""A step of this share of the distance is an edge. It is three of a Kinect's disparity steps at 1 m."""
_SMOOTHED_STEP = 0.02
"""Real depth blends across steps under this share of the distance, and stays sharp at larger ones."""
_LATTICE_PX = 0.4
"""The pixels within a radius reach this much less far than the radius, averaged over directions."""
_LEAST_SIGMA_PX = 0.1
"""A narrower Gaussian changes nothing either, and its weights can underflow."""
_WARP_WAVES = 24
_WARP_WAVELENGTHS = (0.15, 0.4)
"""In tangents of the viewing angle: from a seventh to a third of a Kinect's picture."""


def correlated_noise(shape: tuple[int, int], length_px: float, random: np.random.Generator) -> Array:
    """float32 Gaussian noise of deviation 1, whose correlation falls to 1/e over `length_px`."""
    # White noise that is blurred by σ has the correlation exp(-r² / 4σ²). It is smooth enough to be
    # made on a grid of up to σ, and enlarged.
    step = max(1, int(length_px / 2))
    sigma = max(length_px / 2 / step, _LEAST_SIGMA_PX)
    margin = math.ceil(3 * sigma)
    taps = cv2.getGaussianKernel(2 * margin + 1, sigma)
    white = random.standard_normal([side // step + 1 + 2 * margin for side in shape], np.float32)
    coarse = cv2.sepFilter2D(white, -1, taps / (taps**2).sum(), taps)[margin:-margin, margin:-margin]
    return cv2.resize(coarse, None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC)[: shape[0], : shape[1]]


def without_narrow_places(inverse: Array, gap_px: float, thin_px: float) -> Array:
    """Fills gaps and hollows up to `gap_px` wide, then drops what stands out and is up to `thin_px` wide."""
    for operation, width in ((cv2.MORPH_CLOSE, gap_px), (cv2.MORPH_OPEN, thin_px)):
        if reach := int(width / 2):
            disc = np.hypot(*np.mgrid[-reach : reach + 1, -reach : reach + 1]) <= width / 2
            # Continued with its slope, a plane is not taken for a ridge where it meets the picture's border.
            padded = np.pad(inverse, 2 * reach, "reflect", reflect_type="odd").clip(0)
            shaped = cv2.morphologyEx(padded, operation, disc.astype(np.uint8))
            shaped = shaped[2 * reach : -2 * reach, 2 * reach : -2 * reach]
            # Opening also planes off every convex edge, which is the smoothing's work.
            kept = (operation == cv2.MORPH_OPEN) & (inverse - shaped < _EDGE_STEP * inverse)
            inverse = np.where(kept, inverse, shaped)
    return inverse


def swollen(inverse: Array, swelling_px: Array) -> Array:
    """Moves each occluding edge outwards by the pixels that `swelling_px` gives there, or in if negative."""
    bends = np.abs(cv2.Laplacian(inverse, -1)) > _EDGE_STEP / 2 * inverse
    to_edge = cv2.distanceTransform((~bends).view(np.uint8), cv2.DIST_L2, 3)
    return _move_edges(inverse, swelling_px, to_edge)


def edge_preserving_blur(inverse: Array, sigma_px: float) -> Array:
    """A Gaussian blur that rounds creases, but stops at occluding edges and leaves planes exact."""
    sigma_px = max(sigma_px, _LEAST_SIGMA_PX)
    weights = np.exp(-0.5 * (np.arange(math.ceil(2.5 * sigma_px) + 1) / sigma_px) ** 2).astype(np.float32)
    for _ in range(2):
        inverse = cv2.transpose(_smooth_columns(inverse, weights))
    return inverse


@lru_cache(maxsize=4)
def fixed_pattern(camera: CameraModel, warp_mm: float, tilt_degrees: tuple[float, float]) -> Array:
    """The error of inverse depth that is the same in every frame. Both sizes are stated at one metre.

    It depends on a pixel's ray alone, so a scaled or cropped sensor keeps its pattern.
    """
    random, rays = np.random.default_rng(0), np.nan_to_num(camera_rays(camera))
    pattern = rays @ (-1e-3 * np.tan(np.radians(tilt_degrees))).astype(np.float32)
    amplitude = warp_mm * 1e-6 * math.sqrt(2 / _WARP_WAVES)
    for _ in range(_WARP_WAVES if warp_mm else 0):
        heading, phase = random.uniform(0, 2 * np.pi, 2).tolist()
        frequency = 2 * math.pi / random.uniform(*_WARP_WAVELENGTHS)
        along = rays[..., 0] * math.cos(heading) + rays[..., 1] * math.sin(heading)
        pattern += amplitude * np.sin(frequency * along + phase)
    return pattern


@kernel
def _move_edges(inverse: Array, swelling: Array, to_edge: Array) -> Array:
    """Each pixel takes the depth of the closest one, within its swelling, that lies across an edge."""
    height, width = inverse.shape
    moved = inverse.copy()
    for row in range(height):
        for column in range(width):
            radius = abs(swelling[row, column]) + _LATTICE_PX
            if to_edge[row, column] > radius:
                continue
            here, sign, closest = inverse[row, column], np.sign(swelling[row, column]), radius**2
            down, across = (
                min(int(radius), row, height - 1 - row),
                min(int(radius), column, width - 1 - column),
            )
            for i in range(-down, down + 1):
                for j in range(-across, across + 1):
                    there, opposite = inverse[row + i, column + j], inverse[row - i, column - j]
                    step = min(sign * (there - here), sign * (there + opposite - 2 * here))
                    if step > _EDGE_STEP * max(here, there) and i * i + j * j <= closest:
                        moved[row, column], closest = there, i * i + j * j
    return moved


@kernel
def _smooth_columns(inverse: Array, weights: Array) -> Array:
    """Neighbours count in opposite pairs, so that a slope pulls neither way."""
    height, width = inverse.shape
    blurred = np.empty_like(inverse)
    for row in range(height):
        here, pull, total = inverse[row], np.zeros(width, np.float32), np.full(width, weights[0])
        for k in range(1, min(len(weights), row + 1, height - row)):
            above, below = inverse[row - k], inverse[row + k]
            for column in range(width):
                bend = above[column] + below[column] - here[column] - here[column]
                weight = weights[k] * np.float32(abs(bend) < np.float32(_SMOOTHED_STEP) * here[column])
                pull[column] += weight * bend
                total[column] += weight + weight
        blurred[row] = here + pull / total
    return blurred
