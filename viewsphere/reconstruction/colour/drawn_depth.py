"""Depth images that are drawn from a shape, so that views without depth can go the way of those with it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh, join
from viewsphere.geometry.render import render
from viewsphere.reconstruction.colour.coverage import GROUND_REACH
from viewsphere.reconstruction.fusion import camera_distance, pose_of

_NO_NUMBER = -1
"""The number of a drawn view. Its image may be scaled, so a click must not take it for the recorded one."""


def with_drawn_depth(views: Sequence[PosedView], things: Mesh) -> list[PosedView]:
    """Returns posed views with the depth of a mesh of the world, and of the ground round it at z = 0."""
    centre = things.bounds.mean(0) * [1, 1, 0]
    square = (
        np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
        * GROUND_REACH
        * camera_distance(views, centre)
    )
    scene = join(
        [Mesh(things.vertices, things.faces), Mesh(centre + square, np.array([[0, 1, 2], [0, 2, 3]]))]
    )

    def drawn(view: PosedView) -> PosedView:
        return replace(
            view,
            number=_NO_NUMBER,
            depth=lambda: render([(scene, pose_of(view))], view.K, view.size).depth,
            fingerprint="",
        )

    return [drawn(view) for view in views]
