"""Tells whether the parts moved while the jig was tilted, from pictures at two elevations.

The two rays to a corner that has stayed put must cross. If it slid, they miss each other by the sideways
share of that slide. So the corners of one part, seen from several azimuths, vote for the slide itself.
"""

import math

import cv2
import numpy as np

from viewsphere.acquisition.capture.parts import TALLEST_PART, Picture, rectified
from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import invert

_NEAREST_DEGREES, _FURTHEST_DEGREES = 2.0, 50.0
"""The range of angles between the two lines of sight. Beyond it, corners no longer look alike."""
_FINEST_CELL, _MAX_CELLS = 0.5, 1000
"""The least millimetres per cell of the rectified pictures, and their most cells across."""
_PATCH = 6
"""Cells from a corner to the edge of what is matched."""
_WIDEST_SLIDE = 8.0
"""The longest slide that is sought, in millimetres."""
_LEAST_CORRELATION = 0.9
_LOWEST_CORNER = 3.0
"""Millimetres. A lower corner is print on the table, which cannot slide."""
_NEIGHBOURHOOD = 30.0
"""Corners within so many millimetres are taken to be of one part."""
_AGREEMENT = 0.45
"""Millimetres within which a corner bears a slide out."""
_FEWEST_VOTES, _MAJORITY, _LEAD = 8, 0.5, 2
"""A slide needs so many votes, this share of its neighbourhood, and this lead over standing still."""
_TALLEST_SHARE = 0.4
"""Matches are sought for corners up to this share of the field's width above the table."""
_MOST_CORNERS, _CORNER_QUALITY = 1500, 0.002
"""For Shi and Tomasi's detector. The quality is low, since a part's corners are faint beside a marker's."""
_RATIO_TEST, _RATIO_MARGIN = 1.5, 0.01
"""The second-best match must fall short of a perfect correlation by this much more than the best."""
_MISMATCH_PER_DEGREE = 0.05
"""Millimetres by which the corners of a rounded part seem to slide, for each degree between the rings."""
_SLIDE_STEP = 0.25
"""Millimetres between the slides that are voted on."""


def triangulate_corners(field: MarkerField, camera: CameraModel, before: Picture, after: Picture) -> Array:
    """Matches corners between two pictures, and intersects their rays.

    Returns (n, 5) for the corners above the table: x and y in the world, the level part of the direction in
    which the rays miss each other, and by how many millimetres they do.
    """
    corners = field.corners.reshape(-1, 3)
    middle, side = np.append(corners[:, :2].mean(0), 0), float(np.ptp(corners[:, :2], axis=0).max())
    centres = np.array([invert(T)[:3, 3] for _, T in (before, after)])
    sights = unit(middle - centres)
    apart = math.acos(min(sights[0] @ sights[1], 1))
    if not _NEAREST_DEGREES < math.degrees(apart) < _FURTHEST_DEGREES:
        return np.empty((0, 5))
    cell = max(float(np.linalg.norm(middle - centres[0])) / camera.fx, _FINEST_CELL, side / _MAX_CELLS)
    cells, across = 8 * math.ceil(side / cell / 8), unit(np.cross(*sights))
    steps = [cell * np.array([across, np.cross(sight, across)]) for sight in sights]
    grids = [np.vstack([step, middle - cells / 2 * step.sum(0)]) for step in steps]
    (old, seen), (new, _) = (
        rectified(g, cells, camera, p) for g, p in zip(grids, (before, after), strict=True)
    )
    reach = math.ceil(_WIDEST_SLIDE / cell), math.ceil(_TALLEST_SHARE * side * apart / cell)
    matches = _matches(old, new, seen, reach)
    rays = [unit(matches[:, k] @ grids[k][:2] + grids[k][2] - centres[k]) for k in (0, 1)]
    points, normals = _closest_approach(centres, rays)
    raised = (points[:, 2] > _LOWEST_CORNER) & (points[:, 2] < TALLEST_PART)
    keep = raised & (np.linalg.norm(points[:, :2] - middle[:2], axis=1) < side / 2)
    return np.column_stack([points[:, :2], normals[:, :2], normals @ (centres[1] - centres[0])])[keep]


def _matches(old: Array, new: Array, seen: Array, reach: tuple[int, int]) -> Array:
    """(n, 2, 2): corners of `old`, each with its one clear match in `new` within `reach` columns and rows."""
    wide, high = reach[0] + _PATCH, reach[1] + _PATCH
    inner = np.zeros(old.shape, np.uint8)
    inner[_PATCH:-_PATCH, wide:-wide] = seen[_PATCH:-_PATCH, wide:-wide]
    new = cv2.copyMakeBorder(new, high, high, 0, 0, cv2.BORDER_REPLICATE)
    corners = cv2.goodFeaturesToTrack(old, _MOST_CORNERS, _CORNER_QUALITY, _PATCH, mask=inner, blockSize=5)
    found = []
    for x, y in [] if corners is None else corners.reshape(-1, 2).astype(int).tolist():
        patch = old[y - _PATCH : y + _PATCH + 1, x - _PATCH : x + _PATCH + 1]
        scores = cv2.matchTemplate(
            new[y : y + 2 * high + 1, x - wide : x + wide + 1], patch, cv2.TM_CCOEFF_NORMED
        )
        _, best, _, (column, row) = cv2.minMaxLoc(scores)
        if best < _LEAST_CORRELATION or not (0 < column < 2 * reach[0] and 0 < row < 2 * reach[1]):
            continue
        right, down = (
            _parabola_peak(scores[row, column - 1 : column + 2]),
            _parabola_peak(scores[row - 1 : row + 2, column]),
        )
        scores[:, max(column - 1, 0) : column + 2] = 0  # another row is only another height
        if 1 - scores.max() > _RATIO_TEST * (1 - best) + _RATIO_MARGIN:
            found.append([(x, y), (x + column + right - reach[0], y + row + down - reach[1])])
    return np.reshape(found, (-1, 2, 2))


def _parabola_peak(three: Array) -> float:
    """Where the parabola through three neighbouring scores peaks, from the middle one."""
    left, top, right = three.tolist()
    return (right - left) / (2 * max(2 * top - left - right, 1e-9))


def _closest_approach(centres: Array, rays: list[Array]) -> tuple[Array, Array]:
    """Where each pair of rays comes closest, and the direction across both."""
    normals, baseline = np.cross(rays[0], rays[1]), centres[1] - centres[0]
    along = (np.cross(baseline, rays[1]) * normals).sum(1) / (normals**2).sum(1)
    return centres[0] + along[:, None] * rays[0], unit(normals)


def shortest_slide(tolerance: float, pixel: float, degrees: float) -> float:
    """The tolerance for `find_slide`, given a `pixel`'s millimetres and the `degrees` between the rings.

    Corners match only to about a pixel, and worse from further apart. A shorter slide can win by chance.
    """
    return max(tolerance, pixel, _MISMATCH_PER_DEGREE * degrees)


def find_slide(corners: Array, tolerance: float) -> tuple[float, float] | None:
    """The x and y in the world of corners that together slid by over `tolerance` mm, if any did.

    Rows of `triangulate_corners` vote on a grid of slides, as in a Hough transform. Where edges at two depths
    meet, or a glint sits, rays miss too; but not as their neighbours do.
    """
    places, directions, misses = corners[:, :2], corners[:, 2:4], corners[:, 4]
    steps = np.arange(-_WIDEST_SLIDE, _WIDEST_SLIDE + _SLIDE_STEP / 2, _SLIDE_STEP)
    slides = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    near = (np.linalg.norm(places[:, None] - places, axis=2) < _NEIGHBOURHOOD).astype(np.float32)
    votes = near @ (np.abs(directions @ slides.T - misses[:, None]) < _AGREEMENT).astype(np.float32)
    lengths = np.linalg.norm(slides, axis=1)
    best, still = votes.max(1), votes[:, lengths <= tolerance].max(1)
    slid = (best >= _FEWEST_VOTES) & (best >= _MAJORITY * near.sum(1)) & (best >= _LEAD * still)
    if not slid.any():
        return None
    x, y = places[(best * slid).argmax()]
    return float(x), float(y)
