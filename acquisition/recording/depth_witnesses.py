"""A second opinion on depth images that the edges put in doubt, from the markers' poses and other views.

Depth from block matching is so ragged on metal and glass that its edges say little. But at a wrong camera
pose its surfaces lie where other views see free space. So a depth image is its view's own if they confirm
far more of it at that view's pose than at the poses of the views round it.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from viewsphere.acquisition.recording.depth_stream import DepthStream
from viewsphere.arrays import Array
from viewsphere.calibration.depth.depth_view import DepthView
from viewsphere.calibration.pose.tracker import PoseTracker, predict_next
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import apply, invert

_WITNESSES = 6
"""A depth image is compared with so many of the nearest views that are not in doubt."""
_RIVAL_LAGS = (-2, -1, 1, 2)
"""It is also tried at the poses of these views."""
_REACH_MM = 3.0
"""Outlines in depth stray this far."""
_LEAST_RATIO, _LEAST_AREA_MM2 = 2, 150.0
"""A pose wins if it suits this many times as much surface as the other, and a small part's area besides."""


def has_own_depth(stream: DepthStream, doubted: Collection[int]) -> dict[int, bool]:
    """Tells it for those of the doubted views where it is plain. That needs a drawn field."""
    field = stream.recording.field()
    if field is None or not doubted:
        return {}
    tracker, (low, high) = PoseTracker(field, stream.camera), np.quantile(field.corners, (0, 1), axis=(0, 1))

    @cache
    def pose(number: int) -> Array | None:
        with suppress(InputError):
            if number in stream.frames and (found := tracker.locate(stream.frame(number).rgb())):
                return found.T_camera_world
        return None

    @cache
    def depth_view(number: int) -> DepthView | None:
        with suppress(InputError):
            if (T := pose(number)) is not None and (depth := stream.frame(number).depth()) is not None:
                view = DepthView(field, stream.camera, depth, T, _REACH_MM)
                return view if view.usable else None
        return None

    def is_own(number: int) -> bool | None:
        if (own := pose(number)) is None or (view := depth_view(number)) is None:
            return None
        trusted = sorted(stream.frames.keys() - set(doubted), key=lambda other: abs(other - number))
        witnesses = list(filter(None, map(depth_view, trusted[:_WITNESSES])))
        near = {lag: T for lag in _RIVAL_LAGS if (T := pose(number + lag)) is not None}
        # Beyond the stream's end, the camera is taken to have moved on as before.
        rivals = [*near.values(), *(predict_next(T, own) for lag, T in near.items() if -lag not in near)]
        # The room does not turn with the table, so only what stands over the field counts.
        points = view.points[((view.points > low) & (view.points < high))[:, :2].all(1)]
        if not (rivals and witnesses and len(points)):
            return None
        wins, losses = view.area_per_point * np.transpose([_duel(points, own, T, witnesses) for T in rivals])
        if (losses > _LEAST_RATIO * wins + _LEAST_AREA_MM2).any():
            return False
        return True if (wins > _LEAST_RATIO * losses + _LEAST_AREA_MM2).all() else None

    return {number: verdict for number in doubted if (verdict := is_own(number)) is not None}


def _duel(points: Array, own: Array, rival: Array, witnesses: Sequence[DepthView]) -> tuple[int, int]:
    """Counts the points that the witnesses confirm only at the camera's own pose, and only at the rival's."""
    own_eye, rival_eye = invert(own)[:3, 3], invert(rival)[:3, 3]
    # A sensor repeats its false surfaces from one place, so a witness at the rival's place would favour it.
    apart = np.linalg.norm(own_eye - rival_eye)
    impartial = [each for each in witnesses if np.linalg.norm(each.eye - rival_eye) >= apart / 2]

    def confirmed(placed: Array) -> Array:
        votes = (each.sees(placed).astype(int) - each.sees_past(placed) for each in impartial)
        return sum(votes, np.zeros(len(placed), int)) > 0

    at_own, at_rival = confirmed(points), confirmed(apply(invert(rival) @ own, points))
    return int((at_own > at_rival).sum()), int((at_rival > at_own).sum())
