"""Guessing poses, and sifting thousands of guesses down to a few that fit."""

from collections.abc import Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.registration.icp import step_about
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model

_FEW_VIEWS, _MORE_VIEWS = 3, 6
_ROUGH = 1.5
"""The tolerance_factor for poses that have had little refinement."""
COARSE = (0.12, 0), (0.08, 0), (0.06, 0)
FINE = (0.08, 6), (0.06, 5), (0.06, 4), (0.05, 3)
FINEST = (0.05, 3), (0.05, 2.5), (0.05, 2)
"""The reaches of ICP's steps: see `Explanation.refine`."""
_APART = 0.05
"""In diameters. Of poses that are closer, only the best is kept."""
_LAID_PER_VOTE = 10
_HOPELESS = 0.45
"""Refinement does not raise a pose's score by more than this."""
MOST_NEAR_SYMMETRIES = 48


def generate_hypotheses(
    model: Model,
    points: OrientedPoints,
    supports: Sequence[Array],
    known: Explanation,
    voters: int,
    random: np.random.Generator,
) -> Array:
    """A pose from the point-pair votes of each of the first points, and poses that rest on a support.

    A part that is small, or mostly hidden, has too few pairs, but is likely to lie on the table.
    """
    if len(points) < 10:
        return np.zeros((0, 4, 4))
    poses = [model.pairs.vote(points, voters)[0]]
    for support in supports:
        laid = model.solid.laid_on(
            support, points[: 4 * voters], _LAID_PER_VOTE * voters // len(supports), random
        )
        laid = _best(model, laid, known.some_views(2), 24, len(laid) // 4, _ROUGH)
        poses.append(_best(model, laid, known.some_views(_FEW_VIEWS), 48, len(laid) // 4, _ROUGH))
    return np.vstack(poses)


def near_symmetric_poses(model: Model, T_world_model: Array) -> Array:
    """The poses in which the model would look much the same, the given one first."""
    symmetries = model.coarse_symmetries.transforms(24)
    return T_world_model @ np.vstack(
        [model.near_symmetries[:MOST_NEAR_SYMMETRIES], symmetries[1 : MOST_NEAR_SYMMETRIES + 1]]
    )


def perturbed(
    model: Model, poses: Array, count: int, random: np.random.Generator, reach: float = 0.1
) -> Array:
    """`count` poses near the given ones, from barely moved to about `reach` diameters off."""
    spreads = np.geomspace(0.15 * reach, reach, count)[:, None] * np.repeat([2.0, model.diameter / 2], 3)
    return poses[np.arange(count) % len(poses)] @ step_about(
        spreads * random.normal(size=(count, 6)), model.centre
    )


def slid_along_faces(model: Model, T_world_model: Array, count: int, random: np.random.Generator) -> Array:
    """The pose slid along its own faces, and given quarter turns on them. Neither votes nor ICP do that."""
    faces = model.surface[random.integers(len(model.surface), size=count)]
    angles = random.integers(4, size=count) * np.pi / 2 + random.normal(0, 0.08, count)
    slides = np.cross(
        faces.normals, np.geomspace(0.03, 0.15, count)[:, None] * random.normal(size=(count, 3))
    )
    steps = np.hstack([angles[:, None] * unit(faces.normals), model.diameter * slides])
    return T_world_model @ step_about(steps, model.centre)


def prune(model: Model, poses: Array, known: Explanation, kept: int, to_beat: float = -np.inf) -> Array:
    """The best `kept` distinct poses that the guesses lead to, the best first.

    Each stage uses more views and points on fewer poses, and drops those that cannot come near `to_beat`.
    """
    few, more = known.some_views(_FEW_VIEWS), known.some_views(_MORE_VIEWS)
    poses = _best(model, few.refine(model, poses, 48, COARSE), few, 60, 8 * kept, _ROUGH, 0.06)
    return _best(
        model, few.refine(model, poses, 100, FINE), more, 120, 2 * kept, 1, _APART, to_beat - _HOPELESS
    )


def refine_with_restarts(
    model: Model,
    poses: Array,
    known: Explanation,
    kept: int,
    restarts: int,
    random: np.random.Generator,
    apart: float = _APART,
) -> Array:
    """Edges hold ICP in the nearest of many small hollows, so it is restarted round the best poses.

    One view leaves more hollows than three do, and leaves the time to try them: the views share the restarts.
    """
    if not len(poses):
        return poses
    few, more = known.some_views(_FEW_VIEWS), known.some_views(_MORE_VIEWS)
    if len(poses) > 3 * kept:
        poses = _best(model, few.refine(model, poses, 100, FINE), more, 200, 3 * kept, 1, apart)
    for parents in (kept + 2, kept // 2 + 1) if restarts else ():
        shifted = few.refine(
            model, perturbed(model, poses[:parents], restarts // 2 // len(few.views), random), 100, FINE
        )
        poses = np.vstack([poses, _best(model, shifted, few, 120, kept, 1, 0.02)])
        poses = _best(model, poses, more, 200, kept + 2, 1, apart)
    return refine_in_all_views(model, poses[: kept + 2], known, kept, apart)


def refine_in_all_views(
    model: Model, poses: Array, known: Explanation, kept: int, apart: float = _APART
) -> Array:
    """The best `kept` distinct poses, after the last steps of ICP in all views."""
    return _best(
        model,
        known.refine(model, poses, known.points_per_view // 2, FINEST),
        known,
        known.points_per_view,
        kept,
        1,
        apart,
    )


def _best(
    model: Model,
    poses: Array,
    known: Explanation,
    points: int,
    kept: int,
    tolerance_factor: float,
    apart: float = 0.0,
    least: float = -np.inf,
) -> Array:
    scores = known.score(model, poses, points, tolerance_factor)
    poses = poses[np.argsort(-scores)[: np.count_nonzero(scores > least)]]
    return poses[model.distinct(poses, apart, kept)] if apart else poses[:kept]
