"""Reconstructing a still scene: everything on the support, or one object of it."""

from collections.abc import Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.reconstruction.colour.shape import shape_from_colour
from viewsphere.reconstruction.fusion import coloured, fusable_views, fuse
from viewsphere.reconstruction.halves import PlacedHalf, halves_of
from viewsphere.reconstruction.results import Reconstruction
from viewsphere.reconstruction.selection import Click
from viewsphere.reconstruction.solid import fuse_halves
from viewsphere.reconstruction.support import support_of
from viewsphere.reconstruction.things import things_on


def reconstruct_scene(
    views: Sequence[PosedView],
    voxel: float | None = None,
    keep_table: bool = False,
    box: Array | None = None,
    clicks: Sequence[Click] = (),
) -> Reconstruction:
    """Reconstructs what stands on the support, in the world frame. `voxel` is in millimetres.

    With a box or a click, the result is that one object as a watertight body. With `keep_table` it is the
    whole fused surface, within the box if there is one.
    """
    if keep_table and clicks:
        raise InputError("--keep-table writes the whole scene, so there is no object to click on.")
    if not keep_table and (box is not None or clicks):
        (half,) = halves_of({False: views}, box, clicks).values()
        solid = fuse_halves([PlacedHalf(half, np.eye(4))], voxel)
        return Reconstruction(solid.mesh, flags=solid.flags, seen_fraction=solid.seen_fraction)
    shape = None if any(view.depth for view in views) else shape_from_colour(views)
    views = fusable_views(shape.views if shape else views)
    mesh = fuse(views, box, voxel, colours=False)
    mesh = coloured(mesh if keep_table else things_on(support_of(mesh, views), mesh), views)
    return Reconstruction(
        mesh, flags=shape.confirmation.verdict(mesh.vertices, np.empty((0, 3))).flags if shape else ()
    )
