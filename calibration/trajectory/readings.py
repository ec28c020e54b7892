"""The ways to read a trajectory's matrices, and which of them the images bear out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.trajectory.features import Matches
from viewsphere.errors import FitError
from viewsphere.geometry.transforms import invert, rigid

Direction = Literal["camera-to-world", "world-to-camera"]
Axes = Literal["opencv", "opengl", "ros"]
_AXES = {
    "opencv": np.eye(3),
    "opengl": np.diag([1, -1, -1]),
    "ros": np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]),
}
"""Each takes a point from those camera axes to OpenCV's. ROS's are x forwards, y left and z up."""
_WORST_MISFIT = 0.15
"""A trajectory must explain all but this share of how far the features move between images."""
_CLEARLY_BETTER = 3.0
"""A reading with this many times less misfit is the right one, even if the stated one is within bounds."""
_NEGLIGIBLE_MISFIT = 0.01
"""Below this, two readings differ only by the features' noise."""


@dataclass(frozen=True)
class Reading:
    """What a trajectory's matrices mean."""

    direction: Direction
    axes: Axes
    """The camera's axes. Those of the world do not matter."""

    def poses(self, matrices: Array) -> Array:
        """T_camera_world with OpenCV's axes, for (n, 4, 4) matrices. Their unit stays as it is."""
        T = invert(matrices) if self.direction == "camera-to-world" else matrices
        return rigid(_AXES[self.axes]) @ T

    def __str__(self) -> str:
        return f"{self.direction} with {self.axes} axes"


def check_reading(stated: Reading, matrices: Array, pairs: Sequence[Matches], w_first: Array | None) -> None:
    """Raises FitError, which names the reading that would fit, if the images contradict the `stated` one.

    `w_first` holds the matrices that the file's quaternions would give in that other order, if it has any.
    """

    def misfit(reading: Reading, read: Array) -> float:
        poses = reading.poses(read)
        return float(np.median([pair.misfit(poses) / pair.movement for pair in pairs]))

    remedies = {}
    for reading in (Reading(*choice) for choice in product(get_args(Direction), get_args(Axes))):
        options = f"--trajectory-direction {reading.direction} --trajectory-axes {reading.axes}"
        remedies[f"They fit as {reading}. Import with {options}"] = misfit(reading, matrices)
        if w_first is not None:
            reorder = f"They fit as {reading} if each quaternion starts with w. Put w last in the file"
            remedies[reorder + f", and import with {options}" * (reading != stated)] = misfit(
                reading, w_first
            )
    own, (remedy, least) = misfit(stated, matrices), min(remedies.items(), key=lambda each: each[1])
    if own <= min(_WORST_MISFIT, _CLEARLY_BETTER * max(least, _NEGLIGIBLE_MISFIT)):
        return
    if least > _WORST_MISFIT:
        remedy = (
            "No other direction or axes fit either. Check that each pose belongs to its image, that it is the"
            " camera's own and not that of a robot's flange, and that the camera file is this camera's"
        )
    raise FitError(f"the images contradict the poses as {stated}. {remedy}")
