"""Adding one sequence to a dataset, or replacing it."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import Self

from viewsphere.dataset.bop.index import put_index
from viewsphere.dataset.bop.labels import write_labels
from viewsphere.dataset.layout import BOP, DEPTH_UNIT_MM, find_layout, layout_named, split_name
from viewsphere.dataset.manifest import SharedFiles
from viewsphere.dataset.models import Models, leading_models, put_model_descriptions, put_models
from viewsphere.dataset.occlusion import Occlusion, depth_donor
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.staging import Stage, checksums, dataset_lock
from viewsphere.dataset.tables import Entry, Table, camera_entry, truth_entry, write_table
from viewsphere.dataset.views import DatasetFormat, PosedView, SequenceId
from viewsphere.errors import InputError
from viewsphere.files import staged_file
from viewsphere.geometry.symmetry import Symmetries
from viewsphere.images import encode_image, quantise_depth
from viewsphere.png import encode_png
from viewsphere.provenance import cache_key


class SequenceWriter:
    """A context manager. The sequence appears whole on a clean exit, and until then the earlier one stays.

    Several processes may write different sequences of one dataset. After a kill or Ctrl-C, the next
    writer of this sequence takes up the images that were finished. `symmetries` replace those that
    would be found for the models.
    """

    def __init__(
        self,
        root: Path | str,
        format: DatasetFormat,
        sequence: SequenceId,
        models: Models | None = None,
        symmetries: Mapping[int, Symmetries] | None = None,
    ) -> None:
        self._root, self._layout = Path(root), layout_named(format)
        self._sequence, self._models = sequence, models or {}
        self._meshes, self._symmetries = leading_models(self._models), symmetries or {}
        if not re.fullmatch(r"(train|val|test)(_[\w.+ -]*\w)?", split_name(sequence)) or sequence.number < 0:
            raise InputError(f"{split_name(sequence)}/{sequence.number} cannot be a sequence of a dataset.")
        self.folder = self._layout.sequence_folder(self._root, sequence)
        self.reused: set[int] = set()
        """The views whose images were kept from an earlier run."""
        self._stage = Stage(self._root, self.folder)
        self._cameras: Table[Entry] = Table()
        self._truths: Table[list[Entry]] = Table()

    def __enter__(self) -> Self:
        self._with_models()
        try:
            self._stage.open()
        except BaseException:
            self._stage.close(keep_for_resuming=False)
            raise
        return self

    def add(self, view: PosedView) -> None:
        """Safe to call from several threads. If a loader raises, the view is left out and the rest stands."""
        name = self._layout.image_name
        colour = f"rgb/{name(view.number, '.png' if view.depth else '.jpg')}"
        key = f"{colour} {view.fingerprint}"
        if view.fingerprint and self._stage.reuse(key):
            self.reused.add(view.number)
        else:
            encoded = {colour: encode_png(view.rgb()) if view.depth else encode_image(view.rgb(), ".jpg")}
            if view.depth:
                units = quantise_depth(view.depth(), DEPTH_UNIT_MM)
                encoded[f"depth/{name(view.number, '.png')}"] = encode_png(units)
            self._stage.write(key, encoded)
        self._truths[view.number] = [
            truth_entry(i, view.K, self._meshes.get(i.obj_id)) for i in view.instances
        ]
        self._cameras[view.number] = camera_entry(view)

    def attach(self, name: str, text: str) -> None:
        """Puts a further file beside the sequence's tables."""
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
        self._stage.forget_unrecorded()
        staged = Sequence(self._sequence, self._stage.folder, self._layout)
        tables: dict[Path, Table] = {staged.path(self._layout.camera_table): self._cameras}
        if any(self._truths.values()):
            tables[staged.path(self._layout.truth_table)] = self._truths
        for path, table in tables.items():
            write_table(path, table)
        self._stage.record("tables", checksums(self._stage.folder, tables))
        staged.cameras, staged.truths = self._cameras, self._truths
        if self._layout is BOP and staged.obj_ids and self._meshes.keys() >= set(staged.obj_ids):
            self._label(staged)
        self._stage.seal()
        with dataset_lock(self._root), ExitStack() as renames:
            files, changed = self._with_models()
            put_model_descriptions(files, self._layout, self._meshes, changed, self._symmetries)
            if self._layout is BOP:
                put_index(files, [*self._others(), staged], [staged], self._root.resolve().name, extend=True)
            # All is on disk before anything is renamed, so a full disk changes nothing.
            for path, content in files.changes.items():  # renamed last to first: the manifest leads
                renames.enter_context(staged_file(path)).write_bytes(content)
            self._stage.publish()

    def _label(self, staged: Sequence) -> None:
        donor = depth_donor(staged, self._others())
        inputs = [self._stage.fingerprint, *(self._meshes[i].vertices for i in staged.obj_ids)]
        if donor:
            inputs += [dict(donor.cameras), [path.stat().st_size for path in donor.depth_files.values()]]
        if not self._stage.reuse(key := f"labels {cache_key(*inputs)}"):
            occlusion = Occlusion(staged, self._meshes.__getitem__, donor)
            self._stage.record(key, write_labels(staged, occlusion.masks))

    def _others(self) -> list[Sequence]:
        return [other for other in Dataset(self._root, self._layout).sequences if other.id != self._sequence]

    def _with_models(self) -> tuple[SharedFiles, set[int]]:
        """Also refuses a dataset that this sequence does not fit into."""
        if self._root.exists() and not self._root.is_dir():
            raise InputError(f"{self._root} is a file. A dataset needs a folder.")
        if (present := find_layout(self._root)) and present != self._layout:
            raise InputError(
                f"{self._root} is a {present.title} dataset. Use --format {present.format}, or a new folder."
            )
        files = SharedFiles(self._root)
        return files, put_models(files, self._layout, self._models)
