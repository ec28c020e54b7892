"""One watertight, textured body from the depth and the silhouettes of an object's halves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.annotation.findings import UNCONFIRMED
from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply
from viewsphere.reconstruction.closing import closed_field, with_underside
from viewsphere.reconstruction.evidence import gather_evidence
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.reconstruction.grid import largest_body, smoothed
from viewsphere.reconstruction.halves import PlacedHalf
from viewsphere.reconstruction.joining import joined_field
from viewsphere.reconstruction.restoring import restored_field
from viewsphere.reconstruction.texturing import textured

_LEAST_SEEN = 0.8
"""Depth must show this share of a model. With less, one of the five sides of a cube is missing."""
_DOWNWARD_COSINE = -0.7
"""A surface within 45° of facing down is underside, which no view of an unturned object can show."""
_LEAST_JOINED = 0.9
"""A model is flagged if its body holds less than this share of the reconstructed volume."""
_SEEN_TRUNCATION = 0.9
"""Depth measured a surface near a voxel if its distance is below this share of the truncation."""
_SEEN_NEIGHBOURS = 0.25
"""A vertex is seen if such voxels make up this share of those that it is interpolated from."""


@dataclass(frozen=True, eq=False)
class FusedSolid:
    """A watertight model, with how much of it was measured."""

    mesh: Mesh
    seen: Array
    """Which vertices depth shows. The others come from the silhouettes, or close a gap."""
    seen_fraction: float
    """The share of the vertices that depth shows, or without depth that the pictures confirm. The underside
    of an object that was not turned is left aside."""
    flags: tuple[str, ...]
    """The reasons why a person should look the model over."""


def fuse_halves(halves: Sequence[PlacedHalf], voxel: float | None = None) -> FusedSolid:
    """Reconstructs an object in the model's frame, from one half or both. `voxel` is in millimetres.

    Each half's views say nothing of what is under the level that it stood on.
    """
    evidence = gather_evidence(halves, voxel)
    grid, field = evidence.grid, restored_field(closed_field(evidence), evidence)
    mesh, joined = largest_body(grid.surface(joined_field(with_underside(field, evidence), evidence)))
    mesh = smoothed(mesh)
    measured = evidence.known & (evidence.tsdf.distance < _SEEN_TRUNCATION * evidence.truncation)
    seen = grid.sample(measured.astype(np.float32), mesh.vertices) > _SEEN_NEIGHBOURS
    seen &= grid.sample(evidence.foreign.astype(np.float32), mesh.vertices) == 0
    underside = grid.sample(evidence.level, mesh.vertices) < evidence.clearance + grid.voxel
    if evidence.floor is not None:
        underside |= mesh.vertex_normals @ evidence.floor[:3] < _DOWNWARD_COSINE
    fraction = float(seen.mean() if evidence.floor is None or underside.all() else seen[~underside].mean())
    flags = []
    if fraction < _LEAST_SEEN:
        flags.append(
            f"{UNCONFIRMED}: depth shows only {fraction:.0%} of the model, and the rest is a guess. Record"
            " views from all round and from lower down, or look the model over and accept it"
        )
    for placed in halves:
        if confirmation := placed.half.confirmation:
            # A guess of one half that the other has cut away is no longer on the model, and is not judged.
            verdict = confirmation.verdict(
                apply(placed.T_world_model, mesh.vertices), placed.half.neighbours.vertices
            )
            fraction = min(fraction, verdict.confirmed_fraction)
            flags += verdict.flags
    if joined < _LEAST_JOINED:
        flags.append(
            f"{UNCONFIRMED}: {1 - joined:.0%} of the object does not join the rest, and is left out. Record"
            " closer views, or look the model over and accept it"
        )
    if any(placed.half.is_cut for placed in halves):
        flags.append(
            f"{UNCONFIRMED}: the box cuts through the object or something that touches it, so the model"
            " may lack a part or hold a neighbour's. Move things apart, or look the model over and accept it"
        )
    views = [
        replace(view, T_camera_world=pose_of(view) @ placed.T_world_model)
        for placed in halves
        for view in placed.half.views
    ]
    return FusedSolid(textured(mesh, views), seen, fraction, tuple(dict.fromkeys(flags)))
