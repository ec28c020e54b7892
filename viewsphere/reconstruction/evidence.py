"""What the views of an object's halves say of each voxel round it, in the model's frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.transforms import apply, invert
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import depth_of, pose_of
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.halves import PlacedHalf
from viewsphere.reconstruction.hull import VisualHull, visual_hull
from viewsphere.reconstruction.outlines import OUTLINE_ERROR_PX, Outline, outlines_of
from viewsphere.reconstruction.silhouettes import Silhouette
from viewsphere.reconstruction.support import heights
from viewsphere.reconstruction.tsdf import RangeImage, Tsdf, integrate

_DEFAULT_VOXELS, _MOST_VOXELS = 5_000_000, 50_000_000
"""The most voxels of a grid by default, and on request. A voxel takes about 70 bytes in all."""
_TRUNCATION_PER_NOISE, _TRUNCATION_PER_VOXEL = 3.0, 2.0
"""The truncation is the least that holds the noise and both sides of the surface. More thickens walls."""
_LEAST_WEIGHT = 0.1
"""A known voxel has this weight times the root of the number of views. What few of many saw is noise."""
_REACH_QUANTILE = 0.6
"""The grid allows for this quantile of the silhouettes' reach past depth. A part that depth lost shows in
most views, and a silhouette spills over in only a few."""
_REACH_MARGIN, _MARGIN_VOXELS = 1.5, 3
"""The grid's margin is this many times that reach, and this many voxels more."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """The TSDF and the visual hull of an object on one grid, with the errors of each."""

    grid: Grid
    silhouettes: list[Silhouette]
    hull: VisualHull
    tsdf: Tsdf
    known: Array
    """The mask of the voxels of which depth tells enough."""
    level: Array
    """Each voxel's height over the nearest of the planes that the object stood on."""
    foreign: Array
    """The voxels that belong to a neighbour, or lie outside the user's box."""
    floor: Array | None
    """The plane under the object if it was not turned over, so that no view shows its underside."""
    clearance: float
    """How many millimetres over the support a surface must lie to be told from it."""
    noise: float
    """The standard deviation of depth, in millimetres."""
    outline_error: float
    """The standard deviation of the silhouettes' outlines, in millimetres at the object."""
    truncation: float
    """The TSDF's truncation distance, in millimetres."""

    @property
    def outlines_are_truer(self) -> bool:
        """Whether the silhouettes are more accurate than depth."""
        return self.noise > self.outline_error

    @property
    def slack(self) -> float:
        """By how many millimetres a silhouette must contradict depth to be believed."""
        return _slack(self.noise, self.outline_error)


def gather_evidence(halves: Sequence[PlacedHalf], voxel: float | None) -> Evidence:
    """Carves the visual hull and fuses the TSDF. `voxel` is in mm, and by default follows the pixels."""
    outlines = [(placed, outline) for placed in halves for outline in outlines_of(placed.half)]
    silhouettes = [replace(o.silhouette, P=o.silhouette.P @ placed.T_world_model) for placed, o in outlines]
    noise, clearance = max(p.half.noise for p in halves), max(p.half.clearance for p in halves)
    outline_error = OUTLINE_ERROR_PX * float(np.median([outline.pixel for _, outline in outlines]))
    own = np.vstack([apply(invert(p.T_world_model), p.half.mesh.vertices) for p in halves])
    reach = float(np.quantile([outline.reach for _, outline in outlines], _REACH_QUANTILE))
    natural = min(placed.half.voxel for placed in halves)
    # No view may show the object's foot, but it reaches the floor.
    feet = own - np.outer(heights(halves[0].floor, own), halves[0].floor[:3])
    span = np.vstack([own, feet]) if len(halves) == 1 else own
    grid = _grid_round(
        span, _REACH_MARGIN * reach + clearance + _MARGIN_VOXELS * max(natural, voxel or 0), natural, voxel
    )
    truncation = max(_TRUNCATION_PER_VOXEL * max(natural, grid.voxel), _TRUNCATION_PER_NOISE * noise)
    hull = visual_hull(silhouettes, grid, 2 * truncation)

    def range_image(item: tuple[PlacedHalf, Outline]) -> RangeImage:
        placed, outline = item
        T = pose_of(outline.view) @ placed.T_world_model
        depth = _without_lost_pixels(outline, T, grid, hull, noise, _slack(noise, outline_error))
        return RangeImage.of(depth, outline.view.K, T, placed.floor - [0, 0, 0, placed.half.clearance])

    images = list(parallel_map(range_image, [item for item in outlines if item[1].view.depth]))
    tsdf = integrate(images, grid, truncation, hull.distance < 2 * truncation)
    return Evidence(
        grid,
        silhouettes,
        hull,
        tsdf,
        known=tsdf.weight > _LEAST_WEIGHT * len(images) ** 0.5,
        level=np.min([grid.heights(placed.floor) for placed in halves], axis=0),
        foreign=_foreign(halves, own, grid),
        floor=halves[0].floor if len(halves) == 1 else None,
        clearance=clearance,
        noise=noise,
        outline_error=outline_error,
        truncation=truncation,
    )


def _slack(noise: float, outline_error: float) -> float:
    """Returns by how much a silhouette must contradict depth to be believed: less for worse depth."""
    return max(0.0, 2 * outline_error - noise)


def _grid_round(points: Array, margin: float, natural: float, voxel: float | None) -> Grid:
    """Returns a grid round the points, with the `natural` voxel unless that is too fine or one is given."""
    bounds = np.array([points.min(0) - margin, points.max(0) + margin])
    volume = float(np.prod(np.ptp(bounds, axis=0)))
    if voxel is not None and volume / voxel**3 > _MOST_VOXELS:
        least = np.ceil(10 * (volume / _MOST_VOXELS) ** (1 / 3)) / 10
        raise InputError(f"Voxels of {voxel:g} mm are too small for this object. Use {least:g} mm or more.")
    return Grid.covering(bounds, voxel or max(natural, (volume / _DEFAULT_VOXELS) ** (1 / 3)))


def _without_lost_pixels(
    outline: Outline, T_camera_model: Array, grid: Grid, hull: VisualHull, noise: float, slack: float
) -> Array:
    """Returns a view's depth, less the pixels that show the object in colour but not in depth.

    At edges and thin parts, sensors report the background. Fused, such pixels would wear the object away.
    """
    view = outline.view
    depth = depth_of(view).copy()
    inside = outline.additions | (outline.silhouette.distance * outline.pixel < -slack)
    inside = cv2.resize(np.uint8(inside), view.size, interpolation=cv2.INTER_NEAREST_EXACT) > 0
    points = apply(invert(T_camera_model), back_project(view.K, depth)[inside])
    beyond = ((points < grid.bounds[0]) | (points > grid.bounds[1])).any(1)
    depth[inside] *= ~beyond & (grid.sample(hull.distance, points) < noise + slack)
    return depth


def _foreign(halves: Sequence[PlacedHalf], own: Array, grid: Grid) -> Array:
    """Marks the voxels outside the box, and those nearer to a neighbour's surface than to the object's."""
    others = np.empty((0, 3))
    for placed in halves:
        points = apply(invert(placed.T_world_model), placed.half.neighbours.vertices)
        others = np.vstack([others, points[heights(placed.floor, points) > placed.half.clearance]])
    others = others[((others > grid.bounds[0]) & (others < grid.bounds[1])).all(1)]
    foreign = np.zeros(grid.shape, bool)
    if len(others):
        owner = np.zeros(grid.shape, np.int8)
        for points, label in ((others, -1), (own, 1)):
            owner[grid.indices(points)] = label
        nearest = scipy.ndimage.distance_transform_edt(
            owner == 0, return_distances=False, return_indices=True
        )
        foreign = owner[tuple(nearest)] < 0
    for placed in halves:
        if (box := placed.half.box) is not None:
            for plane in np.vstack([np.c_[np.eye(3), -box[0]], np.c_[-np.eye(3), box[1]]]):
                foreign |= grid.heights(plane @ placed.T_world_model) < 0
    return foreign
