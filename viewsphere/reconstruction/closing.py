"""Closing the surface that depth shows into a solid.

Where depth tells, the surface is the TSDF's. Elsewhere it is a minimal surface, like a soap film: the one of
least area that joins the seen ones, and stays out of free space and within the visual hull. It is found by
total variation. A slight pressure from inside, a balloon force, makes the film go on curving as the object
does, where it would otherwise cut straight across.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.reconstruction.evidence import Evidence
from viewsphere.reconstruction.total_variation import FIRM, RAMP_VOXELS, field_of, minimise_total_variation

_PRESSURE = 1.5
"""The film's curvature times the object's radius: between a cylinder's 1 and a sphere's 2."""
_COARSE_VOXELS, _COARSE_ITERATIONS, _FINE_ITERATIONS = 150_000, 600, 40
"""The size of the coarse grid, and the iterations of the solver on that and on the full one."""
_AMPLE_WEIGHT, _DENOISING_VOXELS = 6.0, 0.6
"""Voxels with less weight are blurred by this many voxels, which averages about as many measurements."""
_FILM_LEVEL = 0.25
"""On a grid, a slanted film is cheaper as a wide ramp, and that spreads inwards. So its low end counts."""
_CARVED_SIGMAS = 3
"""A silhouette moves a surface that depth shows by at most this many standard deviations of depth."""
_NEAR_FILM = 0.47
"""A voxel is near the film below this share of the ramp. The film's field ends at half of it."""


def closed_field(evidence: Evidence) -> Array:
    """Returns a field that is negative inside the solid, and about the distance in mm near its surface."""
    distance, known, voxel = evidence.tsdf.distance, evidence.known, evidence.grid.voxel
    film = field_of(_soap_film(evidence), voxel)
    # Depth gives way to the film only where it claims a speck or a void, well away from the surface.
    trusted = known & (((distance < 0) == (film < 0)) | (np.abs(film) < _NEAR_FILM * RAMP_VOXELS * voxel))
    field = np.where(trusted, distance, film)
    carved = np.maximum(field, evidence.hull.distance - evidence.slack)
    # A silhouette may have lost a part to a like background, so it moves depth only within its noise.
    field = np.where(known, np.minimum(carved, field + _CARVED_SIGMAS * evidence.noise), carved)
    field[evidence.foreign] = np.maximum(field[evidence.foreign], voxel / 2)
    return field


def denoised(field: Array, evidence: Evidence) -> Array:
    """Averages neighbouring voxels where the surface is that of only a few depth images."""
    weight = scipy.ndimage.maximum_filter(evidence.tsdf.weight, 3)
    share = np.exp(-((weight / _AMPLE_WEIGHT) ** 4)) * (
        np.abs(field - evidence.tsdf.distance) < evidence.noise
    )
    return field + share * (scipy.ndimage.gaussian_filter(field, _DENOISING_VOXELS) - field)


def with_underside(field: Array, evidence: Evidence) -> Array:
    """Gives the solid its underside: the lowest section that depth shows goes down to the floor."""
    grid, level = evidence.grid, evidence.level
    if evidence.floor is None:
        return np.maximum(field, -level - np.float32(evidence.clearance))
    top, field = evidence.clearance + grid.voxel, field.copy()
    foot = (level < top) & (level > -2 * grid.voxel)
    field[foot] = grid.sample(field, grid.points(foot) + np.outer(top - level[foot], evidence.floor[:3]))
    return np.maximum(field, -level)


def boundary_costs(evidence: Evidence) -> Array:
    """Returns the cost of surface in each voxel. It is 1, except that resting on the floor is free."""
    return (evidence.level > (-np.inf if evidence.floor is None else evidence.clearance)).astype(np.float32)


def _soap_film(evidence: Evidence) -> Array:
    """Returns the mask of the voxels inside the minimal surface."""
    tsdf, known, grid = evidence.tsdf, evidence.known, evidence.grid
    solid = known & (tsdf.distance < 0) & ~evidence.foreign
    radius = np.mean([np.ptp(along) + 1 for along in np.nonzero(solid)]) / 2 if solid.any() else 1.0
    gain = np.zeros(grid.shape, np.float32)
    gain[tsdf.empty > 0] = -FIRM / 2
    gain[known] = np.where(solid[known], FIRM, -FIRM)
    gain[(evidence.hull.distance > evidence.slack) & ~(solid & (tsdf.distance < -2 * evidence.noise))] = -FIRM
    gain[evidence.foreign | (evidence.level < -evidence.clearance)] = -FIRM
    costs = boundary_costs(evidence)
    if evidence.floor is None:
        # What stays unseen from both sides is a hollow, in which a film should not bulge.
        return _coarse_to_fine(gain, costs) > 0.5
    gain[costs == 0] = -_PRESSURE / radius
    # Nothing floats, so the pressure rises until the film reaches the floor.
    for pressure in _PRESSURE / radius * np.array([1, 2, 4], np.float32):
        labels = _coarse_to_fine(np.where(gain == 0, np.float32(pressure), gain), costs) > _FILM_LEVEL
        if labels[evidence.level < evidence.clearance + 2 * grid.voxel].any():
            break
    return labels


def _coarse_to_fine(gain: Array, costs: Array) -> Array:
    """Solves on a coarse grid first, since the film moves only slowly from one iteration to the next."""
    step = int(np.ceil((gain.size / _COARSE_VOXELS) ** (1 / 3)))
    coarse_gain, coarse_costs = (
        scipy.ndimage.uniform_filter(fine, step)[(np.s_[step // 2 :: step],) * 3] for fine in (gain, costs)
    )
    labels = minimise_total_variation(step * coarse_gain, coarse_costs, _COARSE_ITERATIONS)
    if step == 1:
        return labels
    labels = scipy.ndimage.affine_transform(
        labels, np.eye(3) / step, (1 / step - 1) / 2, gain.shape, order=1, mode="nearest"
    )
    return minimise_total_variation(gain, costs, _FINE_ITERATIONS, labels)
