"""Keeping models_info.json and BOP's models_eval in step with the models, and the user's edits intact."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from viewsphere.dataset.formats.bop.remesh import evenly_sampled
from viewsphere.dataset.formats.layout import MODELS_INFO, Layout
from viewsphere.dataset.models import ModelInfo, describe_model, model_files, read_models_info
from viewsphere.dataset.tables import Entry, json_lines
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.dataset.writing.sources import DescriptionSources, shape_fingerprint
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import digest
from viewsphere.io.mesh_files import encode_ply
from viewsphere.parallel import parallel_map
from viewsphere.provenance import changed, program
from viewsphere.symmetry.detection import Symmetries

_SAME_SIZE_MM, _SAME_TRANSFORM = 0.1, 0.01
"""BOP rounds its entries to a few decimals."""


def entry_fingerprint(entry: Entry) -> str:
    return digest(json.dumps(entry, sort_keys=True))


def put_model_descriptions(
    files: SharedFiles,
    layout: Layout,
    meshes: Mapping[int, Mesh],
    new_models: Collection[int] = (),
    symmetries: Mapping[int, Symmetries] | None = None,
    by: str | None = None,
) -> None:
    """Describes `meshes`, of which `new_models` have just changed.

    `by` names the scene or object that brings them with its `symmetries`. Without it, only what is missing is
    added. Raises InputError where an entry or an evaluation model of the user's would have to change.
    """
    folder, eval_folder = (layout.models_folder(files.root, kind) for kind in ("cad", "eval"))
    before, eval_before = read_models_info(folder), read_models_info(eval_folder)
    infos, eval_infos = dict(before), dict(eval_before)
    for obj_id, mesh in meshes.items():
        if obj_id not in infos and obj_id in eval_infos and obj_id not in files.descriptions:
            infos[obj_id] = eval_infos[obj_id]
        old, stated = infos.get(obj_id), (symmetries or {}).get(obj_id)
        if by or old is None:
            entry = _Description(files, folder / MODELS_INFO, obj_id, before)
            infos[obj_id] = entry.updated(old, mesh, obj_id in new_models, stated, by)
        own = files.descriptions.get(obj_id, DescriptionSources()).written
        if (
            obj_id not in eval_infos
            or eval_infos[obj_id] == old
            or entry_fingerprint(eval_infos[obj_id]) in own
        ):
            eval_infos[obj_id] = infos[obj_id]
        elif old not in (None, infos[obj_id]) or obj_id in new_models:
            raise _kept(eval_folder / MODELS_INFO, obj_id)
    _put_derived_models(files, layout, meshes, new_models)
    if infos != before:
        files.merge(folder / MODELS_INFO, "".join(json_lines(infos)))
    if (layout.derives_models or eval_before) and eval_infos != eval_before:
        path, text = eval_folder / MODELS_INFO, "".join(json_lines(eval_infos))
        (files.derive if files.is_ours(path) and layout.derives_models else files.merge)(path, text)


def _put_derived_models(
    files: SharedFiles, layout: Layout, meshes: Mapping[int, Mesh], new_models: Collection[int]
) -> None:
    """In BOP, a reconstruction stands in for a missing CAD model, and each has an evaluation model."""
    to_sample: dict[Path, Mesh] = {}
    for obj_id, mesh in meshes.items():
        stand_in, eval_file = (layout.model_file(files.root, kind, obj_id) for kind in ("cad", "eval"))
        if layout.derives_models and (obj_id in new_models or not files.exists(stand_in)):
            for path, content in model_files(stand_in, mesh).items() if files.is_ours(stand_in) else ():
                files.derive(path, content)
        if obj_id in new_models if eval_file.exists() else layout.derives_models:
            to_sample[eval_file] = mesh
    sampled = parallel_map(lambda mesh: encode_ply(evenly_sampled(mesh)), to_sample.values())
    for path, content in zip(to_sample, sampled, strict=True):
        (files.derive if files.is_ours(path) else files.replace)(path, content)


def _kept(path: Path, obj_id: int) -> InputError:
    return InputError(
        f"{path}: the entry of object {obj_id} is not as `build` wrote it, and its model or its stated"
        " symmetries have changed. Remove the entry, and state symmetries in symmetries.yml."
    )


class _Description:
    """Updates one object's entry in models_info.json, and the record of what it was made from."""

    def __init__(self, files: SharedFiles, path: Path, obj_id: int, table: Mapping[int, Entry]) -> None:
        self._files, self._path, self._obj_id, self._table = files, path, obj_id, table
        self._known = files.descriptions.get(obj_id)

    def updated(
        self, old: Entry | None, mesh: Mesh, is_new: bool, stated: Symmetries | None, by: str | None
    ) -> Entry:
        """Returns the entry that should replace `old`.

        Stated symmetries hold until a recording that stated them is built without them, or the model changes.
        """
        known = self._known or DescriptionSources()
        if stated and not is_new and known.superseded.get(str(by)) == digest(stated.model_dump_json()):
            stated = None
        holds = not is_new and old is not None and by not in known.stated_by
        stated_by = set(known.stated_by) if holds else set()
        sources = {"model": shape_fingerprint(mesh), "symmetries": f"found by {program()}"}
        if stated is not None:
            sources["symmetries"] = digest(stated.model_dump_json())
            same = sources["symmetries"] == known.made_from.get("symmetries")
            stated_by = {*(known.stated_by if same else ()), str(by)}
        elif stated_by:
            sources["symmetries"] = known.made_from.get("symmetries", "")

        entry, written = old, known.written
        if old is None or self._is_ours(old):
            is_current = old and written[:1] == (entry_fingerprint(old),)
            if is_new or not is_current or changed(known.made_from, sources):
                entry = describe_model(mesh, stated)
            # Without a record, a symmetry that is lacking may have been taken out by hand.
            if old and entry and not (self._known or is_new or stated) and _count(entry) > _count(old):
                entry, written = old, ()
            elif entry != old or not written:
                written = tuple(entry_fingerprint(each) for each in (entry, old) if each)
        elif is_new or (stated is not None and sources["symmetries"] != known.made_from.get("symmetries")):
            symmetries = stated or ModelInfo.model_validate(old).symmetries()
            if not _agree(old, describe_model(mesh, symmetries)):
                raise _kept(self._path, self._obj_id)
        left_behind = set(known.stated_by) - stated_by - {by} if not is_new else set()
        superseded = dict.fromkeys(sorted(left_behind), known.made_from.get("symmetries", ""))
        self._files.descriptions[self._obj_id] = DescriptionSources(
            superseded={k: v for k, v in (known.superseded | superseded).items() if k not in stated_by},
            made_from=sources,
            stated_by=tuple(sorted(stated_by)),
            written=written,
        )
        assert entry is not None
        return entry

    def _is_ours(self, entry: Entry) -> bool:
        if self._known:
            return entry_fingerprint(entry) in self._known.written
        # The first release kept no record, but a text typed by hand is not in its exact form.
        symmetries = ModelInfo.model_validate(entry).symmetries().model_dump(mode="json")
        return (
            self._files.all_built_here
            and self._obj_id in self._table
            and self._path.read_text() == "".join(json_lines(self._table))
            and all(json.dumps(entry.get(key, [])) == json.dumps(value) for key, value in symmetries.items())
        )


def _count(entry: Entry) -> int:
    return len(ModelInfo.model_validate(entry).transforms())


def _agree(theirs: Entry, ours: Entry) -> bool:
    sizes = [key for key, value in ours.items() if isinstance(value, float) and key in theirs]
    a, b = (ModelInfo.model_validate(entry).transforms(4) for entry in (theirs, ours))
    same_size = all(
        isinstance(theirs[key], int | float) and abs(theirs[key] - ours[key]) < _SAME_SIZE_MM for key in sizes
    )
    return same_size and a.shape == b.shape and np.allclose(a, b, atol=_SAME_TRANSFORM)
