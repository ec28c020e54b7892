"""From a judged place to what is stored: the pose fitted to all views, and its error bar."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.findings import UNCERTAIN, Finding, Fit
from viewsphere.annotation.objections import visible_shares
from viewsphere.annotation.pictures import Picture
from viewsphere.annotation.places import Place
from viewsphere.annotation.refine import refine_pose
from viewsphere.annotation.scene import Scene
from viewsphere.arrays import Array
from viewsphere.dataset.sequence import spans
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.search.inspection import SAME_POSE, inspect

LARGEST_ERROR_MM = 0.5
_SLIP_NOISE_PX = 0.5
"""A view's offset is measured to about this."""


def finish(
    place: Place, flags: Sequence[str], scene: Scene, pictures: Sequence[Picture], turns: bool = True
) -> Finding:
    """`turns` lets the pose turn by a symmetry, if the model's details then fit better."""
    fit, slips = _fitted(place, pictures, turns), _slips(place, scene)
    fit = replace(fit, error_mm=float(np.hypot(fit.error_mm, 2 * np.sqrt(np.mean(slips**2)))))
    if not flags and fit.error_mm > LARGEST_ERROR_MM:
        flag = f"{UNCERTAIN}: the views fix the pose to ±{fit.error_mm:.1f} mm"
        if astray := {
            scene.searched[i].number for i in np.flatnonzero(slips > SAME_POSE * place.model.diameter)
        }:
            flag += f". The camera pose of {spans(astray)} is up to {slips.max():.0f} mm off here"
        flags = [flag]
    return Finding(place.best.obj_id, fit, float(visible_shares(place.best).mean()), tuple(flags))


def _fitted(place: Place, pictures: Sequence[Picture], turns: bool) -> Fit:
    """What was judged must be what is stored.

    So a fit that leaves its own error bar and scores worse for it, as when it follows a screw's thread or
    poor depth, gives way to the judged pose, with a bar that holds both.
    """
    best, model = place.best, place.model
    fit = refine_pose(model, best.T_world_model, pictures)
    if turns and fit.error_mm <= LARGEST_ERROR_MM and not model.aspects.coloured:
        # So fine a fit shows the small details that a symmetry forgives.
        turned = (refine_pose(model, fit.T_world_model @ S, pictures) for S in model.rough_symmetries)
        fit = min(
            [fit, *turned], key=lambda each: (each.depth_residual_mm or 1) * (each.contour_residual_px or 1)
        )
    moved = model.apart(fit.T_world_model, best.T_world_model)
    if moved > max(fit.error_mm, SAME_POSE / 4 * model.diameter):
        after = inspect(best.obj_id, model, fit.T_world_model, place.known, refine=False)
        if after.score < best.score or moved > SAME_POSE * model.diameter:
            return replace(
                fit, T_world_model=best.T_world_model, error_mm=float(np.hypot(fit.error_mm, moved))
            )
    return fit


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
