"""A half's silhouettes: depth gives each view a rough outline, and colour corrects it."""

from dataclasses import dataclass

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import by_sensor
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, invert
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import depth_of, pose_of
from viewsphere.reconstruction.halves import Half
from viewsphere.reconstruction.silhouettes import (
    CERTAIN,
    COLOUR_ODDS,
    Silhouette,
    disc,
    segment,
    signed_distance,
)
from viewsphere.reconstruction.support import heights
from viewsphere.reconstruction.windows import pixel_size, scaled

OUTLINE_ERROR_PX = 0.75
"""The standard deviation of a silhouette's outline on real images, with the camera pose's share.

Where depth is truer than that, a silhouette may add to what depth shows, but takes nothing away.
"""
_COLOUR_VIEWS = 24
"""So many views without depth are used beside those with it."""
_PIXELS_PER_VOXEL = 1.5
"""Finer images are scaled down to this."""
_ODDS_AGAINST_HOLE, _ODDS_AGAINST_DEPTH = 0.25 * COLOUR_ODDS, 0.6 * COLOUR_ODDS
"""The largest log odds against a pixel outside the rough outline, where depth has a hole and where it shows
the background. Depth loses thin parts in both ways, so colour can beat both."""
_OTHER_THING_TOLERANCES = 3
"""Depth within this many tolerances of a neighbour's belongs to the neighbour."""


@dataclass(frozen=True, eq=False)
class Outline:
    """One view's silhouette, and how it differs from what depth shows."""

    view: PosedView
    silhouette: Silhouette
    additions: Array
    """The pixels of the silhouette that lie clearly outside what depth shows, and those beside them."""
    reach: float
    """By how many millimetres the silhouette reaches past what depth shows."""
    pixel: float
    """The millimetres that a pixel covers at the object."""


def outlines_of(half: Half) -> list[Outline]:
    """Segments the object in each of a half's chosen views that shows it."""
    levels = heights(half.table, half.mesh.vertices)
    # Depth cannot tell the object's foot from the support, so the lowest rim is drawn down to it.
    drop = np.where(levels < half.clearance + 2 * half.voxel, levels, 0)
    standing = Mesh(half.mesh.vertices - np.outer(drop, half.table[:3]), half.mesh.faces)
    views = half.depth_views + by_sensor([v for v in half.views if not v.depth], _COLOUR_VIEWS, _COLOUR_VIEWS)
    found = parallel_map(lambda view: _outline(half, standing, view), views, "Finding silhouettes")
    return [outline for outline in found if outline]


def _outline(half: Half, standing: Mesh, whole: PosedView) -> Outline | None:
    """Segments one view, with a prior from the rendered mesh and from the view's own depth."""
    centre = standing.bounds.mean(0)
    view = scaled(whole, pixel_size(whole, centre) * _PIXELS_PER_VOXEL / half.voxel)
    T, pixel = pose_of(view), pixel_size(view, centre)
    own, others = (render([(mesh, T)], view.K, view.size).depth for mesh in (standing, half.neighbours))
    if not own.any():
        return None
    rough, band = signed_distance(own > 0), half.tolerance / pixel
    occluders = cv2.erode(np.where(others > 0, others, np.float32(np.inf)), disc(band))
    expected, against = rough, np.where(others > 0, CERTAIN, _ODDS_AGAINST_HOLE)
    if view.depth:
        raised = _raised(half, view, occluders)
        against[raised] = _ODDS_AGAINST_HOLE
        against[(depth_of(view) > 0) & ~raised & (others == 0)] = _ODDS_AGAINST_DEPTH
        # Fusing noisy views wears edges away. The view's own depth still has them.
        regions = cv2.connectedComponents(np.uint8(raised | (own > 0)))[1]
        expected = signed_distance(np.isin(regions, np.unique(regions[own > 0])))
    # The odds grow with the distance from the expected outline, as for a logistic error of its place.
    prior = np.clip(-COLOUR_ODDS * expected / (2 * band), -against, CERTAIN)
    mask = segment(view.rgb(), prior, hidden=(others > 0) & (others < own))
    if half.noise <= OUTLINE_ERROR_PX * pixel:
        mask |= own > 0
    silhouette = Silhouette(signed_distance(mask), view.K @ T[:3], view.K[0, 0], occluders)
    additions = cv2.dilate(np.uint8(mask & (rough > band)), disc(1)) > 0
    return Outline(whole, silhouette, additions, pixel * float(rough[mask].max(initial=0)), pixel)


def _raised(half: Half, view: PosedView, occluders: Array) -> Array:
    """Marks the pixels whose depth shows something near the object, but no support and no neighbour."""
    depth = depth_of(view)
    points = apply(invert(pose_of(view)), back_project(view.K, depth))
    near = ((points > half.surroundings[0]) & (points < half.surroundings[1])).all(2) & (depth > 0)
    near &= heights(half.table, points) > half.clearance + half.tolerance
    return near & (np.abs(depth - occluders) > _OTHER_THING_TOLERANCES * half.tolerance)
