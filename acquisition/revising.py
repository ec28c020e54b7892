"""Changing a recording's annotations: whole or not at all, and as one step of undo."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

from acquisition.anchors import anchors_of
from acquisition.annotations import AnnotationFile, Placement, StoredModel, ground_truth, load_annotations
from acquisition.recording import Recording
from viewsphere.arrays import Array
from viewsphere.documents import validate
from viewsphere.errors import InputError
from viewsphere.files import digest, write_file
from viewsphere.geometry.cad import CadModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.mesh_files import encode_ply, read_mesh
from viewsphere.geometry.transforms import invert, rigid

UNDO_STEPS = 50


class Draft:
    """Annotations being changed. See `revising`."""

    def __init__(self, folder: Path, before: AnnotationFile) -> None:
        self.folder = folder
        self.models = dict(before.models)
        self.instances = list(before.instances)
        self.history = [*before.history, before.instances] if before.instances or before.history else []
        """The state before this change is the last."""
        self.new_meshes: dict[str, tuple[Mesh, bytes]] = {}

    def add(self, placement: Placement) -> Placement:
        taken = {instance.id for instance in self.instances}
        self.instances.append(placement.model_copy(update={"id": min(set(range(1, len(taken) + 2)) - taken)}))
        return self.instances[-1]

    def settled(self, flipped: bool) -> list[tuple[int, Array]]:
        return ground_truth(self.instances, flipped)

    def new_fits(self, before: AnnotationFile) -> bool:
        """Whether anything was fitted to the views, and so depends on their calibration."""
        fitted = any(p.error_mm is not None and p not in before.instances for p in self.instances)
        return fitted or any(model.reconst for model in self.models.values())

    def undo(self) -> None:
        if len(self.history) < 2:
            raise InputError("There is nothing to undo.")
        self.history.pop()
        self.instances = list(self.history[-1])

    def mesh(self, obj_id: int) -> Mesh:
        return self._read(str(self.models[obj_id].cad or self.models[obj_id].reconst))

    def use_cad(self, obj_id: int, model: CadModel) -> None:
        """Stored poses go on placing the CAD file's own frame, should a new version have another centre."""
        old, origin = self.models.get(obj_id), model.T_model_cad[:3, 3]
        if old and old.cad:
            self.reframe(obj_id, rigid(None, origin - old.cad_origin))
        elif old:
            if any(instance.obj_id == obj_id and instance.protected for instance in self.instances):
                raise InputError(
                    f"Object {obj_id} has edited or accepted poses of its reconstruction, which CAD would"
                    " replace. Release them first: `viewsphere edit accept RECORDING all --release`."
                )
            self.history = []
        self.models[obj_id] = StoredModel(
            cad=self._keep(obj_id, "cad", model.mesh),
            reconst=self.models[obj_id].reconst if old else None,
            source=model.source.name,
            cad_origin=origin.tolist(),
            symmetries=model.symmetries,
        )

    def use_reconstruction(self, obj_id: int, mesh: Mesh) -> None:
        fields = dict(self.models.get(obj_id, {})) | {"reconst": self._keep(obj_id, "reconst", mesh)}
        self.models[obj_id] = StoredModel.model_validate(fields)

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
        """Gives a model another frame, and leaves it where it is in the world, in the history too."""

        def moved(state: Sequence[Placement]) -> tuple[Placement, ...]:
            return tuple(
                p.transformed(np.eye(4), invert(T_new_old)) if p.obj_id == obj_id else p for p in state
            )

        self.instances, self.history = list(moved(self.instances)), [moved(state) for state in self.history]
        self._move_reconstruction(obj_id, T_new_old)

    def _move_reconstruction(self, obj_id: int, T: Array) -> None:
        name = self.models[obj_id].reconst if obj_id in self.models else None
        if name and not np.allclose(T, np.eye(4), atol=1e-6):
            self.use_reconstruction(obj_id, self._read(name).transformed(T))

    def _read(self, name: str) -> Mesh:
        return self.new_meshes[name][0] if name in self.new_meshes else read_mesh(self.folder / name)

    def _keep(self, obj_id: int, kind: str, mesh: Mesh) -> str:
        """Named by content, so that the earlier annotations stay whole until the new ones replace them."""
        content = encode_ply(mesh)
        name = f"obj_{obj_id:02d}-{kind}-{digest(content)[:12]}.ply"
        self.new_meshes[name] = mesh, content
        return name


@contextmanager
def revising(recording: Recording) -> Iterator[Draft]:
    """One change, made to the latest state under a lock, and stored whole as one step of undo."""
    folder = recording.path / "annotations"
    with FileLock(recording.path / ".annotations.lock"):
        current = load_annotations(recording)
        before = current.stored if current else AnnotationFile()
        draft = Draft(folder, before)
        yield draft
        instances = tuple(sorted(draft.instances, key=lambda instance: instance.id))
        history = draft.history[:-1] if draft.history[-1:] == [instances] else draft.history
        after = {"models": draft.models, "instances": instances, "history": history[-UNDO_STEPS:]}
        if before.markers or draft.new_fits(before):
            after["markers"] = anchors_of(recording)
        document = validate(AnnotationFile, after, folder).model_dump_json(indent=1, exclude_none=True)
        for name in _mesh_names(draft.models) & set(draft.new_meshes):
            write_file(folder / name, draft.new_meshes[name][1], durable=True)
        write_file(folder / "annotations.json", document, durable=True)
        # Earlier meshes, and whatever an interrupted change left behind.
        for file in [*folder.glob("obj_*-*-*.ply"), *folder.glob(".*.partial.*")]:
            if file.name not in _mesh_names(draft.models):
                file.unlink()


def _mesh_names(models: dict[int, StoredModel]) -> set[str]:
    return {name for model in models.values() for name in (model.cad, model.reconst) if name}
