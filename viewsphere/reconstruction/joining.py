"""Joining loose parts to the body.

The foot of an aerial shows only against the body, so no silhouette needs it, and depth misses it. The
object is still one piece. A part is therefore joined by the shortest rod, if the silhouettes allow that.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.reconstruction.evidence import Evidence

_LEAST_LENGTH_VOXELS = 6
"""A shorter piece is a speck of noise, which a rod would only turn into a spur."""
_LONGEST_ROD = 2.0
"""A rod is at most this many times as long as the part that it joins."""
_LEAST_RADIUS_VOXELS = 1.0
"""A thinner rod could break up on the grid."""


def joined_field(field: Array, evidence: Evidence) -> Array:
    """Returns the field with a rod from each loose part to the largest one, where that is allowed."""
    grid = evidence.grid
    labels, count = scipy.ndimage.label(field < 0)
    if count < 2:
        return field
    main, field, body = np.bincount(labels.ravel())[1:].argmax() + 1, field.copy(), None
    for label, box in enumerate(scipy.ndimage.find_objects(labels), 1):
        length = max(side.stop - side.start for side in box)
        if label == main or length < _LEAST_LENGTH_VOXELS:
            continue
        if body is None:
            body = scipy.spatial.KDTree(np.argwhere((labels == main) & (field > -2 * grid.voxel)))
        part = np.pad(labels[box] == label, 1)
        thickness = scipy.ndimage.distance_transform_edt(part)
        core = np.argwhere(thickness >= thickness.max() / 2) + [side.start - 1 for side in box]
        gaps, nearest = body.query(core)
        start, end = core[gaps.argmin()], body.data[nearest[gaps.argmin()]]
        line = tuple(np.rint(np.linspace(start, end, int(gaps.min()) + 2)).astype(int).T)
        allowed = (evidence.hull.distance[line] < 2 * evidence.outline_error) & ~evidence.foreign[line]
        if gaps.min() < _LONGEST_ROD * length and allowed.all():
            _add_rod(field, start, end, max(thickness.max() / 2, _LEAST_RADIUS_VOXELS), grid.voxel)
    return field


def _add_rod(field: Array, start: Array, end: Array, radius: float, voxel: float) -> None:
    """Adds a capsule to the solid in `field`. Its ends and its radius are in voxels."""
    low = np.maximum(np.minimum(start, end) - radius - 2, 0).astype(int)
    high = np.minimum(np.maximum(start, end) + radius + 3, field.shape).astype(int)
    box, axis = tuple(map(slice, low, high)), end - start
    offsets = np.moveaxis(np.mgrid[box], 0, -1) - start
    along = (offsets @ axis / (axis @ axis)).clip(0, 1)
    field[box] = np.minimum(
        field[box], (np.linalg.norm(offsets - along[..., None] * axis, axis=-1) - radius) * voxel
    )
