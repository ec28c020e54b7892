"""What can speak against a pose, whatever its rivals: each test is one thing that the images plainly show.

Allowances are in units of the sensor's measured tolerance, so a test means the same on any sensor.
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
from viewsphere.registration.search.view_maps import BACKGROUND

_LARGEST_RIM = 1 / 3
"""See `rim_share`. Beyond this the sensor does not resolve the object."""
_STRAY_PIXELS, _VIEW_SLIP = 0.02, 0.06
"""Shares of a model that any sensor gets wrong, and that a real one does if its depth has slipped."""
_LEAST_DROP = 1 / 6
"""Of the outline. Depth falls away behind a thing along its far side, and behind a printed shape nowhere."""
_LEAST_ON = 0.4
"""Of the surface that depth shows. Noise at the edge of the tolerance alone leaves 0.8."""
_TILT = 0.025
"""In diameters: how far a corner dips when a pose is tilted by 3°."""
_LEAST_COLOUR, _LEAST_PATTERN, _PATTERNED = 0.25, 0.15, 0.08**2
"""The match of hue; the correlation of a print; and the variance of colour from which a model has a print."""


def inconsistencies(pose: Inspection, model: Model, known: Explanation) -> Iterator[str]:
    """Each is a clause that says what was seen."""
    evidence, rim = pose.evidence.mean(0), rim_share(pose, model, known)
    if (shown := evidence[SHOWN]) > 0.05:
        if rim > _LARGEST_RIM:
            yield "it is too small or too far away for this sensor's depth"
        if evidence[THROUGH] > max(rim, _VIEW_SLIP) * _blur(known) * shown:
            yield "depth shows empty space where part of it would be"
        elif evidence[ON] < _LEAST_ON * shown:
            yield f"depth agrees with only {evidence[ON] / shown:.0%} of its surface"
        if evidence[OVERHANG] > max(rim, _STRAY_PIXELS) + _STRAY_PIXELS:
            yield "the surface there runs on past its outline, so it is part of something larger"
        elif evidence[DROP] + evidence[UNDECIDED] < _LEAST_DROP * min(evidence[OUTLINE], shown):
            yield "it does not stand out in depth from what surrounds it"
    if evidence[BURIED] + evidence[FLUSH] > 0.02 and _is_sunk(pose, model, known):
        yield "it would lie inside the surface that things stand on"
    if (coloured := evidence[COLOURED]) > 0.05:
        if evidence[COLOUR_FOUND] < _LEAST_COLOUR * coloured:
            yield "what is there has another colour than the model"
        elif (
            evidence[MODEL_VARIANCE] > _PATTERNED * coloured and colour_correlation(evidence) < _LEAST_PATTERN
        ):
            yield "the model's print is not seen there"


def visible_shares(pose: Inspection) -> Array:
    """For each view. Where depth is missing, the outline tells."""
    surface = pose.evidence[:, SHOWN] + pose.evidence[:, FLUSH]
    return np.where(surface > 0, (surface + pose.evidence[:, OUTLINE]) / 2, pose.evidence[:, OUTLINE])


def rim_share(pose: Inspection, model: Model, known: Explanation) -> float:
    """The depth tolerance over the silhouette's width: the share of it in which depth's edges stray."""
    width = pose.evidence[:, AREA].mean() / model.diameter
    return _tolerance_mm(pose, model, known) / max(width, 1e-9)


def _tolerance_mm(pose: Inspection, model: Model, known: Explanation) -> float:
    centre = apply(pose.T_world_model, model.centre)
    views = [view for view in known.views if view.points[::8, ::8, 2].any()] or known.views
    return float(np.mean([view.tolerance * abs(apply(view.T_camera_world, centre)[2]) for view in views]))


def _blur(known: Explanation) -> float:
    """From 0 to 1: how much of the rim the best of the sensors may lose."""
    return min(min(view.tolerance for view in known.views) / BLURRING_TOLERANCE, 1.0) ** 2


def _is_sunk(pose: Inspection, model: Model, known: Explanation) -> bool:
    """Whether the model reaches through the background round it, which need be flat only there."""
    centre, points, normals = apply(pose.T_world_model, model.centre), [], []
    for view in known.views[:4]:
        places = np.flatnonzero(view.state == BACKGROUND)[::3]
        T = invert(view.T_camera_world)
        seen = apply(T, view.points.reshape(-1, 3)[places] - view.depth_shift)
        near = np.linalg.norm(seen - centre, axis=1) < 0.75 * model.diameter
        points.append(seen[near])
        normals.append(view.normals.reshape(-1, 3)[places[near]] @ T[:3, :3].T)
    if sum(map(len, points)) < 50:
        return False
    tolerance = _tolerance_mm(pose, model, known)
    plane = dominant_plane(np.vstack(points), np.vstack(normals), tolerance)[0]
    heights = apply(pose.T_world_model, model.solid.corners) @ plane[:3] + plane[3]
    # What lies wholly beyond a wide surface is hidden by it, as by the wall of a bin.
    return bool(heights.min() < -2 * tolerance - _TILT * model.diameter and heights.max() > -2 * tolerance)
