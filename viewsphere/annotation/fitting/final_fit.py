"""From a judged place to what is stored: the pose fitted to all views, and its error bar."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCERTAIN, Finding, Fit
from viewsphere.annotation.fitting.details import CLEAR_LEAD, fit_details
from viewsphere.annotation.fitting.pictures import Picture
from viewsphere.annotation.fitting.refine import refine_pose
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.objections import visible_shares
from viewsphere.annotation.verification.places import Place
from viewsphere.annotation.verification.shape_check import shape_flags
from viewsphere.arrays import Array
from viewsphere.dataset.sequence import spans
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import angle_between, apply
from viewsphere.registration.search.inspection import SAME_POSE, inspect

LARGEST_ERROR_MM = 0.5
_FITTED_DEGREES = 1.5
"""The scan of angles has steps of a degree, so it cannot improve on a fit that is this close."""
_SMALL_TURN_DEGREES = 20.0
"""A pose that was placed by hand may be this far off by mistake."""
_SLIP_NOISE_PX = 0.5
"""A view's offset is measured to about this."""


def finish(
    place: Place, flags: Sequence[str], scene: Scene, pictures: Sequence[Picture], turns: bool = True
) -> Finding:
    """The finding for a judged place, with its `flags` or those that the close fit gives rise to.

    `turns` lets the pose turn by a symmetry of the model's body, if its details then fit better. Without
    it, the pose is somebody's choice, and turns by a few degrees at most.
    """
    fit, slips = _fitted(place, pictures), _slips(place, scene)
    fit, doubts = _with_details(place, fit, pictures, turns)
    flags = flags or doubts
    if not any(flag.startswith(AMBIGUOUS) for flag in flags):
        flags = [*flags, *shape_flags(place.model, fit.T_world_model, pictures)]
    fit = replace(fit, error_mm=float(np.hypot(fit.error_mm, 2 * np.sqrt(np.mean(slips**2)))))
    if not flags and fit.error_mm > LARGEST_ERROR_MM:
        flag = f"{UNCERTAIN}: the views fix the pose to ±{fit.error_mm:.1f} mm"
        if astray := {
            scene.searched[i].number for i in np.flatnonzero(slips > SAME_POSE * place.model.diameter)
        }:
            flag += f". The camera pose of {spans(astray)} is up to {slips.max():.0f} mm off here"
        flags = [flag]
    return Finding(place.best.obj_id, fit, float(visible_shares(place.best).mean()), tuple(flags))


def _fitted(place: Place, pictures: Sequence[Picture]) -> Fit:
    """What was judged must be what is stored.

    So a fit that leaves its own error bar and scores worse for it, as when it follows a screw's thread or
    poor depth, gives way to the judged pose, with a bar that holds both.
    """
    best, model = place.best, place.model
    fit = refine_pose(model, best.T_world_model, pictures)
    moved = model.apart(fit.T_world_model, best.T_world_model)
    if moved > max(fit.error_mm, SAME_POSE / 4 * model.diameter):
        after = inspect(best.obj_id, model, fit.T_world_model, place.known, refine=False)
        if after.score < best.score or moved > SAME_POSE * model.diameter:
            return replace(
                fit, T_world_model=best.T_world_model, error_mm=float(np.hypot(fit.error_mm, moved))
            )
    return fit


def _with_details(place: Place, fit: Fit, pictures: Sequence[Picture], turns: bool) -> tuple[Fit, list[str]]:
    """The fit with the model's details in place, and a flag if the pictures leave open where they are."""
    model, T = place.model, fit.T_world_model
    if (details := fit_details(model, fit, pictures, place.known)) is None:
        return fit, []
    turned, is_clear = details.T_world_model, details.lead > CLEAR_LEAD
    if not turns and not (is_clear and angle_between(T, turned) < _SMALL_TURN_DEGREES):
        flag = (
            f"{AMBIGUOUS}: its holes or other details fit better when it is turned by"
            f" {angle_between(T, turned):.0f}°. Try `viewsphere edit step`"
        )
        return fit, [flag] if is_clear and not model.is_same_pose(T, turned) else []
    if angle_between(T, turned) > _FITTED_DEGREES and (
        not model.viewpoints.coloured or (is_clear and _keeps_colours(place, turned))
    ):
        fit = _fitted(replace(place, best=replace(place.best, T_world_model=turned)), pictures)
    if details.rival is None or not turns:
        return fit, []
    return fit, [
        f"{AMBIGUOUS}: the views do not show on which side its holes or other details lie; it fits as well"
        f" turned by {angle_between(turned, details.rival):.0f}°. Add views that show them, state the"
        " symmetry, or choose with `viewsphere edit step` and accept it"
    ]


def _keeps_colours(place: Place, T_world_model: Array) -> bool:
    after = inspect(place.best.obj_id, place.model, T_world_model, place.known)
    return after.score >= place.best.score


def _slips(place: Place, scene: Scene) -> Array:
    """For each view, the millimetres between where its camera pose puts the instance and where it is seen."""
    centre, slips = apply(place.best.T_world_model, place.model.centre), []
    if len(place.known.views) == 1:
        return np.zeros(1)
    for stated, corrected in zip(
        (view.maps for view in scene.prepared([place.model])), place.known.views, strict=True
    ):
        a, b = (
            project_pinhole(view.edge_K, apply(view.T_camera_world, centre)) for view in (stated, corrected)
        )
        mm_per_px = abs(apply(stated.T_camera_world, centre)[2]) / stated.edge_K[0, 0]
        slips.append(max(np.linalg.norm(a - b) - _SLIP_NOISE_PX, 0) * mm_per_px)
    return np.array(slips)
