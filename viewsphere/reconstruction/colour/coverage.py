"""Choosing the views for a reconstruction from colour, and the region that they surround."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError
from viewsphere.geometry.lines import nearest_to_lines
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import pose_of, spread_views
from viewsphere.reconstruction.windows import cropped, eye_of, pixel_size, scaled

GROUND_REACH = 0.5
"""The ground is used this far from the things, as a share of the cameras' distance: half a field of view."""
_FEWEST_VIEWS, _MOST_VIEWS = 12, 48
"""An edge is placed by five views that lie near each other. More than the most add time and no accuracy."""
_LARGEST_GAP_DEGREES = 135
"""With a wider gap in the circle of views, a whole side of a box is neither seen nor outlined."""
_LONGEST_FOCAL_PX = 1500
"""Finer images are scaled down to this focal length, at which a pixel is about as large as a pose's error."""
_LEAST_AIM_SINE = 0.05
"""Optical axes that are within about 3° of parallel meet nowhere."""


def surrounding_views(views: Sequence[PosedView]) -> tuple[list[PosedView], Array]:
    """Returns the posed views from over the ground, and the point that they look at.

    Raises FitError if they are too few, or do not go round that point.
    """
    above = [view for view in views if view.T_camera_world is not None and eye_of(view)[2] > 0]
    if len(above) < _FEWEST_VIEWS:
        raise FitError(
            f"Without depth, a shape needs at least {_FEWEST_VIEWS} posed views from over the markers' plane,"
            f" and there are {len(above)}. Record 24 or more, all round the object and at several heights."
        )
    aim = _aim(above)
    x, y, _ = (np.array([eye_of(view) for view in above]) - aim).T
    azimuths = np.sort(np.degrees(np.arctan2(y, x)))
    if (gap := np.diff(azimuths, append=azimuths[0] + 360).max()) > _LARGEST_GAP_DEGREES:
        raise FitError(
            f"The views go only {360 - gap:.0f}° round the object, and without depth that leaves its shape"
            " open. Record views from all round it."
        )
    return above, aim


def in_memory(views: Sequence[PosedView]) -> list[PosedView]:
    """Reads the colour images of an even choice of the posed views. Very fine ones are scaled down."""

    def read(view: PosedView) -> PosedView:
        view = scaled(view, _LONGEST_FOCAL_PX / view.K[0, 0])
        return replace(view, rgb=view.rgb().view)

    return list(parallel_map(read, spread_views(views, _MOST_VIEWS), "Reading views"))


def windows_on(views: Sequence[PosedView], bounds: Array, pixel: float) -> list[PosedView]:
    """Crops each view to a box of the world, with pixels of at least `pixel` millimetres there."""

    def window(view: PosedView) -> PosedView:
        view = cropped(view, bounds) or view
        view = scaled(view, pixel_size(view, bounds.mean(0)) / pixel)
        return replace(view, rgb=view.rgb().view)

    return list(parallel_map(window, views))


def _aim(views: Sequence[PosedView]) -> Array:
    """Returns the point nearest to all optical axes. If they are parallel, it is drawn to the origin."""
    axes = np.array([pose_of(view)[2, :3] for view in views])
    return nearest_to_lines(np.array([eye_of(view) for view in views]), axes, _LEAST_AIM_SINE**2)
