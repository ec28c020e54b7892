"""A sensor's depth correction: a polynomial of the measured depth, then a small motion against colour."""

from dataclasses import replace
from typing import Literal

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.depth.samples import DepthSamples
from viewsphere.geometry.transforms import apply, from_vector
from viewsphere.io.documents import Schema
from viewsphere.jit import kernel

_LEAST_REACH = 0.25
"""A line is carried nearer than its span by the span's length, or by this share of the distance."""


class DepthCorrection(Schema):
    """True depth is slope·d + offset + curve; the point is then moved by `to_colour`.

    Far nearer than `span`, the offset fades out. A stereo sensor's error grows with the square of the
    distance, so the line that fits it on distant markers has an offset that is wrong close by.
    """

    model: Literal["none", "offset", "line", "cubic"] = "none"
    slope: float = 1.0
    offset: float = 0.0
    curve: tuple[float, float] = (0.0, 0.0)
    """Millimetres times s² and s³, where s runs from -1 to 1 over `span` and is held outside it."""
    span: tuple[float, float] = (500.0, 1000.0)
    """The measured depths that the fit covers."""
    shift: tuple[float, float] = (0.0, 0.0)
    """The shift of the depth image's principal point, in focal lengths."""
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The depth camera's rotation against colour, as a rotation vector in degrees."""
    translation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The depth camera's translation against colour, in millimetres."""

    @property
    def to_colour(self) -> Array:
        """The 4×4 matrix that applies the shift and then the rigid motion."""
        shifted = np.eye(4)
        shifted[:2, 2] = self.shift
        return from_vector([*np.radians(self.rotation), *self.translation]) @ shifted

    @property
    def packed(self) -> Array:
        """The arguments of `corrected_depth` that follow the depth."""
        near, far = self.span
        nearest = max(near - max(far - near, _LEAST_REACH * near), 1.0)
        scaled_span = (near + far) / 2, 2 / max(far - near, 1)
        return np.array([self.slope, self.offset, *self.curve, *scaled_span, nearest])

    def points(self, samples: DepthSamples) -> Array:
        """What was measured on the markers, corrected, in the colour camera's frame."""
        numbers = self.packed
        corrected = np.array([corrected_depth(d, *numbers) for d in samples.measured.tolist()])
        return apply(self.to_colour, replace(samples, measured=corrected).points)

    def errors(self, samples: DepthSamples) -> Array:
        """Each sample's corrected depth less the depth of its marker, in millimetres."""
        facing = (samples.normals * samples.centres).sum(1) / samples.centres[:, 2]
        return (samples.normals * (self.points(samples) - samples.centres)).sum(1) / facing


@kernel
def corrected_depth(
    d: float,
    slope: float,
    offset: float,
    square: float,
    cube: float,
    middle: float,
    per_half_span: float,
    nearest: float,
) -> float:
    """Corrects one depth `d`, in millimetres. `DepthCorrection.packed` gives the other arguments."""
    s = min(max((d - middle) * per_half_span, -1.0), 1.0)
    return max(slope * d + (offset + s * s * (square + cube * s)) * min(d / nearest, 1.0), 0.0)
