"""Space carving: keeping what lies within all silhouettes, and is not on the way to an edge point."""

from collections.abc import Sequence

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.edge_stereo import EdgePoints
from viewsphere.reconstruction.colour.occupancy import NOTHING_STANDS
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.hull import outliers_among
from viewsphere.reconstruction.silhouettes import COLOUR_ODDS, Silhouette, contrast_costs, signed_distance
from viewsphere.reconstruction.total_variation import FIRM, field_of, minimise_total_variation
from viewsphere.reconstruction.windows import projection_of

_ODDS_INSIDE, _ODDS_PER_PX = 1.0, 0.5
"""The prior log odds within the hull so far, and how fast they change across its outline."""
_OUTLINE_ITERATIONS, _SOLID_ITERATIONS = 50, 80
_HULL_GAIN, _SIGHT_COST = 0.6, 2.2
"""What a voxel within the hull earns, against a cost of 1 for a face, and what it pays for each view that
sees through it. One view's sheet of rays then opens no slit by itself, but a hollow that several cross is
emptied."""
_MOST_SIGHTS = 3
_WALL_GAIN = 2 * FIRM
"""What a voxel earns if silhouettes need it, which pays for a slanted wall one voxel thick."""
_SHORT_VOXELS, _STEP_VOXELS = 1.5, 0.7
"""A line of sight ends this far before its point, which has an error, and is followed in these steps."""
_CLEAR_VOXELS = 6.0
"""From this far on, a line of sight has left its own surface, even at a slant of 20°."""
_SPARE_VOXELS = 0.5
"""A line of sight takes a whole voxel where it only touches one, so this much is given back."""


def silhouette_of(view: PosedView, odds: Array, mask: Array) -> Silhouette:
    """Moves the outline of a mask to where the log odds and the image's edges put it."""
    prior = np.clip(-_ODDS_PER_PX * signed_distance(mask), -2 * COLOUR_ODDS, _ODDS_INSIDE)
    costs = contrast_costs(cv2.cvtColor(view.rgb(), cv2.COLOR_RGB2Lab))
    inside = minimise_total_variation((odds + prior) / COLOUR_ODDS, costs, _OUTLINE_ITERATIONS) > 0.5
    nothing = np.full(mask.shape, np.inf, np.float32)
    return Silhouette(signed_distance(inside), projection_of(view), view.K[0, 0], nothing)


def unobstructed(found: EdgePoints, eyes: Array, grid: Grid) -> EdgePoints:
    """Leaves out the points whose line of sight runs through a crowd of others.

    Rows of small print match each other too, at a wrong depth. Those behind the surface would carve a pit.
    """
    walls = scipy.ndimage.binary_dilation(_sight_counts(found, eyes, grid)[1] >= _MOST_SIGHTS).view(np.uint8)
    starts, ends = ((at - grid.origin) / grid.voxel for at in (eyes[found.views], found.points))
    return found[_trace(starts, ends, _CLEAR_VOXELS, walls, False) == 0].without_strays()


def carved_field(
    hull: Array, silhouettes: Sequence[Silhouette], found: EdgePoints, eyes: Array, grid: Grid
) -> Array:
    """Returns the signed distance in millimetres to what the lines of sight leave of the visual hull."""

    def solved(gain: Array) -> Array:
        solid = minimise_total_variation(gain, 1.0, _SOLID_ITERATIONS) > 0.5
        field = np.maximum(hull, field_of(solid, grid.voxel) - _SPARE_VOXELS * grid.voxel)
        if not (field < 0).any():
            raise FitError(NOTHING_STANDS)
        return field

    crossing, ending = np.minimum(_sight_counts(found, eyes, grid), _MOST_SIGHTS).astype(np.float32)
    # Lines of sight graze every convex edge, so a voxel in which others end is not theirs to take.
    gain = np.where(hull < 0, _HULL_GAIN, -_HULL_GAIN) + _SIGHT_COST * np.where(ending > 1, ending, -crossing)
    # A thin wall does not pay for its own faces. It is kept if the silhouettes would lack it.
    field = solved(gain)
    needed = _needed(hull < 0, grid.surface(field), silhouettes, grid) & (crossing <= 1)
    return solved(gain + _WALL_GAIN * needed) if needed.any() else field


def _needed(candidates: Array, solid: Mesh, silhouettes: Sequence[Silhouette], grid: Grid) -> Array:
    """Marks the candidate voxels on silhouettes' rays that miss the solid, in more than a few views."""
    points, needed = grid.points(candidates), np.zeros(grid.shape, bool)

    def on_missing_ray(view: Silhouette) -> Array:
        missing = (view.distance < -1) & ~view.covered_by(solid)
        return missing[view.pixels_of(points)]

    needed[candidates] = sum(parallel_map(on_missing_ray, silhouettes)) > outliers_among(len(silhouettes))
    return needed


def _sight_counts(found: EdgePoints, eyes: Array, grid: Grid) -> Array:
    """Counts for each voxel the views whose lines of sight cross it, and those whose lines end in it."""

    def marks(index: int) -> Array:
        crossed, reached = both = np.zeros((2, *grid.shape), np.uint8)
        eye, ends = (
            (at - grid.origin) / grid.voxel for at in (eyes[index], found.points[found.views == index])
        )
        _trace(np.tile(eye, (len(ends), 1)), ends, _SHORT_VOXELS, crossed, True)
        reached[grid.indices(found.points[found.views == index])] = 1
        return both

    return np.asarray(sum(parallel_map(marks, range(len(eyes)))))


@kernel
def _trace(eyes: Array, ends: Array, short: float, voxels: Array, mark: bool) -> Array:
    """Sums the voxels from each eye to `short` before its end, and with `mark` sets them to 1."""
    sums = np.zeros(len(ends), np.int32)
    for i in range(len(ends)):
        x, y, z = ends[i]
        dx, dy, dz = eyes[i, 0] - x, eyes[i, 1] - y, eyes[i, 2] - z
        length = np.sqrt(dx * dx + dy * dy + dz * dz)
        for step in range(int(length / _STEP_VOXELS)):
            share = (short + step * _STEP_VOXELS) / length
            a, b, c = x + share * dx + 0.5, y + share * dy + 0.5, max(z + share * dz + 0.5, 0.0)
            if not (0 <= a < voxels.shape[0] and 0 <= b < voxels.shape[1] and c < voxels.shape[2]):
                break
            sums[i] += voxels[int(a), int(b), int(c)]
            if mark:
                voxels[int(a), int(b), int(c)] = 1
    return sums
