"""Verifying poses that a user gives. They are never changed, only confirmed or flagged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from viewsphere.annotation.findings import UNCONFIRMED, Finding, Fit, Placed
from viewsphere.annotation.fitting.print_matching import with_print
from viewsphere.annotation.scene import Scene, read_once
from viewsphere.annotation.tracking.instance_tracker import InstanceTracker
from viewsphere.annotation.tracking.observations import Presence
from viewsphere.annotation.tracking.scene_tracking import without_bad_camera_poses
from viewsphere.annotation.tracking.segments import TrackSegment, what_is_wrong
from viewsphere.annotation.tracking.tracks import tracks_of
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.reconstruction.fusion import spread_views
from viewsphere.registration.search.model import Model

_UNITS = {"metres": 1000.0, "centimetres": 10.0, "inches": 25.4}
"""These are the millimetres in each unit that a translation may have been written in by mistake."""
_VIEWS_FOR_A_HINT = 4
"""Each possible mistake is tried on only this many views."""


def verify_given_poses(
    scene: Scene,
    models: Mapping[int, Model],
    given: Sequence[Placed],
    T_model_cad: Mapping[int, Array],
    settled: Sequence[Placed] = (),
) -> list[Finding]:
    """Returns a finding for each given (obj_id, T_world_model), at that very pose.

    The `settled` instances are known to be there besides. `T_model_cad` leads, for each object, from the
    frame that the user's numbers place. With it a flag can say which mistake in those numbers would explain
    the images.
    """
    if not given:
        return []
    tracks = tracks_of(scene, scene.views_in_order, models, given, settled)
    findings = [Finding(obj_id, Fit(T, 0.0, None, None)) for obj_id, T in given]
    confirmed = [index for index, track in enumerate(tracks) if track.proves_pose]
    few = Scene([read_once(view) for view in spread_views(scene.views_in_order, _VIEWS_FOR_A_HINT)])
    for index, ((obj_id, T), track) in enumerate(zip(given, tracks, strict=True)):
        if index not in confirmed:
            longest = track.pose_groups[0][0] if track.pose_groups else track.segments[0]
            if track.groups_at_pose:
                longest = TrackSegment(longest.views, Presence.UNCLEAR)
            remedy = _likely_mistake(few, models, (obj_id, T), T_model_cad[obj_id]) or (
                "Add --refine to fit it, or accept it"
                if longest.presence is Presence.PRESENT
                else "Look at it in `viewsphere ui`, and accept or move it"
            )
            findings[index] = replace(
                findings[index], flags=(f"{UNCONFIRMED}: {what_is_wrong(longest)}. {remedy}",)
            )
        elif track.is_still and (model := models[obj_id]).printed:
            _, flags = with_print(model, Fit(T, 0.0, None, None), scene.crops([(model, T)]), turns=False)
            findings[index] = replace(findings[index], flags=tuple(flags))
        elif not track.is_still:
            others = [(findings[other], tracks[other]) for other in confirmed if other != index]
            tracker = InstanceTracker(scene, models, obj_id, track, settled, others)
            findings[index] = tracker.with_displacements(findings[index], track)
    return without_bad_camera_poses(findings, {index: tracks[index] for index in confirmed})


def _likely_mistake(few: Scene, models: Mapping[int, Model], given: Placed, T_model_cad: Array) -> str:
    """Returns a sentence on the mistake in the user's numbers that the images confirm, or an empty string."""
    obj_id, stated = given[0], given[1] @ T_model_cad
    R, t = stated[:3, :3], stated[:3, 3]
    readings = {"inverted: give the pose from the model to the world": invert(stated)}
    readings["with its rotation transposed: write the matrix row by row"] = rigid(R.T, t)
    for unit, in_mm in _UNITS.items():
        readings[f"if its translation is in {unit}: give it in millimetres"] = rigid(R, in_mm * t)
    readings["inverted and in metres: give it from the model to the world, in millimetres"] = invert(
        rigid(R, _UNITS["metres"] * t)
    )
    for how, T_world_cad in readings.items():
        (track,) = tracks_of(
            few, few.views_in_order, models, [(obj_id, T_world_cad @ invert(T_model_cad))], ()
        )
        if track.proves_pose and track.pose_groups[0][0].confirms_pose(track.noise):
            return f"It would fit {how}"
    return ""
