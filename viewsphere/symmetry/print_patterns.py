"""A print as images show it under any light, and its correlation with itself at each angle about an axis."""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import Rendering

PRINT_PIXELS = 160
"""Prints are compared in images of at most this many pixels to the model's diameter."""
STEPS = 360
"""A turn about an axis is divided into this many steps."""
_DARK_LEVEL = 20.0
"""These grey levels are added before the logarithm is taken, so that noise in black is no pattern."""
_NOISE_PX, _SHADING_PX = 0.8, 5.0
"""The pattern of brightness lies between Gaussians of these widths. Finer is noise, and wider is shading."""
_WIDE_BRIGHTNESS = 0.2
"""What is wider still counts this much, since a black side of a white box is more than shading can do."""
_LEAST_FACING = 0.35
"""A surface whose normal and ray have a smaller cosine is too foreshortened to show its print."""
_CREASE = 0.3
"""Normals that differ by this much between pixels, about 17°, make a step in the shading."""
_MARGIN_PX = 2
"""Pixels this near to a crease or an outline are left out."""
_RINGS = 80
"""Heights and radii are binned into this many rings to the diameter."""


def smooth_pixels(mesh: Mesh, drawn: Rendering, T_camera_model: Array) -> Array:
    """Returns the mask of the pixels that face the camera, and lie away from creases and outlines."""
    normals = (mesh.face_normals[drawn.face] @ T_camera_model[:3, :3].T).astype(np.float32)
    ray = unit(T_camera_model[:3] @ [*mesh.bounds.mean(0), 1])
    bends, steps = (
        cv2.morphologyEx(each, cv2.MORPH_GRADIENT, np.ones((2, 2))) for each in (normals, drawn.depth)
    )
    is_smooth = (
        (drawn.face >= 0) & (bends.max(2) < _CREASE) & (steps < _MARGIN_PX**2 * mesh.diameter / _RINGS)
    )
    inner = cv2.erode(is_smooth.view(np.uint8), np.ones((2 * _MARGIN_PX + 1,) * 2), borderValue=0)
    return (inner > 0) & (np.abs(normals @ ray) > _LEAST_FACING)


class PatternFilter:
    """Takes the light out of images of the pixels in a mask.

    In the logarithm of the image, exposure and white balance are offsets, and shading is a smooth addition to
    the brightness alone. A pattern's three channels are the band-passed brightness and two of chromaticity,
    each less its mean. A value of 0.1 is a contrast of about 10% of the grey level.
    """

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self._weights = {px: _blurred(mask.astype(np.float32), px)[mask] for px in (_NOISE_PX, _SHADING_PX)}

    def __call__(self, rgb: Array) -> Array:
        """Returns the (n, 3) pattern of the masked pixels."""
        red, green, blue = cv2.split(cv2.log(rgb.astype(np.float32) + _DARK_LEVEL))
        brightness = (red + green + blue) / 3
        channels = brightness, (red - green) / 2, (red + green) / 4 - blue / 2
        pattern = np.column_stack([self._mean(channel, _NOISE_PX) for channel in channels])
        pattern[:, 0] -= (1 - _WIDE_BRIGHTNESS) * self._mean(brightness, _SHADING_PX)
        return pattern - pattern.mean(0)

    def _mean(self, image: Array, px: float) -> Array:
        return _blurred(image * self.mask, px)[self.mask] / self._weights[px]


def _blurred(image: Array, px: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), px, borderType=cv2.BORDER_CONSTANT)


class UnrolledPrint:
    """The pattern on a body of revolution, as a row of angles for each ring of its surface.

    `points` are (n, 3) places all over the surface, and `pattern` has their values. The axis passes through
    `origin` along `direction`.
    """

    def __init__(
        self, direction: Array, origin: Array, points: Array, pattern: Array, diameter: float
    ) -> None:
        first = unit(np.cross(direction, np.eye(3)[np.abs(direction).argmin()]))
        self._frame = np.array([first, np.cross(unit(direction), first), unit(direction)])
        self._origin, self._ring_mm = origin, diameter / _RINGS
        self._rings = np.unique(self._cells(points)[0])
        sums, counts = self._binned(points, pattern)
        means = sums / np.maximum(counts, 1e-6)
        self._spectra = np.fft.rfft([*means, (means**2).sum(0)])

    def _cells(self, points: Array) -> tuple[Array, Array]:
        x, y, height = self._frame @ (points - self._origin).T
        ring = np.rint(height / self._ring_mm) * 2 * _RINGS + np.rint(np.hypot(x, y) / self._ring_mm)
        return ring, np.rint(np.arctan2(y, x) * STEPS / (2 * np.pi)).astype(int) % STEPS

    def _binned(self, points: Array, pattern: Array) -> tuple[Array, Array]:
        """Returns the (3, rings, steps) sums of the pattern and the counts, both smoothed along the rings."""
        ring, step = self._cells(points)
        row = np.searchsorted(self._rings, ring).clip(max=len(self._rings) - 1)
        cells, is_known, size = row * STEPS + step, self._rings[row] == ring, len(self._rings) * STEPS
        sums = np.reshape(
            [np.bincount(cells, is_known * each, size) for each in (*pattern.T, 1.0)], (4, -1, STEPS)
        )
        sums += (np.roll(sums, 1, 2) + np.roll(sums, -1, 2)) / 2
        return sums[:3], sums[3]

    def correlations(self, points: Array, pattern: Array) -> Array:
        """Returns, for each step, how well the model explains a pattern after it is turned by that step.

        It is the normalised cross-correlation, apart from a constant factor, and is found by FFT.
        """
        sums, counts = self._binned(points, pattern)
        products = np.fft.irfft((np.fft.rfft([*sums, counts]) * self._spectra.conj()).sum(1), STEPS)
        # At an angle at which little of the print would be in view, noise must not pass for a match.
        return products[:3].sum(0) / np.sqrt(products[3].clip(0) + products[3].mean() / 10 + 1e-12)


def peak_degrees(scores: Array, step: int) -> float:
    """Returns the angle of the peak at a step, to a fraction of a step, by a parabola."""
    before, here, after = scores.take([step - 1, step, step + 1], mode="wrap")
    shift = (after - before) / (2 * max(2 * here - before - after, 1e-12))
    return float((step + np.clip(shift, -0.5, 0.5)) * 360 / STEPS)
