"""The lens models that compete, each a choice of free coefficients in `CameraModel`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel

_PRIOR_SIGMAS = {"opencv": (100, 100, 0.003, 0.003, 100, 1, 1, 1), "fisheye": (0.5,) * 4}
"""The prior standard deviation of each coefficient. It decides only what the views leave open."""
_NEARLY_SIDEWAYS_DEGREES = 75.0
"""Folds are sought up to this angle from the axis."""
_STEP = 1e-7
"""The step of the finite differences."""
_POLE_LEAP = 1.5
"""A step in radius that is this many times the one before marks a pole of the rational model."""
_IMITATION_RIDGE = 1e-5
"""Keeps the rational model's numerator and denominator from growing together."""


class LensModel(NamedTuple):
    """A family of lenses: which of `CameraModel`'s coefficients are `free`. The others are zero."""

    name: str
    lens: Literal["opencv", "fisheye"]
    coefficients: tuple[str, ...]
    """The names of all that the camera file holds, in its order."""
    free: tuple[str, ...]
    penalty: float
    """Held-out error is multiplied by this, so that the simpler and more widely read model wins a tie."""


_PLUMB_BOB = ("k1", "k2", "p1", "p2", "k3")
_RATIONAL = (*_PLUMB_BOB, "k4", "k5", "k6")
_EQUIDISTANT = ("k1", "k2", "k3", "k4")
FISHEYE_START = LensModel("fisheye, 2 terms", "fisheye", _EQUIDISTANT, _EQUIDISTANT[:2], 1.02)
LENS_MODELS = (
    LensModel("radial and tangential, 4 terms", "opencv", _PLUMB_BOB, _PLUMB_BOB[:4], 1.0),
    LensModel("radial and tangential, 5 terms", "opencv", _PLUMB_BOB, _PLUMB_BOB, 1.003),
    LensModel("rational, 6 terms", "opencv", _RATIONAL, (*_PLUMB_BOB[:4], "k4", "k5"), 1.035),
    LensModel("rational, 8 terms", "opencv", _RATIONAL, _RATIONAL, 1.045),
    FISHEYE_START,
    LensModel("fisheye, 4 terms", "fisheye", _EQUIDISTANT, _EQUIDISTANT, 1.025),
)


@dataclass(frozen=True, eq=False)
class Lens:
    """One lens of a model, for images of `size`."""

    model: LensModel
    size: tuple[int, int]
    parameters: Array
    """fx, fy, cx, cy, then the model's free coefficients."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("fx", "fy", "cx", "cy", *self.model.free)

    @property
    def prior_precision(self) -> Array:
        """The inverse prior variance of each parameter, which is 0 for fx, fy, cx and cy."""
        sigmas = dict(zip(self.model.coefficients, _PRIOR_SIGMAS[self.model.lens], strict=False))
        return np.array([sigmas.get(name, np.inf) for name in self.names], float) ** -2

    @cached_property
    def camera(self) -> CameraModel:
        """The lens as a `CameraModel`. It is not validated, since a solver's trial step may be nonsense."""
        values = dict(zip(self.names, self.parameters.tolist(), strict=True))
        distortion = tuple(values.pop(name, 0.0) for name in self.model.coefficients)
        width, height = self.size
        settings = {"width": width, "height": height, "distortion": distortion, "lens": self.model.lens}
        return CameraModel.model_construct(None, **values, **settings)

    def moved(self, step: Array) -> "Lens":
        return replace(self, parameters=self.parameters + step)

    def derivatives(self, points: Array) -> tuple[Array, Array]:
        """The derivatives of the pixels of (..., 3) points: by the parameters, and by the point.

        Their shapes are (..., 2, parameters) and (..., 2, 3).
        """
        pixels, count = self.camera.project(points), len(self.parameters)
        J_lens, J_point = np.zeros((*pixels.shape, count)), np.empty((*pixels.shape, 3))
        for axis in range(2):
            J_lens[..., axis, axis] = (pixels[..., axis] - self.parameters[2 + axis]) / self.parameters[axis]
            J_lens[..., axis, 2 + axis] = 1
            step = _STEP * points[..., 2:]
            J_point[..., axis] = (self.camera.project(points + step * np.eye(3)[axis]) - pixels) / step
        # Moving along the ray changes nothing.
        along = J_point[..., 0] * points[..., :1] + J_point[..., 1] * points[..., 1:2]
        J_point[..., 2] = -along / points[..., 2:]
        for index in range(4, count):
            nudged = self.moved(_STEP * np.eye(count)[index])
            J_lens[..., index] = (nudged.camera.project(points) - pixels) / _STEP
        return J_lens, J_point

    def imitated_by(self, model: LensModel, points: Array) -> "Lens":
        """The lens of another model that projects these points most nearly alike, as a start for it.

        The unknowns are that model's radial coefficients, and the residuals are linear ones of the radial
        scale.
        """
        wanted = self.camera.project(points)
        lens = Lens(model, self.size, np.concatenate([self.parameters[:4], np.zeros(len(model.free))]))
        x, y = (points[:, :2] / points[:, 2:]).T
        radius = np.hypot(x, y)
        reached = (wanted - self.parameters[2:4]) / self.parameters[:2]
        scale = np.hypot(*reached.T) / np.maximum(radius, 1e-12)
        if model.lens == "fisheye":
            radius, scale = np.arctan(radius), scale * radius / np.maximum(np.arctan(radius), 1e-12)
        # scale = (1 + k1 r² + ...) / (1 + k4 r² + ...) is linear in the k's once multiplied out.
        radial = [name for name in model.free if name.startswith("k")]
        terms = []
        for order in (int(name[1]) for name in radial):
            below = model.lens == "opencv" and order > 3
            terms.append(-scale * radius ** (2 * order - 6) if below else radius ** (2 * order))
        weights = radius / (1 + radius**2) ** 2
        design = np.vstack([np.transpose(terms) * weights[:, None], _IMITATION_RIDGE * np.eye(len(terms))])
        solution = np.linalg.lstsq(design, np.pad((scale - 1) * weights, (0, len(terms))))[0]
        lens.parameters[[lens.names.index(name) for name in radial]] = solution
        return lens

    def fold_radius(self) -> float:
        """Pixels from the principal point at which the model turns back on itself; infinite if nowhere."""
        angles = np.radians(np.linspace(0, _NEARLY_SIDEWAYS_DEGREES, 2000))
        radial = self.moved(-self.parameters * np.isin(self.names, ("p1", "p2"))).camera
        radii = (
            radial.project(np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)]))[:, 0] - radial.cx
        )
        steps = np.diff(radii)
        # A pole of the rational model shows as a leap, unless a zero beside it hides it between samples.
        below = np.polynomial.polynomial.polyval(np.tan(angles) ** 2, [1, *radial.distortion[5:]])
        broken = (steps[1:] <= 0) | (steps[1:] > _POLE_LEAP * steps[:-1]) | (below[2:] <= 0)
        return float(radii[np.argmax(broken)]) if broken.any() else np.inf

    def folds_within(self, pixels: Array) -> bool:
        """Whether the model stops being one-to-one before the outermost of these pixels."""
        offsets = (pixels - self.parameters[2:4]) * self.parameters[0] / self.parameters[:2]
        return bool(np.nanmax(np.linalg.norm(offsets, axis=-1)) > self.fold_radius())

    @property
    def folds_in_image(self) -> bool:
        return self.folds_within(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * self.size)
