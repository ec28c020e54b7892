"""Giving a recording its ground truth: poses found in its views, given, or given and refined."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewsphere.acquisition.ground_truth.draft import Draft, revising
from viewsphere.acquisition.ground_truth.scale_from_models import again_if_rescaled, weigh_models
from viewsphere.acquisition.ground_truth.store import MAX_INSTANCES, Annotations, Placement, annotations_of
from viewsphere.acquisition.recording.fused_scenes import flip_states, scenes_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.instances import fit_scene
from viewsphere.annotation.pose_files import read_poses
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.given_poses import verify_given_poses
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import invert
from viewsphere.io.cad import CadModel, read_models, read_other_models
from viewsphere.reconstruction.flip import agree_in_colour
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.description import describe_symmetries


@again_if_rescaled
def annotate_recording(
    recording: Recording | Path | str,
    models_dir: Path | str,
    objects: Sequence[int] | None = None,
    poses: Path | str | None = None,
    *,
    refine: bool = False,
    unit: str | None = None,
) -> Annotations:
    """Finds or checks the objects' 6D poses, and stores them with the models in the recording.

    Edited and accepted instances stay as they are. A pose that the images do not confirm is flagged.

    Args:
        recording: The recording, or its folder.
        models_dir: The folder of CAD models.
        objects: An object id for each instance to find. An object recording needs no list.
        poses: A file of poses, which are kept as they are. With `refine` or `objects`, they are starts for a
            fit instead.
        refine: Whether the given poses are fitted to the images.
        unit: The unit of the models' coordinates, such as "mm" or "m".

    Returns:
        The recording's annotations, as now stored.

    Raises:
        InputError: If nothing is listed, or a model or the poses cannot be read.
        FitError: If the recording cannot be calibrated, the models do not settle on its scale, or it has no
            depth and its views are too close together for a search.
    """
    recording = recording if isinstance(recording, Recording) else Recording.open(recording)
    given = [] if poses is None else read_poses(Path(poses))
    wanted = list(objects or ([recording.manifest.number] if _needs_no_list(recording, given) else []))
    if not 0 < len(wanted) + len(given) <= MAX_INSTANCES:
        raise InputError(
            f"Say what is on the table, 1 to {MAX_INSTANCES} instances: --objects 1,2,2 or --poses FILE."
        )
    cad = read_models(Path(models_dir), [*wanted, *(pose.obj_id for pose in given)], unit)
    starts: dict[bool, list[Placed]] = {flipped: [] for flipped in flip_states(recording)}
    for pose in given:
        placed = pose.obj_id, pose.T_world_cad @ invert(cad[pose.obj_id].T_model_cad)
        starts.setdefault(pose.flipped, []).append(placed)

    with revising(recording) as draft:
        for obj_id, model in cad.items():
            draft.use_cad(obj_id, model)
        before, draft.instances = draft.instances, [p for p in draft.instances if p.protected]
        starts = {flipped: _not_yet_settled(half, draft.settled(flipped)) for flipped, half in starts.items()}
        if wanted or (refine and any(starts.values())):
            rivals = read_other_models(Path(models_dir), cad, unit) if wanted else {}
            models = _add_fitted(recording, draft, rivals | cad, wanted, starts)
        else:
            obj_ids = [pose.obj_id for pose in given if pose.flipped == given[0].flipped]
            models = _add_given(recording, draft, cad, starts, obj_ids)
        draft.carry_reconstructions(before)
    notes = {i: describe_symmetries(models[i].symmetries, cad[i].symmetries is not None) for i in cad}
    return replace(annotations_of(recording), symmetry_notes=notes)


def _needs_no_list(recording: Recording, given: Sequence[object]) -> bool:
    return recording.manifest.kind == "object" and not given


def _not_yet_settled(starts: Sequence[Placed], settled: Sequence[Placed]) -> list[Placed]:
    """The starts without those that a settled instance stands for: its object's nearest one."""
    left = list(starts)
    for obj_id, T in settled:
        gaps = {i: np.linalg.norm(S[:3, 3] - T[:3, 3]) for i, (same, S) in enumerate(left) if same == obj_id}
        if gaps:
            del left[min(gaps, key=lambda i: float(gaps[i]))]
    return left


def _add_given(
    recording: Recording,
    draft: Draft,
    cad: Mapping[int, CadModel],
    starts: Mapping[bool, Sequence[Placed]],
    obj_ids: Sequence[int],
) -> dict[int, Model]:
    """Adds the given poses unchanged, with flags where the images contradict them."""
    scenes = scenes_of(recording, colours=False)
    models = {i: Model(draft.mesh(i), stored.symmetries) for i, stored in draft.models.items()}
    T_model_cad = {obj_id: model.T_model_cad for obj_id, model in cad.items()}
    if unseen := starts.keys() - scenes.keys():
        stated = f"flipped: {str(unseen.pop()).lower()}"
        raise InputError(f"{recording.path} has no views for a pose with `{stated}`. Correct that entry.")
    findings = {
        flipped: verify_given_poses(scenes[flipped], models, half, T_model_cad, draft.settled(flipped))
        for flipped, half in starts.items()
    }
    weigh_models(recording, scenes, {obj_id: models[obj_id] for obj_id in cad}, findings)
    for flipped, half in findings.items():
        for found in half:
            # A given pose is not fitted, so it has no error bar of its own.
            draft.add(Placement.of(found, flipped, source="given", error_mm=None))
        if not half and not draft.settled(flipped):
            flag = f"missing: no pose was given with `flipped: {str(flipped).lower()}`"
            for obj_id in obj_ids:
                draft.add(Placement(obj_id=obj_id, flipped=flipped, source="given", flags=(flag,)))
    return models


def _add_fitted(
    recording: Recording,
    draft: Draft,
    cad: Mapping[int, CadModel],
    wanted: Sequence[int],
    starts: Mapping[bool, Sequence[Placed]],
) -> dict[int, Model]:
    """Searches for the wanted objects, refines the starts, and adds the results."""
    models = {obj_id: Model(model.mesh, model.symmetries) for obj_id, model in cad.items()}
    for obj_id in {placement.obj_id for placement in draft.instances} - set(wanted):
        models[obj_id] = Model(draft.mesh(obj_id), draft.models[obj_id].symmetries)
    scenes = scenes_of(recording, colours=False)
    findings = {
        flipped: fit_scene(scene, models, wanted, starts[flipped], draft.settled(flipped))
        for flipped, scene in scenes.items()
    }
    weigh_models(recording, scenes, {obj_id: models[obj_id] for obj_id in cad}, findings)
    if [len(half) for half in findings.values()] == [1, 1] and not any(starts.values()):
        findings = _matched_in_colour(scenes, models, findings)
    for flipped, half in findings.items():
        for index, finding in enumerate(half):
            source = "given" if index < len(starts[flipped]) else "found"
            draft.add(Placement.of(finding, flipped, source=source))
    return models


def _matched_in_colour(
    scenes: Mapping[bool, Scene], models: Mapping[int, Model], findings: dict[bool, list[Finding]]
) -> dict[bool, list[Finding]]:
    """Chooses among symmetric poses so that a label lies on the same side of the model in both halves."""
    (upright,), (flipped,) = findings[False], findings[True]
    if not (upright.fit and flipped.fit and upright.confirmed and flipped.confirmed):
        return findings
    model, poses = models[upright.obj_id], (upright.fit.T_world_model, flipped.fit.T_world_model)
    matched = agree_in_colour(scenes[False].views, scenes[True].views, model, poses)
    for half, before, after in zip((False, True), poses, matched, strict=True):
        if after is not before and findings[half][0].displacements:
            findings[half] = [findings[half][0].turned(invert(before) @ after)]
        elif after is not before:
            fit = refine_pose(model, after, scenes[half].crops([(model, after)]))
            findings[half] = [replace(findings[half][0], fit=fit)]
    return findings
