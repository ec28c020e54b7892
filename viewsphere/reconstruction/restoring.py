"""Restoring the edges and thin parts that depth lost, from the silhouettes.

Every ray within a silhouette must meet the object. Filling the visual hull would see to that, but the hull
bulges over flat faces and spans hollows. So each ray that misses the solid shares out one vote among its
voxels, favouring those that lie within all other silhouettes and near the solid. The surface is then the
cheapest that takes in the well-voted voxels, against its own area and against what depth saw.
"""

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.closing import boundary_costs, denoised, with_underside
from viewsphere.reconstruction.evidence import Evidence
from viewsphere.reconstruction.hull import outliers_among
from viewsphere.reconstruction.silhouettes import Silhouette, disc, signed_distance
from viewsphere.reconstruction.total_variation import FIRM, field_of, minimise_total_variation

_VOTE_GAIN = 20.0
"""The gain of a whole vote from every view. A face is on the outline in a tenth of them, and needs FIRM."""
_DEPTH_COST = 0.75
"""The cost of a voxel that depth shows clearly outside. A hollow of a few voxels is then not filled."""
_UNSEEN_COST = 0.02
"""The cost of a voxel that no view saw, so that nothing grows into unseen space without a vote."""
_CLEARLY_EMPTY = 0.9
"""The share of the truncation above which nearly every view saw through a voxel."""
_FAR_PREFERENCE = 1e-3
"""What is left of the preference for voxels near the solid, far from it."""
_ITERATIONS = 200
_VOTE_BLUR_VOXELS = 0.6
"""The votes are blurred by this many voxels, since rays and voxels do not line up."""
_OUTSIDE_HULL_SIGMAS = 1.5
"""Nothing is restored further outside the hull than the slack and this many errors of an outline."""
_FRINGE_SIGMAS, _LEAST_FRINGE_PX = 3, 2
"""A missing part is wider than this many errors of an outline, and than this many pixels."""


def restored_field(field: Array, evidence: Evidence) -> Array:
    """Returns the field with the parts that the silhouettes ask for.

    Depth that is truer than the silhouettes keeps its surface, and only gains the parts that it lacks.
    """
    voxel, hull, tsdf = evidence.grid.voxel, evidence.hull, evidence.tsdf
    votes = _votes(field, evidence)
    if not evidence.outlines_are_truer and not votes.any():
        return denoised(field, evidence)
    outside = ((tsdf.distance - evidence.noise / 2) / max(2 * evidence.noise, voxel)).clip(0, 1)
    gain = np.where(field < 0, FIRM, -np.where(evidence.known, _DEPTH_COST * outside, _UNSEEN_COST))
    gain += (
        _VOTE_GAIN * scipy.ndimage.gaussian_filter(votes, _VOTE_BLUR_VOXELS)
        - hull.excess / evidence.outline_error
    )
    gain[
        evidence.foreign | (hull.distance > evidence.slack + _OUTSIDE_HULL_SIGMAS * evidence.outline_error)
    ] = -FIRM
    inside = minimise_total_variation(gain, boundary_costs(evidence), _ITERATIONS, field < 0) > 0.5
    if evidence.outlines_are_truer:
        return field_of(inside, voxel, evidence.noise / 2)
    near_votes = scipy.ndimage.binary_dilation(inside & (votes > 0), iterations=2)
    # Blurring thins a thin part, so it is swollen again as far as the hull allows.
    parts = np.maximum(field_of(inside, voxel) - voxel / 2, hull.distance - evidence.outline_error)
    return np.where(near_votes, np.minimum(field, parts), denoised(field, evidence))


def _votes(field: Array, evidence: Evidence) -> Array:
    """Returns, for each voxel, the mean over the views of its share of a missing ray's vote."""
    grid, hull, silhouettes = evidence.grid, evidence.hull, evidence.silhouettes
    votes, solid = np.zeros(grid.shape, np.float32), grid.surface(with_underside(field, evidence))
    masks = parallel_map(lambda view: _missing_rays(view, solid, evidence), silhouettes)
    misses = [(view, missing) for view, missing in zip(silhouettes, masks, strict=True) if missing.any()]
    outliers = outliers_among(len(silhouettes))
    if len(misses) <= outliers:
        return votes
    if evidence.outlines_are_truer:
        empty = evidence.known & (evidence.tsdf.distance > _CLEARLY_EMPTY * evidence.truncation)
    else:
        empty = evidence.tsdf.empty > outliers
    possible = (field > 0) & (hull.distance < evidence.outline_error) & (evidence.level > 0)
    possible &= ~evidence.foreign
    points, away = (
        grid.points(possible),
        scipy.ndimage.distance_transform_edt(field > 0)[possible] * grid.voxel,
    )
    # Depth sees through a thin part to the body behind it, so more silhouettes overrule fewer depth images.
    rays = [_rays_through(points, view, missing, grid.voxel) for view, missing in misses]
    voters = np.bincount(np.concatenate([hit for hit, _ in rays]), minlength=len(points))
    backed = (voters > outliers) & (~empty[possible] | (voters > evidence.tsdf.empty[possible]))
    fit = backed * np.exp(-hull.excess[possible] / evidence.outline_error)
    weights = fit * (np.exp(-away / max(2 * evidence.noise, grid.voxel)) + _FAR_PREFERENCE)
    shares = np.zeros(len(points))
    for hit, ray in rays:
        shares[hit] += fit[hit] * weights[hit] / np.maximum(np.bincount(ray, weights[hit])[ray], 1e-30)
    votes[possible] = shares / len(silhouettes)
    return votes


def _missing_rays(view: Silhouette, solid: Mesh, evidence: Evidence) -> Array:
    """Returns the mask of the pixels of a silhouette that the solid does not cover."""
    covered = view.covered_by(solid)
    missing = (view.distance < 0) & ~covered
    if evidence.outlines_are_truer:
        return missing
    # A fringe no wider than the silhouette's own error is no missing part.
    distance = (view.P @ np.append(solid.bounds.mean(0), 1))[2]
    fringe = max(_FRINGE_SIGMAS * evidence.outline_error * view.focal / distance, _LEAST_FRINGE_PX)
    return missing & (cv2.dilate(np.uint8(missing & (signed_distance(covered) > fringe)), disc(fringe)) > 0)


def _rays_through(points: Array, view: Silhouette, missing: Array, voxel: float) -> tuple[Array, Array]:
    """Returns which points lie on missing rays, and the number of each one's ray, a voxel wide."""
    x, y, z = view.P[:, :3] @ points.T + view.P[:, 3:]
    pixels, (height, width) = np.array([y, x]) / z, missing.shape
    v, u = np.rint(pixels).astype(int)
    hit = np.flatnonzero((v >= 0) & (v < height) & (u >= 0) & (u < width))
    hit = hit[missing[v[hit], u[hit]] & (z[hit] < view.occluders[v[hit], u[hit]])]
    row, column = ((pixels[:, hit] + 0.5) * z[hit].sum() / max(len(hit), 1) / view.focal / voxel).astype(int)
    return hit, row * (column.max(initial=0) + 1) + column
