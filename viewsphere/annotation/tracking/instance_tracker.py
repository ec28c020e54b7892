"""The poses of one instance in the segments of views between its moves.

The pose that most views show is the main pose. Each other segment gets a pose that its own views confirm, or
the instance is left out of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from viewsphere.annotation.findings import UNCONFIRMED, Displacement, Finding, Fit, Placed
from viewsphere.annotation.fitting.pose_refinement import refine_pose
from viewsphere.annotation.global_search import search_globally
from viewsphere.annotation.local_search import search_along_table, search_locally
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.search_in_colour import has_parallax
from viewsphere.annotation.tracking.observations import Presence
from viewsphere.annotation.tracking.occlusion import is_hidden_by_unmodelled_things
from viewsphere.annotation.tracking.outliers import without_outliers
from viewsphere.annotation.tracking.pose_offsets import offset_basis
from viewsphere.annotation.tracking.segments import TrackSegment, what_is_wrong
from viewsphere.annotation.tracking.tracks import InstanceTrack, observe_all
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.registration.search.model import Model

_WIDEST_ERROR_MM = 1.5
"""A segment's own pose is dropped if its error bar is wider, unless sensor or main pose are no better."""
_MOST_SEARCHES = 6
"""An instance is searched for at most this often, at about a second each. Further views are left out."""
_REFIT_REACH_MM = 3.0
"""A segment's offset puts the start of a refit within this distance of the true pose."""
_LEAST_VIEWS = 3
"""It takes a segment of this many views to confirm an instance that all views together did not."""

_Poses = dict[int, Fit]
"""These are the poses of an instance by view number."""


@dataclass
class InstanceTracker:
    """Finds one instance's poses in the views of a `track`."""

    scene: Scene
    models: Mapping[int, Model]
    obj_id: int
    track: InstanceTrack
    settled: Sequence[Placed]
    others: Sequence[tuple[Finding, InstanceTrack]]
    """These are the other confirmed instances of the scene, which can hide this one."""
    unplaced_copies: int = 0
    """How many further instances of the object are listed, and not confirmed yet."""
    searches_left: int = _MOST_SEARCHES

    def corrected(self, finding: Finding, was_searched: bool) -> Finding:
        """Returns the finding itself if nothing moved, or else with its main pose verified anew."""
        assert finding.fit
        track, T = self.track, finding.fit.T_world_model
        if track.is_still and (finding.confirmed or finding.is_ambiguous):
            return finding
        if not track.pose_groups:
            is_absent = finding.confirmed and track.segments[0].presence is Presence.ABSENT
            flag = f"{UNCONFIRMED}: {what_is_wrong(track.segments[0])}"
            return replace(finding, flags=(flag,)) if is_absent else finding
        views = track.views_of(track.pose_groups[0])
        if track.is_still:
            # A neighbour that moved makes its views seem misaligned, and so can have spoilt the verification.
            views = [v for v in views if all(other.fit_in(v.number) is other.fit for other, _ in self.others)]
            if len(views) == len(track.views):
                return finding
        if not finding.confirmed and len(views) < min(_LEAST_VIEWS, len(track.views) / 2):
            return finding
        start = self._pose_of(track.pose_groups[0][0], T)
        if was_searched and not finding.confirmed:
            main = self._searched_again(views, start)
        else:
            main = self._refitted(views, start)
        # An ambiguous pose is at a true place. Should the user accept it, it must hold in its views only.
        if not (main.fit and (main.confirmed or main.is_ambiguous)):
            return main if finding.confirmed else finding
        return self.with_displacements(main, self._track(track.views, main.fit.T_world_model))

    def with_displacements(self, main: Finding, track: InstanceTrack) -> Finding:
        """Adds to a finding the instance's poses in those views of its track that do not confirm it."""
        assert main.fit
        views, T = track.views, main.fit.T_world_model
        if not track.views_at_pose:
            return replace(main, flags=(f"{UNCONFIRMED}: the views do not agree on where it is",))
        if self._is_only_hidden(track, T):
            return main
        poses = {view.number: main.fit for view in track.views_at_pose}
        widest = max(_WIDEST_ERROR_MM, 2 * main.fit.error_mm, 2 * track.noise.tolerance_mm)
        elsewhere = self._poses_elsewhere(track, T)
        poses |= {number: fit for number, fit in elsewhere.items() if fit.error_mm <= widest}
        return replace(main, displacements=displacements_of(views, poses, main.fit))

    def _is_only_hidden(self, track: InstanceTrack, T: Array) -> bool:
        """Tells whether the views show the instance at `T`, but for some in which a thing occludes it."""
        if len(track.pose_groups) > 1 or {gap.presence for gap in track.gaps} != {Presence.UNCLEAR}:
            return False
        instance, missed_in = (self.models[self.obj_id], T), track.views_of(track.gaps)
        others = [(self.models[obj_id], pose) for obj_id, pose in self._others_in(missed_in)]
        return is_hidden_by_unmodelled_things(instance, others, track.views_at_pose, missed_in)

    def _poses_elsewhere(self, track: InstanceTrack, T: Array) -> _Poses:
        """Returns poses for the views that do not confirm the track's pose `T`. Long segments go first."""
        poses: _Poses = {}
        pending = track.views_against_pose
        groups = [group for group in track.pose_groups if group not in track.groups_at_pose]
        groups += [[gap] for gap in track.gaps]
        for group in sorted(groups, key=lambda group: -len(track.views_of(group))):
            if not (views := [view for view in track.views_of(group) if view in pending]):
                continue
            if group[0].presence is Presence.PRESENT:
                poses |= self._fitted(views, self._pose_of(group[0], T), pending)
            else:
                poses |= self._searched(views, T, pending)
            pending = [view for view in pending if view.number not in poses]
        return poses

    def _fitted(self, views: Sequence[PosedView], start: Array, pending: Sequence[PosedView]) -> _Poses:
        """Fits a pose to `views`, and returns it for all those of `pending` that confirm it.

        From one direction, highlights and a shadow can fit a model better than its own outline does. So the
        pose needs depth that agrees, or views with parallax.
        """
        model = self.models[self.obj_id]
        fit = refine_pose(model, start, self._part(views).crops([(model, start)]))
        # In a hand-held recording, each of many segments would otherwise read all the others.
        tried = pending if len(views) >= _LEAST_VIEWS else views
        track = self._track(tried, fit.T_world_model)
        confirming = track.views_at_pose
        if not (track.depth_confirms_pose or (confirming and has_parallax(self._part(confirming)))):
            return {}
        if set(confirming) != set(views):
            fit = refine_pose(model, fit.T_world_model, self._part(confirming).crops([(model, start)]))
        fit = replace(fit, error_mm=float(np.hypot(fit.error_mm, self.track.noise.bias_mm)))
        return {view.number: fit for view in confirming}

    def _searched(self, views: Sequence[PosedView], T: Array, pending: Sequence[PosedView]) -> _Poses:
        """Searches views that do not show the instance at `T`. It may have moved again among them."""
        if not self.searches_left:
            return {}
        self.searches_left -= 1
        for found in self._guesses(views, T):
            assert found.fit
            track, own = self._track(views, found.fit.T_world_model), views
            if track.pose_groups and not track.is_still:
                own = track.views_of(track.pose_groups[0])
                found = self._refitted(own, self._pose_of(track.pose_groups[0][0], found.fit.T_world_model))
            if track.pose_groups and found.fit and found.confirmed:
                poses = self._fitted(own, found.fit.T_world_model, pending)
                if poses and (rest := [view for view in views if view.number not in poses]):
                    T = found.fit.T_world_model
                    poses |= self._poses_elsewhere(self._track(rest, T), T)
                return poses
        return {}

    def _refitted(self, views: Sequence[PosedView], start: Array) -> Finding:
        """Refines and verifies a pose that is nearly right, on these views alone."""
        part, others = self._part(views), self._others_in(views)
        return search_locally(part, self.models, [(self.obj_id, start)], others, _REFIT_REACH_MM)[0]

    def _searched_again(self, views: Sequence[PosedView], T: Array) -> Finding:
        """Runs the global search on views that show the instance near `T`, and returns the nearest pose."""
        wanted = [self.obj_id] * (1 + self.unplaced_copies)
        found = search_globally(self._part(views), self.models, wanted, self._others_in(views))
        model = self.models[self.obj_id]
        return min(found, key=lambda each: model.apart(each.fit.T_world_model, T) if each.fit else np.inf)

    def _guesses(self, views: Sequence[PosedView], T: Array) -> Iterator[Finding]:
        """Yields poses along the table, which needs no depth, and then anywhere, as for a toppled part."""
        part, others = self._part(views), self._others_in(views)
        with suppress(FitError):  # the depth images of these views are empty
            start = search_along_table(part, self.models, (self.obj_id, T), others)
            yield from search_locally(part, self.models, [(self.obj_id, start)], others, 2 * _REFIT_REACH_MM)
            if part.has_depth and len(views) >= _LEAST_VIEWS:
                yield from (
                    each for each in search_globally(part, self.models, [self.obj_id], others) if each.fit
                )

    def _pose_of(self, segment: TrackSegment, T: Array) -> Array:
        return offset_basis(self.models[self.obj_id]).moved(T, segment.offset)

    def _part(self, views: Sequence[PosedView]) -> Scene:
        return self.scene.during({view.number for view in views})

    def _track(self, views: Sequence[PosedView], T: Array) -> InstanceTrack:
        """Returns the track at a pose. It reads the views anew, as crops in memory may be too small."""
        (own,) = observe_all(
            self._part(views), views, self.models, [(self.obj_id, T)], self._others_in(views)
        )
        seen = [(views, own), *((track.views, track.observations) for _, track in self.others)]
        by_number = [{view.number: one for view, one in zip(*each, strict=True)} for each in seen]
        kept = without_outliers(by_number, self.track.noise)[0]
        return InstanceTrack.of(views, list(kept.values()), self.track.noise)

    def _others_in(self, views: Sequence[PosedView]) -> list[Placed]:
        """Returns the other instances as they stand in the middle view, but for those known to be gone."""
        middle, placed = views[len(views) // 2], list(self.settled)
        for finding, track in self.others:
            fit = finding.fit_in(middle.number)
            is_missed = middle in track.views_of(track.gaps) and not finding.displacements
            if fit and not is_missed:
                placed.append((finding.obj_id, fit.T_world_model))
        return placed


def displacements_of(views: Sequence[PosedView], poses: _Poses, main: Fit) -> tuple[Displacement, ...]:
    """Returns the runs of views that have another pose than `main`, or none."""
    runs = ((fit, list(run)) for fit, run in groupby((view.number for view in views), poses.get))
    return tuple(Displacement(numbers[0], numbers[-1], fit) for fit, numbers in runs if fit is not main)
