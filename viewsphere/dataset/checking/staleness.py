"""Finding the parts of a dataset that were made from something which has changed since."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from viewsphere.dataset.formats.layout import INFO_TABLE, MODELS_INFO
from viewsphere.dataset.models import read_models_info
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import projected_box
from viewsphere.dataset.writing.descriptions import entry_fingerprint
from viewsphere.dataset.writing.ledger import is_as_written
from viewsphere.dataset.writing.model_frames import LeadingModel, kept_model
from viewsphere.dataset.writing.sources import (
    dataset_sources,
    mask_sources,
    model_sources,
    sequence_sources,
    shape_fingerprint,
)
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import rigid
from viewsphere.provenance import changed

_BOXED_VIEWS, _BOX_ROUNDING_PX = 12, 2
"""So many views' bounding boxes are compared. A box's size is the difference of two rounded edges."""


def stale_faults(dataset: Dataset, *, masks: bool = True) -> list[str]:
    """A line for each sequence, set of masks and entry of models_info.json that is out of date.

    Tables and models that cannot be read are passed over, since `check` names those itself.
    """
    faults: list[str] = []
    for sequence in dataset.sequences:
        try:
            drawn_from = sequence_sources(sequence.folder).masks
        except InputError as error:
            faults.append(str(error))
            continue
        with suppress(InputError):
            faults += [
                f"{sequence.name}: its poses are for another model of object {obj_id} than"
                f" {dataset.model_file(obj_id)}. Annotate its recording with that model, and build it again."
                for obj_id in stale_objects(sequence, _leading(dataset, sequence.obj_ids))
            ]
            drawn = ["masks"] * sequence.path(INFO_TABLE).exists() + [
                "depth_gt images"
            ] * sequence.has_depth_gt
            if masks and drawn and drawn_from and changed(drawn_from, mask_sources(sequence.truths)):
                faults.append(
                    f"{sequence.name}: its {' and '.join(drawn)} were drawn for other poses than"
                    f" {dataset.layout.truth_table} now holds."
                    f" `viewsphere convert --format {dataset.format}` draws them again."
                )
    with suppress(InputError):
        faults += _stale_descriptions(dataset)
    return faults


def stale_objects(sequence: Sequence, meshes: Mapping[int, Mesh]) -> list[int]:
    """Lists those of these objects whose poses in the sequence were made for another mesh."""
    if recorded := sequence_sources(sequence.folder).models:
        root, other = sequence.folder.parents[1], map(int, changed(recorded, model_sources(meshes)))
        return [i for i in other if not _is_only_remeshed(root, recorded[str(i)], meshes[i])]
    # The first release named no models, but each `obj_bb` is the box of the model that it had.
    if not is_as_written(sequence.folder, sequence.layout.truth_table):
        return []
    stale, numbers = set(), [number for number in sequence.truths if number in sequence.cameras]
    for number in numbers[:: len(numbers) // _BOXED_VIEWS + 1]:
        K = np.reshape(sequence.cameras[number]["cam_K"], (3, 3))
        for truth in sequence.truths[number]:
            if truth["obj_id"] in meshes and truth.get("obj_bb"):
                box = projected_box(meshes[truth["obj_id"]], rigid(truth["cam_R_m2c"], truth["cam_t_m2c"]), K)
                if np.abs(np.subtract(box, truth["obj_bb"])).max() > _BOX_ROUNDING_PX:
                    stale.add(truth["obj_id"])
    return sorted(stale)


def _is_only_remeshed(root: Path, earlier_shape: str, mesh: Mesh) -> bool:
    """Saving a model again with other triangles leaves its poses right."""
    earlier = kept_model(root, earlier_shape)
    T = earlier.motion_to(LeadingModel(mesh, True)) if earlier and earlier.is_cad else None
    return T is not None and np.array_equal(T, np.eye(4))


def _leading(dataset: Dataset, obj_ids: list[int]) -> dict[int, Mesh]:
    modelled = (i for i in obj_ids if dataset.model_file(i, "cad") or dataset.model_file(i, "reconst"))
    return {obj_id: dataset.model(obj_id) for obj_id in modelled}


def _stale_descriptions(dataset: Dataset) -> Iterator[str]:
    folder = dataset.layout.models_folder(dataset.root, "cad")
    infos, known = read_models_info(folder), dataset_sources(dataset.root).descriptions
    for obj_id, mesh in _leading(dataset, sorted(infos.keys() & known)).items():
        sources = known[obj_id].made_from
        is_ours = entry_fingerprint(infos[obj_id]) in known[obj_id].written
        is_other = is_ours and changed(sources, {"model": shape_fingerprint(mesh)})
        if is_other and not _is_only_remeshed(dataset.root, sources["model"], mesh):
            yield (
                f"{folder / MODELS_INFO}: the entry of object {obj_id} describes an earlier model. Build a"
                " recording of that object again."
            )
