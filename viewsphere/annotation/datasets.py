"""Annotating sequences of anybody's T-LESS or BOP dataset. The dataset itself is only read."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from viewsphere.annotation.findings import UNCONFIRMED, Finding, Placed
from viewsphere.annotation.instances import fit_scene
from viewsphere.annotation.scene import Scene
from viewsphere.arrays import Array
from viewsphere.dataset.formats.layout import (
    MODEL_KINDS,
    MODELS_INFO,
    Layout,
    find_layout,
    has_camera_table,
    is_number,
)
from viewsphere.dataset.models import describe_model
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence, spans
from viewsphere.dataset.tables import Entry, truth_entry
from viewsphere.dataset.views import Instance, PosedView
from viewsphere.dataset.writing.copying import copy_model, copy_sequence, write_shared_files
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.transforms import invert, mean_transform
from viewsphere.io.cad import MOST_OTHER_MODELS, read_models, read_other_models
from viewsphere.io.files import staged_folder, write_file
from viewsphere.io.mesh_files import write_ply
from viewsphere.progress import track
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.registration.search.model import Model

_SAME_POSITION_MM = 8.0
"""An object whose published positions differ by more than this along an axis has been moved."""


@dataclass(eq=False)
class Arrangement:
    """Views in which the dataset says that nothing has moved, and what they show."""

    views: list[PosedView] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    starts: list[Placed] = field(default_factory=list)
    """The published poses from which the findings were refined, if they were."""

    def placed_in(self, number: int) -> list[Placed]:
        """A view's new ground truth: the confirmed poses, and published ones where no fit is confirmed."""
        placed = []
        for index, found in enumerate(self.findings):
            if not found.confirmed:
                placed += self.starts[index : index + 1]
            elif fit := found.fit_in(number):
                placed.append((found.obj_id, fit.T_world_model))
        return placed

    @property
    def name(self) -> str:
        return spans({view.number for view in self.views})

    @property
    def published(self) -> list[Placed]:
        """The dataset's own poses in the world's frame, averaged over the views."""
        each = [in_world(view) for view in self.views if view.instances]
        instances = zip(*each, strict=True)
        return [(same[0][0], mean_transform(np.array([T for _, T in same]))) for same in instances]


def is_in_dataset(path: Path) -> bool:
    """Whether this is a dataset, or the folder of one of its sequences."""
    root = path.absolute()
    return bool(has_camera_table(root) or find_layout(root))


def annotate_sequences(
    folders: Iterable[Path | str],
    out: Path | str,
    objects: Iterable[int] | None = None,
    *,
    models_dir: Path | str | None = None,
    unit: str | None = None,
) -> list[Arrangement]:
    """Writes the new dataset `out`: these sequences, with the poses of `objects` or else their own refined.

    Several folders are several sensors' views of one scene, in one world frame.
    """
    dataset, sequences = open_sequences(folders)
    out, wanted = Path(out), list(objects or ())
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Choose a new folder, or remove this one.")
    if out.resolve().is_relative_to(dataset.root.resolve()):
        raise InputError(f"{out} lies inside the dataset, which is left as it is. Choose a folder outside.")
    obj_ids = set(wanted) or {obj_id for sequence in sequences for obj_id in sequence.obj_ids}
    if not obj_ids:
        raise InputError(f"{sequences[0].folder} has no poses to refine. Say what to find: --objects 1,2,2.")
    if models_dir is None:
        models = {i: Model(dataset.model(i), dataset.stated_symmetries(i)) for i in obj_ids}
        rivals = _other_models(dataset, obj_ids) if wanted else {}
        T_cad_model = dict.fromkeys(obj_ids, np.eye(4))
    else:
        cad = read_models(Path(models_dir), obj_ids, unit)
        models = {i: Model(model.mesh, model.symmetries) for i, model in cad.items()}
        others = read_other_models(Path(models_dir), obj_ids, unit) if wanted else {}
        rivals = {i: Model(model.mesh, model.symmetries) for i, model in others.items()}
        T_cad_model = {i: invert(model.T_model_cad) for i, model in cad.items()}

    arrangements = arrangements_of(sequences)
    for arrangement in track(arrangements, "Arrangements" * (len(arrangements) > 1)):
        starts = [] if wanted else [(i, T @ T_cad_model[i]) for i, T in arrangement.published]
        arrangement.findings = _fit(arrangement, rivals | models, wanted, starts) if wanted or starts else []
        arrangement.starts = starts
    truths = _truths(arrangements, models)
    with staged_folder(out) as root:
        _write_models(dataset, root, models, own=models_dir is None)
        annotated = [sequence.with_truths(truths[sequence.id.sensor]) for sequence in sequences]
        _write_sequences(annotated, root, dataset.layout, out.resolve().name)
    return arrangements


def open_sequences(folders: Iterable[Path | str]) -> tuple[Dataset, list[Sequence]]:
    """Opens the dataset that holds these folders, which must be one scene's, and finds their sequences."""
    paths = [Path(folder).absolute() for folder in folders]
    if not paths or find_layout(paths[0]):
        example = open_dataset(paths[0]).sequences[0].folder if paths else "DATASET/test_primesense/20"
        raise InputError(f"Name the folder of one sequence of the dataset, such as {example}.")
    dataset = open_dataset((paths[0] if is_number(paths[0].name) else paths[0].resolve()).parent.parent)
    sequences = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        if not (own := [s for s in dataset.sequences if s.folder.resolve() == path and len(s)]):
            raise InputError(f"{path} is not a sequence with images in the dataset {dataset.root}.")
        sequences += own
    if len({(s.id.split, s.id.number) for s in sequences}) > 1:
        raise InputError(
            "Several folders must be several sensors' views of one scene. Take each scene alone."
        )
    return dataset, sequences


def in_world(view: PosedView) -> list[Placed]:
    """The object id and T_world_model of each of the view's instances."""
    return [(i.obj_id, invert(pose_of(view)) @ i.T_camera_model) for i in view.instances]


def arrangements_of(sequences: list[Sequence]) -> list[Arrangement]:
    """Groups the views in which the dataset's own poses say that nothing has moved.

    A view without a camera pose stands alone.
    """
    found: dict[object, Arrangement] = {}
    known: list[tuple[list[int], Array]] = []
    for view in (view for sequence in sequences for view in sequence):
        if view.T_camera_world is None:
            found[view] = Arrangement([replace(view, T_camera_world=np.eye(4))])
            continue
        placed = in_world(view)
        ids, positions = [i for i, _ in placed], np.reshape([T[:3, 3] for _, T in placed], (-1, 3))
        alike = (
            index
            for index, (same, at) in enumerate(known)
            if not ids or (same == ids and np.abs(at - positions).max() < _SAME_POSITION_MM)
        )
        if (index := next(alike, len(known))) == len(known):
            known.append((ids, positions))
        found.setdefault(index, Arrangement()).views.append(view)
    return list(found.values())


def _other_models(dataset: Dataset, obj_ids: set[int]) -> dict[int, Model]:
    """The dataset's models that nobody asked for. Faulty ones are left out."""
    models = {}
    for obj_id in [other for other in dataset.model_ids() if other not in obj_ids][:MOST_OTHER_MODELS]:
        with suppress(InputError):
            models[obj_id] = Model(dataset.model(obj_id), dataset.stated_symmetries(obj_id))
    return models


def _fit(
    arrangement: Arrangement, models: Mapping[int, Model], wanted: list[int], starts: list[Placed]
) -> list[Finding]:
    try:
        return fit_scene(Scene(arrangement.views), models, wanted, starts)
    except FitError as error:
        flags = (f"{UNCONFIRMED}: {error}",)
        return [Finding(obj_id, None, flags=flags) for obj_id in wanted or [i for i, _ in starts]]


def _truths(
    arrangements: list[Arrangement], models: Mapping[int, Model]
) -> dict[str, dict[int, list[Entry]]]:
    """Makes the new ground-truth tables, by sensor and view number."""
    truths: dict[str, dict[int, list[Entry]]] = {}
    for arrangement in arrangements:
        for view in arrangement.views:
            truths.setdefault(view.sensor, {})[view.number] = [
                truth_entry(Instance(i, pose_of(view) @ T), view.K, models[i].mesh)
                for i, T in arrangement.placed_in(view.number)
            ]
    return truths


def _write_models(dataset: Dataset, root: Path, models: Mapping[int, Model], own: bool) -> None:
    """Puts the models into the new dataset. The dataset's `own` are copied, in every kind that it has."""
    layout = dataset.layout
    for obj_id, model in models.items():
        for kind in MODEL_KINDS if own else ():
            if file := dataset.model_file(obj_id, kind):
                copy_model(dataset, obj_id, kind, file, root, layout)
        if not own:
            write_ply(layout.model_file(root, "cad", obj_id), model.mesh)
    infos = {i: describe_model(model.mesh, model.symmetries) for i, model in sorted(models.items())}
    write_file(layout.models_folder(root, "cad") / MODELS_INFO, json.dumps(infos))


def _write_sequences(sequences: list[Sequence], root: Path, layout: Layout, title: str) -> None:
    """Copies the sequences into the new dataset, and labels them with the models that are there already."""
    dataset = Dataset(root, layout)
    dataset.sequences = sorted(sequences, key=lambda sequence: sequence.id)
    copies = [copy_sequence(dataset, each, root, layout, with_provenance=False) for each in dataset.sequences]
    write_shared_files(dataset, SharedFiles(root), layout, copies, title)
