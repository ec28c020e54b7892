"""Reconstructing sequences of anybody's T-LESS or BOP dataset."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from viewsphere.annotation.datasets import arrangements_of, open_sequences
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.reconstruction.halves import PlacedHalf, halves_of
from viewsphere.reconstruction.results import Reconstruction
from viewsphere.reconstruction.scenes import reconstruct_scene
from viewsphere.reconstruction.selection import Click, checked_box
from viewsphere.reconstruction.solid import fuse_halves


def reconstruct_sequences(
    folders: Iterable[Path | str],
    voxel: float | None = None,
    keep_table: bool = False,
    box: Sequence[float] | Array | None = None,
    clicks: Sequence[Click] = (),
) -> Reconstruction:
    """Reconstructs the sequences in these folders, with the options of `reconstruct_scene`.

    A scene comes in its world frame. Training images that show one object each give it in its own frame.
    """
    _, sequences = open_sequences(folders)
    corners = None if box is None else checked_box(box)
    views = [view for sequence in sequences for view in sequence]
    if not sequences[0].is_scene and all(len(view.instances) == 1 for view in views):
        views = [replace(view, T_camera_world=view.instances[0].T_camera_model) for view in views]
        if not keep_table:
            return _trained_object(views, voxel, corners, clicks)
    elif len(arrangements := arrangements_of(sequences)) > 1:
        raise InputError(
            f"{sequences[0].folder} is not one still scene with camera poses: {arrangements[0].name} and"
            f" {arrangements[1].name} cannot be put together."
        )
    else:
        views = arrangements[0].views
    return reconstruct_scene(views, voxel, keep_table, corners, clicks)


def _trained_object(
    views: Sequence[PosedView], voxel: float | None, box: Array | None, clicks: Sequence[Click]
) -> Reconstruction:
    """Fuses training views, in which the object's own pose stands for the camera's."""
    if not any(view.depth for view in views):
        raise InputError(
            "These training images have no depth, and do not say where the ground is. Reconstruct the object"
            " from its recording, or from a depth sensor's images."
        )
    # The model's own z = 0 runs through the object, where a flange could pass for the markers' plane.
    lift = float(np.linalg.norm(views[0].instances[0].T_camera_model[:3, 3]))
    T_world_model, by_half = rigid(None, (0, 0, -lift)), dict[bool, list[PosedView]]()
    for view in views:
        T_camera_world = view.instances[0].T_camera_model @ invert(T_world_model)
        by_half.setdefault(view.flipped, []).append(replace(view, T_camera_world=T_camera_world))
    halves = halves_of(by_half, None if box is None else apply(T_world_model, box), clicks)
    solid = fuse_halves([PlacedHalf(half, T_world_model) for half in halves.values()], voxel)
    return Reconstruction(solid.mesh, None, len(halves), None, solid.flags, solid.seen_fraction)
