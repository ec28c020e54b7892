"""Poses that somebody has placed roughly: fitting them, and offering those that look alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from viewsphere.annotation.findings import Finding, Placed
from viewsphere.annotation.fitting.nearby import REACH_MM, fit_nearby
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.tracking.following import follow
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply
from viewsphere.registration.search.hypotheses import FINE, MOST_NEAR_SYMMETRIES
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.search import unexplained
from viewsphere.registration.search.viewpoints import SURFACE_POINTS
from viewsphere.symmetry.near_symmetries import distinct


def snap_all(
    scene: Scene,
    models: Mapping[int, Model],
    starts: Sequence[Placed],
    settled: Sequence[Placed] = (),
    reach: float = REACH_MM,
) -> list[Finding]:
    """Fits poses that are up to about `reach` millimetres off, beside `settled` ones, with or without depth.

    A pose near which nothing fits is left as it is, and flagged. An instance that moves is followed.
    """
    return follow(
        scene, models, fit_nearby(scene, models, starts, settled, reach), settled, len(starts), quick=True
    )


def alternatives(scene: Scene, model: Model, T_world_model: Array, limit: int = 12) -> Array:
    """The pose and those in which the model would look much the same, each fitted roughly, the best first."""
    known = unexplained(scene.prepared([model], apply(T_world_model, model.centre)))
    poses = known.some_views(6).refine(
        model, T_world_model @ model.near_symmetries[:MOST_NEAR_SYMMETRIES], 100, FINE
    )
    poses = poses[np.argsort(-known.score(model, poses, SURFACE_POINTS))]
    # Symmetric poses count too: a person may see a mark that the model lacks.
    return poses[distinct(poses, model.landmarks, 0.03 * model.diameter, limit)]
