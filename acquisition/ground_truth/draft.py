"""Changing a recording's annotations: whole or not at all, and as one step of undo."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

from viewsphere.acquisition.ground_truth.anchors import anchors_of
from viewsphere.acquisition.ground_truth.authors import ConflictError, check_unchanged, present_author
from viewsphere.acquisition.ground_truth.placements import MODEL_CHANGED, Placement, ground_truth
from viewsphere.acquisition.ground_truth.store import AnnotationFile, StoredModel, UndoStep, load_annotations
from viewsphere.acquisition.recording.store import Recording
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.io.cad import CadModel
from viewsphere.io.documents import validate
from viewsphere.io.files import digest, write_file
from viewsphere.io.mesh_files import encode_ply, ply_files, read_mesh, texture_file, texture_fingerprint
from viewsphere.registration.same_model import same_model

UNDO_STEPS = 50


class Draft:
    """Annotations that are being changed. `revising` makes one and stores it."""

    def __init__(self, folder: Path, before: AnnotationFile) -> None:
        self.folder = folder
        self.models = dict(before.models)
        self.instances = list(before.instances)
        self.history, self.undone = list(before.history), list(before.undone)
        self.is_undo_or_redo = False
        self.new_meshes: dict[str, Mesh] = {}

    def add(self, placement: Placement) -> Placement:
        """Adds an instance under the lowest free id, and returns it."""
        taken = {instance.id for instance in self.instances}
        self.instances.append(placement.model_copy(update={"id": min(set(range(1, len(taken) + 2)) - taken)}))
        return self.instances[-1]

    def fill_in(self, placement: Placement) -> Placement:
        """Adds an instance, in place of a missing one of that object and half if there is one."""
        wanted = placement.obj_id, placement.flipped
        missing = next(
            (p for p in self.instances if p.pose is None and (p.obj_id, p.flipped) == wanted), None
        )
        return self.replace(missing, placement) if missing else self.add(placement)

    def replace(self, old: Placement, new: Placement) -> Placement:
        """Puts `new` in the place of `old`. Raises ConflictError if that is no longer as it was read."""
        check_unchanged(self.instances, {old.id: old.revision})
        new = new.model_copy(update={"id": old.id})
        self.instances = [new if p.id == old.id else p for p in self.instances]
        return new

    def settled(self, flipped: bool) -> list[tuple[int, Array]]:
        """The ground truth of this half so far, as (obj_id, T_world_model)."""
        return ground_truth(self.instances, flipped)

    def new_fits(self, before: AnnotationFile) -> bool:
        """Whether anything was placed by the views, and so depends on their calibration."""
        new = (p for p in self.instances if p not in before.instances)
        fitted = any(p.error_mm is not None or p.protected or p.displacements for p in new)
        return fitted or any(model.reconst for model in self.models.values())

    def undo(self) -> None:
        """Restores the instances together with the meshes to which they referred."""
        if not self.history:
            raise InputError("There is nothing to undo.")
        self.undone.append(self._restore(self.history.pop()))

    def redo(self) -> None:
        """Restores what the last `undo` took back."""
        if not self.undone:
            raise InputError("There is nothing to redo.")
        self.history.append(self._restore(self.undone.pop()))

    def _restore(self, step: UndoStep) -> UndoStep:
        """Goes to the step's state, and returns the step that leads back."""
        author = present_author()
        if author.step not in (None, step.revision):
            raise ConflictError("Another page or a terminal has made a change meanwhile, and that is kept.")
        replaced = {obj_id: self.models[obj_id] for obj_id in step.models}
        back = UndoStep(instances=tuple(self.instances), models=replaced, author=author.name)
        self.instances, self.models = list(step.instances), self.models | step.models
        self.is_undo_or_redo = True
        return back

    def mesh(self, obj_id: int) -> Mesh:
        return self._read(str(self.models[obj_id].cad or self.models[obj_id].reconst))

    def use_cad(self, obj_id: int, model: CadModel) -> None:
        """Poses follow the same model into any frame. Another shape or texture makes them unconfirmed.

        Raises InputError if that would befall the user's own poses.
        """
        old, name = self.models.get(obj_id), self._keep(obj_id, "cad", model.mesh)
        origin = model.T_model_cad[:3, 3]
        if old and old.cad != name:
            if old.cad and (T_new_old := same_model(self.mesh(obj_id), model.mesh)) is not None:
                self.reframe(obj_id, T_new_old)
            else:
                self._outdate_poses(obj_id, model.source)
                # The best guess is that the file's own frame is unchanged.
                self.reframe(obj_id, rigid(None, origin - old.cad_origin) if old.cad else np.eye(4))
        fields = {"cad": name, "source": model.source.name, "cad_origin": origin.tolist()}
        self._update(obj_id, **fields, symmetries=model.symmetries)

    def _outdate_poses(self, obj_id: int, file: Path) -> None:
        if any(instance.obj_id == obj_id and instance.protected for instance in self.instances):
            earlier = self.models[obj_id].source or "its reconstruction"
            raise InputError(
                f"Object {obj_id} has edited or accepted poses of another model ({earlier}) than {file}."
                " Check --models, or release them first: `viewsphere edit accept RECORDING all --release`."
            )
        self.instances = [p.outdated(MODEL_CHANGED) if p.obj_id == obj_id else p for p in self.instances]

    def use_reconstruction(self, obj_id: int, mesh: Mesh) -> None:
        """Keeps a mesh that has just been fused at the object's present poses."""
        placed = [p for p in self.instances if p.obj_id == obj_id and p.pose is not None]
        fused_at = [
            Placement(obj_id=obj_id, flipped=p.flipped, T_world_model=p.T_world_model)
            for p in sorted(placed, key=lambda p: p.in_ground_truth)
        ]
        self._update(obj_id, reconst=self._keep(obj_id, "reconst", mesh), fused_at=fused_at)

    def _update(self, obj_id: int, **fields: object) -> None:
        self.models[obj_id] = StoredModel.model_validate(dict(self.models.get(obj_id, {})) | fields)

    def carry_reconstructions(self, before: Sequence[Placement]) -> None:
        """A reconstruction stays where it was in the world when its object gets another pose."""
        for obj_id, model in list(self.models.items()):
            old, new = (
                [
                    p.pose
                    for p in sorted(state, key=lambda p: p.flipped)
                    if p.obj_id == obj_id and p.in_ground_truth
                ]
                for state in (before, self.instances)
            )
            if model.reconst and old and new and old[0] is not None and new[0] is not None:
                self._move_reconstruction(obj_id, invert(new[0]) @ old[0])

    def reframe(self, obj_id: int, T_new_old: Array) -> None:
        """Gives a model another frame, and leaves it where it is in the world."""
        self.instances = [
            p.transformed(np.eye(4), invert(T_new_old)) if p.obj_id == obj_id else p for p in self.instances
        ]
        self._move_reconstruction(obj_id, T_new_old)

    def _move_reconstruction(self, obj_id: int, T: Array) -> None:
        model = self.models.get(obj_id)
        if model and model.reconst and not np.allclose(T, np.eye(4), atol=1e-6):
            name = self._keep(obj_id, "reconst", self._read(model.reconst).transformed(T))
            fused_at = [placement.transformed(np.eye(4), invert(T)) for placement in model.fused_at]
            self._update(obj_id, reconst=name, fused_at=fused_at)

    def _read(self, name: str) -> Mesh:
        return self.new_meshes[name] if name in self.new_meshes else read_mesh(self.folder / name)

    def _keep(self, obj_id: int, kind: str, mesh: Mesh) -> str:
        """Names a mesh by its content, so that earlier annotations stay whole until they are replaced."""
        content = [encode_ply(mesh), *([texture_fingerprint(mesh.texture)] if mesh.texture else [])]
        name = f"obj_{obj_id:02d}-{kind}-{digest(*content)[:12]}.ply"
        self.new_meshes[name] = mesh
        return name


@contextmanager
def revising(recording: Recording) -> Iterator[Draft]:
    """One change, made to the latest state under a lock, and stored whole as one step of undo.

    Raises ConflictError if an instance is no longer as the present `Author` saw it.
    """
    folder, author = recording.path / "annotations", present_author()
    with FileLock(recording.path / ".annotations.lock"):
        current = load_annotations(recording)
        before = current.stored if current else AnnotationFile()
        check_unchanged(before.instances, author.seen)
        draft = Draft(folder, before)
        yield draft
        after = validate(AnnotationFile, _after(draft, before), folder)
        if before.markers or draft.new_fits(before):
            after = after.anchored(anchors_of(recording))
        names = _mesh_names(after)
        for name in names & set(draft.new_meshes):
            for file, content in ply_files(folder / name, draft.new_meshes[name]).items():
                write_file(file, content, durable=True)
        write_file(
            folder / "annotations.json", after.model_dump_json(indent=1, exclude_none=True), durable=True
        )
        author.note(before.instances, after.instances)
        # Meshes that undo can no longer reach, and whatever an interrupted change left behind.
        for file in [*folder.glob("obj_*-*-*.ply"), *folder.glob(".*.partial.*")]:
            if file.name not in names:
                texture_file(file).unlink(missing_ok=True)
                file.unlink()


def _after(draft: Draft, before: AnnotationFile) -> dict[str, object]:
    instances = tuple(sorted(draft.instances, key=lambda instance: instance.id))
    history, undone = draft.history, draft.undone
    replaced = {obj_id: model for obj_id, model in before.models.items() if model != draft.models[obj_id]}
    changed = replaced or [p.revision for p in instances] != [p.revision for p in before.instances]
    if changed and not draft.is_undo_or_redo:
        step = UndoStep(instances=before.instances, models=replaced, author=present_author().name)
        history, undone = [*history, step][-UNDO_STEPS:], []
    steps = {"history": history, "undone": undone}
    return {"models": draft.models, "instances": instances, "fields": before.fields, **steps}


def _mesh_names(document: AnnotationFile) -> set[str]:
    steps = document.history + document.undone
    models = [*document.models.values(), *(model for step in steps for model in step.models.values())]
    return {name for model in models for name in (model.cad, model.reconst) if name}
