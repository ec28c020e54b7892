"""Checking a scene's findings in every view, and tracking what was bumped, moved or taken away."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.findings import Finding, Fit, Placed
from viewsphere.annotation.global_search import search_by_period
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.instance_tracker import InstanceTracker, displacements_of
from viewsphere.annotation.tracking.observations import Observation, Presence
from viewsphere.annotation.tracking.tracks import InstanceTrack, tracks_of
from viewsphere.registration.search.model import Model


def track_instances(
    scene: Scene,
    models: Mapping[int, Model],
    findings: Sequence[Finding],
    settled: Sequence[Placed] = (),
    starts: int = 0,
    quick: bool = False,
) -> list[Finding]:
    """Corrects the findings of a scene that was taken to be still for what moved in it.

    The first `starts` of them were placed by somebody, and so are not searched for again. With `quick`, all
    views are read only if those in memory, the first or the last show a move.
    """
    views, tracked = scene.views_in_order, list(findings)
    placed = {i: (each.obj_id, each.fit.T_world_model) for i, each in enumerate(findings) if each.fit}
    if len(views) < 2 or (quick and _seem_still(scene, models, list(placed.values()), settled)):
        return tracked
    tracks = dict(zip(placed, tracks_of(scene, views, models, list(placed.values()), settled), strict=True))

    def corrected(index: int, finding: Finding, track: InstanceTrack) -> Finding:
        others = [(tracked[i], each) for i, each in tracks.items() if i != index and tracked[i].confirmed]
        rest = tracked[:index] + tracked[index + 1 :]
        copies = sum(each.obj_id == finding.obj_id and not each.confirmed for each in rest)
        tracker = InstanceTracker(scene, models, finding.obj_id, track, settled, others, copies)
        return tracker.corrected(finding, was_searched=index >= starts)

    for index in sorted(placed, key=lambda i: not findings[i].confirmed):
        tracked[index] = corrected(index, findings[index], tracks[index])

    # What the search did not confirm may have moved so far that it fitted nowhere.
    lacking = [i for i in range(starts, len(findings)) if not tracked[i].confirmed]
    if lacking := [i for i in lacking if i not in tracks or not tracks[i].is_still]:
        known = [*settled, *((f.obj_id, f.fit.T_world_model) for f in tracked if f.fit and f.confirmed)]
        suspects = search_by_period(scene, models, [findings[i].obj_id for i in lacking], known)
        for (obj_id, T), track in zip(
            suspects, tracks_of(scene, views, models, suspects, known), strict=True
        ):
            if own := [i for i in lacking if findings[i].obj_id == obj_id and not tracked[i].confirmed]:
                found = corrected(own[0], replace(findings[own[0]], fit=Fit(T, np.inf, None, None)), track)
                if found.confirmed or (found.displacements and not tracked[own[0]].displacements):
                    tracked[own[0]], tracks[own[0]] = found, track
    return without_bad_camera_poses(tracked, tracks)


def without_bad_camera_poses(
    findings: Sequence[Finding], tracks: Mapping[int, InstanceTrack]
) -> list[Finding]:
    """Leaves each instance out of the views whose camera pose is off, unless its own contour is seen there.

    A part does not return to the very place that it left. Where one seems to, the camera's pose is off, and
    depth alone is too blunt to show that on another part. `tracks` is by position in `findings`.
    """
    bad_views: set[int] = set()
    for index, track in tracks.items():
        found, numbers = findings[index], [view.number for view in track.views]
        at_main = [number for number in numbers if found.fit_in(number) is found.fit]
        if found.confirmed and at_main:
            bad_views |= {number for number in numbers if at_main[0] < number < at_main[-1]} - set(at_main)
    checked = list(findings)
    for index, track in tracks.items():
        found, poses = findings[index], {}
        for view, seen in zip(track.views, track.observations, strict=True):
            fit = found.fit_in(view.number)
            if fit and not (view.number in bad_views and fit is found.fit and _lacks_contour(seen)):
                poses[view.number] = fit
        if found.fit and bad_views:
            checked[index] = replace(found, displacements=displacements_of(track.views, poses, found.fit))
    return checked


def _lacks_contour(seen: Observation) -> bool:
    return seen.presence is not Presence.HIDDEN and not seen.shows_contour


def _seem_still(
    scene: Scene, models: Mapping[int, Model], placed: Sequence[Placed], settled: Sequence[Placed]
) -> bool:
    """Tells whether no instance moves in the first view, the last, and those that are in memory."""
    ends = scene.views_in_order[0], scene.views_in_order[-1]
    sample = [view for view in scene.views_in_order if view in ends or scene.crop_in_memory(view)]
    return all(each.is_still for each in tracks_of(scene, sample, models, placed, settled))
