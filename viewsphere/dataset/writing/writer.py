"""Adding one sequence to a dataset, or replacing it."""

import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from viewsphere.dataset.formats import LayoutName
from viewsphere.dataset.formats.layout import CHECKSUMS, DEPTH_UNIT_MM, find_layout, layout_named, split_name
from viewsphere.dataset.models import Models, leading_models
from viewsphere.dataset.occlusion import depth_sibling
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.tables import Entry, Table, camera_entry, truth_entry, write_table
from viewsphere.dataset.views import PosedView, SequenceId
from viewsphere.dataset.writing.derived import drawn_from, write_derived
from viewsphere.dataset.writing.descriptions import put_model_descriptions
from viewsphere.dataset.writing.excerpts import planned_excerpts, remove_if_empty, write_excerpt
from viewsphere.dataset.writing.ledger import check_unedited, checksums
from viewsphere.dataset.writing.manifest import SharedFiles
from viewsphere.dataset.writing.model_frames import SharedModels, keep_model, put_models, transfer_poses
from viewsphere.dataset.writing.model_updates import SequenceUpdate, drop_unused_copies, plan_updates
from viewsphere.dataset.writing.overview import put_overview
from viewsphere.dataset.writing.sources import SOURCES, SequenceSources, mask_sources, model_sources
from viewsphere.dataset.writing.staging import Stage, dataset_lock
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import staged_file
from viewsphere.io.images import encode_image, quantise_depth
from viewsphere.io.png import encode_png
from viewsphere.provenance import cache_key
from viewsphere.symmetry.detection import Symmetries


class SequenceWriter:
    """Adds one sequence to a T-LESS or BOP dataset, or replaces one that it wrote earlier.

    Use it as a context manager, and `add` each view inside the block. The sequence appears whole on a clean
    exit, and until then the earlier one stays. Several processes may write different sequences of one
    dataset. After a kill or Ctrl-C, the next writer of this sequence takes up the finished images.

    Poses are written for the dataset's model of each object, which may be in another frame than the one in
    `models`. If `models` change the dataset's, the poses of its other sequences are transferred to them.

    Args:
        root: The dataset's folder, which may be new.
        format: "tless" or "bop". It must be that of an existing dataset.
        sequence: The split, the sensor and the number to write.
        models: The meshes in millimetres to which the views' poses refer, as `{"cad": {obj_id: mesh}}`.
            Reconstructions go under "reconst".
        symmetries: Symmetries by object id, in place of those that would be detected.
        about_to_write: Sequences that the caller will write next, whose poses need no transfer.
        depth_gt: Whether to add `depth_gt/`, the depth with the models drawn over it. By default it is added
            if no sensor has depth, or the depth misses a part.

    Attributes:
        folder: The folder that the sequence will have.
        reused: The numbers of the views whose images were kept from an earlier run.
        reframed: The ids of the objects whose poses were moved into the frame of the dataset's model.
        mended: The names of the other sequences whose poses were transferred to this one's models.

    Raises:
        InputError: On entering or leaving the block, if another process is writing the sequence, a model does
            not fit the dataset's, a file of the user's would be lost, or no view was added. The constructor
            raises it for a format or a sequence name that is not valid.
    """

    def __init__(
        self,
        root: Path | str,
        format: LayoutName,
        sequence: SequenceId,
        models: Models | None = None,
        symmetries: Mapping[int, Symmetries] | None = None,
        *,
        about_to_write: Collection[SequenceId] = (),
        depth_gt: bool | None = None,
    ) -> None:
        self._about_to_write, self._depth_gt = about_to_write, depth_gt
        self._root, self._layout = Path(root), layout_named(format)
        self._sequence, self._models = sequence, models or {}
        self._meshes, self._symmetries = leading_models(self._models), symmetries or {}
        if not re.fullmatch(r"(train|val|test)(_[\w.+ -]*\w)?", split_name(sequence)) or sequence.number < 0:
            raise InputError(f"{split_name(sequence)}/{sequence.number} cannot be a sequence of a dataset.")
        self.folder = self._layout.sequence_folder(self._root, sequence)
        self.reused: set[int] = set()
        self.reframed: set[int] = set()
        self.mended: list[str] = []
        self._stage = Stage(self._root, self.folder)
        self._cameras: Table[Entry] = Table()
        self._truths: Table[list[Entry]] = Table()

    def check(self) -> None:
        """Raises now the InputError that would refuse the sequence later, as far as that can be known.

        It writes nothing, and may be called before the block is entered.
        """
        check_unedited(self.folder)
        files, shared, _ = self._plan()
        if any(obj_id in files.descriptions for obj_id in shared.replaced):
            self._describe(files, shared)

    def __enter__(self) -> Self:
        self._plan()
        try:
            self._stage.open()
        except BaseException:
            self._stage.close(keep_for_resuming=False)
            raise
        return self

    def add(self, view: PosedView) -> None:
        """Encodes one view's images, and enters its camera and its instances in the tables.

        It is safe to call from several threads. If `view.rgb` or `view.depth` raises an error, that is passed
        on and the view is left out, but the writer stays usable.

        Args:
            view: The view. Its depth is stored in 0.1 mm, and colour is PNG, or JPEG without depth.
        """
        name = self._layout.image_name
        colour = f"rgb/{name(view.number, '.png' if view.depth else '.jpg')}"
        key = f"{colour} {view.fingerprint}"
        if view.fingerprint and self._stage.reuse(key):
            self.reused.add(view.number)
        else:
            images = {colour: encode_png(view.rgb()) if view.depth else encode_image(view.rgb(), ".jpg")}
            if view.depth:
                units = quantise_depth(view.depth(), DEPTH_UNIT_MM)
                images[f"depth/{name(view.number, '.png')}"] = encode_png(units)
            self._stage.write(key, images)
        self._truths[view.number] = [
            truth_entry(i, view.K, self._meshes.get(i.obj_id)) for i in view.instances
        ]
        self._cameras[view.number] = camera_entry(view)

    def attach(self, name: str, text: str) -> None:
        """Puts a further text file beside the sequence's tables.

        Args:
            name: The file's name.
            text: Its content, which is stored as UTF-8.
        """
        self._stage.write(name, {name: text.encode()})

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error is None:
                self._finish()
        except BaseException as late:
            error = late
            raise
        finally:
            self._stage.close(keep_for_resuming=not isinstance(error, Exception | None))

    def _finish(self) -> None:
        if not self._cameras:
            raise InputError(f"{self.folder}: there is no view to write.")
        shared = self._plan()[1]
        while True:
            staged, drawn_for = self._stage_tables(shared), model_sources(shared.meshes)
            with dataset_lock(self._root):
                files, shared, updates = self._plan()
                if model_sources(shared.meshes) == drawn_for:  # else another writer has brought a model
                    return self._publish(staged, files, shared, updates)

    def _stage_tables(self, shared: SharedModels) -> Sequence:
        """Completes the staged sequence, with poses and labels for the dataset's models."""
        self._stage.forget("tables", "labels", SOURCES, CHECKSUMS)
        self._stage.forget_unrecorded()
        staged, meshes = Sequence(self._sequence, self._stage.folder, self._layout), shared.meshes
        truths: Table[list[Entry]] = Table() if shared.motions else self._truths
        for number, entries in self._truths.items() if shared.motions else ():
            K = np.reshape(self._cameras[number]["cam_K"], (3, 3))
            truths[number] = transfer_poses(entries, K, shared.motions, meshes)
        tables: dict[Path, Table] = {staged.path(self._layout.camera_table): self._cameras}
        if any(truths.values()):
            tables[staged.path(self._layout.truth_table)] = truths
        for path, table in tables.items():
            write_table(path, table)
        self._stage.record("tables", checksums(self._stage.folder, tables))
        staged.cameras, staged.truths = self._cameras, truths
        shown = {i: meshes[i] for i in staged.obj_ids if i in meshes}
        self._label(staged, shown)
        sources = SequenceSources(models=model_sources(shown), masks=drawn_from(staged))
        self.attach(SOURCES, sources.model_dump_json())
        self._stage.seal()
        return staged

    def _publish(
        self, staged: Sequence, files: SharedFiles, shared: SharedModels, updates: list[SequenceUpdate]
    ) -> None:
        """All is on disk before anything is renamed, so a full disk changes nothing."""
        dataset, stages = Dataset(self._root, self._layout), [self._stage]
        with ExitStack() as cleanup, ExitStack() as renames:

            def opened(target: Path) -> Stage:
                stages.append(stage := Stage(self._root, target))
                cleanup.callback(stage.close, keep_for_resuming=False)
                stage.open()
                return stage

            self._describe(files, shared)
            fresh = [staged]
            fresh += [each.stage(opened(each.sequence.folder), dataset, shared.meshes) for each in updates]
            sequences = list({each.id: each for each in (*self._others(), *fresh)}.values())
            excerpts = list(planned_excerpts(self._root, fresh, sequences))
            for folder, sequence, numbers in excerpts:
                stage = opened(folder)
                stage.record("excerpt", write_excerpt(sequence, numbers, stage.folder))
                stage.seal()
            put_overview(files, self._layout, sequences, fresh, self._root.resolve().name, extend=True)
            for model in shared.leading.values():
                keep_model(files, model)
            files.put_sources()
            for path, content in files.changes.items():  # renamed last to first: the records lead
                renames.enter_context(staged_file(path)).write_bytes(content)
            for stage in stages:
                stage.publish()
        with suppress(OSError):  # the sequence is published, whatever becomes of this
            drop_unused_copies(Dataset(self._root, self._layout))
            for folder in (folder for folder, _, numbers in excerpts if not numbers):
                remove_if_empty(folder)
        self.reframed, self.mended = set(shared.motions), [each.sequence.name for each in updates]

    def _describe(self, files: SharedFiles, shared: SharedModels) -> None:
        symmetries = {
            obj_id: stated.transformed(shared.motions[obj_id]) if obj_id in shared.motions else stated
            for obj_id, stated in self._symmetries.items()
        }
        by = f"{self._sequence.split}/{self._sequence.number}"
        put_model_descriptions(files, self._layout, shared.meshes, shared.replaced, symmetries, by)

    def _label(self, staged: Sequence, meshes: Mapping[int, Mesh]) -> None:
        others = self._others()
        inputs: list[object] = [self._stage.fingerprint, model_sources(meshes), self._depth_gt]
        if meshes and (sibling := depth_sibling(staged, others)):
            sizes = [path.stat().st_size for path in sibling.depth_files.values()]
            inputs += [dict(sibling.cameras), mask_sources(sibling.truths), sizes]
        if not self._stage.reuse(key := f"labels {cache_key(*inputs)}"):
            self._stage.record(key, write_derived(staged, meshes, others, depth_gt=self._depth_gt))

    def _others(self) -> list[Sequence]:
        return [other for other in Dataset(self._root, self._layout).sequences if other.id != self._sequence]

    def _plan(self) -> tuple[SharedFiles, SharedModels, list[SequenceUpdate]]:
        """What the sequence means for the rest of the dataset. Refuses one that it does not fit into."""
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"{self._root} is a file. A dataset needs a folder.")
        if (present := find_layout(self._root)) and present.name != self._layout.name:
            raise InputError(
                f"{self._root} is a {present.title} dataset. Use --format {present.name}, or a new folder."
            )
        files = SharedFiles(self._root)
        shared = put_models(files, self._layout, self._models)
        others = [other for other in self._others() if other.id not in self._about_to_write]
        return files, shared, plan_updates(self._root, others, shared)
