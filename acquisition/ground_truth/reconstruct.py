"""A recording's fused, coloured mesh. For an object, both halves in one model, which the dataset gets too."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.ground_truth.draft import Draft, revising
from viewsphere.acquisition.ground_truth.placements import Placement
from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.fused_scenes import has_depth, views_by_half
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
    """An object is aligned to the CAD model in `models_dir`, else to the one that `annotate` stored.

    Without either, the reconstruction becomes the recording's model. The object is the thing that the views
    circle, unless `box` gives two opposite corners round it in the world, or `clicks` gives (view, x, y) of a
    pixel on it, at most one for each half. Either of them picks one object out of a scene, too.
    """
    recording = recording if isinstance(recording, Recording) else Recording.open(recording)
    if voxel is not None and not 0.2 <= voxel <= 10:
        raise InputError(f"A voxel of {voxel:g} mm is outside the limits of 0.2 and 10 mm.")
    if not has_depth(recording):
        raise InputError(
            f"{recording.path} has no depth images, and shapes are found in depth. Import a depth sensor's"
            " views too."
        )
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
    """By `flipped`, without the views in which an instance is known to have stood elsewhere."""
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


def _doubts(draft: Draft) -> tuple[str, ...]:
    return tuple(dict.fromkeys(flag for p in draft.instances if p.doubtful for flag in p.flags))


def _on_cad(
    draft: Draft, obj_id: int, by_half: Mapping[bool, Sequence[PosedView]], voxel: float | None
) -> Reconstruction:
    cad, placed = draft.mesh(obj_id), []
    for flipped, views in by_half.items():
        T = _only([T for same, T in draft.settled(flipped) if same == obj_id], obj_id, flipped)
        half = Half.around(views, cad, T)
        lowest = float(heights(half.table, apply(T, cad.hull_vertices)).min())
        placed.append(PlacedHalf(half, T, lowest if lowest > half.clearance else 0.0))
    solid = fuse_halves(placed, voxel)
    distance = float(distances_to(cad, solid.mesh.vertices[solid.seen]).mean())
    flags = _doubts(draft) + solid.flags
    return Reconstruction(solid.mesh, obj_id, len(placed), distance, flags, solid.seen_fraction)


def _as_model(draft: Draft, obj_id: int, halves: Mapping[bool, Half], voxel: float | None) -> Reconstruction:
    """The model's z is the upright half's. The user's own alignment of the halves is kept."""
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
    flags = tuple(dict.fromkeys(_doubts(draft) + solid.flags))
    return Reconstruction(
        solid.mesh.transformed(centring), obj_id, len(halves), None, flags, solid.seen_fraction
    )


def _into_tightest_box(mesh: Mesh) -> Array:
    """The least turn about z after which the bounding box gives the object's own size, and then centring."""
    degrees = cv2.minAreaRect(mesh.hull_vertices[:, :2].astype(np.float32))[2]
    turned = turn((0, 0, 1), 45 - (degrees + 45) % 90)
    return rigid(None, -mesh.transformed(turned).bounds.mean(0)) @ turned
