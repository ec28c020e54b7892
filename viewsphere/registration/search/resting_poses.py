"""The orientations and heights at which a model is swept over a plane, from the likeliest to the rarest."""

from enum import Enum, auto

import numpy as np
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.geometry.surface import spread_directions
from viewsphere.registration.search.model import Model

_TURNS = 36
"""The turns about the vertical. Half a step moves the model's rim by about one voxel of the sweep."""
_TILTS, _SAME_TILT = 400, np.cos(np.radians(8))
"""The upward directions of a leaning model, about 10° apart. Nearer ones are the same, up to symmetry."""
_MOST_STABLE, _MOST_RAISED = 24, 8
"""Only this many of the likeliest stable poses are tried on the plane, and above it."""
_HEIGHT_STEP = 1 / 16
"""The step between heights, in diameters."""
_LOWEST, _HIGHEST = -0.25, 1.5
"""A raised model stands between these heights, in diameters. The plane may be stated too high."""
_ROUND_A_POINT = 0.4
"""A point of the surface lies within this many diameters of the centre's height, but for a model's tips."""


class Stance(Enum):
    """How a model is held up."""

    RESTING = auto()
    """It lies on the plane in a stable pose."""
    RAISED = auto()
    """It lies in a stable pose on something level, such as a pedestal or another part."""
    LEANING = auto()
    """It touches the plane, in any orientation."""
    FREE = auto()
    """It has any orientation, round a known height."""


def poses_over_origin(model: Model, stance: Stance, height: float = 0.0) -> Array:
    """Returns (n, 4, 4) T_plane_model with the model's centre on the z axis. `height` is for `FREE`."""
    if stance in (Stance.LEANING, Stance.FREE):
        ups = _distinct_ups(model, spread_directions(_TILTS))
    else:
        # People stand things on the base that they were designed with, however seldom they would fall on it.
        axes = np.vstack([np.eye(3), -np.eye(3)])
        bases = axes[(axes @ model.solid.ups.T).max(1) > _SAME_TILT]
        ups = _distinct_ups(model, np.vstack([bases.repeat(len(model.solid.ups), 0), model.solid.ups]))
        ups = ups[: _MOST_RAISED if stance is Stance.RAISED else _MOST_STABLE]
    tilts = np.array([Rotation.align_vectors((0, 0, 1), up)[0].as_matrix() for up in ups])
    turns = Rotation.from_rotvec(np.outer(np.arange(_TURNS), (0, 0, 2 * np.pi / _TURNS))).as_matrix()
    R = (turns @ tilts[:, None]).reshape(-1, 3, 3)
    poses = np.tile(np.eye(4), (len(R), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = R, -R @ model.viewpoints.centre
    if stance is Stance.FREE:
        lifts = height + model.diameter * np.arange(-_ROUND_A_POINT, _ROUND_A_POINT, 1.5 * _HEIGHT_STEP)
    else:
        poses[:, 2, 3] = -(R[:, 2] @ model.solid.corners.T).min(1)
        lifts = model.diameter * (
            np.arange(_LOWEST, _HIGHEST, _HEIGHT_STEP) if stance is Stance.RAISED else np.zeros(1)
        )
    raised = np.repeat(poses[None], len(lifts), axis=0)
    raised[..., 2, 3] += lifts[:, None]
    return raised.reshape(-1, 4, 4)


def _distinct_ups(model: Model, ups: Array) -> Array:
    """Returns one direction for each group that is the same up to symmetry, the largest group first."""
    symmetries, kept, sizes = model.coarse_symmetries.transforms(_TURNS)[:, :3, :3], [], []
    while len(ups):
        same = (ups @ (symmetries @ ups[0]).T).max(1) > _SAME_TILT
        kept.append(ups[0])
        sizes.append(-same.sum())
        ups = ups[~same]
    return np.array(kept)[np.argsort(sizes, kind="stable")]
