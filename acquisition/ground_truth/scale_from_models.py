"""Estimating the field's scale from fitted CAD models. Each gives a measurement with a covariance."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from viewsphere.acquisition.recording.model_sizes import MOST_MODELS, read_model_sizes, write_model_sizes
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.findings import Finding
from viewsphere.annotation.fitting.axis_scaling import fit_axis_scaling
from viewsphere.annotation.fitting.projected_model import ProjectedModel
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.annotation.scene import Scene
from viewsphere.calibration.pose.uncertainty import SIGMAS_IN_BAR
from viewsphere.calibration.rig.rescaling import with_weighed_scale
from viewsphere.calibration.rig.scale import ModelSize, marker_size
from viewsphere.errors import FitError
from viewsphere.parallel import parallel_map
from viewsphere.registration.search.model import Model

_WORTH_REFITTING = 0.25
"""A change under this share of the scale's error bar is left, so annotating again moves nothing."""
_LEAST_EXTENT_MM = 1.0
"""A flat model is given this thickness, since a stored extent must be positive."""
_PICTURES, _CONTOUR_POINTS = 24, 300
"""The most images that measure a model, and the contour points in each."""
_REACHES_MM = (3.0, 2.0, 1.0, 0.0, 0.0)
"""The search range for edges in each round. At 0 it is two pixels, weighed by their scatter."""
_OUTWARD_BIAS = 0.2
"""The share of the contours' scatter taken as bias. Glare moves all outlines alike, as size does."""
_PLAINLY_FITS_PX = 0.5
"""Chance edges within the last reach of two pixels scatter by over 1 px."""
_MOST_ROUNDS = 4
"""A fit is started at most this often before the scale counts as unsettled."""
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class _ScaleChanged(Exception):
    """The recording's calibration has another scale now, so whatever was just fitted must be fitted again."""


def again_if_rescaled(fit: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Lets a function that calls `weigh_models` start over when that changes the scale."""

    @wraps(fit)
    def until_settled(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        for _ in range(_MOST_ROUNDS):
            with suppress(_ScaleChanged):
                return fit(*arguments, **named)
        raise FitError(
            "The CAD models do not settle on a scale for the field. Measure between two markers, for"
            " `calibrate rig --length`."
        )

    return until_settled


def weigh_models(
    recording: Recording,
    scenes: Mapping[bool, Scene],
    models: Mapping[int, Model],
    findings: Mapping[bool, Sequence[Finding]],
) -> None:
    """Stores the votes of these CAD `models`. If they outvote the scale in use, the caller starts over.

    A pose need not be confirmed to vote, since a wrong scale is one reason why it would not be. But its
    contours must then plainly fit the stretched model.
    """
    before, stored = calibration_of(recording), read_model_sizes(recording)
    if not before.field:  # a trajectory gave the poses, so there are no markers to rescale
        return
    measured = _measure(scenes, models, findings, marker_size(before.field))
    sizes = list({size.obj_id: size for size in (*stored, *measured)}.values())[-MOST_MODELS:]
    after = with_weighed_scale(before, sizes)
    change = abs(np.log(marker_size(after.field) / marker_size(before.field)))
    rescaled = change > _WORTH_REFITTING * after.scale.error
    if rescaled or after.scale_from != "models" or not stored:
        write_model_sizes(recording, sizes)
    if rescaled:
        raise _ScaleChanged


def _measure(
    scenes: Mapping[bool, Scene],
    models: Mapping[int, Model],
    findings: Mapping[bool, Sequence[Finding]],
    marker_mm: float,
) -> list[ModelSize]:
    """Instances of one model share its faults, so they have one vote: that of the one best seen."""
    placed = [(scenes[flipped], found) for flipped, half in findings.items() for found in half if found.fit]
    placed.sort(key=lambda each: (each[1].confirmed, each[1].seen or 0.0))
    best = {found.obj_id: (scene, found) for scene, found in placed if found.obj_id in models}
    voters = [best[obj_id] for obj_id in sorted(best)[:MOST_MODELS]]

    def vote(voter: tuple[Scene, Finding]) -> ModelSize | None:
        return _vote(*voter, models[voter[1].obj_id], marker_mm)

    return [size for size in parallel_map(vote, voters, "Checking the scale") if size]


def _vote(scene: Scene, found: Finding, model: Model, marker_mm: float) -> ModelSize | None:
    """Measures the model's size along its axes, in the sharpest sensor's images of its main pose."""
    assert found.fit
    T = found.fit.T_world_model
    crops = [each for each in scene.crops([(model, T)]) if found.fit_in(each.number) is found.fit]
    if not crops:
        return None
    sharpest = max(crops, key=lambda each: each.K[0, 0]).sensor
    crops = subsample([each for each in crops if each.sensor == sharpest], _PICTURES)
    projections = [ProjectedModel(each, model.mesh, model.edges, T, _CONTOUR_POINTS) for each in crops]
    if not (projections := [each for each in projections if each.in_view]):
        return None
    stretch = fit_axis_scaling(model.mesh, T, projections, _REACHES_MM, with_depth=True)
    if not (np.isfinite(stretch.scatter_mm) and (stretch.shares > -1).all()):
        return None
    if not found.confirmed and stretch.scatter_mm > _PLAINLY_FITS_PX * projections[0].mm_per_px:
        return None
    of_outlines = _OUTWARD_BIAS * stretch.scatter_mm / (model.diameter / 3)
    distance = np.median([each.mm_per_px * each.K[0, 0] for each in projections])
    of_cameras = np.median([each.error_mm for each in crops]) / SIGMAS_IN_BAR / distance
    return ModelSize(
        obj_id=found.obj_id,
        marker_mm=(marker_mm / (1 + stretch.shares)).tolist(),
        covariance=((stretch.covariance + stretch.covariance.T) / 2).tolist(),
        shared=np.hypot(of_outlines, of_cameras),
        extent_mm=np.maximum(np.ptp(model.mesh.bounds, axis=0), _LEAST_EXTENT_MM).tolist(),
    )
