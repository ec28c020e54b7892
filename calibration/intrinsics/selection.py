"""Chooses the lens model and the board's shape by their error on held-out views.

A model with more parameters must be clearly better. A lens model that folds back or has a pole inside the
image is penalised. Fisheye models are favoured once corners are 60° off the axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.intrinsics.adjustment import BoardFit, BoardShape, NormalEquations, adjust
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.lenses import LENS_MODELS, LensModel

_FLEX, _STRETCH, _CORNER = 0.005, 0.002, 0.001
"""Expected departures from the drawing, in board diagonals: a bow, a printer's stretch, one corner's own."""
_SHAPE_PENALTY = 1.02
"""A richer shape must lower the held-out error by this factor."""
_FOLD_PENALTY = 1.15
"""Multiplies the score of a lens model that turns back on itself inside the image."""
_WIDE_TANGENT = 1.73
"""Past 60° off the axis, a model in the tangent goes astray just beyond the last corner, as if it folded."""
_CHANCE_VIEWS = 20
"""With few views a model wins more easily by chance: at this many, penalties count twice."""
_MOST_FREE_CORNERS = 400
"""Each free corner adds three unknowns to a dense system."""
_TRIAL_ITERATIONS = 8
_FOLD_AMONG_CORNERS = 4
"""A fold among the corners that were seen is penalised this many times more."""


@dataclass(frozen=True)
class ModelChoice:
    """The winning fit, and the scores of all candidates."""

    system: NormalEquations
    lens_scores: dict[str, float]
    shape_scores: dict[str, float]
    """Mean held-out RMS of a view in pixels, by the name of each candidate."""


def fixed_shape(points: Array, name: str = "flat") -> BoardShape:
    """A board with these points and no freedom."""
    return BoardShape(name, points, np.zeros((len(points), 3, 0)))


def _shapes(board: Board) -> list[BoardShape]:
    """The shapes that compete with the flat board, the simpler first."""
    points = board.points
    diagonal = float(np.linalg.norm(np.ptp(points, axis=0)))
    x, y, _ = 2 * (points - points.mean(0)).T / diagonal
    bows = [np.outer(z - z.mean(), (0, 0, _FLEX)) for z in (x * x, x * y, y * y)]
    stretches = [_STRETCH * np.column_stack([a, b, 0 * x]) for a, b in ((x, -y), (y, x))]
    smooth = np.dstack(bows + stretches) * diagonal
    shapes = [BoardShape("bowed and stretched", points, smooth)]
    if len(points) <= _MOST_FREE_CORNERS:
        # One coefficient per coordinate, with the covariance of the smooth modes and the corner's own.
        modes = smooth.reshape(points.size, -1)
        covariance = modes @ modes.T + np.eye(points.size) * (_CORNER * diagonal) ** 2
        shapes.append(
            BoardShape("each corner free", points, np.linalg.cholesky(covariance).reshape(-1, 3, points.size))
        )
    return shapes


def _penalised_score(system: NormalEquations) -> float:
    lens, observed = system.fit.lens, system.fit.observed
    x, y, z = system.fit.in_camera[system.fit.seen].T
    too_wide = lens.model.lens == "opencv" and bool((np.hypot(x, y) > _WIDE_TANGENT * z).any())
    folds = _FOLD_PENALTY ** (
        (lens.folds_in_image or too_wide) + _FOLD_AMONG_CORNERS * lens.folds_within(observed)
    )
    return system.score * lens.model.penalty ** (1 + _CHANCE_VIEWS / len(observed)) * folds


def _choose_lens(
    fit: BoardFit, models: Sequence[LensModel], starts: dict[str, BoardFit]
) -> tuple[NormalEquations, dict[str, float]]:
    """The best lens model for a fixed board, and each model's score. `starts` keeps their last fits."""
    held = fit.with_shape(fixed_shape(fit.board_points, fit.shape.name))
    points = fit.in_camera[fit.seen & (fit.in_camera[..., 2] > 0)]
    systems = []
    for model in models:
        if model.name in starts:
            start = replace(starts[model.name], shape=held.shape)
        else:
            start = replace(held, lens=fit.lens.imitated_by(model, points))
        systems.append(adjust(start, _TRIAL_ITERATIONS))
        starts[model.name] = systems[-1].fit
    return min(systems, key=_penalised_score), {
        system.fit.lens.model.name: system.score for system in systems
    }


def choose_models(fit: BoardFit, board: Board) -> ModelChoice:
    """Chooses the lens model and the board's shape by cross-validation, starting from `fit`."""
    first = _choose_among(fit, board, LENS_MODELS)
    lens = first.system.fit.lens
    if not lens.folds_within(fit.observed):
        return first
    # Fitted to the end, the winner may have gained a pole among the corners that its trial did not show.
    second = _choose_among(fit, board, [model for model in LENS_MODELS if model != lens.model])
    return min(first, second, key=lambda choice: _penalised_score(choice.system))


def _choose_among(fit: BoardFit, board: Board, models: Sequence[LensModel]) -> ModelChoice:
    starts: dict[str, BoardFit] = {}
    flat, lens_scores = _choose_lens(fit.with_shape(fixed_shape(board.points)), models, starts)
    best, shape_scores = flat, {flat.fit.shape.name: flat.score}
    for shape in _shapes(board):
        system = adjust(best.fit.with_shape(shape))
        shape_scores[shape.name] = system.score
        if system.score * _SHAPE_PENALTY < best.score:
            best = system
    if best is not flat:
        # The board's errors hid those of the lens, so the models compete again.
        winner, lens_scores = _choose_lens(best.fit, models, starts)
        if winner.fit.lens.model != best.fit.lens.model:
            best = adjust(replace(best.fit, lens=winner.fit.lens, T_camera_board=winner.fit.T_camera_board))
    return ModelChoice(adjust(best.fit), lens_scores, shape_scores)
