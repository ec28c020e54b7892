"""Opening a T-LESS or BOP dataset."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.formats import LayoutName
from viewsphere.dataset.formats.layout import (
    MASK_FOLDERS,
    MODEL_KINDS,
    Layout,
    find_layout,
    mask_name,
    sequence_folders,
)
from viewsphere.dataset.models import ModelInfo, describe_model, read_models_info
from viewsphere.dataset.occlusion import Occlusion, depth_donor
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.dataset.writing.staging import restore_retired
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.images import read_values
from viewsphere.io.mesh_files import read_mesh


def open_dataset(path: Path | str) -> "Dataset":
    """Finds the format and the sequences. Tables, images and models are read when asked for."""
    root = Path(path)
    if not root.is_dir():
        raise InputError(f"{root}: no such folder.")
    restore_retired(root)
    if (layout := find_layout(root)) is None:
        raise InputError(
            f"{root}: not a dataset. Expected test_SENSOR/01/info.yml (T-LESS)"
            " or test/000001/scene_camera.json (BOP), or the like for train."
        )
    return Dataset(root, layout)


class Dataset:
    def __init__(self, root: Path, layout: Layout) -> None:
        self.root, self.layout = root, layout
        self.sequences: list[Sequence] = []
        for id, folder in sequence_folders(root).items():
            for suffix in layout.sensor_suffixes(folder) or [""]:
                sensor = (id.sensor + suffix).lstrip("_")
                self.sequences.append(Sequence(id._replace(sensor=sensor), folder, layout, suffix))
        self._models: dict[Path, Mesh] = {}
        self._occlusions: dict[Sequence, Occlusion] = {}

    def __repr__(self) -> str:
        return f"Dataset({str(self.root)!r}, {self.format}, {len(self.sequences)} sequences)"

    @property
    def format(self) -> LayoutName:
        return self.layout.name

    def select(
        self, split: str | None = None, sensor: str | None = None, number: int | None = None
    ) -> list[Sequence]:
        """The sequences that match all that is given. `number` is a scene's or a training object's."""
        wanted = (split, sensor, number)
        return [s for s in self.sequences if all(w in (None, v) for w, v in zip(wanted, s.id, strict=True))]

    def views(
        self, split: str | None = None, sensor: str | None = None, number: int | None = None
    ) -> Iterator[PosedView]:
        for sequence in self.select(split, sensor, number):
            yield from sequence

    def model_file(self, obj_id: int, kind: str | None = None) -> Path | None:
        """`kind` is "cad", "reconst" or "eval"; by default the first of these that is there."""
        kinds = [kind] if kind else MODEL_KINDS
        paths = (self.layout.model_file(self.root, each, obj_id) for each in kinds)
        return next((path for path in paths if path.is_file()), None)

    def model(self, obj_id: int, kind: str | None = None) -> Mesh:
        if (path := self.model_file(obj_id, kind)) is None:
            expected = self.layout.model_file(self.root, kind or "cad", obj_id)
            raise InputError(f"{expected}: the model of object {obj_id} is missing.")
        if path not in self._models:
            mesh = read_mesh(path)
            if not mesh.face_areas.any():
                raise InputError(f"{path}: the model has no surface; all its triangles are lines or points.")
            self._models[path] = mesh
        return self._models[path]

    def has_models(self, sequence: Sequence) -> bool:
        """Whether the sequence shows objects, and each has a model."""
        return bool(sequence.obj_ids) and all(map(self.model_file, sequence.obj_ids))

    def model_info(self, obj_id: int) -> ModelInfo:
        """Diameter and symmetries, from models_info.json or else computed."""
        return self.stated_symmetries(obj_id) or ModelInfo.model_validate(describe_model(self.model(obj_id)))

    def stated_symmetries(self, obj_id: int) -> ModelInfo | None:
        """The object's entry in models_info.json, if it has one."""
        for kind in ("eval", "cad", "reconst"):
            if entry := read_models_info(self.layout.models_folder(self.root, kind)).get(obj_id):
                return ModelInfo.model_validate(entry)
        return None

    def model_ids(self, kinds: Iterable[str] = MODEL_KINDS) -> list[int]:
        """The objects that have a model of any kind."""
        folders = (self.layout.models_folder(self.root, kind) for kind in kinds)
        names = (file.stem.removeprefix("obj_") for folder in folders for file in folder.glob("obj_*.ply"))
        return sorted({int(name) for name in names if name.isdecimal()})

    def occlusion(self, sequence: Sequence) -> Occlusion:
        if sequence not in self._occlusions:
            self._occlusions[sequence] = Occlusion(
                sequence, self.model, depth_donor(sequence, self.sequences)
            )
        return self._occlusions[sequence]

    def masks(self, sequence: Sequence, number: int, *, visible: bool = True) -> Array:
        """bool (instances, height, width): the visible parts, or the whole silhouettes. Read, else drawn."""
        view, folder = sequence[number], sequence.path(MASK_FOLDERS[visible])
        if folder.is_dir():
            masks = [
                read_values(folder / mask_name(number, i), view.size) for i in range(len(view.instances))
            ]
        else:
            drawn = self.occlusion(sequence).masks(view)
            masks = [
                (each.visible if visible else each.in_image).within((0, 0, *view.size)) for each in drawn
            ]
        return np.array(masks, bool).reshape(-1, *view.size[::-1])

    @property
    def missing(self) -> list[str]:
        """What a partial copy lacks, a line for each sequence and kind of file, then the models."""
        lines = [line for sequence in self.sequences for line in sequence.missing]
        used = {t["obj_id"] for s in self.sequences for truths in s.truths.values() for t in truths}
        return lines + [
            f"The model of object {i} is missing." for i in sorted(used) if not self.model_file(i)
        ]
