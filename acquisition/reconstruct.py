"""A recording's fused, coloured mesh. For an object, both halves in one model, which the dataset gets too."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from acquisition.annotate import annotate_recording
from acquisition.annotations import Placement
from acquisition.fused_scenes import fused_scenes
from acquisition.recording import Recording
from acquisition.revising import Draft, revising
from viewsphere.annotation.fusion import coloured
from viewsphere.arrays import Array
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.symmetry import stored
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.reconstruction.flip import align_halves
from viewsphere.reconstruction.halves import (
    CLEARANCE_MM,
    Half,
    PlacedHalf,
    fuse_halves,
    heights,
    table_plane,
    without_table,
)

_LARGEST_OBJECT_MM = 250.0


@dataclass(frozen=True, eq=False)
class Reconstruction:
    mesh: Mesh
    """A scene in the world frame, an object in its model's."""
    obj_id: int | None = None
    halves: int = 1
    distance_to_cad_mm: float | None = None
    """The mean over the mesh's vertices."""
    flags: tuple[str, ...] = ()


def reconstruct_recording(
    recording: Recording | Path | str,
    models_dir: Path | str | None = None,
    *,
    voxel: float = 1.0,
    keep_table: bool = False,
    unit: str | None = None,
) -> Reconstruction:
    """An object is aligned to the CAD model in `models_dir`, else to the one that `annotate` stored.

    Without either, the reconstruction becomes the recording's model.
    """
    recording = recording if isinstance(recording, Recording) else Recording.open(recording)
    if not 0.2 <= voxel <= 10:
        raise InputError(f"A voxel of {voxel:g} mm is outside the limits of 0.2 and 10 mm.")
    if recording.manifest.kind != "object" or keep_table:
        if models_dir is not None:
            raise InputError("--models is for an object without its table. For a scene, use `annotate`.")
        scene = next(iter(fused_scenes(recording, _LARGEST_OBJECT_MM, voxel, colours=False).values()))
        mesh = scene.mesh if keep_table else without_table(scene.mesh, table_plane(scene.vertices))
        return Reconstruction(coloured(mesh, scene.views))

    if models_dir is not None:
        annotate_recording(recording, models_dir, unit=unit)
    scenes = fused_scenes(recording, _LARGEST_OBJECT_MM, colours=False)
    halves = {flipped: Half(scene) for flipped, scene in scenes.items()}
    with revising(recording) as draft:
        obj_id = draft.instances[0].obj_id if draft.instances else recording.manifest.number
        if obj_id in draft.models and draft.models[obj_id].cad:
            mesh, distance = _on_cad(draft, obj_id, halves, voxel)
        else:
            mesh, distance = _as_model(draft, obj_id, halves, voxel), None
        draft.use_reconstruction(obj_id, mesh)
        flags = tuple(flag for placement in draft.instances if placement.doubtful for flag in placement.flags)
    return Reconstruction(mesh, obj_id, len(halves), distance, flags)


def _stored_pose(draft: Draft, obj_id: int, flipped: bool) -> Array:
    poses = [T for same, T in draft.settled(flipped) if same == obj_id]
    if len(poses) != 1:
        raise FitError(
            f"The {'flipped' if flipped else 'upright'} half needs one confirmed pose of object {obj_id},"
            f" and has {len(poses)}. See `viewsphere edit list`; run `annotate`, or place and accept it."
        )
    return poses[0]


def _on_cad(draft: Draft, obj_id: int, halves: dict[bool, Half], voxel: float) -> tuple[Mesh, float]:
    cad, placed = draft.mesh(obj_id), []
    for flipped, half in halves.items():
        T = _stored_pose(draft, obj_id, flipped)
        lowest = float(heights(half.table, apply(T, cad.hull_vertices)).min())
        placed.append(PlacedHalf(half, T, lowest if lowest > CLEARANCE_MM else 0.0))
    mesh = fuse_halves(placed, voxel)
    return mesh, float(distances_to(cad, mesh.vertices).mean())


def _as_model(draft: Draft, obj_id: int, halves: dict[bool, Half], voxel: float) -> Mesh:
    """The model gets the axes of the upright half's world. The user's own alignment is kept."""
    if not any(placement.protected for placement in draft.instances):
        draft.instances, draft.history = [], []
        if len(halves) == 2:
            flip = align_halves(halves[False], halves[True])
            pose = stored(invert(flip.T_upright_flipped))
            draft.add(Placement(obj_id=obj_id, T_world_model=stored(np.eye(4))))
            draft.add(Placement(obj_id=obj_id, flipped=True, T_world_model=pose, flags=flip.flags))
        else:
            draft.add(Placement(obj_id=obj_id, flipped=min(halves), T_world_model=stored(np.eye(4))))
    placed = [PlacedHalf(half, _stored_pose(draft, obj_id, flipped)) for flipped, half in halves.items()]
    mesh = fuse_halves(placed, voxel)
    centring = rigid(None, -mesh.bounds.mean(0))
    draft.reframe(obj_id, centring)
    return mesh.transformed(centring)
