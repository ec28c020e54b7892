"""Following each instance through a sequence. Neither T-LESS nor BOP gives instances an id."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.sequence import Sequence
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert

Track = tuple[int, int]
"""An instance is known by its object's id and its number among that object's instances, from 0."""


def instance_tracks(sequence: Sequence, model_of: Callable[[int], Mesh]) -> dict[int, list[Track]]:
    """Names each instance of each view, by the view's number and in the order of its ground truth.

    An instance is the one that was last seen nearest to its place in the world, within its own diameter. In a
    view without a camera pose, an object's instances are taken in the order of the list.
    """
    last_seen: dict[int, list[Array]] = defaultdict(list)
    tracks = {}
    for view in sequence:
        named: dict[int, Track] = {}
        for obj_id in {instance.obj_id for instance in view.instances}:
            indices = [i for i, instance in enumerate(view.instances) if instance.obj_id == obj_id]
            numbers = list(range(len(indices)))
            if view.T_camera_world is not None:
                places = [
                    (invert(view.T_camera_world) @ view.instances[i].T_camera_model)[:3, 3] for i in indices
                ]
                numbers = _follow(last_seen[obj_id], places, model_of(obj_id).diameter)
            named |= {index: (obj_id, number) for index, number in zip(indices, numbers, strict=True)}
        tracks[view.number] = [named[index] for index in range(len(view.instances))]
    return tracks


def _follow(last_seen: list[Array], places: list[Array], reach_mm: float) -> list[int]:
    """Gives the index in `last_seen` of each place, and enters the places there."""
    numbers = {}
    if last_seen:
        distances = np.minimum(scipy.spatial.distance.cdist(places, last_seen), reach_mm)
        pairs = zip(*scipy.optimize.linear_sum_assignment(distances), strict=True)
        numbers = {int(new): int(old) for new, old in pairs if distances[new, old] < reach_mm}
    for index, place in enumerate(places):
        if index in numbers:
            last_seen[numbers[index]] = place
        else:
            numbers[index] = len(last_seen)
            last_seen.append(place)
    return [numbers[index] for index in range(len(places))]
