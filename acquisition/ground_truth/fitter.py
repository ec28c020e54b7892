"""Fitting one instance of a recording at a time, for the editor. Nothing here stores anything."""

from collections.abc import Sequence

import numpy as np

from viewsphere.acquisition.ground_truth.anchors import Anchors, anchors_of
from viewsphere.acquisition.ground_truth.placements import Placement, ground_truth
from viewsphere.acquisition.ground_truth.store import annotations_of
from viewsphere.acquisition.recording.fused_scenes import scenes_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.annotation.clicks import MOST_CLICKS, Ray, poses_from_pairs, triangulate
from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.instances import find_in_scene, find_near, snap_poses
from viewsphere.annotation.local_search import REACH_MM, alternatives
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.worst_views import ViewMisfit, worst_views
from viewsphere.arrays import Array
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.transforms import mean_shift
from viewsphere.reconstruction.selection import Click
from viewsphere.registration.search.model import Model

Clicks = Sequence[Click | tuple[int, float, float] | tuple[int, float, float, str]]
_STEP_REACH_MM = 1.0
"""A step fits only this far from a near-symmetric pose, so that it does not slide back to the best one."""


class Fitter:
    """Keeps a recording's scenes and models in memory, so that only the first fit waits for them.

    Each fit is for a `Placement`, which names the object and the half. The other instances stay as they are.
    """

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._models: dict[str, Model] = {}
        self._scenes: tuple[Anchors, dict[bool, Scene]] | None = None

    @property
    def scenes(self) -> dict[bool, Scene]:
        markers = anchors_of(self._recording)
        if self._scenes is None or self._scenes[0] != markers:
            self._scenes = markers, scenes_of(self._recording)
        return self._scenes[1]

    def model(self, obj_id: int) -> Model:
        annotations = annotations_of(self._recording)
        if obj_id not in annotations.stored.models:
            raise InputError(
                f"{self._recording.path} has no model of object {obj_id}. Give it with --models."
            )
        stored = annotations.stored.models[obj_id]
        if (key := stored.model_dump_json(exclude={"fused_at"})) not in self._models:
            self._models[key] = Model(annotations.mesh(obj_id), stored.symmetries)
        return self._models[key]

    def prepare(self) -> None:
        models, annotations = self._all_models(), annotations_of(self._recording)
        for flipped, scene in self.scenes.items():
            if placed := [(models[obj_id], T) for obj_id, T in annotations.instances(flipped)]:
                scene.prepared((model for model, _ in placed), placed[0][1][:3, 3])
                scene.crops(placed)
        for model in models.values():
            model.prepare()

    def search(self, wanted: Placement) -> Finding:
        """Raises FitError if the object is nowhere in the scene."""
        (found,) = find_in_scene(
            self._scene(wanted), self._all_models(), [wanted.obj_id], self._others(wanted)
        )
        if found.fit is None:
            raise FitError(
                f"Nothing that is left in the scene fits object {wanted.obj_id}. Point at it, or give a pose."
            )
        return found

    def snap(self, wanted: Placement, start: Array, reach: float = REACH_MM) -> Finding:
        starts = [(wanted.obj_id, start)]
        return snap_poses(self._scene(wanted), self._all_models(), starts, self._others(wanted), reach)[0]

    def alternatives(self, wanted: Placement, pose: Array) -> Array:
        return alternatives(self._scene(wanted), self.model(wanted.obj_id), pose)

    def step(self, wanted: Placement, pose: Array, by: int) -> Finding:
        # The ring is made from the best pose, so that it is the same from wherever one stands in it.
        ring = self.alternatives(wanted, self.alternatives(wanted, pose)[0])
        landmarks = self.model(wanted.obj_id).landmarks
        here = int(np.argmin([mean_shift(pose, other, landmarks) for other in ring]))
        return self.snap(wanted, ring[(here + by) % len(ring)], _STEP_REACH_MM)

    def rays(self, clicks: Clicks) -> list[Ray]:
        """Raises InputError unless the clicks lie in posed views of one half."""
        if not 0 < len(clicks) <= MOST_CLICKS:
            raise InputError(f"Give 1 to {MOST_CLICKS} clicks.")
        views, rays = [view for scene in self.scenes.values() for view in scene.views], []
        for click in (each if isinstance(each, Click) else Click(*each) for each in clicks):
            if (view := click.view_in(views)) is None:
                raise InputError(f"{self._recording.path} has no posed view {click.view} to click in.")
            pixel, (width, height) = np.array([click.x, click.y], float), view.size
            if not (-0.5 <= click.x <= width - 0.5 and -0.5 <= click.y <= height - 0.5):
                raise InputError(f"A click lies outside view {click.view}, which is {width}×{height} pixels.")
            rays.append(Ray(view, pixel))
        if len({ray.view.flipped for ray in rays}) > 1:
            raise InputError("The clicks are in both halves, and the object was turned over between them.")
        return rays

    def near_rays(self, wanted: Placement, rays: Sequence[Ray]) -> Finding:
        """Raises FitError if the object is not where the rays meet."""
        point = triangulate(rays, self.model(wanted.obj_id).diameter / 2)
        found = find_near(self._scene(wanted), self._all_models(), wanted.obj_id, point, self._others(wanted))
        if found.fit is None:
            raise FitError(f"Nothing there fits object {wanted.obj_id}. Click pairs of points on it instead.")
        return found

    def on_rays(self, wanted: Placement, points: Array, rays: Sequence[Ray]) -> Finding:
        """Snaps each pose that the pairs allow, until the images confirm one."""
        findings = []
        for start in poses_from_pairs(self.model(wanted.obj_id), points, rays):
            findings.append(self.snap(wanted, start))
            if findings[-1].confirmed:
                return findings[-1]
        return max(findings, key=lambda found: bool(found.fit and found.fit.contour_residual_px is not None))

    def worst_views(self, placement: Placement, sensor: str | None) -> list[ViewMisfit]:
        views = (view for view in self._scene(placement).views if sensor in (None, view.sensor))
        posed = [(view, T) for view in views if (T := placement.in_view(view.number).pose) is not None]
        models = self._all_models()
        others = [(models[obj_id], T) for obj_id, T in self._others(placement)]
        return worst_views(posed, models[placement.obj_id], others)

    def _all_models(self) -> dict[int, Model]:
        return {obj_id: self.model(obj_id) for obj_id in annotations_of(self._recording).stored.models}

    def _others(self, wanted: Placement) -> list[Placed]:
        """The ground truth of its half, without the instance itself."""
        placements = annotations_of(self._recording).placements
        return ground_truth([p for p in placements if p.revision != wanted.revision], wanted.flipped)

    def _scene(self, wanted: Placement) -> Scene:
        if wanted.flipped not in self.scenes:
            raise InputError(
                f"{self._recording.path} has no {'flipped' if wanted.flipped else 'upright'} views."
            )
        return self.scenes[wanted.flipped]
