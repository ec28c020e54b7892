"""One watertight, coloured body from the depth and the silhouettes of an object's halves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from viewsphere.annotation.findings import UNCONFIRMED
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.reconstruction.closing import closed_field, with_underside
from viewsphere.reconstruction.evidence import gather_evidence
from viewsphere.reconstruction.fusion import colour_sums, pose_of
from viewsphere.reconstruction.grid import largest_body, smoothed
from viewsphere.reconstruction.halves import PlacedHalf
from viewsphere.reconstruction.joining import joined_field
from viewsphere.reconstruction.restoring import restored_field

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
    """The share of the vertices that depth shows, without the underside of an object that was not turned."""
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
        for view in placed.half.depth_views
    ]
    return FusedSolid(_painted(mesh, views, evidence.truncation), seen, fraction, tuple(flags))


def _painted(mesh: Mesh, views: Sequence[PosedView], truncation: float) -> Mesh:
    """Colours the mesh. A vertex that no view shows gets the colour of the nearest that some view does."""

    def own_depth(view: PosedView) -> PosedView:
        def depth() -> Array:
            # Restored parts have no depth of their own. Measured depth only tells what stands in front.
            assert view.depth
            drawn, measured = render([(mesh, pose_of(view))], view.K, view.size).depth, view.depth()
            return np.where((measured > 0) & (measured < drawn - 2 * truncation), 0, drawn)

        return replace(view, depth=depth)

    sums = colour_sums(mesh, [own_depth(view) for view in views])
    shown = np.flatnonzero(sums[3] >= min(1e-3, sums[3].max()))
    nearest = shown[scipy.spatial.KDTree(mesh.vertices[shown]).query(mesh.vertices)[1]]
    colours = np.rint(sums[:3, nearest] / sums[3, nearest]).T.astype(np.uint8, order="C")
    return Mesh(mesh.vertices, mesh.faces, colours)
