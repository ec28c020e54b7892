"""Letting fitted CAD models vote on the field's scale."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

from acquisition.model_sizes import MOST_MODELS, read_model_sizes, write_model_sizes
from acquisition.recording import Recording
from acquisition.rig_calibration import calibration_of
from calibration.rescaling import with_weighed_scale
from calibration.scale import ModelSize, marker_size
from viewsphere.annotation.apparent_size import ApparentSize, apparent_size
from viewsphere.annotation.findings import Finding
from viewsphere.annotation.scene import Scene
from viewsphere.errors import FitError
from viewsphere.progress import parallel_map
from viewsphere.search.model import Model

_WORTH_REFITTING = 0.25
"""Of the scale's error bar. A smaller change is left, so that annotating again does not move the world."""
_LEAST_EXTENT_MM = 1.0
_MOST_ROUNDS = 4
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

    A pose need not be confirmed to vote, since a wrong scale is one reason why it would not be. A model in a
    wrong place has no say, because its three axes then disagree.
    """
    before, stored = calibration_of(recording), read_model_sizes(recording)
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
    def measured(job: tuple[Scene, Finding]) -> ApparentSize | None:
        scene, found = job
        assert found.fit
        placed = models[found.obj_id], found.fit.T_world_model
        pictures = scene.pictures([placed])
        return apparent_size(*placed, pictures)

    jobs = [
        (scenes[flipped], found)
        for flipped, half in findings.items()
        for found in half
        if found.fit and found.obj_id in models
    ][:MOST_MODELS]
    by_object = defaultdict(list)
    for (_, found), size in zip(jobs, parallel_map(measured, jobs, "Checking the scale"), strict=True):
        if size:
            by_object[found.obj_id].append(size)
    return [_vote(obj_id, models[obj_id], sizes, marker_mm) for obj_id, sizes in by_object.items()]


def _vote(obj_id: int, model: Model, sizes: Sequence[ApparentSize], marker_mm: float) -> ModelSize:
    """Instances of one model share its faults, so they have one vote: that of the best measured one."""
    size = min(sizes, key=lambda each: np.trace(each.covariance))
    return ModelSize(
        obj_id=obj_id,
        marker_mm=(marker_mm * np.exp(-size.stretch)).tolist(),
        covariance=((size.covariance + size.covariance.T) / 2).tolist(),
        shared=size.shared,
        extent_mm=np.maximum(np.ptp(model.mesh.bounds, axis=0), _LEAST_EXTENT_MM).tolist(),
    )
