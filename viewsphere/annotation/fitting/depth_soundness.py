"""Whether a sensor's depth shows one instance, or misses it as it does glass, bare metal and glossy black."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.annotation.fitting.crops import ViewCrop
from viewsphere.annotation.fitting.projected_model import DEPTH_TOLERANCE, ProjectedModel
from viewsphere.annotation.fitting.subsampling import subsample
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.model import Model

_VIEWS, _POINTS = 8, 150
"""Depth is sampled in this many views of each sensor, at about this many points."""
_SOUND_SHARE = 0.8
"""Sound depth lies on this share of the unhidden surface. A sensor loses the rest at rims and in shadows."""


def with_sound_depth(crops: Sequence[ViewCrop], model: Model, T_world_model: Array) -> list[ViewCrop]:
    """Returns the crops without the depth of each sensor that misses this instance. It still occludes."""
    sensors = {crop.sensor for crop in crops if crop.measured}
    unsound = {
        sensor
        for sensor in sensors
        if _agreeing_share([crop for crop in crops if crop.sensor == sensor], model, T_world_model)
        < _SOUND_SHARE
    }
    return [replace(crop, measured=None) if crop.sensor in unsound else crop for crop in crops]


def _agreeing_share(crops: Sequence[ViewCrop], model: Model, T_world_model: Array) -> float:
    agreeing = unhidden = 0
    for crop in subsample(crops, _VIEWS):
        projection = ProjectedModel(crop, model.mesh, model.edges, T_world_model, _POINTS)
        if projection.in_view and crop.measured:
            tolerance = DEPTH_TOLERANCE * projection.mm_per_px * projection.K[0, 0]
            gaps = crop.measured.behind(apply(T_world_model, projection.surface)) / tolerance
            agreeing += int(np.count_nonzero(np.abs(gaps) < 1))
            unhidden += int(np.count_nonzero(~(gaps < -2)))
    return agreeing / max(unhidden, 1)
