"""The shape of the things on the ground from colour images alone, and the depth images that it implies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.carving import carved_field, silhouette_of, unobstructed
from viewsphere.reconstruction.colour.confirmation import ShapeConfirmation, confirm
from viewsphere.reconstruction.colour.coverage import GROUND_REACH, in_memory, surrounding_views, windows_on
from viewsphere.reconstruction.colour.draping import draped
from viewsphere.reconstruction.colour.drawn_depth import with_drawn_depth
from viewsphere.reconstruction.colour.edge_stereo import match_edges
from viewsphere.reconstruction.colour.edgels import find_edgels
from viewsphere.reconstruction.colour.foreground import may_be_rim
from viewsphere.reconstruction.colour.ground import Ground
from viewsphere.reconstruction.colour.membrane import find_pins, relaxed, within
from viewsphere.reconstruction.colour.occupancy import learn_occupancy, masks_of
from viewsphere.reconstruction.fused_meshes import part_of, pieces
from viewsphere.reconstruction.fusion import camera_distance
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.hull import visual_hull
from viewsphere.reconstruction.windows import pixel_size

_THINGS_REACH, _THINGS_HEIGHT = 0.36, 0.6
"""How far the things are sought from where the cameras aim, as shares of their distance."""
_COARSE_PIXEL, _COARSE_VOXEL = 1 / 500, 1 / 180
"""The pixels and the voxels with which the things are found, as shares of that distance."""
_COARSE_ROUNDS, _FINE_ROUNDS = 3, 2
"""How often the hull and the colours are found in turn, on each grid."""
_LEAST_SHARE = 0.03
"""A piece of the coarse hull with less than this share of the largest one's surface is noise."""
_MARGIN_VOXELS = 3
"""The fine grid reaches this many coarse voxels past the coarse hull."""
_MOST_VOXELS = 1_500_000
"""The fine grid has at most this many voxels, which bounds the time."""
_PIXELS_PER_VOXEL = 1.4, 2.5
"""A fine voxel is at least the first of these wide. Images finer than the second are scaled down."""
_TRUNCATION_VOXELS = 4
"""The distance to the visual hull is known up to this."""
_OUTSIDE_HULL_VOXELS = 2
"""An edge point further outside the hull is wrong. A nearer one is moved in: a round side's lie just
outside."""


@dataclass(frozen=True, eq=False)
class ColourShape:
    """The things on the ground, in the world frame, as the colour images show them."""

    mesh: Mesh
    """Their surface. It may fold over itself, so it is for drawing and not for keeping."""
    views: list[PosedView]
    """The views that were used, with depth that is drawn from that surface."""
    confirmation: ShapeConfirmation


def shape_from_colour(views: Sequence[PosedView]) -> ColourShape:
    """Finds the shape of what stands on the plane z = 0, where the views look.

    Raises FitError if the views are too few or do not go round, or if they show no ground or nothing on it.
    """
    views, aim = surrounding_views(views)
    views = in_memory(views)
    distance = camera_distance(views, aim)
    finest = float(np.median([pixel_size(view, aim) for view in views]))
    ground = Ground(views, aim, GROUND_REACH * distance)
    reach = _THINGS_REACH * distance
    region = np.array([[*aim[:2] - reach, 0], [*aim[:2] + reach, _THINGS_HEIGHT * distance]])
    coarse, bounds = _coarse_hull(
        views, ground, region, max(finest, _COARSE_PIXEL * distance), _COARSE_VOXEL * distance
    )
    voxel = max(
        _PIXELS_PER_VOXEL[0] * finest, float(np.prod(np.ptp(bounds, axis=0)) / _MOST_VOXELS) ** (1 / 3)
    )
    pixel = max(finest, voxel / _PIXELS_PER_VOXEL[1])
    mesh, confirmation = _fine_shape(windows_on(views, bounds, pixel), ground, coarse, bounds, pixel, voxel)
    return ColourShape(mesh, with_drawn_depth(views, mesh), confirmation)


def _grid_on_ground(bounds: Array, voxel: float) -> Grid:
    """Returns a grid whose lowest voxels rest on the ground."""
    return Grid.covering(bounds + np.array([0, 0, voxel / 2]), voxel)


def _coarse_hull(
    views: Sequence[PosedView], ground: Ground, region: Array, pixel: float, voxel: float
) -> tuple[Mesh, Array]:
    """Finds roughly where the things are in a large region, and returns also a box that holds them."""
    found = match_edges(find_edgels(windows_on(views, region, pixel), ground.exposures), region, pixel)
    grid = _grid_on_ground(region, voxel)
    windows = windows_on(views, region, voxel / 2)
    hull, _ = learn_occupancy(windows, ground, grid, found.standing, _COARSE_ROUNDS)
    piece = pieces(hull)
    sizes = np.bincount(piece)
    hull = part_of(hull, (sizes > _LEAST_SHARE * sizes.max())[piece])
    # A part that is too thin for these voxels still has edges that join the rest.
    cloths = scipy.ndimage.label(draped(found.standing, grid), np.ones((3, 3, 3)))[0]
    joined = np.isin(cloths, np.setdiff1d(cloths[grid.indices(hull.vertices)], 0))
    points, margin = np.vstack([hull.vertices, grid.points(joined)]), _MARGIN_VOXELS * voxel
    return hull, np.array([[*points[:, :2].min(0) - margin, 0], points.max(0) + margin])


def _fine_shape(
    views: Sequence[PosedView], ground: Ground, coarse: Mesh, bounds: Array, pixel: float, voxel: float
) -> tuple[Mesh, ShapeConfirmation]:
    """Carves and relaxes the surface within a box, from views that are cropped to it."""
    edgels = find_edgels(views, ground.exposures)
    found = match_edges(edgels, bounds, pixel)
    rough = _grid_on_ground(bounds, 2 * voxel)
    occupied, odds = learn_occupancy(views, ground, rough, found.standing, _FINE_ROUNDS, coarse)
    per_view = zip(views, odds, masks_of(occupied, views), strict=True)
    silhouettes = list(parallel_map(lambda each: silhouette_of(*each), per_view, "Finding silhouettes"))
    grid = _grid_on_ground(bounds, voxel)
    hull = visual_hull(silhouettes, grid, _TRUNCATION_VOXELS * voxel).distance
    found = unobstructed(found, edgels.eyes, grid)
    field = carved_field(hull, silhouettes, found, edgels.eyes, grid)
    carved = grid.surface(field)
    points = found.points[grid.sample(hull, found.points) < _OUTSIDE_HULL_VOXELS * voxel]
    rims = [may_be_rim(view, ground, each) for view, each in zip(views, odds, strict=True)]
    pins = find_pins(carved, within(points, hull - voxel / 2, grid), silhouettes, edgels, rims, voxel)
    mesh = relaxed(carved, pins, field, grid)
    return mesh, confirm(mesh, pins, found.standing, views, silhouettes, edgels, grid)
