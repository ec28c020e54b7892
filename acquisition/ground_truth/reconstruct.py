"""A recording's fused, coloured mesh. For an object, both halves in one model, which the dataset gets too."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.draft import Draft, revising
from viewsphere.acquisition.ground_truth.placements import Placement
from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.fused_scenes import views_by_half
from viewsphere.acquisition.recording.store import Recording
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert, rigid, turn
from viewsphere.reconstruction.flip import align_halves
from viewsphere.reconstruction.halves import Half, PlacedHalf, halves_of
from viewsphere.reconstruction.results import Reconstruction
from viewsphere.reconstruction.scenes import reconstruct_scene
from viewsphere.reconstruction.selection import Click, checked_box
from viewsphere.reconstruction.solid import fuse_halves
from viewsphere.reconstruction.support import heights
from viewsphere.symmetry.detection import stored

_FINEST_VOXEL_MM, _COARSEST_VOXEL_MM = 0.2, 10
"""Finer voxels would hold only the depth's noise, and coarser ones lose a part's shape."""


def reconstruct_recording(
    recording: Recording | Path | str,
    models_dir: Path | str | None = None,
    *,
    voxel: float | None = None,
    keep_table: bool = False,
    unit: str | None = None,
    box: Sequence[float] | Array | None = None,
    clicks: Sequence[Click | tuple[int, float, float]] = (),
) -> Reconstruction:
    """Makes a coloured mesh from a recording's depth, or without depth from its colour images.

    An object's halves are fused into one model, which is stored in the recording for `build_dataset`. The
    object is the thing that the views circle, unless `box` or `clicks` picks it. Those pick one object out of
    a scene, too.

    Args:
        recording: The recording, or its folder.
        models_dir: A folder with the object's CAD model, to align the mesh to. By default the model that
            `annotate` stored is used. Without either, the mesh becomes the recording's model.
        voxel: The voxels' side in millimetres, from 0.2 to 10. By default it is chosen from the views.
        keep_table: Whether the table stays in the mesh.
        unit: The unit of the CAD model's coordinates, such as "mm" or "m".
        box: Two opposite corners round the object, in the world frame and in millimetres.
        clicks: The (view, x, y) of a pixel on the object, at most one for each half.

    Returns:
        The mesh in millimetres, with its flags and, if there is a CAD model, its mean distance from that.

    Raises:
        InputError: If the options are invalid or contradict each other.
        FitError: If the object is not found, if views without depth do not go round it, or if a half has no
            confirmed pose.
    """
    recording = recording if isinstance(recording, Recording) else Recording.open(recording)
    if voxel is not None and not _FINEST_VOXEL_MM <= voxel <= _COARSEST_VOXEL_MM:
        limits = f"{_FINEST_VOXEL_MM} and {_COARSEST_VOXEL_MM} mm"
        raise InputError(f"A voxel of {voxel:g} mm is outside the limits of {limits}.")
    corners = None if box is None else checked_box(box)
    picks = [click if isinstance(click, Click) else Click(*click) for click in clicks]
    if recording.manifest.kind != "object" or keep_table:
        if models_dir is not None:
            raise InputError("--models is for an object without its table. For a scene, use `annotate`.")
        views = next(iter(_still_views(recording).values()))
        return reconstruct_scene(views, voxel, keep_table, corners, picks)

    if models_dir is not None:
        annotate_recording(recording, models_dir, unit=unit)
    by_half = _still_views(recording)
    with revising(recording) as draft:
        obj_id = draft.instances[0].obj_id if draft.instances else recording.manifest.number
        if obj_id not in draft.models or not draft.models[obj_id].cad:
            result = _as_model(draft, obj_id, halves_of(by_half, corners, picks), voxel)
        elif corners is None and not picks:
            result = _on_cad(draft, obj_id, by_half, voxel)
        else:
            raise InputError("The CAD model's pose already picks the object. Leave out --box and --click.")
        draft.use_reconstruction(obj_id, result.mesh)
    return result


def _still_views(recording: Recording) -> dict[bool, list[PosedView]]:
    """The views by `flipped`, without those in which an instance is known to have stood elsewhere."""
    placements = annotations.placements if (annotations := load_annotations(recording)) else ()

    def is_still(view: PosedView) -> bool:
        return all(p.in_view(view.number) is p for p in placements if p.flipped == view.flipped)

    return {flipped: list(filter(is_still, views)) for flipped, views in views_by_half(recording).items()}


def _only(poses: Sequence[Array], obj_id: int, flipped: bool) -> Array:
    if len(poses) != 1:
        raise FitError(
            f"The {'flipped' if flipped else 'upright'} half needs one confirmed pose of object {obj_id},"
            f" and has {len(poses)}. See `viewsphere edit list`; run `annotate`, or place and accept it."
        )
    return poses[0]


def _open_flags(draft: Draft) -> tuple[str, ...]:
    return tuple(dict.fromkeys(flag for p in draft.instances if p.doubtful for flag in p.flags))


def _on_cad(
    draft: Draft, obj_id: int, by_half: Mapping[bool, Sequence[PosedView]], voxel: float | None
) -> Reconstruction:
    """Fuses the halves in the CAD model's frame, at its annotated poses."""
    cad, placed = draft.mesh(obj_id), []
    for flipped, views in by_half.items():
        T = _only([T for same, T in draft.settled(flipped) if same == obj_id], obj_id, flipped)
        half = Half.around(views, cad, T)
        lowest = float(heights(half.table, apply(T, cad.hull_vertices)).min())
        placed.append(PlacedHalf(half, T, lowest if lowest > half.clearance else 0.0))
    solid = fuse_halves(placed, voxel)
    distance = float(distances_to(cad, solid.mesh.vertices[solid.seen]).mean())
    flags = _open_flags(draft) + solid.flags
    return Reconstruction(solid.mesh, obj_id, len(placed), distance, flags, solid.seen_fraction)


def _as_model(draft: Draft, obj_id: int, halves: Mapping[bool, Half], voxel: float | None) -> Reconstruction:
    """Fuses the halves into a model whose z is the upright half's. The user's own alignment is kept."""
    afresh = not any(placement.protected for placement in draft.instances)
    if afresh:
        draft.instances = []
        draft.add(Placement(obj_id=obj_id, flipped=min(halves), T_world_model=stored(np.eye(4))))
        if len(halves) == 2:
            flip = align_halves(halves[False], halves[True])
            pose = stored(invert(flip.T_upright_flipped))
            draft.add(Placement(obj_id=obj_id, flipped=True, T_world_model=pose, flags=flip.flags))
    placed = []
    for flipped, half in halves.items():
        own = (p.pose for p in draft.instances if (p.obj_id, p.flipped) == (obj_id, flipped))
        placed.append(PlacedHalf(half, _only([T for T in own if T is not None], obj_id, flipped)))
    solid = fuse_halves(placed, voxel)
    if afresh:
        draft.instances = [p.model_copy(update={"flags": p.flags + solid.flags}) for p in draft.instances]
    centring = _into_tightest_box(solid.mesh)
    draft.reframe(obj_id, centring)
    flags = tuple(dict.fromkeys(_open_flags(draft) + solid.flags))
    return Reconstruction(
        solid.mesh.transformed(centring), obj_id, len(halves), None, flags, solid.seen_fraction
    )


def _into_tightest_box(mesh: Mesh) -> Array:
    """The least turn about z after which the bounding box gives the object's own size, and then centring."""
    degrees = cv2.minAreaRect(mesh.hull_vertices[:, :2].astype(np.float32))[2]
    turned = turn((0, 0, 1), 45 - (degrees + 45) % 90)
    return rigid(None, -mesh.transformed(turned).bounds.mean(0)) @ turned
