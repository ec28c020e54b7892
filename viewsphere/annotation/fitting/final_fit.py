"""From a verified candidate to what is stored: the pose refined on all views, its error bar and its flags."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.findings import AMBIGUOUS, UNCERTAIN, Finding, Fit
from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.disambiguation import CLEAR_LEAD, SMALL_TURN_DEGREES, disambiguate
from viewsphere.annotation.fitting.pose_refinement import SIGMAS_IN_POSE_BAR, refine_pose
from viewsphere.annotation.fitting.print_matching import with_print
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.candidates import Candidate
from viewsphere.annotation.verification.consistency import visible_shares
from viewsphere.annotation.verification.shape_check import shape_flags
from viewsphere.arrays import Array
from viewsphere.dataset.sequence import spans
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import angle_between, apply
from viewsphere.registration.search.inspection import SAME_POSE, inspect

LARGEST_ERROR_MM = 0.5
"""A pose with a wider error bar is flagged as uncertain."""
_FITTED_DEGREES = 1.5
"""The scan of angles has steps of a degree, so it cannot improve on a fit that is this close."""
_VIEW_OFFSET_NOISE_PX = 0.5
"""The offset between a view's camera pose and its image is measured to about this."""
_NEGLIGIBLE_MOVE = SAME_POSE / 4
"""Refinement may move a pose by this share of the diameter without its being verified again."""


def final_fit(
    candidate: Candidate, flags: Sequence[str], scene: Scene, crops: Sequence[ViewCrop], turns: bool = True
) -> Finding:
    """Returns the finding for a candidate, with its `flags` or those that the close fit gives rise to.

    `turns` lets the pose turn by a symmetry of the model's body, if its details then fit better. Without it,
    the pose is somebody's choice, and turns by a few degrees at most.
    """
    fit, camera_errors = _fitted(candidate, crops), _camera_errors_mm(candidate, scene)
    fit, detail_flags = _with_details(candidate, fit, crops, turns)
    fit, print_flags = with_print(candidate.model, fit, crops, turns)
    flags = flags or detail_flags or print_flags
    if not any(flag.startswith(AMBIGUOUS) for flag in flags):
        flags = [*flags, *shape_flags(candidate.model, fit.T_world_model, crops)]
    camera_bar_mm = SIGMAS_IN_POSE_BAR * np.sqrt(np.mean(camera_errors**2))
    fit = replace(fit, error_mm=float(np.hypot(fit.error_mm, camera_bar_mm)))
    if not flags and fit.error_mm > LARGEST_ERROR_MM:
        flag = f"{UNCERTAIN}: the views fix the pose to ±{fit.error_mm:.1f} mm"
        if bad_views := {
            scene.search_views[i].number
            for i in np.flatnonzero(camera_errors > SAME_POSE * candidate.model.diameter)
        }:
            flag += f". The camera pose of {spans(bad_views)} is up to {camera_errors.max():.0f} mm off here"
        flags = [flag]
    return Finding(candidate.best.obj_id, fit, float(visible_shares(candidate.best).mean()), tuple(flags))


def _fitted(candidate: Candidate, crops: Sequence[ViewCrop]) -> Fit:
    """Refines the candidate's pose on all crops, but never to a pose that has not been verified.

    A fit that leaves its own error bar and scores worse for it, as when it follows a screw's thread or poor
    depth, gives way to the verified pose, with a bar that holds both.
    """
    best, model = candidate.best, candidate.model
    fit = refine_pose(model, best.T_world_model, crops)
    moved = model.apart(fit.T_world_model, best.T_world_model)
    if moved > max(fit.error_mm, _NEGLIGIBLE_MOVE * model.diameter):
        after = inspect(best.obj_id, model, fit.T_world_model, candidate.known, refine=False)
        if after.score < best.score or moved > SAME_POSE * model.diameter:
            return replace(
                fit, T_world_model=best.T_world_model, error_mm=float(np.hypot(fit.error_mm, moved))
            )
    return fit


def _with_details(
    candidate: Candidate, fit: Fit, crops: Sequence[ViewCrop], turns: bool
) -> tuple[Fit, list[str]]:
    """Returns the fit with the model's details in place, and a flag if the views leave their side open."""
    model, T = candidate.model, fit.T_world_model
    if (details := disambiguate(model, fit, crops, candidate.known)) is None:
        return fit, []
    turned, is_clear = details.T_world_model, details.lead > CLEAR_LEAD
    if not turns and not (is_clear and angle_between(T, turned) < SMALL_TURN_DEGREES):
        flag = (
            f"{AMBIGUOUS}: its holes or other details fit better when it is turned by"
            f" {angle_between(T, turned):.0f}°. Try `viewsphere edit step`"
        )
        return fit, [flag] if is_clear and not model.is_same_pose(T, turned) else []
    if angle_between(T, turned) > _FITTED_DEGREES and (
        model.mesh.texture
        or not model.viewpoints.coloured
        or (is_clear and _keeps_colours(candidate, turned))
    ):
        fit = _fitted(replace(candidate, best=replace(candidate.best, T_world_model=turned)), crops)
    if details.rival is None or not turns:
        return fit, []
    return fit, [
        f"{AMBIGUOUS}: the views do not show on which side its holes or other details lie; it fits as well"
        f" turned by {angle_between(turned, details.rival):.0f}°. Add views that show them, state the"
        " symmetry, or choose with `viewsphere edit step` and accept it"
    ]


def _keeps_colours(candidate: Candidate, T_world_model: Array) -> bool:
    after = inspect(candidate.best.obj_id, candidate.model, T_world_model, candidate.known)
    return after.score >= candidate.best.score


def _camera_errors_mm(candidate: Candidate, scene: Scene) -> Array:
    """Returns, for each view, how far the instance is seen from where the view's camera pose puts it."""
    centre, camera_errors = apply(candidate.best.T_world_model, candidate.model.centre), []
    if len(candidate.known.views) == 1:
        return np.zeros(1)
    for stated, corrected in zip(
        (view.maps for view in scene.prepared([candidate.model])), candidate.known.views, strict=True
    ):
        a, b = (
            project_pinhole(view.edge_K, apply(view.T_camera_world, centre)) for view in (stated, corrected)
        )
        mm_per_px = abs(apply(stated.T_camera_world, centre)[2]) / stated.edge_K[0, 0]
        camera_errors.append(max(np.linalg.norm(a - b) - _VIEW_OFFSET_NOISE_PX, 0) * mm_per_px)
    return np.array(camera_errors)
