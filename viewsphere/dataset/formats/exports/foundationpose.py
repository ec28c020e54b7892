"""The folders that FoundationPose (Wen et al. 2024) reads: one for each instance in each sequence.

Its reader takes one camera matrix for all images, whereas each crop of T-LESS has its own. Such crops are
laid onto one canvas, each at its place in the sensor's image.
"""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.formats.exports.images import (
    PNG,
    Reprojection,
    encode_depth_mm,
    image_corners,
    write_bytes,
    write_colour,
    write_depth_mm,
)
from viewsphere.dataset.formats.exports.scenes import (
    annotated_sequences,
    export_names,
    in_metres,
    occlusion_of,
)
from viewsphere.dataset.formats.exports.tracks import Track, instance_tracks
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.writing.staging import link_or_copy
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import LEAST_VISIBLE, Patch, encode_mask
from viewsphere.geometry.transforms import invert
from viewsphere.io.images import Size
from viewsphere.io.mesh_files import obj_files
from viewsphere.io.png import encode_png
from viewsphere.parallel import parallel_map

_REPLACED_WORD = "rgb"
"""The reader finds depth and masks by replacing this word, wherever it stands in a colour image's path."""
_MESH = Path("mesh/textured_simple.obj")
_MODEL_FREE_NAMES = {"masks": "mask", "depth": "depth_enhanced"}
"""The script that learns an object from reference views knows these two folders by other names."""


class FoundationPose:
    """Writes SEQUENCE/obj_000001_0/ for each instance. Images that instances share are hard links."""

    def write(self, dataset: Dataset, target: ConversionTarget) -> None:
        names, scratch = export_names(dataset, _REPLACED_WORD), target.folder / ".shared"
        if _REPLACED_WORD in str(target.final_path):
            target.notices.append(
                f"FoundationPose cannot read from a path with '{_REPLACED_WORD}' in it."
                f" Rename {target.final_path}, or give it a relative path."
            )
        for sequence in annotated_sequences(dataset, target):
            _SequenceExport(dataset, sequence, target.folder / names[sequence], scratch).write(target)
        shutil.rmtree(scratch, ignore_errors=True)


class _ExportedView(NamedTuple):
    """One view as it is exported."""

    images: list[Path]
    """The files that all its instances share."""
    masks: list[bytes]
    visible_fractions: list[float]


class _SequenceExport:
    """Writes the folders of one sequence's instances. Shared files are made in `scratch`, and linked."""

    def __init__(self, dataset: Dataset, sequence: Sequence, folder: Path, scratch: Path) -> None:
        self._dataset, self._sequence, self._folder, self._scratch = dataset, sequence, folder, scratch
        self._occlusion = occlusion_of(dataset, sequence)
        self._K, self._size = _common_camera(sequence)

    def write(self, target: ConversionTarget) -> None:
        sequence, started = self._sequence, set[Track]()
        tracks = instance_tracks(sequence, self._dataset.model)
        numbers = [n for n in sequence.numbers if n in sequence.truths and tracks[n]]
        if sequence.depth_files:
            target.leave_out(sequence, set(numbers) - sequence.depth_files.keys(), "no depth image")
            numbers = [number for number in numbers if number in sequence.depth_files]
        else:
            target.notices.append(f"{sequence.name} has no depth, which FoundationPose's estimator needs.")
        frames = parallel_map(self._frame, numbers, f"Writing {sequence.name}")
        for number, frame in zip(numbers, frames, strict=True):
            for index, (track, instance) in enumerate(
                zip(tracks[number], sequence[number].instances, strict=True)
            ):
                # The estimator starts from the first image's mask, so that must show the instance.
                if track not in started and frame.visible_fractions[index] >= LEAST_VISIBLE:
                    started.add(track)
                    self._start(track)
                if track in started:
                    self._add(track, number, frame.images, frame.masks[index], instance.T_camera_model)
            for path in frame.images:
                path.unlink()
        for obj_id, count in sorted({track for named in tracks.values() for track in named} - started):
            target.notices.append(f"{sequence.name}: no view shows instance {count} of object {obj_id}.")
        if not sequence.has_camera_poses and any(count for _, count in started):
            target.notices.append(
                f"{sequence.name} has no camera poses, so instances are told apart by their order."
            )

    def _frame(self, number: int) -> _ExportedView:
        sequence, view, name = self._sequence, self._sequence[number], f"{number:06d}.png"
        canvas, depth = Reprojection(view, self._K, self._size), view.depth() if view.depth else None
        colour_path, depth_path = self._scratch / "rgb" / name, self._scratch / "depth" / name
        if canvas.changes_nothing:
            images = [write_colour(sequence, view, colour_path, PNG)]
            images += [] if depth is None else [write_depth_mm(sequence, view, depth, depth_path)]
        else:
            images = [write_bytes(colour_path, encode_png(canvas.colour(view.rgb())))]
            images += (
                [] if depth is None else [write_bytes(depth_path, encode_depth_mm(canvas.values(depth)))]
            )
        if sequence.has_depth_gt:
            drawn = canvas.values(self._occlusion.ground_truth_depth(view)[0])
            images.append(write_bytes(self._scratch / "depth_gt" / name, encode_depth_mm(drawn)))
        masks = self._occlusion.masks(view, depth)
        whole = (each.visible.within((0, 0, *view.size)).view(np.uint8) for each in masks)
        encoded = [encode_mask(Patch(0, 0, canvas.values(mask)), self._size) for mask in whole]
        return _ExportedView(images, encoded, [each.visible_fraction for each in masks])

    def _folder_of(self, track: Track) -> Path:
        return self._folder / "obj_{:06d}_{}".format(*track)

    def _start(self, track: Track) -> None:
        """Writes what does not change from view to view."""
        folder, shared = self._folder_of(track), self._scratch / f"object {track[0]}"
        if not shared.exists():
            for path, content in obj_files(shared / _MESH.name, self._dataset.model(track[0]), "m").items():
                write_bytes(path, content)
        for path in shared.iterdir():
            link_or_copy(path, folder / _MESH.parent / path.name)
        write_bytes(folder / "cam_K.txt", _matrix_text(self._K))
        if not self._sequence.is_scene:
            write_bytes(folder / "K.txt", _matrix_text(self._K))
            write_bytes(folder / "select_frames.yml", b"{}\n")  # which must exist, and is not used

    def _add(self, track: Track, number: int, images: list[Path], mask: bytes, T_camera_model: Array) -> None:
        folder, T = self._folder_of(track), in_metres(T_camera_model)
        for path in images:
            link_or_copy(path, folder / path.parent.name / path.name)
        own = write_bytes(folder / "masks" / f"{number:06d}.png", mask)
        write_bytes(folder / "annotated_poses" / f"{number:06d}.txt", _matrix_text(T))
        write_bytes(folder / "cam_in_ob" / f"{number:06d}.txt", _matrix_text(invert(T)))
        for path in () if self._sequence.is_scene else (*images, own):
            if alias := _MODEL_FREE_NAMES.get(path.parent.name):
                link_or_copy(path, folder / alias / path.name)


def _common_camera(sequence: Sequence) -> tuple[Array, Size]:
    """Gives the first view's camera matrix, on the smallest canvas that holds every view."""
    K = sequence[sequence.numbers[0]].K
    corners = np.hstack([K @ np.linalg.inv(view.K) @ image_corners(view.size) for view in sequence])[
        :2
    ].round()
    width, height = (np.ptp(corners, axis=1) + 1).astype(int).tolist()
    return windowed(K, *corners.min(axis=1)), (width, height)


def _matrix_text(matrix: Array) -> bytes:
    return "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in matrix).encode()
