"""Holding a scene's findings against every view, and following what was bumped, moved or taken away."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.findings import Finding, Fit, Placed
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.searching import glimpses
from viewsphere.annotation.tracking.follower import Follower, displacements_of
from viewsphere.annotation.tracking.observations import Observation, Shown
from viewsphere.annotation.tracking.timelines import Timeline, timelines_of
from viewsphere.registration.search.model import Model


def follow(
    scene: Scene,
    models: Mapping[int, Model],
    findings: Sequence[Finding],
    settled: Sequence[Placed] = (),
    starts: int = 0,
    quick: bool = False,
) -> list[Finding]:
    """The findings of a scene that was taken to be still, corrected for what moved in it.

    The first `starts` of them were placed by somebody, and so are not searched for again. With `quick`, all
    views are read only if those in memory, the first or the last show a move.
    """
    views, followed = scene.timeline, list(findings)
    placed = {i: (each.obj_id, each.fit.T_world_model) for i, each in enumerate(findings) if each.fit}
    if len(views) < 2 or (quick and _seem_still(scene, models, list(placed.values()), settled)):
        return followed
    timelines = dict(
        zip(placed, timelines_of(scene, views, models, list(placed.values()), settled), strict=True)
    )

    def corrected(index: int, finding: Finding, timeline: Timeline) -> Finding:
        others = [
            (followed[i], each) for i, each in timelines.items() if i != index and followed[i].confirmed
        ]
        rest = followed[:index] + followed[index + 1 :]
        twins = sum(each.obj_id == finding.obj_id and not each.confirmed for each in rest)
        follower = Follower(scene, models, finding.obj_id, timeline, settled, others, twins)
        return follower.corrected(finding, was_searched=index >= starts)

    for index in sorted(placed, key=lambda i: not findings[i].confirmed):
        followed[index] = corrected(index, findings[index], timelines[index])

    # What the search did not confirm may have moved so far that it fitted nowhere.
    lacking = [i for i in range(starts, len(findings)) if not followed[i].confirmed]
    if lacking := [i for i in lacking if i not in timelines or not timelines[i].is_still]:
        known = [*settled, *((f.obj_id, f.fit.T_world_model) for f in followed if f.fit and f.confirmed)]
        suspects = glimpses(scene, models, [findings[i].obj_id for i in lacking], known)
        for (obj_id, T), timeline in zip(
            suspects, timelines_of(scene, views, models, suspects, known), strict=True
        ):
            if own := [i for i in lacking if findings[i].obj_id == obj_id and not followed[i].confirmed]:
                found = corrected(own[0], replace(findings[own[0]], fit=Fit(T, np.inf, None, None)), timeline)
                if found.confirmed or (found.displacements and not followed[own[0]].displacements):
                    followed[own[0]], timelines[own[0]] = found, timeline
    return without_slipped_views(followed, timelines)


def without_slipped_views(findings: Sequence[Finding], timelines: Mapping[int, Timeline]) -> list[Finding]:
    """Leaves each instance out of the views whose camera pose is off, unless its own contour vouches for it.

    A part does not return to the very place that it left. Where one seems to, the camera's pose has slipped,
    and depth alone is too blunt to show that on another part. `timelines` is by position in `findings`.
    """
    slipped: set[int] = set()
    for index, timeline in timelines.items():
        found, numbers = findings[index], [view.number for view in timeline.views]
        at_main = [number for number in numbers if found.fit_in(number) is found.fit]
        if found.confirmed and at_main:
            slipped |= {number for number in numbers if at_main[0] < number < at_main[-1]} - set(at_main)
    checked = list(findings)
    for index, timeline in timelines.items():
        found, poses = findings[index], {}
        for view, seen in zip(timeline.views, timeline.observations, strict=True):
            fit = found.fit_in(view.number)
            if fit and not (view.number in slipped and fit is found.fit and _lacks_contour(seen)):
                poses[view.number] = fit
        if found.fit and slipped:
            checked[index] = replace(found, displacements=displacements_of(timeline.views, poses, found.fit))
    return checked


def _lacks_contour(seen: Observation) -> bool:
    return seen.shown is not Shown.HIDDEN and not seen.shows_contour


def _seem_still(
    scene: Scene, models: Mapping[int, Model], placed: Sequence[Placed], settled: Sequence[Placed]
) -> bool:
    ends = scene.timeline[0], scene.timeline[-1]
    sample = [view for view in scene.timeline if view in ends or scene.picture_in_memory(view)]
    return all(each.is_still for each in timelines_of(scene, sample, models, placed, settled))
