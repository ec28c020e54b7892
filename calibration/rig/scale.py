"""The field's true size, weighed from all that speaks of it: the print, a length, depth and CAD models.

Images alone cannot tell a field from a larger one further away, and 1% of scale is 1% of every distance. The
one unknown here is the logarithm of the markers' size. Each source gives a likelihood of it that is a mixture
of Gaussians, since each is usually right to its noise and sometimes plainly wrong. Their product is
evaluated on a grid. The print is kept exactly as stated unless the others outvote it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.errors import FitError
from viewsphere.io.documents import Schema

ScaleSource = Literal["markers", "length", "depth", "models", "trajectory"]
_Mixture = Mapping[float, float]
"""The share of cases with each standard deviation."""
_GRID = np.linspace(-0.3, 0.3, 12_001)
_EXACT_PRINT, _SHARE_EXACT = 0.0005, 0.6
_WRONG_PRINT: _Mixture = {0.003: 0.2, 0.025: 0.19, 0.1: 0.01}
"""A printer's feed and damp paper, "fit to page", and a marker size that was only guessed."""
_DEPTH_SENSORS: _Mixture = {0.013: 0.95, 0.05: 0.05}
"""At working distance, T-LESS's two sensors were 1.7% and 0.9% off."""
_RULER_MM, _MISREAD, _SHARE_MISREAD = 0.2, 0.1, 0.005
_PARTS_MM: _Mixture = {0.02: 0.5, 0.15: 0.28, 0.8: 0.15, 5.0: 0.05}
"""How far a part is from its CAD model along each axis: machined, moulded, modelled by hand, a variant."""
_SHRINKAGE, _SHARE_SHRUNK, _SHARE_ALL_SHRUNK = 0.01, 0.02, 0.003
"""A part may be evenly too small or large, as 3D prints are, and so may all parts alike."""
_ODDS_TO_OUTVOTE = 3.0
"""At lower odds the rest of the probability is spread so widely that no other scale is a better bet."""
_IN_PLANE_MM = 1.0
_Triple = tuple[float, float, float]


class MeasuredLength(Schema):
    """A distance in millimetres that the user measured between the centres of two markers, given by id."""

    first: int
    second: int
    millimetres: float = Field(gt=0)

    def ratio(self, field: MarkerField) -> float:
        """Measured over what the field says. Raises `FitError` unless the field has both markers."""
        ends = {self.first, self.second}
        if len(ends & field.index_of.keys()) < 2:
            raise FitError(f"the length needs two markers of the field, not {self.first} and {self.second}")
        first, second = (field.T_world_marker[field.index_of[end], :3, 3] for end in ends)
        return self.millimetres / float(np.linalg.norm(first - second))

    def check(self, field: MarkerField) -> None:
        """Raises `FitError` for a length that no printer explains."""
        if abs(np.log(ratio := self.ratio(field))) > 2 * _MISREAD:
            raise FitError(
                f"markers {self.first} and {self.second} should be about {self.millimetres / ratio:.0f} mm"
                f" apart, not {self.millimetres:g}. Measure between their centres again, in millimetres"
            )


class ModelSize(Schema):
    """What one CAD model, as fitted in the images, says of the markers' size."""

    obj_id: int
    marker_mm: _Triple
    """The size at which the part is as long as its model, along each of the model's axes."""
    covariance: tuple[_Triple, _Triple, _Triple]
    """The covariance of the logarithms of `marker_mm`."""
    shared: float = Field(ge=0)
    """The standard deviation of the part of that error which all models in these images have in common."""
    extent_mm: _Triple

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if min(*self.marker_mm, *self.extent_mm) <= 0 or np.linalg.eigvalsh(self.covariance)[0] < 0:
            raise ValueError("a model's measured size is damaged")
        return self


class ScaleVote(Schema):
    source: str
    marker_mm: float
    """The markers' size according to this source alone."""
    error: float
    """Its 95% bound, as a share."""


class FieldScale(Schema):
    stated_marker_mm: float | None = Field(default=None, gt=0)
    """The markers' size according to the drawing or the user; None if neither gives one."""
    error: float = Field(default=0.0, ge=0)
    """The 95% bound on the scale in use, as a share of any distance."""
    votes: tuple[ScaleVote, ...] = ()
    models: tuple[ModelSize, ...] = ()


@dataclass(frozen=True)
class WeighedScale:
    marker_mm: float
    source: ScaleSource
    scale: FieldScale


def marker_size(field: MarkerField) -> float:
    """The one length by which the field's scale is stated."""
    return float(np.median(field.sizes))


def longest_length(field: MarkerField) -> MeasuredLength:
    """The best length to measure: between the two most distant markers that a ruler can touch at once."""
    centres, normals = field.T_world_marker[:, :3, 3], field.T_world_marker[:, :3, 2]
    spans = centres - centres[:, None]
    in_plane = np.abs(np.einsum("abk,ak->ab", spans, normals)) < _IN_PLANE_MM
    distances = np.linalg.norm(spans, axis=2) * np.where(in_plane & in_plane.T, 1, 1e-3)
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    millimetres = max(float(np.linalg.norm(spans[first, second])), _RULER_MM)
    return MeasuredLength(first=int(field.ids[first]), second=int(field.ids[second]), millimetres=millimetres)


def weigh_scale(
    field: MarkerField,
    stated_marker_mm: float | None,
    length: MeasuredLength | None,
    depth_ratios: Mapping[str, float],
    models: Sequence[ModelSize],
) -> WeighedScale:
    """`depth_ratios` has each sensor's measured depth over the depth that `field` gives."""
    reference = stated_marker_mm or marker_size(field)
    now = np.log(marker_size(field) / reference)
    sources: list[tuple[ScaleSource, str, Array]] = [
        ("depth", f"the depth of {name}", _density(_GRID - now - np.log(ratio), _DEPTH_SENSORS))
        for name, ratio in depth_ratios.items()
    ]
    if length:
        length.check(field)
        by_length, ruler = now + np.log(length.ratio(field)), _RULER_MM / length.millimetres
        spreads = {ruler: 1 - _SHARE_MISREAD, _MISREAD: _SHARE_MISREAD}
        sources.append(("length", "the measured length", _density(_GRID - by_length, spreads)))
    if models:
        sources.append(("models", f"{len(models)} CAD model(s)", _of_models(models, reference)))
    likelihood = np.prod([np.ones_like(_GRID), *(each / each.max() for _, _, each in sources)], axis=0)
    exact = likelihood * _density(_GRID, {_EXACT_PRINT: _SHARE_EXACT}) * bool(stated_marker_mm)
    other = likelihood * (_density(_GRID, _WRONG_PRINT) if stated_marker_mm else 1.0)

    source: ScaleSource = "markers"
    chosen = 0.0
    if other.sum() > _ODDS_TO_OUTVOTE * exact.sum():
        chosen = _quantile(_GRID, other, 0.5)
        source = min(sources, key=lambda each: _bound(each[2], chosen, 0.5))[0] if sources else source
        if length and source == "length" and abs(chosen - by_length) < ruler:
            chosen = by_length
        elif not stated_marker_mm and source == "depth":
            chosen = now  # the survey took its scale from the same depth
    votes = [_vote(name, each, reference) for _, name, each in sources]
    error = _bound(exact + other, chosen, 0.95)
    scale = FieldScale(
        stated_marker_mm=stated_marker_mm, error=error, votes=tuple(votes), models=tuple(models)
    )
    return WeighedScale(reference * float(np.exp(chosen)), source, scale)


def _density(errors: Array, mixture: _Mixture) -> Array:
    """Up to a factor that all densities here share."""
    return np.sum(
        [share / sigma * np.exp(-((errors / sigma) ** 2) / 2) for sigma, share in mixture.items()], 0
    )


def _of_models(models: Sequence[ModelSize], reference: float) -> Array:
    """The models' joint likelihood, blurred by the errors that they share."""
    joint = np.sum([_log_likelihood(model, reference) for model in models], axis=0)
    shared = max(float(np.median([model.shared for model in models])), _GRID[1] - _GRID[0])
    blur = _density(_GRID, {shared: 1 - _SHARE_ALL_SHRUNK, max(_SHRINKAGE, 2 * shared): _SHARE_ALL_SHRUNK})
    padded = 2 * len(_GRID)
    spectrum = np.fft.rfft(np.exp(joint - joint.max()), padded) * np.fft.rfft(blur, padded)
    blurred = np.fft.irfft(spectrum, padded)[len(_GRID) // 2 :][: len(_GRID)]
    return np.maximum(blurred, 1e-12 * blurred.max())  # below that is the transform's rounding


def _log_likelihood(model: ModelSize, reference: float) -> Array:
    """A part whose three axes disagree is known not to be exact, and so has little say."""
    errors = np.log(np.divide(model.marker_mm, reference)) - _GRID[:, None]
    tolerances = [(share, np.diag((mm / np.array(model.extent_mm)) ** 2)) for mm, share in _PARTS_MM.items()]
    tolerances.append((_SHARE_SHRUNK, tolerances[0][1] + _SHRINKAGE**2))
    terms = []
    for share, tolerance in tolerances:
        covariance = model.covariance + tolerance
        squares = np.einsum("gi,ij,gj->g", errors, np.linalg.inv(covariance), errors, optimize=True)
        terms.append(np.log(share) - (squares + np.linalg.slogdet(covariance)[1]) / 2)
    return np.logaddexp.reduce(terms)


def _quantile(values: Array, weights: Array, share: float) -> float:
    order = np.argsort(values, kind="stable")
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return float(np.interp(share, below, values[order]))


def _bound(density: Array, centre: float, share: float) -> float:
    return _quantile(np.abs(_GRID - centre), density, share)


def _vote(source: str, likelihood: Array, reference: float) -> ScaleVote:
    centre = _quantile(_GRID, likelihood, 0.5)
    return ScaleVote(
        source=source, marker_mm=reference * np.exp(centre), error=_bound(likelihood, centre, 0.95)
    )
