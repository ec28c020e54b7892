"""Changing a recording's ground truth. Each answer holds the annotations as they then are."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.authors import Author, ConflictError, acting_as
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.ground_truth.placements import ObjectId, Placement
from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
from viewsphere.cli.console.calls import acts
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.jobs import Job, Jobs
from viewsphere.cli.console.reviewing import OpenReviews
from viewsphere.geometry.transforms import rigid
from viewsphere.io.documents import Schema

Triple = tuple[float, float, float]
Pose = Annotated[list[list[float]], Field(min_length=4, max_length=4)]


class Sender(Schema):
    """Which page sends an edit, for which recording, and what it showed; see `Author`."""

    path: str
    author: str = Field(max_length=40)
    seen: dict[int, str] = {}
    step: str | None = None


class EditPage:
    def __init__(self, folder: Folder, reviews: OpenReviews, jobs: Jobs) -> None:
        self._folder, self._reviews, self._jobs = folder, reviews, jobs

    @acts
    def move(self, by: Sender, instance: int, pose: Pose) -> dict[str, Any]:
        flat = [value for row in pose for value in row]
        return self._edit(by, lambda editor: editor.move(instance, flat))

    @acts
    def nudge(
        self, by: Sender, instance: int, obj_id: int, shift: Triple = (0, 0, 0), degrees: Triple = (0, 0, 0)
    ) -> dict[str, Any]:
        """It adds to whatever others have done. But a search may have given the id to another object."""

        def change(editor: Editor) -> Placement:
            if editor.placement(instance).obj_id != obj_id:
                raise ConflictError(f"Instance {instance} is no longer object {obj_id}.")
            return editor.nudge(instance, shift, degrees)

        return self._edit(by, change)

    @acts
    def remove(self, by: Sender, instance: int) -> dict[str, Any]:
        return self._edit(by, lambda editor: editor.remove(instance))

    @acts
    def accept(self, by: Sender, instances: list[int], accepted: bool = True) -> dict[str, Any]:
        return self._edit(by, lambda editor: editor.accept(instances, accepted))

    @acts
    def undo(self, by: Sender) -> dict[str, Any]:
        return self._edit(by, Editor.undo)

    @acts
    def redo(self, by: Sender) -> dict[str, Any]:
        return self._edit(by, Editor.redo)

    @acts
    def snap(self, by: Sender, instance: int) -> Job:
        return self._fit(by, f"Snapping instance {instance}", lambda editor: editor.snap(instance))

    @acts
    def step(self, by: Sender, instance: int, way: Literal[-1, 1]) -> Job:
        return self._fit(by, f"Turning instance {instance} round", lambda editor: editor.step(instance, way))

    @acts
    def load(self, by: Sender, object: ObjectId, models: str, unit: str = "") -> Job:
        """Copies a model into the recording, for an object that is new to it."""
        folder = self._folder.sealed(models)
        return self._fit(
            by, "Reading the model", lambda editor: editor.load_models(folder, [object], unit or None)
        )

    @acts
    def add(self, by: Sender, obj_id: int, flipped: bool = False, at: Triple | None = None) -> Job:
        """Resting on the point `at`, or else searched for."""

        def change(editor: Editor) -> Placement:
            lowest = editor.model(obj_id).mesh.bounds[0, 2]
            return editor.add(obj_id, at and rigid(None, (*at[:2], max(at[2] + lowest, -lowest))), flipped)

        return self._fit(by, f"Adding object {obj_id}", change)

    @acts
    def place(
        self,
        by: Sender,
        obj_id: int,
        clicks: list[tuple[int, float, float, str]],
        points: list[Triple] | None = None,
        instance: int | None = None,
    ) -> Job:
        """From clicks on the part, or from the clicks that show these `points` of its model."""

        def change(editor: Editor) -> Placement:
            if points is None:
                return editor.place_at_clicks(obj_id, clicks, instance)
            return editor.place_by_pairs(obj_id, points, clicks, instance)

        return self._fit(by, f"Placing object {obj_id}", change)

    @acts
    def annotate(self, by: Sender, models: str, objects: list[int], poses: str = "", unit: str = "") -> Job:
        folder, file = self._folder.sealed(models), self._folder.inside(poses) if poses else None

        def change(editor: Editor) -> None:
            annotate_recording(editor.recording, folder, objects, file, unit=unit or None)

        return self._fit(by, "Finding the objects", change)

    @acts
    def reconstruct(self, by: Sender) -> Job:
        return self._fit(
            by, "Reconstructing the object", lambda editor: reconstruct_recording(editor.recording)
        )

    def _edit(self, by: Sender, change: Callable[[Editor], object]) -> dict[str, Any]:
        review, author = self._reviews[by.path], Author(by.author, by.seen, by.step)
        with acting_as(author):
            changed = change(review.editor)
        placed = changed.id if isinstance(changed, Placement) else None
        return review.truth() | {"placed": placed, "revised": author.revised}

    def _fit(self, by: Sender, title: str, change: Callable[[Editor], object]) -> Job:
        review = self._reviews[by.path]

        def work() -> dict[str, Any]:
            with review.fitting:
                return self._edit(by, change)

        return self._jobs.start(title, work, f"{title} {by.path}")
