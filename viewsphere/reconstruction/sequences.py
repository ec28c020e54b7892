"""Reconstructing sequences of anybody's T-LESS or BOP dataset."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from viewsphere.annotation.datasets import arrangements_of, in_world, open_sequences
from viewsphere.annotation.fusion import fuse, smooth_normals, spread_views
from viewsphere.annotation.scene import fusable_views, largest_plane
from viewsphere.arrays import Array
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import Cloud
from viewsphere.geometry.transforms import apply
from viewsphere.reconstruction.halves import CLEARANCE_MM, heights

_SAME_PLACE_MM = 8.0


def fuse_sequences(folders: Iterable[Path | str], voxel: float = 1.0, keep_table: bool = False) -> Mesh:
    """A scene in its world frame. Training images that show one object each are fused in its frame."""
    dataset, sequences = open_sequences(folders)
    views = [view for sequence in sequences for view in sequence]
    if sequences[0].id.split == "train" and all(len(view.instances) == 1 for view in views):
        views = [replace(view, T_camera_world=view.instances[0].T_camera_model) for view in views]
    elif len(arrangements := arrangements_of(sequences)) > 1:
        raise InputError(
            f"{sequences[0].folder} is not one still scene with camera poses: {arrangements[0].name} and"
            f" {arrangements[1].name} cannot be put together."
        )
    else:
        views = arrangements[0].views
    views = fusable_views(views)
    if keep_table:
        return fuse(views, voxel=voxel)
    halves = {view.flipped for view in views}
    floors = {half: _floor(dataset, [view for view in views if view.flipped == half]) for half in halves}
    return fuse(views, voxel=voxel, floors=[floors[view.flipped] for view in views])


def _floor(dataset: Dataset, views: list[PosedView]) -> Array | None:
    """Just above the largest plane, whichever way it lies, if that is a ground and not a side of a model."""
    mesh = fuse(spread_views(views, 24), voxel=2.0, colours=False)
    plane, on_plane = largest_plane(Cloud(mesh.vertices, smooth_normals(mesh)))
    modelled = [(i, T) for i, T in in_world(views[0]) if dataset.model_file(i)]
    lowest = [heights(plane, apply(T, dataset.model(i).hull_vertices)).min() for i, T in modelled]
    is_ground = on_plane.mean() > 0.15 and min(lowest, default=0) > -_SAME_PLACE_MM
    return plane - [0, 0, 0, 2 * CLEARANCE_MM] if is_ground else None
