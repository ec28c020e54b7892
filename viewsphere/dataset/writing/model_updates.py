"""Transferring the poses of a dataset's other sequences to a model that has changed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.checking.staleness import stale_objects
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, Table, write_table
from viewsphere.dataset.writing.derived import DERIVED_FILES, drawn_from, write_derived
from viewsphere.dataset.writing.ledger import LEDGER, check_unedited, checksums
from viewsphere.dataset.writing.model_frames import LeadingModel, SharedModels, kept_model, transfer_poses
from viewsphere.dataset.writing.sources import (
    SOURCES,
    SequenceSources,
    model_sources,
    sequence_sources,
    shape_fingerprint,
)
from viewsphere.dataset.writing.staging import WORK_FOLDER, Stage
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh


@dataclass(frozen=True, eq=False)
class SequenceUpdate:
    """A sequence whose poses refer to earlier models, and how to transfer them."""

    sequence: Sequence
    motions: dict[int, Array]
    """The 4×4 transform T_new_old of each model that has changed, by object id."""

    def stage(self, stage: Stage, dataset: Dataset, meshes: Mapping[int, Mesh]) -> Sequence:
        """Puts the sequence into an open stage, with its poses and labels for the new `meshes`."""
        old, layout = self.sequence, dataset.layout
        known = (i for i in old.obj_ids if i in meshes or dataset.model_file(i))
        shown = {obj_id: meshes.get(obj_id) or dataset.model(obj_id) for obj_id in known}
        stage.take_over_all_but(layout.truth_table, SOURCES, *DERIVED_FILES)
        truths: Table[list[Entry]] = Table()
        for number, entries in old.truths.items():
            K = np.reshape(old.cameras[number]["cam_K"], (3, 3))
            truths[number] = transfer_poses(entries, K, self.motions, meshes)
        staged = Sequence(old.id, stage.folder, layout)
        write_table(table := staged.path(layout.truth_table), truths)
        stage.record("carried poses", checksums(stage.folder, [table]))
        redrawn = write_derived(staged, shown, dataset.sequences, depth_gt=old.has_depth_gt)
        stage.record("redrawn labels", redrawn)
        masks = drawn_from(staged)
        models = sequence_sources(old.folder).models | model_sources({i: meshes[i] for i in self.motions})
        stage.write(
            SOURCES, {SOURCES: SequenceSources(models=models, masks=masks).model_dump_json().encode()}
        )
        stage.seal()
        return staged


def plan_updates(root: Path, others: Iterable[Sequence], shared: SharedModels) -> list[SequenceUpdate]:
    """Finds the sequences that must change to fit `shared`. Raises InputError for those that cannot."""
    updates, lost, objects = [], [], set[int]()
    for sequence in others:
        earlier = _earlier_models(root, sequence, shared)
        found = {i: model and model.motion_to(shared.leading[i]) for i, model in earlier.items()}
        motions = {obj_id: T for obj_id, T in found.items() if isinstance(T, np.ndarray)}
        if found and (len(motions) < len(found) or not (sequence.folder / LEDGER).exists()):
            lost.append(sequence.name)
            objects |= found.keys()
        elif found:
            check_unedited(sequence.folder)
            updates.append(SequenceUpdate(sequence, motions))
    if lost:
        raise InputError(
            f"{root}: the poses in {', '.join(lost)} are for an earlier model of object"
            f" {', '.join(map(str, sorted(objects)))}, and cannot be carried over to the new one. Annotate"
            " their recordings with the new model and build them in one command, or remove the sequences."
        )
    return updates


def _earlier_models(root: Path, sequence: Sequence, shared: SharedModels) -> dict[int, LeadingModel | None]:
    """For each object that is stale in the sequence, the model that its poses refer to, if that is known."""
    recorded = sequence_sources(sequence.folder).models
    if not recorded:
        # The tables of a large dataset take long to read, so only a new model is a reason to.
        shown = shared.replaced.keys() & set(sequence.obj_ids if shared.replaced else ())
        gone = {i: shared.leading[i].mesh for i in shown if shared.replaced[i] is None}
        present = {i: model for i in shown if (model := shared.replaced[i])}
        unknown = stale_objects(sequence, gone | {i: model.mesh for i, model in present.items()})
        return {**present, **dict.fromkeys(unknown)}

    def model_of(obj_id: int) -> LeadingModel | None:
        wanted, replaced = recorded[str(obj_id)], shared.replaced.get(obj_id)
        if replaced and shape_fingerprint(replaced.mesh) == wanted:
            return replaced
        return kept_model(root, wanted)

    return {obj_id: model_of(obj_id) for obj_id in stale_objects(sequence, shared.meshes)}


def drop_unused_copies(dataset: Dataset) -> None:
    """Removes kept models that no sequence refers to, so that none lingers in a published dataset."""
    used = {shape for each in dataset.sequences for shape in sequence_sources(each.folder).models.values()}
    for copy in (dataset.root / WORK_FOLDER).glob("model-*.npz"):
        if copy.stem.rpartition("-")[2] not in used:
            copy.unlink()
