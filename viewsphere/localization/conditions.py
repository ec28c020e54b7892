"""What the best instances in an image say about the rest: the sensor's noise, their colour, the table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.surface import Cloud
from viewsphere.localization.aspects import Aspects
from viewsphere.localization.choosing import Found
from viewsphere.localization.explanation import Explanation
from viewsphere.localization.frame import Frame
from viewsphere.segmentation.pixels import dot

_TOLERANCE_IN_MISFITS, _TOLERANCES = 5.0, (0.0015, 0.008)
_TOUCHING = 0.005
"""Of the distance."""
_SAME_COLOUR, _OTHER_COLOUR, _LEAST_TRUST = 0.03, 0.06, 0.25


def learn_conditions(
    models: Mapping[int, Aspects], found: list[Found], start: Explanation, planes: list[Array]
) -> Explanation:
    best = sorted(found, key=lambda instance: -instance.score)[: len(found) // 2 + 1]
    placed = [(models[instance.obj_id], instance.T_camera_model) for instance in best]
    looks = [look for model, T in placed if (look := _look(model, T, start.frame))]
    if not looks:
        return start
    misfits, colours = map(np.array, zip(*looks, strict=True))
    # The closer the tolerance, the fewer things look alike.
    tolerance = float(np.clip(_TOLERANCE_IN_MISFITS * np.median(misfits), *_TOLERANCES))
    frame = replace(start.frame, tolerance=tolerance, trust=_trust(colours, start.frame))
    return replace(start, frame=frame, table=_table(placed, planes))


def _look(model: Aspects, T_camera_model: Array, frame: Frame) -> tuple[float, Array] | None:
    """The median gap to the depth that shows a pose, as a share of the distance; and the median colour."""
    rows = model.surface[model.facing(T_camera_model[None])[0]]
    surface = Cloud(rows[:, :3], rows[:, 3:]).transformed(T_camera_model)
    pixels = frame.pixels(surface.points)
    offsets = (frame.surface(pixels)[0] - surface.points) / surface.points[:, 2:]
    if not (shown := np.abs(offsets[:, 2]) < 0.012).any():
        return None
    gaps = np.abs(dot(offsets, surface.normals))
    return float(np.median(gaps[shown])), np.median(frame.colours[pixels[shown]], axis=0)


def _trust(colours: Array, frame: Frame) -> Array:
    """Where nearly all instances have one colour, things of another are more likely clutter."""
    usual = np.median(colours, axis=0).astype(np.float32)
    if (np.abs(colours - usual).max(1) < _SAME_COLOUR).sum() < max(3, 0.75 * len(colours)):
        return frame.trust
    offsets = (frame.colours - usual).reshape(frame.points.shape)
    return np.where(dot(offsets, offsets) > _OTHER_COLOUR**2, np.float32(_LEAST_TRUST), frame.trust)


def _table(placed: list[tuple[Aspects, Array]], planes: list[Array]) -> Array | None:
    """The plane that carries most instances and cuts fewest.

    A crowded table may show too little of itself, but lies parallel to the floor.
    """
    touching = _TOUCHING * np.array([T[2, 3] for _, T in placed])
    table, most = None, 0.0
    for plane in planes:
        lifts = np.hstack([model.solid.stance(T[None], plane)[0] for model, T in placed])
        for level, doubt in [(0.0, 0.0), *((lift, -1.5) for lift in lifts)]:
            carried = np.abs(lifts - level) < touching
            if (support := doubt + carried.sum() - 2 * (lifts - level < -3 * touching).sum()) > most:
                table, most = plane - [0, 0, 0, level and np.median(lifts[carried])], support
    return table
