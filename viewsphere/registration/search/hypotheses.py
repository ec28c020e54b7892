"""Generating pose hypotheses, and pruning thousands of them to a few by coarse-to-fine ICP.

Poses are arrays (n, 4, 4) of T_world_model. `known` is the scene with the instances found so far.
"""

from collections.abc import Sequence

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.registration.icp import step_about
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model

_FEW_VIEWS, _MORE_VIEWS = 3, 6
"""The numbers of views in which the early and the middle stages work. The last stage uses all."""
_ROUGH = 1.5
"""The tolerances are widened by this factor for poses that have had little refinement."""
COARSE = (0.12, 0), (0.08, 0), (0.06, 0)
FINE = (0.08, 6), (0.06, 5), (0.06, 4), (0.05, 3)
FINEST = (0.05, 3), (0.05, 2.5), (0.05, 2)
"""Three schedules of ICP. Each step is a largest correspondence distance for depth, in diameters, and one for
edges, in pixels. 0 leaves the edges out."""
_APART = 0.05
"""Of poses that lie within this many diameters of each other, only the best is kept."""
_RESTING_PER_REFERENCE = 10
"""This many resting poses are drawn for each reference point, since they cost much less than its votes."""
_LARGEST_GAIN = 0.45
"""Refinement does not raise a pose's score by more than this."""
_LEAST_POINTS = 10
"""A scene with fewer points than this gives no hypotheses."""
_SCREENING_POINTS = 24
"""The surface points in each view by which resting poses are first screened."""
_COARSE_POINTS, _COARSE_SCORING_POINTS, _COARSE_APART = 48, 60, 0.06
"""The coarse stage's points in each view for ICP and for scoring, and its `_APART`."""
_FINE_POINTS, _FINE_SCORING_POINTS = 100, 120
"""The fine stage's points in each view for ICP and for scoring."""
_SAME_MINIMUM = 0.02
"""Restarts that end within this many diameters of each other have found the same local minimum."""
_RANKING_POINTS = 200
"""The points in each view by which restarted poses are ranked, whose scores differ little."""
_LEAST_PERTURBATION = 0.15
"""The smallest perturbation, as a share of the largest."""
_QUARTER_TURN_SIGMA = 0.08
"""The scatter of the quarter turns on a face, in radians."""
_SHORTEST_SLIDE, _LONGEST_SLIDE = 0.03, 0.15
"""The range of the standard deviation of a slide along a face, in diameters."""


def generate_hypotheses(
    model: Model,
    points: OrientedPoints,
    supports: Sequence[Array],
    known: Explanation,
    reference_points: int,
    random: np.random.Generator,
) -> Array:
    """Returns a pose from each reference point's votes, and poses that rest on a support.

    A part that is small, or mostly hidden, has too few pairs, but is likely to lie on the table. `supports`
    are the planes that may be the table.
    """
    if len(points) < _LEAST_POINTS:
        return np.zeros((0, 4, 4))
    poses = [model.pairs.vote(points, reference_points)[0]]
    for support in supports:
        laid = model.solid.laid_on(
            support,
            points[: 4 * reference_points],
            _RESTING_PER_REFERENCE * reference_points // len(supports),
            random,
        )
        scores = known.some_views(2).screen(model, laid, _SCREENING_POINTS, _ROUGH)
        laid = laid[np.argsort(-scores)[: len(laid) // 4]]
        poses.append(
            best_poses(model, laid, known.some_views(_FEW_VIEWS), _COARSE_POINTS, len(laid) // 4, _ROUGH)
        )
    return np.vstack(poses)


def near_symmetric_poses(model: Model, T_world_model: Array) -> Array:
    """Returns the poses in which the model would look much the same, the given one first."""
    return T_world_model @ model.similar_turns


def perturbed(
    model: Model, poses: Array, count: int, random: np.random.Generator, reach: float = 0.1
) -> Array:
    """Returns `count` random poses near the given ones, from barely moved to about `reach` diameters off."""
    spreads = np.geomspace(_LEAST_PERTURBATION * reach, reach, count)[:, None] * np.repeat(
        [2.0, model.diameter / 2], 3
    )
    return poses[np.arange(count) % len(poses)] @ step_about(
        spreads * random.normal(size=(count, 6)), model.centre
    )


def slid_along_faces(model: Model, T_world_model: Array, count: int, random: np.random.Generator) -> Array:
    """Returns `count` poses that are slid along one of the model's faces, and given quarter turns on it.

    Such a pose keeps the face where it is. Neither votes nor ICP would find it from the given one.
    """
    faces = model.surface[random.integers(len(model.surface), size=count)]
    angles = random.integers(4, size=count) * np.pi / 2 + random.normal(0, _QUARTER_TURN_SIGMA, count)
    slides = np.cross(
        faces.normals,
        np.geomspace(_SHORTEST_SLIDE, _LONGEST_SLIDE, count)[:, None] * random.normal(size=(count, 3)),
    )
    steps = np.hstack([angles[:, None] * unit(faces.normals), model.diameter * slides])
    return T_world_model @ step_about(steps, model.centre)


def prune(model: Model, poses: Array, known: Explanation, kept: int, to_beat: float = -np.inf) -> Array:
    """Returns twice `kept` distinct poses at most, the best that ICP reaches from the given ones, in order.

    Each stage uses more views and points on fewer poses, and drops those that cannot come near the score
    `to_beat`.
    """
    few, more = known.some_views(_FEW_VIEWS), known.some_views(_MORE_VIEWS)
    poses = best_poses(
        model,
        few.refine(model, poses, _COARSE_POINTS, COARSE),
        few,
        _COARSE_SCORING_POINTS,
        8 * kept,
        _ROUGH,
        _COARSE_APART,
    )
    return best_poses(
        model,
        few.refine(model, poses, _FINE_POINTS, FINE),
        more,
        _FINE_SCORING_POINTS,
        2 * kept,
        1,
        _APART,
        to_beat - _LARGEST_GAIN,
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
    """Returns the best `kept` poses, `apart` diameters from each other, after random restarts of ICP.

    Edges hold ICP in the nearest of many local minima, so it is restarted round the best poses. One view
    leaves more minima than three do, and leaves the time to try them: the views share the `restarts`.
    """
    if not len(poses):
        return poses
    few, more = known.some_views(_FEW_VIEWS), known.some_views(_MORE_VIEWS)
    if len(poses) > 3 * kept:
        poses = best_poses(
            model, few.refine(model, poses, _FINE_POINTS, FINE), more, _RANKING_POINTS, 3 * kept, 1, apart
        )
    for parents in (kept + 2, kept // 2 + 1) if restarts else ():
        restarted = few.refine(
            model,
            perturbed(model, poses[:parents], restarts // 2 // len(few.views), random),
            _FINE_POINTS,
            FINE,
        )
        poses = np.vstack(
            [poses, best_poses(model, restarted, few, _FINE_SCORING_POINTS, kept, 1, _SAME_MINIMUM)]
        )
        poses = best_poses(model, poses, more, _RANKING_POINTS, kept + 2, 1, apart)
    return refine_in_all_views(model, poses[: kept + 2], known, kept, apart)


def refine_in_all_views(
    model: Model, poses: Array, known: Explanation, kept: int, apart: float = _APART
) -> Array:
    """Returns the best `kept` distinct poses, after the last steps of ICP in all views."""
    return best_poses(
        model,
        known.refine(model, poses, known.points_per_view // 2, FINEST),
        known,
        known.points_per_view,
        kept,
        1,
        apart,
    )


def best_poses(
    model: Model,
    poses: Array,
    known: Explanation,
    points: int,
    kept: int,
    tolerance_factor: float,
    apart: float = 0.0,
    least: float = -np.inf,
) -> Array:
    """Returns the best `kept` poses that score above `least`, with non-maximum suppression if `apart` > 0."""
    scores = known.score(model, poses, points, tolerance_factor)
    poses = poses[np.argsort(-scores)[: np.count_nonzero(scores > least)]]
    return poses[model.distinct(poses, apart, kept)] if apart else poses[:kept]
