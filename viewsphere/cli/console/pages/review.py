"""Looking at a recording and its ground truth."""

import dataclasses
from typing import Any, Literal

from starlette.responses import Response

from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording
from viewsphere.cli.console import pictures
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.cli.console.reviewing import OpenReviews
from viewsphere.dataset.models import leading_models
from viewsphere.dataset.overlays import draw_difference
from viewsphere.dataset.views import Instance
from viewsphere.errors import InputError


class ReviewPage:
    def __init__(self, folder: Folder, reviews: OpenReviews, jobs: Jobs) -> None:
        self._folder, self._reviews, self._jobs = folder, reviews, jobs

    @acts
    def open(self, path: str) -> Job:
        return self._reviews.open(path)

    @reads
    def first_frame(self, path: str) -> Response:
        """As it was taken, so it needs no calibration and can be shown while that runs."""
        recording = Recording.open(self._folder.sealed(path))
        for view in recording.views().values():
            for sensor, frame in view.frames.items():
                return pictures.jpeg(pictures.live_size(LoadedFrame(recording, sensor, frame).rgb()))
        raise InputError(f"{path} has no frames yet.")

    @reads
    def truth(self, path: str, stamp: str, known: str = "") -> dict[str, Any] | None:
        """None if the revision is the `known` one. New frames or a new calibration outdate a page's views."""
        if not self._reviews.is_current(path, stamp):
            return {"outdated": True}
        review = self._reviews[path]
        return None if review.revision == known else review.truth()

    @reads
    def picture(
        self, path: str, sensor: str, view: int, layer: Literal["colour", "depth", "difference"], at: str = ""
    ) -> Response:
        review = self._reviews[path]
        posed = review.view(sensor, view)
        if layer == "colour":
            return pictures.jpeg(posed.rgb())
        if layer == "depth":
            return pictures.jpeg(pictures.coloured_depth(pictures.depth_of(posed)))
        annotations = review.annotations
        placed = annotations.instances(posed.flipped, posed.number) if annotations else []
        instances = tuple(Instance(obj_id, posed.T_camera_world @ T) for obj_id, T in placed)
        posed = dataclasses.replace(posed, instances=instances)
        meshes = leading_models(annotations.models) if annotations else {}
        return pictures.jpeg(draw_difference(posed, posed.rgb(), pictures.depth_of(posed), meshes))

    @reads
    def model(self, path: str, obj_id: int, at: str = "") -> Response:
        annotations = self._reviews[path].annotations
        if annotations is None or obj_id not in annotations.stored.models:
            raise InputError(f"{path} has no model of object {obj_id}.")
        return pictures.packed(annotations.mesh(obj_id))

    @reads
    def reconstruction(self, path: str, obj_id: int, at: str = "") -> Response:
        """As a build would write it beside the CAD model."""
        annotations = self._reviews[path].annotations
        if annotations and (mesh := annotations.models.get("reconst", {}).get(obj_id)):
            return pictures.packed(mesh)
        stale = annotations.stale_reconstructions.get(obj_id) if annotations else None
        raise InputError(stale or f"{path} has no reconstruction of object {obj_id}.")

    @reads
    def scene(self, path: str, flipped: bool = False, rough: bool = False) -> Job:
        review = self._reviews[path]
        fused, key = review.rough_scene if rough else review.scene, f"scene {review.stamp} {flipped} {rough}"
        return self._jobs.start("Fusing the scene", lambda: pictures.packed(fused(flipped)), key, shared=True)

    @acts
    def prepare(self, path: str) -> Job:
        review = self._reviews[path]

        def work() -> None:
            with review.fitting:
                review.editor.prepare()

        return self._jobs.start("Getting ready to snap", work, f"prepare {path}", shared=True)

    @acts
    def worst_views(self, path: str, instance: int, sensor: str) -> Job:
        review = self._reviews[path]

        def work() -> dict[str, Any]:
            with review.fitting:
                revision = review.editor.placement(instance).revision
                misfits = review.editor.worst_views(instance, sensor)
            return {"revision": revision, "views": [misfit._asdict() for misfit in misfits]}

        key = f"worst {path} {instance} {sensor} {review.revision}"
        return self._jobs.start(f"Comparing instance {instance}", work, key, shared=True)
