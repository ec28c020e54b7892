"""The things that stand on a support, each gathered from the pieces in which depth shows it.

`piece` holds a number for each face of a mesh, shared by connected faces, and `centres` the faces' centres.
"""

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import Mesh
from viewsphere.reconstruction.fused_meshes import part_of, pieces
from viewsphere.reconstruction.support import Support

_STEEP_COSINE = 0.8
"""A surface that slopes by more than 37° is a wall or an edge."""
_SMALLEST_THING_MM2 = 300.0
"""A connected component with less surface than this is noise."""
_FLOATING_CLEARANCES = 5.0
"""A piece floats if its lowest point lies this many clearances over the support."""
_HANGING_SHARE = 0.2
"""A loose part of an object has at most this share of its surface, and lies within this share of its size."""
_OUTLINE_SIDES = 16
"""A piece's outline on the support is taken as a convex polygon with this many sides."""
_OUTLINE_MARGIN_VOXELS = 3
"""That polygon is widened by this many voxels."""


def least_heights(mesh: Mesh, support: Support) -> Array:
    """Returns how far each face must lie over its support to be told from it. Level faces need more."""
    steep = mesh.face_normals @ support.plane[:3] < _STEEP_COSINE
    return np.where(steep, 1, 2) * support.clearance


def things_on(support: Support, mesh: Mesh) -> Mesh:
    """Returns the surface over the support, without the specks and the low bumps that noise makes."""
    levels = support.heights(mesh.vertices)[mesh.faces].min(1)
    standing = levels > least_heights(mesh, support)
    above = part_of(mesh, standing)
    if len(above.faces):
        piece = pieces(above)
        tall = np.bincount(piece, levels[standing] > 2 * support.clearance) > 0
        above = part_of(above, (tall & (np.bincount(piece, above.face_areas) > _SMALLEST_THING_MM2))[piece])
    if not len(above.faces):
        raise FitError("The views show nothing on the table.")
    return above


def whole_thing(piece: Array, main: int, centres: Array, support: Support, voxel: float) -> Array:
    """Returns the mask of the faces of one piece, and of the loose pieces that belong with it."""
    own = _with_fragments(piece, main, centres, support, voxel)
    return own | _hanging_from(own, piece, centres, support)


def _with_fragments(piece: Array, main: int, centres: Array, support: Support, voxel: float) -> Array:
    """Marks the faces of the main piece, and of the pieces that lie mostly over or under it.

    The inside of a cup is such a piece, when depth misses the rim.
    """
    feet = centres - np.outer(centres @ support.plane[:3], support.plane[:3])
    middle = feet[piece == main].mean(0)
    offsets = feet[piece == main] - middle
    axes = np.linalg.eigh(np.cov(offsets.T))[1][:, 1:]
    turns = np.linspace(0, 2 * np.pi, _OUTLINE_SIDES, endpoint=False)
    directions = axes @ [np.cos(turns), np.sin(turns)]
    within = (
        (feet - middle) @ directions < (offsets @ directions).max(0) + _OUTLINE_MARGIN_VOXELS * voxel
    ).all(1)
    return (np.bincount(piece, within) > 0.5 * np.bincount(piece))[piece]


def _hanging_from(own: Array, piece: Array, centres: Array, support: Support) -> Array:
    """Marks the faces of small floating pieces, for which the object is the nearest thing to hold them.

    The rose of a watering can is such a piece, when depth misses the spout.
    """
    sizes, levels = np.bincount(piece), support.heights(centres)
    lowest = np.array(scipy.ndimage.minimum(levels, piece, np.arange(len(sizes))))
    floating = ((lowest > _FLOATING_CLEARANCES * support.clearance) & (sizes < _HANGING_SHARE * own.sum()))[
        piece
    ]
    floating &= ~own
    hanging, holders = np.zeros(len(sizes), bool), np.flatnonzero(~floating)
    if floating.any():
        gaps, nearest = scipy.spatial.KDTree(centres[holders]).query(centres[floating])
        reach = _HANGING_SHARE * np.linalg.norm(np.ptp(centres[own], axis=0))
        for number in np.unique(piece[floating]):
            closest = np.where(piece[floating] == number, gaps, np.inf).argmin()
            hanging[number] = own[holders[nearest[closest]]] and gaps[closest] < reach
    return hanging[piece]


def bearer_of(piece: Array, fragment: int, centres: Array, support: Support, voxel: float) -> int:
    """Returns the largest piece that counts this one among its fragments, or else this one."""
    sizes, face = np.bincount(piece), np.argmax(piece == fragment)
    larger = np.argsort(-sizes)[: (sizes > sizes[fragment]).sum()]
    return next(
        (int(i) for i in larger if _with_fragments(piece, i, centres, support, voxel)[face]), fragment
    )
