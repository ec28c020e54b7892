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
    """Opens a T-LESS or BOP dataset, whoever wrote it. Tables, images and models are read when asked for.

    Args:
        path: The dataset's top folder, which holds the splits, such as `test_primesense/`.

    Returns:
        The dataset, with its layout and its sequences found.

    Raises:
        InputError: If the folder is missing or holds no sequence, or two sequences have one number.
    """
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
    """A T-LESS or BOP dataset on disk: its sequences of views, and its object models.

    Make one with `open_dataset`. Lengths are millimetres. It can be pickled, as for a data loader's workers.

    Attributes:
        root: The dataset's top folder.
        layout: The description of where its format keeps each file.
        sequences: One sequence for each split, sensor and scene or object. Iterating over a sequence gives
            its `PosedView`s, `sequence[number]` gives one, and `sequence.id` is its `SequenceId`.
    """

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
        """The name of the layout, which is "tless" or "bop"."""
        return self.layout.name

    def select(
        self, split: str | None = None, sensor: str | None = None, number: int | None = None
    ) -> list[Sequence]:
        """Finds the sequences that match every argument that is given.

        Args:
            split: "train", "val" or "test".
            sensor: A sensor's name, such as "primesense".
            number: The id of a scene, or of a training object.

        Returns:
            The sequences in the dataset's order. The list is empty if none matches.
        """
        wanted = (split, sensor, number)
        return [s for s in self.sequences if all(w in (None, v) for w, v in zip(wanted, s.id, strict=True))]

    def views(
        self, split: str | None = None, sensor: str | None = None, number: int | None = None
    ) -> Iterator[PosedView]:
        """Iterates over the views of the sequences that `select` finds for the same arguments.

        Raises:
            InputError: If a sequence's table is corrupt.
        """
        for sequence in self.select(split, sensor, number):
            yield from sequence

    def model_file(self, obj_id: int, kind: str | None = None) -> Path | None:
        """Finds the PLY file of an object's model.

        Args:
            obj_id: The object's id.
            kind: "cad", "reconst" or "eval". By default it is the first of these that the dataset has.

        Returns:
            The file's path, or None if there is no such model.
        """
        kinds = [kind] if kind else MODEL_KINDS
        paths = (self.layout.model_file(self.root, each, obj_id) for each in kinds)
        return next((path for path in paths if path.is_file()), None)

    def model(self, obj_id: int, kind: str | None = None) -> Mesh:
        """Reads an object's model, and keeps it for later calls.

        Args:
            obj_id: The object's id.
            kind: "cad", "reconst" or "eval". By default it is the first of these that the dataset has.

        Returns:
            The mesh in millimetres, in the frame to which the poses refer.

        Raises:
            InputError: If the model is missing or corrupt, or has no surface.
        """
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
        """Gives an object's diameter in millimetres and its symmetries.

        They come from models_info.json, or are computed from the model if that has no entry for it.

        Raises:
            InputError: If that file is corrupt, or the model is needed and cannot be read.
        """
        return self.stated_symmetries(obj_id) or ModelInfo.model_validate(describe_model(self.model(obj_id)))

    def stated_symmetries(self, obj_id: int) -> ModelInfo | None:
        """Gives the object's entry in models_info.json, or None if it has none."""
        for kind in ("eval", "cad", "reconst"):
            if entry := read_models_info(self.layout.models_folder(self.root, kind)).get(obj_id):
                return ModelInfo.model_validate(entry)
        return None

    def model_ids(self, kinds: Iterable[str] = MODEL_KINDS) -> list[int]:
        """Lists the ids of the objects that have a model of one of these kinds, in order."""
        folders = (self.layout.models_folder(self.root, kind) for kind in kinds)
        names = (file.stem.removeprefix("obj_") for folder in folders for file in folder.glob("obj_*.ply"))
        return sorted({int(name) for name in names if name.isdecimal()})

    def occlusion(self, sequence: Sequence) -> Occlusion:
        """Gives the renderer of a sequence's visibility masks, which `masks` uses where none are stored."""
        if sequence not in self._occlusions:
            self._occlusions[sequence] = Occlusion(
                sequence, self.model, depth_donor(sequence, self.sequences)
            )
        return self._occlusions[sequence]

    def masks(self, sequence: Sequence, number: int, *, visible: bool = True) -> Array:
        """Gives the masks of a view's instances. Stored masks are read, and otherwise they are rendered.

        Args:
            sequence: One of the dataset's sequences.
            number: The view's number in it.
            visible: Whether to give only the visible parts, as BOP's `mask_visib`, or the whole silhouettes.

        Returns:
            A boolean array of shape (instances, height, width), in the order of the view's `instances`.

        Raises:
            KeyError: If the sequence has no such view.
            InputError: If a mask or a model is missing or corrupt.
        """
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
        """What a partial copy lacks: a sentence for each sequence and kind of file, and for each model."""
        lines = [line for sequence in self.sequences for line in sequence.missing]
        used = {t["obj_id"] for s in self.sequences for truths in s.truths.values() for t in truths}
        return lines + [
            f"The model of object {i} is missing." for i in sorted(used) if not self.model_file(i)
        ]
