"""Tests of a pose against the images, whatever its rivals: free space, outline, the table and colour.

Each test is one thing that the images plainly show. Allowances are in units of the sensor's measured
tolerance, so a test means the same on any sensor.
"""

from collections.abc import Iterator

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.transforms import apply, invert
from viewsphere.registration.search.evidence import (
    AREA,
    BURIED,
    COLOUR_FOUND,
    COLOURED,
    DROP,
    FLUSH,
    MODEL_VARIANCE,
    ON,
    OUTLINE,
    OVERHANG,
    SHOWN,
    THROUGH,
    UNDECIDED,
)
from viewsphere.registration.search.explanation import BLURRING_TOLERANCE, Explanation
from viewsphere.registration.search.inspection import Inspection
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.scoring import colour_correlation
from viewsphere.registration.search.view_maps import BACKGROUND, ViewMaps

SUNK_CLAUSE = "it would lie inside the surface that things stand on"
_LARGEST_RIM = 1 / 3
"""Beyond this `rim_share`, the sensor does not resolve the object."""
_OUTLIER_SHARE, _MISALIGNED_SHARE = 0.02, 0.06
"""Any sensor gets the first share of a model wrong, and one whose depth is misaligned the second."""
_LEAST_DROP = 1 / 6
"""Depth must fall away along this share of the outline. Behind a printed shape it does so nowhere."""
_LEAST_ON = 0.4
"""Depth must agree with this share of the surface that it shows. Noise at the tolerance leaves 0.8."""
_TILT = 0.025
"""A corner dips by this share of the diameter when a pose is tilted by 3°."""
_LEAST_COLOUR, _LEAST_PATTERN, _PATTERNED = 0.25, 0.15, 0.08**2
"""The hue must match on the first share, and a print must correlate by the second. A model has a print if the
variance of its colour is above the third.
"""
_LEAST_TESTED = 0.05
"""Depth and colour are tested only if they cover this share of the surface."""
_LEAST_BURIED = 0.02
"""The test for a sunken pose is slow, so it runs only if this share of the surface is in the background."""
_PLANE_VIEWS, _PLANE_STRIDE, _LEAST_PLANE_POINTS = 4, 3, 50
"""The plane under a pose is fitted to every third background point of a few views, if there are enough."""
_PLANE_RADIUS = 0.75
"""Those points lie within this many diameters of the model's centre."""
_SUNK_TOLERANCES = 2
"""A corner is below that plane if it lies this many of the sensor's tolerances beyond it."""


def inconsistencies(pose: Inspection, model: Model, known: Explanation) -> Iterator[str]:
    """Yields a clause for each thing in the images that contradicts the pose."""
    evidence, rim = pose.evidence.mean(0), rim_share(pose, model, known)
    if (shown := evidence[SHOWN]) > _LEAST_TESTED:
        if rim > _LARGEST_RIM:
            yield "it is too small or too far away for this sensor's depth"
        if evidence[THROUGH] > max(rim, _MISALIGNED_SHARE) * _blur(known) * shown:
            yield "depth shows empty space where part of it would be"
        elif evidence[ON] < _LEAST_ON * shown:
            yield f"depth agrees with only {evidence[ON] / shown:.0%} of its surface"
        if evidence[OVERHANG] > max(rim, _OUTLIER_SHARE) + _OUTLIER_SHARE:
            yield "the surface there runs on past its outline, so it is part of something larger"
        elif evidence[DROP] + evidence[UNDECIDED] < _LEAST_DROP * min(evidence[OUTLINE], shown):
            yield "it does not stand out in depth from what surrounds it"
    if evidence[BURIED] + evidence[FLUSH] > _LEAST_BURIED and _is_sunk(pose, model, known):
        yield SUNK_CLAUSE
    if (coloured := evidence[COLOURED]) > _LEAST_TESTED:
        if evidence[COLOUR_FOUND] < _LEAST_COLOUR * coloured:
            yield "what is there has another colour than the model"
        elif (
            evidence[MODEL_VARIANCE] > _PATTERNED * coloured and colour_correlation(evidence) < _LEAST_PATTERN
        ):
            yield "the model's print is not seen there"


def visible_shares(pose: Inspection) -> Array:
    """Returns the share of the model that each view shows. Where depth is missing, the outline tells."""
    surface = pose.evidence[:, SHOWN] + pose.evidence[:, FLUSH]
    return np.where(surface > 0, (surface + pose.evidence[:, OUTLINE]) / 2, pose.evidence[:, OUTLINE])


def rim_share(pose: Inspection, model: Model, known: Explanation) -> float:
    """Returns the depth tolerance over the silhouette's width: the share in which depth is unsure."""
    width = pose.evidence[:, AREA].mean() / model.diameter
    return _tolerance_mm(pose, model, known) / max(width, 1e-9)


def has_depth(view: ViewMaps) -> bool:
    """Tells whether a view has any depth, from a sparse sample of its pixels."""
    return bool(view.points[::8, ::8, 2].any())


def _tolerance_mm(pose: Inspection, model: Model, known: Explanation) -> float:
    """Returns the mean depth tolerance of the views at the model's distance."""
    centre = apply(pose.T_world_model, model.centre)
    views = [view for view in known.views if has_depth(view)] or known.views
    return float(np.mean([view.tolerance * abs(apply(view.T_camera_world, centre)[2]) for view in views]))


def _blur(known: Explanation) -> float:
    """Returns how much of the rim the best of the sensors may lose, from 0 to 1."""
    return min(min(view.tolerance for view in known.views) / BLURRING_TOLERANCE, 1.0) ** 2


def _is_sunk(pose: Inspection, model: Model, known: Explanation) -> bool:
    """Tells whether the model reaches through the background round it, which need be flat only there."""
    centre, points, normals = apply(pose.T_world_model, model.centre), [], []
    for view in known.views[:_PLANE_VIEWS]:
        places = np.flatnonzero(view.state == BACKGROUND)[::_PLANE_STRIDE]
        T = invert(view.T_camera_world)
        seen = apply(T, view.points.reshape(-1, 3)[places] - view.depth_shift)
        near = np.linalg.norm(seen - centre, axis=1) < _PLANE_RADIUS * model.diameter
        points.append(seen[near])
        normals.append(view.normals.reshape(-1, 3)[places[near]] @ T[:3, :3].T)
    if sum(map(len, points)) < _LEAST_PLANE_POINTS:
        return False
    tolerance = _tolerance_mm(pose, model, known)
    plane = dominant_plane(np.vstack(points), np.vstack(normals), tolerance)[0]
    heights = apply(pose.T_world_model, model.solid.corners) @ plane[:3] + plane[3]
    # What lies wholly beyond a wide surface is hidden by it, as by the wall of a bin.
    below = -_SUNK_TOLERANCES * tolerance
    return bool(heights.min() < below - _TILT * model.diameter and heights.max() > below)
