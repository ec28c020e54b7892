"""Tells from depth whether the parts moved between two rings, however far apart the rings are.

A camera that sees past a point shows that the space there is free. So a part has moved if one ring measures
a surface where the other sees free space. Glass, glints and mixed pixels give false surfaces, so a point
counts only if a second view of its own ring measures it too, and none sees past it.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.acquisition.capture.parts import TALLEST_PART, Picture
from viewsphere.arrays import Array
from viewsphere.calibration.depth.depth_view import DepthView
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel

_LEAST_REACH = 1.5
"""Millimetres to either side of a point that must be free too, since outlines in depth are ragged."""
_WITNESS_SHARE = 0.25
"""This share of the other ring's views must see past a point. The part itself hides it from many."""
_CELL, _NEIGHBOURHOOD = 5.0, 7
"""Points are counted in squares of so many cells of so many millimetres, which is about a small part."""
_LEAST_AREA = 150.0
"""A neighbourhood is judged if it has so many mm² of surface, in the mean over a ring's views."""
_PART_CELLS = 21
"""The place that a part has left and the one that it has entered lie within a square of so many cells."""
_SHARE_OF_A_SLIDE, _SHARE_OF_A_REMOVAL = 0.35, 0.9
"""The share of a neighbourhood that is vacated: in both rings by a slide, and in one by a removal.

Path-traced glass and steel that stand still reach 0.3 in both, and misregistered depth 0.7 in one.
"""


def find_vacated(
    field: MarkerField,
    camera: CameraModel,
    before: Sequence[Picture],
    after: Sequence[Picture],
    tolerance: float,
) -> tuple[float, float] | None:
    """The x and y in the world of a surface that one ring has and the other sees past, if there is one.

    The pictures hold depth in millimetres. A slide of up to `tolerance` mm is let pass.
    """
    reach = max(tolerance, _LEAST_REACH)
    rings = [
        [view for picture in ring if (view := DepthView(field, camera, *picture, reach)).usable]
        for ring in (before, after)
    ]
    if min(map(len, rings)) < 2:
        return None
    corners = field.corners.reshape(-1, 3)
    edges = [np.arange(corners[:, axis].min(), corners[:, axis].max(), _CELL) for axis in (0, 1)]
    left, entered = _vacated_share(rings[0], rings[1], edges), _vacated_share(rings[1], rings[0], edges)
    slid = np.minimum(cv2.dilate(left, np.ones((_PART_CELLS,) * 2, np.uint8)), entered) / _SHARE_OF_A_SLIDE
    evidence = np.maximum(slid, np.maximum(left, entered) / _SHARE_OF_A_REMOVAL)
    if evidence.max() < 1:
        return None
    x, y = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(edges[0][x]), float(edges[1][y])


def _vacated_share(own: list[DepthView], other: list[DepthView], edges: list[Array]) -> Array:
    """For the neighbourhood of each cell, the share of `own`'s surface that `other` sees past."""
    points = np.vstack([view.points for view in own])
    points = points[points[:, 2] < TALLEST_PART]
    points = points[np.sum([view.sees(points) for view in own], axis=0) > 1]
    points = points[~np.any([view.sees_past(points) for view in own], axis=0)]
    vacated = np.mean([view.sees_past(points) for view in other], axis=0) >= _WITNESS_SHARE
    gone, present = (
        cv2.boxFilter(
            np.histogram2d(some[:, 0], some[:, 1], edges)[0], -1, (_NEIGHBOURHOOD,) * 2, normalize=False
        )
        for some in (points[vacated], points)
    )
    return gone / np.maximum(present, _LEAST_AREA * len(own) / own[0].area_per_point)
