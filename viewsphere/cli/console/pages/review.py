"""Judging and correcting a recording's ground truth, and building it into a dataset."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field
from starlette.responses import Response

from viewsphere.acquisition.export.build import build_dataset
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.placements import Placement
from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
from viewsphere.acquisition.ground_truth.store import Annotations
from viewsphere.cli.commands.build import summarise
from viewsphere.cli.console import pictures
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.cli.console.reviewing import Reviewing, is_current
from viewsphere.dataset.formats import LayoutName
from viewsphere.dataset.models import leading_models
from viewsphere.dataset.overlays import draw_difference
from viewsphere.dataset.views import Instance, PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import rigid

Triple = tuple[float, float, float]
Pose = Annotated[list[list[float]], Field(min_length=4, max_length=4)]
_KEPT_OPEN = 2


class ReviewPage:
    def __init__(self, folder: Folder, jobs: Jobs) -> None:
        self._folder, self._jobs = folder, jobs
        self._open: dict[str, Reviewing] = {}

    @acts
    def open(self, path: str) -> Job:
        folder = self._folder.sealed(path)

        def work() -> dict[str, Any]:
            if path not in self._open or not is_current(self._open[path].stamp, folder):
                others = [item for item in self._open.items() if item[0] != path]
                self._open = dict([*others[1 - _KEPT_OPEN :], (path, Reviewing(folder))])
            review = self._open[path]
            manifest = review.recording.manifest
            sensors = [
                {
                    "name": name,
                    "has_depth": manifest.sensors[name].depth_scale is not None,
                    "views": [_describe(view) for view in views.values()],
                }
                for name, views in review.views.items()
                if views
            ]
            if not sensors:
                raise InputError(f"No view of {path} can be posed. Check its field and its camera files.")
            return {
                "kind": manifest.kind,
                "number": manifest.number,
                "stamp": review.stamp,
                "sensors": sensors,
            }

        return self._jobs.start(f"Opening {folder.name}", work, f"open {path}", shared=True)

    @reads
    def truth(self, path: str, stamp: str, known: str = "") -> dict[str, Any] | None:
        """None if the revision is the `known` one. New frames or a new calibration outdate a page's views."""
        if not is_current(stamp, self._folder.inside(path)):
            return {"outdated": True}
        review = self._review(path)
        return None if review.revision == known else _truth(review)

    @reads
    def picture(
        self, path: str, sensor: str, view: int, layer: Literal["colour", "depth", "difference"], at: str = ""
    ) -> Response:
        review = self._review(path)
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
        annotations = self._review(path).annotations
        if annotations is None or obj_id not in annotations.stored.models:
            raise InputError(f"{path} has no model of object {obj_id}.")
        return pictures.packed(annotations.mesh(obj_id))

    @reads
    def scene(self, path: str, flipped: bool = False) -> Job:
        review = self._review(path)
        title, key = "Fusing the scene", f"scene {review.stamp} {flipped}"
        return self._jobs.start(title, lambda: pictures.packed(review.scene(flipped)), key, shared=True)

    @acts
    def prepare(self, path: str) -> Job:
        return self._fit(path, "Getting ready to snap", lambda editor: editor.prepare(), shared=True)

    @acts
    def move(self, path: str, instance: int, pose: Pose) -> dict[str, Any]:
        flat = [value for row in pose for value in row]
        return self._edit(path, lambda editor: editor.move(instance, flat))

    @acts
    def nudge(
        self, path: str, instance: int, shift: Triple = (0, 0, 0), degrees: Triple = (0, 0, 0)
    ) -> dict[str, Any]:
        return self._edit(path, lambda editor: editor.nudge(instance, shift, degrees))

    @acts
    def remove(self, path: str, instance: int) -> dict[str, Any]:
        return self._edit(path, lambda editor: editor.remove(instance))

    @acts
    def accept(self, path: str, instances: list[int], accepted: bool = True) -> dict[str, Any]:
        return self._edit(path, lambda editor: editor.accept(instances, accepted))

    @acts
    def undo(self, path: str) -> dict[str, Any]:
        return self._edit(path, lambda editor: editor.undo())

    @acts
    def snap(self, path: str, instance: int) -> Job:
        return self._fit(path, f"Snapping instance {instance}", lambda editor: editor.snap(instance))

    @acts
    def step(self, path: str, instance: int, by: Literal[-1, 1]) -> Job:
        return self._fit(path, f"Turning instance {instance} round", lambda editor: editor.step(instance, by))

    @acts
    def add(
        self,
        path: str,
        obj_id: int,
        flipped: bool = False,
        at: Triple | None = None,
        models: str | None = None,
    ) -> Job | dict[str, Any]:
        """Resting on the point `at`, or else searched for. `models` is for an object that is new here."""

        def change(editor: Editor) -> Placement:
            known = self._review(path).annotations
            if models is not None and not (known and obj_id in known.stored.models):
                editor.load_models(self._folder.sealed(models), [obj_id])
            lowest = editor.model(obj_id).mesh.bounds[0, 2]
            return editor.add(obj_id, at and rigid(None, (*at[:2], max(at[2] + lowest, -lowest))), flipped)

        return self._edit(path, change) if at else self._fit(path, f"Looking for object {obj_id}", change)

    @acts
    def annotate(self, path: str, models: str, objects: list[int], poses: str = "", unit: str = "") -> Job:
        folder, file = self._folder.sealed(models), self._folder.inside(poses) if poses else None

        def change(editor: Editor) -> None:
            annotate_recording(editor.recording, folder, objects, file, unit=unit or None)

        return self._fit(path, "Finding the objects", change)

    @acts
    def reconstruct(self, path: str) -> Job:
        return self._fit(
            path, "Reconstructing the object", lambda editor: reconstruct_recording(editor.recording)
        )

    @acts
    def build(self, path: str, out: str, format: LayoutName, replace: bool = False) -> Job:
        recording, dataset = self._folder.sealed(path), self._folder.inside(out)
        if dataset == self._folder.root:
            raise InputError("Give the dataset a name of its own, such as dataset.")

        def work() -> dict[str, Any]:
            from viewsphere.cli.reports.build import check_build_report, write_build_report  # loads slowly

            check_build_report(dataset / "report.html")
            built = build_dataset([recording], self._folder.sealed(dataset), format, replace_others=replace)
            write_build_report(dataset / "report.html", built)
            rows = [
                row | {"folder": self._folder.name(dataset / row["folder"]), "gaps": len(row["gaps"])}
                for row in summarise(built)
            ]
            return {"dataset": self._folder.name(dataset), "sequences": rows, "notices": built[0].notices}

        return self._jobs.start(f"Building {dataset.name}", work, f"build {dataset}")

    def _review(self, path: str) -> Reviewing:
        """Opened again if the server was restarted under an open page, or another page took its place."""
        if (review := self._open.get(path)) is None:
            job = self.open(path)
            job.ended.wait()
            job.collect()
            return self._open[path]
        return review

    def _edit(self, path: str, change: Callable[[Editor], object]) -> dict[str, Any]:
        review = self._review(path)
        changed = change(review.editor)
        return _truth(review) | {"changed": changed.id if isinstance(changed, Placement) else None}

    def _fit(self, path: str, title: str, change: Callable[[Editor], object], shared: bool = False) -> Job:
        review = self._review(path)

        def work() -> dict[str, Any]:
            with review.fitting:
                return self._edit(path, change)

        return self._jobs.start(title, work, f"{title} {path}", shared=shared)


def _describe(view: PosedView) -> dict[str, Any]:
    assert view.T_camera_world is not None
    return {
        "number": view.number,
        "size": view.size,
        "K": view.K.round(4).tolist(),
        "T": view.T_camera_world.round(7).tolist(),
        "flipped": view.flipped,
        "error_mm": view.error_mm and round(view.error_mm, 3),
    }


def _truth(review: Reviewing) -> dict[str, Any]:
    revision, annotations = review.revision, review.annotations
    return {"revision": revision} | (_listed(annotations) if annotations else {"instances": [], "models": {}})


def _listed(annotations: Annotations) -> dict[str, Any]:
    stored = annotations.stored
    instances = [
        p.model_dump(exclude={"T_world_model"})
        | {
            "T": None if p.pose is None else p.pose.tolist(),
            "doubtful": p.doubtful,
            "counts": p.in_ground_truth,
        }
        for p in sorted(stored.instances, key=lambda p: (not p.doubtful, p.id))
    ]
    models = {obj_id: model.cad or model.reconst for obj_id, model in stored.models.items()}
    return {"instances": instances, "models": models, "can_undo": bool(stored.history)}
