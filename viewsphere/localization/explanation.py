"""An image with the instances found so far, which says how likely any further pose is."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from viewsphere.annotation.masks import render_patch
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import invert
from viewsphere.localization.aspects import Aspects
from viewsphere.localization.fitting import ON, evidence
from viewsphere.localization.frame import CLAIMED, FREE, Frame

_CLAIM_DEPTH = 0.008
_PLAY = 0.025
"""In diameters: how far a pose may reach into the table or another instance."""
_WEIGHTS = np.array([0.7, -4.0, -1.5, -0.8, 0.35, -2.5])
"""Of the shares that `evidence` gives. Rounded from a fit to simulated scenes that no benchmark uses."""
_OVERLAP, _SUNK, _LYING = -0.7, -0.3, 0.1


@dataclass(frozen=True, eq=False)
class Explanation:
    frame: Frame
    state: Array
    """FREE, CLAIMED or BACKGROUND for each pixel."""
    table: Array | None = None
    """The plane on which things lie, where there is one."""
    solids: list[tuple[Array, float]] = field(default_factory=list)
    """Walls and volume of each instance."""

    def copy(self) -> Self:
        return replace(self, state=self.state.copy(), solids=[*self.solids])

    def claim(self, model: Aspects, T_camera_model: Array) -> None:
        """Takes the pixels whose depth the rendered pose accounts for, and the space that it fills."""
        drawn = render_patch(model.mesh, T_camera_model, self.frame.K, (0, 0, *self.frame.size))
        left, top, right, bottom = drawn.window
        window, seen = self.state[top:bottom, left:right], self.frame.points[top:bottom, left:right, 2]
        window[(window == FREE) & (np.abs(seen - drawn.values) < _CLAIM_DEPTH * drawn.values)] = CLAIMED
        walls = model.solid.walls @ invert(T_camera_model) + [0, 0, 0, _PLAY * model.diameter]
        self.solids.append((walls, model.solid.volume))

    def merit(self, model: Aspects, poses: Array, points: int, least_tolerance: float = 0.0) -> Array:
        """About 1 for a right pose in full view, and below 0 for one that the image contradicts."""
        tolerance = max(self.frame.tolerance, least_tolerance)
        shares = evidence(model, poses, self.frame, self.state, points, tolerance)
        # The first pixels that agree say most, which lets a hidden instance beat a visible look-alike.
        shares[:, ON] **= 0.5
        merits = shares @ _WEIGHTS + _OVERLAP * model.solid.overlap(poses, self.solids).clip(0, 0.4)
        if self.table is not None:
            lift, upright = model.solid.stance(poses, self.table)
            lift /= _PLAY * model.diameter
            lying = np.exp(300 * (upright - 1) - lift**2) * (5 * shares[:, ON]).clip(0, 1)
            merits += _SUNK * (-lift / 4 - 0.25).clip(0, 1) + _LYING * lying
        return merits
