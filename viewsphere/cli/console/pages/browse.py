"""Looking through a T-LESS or BOP dataset."""

import threading
from typing import Any, Literal

import numpy as np
from starlette.responses import Response

from viewsphere.acquisition.ground_truth.authors import ConflictError
from viewsphere.arrays import Array
from viewsphere.cli.console import pictures
from viewsphere.cli.console.calls import acts, reads
from viewsphere.cli.console.folder import Folder, stamp
from viewsphere.dataset.checking.agreement import differences_by_instance
from viewsphere.dataset.overlays import draw_difference
from viewsphere.dataset.reader import Dataset, open_dataset
from viewsphere.dataset.sequence import Sequence, main_sensor
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.masks import instance_masks
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import view_angles


class BrowsePage:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._open: tuple[str, Dataset] | None = None
        self._stamps: dict[Sequence, str] = {}
        """Of the sequences that have been read. None of them has a link that leads out of the folder."""
        self._masking = threading.Lock()

    @acts
    def open(self, path: str) -> dict[str, Any]:
        """Reads the dataset afresh, since a build may have changed it."""
        self._open = None
        dataset = self._dataset(path)
        names = [sequence.name for sequence in dataset.sequences]
        return {"format": dataset.layout.title, "sequences": names, "first": self._first(dataset)}

    @reads
    def sequence(self, path: str, name: str) -> dict[str, Any]:
        dataset, sequence = self._sequence(path, name)
        lacking = [
            f"The model of object {i} is missing." for i in sequence.obj_ids if not dataset.model_file(i)
        ]
        return {
            "views": [{"number": n, "angles": _angles(sequence[n])} for n in sequence.numbers],
            "missing": sequence.missing + lacking,
            "stamp": self._stamps.get(sequence),
        }

    @reads
    def stamp(self, path: str, name: str) -> str:
        """The calls below take it as `at`, so that a page cannot mix the poses and images of two builds."""
        return _stamp_of(*self._sequence(path, name))

    @reads
    def view(self, path: str, name: str, view: int, at: str = "") -> dict[str, Any]:
        dataset, sequence, posed = self._view(path, name, view, at)
        fractions = dict(enumerate(sequence.visible_fractions.get(view, ())))
        instances = [
            {
                "obj_id": instance.obj_id,
                "T": instance.T_camera_model.tolist(),
                "has_model": dataset.model_file(instance.obj_id) is not None,
                "visible": fractions.get(index),
            }
            for index, instance in enumerate(posed.instances)
        ]
        return {
            "size": posed.size,
            "K": posed.K.tolist(),
            "has_depth": bool(posed.depth),
            "instances": instances,
        }

    @reads
    def agreement(self, path: str, name: str, view: int, at: str = "") -> dict[int, float | None]:
        """Each instance's median distance from the captured depth."""
        dataset, _, posed = self._view(path, name, view, at)
        found = differences_by_instance(posed, pictures.depth_of(posed), self._meshes(dataset, posed))
        return {index: differences.summary()["median_abs_mm"] for index, differences in found.items()}

    @reads
    def picture(
        self,
        path: str,
        name: str,
        view: int,
        layer: Literal["colour", "depth", "difference", "masks"],
        at: str = "",
    ) -> Response:
        dataset, sequence, posed = self._view(path, name, view, at)
        if layer == "colour":
            return pictures.jpeg(posed.rgb())
        if layer == "masks":
            return pictures.jpeg(_tinted(posed.rgb(), self._masks(dataset, sequence, posed)))
        depth = pictures.depth_of(posed)
        if layer == "depth":
            return pictures.jpeg(pictures.coloured_depth(depth))
        return pictures.jpeg(draw_difference(posed, posed.rgb(), depth, self._meshes(dataset, posed)))

    @reads
    def model(self, path: str, obj_id: int, at: str = "") -> Response:
        return pictures.packed(self._mesh(self._dataset(path), obj_id))

    def _dataset(self, path: str) -> Dataset:
        if (opened := self._open) is None or opened[0] != path:
            self._open = opened = path, open_dataset(self._folder.inside(path))
            self._stamps = {}
        return opened[1]

    def _first(self, dataset: Dataset) -> str:
        """A test scene with depth, if the first few sequences of the main sensor hold one."""
        sensor = main_sensor({s.id[:2]: s for s in reversed(dataset.sequences)}.values())
        likely = (dataset.select("test", sensor) or dataset.select(None, sensor))[:3]
        return min(likely, key=lambda s: (not s.path("depth").exists(), not s.path("rgb").exists())).name

    def _sequence(self, path: str, name: str) -> tuple[Dataset, Sequence]:
        """As it is on disk now."""
        dataset = self._dataset(path)
        if (sequence := next((each for each in dataset.sequences if each.name == name), None)) is None:
            raise ConflictError(f"{path} has no sequence {name}.")
        if sequence in self._stamps and self._stamps[sequence] != _stamp_of(dataset, sequence):
            self._open = None
            return self._sequence(path, name)
        self._seal(dataset, sequence)
        return dataset, sequence

    def _seal(self, dataset: Dataset, sequence: Sequence) -> None:
        if sequence not in self._stamps:
            self._folder.sealed(sequence.folder)
            self._stamps[sequence] = _stamp_of(dataset, sequence)

    def _view(self, path: str, name: str, number: int, at: str) -> tuple[Dataset, Sequence, PosedView]:
        dataset, sequence = self._sequence(path, name)
        if at and at != _stamp_of(dataset, sequence):
            raise ConflictError(f"{name} has changed on disk.")
        if number not in sequence:
            raise InputError(f"{name} has no image {number}.")
        return dataset, sequence, sequence[number]

    def _mesh(self, dataset: Dataset, obj_id: int) -> Mesh:
        self._folder.inside(dataset.model_file(obj_id) or ".")
        return dataset.model(obj_id)

    def _meshes(self, dataset: Dataset, view: PosedView) -> dict[int, Mesh]:
        shown = {instance.obj_id for instance in view.instances}
        return {obj_id: self._mesh(dataset, obj_id) for obj_id in shown if dataset.model_file(obj_id)}

    def _masks(self, dataset: Dataset, sequence: Sequence, view: PosedView) -> dict[int, Array]:
        """The visible part of each instance, by its place in the view."""
        for related in dataset.select(sequence.id.split, None, sequence.id.number):
            self._seal(dataset, related)  # one of them may lend its depth
        meshes = self._meshes(dataset, view)
        if sequence.path("mask_visib").is_dir() or len(meshes) == len({i.obj_id for i in view.instances}):
            with self._masking:  # the first call may fuse the scene, which once is enough
                return dict(enumerate(dataset.masks(sequence, view.number)))
        depth = view.depth() if view.depth else np.zeros(view.size[::-1], np.float32)
        return {
            index: instance_masks(meshes[i.obj_id], i.T_camera_model, view.K, depth).visible.within(
                (0, 0, *view.size)
            )
            for index, i in enumerate(view.instances)
            if i.obj_id in meshes
        }


def _stamp_of(dataset: Dataset, sequence: Sequence) -> str:
    """Changes with the sequence's tables and images, and when a sequence or a model is added or replaced."""
    files = (entry for folder in (dataset.root, sequence.folder) for entry in sorted(folder.glob("[!.]*")))
    return stamp(*files, *sorted(dataset.root.glob("models*/*")))


def _angles(view: PosedView) -> list[float] | None:
    """Of the camera, seen from the world's origin or else from a lone object."""
    lone = view.instances[0].T_camera_model if len(view.instances) == 1 else None
    T = lone if view.T_camera_world is None else view.T_camera_world
    return None if T is None else [round(angle, 1) for angle in view_angles(T)]


def _tinted(rgb: Array, masks: dict[int, Array]) -> Array:
    picture = rgb // 3
    for index, mask in masks.items():
        picture[mask] = 0.4 * rgb[mask] + 0.6 * np.array(pictures.PALETTE[index % len(pictures.PALETTE)])
    return picture
